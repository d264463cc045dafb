"""The glance's cheap model: a logistic regression on a text's tokens and pairs of tokens, which can score each chunk.

Each token and pair is weighted as in NB-SVM (Wang and Manning, 2012), by how unevenly the labels use it. A text's
logits are a sum over its tokens, so they split exactly among its chunks.
"""

import math
import random

import torch
import torch.nn.functional as F
from torch import Tensor

import skim
from skim import progress_bar

BUCKETS = 2**22  # weights in all. Tokens and pairs are hashed into each label's share of them.
FEWEST_BUCKETS = 2**16  # for a label, however many there are
FOLDS = 3
EPOCHS = 3
BATCH_SIZE = 64
RATE = 0.3


class Bag:
    """It stays on the processor, whatever the encoder's device."""

    def __init__(self, labels: int) -> None:
        self.labels = labels
        self.buckets = max(FEWEST_BUCKETS, BUCKETS // labels) - 1
        self.salience = torch.zeros(self.buckets)
        self.weights = torch.zeros(self.buckets, labels)
        self.bias = torch.zeros(labels)
        self.held_out: dict[bytes, Tensor] = {}  # a training text's token scores, from a fold that didn't see it

    def features(self, text: Tensor) -> Tensor:
        """(n, 2) The bucket of each token, and that of the pair that it ends."""
        previous = F.pad(text + 1, (1, 0))[:-1]
        pairs = (previous + 1) * 1_000_003 + text * 7919
        return torch.stack([text, pairs], 1) % self.buckets

    def values(self, features: Tensor) -> Tensor:
        """(n, 2) How much each counts. Repeats share one count, and the whole text's vector has length 1."""
        _, kind, counts = features.unique(return_inverse=True, return_counts=True)
        salience = self.salience[features]
        repeats = counts[kind]
        length = (salience**2 / repeats).sum().sqrt().clamp(min=1e-6)
        return salience / repeats / length

    def token_scores(self, text: Tensor) -> Tensor:
        """(n, K) What each token adds to the logits."""
        features = self.features(text)
        return (self.values(features)[:, :, None] * self.weights[features]).sum(1) + self.bias / max(1, len(text))

    def chunk_scores(self, text: Tensor, size: int) -> Tensor:
        """(C, K) What each chunk adds. An empty text has one empty chunk."""
        scores = self.held_out.get(text.numpy().tobytes())
        scores = self.token_scores(text) if scores is None else scores
        count = max(1, math.ceil(len(text) / size))
        return scores.new_zeros(count, self.labels).index_add(0, torch.arange(len(text)) // size, scores)

    def flops(self, tokens: Tensor) -> Tensor:
        """For each token and each pair: about ten to find its value, and a multiply-add for each label."""
        return 2 * tokens * (10 + 2 * self.labels)

    def learn(self, examples: list[skim.Example]) -> None:
        features = [self.features(example.tokens) for example in examples]
        labels = torch.tensor([example.label for example in examples])
        counts = torch.ones(self.labels, self.buckets)  # of the texts with each feature, smoothed
        for found, label in zip(features, labels.tolist()):
            counts[label, found.unique()] += 1
        log_shares = (counts / counts.sum(1, keepdim=True)).log()
        is_known = counts.sum(0) > self.labels
        self.salience = (log_shares.amax(0) - log_shares.amin(0)) * is_known
        values = [self.values(found) for found in features]

        # Adagrad, which gives a rare feature longer steps, and touches only those in the batch.
        weights, bias = self.weights.requires_grad_(), self.bias.requires_grad_()
        optimizer = torch.optim.Adagrad([weights, bias], RATE, initial_accumulator_value=1e-2)
        chance = random.Random(0)
        order = [i for _ in range(EPOCHS) for i in chance.sample(range(len(examples)), len(examples))]
        for start in progress_bar(range(0, len(order), BATCH_SIZE), "bag of words"):
            batch = order[start : start + BATCH_SIZE]
            found = torch.cat([features[i] for i in batch])
            counted = torch.cat([values[i] for i in batch])
            scores = F.embedding_bag(found, weights, mode="sum", per_sample_weights=counted, sparse=True)
            texts = torch.repeat_interleave(torch.tensor([len(features[i]) for i in batch]))
            logits = bias.expand(len(batch), -1).index_add(0, texts, scores)
            optimizer.zero_grad()
            F.cross_entropy(logits, labels[batch], reduction="sum").backward()
            with torch.sparse.check_sparse_tensor_invariants(False):  # torch warns unless it is told
                optimizer.step()
        self.weights, self.bias = weights.detach(), bias.detach()


def trained_bag(examples: list[skim.Example], agents_own: list[skim.Example], labels: int) -> Bag:
    """Learns from both lists. A bag is far too sure of its own texts, so the agent's get their scores from folds."""
    bag = Bag(labels)
    bag.learn(examples + agents_own)
    folds = [skim.digest(example.text) % FOLDS for example in agents_own]  # a text's repeats stay together
    for fold in range(FOLDS):
        other = Bag(labels)
        other.learn(examples + [example for example, its in zip(agents_own, folds) if its != fold])
        for example in (example for example, its in zip(agents_own, folds) if its == fold):
            bag.held_out[example.tokens.numpy().tobytes()] = other.token_scores(example.tokens)
    return bag

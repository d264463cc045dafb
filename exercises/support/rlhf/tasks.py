"""All that is ready before the tuning starts, on the toy and on IMDB."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from support import systems
from support.corpora import reviews
from support.measures.sentiment import Judge
from support.rlhf import pretrained
from support.rlhf.gpt import GPT, PAD, Shape
from support.rlhf.reward_model import RewardModel
from support.rlhf.vocabulary import Vocabulary


@dataclass
class Task:
    reference: GPT  # pretrained, and frozen
    vocabulary: Vocabulary
    openings: dict[str, list[str]]  # for each split. All have as many tokens.
    reward_model: Callable[[list[str]], list[float]]  # scores whole texts, with their openings
    judge: Callable[[list[str]], list[bool]]  # says which are positive. Training never asks it.
    tries: int  # continuations of each opening, in a test
    legend: str
    details: dict[str, Any] = field(default_factory=dict)  # for result.json


# ---- The toy -------------------------------------------------------------------------------------

TOY_LEGEND = "On the toy the judge wants a finished sentence of praise, and the reward model only counts words."
PRETRAINING = 200  # updates


def untrained_toy_model() -> GPT:
    longest = 4 + 2 * reviews.MOST_ADJECTIVES + 1  # the opening, "and" or a full stop with each adjective, and END
    return GPT(Shape(len(reviews.toy_vocabulary().pieces), longest, width=32, heads=2, blocks=2))


def next_token_loss(model: GPT, tokens: Tensor) -> Tensor:
    return F.cross_entropy(model(model.read(tokens[:, :-1])).mT, tokens[:, 1:], ignore_index=PAD)


def pretrained_toy_model(seed: int) -> GPT:
    model = untrained_toy_model()
    vocabulary = reviews.toy_vocabulary()
    texts = systems.batches(reviews.toy(32 * PRETRAINING, seed), 32, lambda text: 0, seed)
    batches = (vocabulary.encode(part, ended=True) for part in texts)
    systems.fit("pretraining", model, next_token_loss, batches, PRETRAINING, rate=1e-2)
    del model.earlier_updates  # so that the learning curves start at 0, as they do with distilgpt2
    return model


def toy(reference: GPT) -> Task:
    """There are few openings, so all the splits have them all."""
    return Task(
        reference.requires_grad_(False),
        reviews.toy_vocabulary(),
        dict(train=8 * reviews.TOY_OPENINGS, validation=reviews.TOY_OPENINGS, test=reviews.TOY_OPENINGS),
        reviews.toy_reward,
        reviews.toy_judge,
        tries=60,
        legend=TOY_LEGEND,
    )


# ---- IMDB ----------------------------------------------------------------------------------------

IMDB_LEGEND = "The judge is DistilBERT, fine-tuned on SST-2. The reward is a skim agent's probability of 'pos'."
TOKENS = 4000  # in the vocabulary
OPENING = 5  # tokens
CONTINUATION = 15  # tokens at most, so that a whole text is one of the reward model's chunks
TESTED = 250  # openings at most


def imdb(seed: int) -> Task:
    splits = reviews.imdb_splits()
    wanted = reviews.wanted_pieces(splits["train"])
    reference, vocabulary = pretrained.distilgpt2(wanted, TOKENS, OPENING + CONTINUATION)
    precision = systems.fastest_precision()
    if precision == "bfloat16":
        reference.use_bfloat16()
    judge = Judge(precision)  # a failed download, like a lack of openings, must stop the run before it trains
    openings = reviews.openings(splits, vocabulary, OPENING)
    reward_model = RewardModel(splits, seed)
    return Task(
        reference.requires_grad_(False),
        vocabulary,
        openings | {split: openings[split][:TESTED] for split in ("validation", "test")},
        reward_model,
        judge,
        tries=2,
        legend=IMDB_LEGEND,
        details=dict(shape=reference.shape._asdict(), precision=precision, reward_model=reward_model.figures),
    )

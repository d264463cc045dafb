"""A policy whose actions are words: the vocabulary, encoder, decoder and sampling that assignments 9 and 11 share.

An episode is one text, written a word at a time. Texts are rows of word ids, which end on END and are padded with PAD.
Shapes: B texts; L words that are read; T words that are written; n steps, picked from the B × T; H a state's width;
A words to choose from.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import skim

# ---- Words as numbers ----------------------------------------------------------------------------

PAD, END = 0, 1


class Vocabulary:
    """Numbers the words of `texts`, the commonest first. Any other word gets the next number when it is first met."""

    def __init__(self, texts: Iterable[list[str]], spoken: int = 0) -> None:  # spoken: as in a network's `Shape`
        counts = Counter(word for text in texts for word in text)
        too_few = f"the training texts have only {len(counts)} different words: check the data, or lower `spoken`"
        if 1 + len(counts) < spoken:
            raise skim.SkimError(too_few)
        self.words = ["<pad>", "<end>", *(word for word, _ in counts.most_common())]
        self.ids = {word: i for i, word in enumerate(self.words)}

    def encode(self, text: list[str]) -> list[int]:
        for word in text:
            if word not in self.ids:
                self.ids[word] = len(self.words)
                self.words.append(word)
        return [self.ids[word] for word in text]

    def decode(self, ids: list[int]) -> list[str]:
        return [self.words[i] for i in ids]


def padded(texts: Sequence[list[int]]) -> Tensor:
    """(B, T) Each text, then END, then PAD."""
    longest = max(map(len, texts))
    return torch.tensor([[*text, END] + [PAD] * (longest - len(text)) for text in texts])


def unpadded(texts: Tensor) -> list[list[int]]:
    """Each row's words, without END and PAD."""
    return [[word for word in row if word not in (PAD, END)] for row in texts.tolist()]


def words_before(texts: Tensor) -> Tensor:
    """(B, T) The word before each place. An END stands before the first."""
    return F.pad(texts[:, :-1], (1, 0), value=END)


def last_steps(texts: Tensor) -> Tensor:
    """(B, T) True at each row's last step: its END, or the last word of a text that was cut short."""
    lengths = (texts != PAD).sum(1, keepdim=True)
    return torch.arange(1, texts.shape[1] + 1) == lengths


# ---- The network ---------------------------------------------------------------------------------

NEVER = skim.NEVER  # a score that softmax turns into 0
NO_CHOICE = -1  # the column of a word that the policy can't write
Chooser = Callable[[Tensor], Tensor]  # from log π (n, A) to a column for each row
sample: Chooser = skim.sample_columns


def likeliest(policy: Tensor) -> Tensor:
    return policy.argmax(1)


class Shape(NamedTuple):
    known: int  # the first words of the vocabulary have vectors of their own. The rest share PAD's.
    spoken: int  # and the first words, from END on, can be generated
    longest: int  # steps in an episode, at most
    embedding: int
    width: int
    dropout: float


class Encoded(NamedTuple):
    """What the encoder makes of B texts."""

    words: Tensor  # (B, L)
    states: Tensor  # (B, L, H)
    keys: Tensor  # (B, L, H) what attention compares the decoder's state with
    summary: Tensor  # (B, H) a vector for each whole text

    def repeated(self, times: int) -> "Encoded":
        """Each text several times in a row."""
        return Encoded(*(part.repeat_interleave(times, 0) for part in self))


class Tempered(nn.Module):
    """A policy that divides its logits by a temperature."""

    temperature = 1.0

    def at_temperature(self, temperature: float) -> Self:
        """The same weights, not a copy of them, as a policy that keeps closer to its likeliest words below 1."""
        twin = copy.copy(self)
        twin.temperature = temperature
        return twin


class Seq2Seq(Tempered):
    """Two GRUs read a text, one from each end. A third writes, and attends to their states."""

    def __init__(self, shape: Shape, contexts: int = 1) -> None:  # contexts: attention's vectors, of width H
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.known, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.2)
        self.rightwards = nn.GRU(shape.embedding, shape.width // 2, batch_first=True)
        self.leftwards = nn.GRU(shape.embedding, shape.width // 2, batch_first=True)
        self.decoder = nn.GRU(shape.embedding, shape.width, batch_first=True)
        self.key = nn.Linear(shape.width, shape.width, bias=False)
        self.project = nn.Linear((1 + contexts) * shape.width, shape.embedding)
        self.bias = nn.Parameter(-torch.arange(1.0, shape.spoken + 1).log())  # Zipf's law, as a first guess
        self.dropout = nn.Dropout(shape.dropout)

    # ---- What a reward or a loss calls

    def encode(self, texts: Tensor) -> Encoded:
        # Reversing the texts here keeps padding out of both readings, at half the cost of torch's packed sequences.
        last = (texts != PAD).sum(1) - 1  # (B,)
        vectors = self.read(texts)
        rightwards, _ = self.rightwards(vectors)
        leftwards, _ = self.leftwards(mirrored(vectors, last))
        states = torch.cat([rightwards, mirrored(leftwards, last)], 2)
        summary = torch.cat([skim.pick(rightwards, last), skim.pick(leftwards, last)], 1)
        return Encoded(texts, states, self.key(states), summary)

    @torch.no_grad()  # a choice has no gradient. `log_probs` gives that of its probability, for all steps at once.
    def write(self, encoded: Encoded, choose: Chooser) -> Tensor:
        """(B, T) One episode for each text. `choose` is `sample` or `likeliest`."""
        words = torch.full((len(encoded.words), 1 + self.shape.longest), PAD)
        words[:, 0] = END  # which also stands before the first word
        rows = torch.arange(len(words))  # of the n episodes that haven't ended
        states = encoded.summary[:, None]  # (n, 1 + the steps so far, H)
        for step in range(self.shape.longest):
            policy, states = self.advance(encoded, words[rows, step], states)
            word = skim.pick(self.choices(encoded), choose(policy))
            words[rows, step + 1] = word
            going = word != END
            if not going.any():
                break
            if not going.all():
                rows, states = rows[going], states[going]
                encoded = Encoded(*(part[going] for part in encoded))
        return words[:, 1 : step + 2]

    def log_probs(self, encoded: Encoded, words: Tensor) -> Tensor:
        """(B, T) log π of each of `words` after those before it. It is 0 at PAD, and at a word that is no choice."""
        states, _ = self.decoder(self.feed(encoded, words_before(words)), encoded.summary[None])
        columns = self.columns(encoded, words)
        steps = columns != NO_CHOICE
        log_probs = torch.zeros(words.shape)
        log_probs[steps] = skim.pick(self.policy(encoded, states, steps), columns[steps])
        return log_probs

    # ---- What assignment 9 replaces

    def read(self, texts: Tensor) -> Tensor:
        """(B, L, embedding) What the encoder is told of each word."""
        return self.embed(texts)

    def choices(self, encoded: Encoded) -> Tensor:
        """(B, A) The word that each column of the policy stands for."""
        return torch.arange(END, END + self.shape.spoken).expand(len(encoded.words), -1)

    def columns(self, encoded: Encoded, words: Tensor) -> Tensor:
        """(B, T) The first column that stands for each of `words`."""
        spoken = (words != PAD) & (words < END + self.shape.spoken)
        return torch.where(spoken, words - END, NO_CHOICE)

    def feed(self, encoded: Encoded, previous: Tensor) -> Tensor:
        """(B, T, embedding) What the decoder is told of the words that it wrote last."""
        return self.embed(previous)

    def policy(self, encoded: Encoded, states: Tensor, steps: Tensor) -> Tensor:
        """(n, A) log π, from the decoder's states (B, T, H), at the n places where `steps` (B, T) is true."""
        attention = over_words(states @ encoded.keys.mT, encoded)
        features = torch.cat([states, attention @ encoded.states], 2)
        return self.generate(features[steps]).log_softmax(1)

    # ---- Their parts

    def advance(self, encoded: Encoded, previous: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        """One step of writing, after the words `previous` (n,). Gives log π (n, A), and `states` with one more."""
        state, _ = self.decoder(self.feed(encoded, previous[:, None]), states[None, :, -1].contiguous())
        states = torch.cat([states, state], 1)
        steps = states.shape[1] - 1  # the first state is the text's summary
        newest = (torch.arange(steps) == steps - 1).expand(len(states), -1)
        return self.policy(encoded, states[:, 1:], newest), states

    def embed(self, words: Tensor) -> Tensor:
        return self.dropout(self.embedding(words.where(words < self.shape.known, PAD)))

    def generate(self, features: Tensor) -> Tensor:
        """(n, spoken) A score for each word, from the same vectors that words are read with."""
        vectors = self.embedding.weight[END : END + self.shape.spoken]
        return F.linear(self.project(self.dropout(features)), vectors, self.bias) / self.temperature


def over_words(scores: Tensor, encoded: Encoded) -> Tensor:
    """(B, T, L) A softmax that leaves out the padding."""
    padding = encoded.words == PAD
    return scores.masked_fill(padding[:, None], NEVER).softmax(2)


def mirrored(vectors: Tensor, last: Tensor) -> Tensor:
    """(B, L, ...) Each row from its place `last` back to its first, and then its padding."""
    places = (last[:, None] - torch.arange(vectors.shape[1])) % vectors.shape[1]
    return vectors.gather(1, places[:, :, None].expand_as(vectors))

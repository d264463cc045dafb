"""A stand-in for `seq2seq.Seq2Seq`, for checking rewards and losses on numbers that can be worked by hand."""

from collections.abc import Sequence

import torch
from support import seq2seq
from support.seq2seq import END, PAD, Encoded
from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs, gradient, tracked
from marker.failure import Failure

IDS = 5  # PAD, END and three words
KINDS = 3  # of text


def text(draw: Draw, least: int = 1) -> list[int]:
    return [draw.randint(END + 1, IDS - 1) for _ in range(draw.count(least))]


def texts(draw: Draw, rows: int, least: int = 1) -> list[list[int]]:
    return [text(draw, least) for _ in range(rows)]


def episodes(draw: Draw, rows: int) -> Tensor:
    """As `write` gives them: now and then the longest have run out of steps before their END."""
    words = seq2seq.padded([text(draw, least=0) for _ in range(rows)])
    return words[:, :-1] if words.shape[1] > 1 and draw.random() < 0.4 else words


def table_for(draw: Draw) -> Tensor:
    return draw.numbers(KINDS, IDS, high=-0.1)


class Scripted:
    """A text's kind is Σ (place × id) mod 3, with places counted from 1.

    After a text, log π of a word is table[kind, word], and its `summary` is summaries[kind]. `write` gives each of
    `sampled` in turn when it is to sample, and else `likeliest`.
    """

    def __init__(
        self,
        table: Tensor,
        sampled: Sequence[Tensor] = (),
        likeliest: Tensor | None = None,
        summaries: Tensor | None = None,
    ) -> None:
        self.table = tracked(table)
        self.sampled = list(sampled)
        self.likeliest = likeliest
        self.summaries = torch.ones(KINDS, 1) if summaries is None else summaries
        self.asked: list[Tensor] = []  # the kinds of the texts that it has sampled for

    def kinds(self, words: Tensor) -> Tensor:
        return (words * torch.arange(1, words.shape[1] + 1)).sum(1) % KINDS

    def encode(self, texts: Tensor) -> Encoded:
        return Encoded(texts, texts, texts, self.summaries[self.kinds(texts)])

    def write(self, encoded: Encoded, choose: seq2seq.Chooser) -> Tensor:
        if choose is seq2seq.likeliest and self.likeliest is not None:
            return self.likeliest.clone()
        if choose is not seq2seq.sample or len(self.asked) == len(self.sampled):
            raise Failure("expected one call of model.write with seq2seq.sample for each sample, got another call")
        self.asked.append(self.kinds(encoded.words))
        return self.sampled[len(self.asked) - 1].clone()

    def log_probs(self, encoded: Encoded, words: Tensor) -> Tensor:
        if len(words) != len(encoded.words):
            raise Failure(
                f"expected as many rows of words as of encoded texts, got {len(words)} and {len(encoded.words)}"
            )
        return self.table[self.kinds(encoded.words)].gather(1, words) * (words != PAD)

    def verdict(self, loss: Tensor) -> Inputs:
        return {"the loss": loss, "its gradient by table": gradient(loss, self.table)}

"""A pretrained GPT with the methods of `Seq2Seq`, so that the same rewards and losses serve both.

To encode a text is to read it, and a reply is its next line. As in assignment 12, only the top block learns. The blocks
below it are frozen, so all the talkers share them, and share what they made of the latest texts.

Shapes are as in seq2seq.py, with W the GPT's width.
"""

import copy
from collections import OrderedDict
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import skim
from support.rlhf.gpt import GPT
from support.seq2seq import END, PAD, Chooser, Encoded, Tempered, words_before
from support.talking.ragged import RaggedPast, spread

REMEMBERED = 600  # texts. The three rewards read each one several times.


class Size(NamedTuple):
    spoken: int  # the first tokens, from END on, can be written. Any token can be read.
    longest: int  # steps in an episode, at most
    tuning: int  # updates of tuning.py


def logits_of(gpt: GPT, states: Tensor, spoken: int) -> Tensor:
    """(n, spoken) From the top block's states, a score for each token that can be written."""
    return F.linear(gpt.norm(states), gpt.embedding.weight[END : END + spoken])


class Base:
    """The frozen part of a GPT."""

    def __init__(self, gpt: GPT) -> None:
        self.gpt = gpt.requires_grad_(False)
        self.remembered: OrderedDict[tuple[int, ...], tuple[Tensor, Tensor]] = OrderedDict()

    def __deepcopy__(self, memo: dict) -> "Base":
        return self

    def states(self, tokens: Tensor, real: Tensor, first: Tensor, pasts: list[RaggedPast]) -> Tensor:
        """(n, W) Below the top block, for the `real` ones of `tokens` (B, T). Each row starts at its place `first`."""
        places = first[:, None] + torch.arange(tokens.shape[1])
        states = self.gpt.embedding(tokens[real]) + self.gpt.places(places[real])
        for block, past in zip(self.gpt.lower, pasts):
            states = block(states, past.expect(real))
        return states

    def read(self, texts: Tensor) -> tuple[Tensor, Tensor]:
        """The states (n, W) of the texts' real tokens, and the frozen blocks' keys and values (B, L, blocks, 2W)."""
        keys = [tuple(token for token in row if token != PAD) for row in texts.tolist()]
        unread = {key: row for row, key in enumerate(keys) if key not in self.remembered}
        if unread:
            self.remembered.update(zip(unread, self.read_afresh(texts[list(unread.values())])))
        states, pairs = zip(*(self.remembered[key] for key in keys))
        for key in keys:
            self.remembered.move_to_end(key)
        while len(self.remembered) > REMEMBERED:
            self.remembered.popitem(last=False)
        return torch.cat(states), spread(torch.cat(pairs), texts != PAD)

    def read_afresh(self, texts: Tensor) -> list[tuple[Tensor, Tensor]]:
        real = texts != PAD
        pasts = [RaggedPast.empty(len(texts), self.gpt.shape.width) for _ in self.gpt.lower]
        states = self.states(words_before(texts), real, torch.zeros(len(texts), dtype=torch.long), pasts)
        pairs = torch.stack([past.pairs[real] for past in pasts], 1)
        lengths = real.sum(1).tolist()
        by_text = zip(states.split(lengths), pairs.split(lengths))
        return [(states.clone(), pairs.clone()) for states, pairs in by_text]  # a view would keep its whole batch


class Talker(Tempered):
    def __init__(self, base: Base, size: Size) -> None:
        super().__init__()
        self.base = base
        self.size = size
        self.top = copy.deepcopy(base.gpt.top).requires_grad_()

    def encode(self, texts: Tensor) -> Encoded:
        """Its `states` are the frozen blocks' keys and values, and its `keys` are the top block's."""
        real = texts != PAD
        states, pairs = self.base.read(texts)
        width = states.shape[1]
        _, own_pairs = self.top.parts(states).split([width, 2 * width], 1)  # no query is needed
        vectors = spread(F.layer_norm(states, [width]), real)
        summary = vectors.sum(1) / real.sum(1, keepdim=True)
        return Encoded(texts, pairs, spread(own_pairs, real), summary)

    @torch.no_grad()  # a choice has no gradient
    def write(self, encoded: Encoded, choose: Chooser) -> Tensor:
        pasts = self.pasts(encoded)
        first = (encoded.words != PAD).sum(1)
        words = torch.full((len(first), 1 + self.size.longest), PAD)
        words[:, 0] = END
        going = torch.ones(len(first), dtype=torch.bool)
        for step in range(self.size.longest):
            policy = self.policy(words[:, step, None], going[:, None], first + step, pasts)
            words[going, step + 1] = END + choose(policy)
            going = words[:, step + 1] > END
            if not going.any():
                break
        return words[:, 1 : step + 2]

    def log_probs(self, encoded: Encoded, words: Tensor) -> Tensor:
        """(B, T) As in `Seq2Seq`, it is 0 at PAD and at a token that is no choice."""
        real = words != PAD
        first = (encoded.words != PAD).sum(1)
        policy = self.policy(words_before(words), real, first, self.pasts(encoded))
        columns = words[real] - END
        is_a_choice = columns < self.size.spoken
        log_probs = skim.pick(policy, columns.where(is_a_choice, 0))
        return spread(log_probs * is_a_choice, real)

    def pasts(self, encoded: Encoded) -> list[RaggedPast]:
        return [RaggedPast(pairs, encoded.words != PAD) for pairs in [*encoded.states.unbind(2), encoded.keys]]

    def policy(self, tokens: Tensor, real: Tensor, first: Tensor, pasts: list[RaggedPast]) -> Tensor:
        """(n, spoken) log π of what comes after each of the `real` ones of `tokens` (B, T)."""
        states = self.base.states(tokens, real, first, pasts[:-1])
        logits = logits_of(self.base.gpt, self.top(states, pasts[-1].expect(real)), self.size.spoken)
        return (logits / self.temperature).log_softmax(1)

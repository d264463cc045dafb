"""Tunes distilgpt2 as a language model of dialogues, before any talker is made from it.

A talker learns in its top block alone, which is too little to stop distilgpt2 from copying what it has just read. Here
the attention of every block learns. It reads several turns at a time, so that most of the tokens teach it something.

Shapes: B passages of L tokens, of which n in all are real.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from support import systems
from support.rlhf.gpt import GPT
from support.seq2seq import END, PAD, padded, words_before
from support.talking.ragged import RaggedPast
from support.talking.talker import Size, logits_of

Passage = list[list[int]]  # turns that follow one another. The first is only read, and the rest are learned.
TURNS = 8  # of a passage, at most
BATCH = 24  # passages
RATE = 8e-4


def passages_of(heard: list[list[int]], is_short: list[bool]) -> list[Passage]:
    """A dialogue's turns, cut before each one that is too long for a talker to write."""
    passages: list[Passage] = []
    for turn, can_be_written in zip(heard, is_short):
        if not (passages and can_be_written):
            passages.append([])
        elif len(passages[-1]) == TURNS:
            passages.append(passages[-1][-1:])
        passages[-1].append(turn)
    return [passage for passage in passages if len(passage) > 1]


def lines_of(passage: Passage) -> list[int]:
    """Its tokens, with an END between each two turns."""
    return [token for turn in passage for token in (END, *turn)][1:]


def passage_loss(gpt: GPT, passages: list[Passage], spoken: int) -> Tensor:
    """The mean of −log p, over the tokens after each first turn that a talker can write."""
    tokens = padded(list(map(lines_of, passages)))
    real = tokens != PAD
    places = torch.arange(tokens.shape[1]).expand_as(tokens)
    states = gpt.embedding(words_before(tokens)[real]) + gpt.places(places[real])  # (n, W)
    for block in [*gpt.lower, gpt.top]:
        states = block(states, RaggedPast.empty(len(tokens), gpt.shape.width).expect(real))
    first_ends = torch.tensor([len(passage[0]) for passage in passages])
    learned = real & (places > first_ends[:, None]) & (tokens < END + spoken)
    return F.cross_entropy(logits_of(gpt, states[learned[real]], spoken), tokens[learned] - END)


def tune(gpt: GPT, passages: list[Passage], size: Size) -> None:
    """The batches come in one order, so every seed starts from the same model."""
    gpt.requires_grad_(False)
    for block in [*gpt.lower, gpt.top]:
        for layer in block.before_attention, block.attend, block.mix, block.before_mlp:
            layer.float().requires_grad_()  # a small step would be lost in bfloat16
    batches = systems.batches(passages, BATCH, lambda passage: len(lines_of(passage)), seed=0)
    systems.fit("tuning", gpt, partial(passage_loss, spoken=size.spoken), batches, size.tuning, RATE)
    gpt.zero_grad()

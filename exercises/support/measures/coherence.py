"""A judge of whether a reply follows from a turn. It is a program, and no human reader.

A small network on MiniLM's frozen vectors learns to tell what people replied from false replies. No talker starts from
MiniLM, and the judge never learns from a talker. It is the same on every seed.
"""

import itertools
import random

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from support import hub, systems
from support.corpora.dialogues import Dialogue, Turn, ending, written

Exchange = tuple[Turn, Turn]  # a turn, and a reply to it
DIALOGUES = 4000  # to learn from
WORDS = 16  # that it reads, of the turn's end and of the reply's start
ASSENTS = ["", "yes ,", "oh ,", "well ,", "ok ,"]
HIDDEN = 256
BATCH = 128  # true exchanges, each with a false one
UPDATES = 1000
ECHOES = 0.3  # the share of the false replies that echo the turn. The rest are from other exchanges.


def echo_of(turn: Turn, chance: random.Random) -> Turn:
    """All that the judge reads of the turn or, two times in three, a run of its words after a word of assent."""
    heard = ending(turn, WORDS)
    if len(heard) < 3 or chance.random() < 1 / 3:
        return heard
    length = chance.randint(3, min(8, len(heard)))
    start = chance.randint(0, len(heard) - length)
    return chance.choice(ASSENTS).split() + heard[start : start + length]


class Judge:
    def __init__(self, talks: list[Dialogue]) -> None:
        self.encoder = hub.minilm(systems.fastest_precision())
        exchanges = [pair for talk in talks[:DIALOGUES] for pair in itertools.pairwise(talk)]
        turns, replies = self.vectors(exchanges)
        chance = random.Random(0)
        echoes = self.embed([echo_of(turn, chance) for turn, _ in exchanges])
        with torch.random.fork_rng(devices=[]):  # the talkers' random numbers must stay as they are
            torch.manual_seed(0)
            layers = [nn.Dropout(0.2), nn.Linear(3 * turns.shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)]
            self.network = nn.Sequential(*layers)
            drawn = (torch.randint(len(turns), (BATCH,)) for _ in itertools.count())
            batches = ((turns[rows], replies[rows], echoes[rows]) for rows in drawn)
            systems.fit("the judge", self.network, self.loss, batches, UPDATES, rate=2e-3)

    def loss(self, network: nn.Module, batch: tuple[Tensor, ...]) -> Tensor:
        turns, replies, echoes = batch
        is_an_echo = torch.rand(len(turns), 1) < ECHOES
        false = torch.where(is_an_echo, echoes, replies.roll(1, 0))
        return -(F.logsigmoid(self.logits(turns, replies)) + F.logsigmoid(-self.logits(turns, false))).mean()

    def logits(self, turns: Tensor, replies: Tensor) -> Tensor:
        return self.network(torch.cat([turns, replies, turns * replies], 1))[:, 0]

    @torch.no_grad()  # the encoder is frozen
    def embed(self, turns: list[Turn]) -> Tensor:
        texts = list(map(written, turns))
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}  # each is encoded once
        vectors = self.encoder.encode([tuple(self.encoder.tokenize(text)[0]) for text in row_of])
        vectors = F.layer_norm(vectors, vectors.shape[1:])
        return vectors[[row_of[text] for text in texts]]

    def vectors(self, exchanges: list[Exchange]) -> tuple[Tensor, Tensor]:
        """Those of the turns, and those of the replies."""
        both = self.embed([part for turn, reply in exchanges for part in (ending(turn, WORDS), reply[:WORDS])])
        return both[0::2], both[1::2]

    @torch.no_grad()  # it only judges
    def __call__(self, exchanges: list[Exchange]) -> list[float]:
        """For each, the probability that a person gave this reply to this turn, if half of all replies are false."""
        return self.logits(*self.vectors(exchanges)).sigmoid().tolist()


def checks(exchanges: list[Exchange]) -> dict[str, list[Exchange]]:
    """People's exchanges, spoilt in three ways. A judge is of use only if it puts each below the true ones."""
    others = random.Random(0).sample(exchanges, len(exchanges))
    return {
        "echo": [(turn, ending(turn, WORDS)) for turn, _ in exchanges],
        "half an echo": [(turn, ["right", ",", *ending(turn, WORDS)[-4:]]) for turn, _ in exchanges],
        "stranger": [(turn, reply) for (turn, _), (_, reply) in zip(exchanges, others)],
    }

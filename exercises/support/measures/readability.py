"""How well the headlines of assignment 9 read.

On news the judge is MiniLM, tuned to tell the editors' headlines from spoilt ones. No summariser starts from MiniLM,
and the judge never learns from a summariser. It is the same on every seed. It is a program, and no human reader.
"""

import itertools
import random
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from support import hub, systems
from support.corpora.headlines import Story, toy_headlines

JUDGED = 1000  # headlines of each system
BATCH = 32  # true headlines, each with a spoilt one
UPDATES = 300
RATE = 2e-4


def shuffled(headline: list[str], chance: random.Random) -> list[str]:
    return chance.sample(headline, len(headline))


def spoilt(story: Story, other: Story, chance: random.Random) -> list[str]:
    """The story's headline, with one of six faults."""
    headline = story.headline
    here, there = chance.randrange(len(headline)), chance.randrange(len(other.headline))
    cut = chance.randrange(len(story.text))
    stray = chance.choice(story.text)
    faults = [
        shuffled(headline, chance),
        [*headline[:here], *headline[here + 1 :]],  # a word is lost
        [*headline[:here], stray, *headline[here:]],  # a word strays in from the text
        [*headline[:here], stray, *headline[here + 1 :]],  # or takes another's place
        [*headline[:here], *other.headline[there:]],  # it ends as another does
        story.text[cut : cut + len(headline)],  # it is a scrap of the text
    ]
    return chance.choice(faults)


class Judge(nn.Module):
    def __init__(self, stories: list[Story]) -> None:
        super().__init__()
        self.reader = hub.minilm("float32")
        self.reader.encoder.encoder.requires_grad_()  # its layers learn, and its embeddings don't
        chance = random.Random(0)
        drawn = (chance.choices(stories, k=BATCH + 1) for _ in itertools.count())
        batches = (
            [story.headline for story in some[:-1]] + [spoilt(*pair, chance) for pair in itertools.pairwise(some)]
            for some in drawn
        )
        with torch.random.fork_rng(devices=[]):  # the summarisers' random numbers must stay as they are
            torch.manual_seed(0)
            self.verdict = nn.Linear(self.reader.width, 1)
            systems.fit("the judge", self, Judge.loss, batches, UPDATES, RATE)

    def forward(self, headlines: list[list[str]]) -> Tensor:
        """(B,) The logit of each being an editor's."""
        chunks = [tuple(self.reader.tokenize(" ".join(headline))[0]) for headline in headlines]
        with torch.autocast("cpu", torch.bfloat16, enabled=systems.fastest_precision() == "bfloat16"):
            vectors = self.reader.encode(chunks)
        return self.verdict(vectors)[:, 0]

    def loss(self, headlines: list[list[str]]) -> Tensor:
        true, false = self(headlines).chunk(2)
        return -(F.logsigmoid(true) + F.logsigmoid(-false)).mean()


@torch.no_grad()  # a test must teach nothing
def figures(summaries: list[list[str]], stories: list[Story], judge: Judge | None) -> dict[str, float]:
    """What a program can measure of it. The toy has no judge, but it knows all that its editors write."""
    found = dict(words=fmean(map(len, summaries)), repeated=repeated(summaries))
    if judge is None:
        odd = [summary not in toy_headlines(story.text) for summary, story in zip(summaries, stories)]
        return found | dict(odd=fmean(odd))
    return found | dict(readable=judge(summaries[:JUDGED]).sigmoid().mean().item())


def repeated(summaries: list[list[str]]) -> float:
    total = sum(map(len, summaries))
    different = sum(len(set(summary)) for summary in summaries)
    return (total - different) / max(1, total)


LEGEND = (
    "lead: the first {lead} words. no_intra: ml, without intra-attention. shuffled: the editors' words, in any order. "
    "repeated: the words that their headline has already used. "
)
TOY_LEGEND = "odd: the headlines that no editor would write."
NEWS_LEGEND = (
    "greedy_rougeL and greedy_repeated: with the likeliest word at each step, no beam, and repeats allowed. "
    f"readable: a trained judge's belief that an editor wrote it, on the first {JUDGED:,} headlines. It was "
    "trained against shuffled words and scraps of text, among other faults."
)

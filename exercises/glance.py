"""The glance: a cheap look at the whole text tells the agent whether, and where, the costly encoder should read.

    python exercises/glance.py --out runs/glance                          IMDB and RoBERTa: two hours on one core
    python exercises/glance.py --load runs/glance --predict new.txt       one text to a line

This is a worked example of a term project: docs/results.md has the question, the rules to beat and the result.
It changes three of skim's parts. The environment's first step reads no chunk, and gives the belief of a bag of
words. Its places say how telling each chunk looks. And the agent adds up the evidence, in place of a memory.
Shapes are as in skim.py. A chunk's scores are what its words add to the bag's logits.
"""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from support.glancing import command, rules, saving
from support.glancing.bag import Bag, trained_bag
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import skim
from skim_extras.helpers import write_json
from skim_extras.saved.claims import release

GLANCE = 1  # the first step reads no chunk, so a path's real chunks are path[GLANCE:]
LEAST_DOUBT = 0.001  # which keeps its log finite
Order = Callable[[skim.Observation], Tensor]  # (b, C) of the unread chunks, the highest is read next

# ---- The environment -----------------------------------------------------------------------------


class Glancing(skim.Environment):
    """Free moves, after a glance. The hints are the bag's logits, and the part of them from the chunks read so far."""

    horizon = 100_000  # chunks, so the counts of progress have no ceiling

    def __init__(self, config: skim.Settings, bag: Bag) -> None:
        super().__init__(config)
        self.bag = bag
        self.hint_width = 2 * bag.labels
        self.place_width += 2  # see observe

    def reset(self, texts: list[Tensor]) -> skim.Observation:
        scores = [self.bag.chunk_scores(text, self.config.chunk_size) for text in texts]
        self.scores = pad_sequence(scores, batch_first=True).to(self.config.device)  # (B, C, K)
        return super().reset(texts)

    def observe(self, step: int, rows: Tensor, position: Tensor) -> skim.Observation:
        if step == GLANCE:
            self.visits.zero_()  # The opening led to chunk 0, but that stays unread.
        seen = super().observe(step, rows, position)
        seen.left = torch.zeros_like(rows)  # so the prior is even: after a glance, reading on is the exception
        if step < GLANCE:
            seen.legal[:, 1:] = False  # so there is no opening to choose
        if step == GLANCE:
            seen.lengths = self.lengths[rows].sum(1)  # the bag goes through every token, and is charged for it
        scores = self.scores[rows]  # (b, C, K)
        belief = scores.sum(1)  # (b, K) the bag's logits
        already_read = (scores * self.visits[rows, :, None]).sum(1)
        seen.hints = torch.cat([belief, already_read], 1)
        # (b, C) How hard a chunk's words pull towards any label, and how hard towards the one that the bag believes.
        telling = scores.amax(2) - scores.amin(2)
        agreeing = (scores * belief.softmax(1)[:, None]).sum(2) - scores.mean(2)
        seen.places = torch.cat([seen.places, telling[:, :, None], agreeing[:, :, None]], 2)
        return seen


# ---- The agent -----------------------------------------------------------------------------------


class Tally(nn.Module):
    """Stands in for skim's memory and classifier. It has few weights, since few texts can be encoded to learn from.

    It hears three witnesses: the encoder on the chunks read, the bag on those chunks, and the bag on the rest.
    """

    def __init__(self, inputs: int, labels: int) -> None:
        super().__init__()
        self.width = labels
        self.head = nn.Linear(inputs, labels)  # from a chunk's vector to its evidence
        nn.init.zeros_(self.head.weight)
        self.trust = nn.Linear(2, 3)  # from how much was read to the log of each witness's weight
        nn.init.zeros_(self.trust.weight)
        nn.init.zeros_(self.trust.bias)
        self.trust_in_the_bag_alone = nn.Parameter(torch.tensor(1.0))
        self.heeds_the_bag = True  # false only for some of the rules

    def forward(self, evidence: Tensor, hints: Tensor, read: int, unread: Tensor) -> Tensor:
        """(b, K) The labels' logits, after `read` chunks of which `evidence` is the sum."""
        belief, already_read = (hints * self.heeds_the_bag).chunk(2, 1)
        if read == 0:
            return self.trust_in_the_bag_alone * belief
        witnesses = torch.stack([evidence, already_read, belief - already_read], 2)  # (b, K, 3)
        extent = torch.stack([torch.full_like(unread, read), unread], 1).float().log1p()
        return (witnesses * self.trust(extent).exp()[:, None]).sum(2)


class Glancer(skim.Agent):
    """skim's two policies and its extractor, with a tally between them."""

    order: Order | None = None  # see led_by

    def __init__(self, extractor: Any, bag: Bag, labels: list[str], config: skim.Settings) -> None:
        tally = Tally(extractor.width, len(labels))
        super().__init__(extractor, tally, labels, replace(config, moves="any"), partial(Glancing, bag=bag))
        self.bag = bag
        del self.classifier_policy
        self.stop_view = slice(None)  # this state is too small to memorise texts by, so the stop policy sees it all
        self.stop_policy = skim.mlp(self.state_width, 2)
        nn.init.zeros_(self.stop_policy[-1].weight)  # at first, every choice is an even one
        nn.init.zeros_(self.stop_policy[-1].bias)
        small_parts = [weights for part in (tally, self.stop_policy, self.next_policy) for weights in part.parameters()]
        self.step_flops = sum(2 * weights.numel() for weights in small_parts if weights.dim() > 1)

    def read(self, seen: skim.Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        if past is None:  # the glance
            evidence = seen.hints.new_zeros(len(seen.rows), len(self.labels))
        else:
            evidence = past + self.memory.head(self.extract(seen)) / self.extractor.width**0.5
        logits = self.memory(evidence, seen.hints, seen.step - GLANCE, seen.legal[:, :-1].sum(1))
        beliefs = logits.detach().softmax(1)
        confidence = beliefs.amax(1, keepdim=True)
        doubt = (LEAST_DOUBT + 1 - confidence).log()
        state = torch.cat([beliefs, seen.progress, doubt, seen.hints.tanh()], 1)
        return state, logits, evidence

    def policy(self, state: Tensor, seen: skim.Observation) -> Tensor:
        if self.order is None:
            return super().policy(state, seen)
        ranks = F.pad(self.order(seen), (0, 1), value=-1)  # stopping comes last
        best = ranks.masked_fill(~seen.legal, skim.NEVER).argmax(1)
        return skim.NEVER * (1.0 - F.one_hot(best, ranks.shape[1]))

    def flops(self, lengths: Tensor, step: int) -> Tensor:
        reader = self.bag if step == GLANCE else self.extractor
        return reader.flops(lengths) + self.step_flops

    def predict(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """As skim's. `chunks` has only those that the encoder read, which may be none."""
        return [line | dict(chunks=line["chunks"][GLANCE:]) for line in super().predict(texts)]

    def explain(self, text: str) -> list[dict[str, Any]]:
        """A step for each of those chunks."""
        return super().explain(text)[GLANCE:]

    def led_by(self, order: Order) -> "Glancer":
        """The same weights, with no decisions: it reads every chunk, in this order."""
        led = copy.copy(self)
        led.order = order
        return led


# ---- Training ------------------------------------------------------------------------------------

TALLY_RATE = 2e-2
POLICY_RATE = 3e-3
MORE_TO_JUDGE_BY = 1000  # training texts that join the policies' validation
UPDATES = 800  # of the policies, unless the config gives epochs. Their bonus fades over these.


def tally_objective(agent: Glancer, texts: list[Tensor], labels: Tensor, elapsed: float) -> skim.Verdict:
    """Cross-entropy after the glance and after every chunk, since the agent may stop at any of them."""
    episodes = skim.rollout(agent, texts, skim.most_likely)
    errors = episodes.cross_entropy(labels) * episodes.mask
    losses = errors.sum(1) / episodes.mask.sum(1)
    return losses.mean(), -losses, episodes


def reading_objective(agent: Glancer, texts: list[Tensor], labels: Tensor, elapsed: float) -> skim.Verdict:
    """skim's R1, in which the glance costs its share of a chunk."""
    full_chunk = agent.extractor.flops(torch.tensor(agent.config.chunk_size))

    def reward(episodes: skim.Episodes, labels: Tensor) -> Tensor:
        priced = replace(episodes, cost=episodes.flops / full_chunk)
        return skim.reward_r1(priced, labels, agent.config.alpha)

    return skim.agent_objective(agent, texts, labels, elapsed, reward)


def train_tally(agent: Glancer, data: skim.Data) -> None:
    """Stage 1, on chunks in random order, so that no order is favoured."""
    rates: dict[nn.Module, float] = {agent.memory: TALLY_RATE}
    skim.fit(agent.led_by(rules.shuffled), data, tally_objective, rates, agent.config.reader_epochs, "tally", repeats=1)


def train_policies(agent: Glancer, data: skim.Data) -> None:
    """Stage 2, on the same texts. A tally is too small to memorise thousands of them."""
    rates: dict[nn.Module, float] = {agent.stop_policy: POLICY_RATE, agent.next_policy: POLICY_RATE}
    epochs = agent.config.epochs or math.ceil(UPDATES * agent.config.batch_size / len(data["train"]))
    # A few hundred texts hold too few of the bag's mistakes to choose weights by: reading nothing can look best.
    judged_on = data["validation"] + data["train"][:MORE_TO_JUDGE_BY]
    skim.fit(agent, data | dict(validation=judged_on), reading_objective, rates, epochs, "policies", skim.EPISODES)


# ---- A whole run ---------------------------------------------------------------------------------


def prepare(config: skim.Config) -> tuple[skim.Experiment, Bag]:
    """skim fine-tunes the encoder, and encodes the agent's few texts. The bag is cheap, so it learns from every row."""
    study = skim.Experiment(replace(config, seed=0))  # all seeds share the fine-tuning, which skim keeps in its cache
    saving.refuse_to_overwrite(study.folder)
    study.prepare()
    with skim.seeded(study.config):  # once and for all, since the bag keeps each of these texts' scores
        abridged = [one._replace(tokens=skim.abridged(one.tokens, study.config)) for one in study.data["train"]]
    study.data["train"] = abridged
    every_row: dict[str, Any] = dict(train_size="all", finetune_size=None)
    splits, labels, _ = skim.load_data(replace(config, **every_row))
    own = {skim.digest(example.text) for example in study.data["train"]}
    others = [one for one in skim.to_examples(study.untrained, splits["train"]) if skim.digest(one.text) not in own]
    study.result["sizes"]["bag"] = len(others) + len(study.data["train"])
    return study, trained_bag(others, study.data["train"], len(labels))


def run(config: skim.Config, split: str = "test") -> dict[str, Any]:
    """Trains, saves, and compares with the rules on `split`. Gives what result.json holds."""
    study, bag = prepare(config)
    config = config.resolved()
    torch.manual_seed(config.seed)
    agent = Glancer(study.untrained.extractor, bag, study.untrained.labels, config).to(config.device)
    blind = copy.deepcopy(agent, memo={id(part): part for part in (agent.extractor, bag)})
    blind.memory.heeds_the_bag = False
    train_tally(blind, study.data)
    train_tally(agent, study.data)
    train_policies(agent, study.data)
    saving.save(agent, study.untrained, study.folder)
    settings = {name: getattr(config, name) for name in command.SETTINGS}
    result = dict(settings=settings, sizes=study.result["sizes"], split=split, curve=agent.curve)
    result |= rules.compare(agent, blind, study.data[split])
    write_json(study.folder / "result.json", result, indent=1)
    release(study.folder, study.claim)
    command.show(result, study.folder)
    return result


def load(folder: str | Path) -> Glancer:
    return saving.load(folder, Glancer)


if __name__ == "__main__":
    command.main(run, load)

"""skim: a text classifier that learns, by reinforcement learning, to read only part of a text.

A text is cut into chunks of 20 tokens. An agent reads one, then answers, rereads or jumps ahead. Nobody can label
the right jumps, and a jump has no gradient. So the agent tries several ways through each text, each way earns a
reward (wrong answers and reading both cost), and REINFORCE makes the ways that earned more a little more likely.
One such try is an episode, and a policy is a network that gives each possible action a probability, written π.
The method is from Baloğlu's thesis (2023), after Yu et al. (2018). Numbers such as (4.4) are the thesis's sections.

    chunks      [ 0 ]     1      2     [ 3 ]     4      5       one episode, of two steps
              extractor              extractor
               memory -------------->  memory
         continue, next: +3       stop, classifier: "fox"

    python skim.py                                                        a toy, with no download
    python skim.py --dataset agnews --extractor distilbert --reward r1    the thesis's best result
    python skim.py --load runs/agnews-1 --predict new.csv                 answers for new texts

Read docs/first.py first: it is this method for one episode at a time. Here episodes run side by side, in batches.
Parts 1 to 5 are the whole idea. Part 6 trains it, 7 and 8 extract and evaluate, 9 is plumbing.
Shapes: B episodes, of which b are unfinished; T steps; C chunks; L tokens a chunk; K labels;
D, H, S and P the widths of a chunk's vector, the memory's summary, the policies' state and a chunk's place.

Departures from the thesis, to read after part 6 (`--cold-start --baseline none --entropy 0` undoes the first three):
1. A warm start: the agent first learns to classify, and only then where to read.
2. A baseline: each episode is judged against the others on its text, which makes the gradient less noisy.
3. An entropy bonus keeps the agent trying things early in training.
4. Episodes run in batches, with Adam, clipped gradients and dropout (of words too). The best epoch is kept.
5. The classifier also learns by cross-entropy at the stop. With an encoder under R1 it is frozen instead.
6. What the reader has learned moves at a lower rate than the policies, as does the next policy under free moves.
7. The policies also see their place and the classifier's doubt. They start inclined to read on, or under R2 to stop.
8. Padding is never read, and a chunk is reread once at most, so every episode ends. R2 has a penalty on rereads.
9. R1 counts FLOPs in full chunks. An encoder is frozen, and its vector is a standardised mean over the chunk's tokens.
10. Evaluation takes the likelier side of each choice.
11. "Whole" is our reader on every chunk, one after another. The thesis's whole-reading model is a model of its own.
12. Repeats and test texts are dropped from training. `--moves any` and `--finetune` are additions.
"""

import argparse
import copy
import csv
import functools
import hashlib
import io
import itertools
import json
import math
import os
import random
import re
import sqlite3
import sys
import textwrap
import time
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import InitVar, asdict, dataclass, field, fields, replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple
from zlib import crc32

try:
    import torch
    import torch.nn.functional as F
    from torch import Tensor, nn
    from torch.nn.utils.rnn import pad_sequence
    from tqdm import tqdm
except KeyboardInterrupt:  # torch takes seconds to import, which is when people press Ctrl-C
    sys.exit(130)

# ---- 1. The method's settings ------------------------------------------------------------------------------------


def flag(default: Any, help: str, **rules: Any) -> Any:
    """A setting that is also a flag. A default of None depends on the dataset. `group` starts a part of --help."""
    return field(default=default, metadata={"help": help, **rules})


@dataclass
class Settings:
    """What the method needs to know. `Config`, in part 9, adds the flags about data and files."""

    chunk_size: int = flag(20, "tokens read at a time", low=1, high=4096, group="environment")
    max_tokens: int = flag(400, "a text is cut after this many tokens", low=1, high=100_000)
    max_skip: int = flag(3, "the longest move forward, in chunks", low=1, high=100)
    moves: str = flag("forward", "onwards only, or to any unread chunk", choices=("forward", "any"))

    extractor: str = flag("cnn", "cnn, distilbert, roberta, a hub id or a folder", group="agent")
    memory: str = flag("lstm", "what carries earlier chunks", choices=("lstm", "none"))
    finetune: bool = flag(False, "train the encoder too, before REINFORCE")

    reward: str = flag("r1", "r1 charges for reading, r2 doesn't", choices=("r1", "r2"), group="training")
    alpha: float = flag(None, "under r1, the price of one chunk, in nats", low=0, high=1000)
    gamma: float = flag(1.0, "how much a reward counts one step later", low=0, high=1)
    baseline: str = flag("loo", "leave one out, or no baseline", choices=("loo", "none"))
    entropy: float = flag(None, "the bonus for exploring, which decays to 0", low=0, high=1000)
    cold_start: bool = flag(False, "start REINFORCE from an untrained agent")
    reader_epochs: int = flag(None, "epochs of stage 1 (default: 180 to 600 updates' worth)", low=1)
    epochs: int = flag(None, "epochs of REINFORCE (default: 180 to 350 updates' worth; toy 4)", low=1)
    batch_size: int = flag(None, "texts for each update", low=1)

    seed: int = flag(0, "of the weights and the episodes", low=0, high=2**32, group="running")
    device: str = flag("auto", "where to compute", choices=("auto", "cpu", "cuda", "mps"))


# ---- 2. The environment (4.1) ------------------------------------------------------------------------------------

STOP = -1  # An action is the number of the chunk to read next (not the distance to it), or this.


@dataclass
class Observation:
    """What the unfinished episodes see: one chunk each. No label, and no word of another chunk."""

    step: int  # chunks read so far
    rows: Tensor  # (b,) which episodes these are
    position: Tensor  # (b,) the chunk under the eye, -1 before the first move
    tokens: Tensor  # (b, L)
    lengths: Tensor  # (b,) how many of those tokens are real
    progress: Tensor  # (b, 3) chunks behind, chunks ahead and chunks read, on a log scale
    legal: Tensor  # (b, C + 1) the actions allowed: a column for each chunk, and a last one for stopping
    places: Tensor  # (b, C, P) where each chunk lies. Moving forward, that is its distance from here, one-hot.


class Environment:
    """A batch of texts, read side by side. Rewards need the labels, so they come later (part 5)."""

    def __init__(self, config: Settings) -> None:
        self.config = config
        self.place_width = config.max_skip + 1 if config.moves == "forward" else 6  # see the two kinds of moves below

    def reset(self, texts: list[Tensor]) -> Observation:
        """Starts an episode on each text. Nothing has been read yet."""
        self.tokens, self.lengths = split_into_chunks(texts, self.config)
        real = self.lengths > 0
        self.count = real.sum(1).clamp(min=1)  # (B,) an empty text has one empty chunk
        self.visits = torch.zeros_like(self.lengths)  # (B, C) how often each chunk was read
        device = self.config.device
        self.chunks = torch.arange(real.shape[1], device=device)  # (C,) 0, 1, 2, ...
        rows = torch.arange(len(texts), device=device)
        nowhere = torch.full_like(rows, -1)
        return self._observe(0, rows, nowhere)

    def step(self, actions: Tensor) -> Observation:
        """Takes one action for each unfinished episode. Those that stop leave the batch."""
        allowed = pick(self.seen.legal, actions)
        require(allowed.all(), "an illegal action: see Observation.legal")
        moving = actions != STOP
        rows = self.seen.rows[moving]
        position = actions[moving]
        self.visits[rows, position] += 1
        return self._observe(self.seen.step + 1, rows, position)

    def _observe(self, step: int, rows: Tensor, position: Tensor) -> Observation:
        started = step > 0  # before the first move there is nothing to see, and no stopping
        moves = self._forward_moves if self.config.moves == "forward" else self._free_moves
        reachable, features = moves(rows, position)
        in_text = self.chunks < self.count[rows, None]  # (b, C) false on padding
        behind = position + 1
        ahead = self.count[rows] - behind
        read = torch.full_like(position, step)
        self.seen = Observation(
            step=step,
            rows=rows,
            position=position,
            tokens=self.tokens[rows, position] * started,
            lengths=self.lengths[rows, position] * started,
            progress=torch.stack([behind, ahead, read], 1).log1p(),
            legal=F.pad(reachable & in_text, (0, 1), value=started),
            places=torch.stack(features, 2).float(),
        )
        return self.seen

    def _forward_moves(self, rows: Tensor, position: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The thesis's moves: reread, or go a few chunks on. Gives the chunks in reach, and their places."""
        max_skip = self.config.max_skip
        distance = self.chunks - position[:, None]  # (b, C)
        near = (distance >= 0) & (distance <= max_skip)
        fresh = self.visits[rows] < 2  # one reread at most
        reachable = near & fresh
        reachable[position < 0] = self.chunks == 0  # a text is opened at its start
        one_hot_distance = [distance == move for move in range(max_skip + 1)]
        return reachable, one_hot_distance

    def _free_moves(self, rows: Tensor, position: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Our addition, `--moves any`, to skip on a first reading: every unread chunk is in reach."""
        unread = self.visits[rows] == 0  # (b, C)
        chunk = self.chunks.expand_as(unread)
        count = self.count[rows, None]
        distance = chunk - position[:, None]
        near_start = 1 / (1 + chunk)
        near_end = 1 / (count - chunk).clamp(min=1)
        fullness = self.lengths[rows] / self.config.chunk_size
        just_before = distance == -1
        just_after = distance == 1
        return unread, [just_before, just_after, near_start, near_end, chunk / count, fullness]


def split_into_chunks(texts: list[Tensor], config: Settings) -> tuple[Tensor, Tensor]:
    """Token ids (B, C, L), padded, and how many of each chunk's tokens are real (B, C)."""
    size = config.chunk_size
    tokens = pad_sequence(texts, batch_first=True)
    longest = tokens.shape[1]
    count = max(1, math.ceil(longest / size))
    padding = count * size - longest
    tokens = F.pad(tokens, (0, padding))
    tokens = tokens.view(len(texts), count, size)
    ends = torch.tensor([len(text) for text in texts])  # (B,)
    starts = size * torch.arange(count)  # (C,)
    lengths = (ends[:, None] - starts).clamp(0, size)
    return tokens.to(config.device), lengths.to(config.device)


def split_actions(table: Tensor) -> tuple[Tensor, Tensor]:
    """Parts a table of actions (b, C + 1) into the chunks' columns (b, C) and the one for stopping (b,)."""
    return table[:, :-1], table[:, -1]


def pick(table: Tensor, columns: Tensor) -> Tensor:
    """table[i, columns[i]] for each row i. In a table of actions, STOP (-1) picks the last column."""
    rows = torch.arange(len(table), device=table.device)
    return table[rows, columns]


# ---- 3. The agent: a memory (4.6) and three policies (4.2, 4.7) --------------------------------------------------

NEVER = -1e9  # the logit of an illegal action: probability 0, without the NaNs that -inf breeds


class Agent(nn.Module):
    """The whole network. `extractor` turns a chunk into a vector (part 7). `labels` names the possible answers."""

    def __init__(self, extractor: Any, memory: Any, labels: list[str], config: "Config") -> None:
        super().__init__()
        self.extractor = extractor
        self.memory = memory
        self.labels = labels
        self.config = config
        self.trained_on: set[int] = set()  # digests of those texts, so that a test on them can be noticed
        self.state_width = memory.width + 4  # the summary, 3 of progress, and the doubt
        place_width = Environment(config).place_width
        self.stop_policy = mlp(self.state_width, 2)  # continue, stop
        self.next_policy = mlp(self.state_width, place_width)
        self.classifier_policy = mlp(memory.width, len(labels))  # the thesis's name for the classifier
        self.policy_flops = matrix_flops(self.stop_policy, self.next_policy, self.classifier_policy)
        # Lean towards continuing, and by one chunk, so that early episodes see what reading on is worth.
        # Under R2, reading on is the whole lesson, so there the agent leans towards stopping and must find it out.
        self.stop_policy[-1].bias.data[0] = 1.0 if config.reward == "r1" else -1.0
        if config.moves == "forward":
            self.next_policy[-1].bias.data[1] = 2.0

    def read(self, seen: Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Takes in a chunk. Gives the state (b, S), the labels' logits (b, K) and the memory's new past."""
        vectors = self.extract(seen)  # (b, D)
        summary, present = self.memory(vectors, past)  # (b, H)
        logits = self.classifier_policy(summary)
        # Detached, or the policy gradient would bend the classifier into a signal to stop.
        beliefs = logits.detach().softmax(1)
        confidence = beliefs.amax(1, keepdim=True)
        doubt = (1.01 - confidence).log()  # on a log scale, where 90% and 99% are far apart
        state = torch.cat([summary, seen.progress, doubt], 1)
        return state, logits, present

    def policy(self, state: Tensor, seen: Observation) -> Tensor:
        """log π(action | state) for every action, (b, C + 1). A forced action gets log 1 = 0."""
        can_read, can_stop = split_actions(seen.legal)
        # Whether to go on.
        allowed = torch.stack([can_read.any(1), can_stop], 1)
        whether = self.stop_policy(state)  # (b, 2)
        whether = whether.masked_fill(~allowed, NEVER)
        go, stop = whether.log_softmax(1).split(1, 1)  # (b, 1) each
        # Where to. The next policy says what kind of place it wants, and each chunk is scored against that.
        # Moving forward, a place is a one-hot distance, so this is just one logit for each distance.
        wanted = self.next_policy(state)  # (b, P)
        scores = (seen.places * wanted[:, None]).sum(2)  # (b, C)
        scores = scores.masked_fill(~can_read, NEVER)
        where = scores.log_softmax(1)
        # π(chunk) = π_stop(continue) · π_next(chunk), and π(STOP) = π_stop(stop)
        return torch.cat([go + where, stop], 1)

    def extract(self, seen: Observation) -> Tensor:
        """The extractor's vector for each chunk. Neighbouring episodes that are on the same chunk share the work."""
        return extract_once(self.extractor, seen.tokens, seen.lengths)

    def flops(self, lengths: Tensor, step: int) -> Tensor:
        """The arithmetic of one step, for chunks of these lengths."""
        return self.extractor.flops(lengths) + self.memory.flops(step) + self.policy_flops

    def predict(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """For each text, a dictionary with its label, the confidence and the chunks read."""
        return list(predictions(self, texts))

    def explain(self, text: str) -> list[dict[str, Any]]:
        """For each step: the chunk, its words, and after it the label, the confidence and the chance of stopping."""
        return next(predictions(self, [text], explain=True))["steps"]


class Memory(nn.Module):
    """An LSTM. It turns a chunk's vector and its own past (None at first) into a summary of all so far."""

    def __init__(self, inputs: int, kind: str = "lstm") -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(inputs, 128) if kind == "lstm" else None
        self.width = 128 if self.lstm else inputs
        if self.lstm:
            forget_gate = self.lstm.bias_hh[128:256]
            nn.init.constant_(forget_gate, 2.0)  # so that it starts out forgetting little

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.lstm:  # the thesis's ablation: the summary is this chunk alone
            return vectors, vectors
        summary_and_cell = None if past is None else past.unbind(1)
        summary, cell = self.lstm(vectors, summary_and_cell)
        return summary, torch.stack([summary, cell], 1)  # (b, H), (b, 2, H)

    def flops(self, step: int) -> int:
        return matrix_flops(self)


def mlp(inputs: int, outputs: int) -> Any:
    """The network of each policy: three hidden layers of 64."""
    layers: list[nn.Module] = []
    for width in (inputs, 64, 64):
        layers += [nn.Linear(width, 64), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(64, outputs))


# ---- 4. One rollout (figure 4.1) ---------------------------------------------------------------------------------

Chooser = Callable[[Tensor, Observation], Tensor]  # from log π (b, C + 1) to an action for each episode (b,)


def sample(policy: Tensor, seen: Observation) -> Tensor:
    """Draws an action from the policy. The agent learns only about what it sometimes tries."""
    column = draw(policy)
    last_column = policy.shape[1] - 1
    return torch.where(column == last_column, STOP, column)


def draw(logits: Tensor) -> Tensor:
    """A column for each row, as often as softmax(logits) says: the largest logit after adding Gumbel noise."""
    # torch's multinomial can pick an entry of probability 0 on Apple GPUs. Bounded noise can't lift a NEVER.
    uniform = torch.rand_like(logits).clamp(1e-20, 1 - 1e-7)
    noise = -(-uniform.log()).log()
    return (logits + noise).argmax(1)


def most_likely(policy: Tensor, seen: Observation) -> Tensor:
    """Stops if that is likelier than going on, and else goes to the likeliest chunk."""
    chunks, stop = split_actions(policy)
    stopping = stop.exp() > 0.5
    return torch.where(stopping, STOP, chunks.argmax(1))


def rollout(agent: Agent, texts: list[Tensor], choose: Chooser = sample) -> "Episodes":
    """Plays one episode on each text. A step reads a chunk, then stops or moves."""
    environment = Environment(agent.config)
    opening = opening_move(agent, environment.reset(texts), choose)  # to chunk 0, unless moves are free
    seen = environment.step(opening.actions)
    past = None
    steps = []
    while len(seen.rows) > 0:
        state, logits, past = agent.read(seen, past)
        policy = agent.policy(state, seen)
        actions = choose(policy, seen)
        steps.append(Step(seen, state, logits, policy, actions))
        past = past[actions != STOP]  # an episode that stops leaves the batch, and so does its memory
        seen = environment.step(actions)
    return tabulate(agent, opening, steps)


@dataclass
class Step:
    """One turn of that loop, for the b episodes that took it."""

    seen: Observation
    state: Tensor  # (b, S)
    logits: Tensor  # (b, K)
    policy: Tensor  # (b, C + 1) log π of every action
    actions: Tensor  # (b,)

    def log_prob(self) -> Tensor:  # (b,) log π of the action taken
        return pick(self.policy, self.actions)

    def entropy(self) -> Tensor:  # (b,) −Σ π·log π, which is 0 for a policy that is sure
        return -(self.policy.exp() * self.policy).sum(1)

    def stop(self) -> Tensor:  # (b,) π(STOP)
        _, log_prob = split_actions(self.policy)
        return log_prob.exp()

    def reread(self) -> Tensor:  # (b,) π(this chunk again)
        return pick(self.policy, self.seen.position).exp()


def opening_move(agent: Agent, seen: Observation, choose: Chooser) -> Step:
    """Where to start, chosen from a blank state. Moving forward, only chunk 0 is legal."""
    blank = seen.progress.new_zeros(len(seen.rows), agent.state_width)
    policy = agent.policy(blank, seen)
    no_logits = torch.empty(0)
    return Step(seen, blank, no_logits, policy, choose(policy, seen))


@dataclass
class Episodes:
    """What happened in B episodes, a row each. After an episode's end its row holds zeros."""

    path: Tensor  # (B, T) the chunk read at each step; STOP after the end
    logits: Tensor  # (B, T, K) what the classifier thought after each step
    answers: Tensor  # (B,) the label named at the stop
    flops: Tensor  # (B, T) the arithmetic of each step
    cost: Tensor = torch.empty(0)  # (B, T) the thesis's F: FLOPs, where a full chunk's are 1
    states: Tensor = torch.empty(0)  # (B, T, S) what the policies saw
    legal: Tensor = torch.empty(0)  # (B, T, C + 1) what they could do
    log_probs: Tensor = torch.empty(0)  # (B, T) log π of what they did
    entropies: Tensor = torch.empty(0)  # (B, T) how undecided they were
    stops: Tensor = torch.empty(0)  # (B, T) the probability that they gave to stopping
    rereads: Tensor = torch.empty(0)  # (B, T) and to rereading

    @property
    def mask(self) -> Tensor:  # (B, T) true at the steps that happened
        return self.path != STOP

    @property
    def last(self) -> Tensor:  # (B, T) true at each episode's last step
        followed = F.pad(self.mask[:, 1:], (0, 1))
        return self.mask & ~followed

    def cross_entropy(self, labels: Tensor) -> Tensor:  # (B, T) −log p(label) after each step
        log_p = self.logits.log_softmax(2).mT  # (B, K, T)
        return -pick(log_p, labels)


def tabulate(agent: Agent, opening: Step, steps: list[Step]) -> Episodes:
    """Bookkeeping: turns the list of steps, each with fewer episodes than the last, into tables of B rows."""

    def table(value_at: Callable[[Step], Tensor], after_the_end: int = 0) -> Tensor:
        columns = []
        for step in steps:
            values = value_at(step)  # (b, ...)
            column = values.new_full((len(opening.actions), *values.shape[1:]), after_the_end)
            column[step.seen.rows] = values
            columns.append(column)
        return torch.stack(columns, 1)  # (B, T, ...)

    path = table(lambda step: step.seen.position, after_the_end=STOP)
    logits = table(lambda step: step.logits)
    flops = table(lambda step: agent.flops(step.seen.lengths, step.seen.step))
    full_chunk = agent.flops(torch.tensor(agent.config.chunk_size), 1)
    episodes = Episodes(path, logits, final_answers(path, logits), flops)
    episodes.cost = flops / full_chunk.item()
    episodes.states = table(lambda step: step.state)
    episodes.legal = table(lambda step: step.seen.legal)
    episodes.log_probs = table(Step.log_prob)
    episodes.entropies = table(Step.entropy)
    episodes.stops = table(Step.stop)
    episodes.rereads = table(Step.reread)
    # The opening move counts as part of the first step.
    episodes.log_probs[:, 0] += opening.log_prob()
    episodes.entropies[:, 0] += opening.entropy()
    return episodes


def final_answers(path: Tensor, logits: Tensor) -> Tensor:  # (B,) the likeliest label at each last step
    last_step = (path != STOP).sum(1) - 1
    return pick(logits, last_step).argmax(1)


# ---- 5. Rewards (4.4), returns, and REINFORCE (algorithm 3) ------------------------------------------------------

EPISODES = 4  # episodes for each training text, so that each has three others to be compared with
REREAD_WEIGHT = 0.3  # of R2's penalty on rereads
Verdict = tuple[Tensor, Tensor, Episodes]  # what an objective gives: the loss, the returns (B,), the episodes


def reward_r1(episodes: Episodes, labels: Tensor, alpha: float) -> Tensor:
    """(B, T) R_t = −α·F_t for reading, and −cross-entropy on top at the last step."""
    # Detached: to REINFORCE a reward is a number that came from outside, with no gradient.
    error = episodes.cross_entropy(labels).detach()
    return -alpha * episodes.cost - error * episodes.last


def reward_r2(episodes: Episodes, labels: Tensor) -> Tensor:
    """(B, T) R_t = +1 for a right answer, −1 for a wrong one, and 0 before the answer."""
    right = episodes.answers == labels
    mark = torch.where(right, 1.0, -1.0)
    return mark[:, None] * episodes.last


def discounted_returns(rewards: Tensor, gamma: float) -> Tensor:
    """(B, T) The return G_t is all the reward from step t on: what the action at t may have caused."""
    returns = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        # G_t = R_t + γ·G_(t+1). The discount γ is 1 by default. Below that, later rewards count for less.
        returns[:, t] += gamma * returns[:, t + 1]
    return returns


def discounts(rewards: Tensor, gamma: float) -> Tensor:  # (T,) 1, γ, γ², ...
    t = torch.arange(rewards.shape[1], device=rewards.device)
    return gamma**t


def reinforce_loss(log_probs: Tensor, rewards: Tensor, gamma: float, baseline: Tensor | int = 0) -> Tensor:
    """A loss whose gradient is, on average, minus that of the expected return J.

    J = Σ p(episode)·G_0, and ∇p = p·∇log p, so ∇J = E[G_0·∇log p(episode)]: an average that we can
    sample. log p(episode) is the sum of its actions' log π, and an action can't change the rewards
    before it. So each action is made more likely in proportion to the return that followed it.
    """
    # ∇J = E[ Σ_t (γ^t·G_t − baseline_t) · ∇log π(a_t | s_t) ]. On a first reading take γ = 1 and no baseline.
    # With the baseline below, `weights` comes to first.py's `weight`, at every step of an episode.
    returns = discounted_returns(rewards, gamma)
    weights = discounts(rewards, gamma) * returns - baseline  # (B, T)
    return -(weights * log_probs).sum(1).mean()


def leave_one_out(rewards: Tensor, gamma: float, group: int = EPISODES) -> Tensor:
    """A baseline (B, T): what was left to earn, going by the other episodes on the same text.

    A hard text gives a low return whatever the agent does, so only "better than the other tries"
    is news. A baseline adds no bias so long as it doesn't depend on the action that it judges.
    """
    earned = discounts(rewards, gamma) * rewards  # (B, T)
    totals = earned.sum(1).view(-1, group)  # G_0, in a row for each text: its episodes are neighbours in the batch
    everyone = totals.sum(1, keepdim=True)
    others = (everyone - totals) / (group - 1)
    earned_before = earned.cumsum(1) - earned
    # So every action of an episode has one weight: γ^t·G_t − baseline_t = G_0 − the others' mean G_0.
    return others.view(-1, 1) - earned_before


def agent_objective(
    agent: Agent,
    texts: list[Tensor],  # in training, each one EPISODES times in a row
    labels: Tensor,
    done: float,  # the share of training so far, from 0 to 1
    reward: Callable[[Episodes, Tensor], Tensor] | None = None,  # one of your own, in place of R1 or R2
) -> Verdict:
    """The whole algorithm on one batch: play, reward, weigh."""
    config = agent.config
    episodes = play(agent, texts)
    if reward:
        rewards = reward(episodes, labels).detach()
    elif config.reward == "r1":
        rewards = reward_r1(episodes, labels, config.alpha)
    else:
        rewards = reward_r2(episodes, labels)
    baseline = baseline_for(agent, texts, rewards)
    policy_loss = reinforce_loss(episodes.log_probs, rewards, config.gamma, baseline)

    # The reward had no gradient, so the classifier gets its own here. Under R1 that is the rest of ∇J.
    errors = discounts(rewards, config.gamma) * episodes.cross_entropy(labels)
    classifier_loss = errors[episodes.last].mean()

    # A policy that is sure too soon never tries the jump that would have paid.
    entropy = episodes.entropies.sum(1).mean()
    bonus = config.entropy * (1 - done) * entropy

    loss = policy_loss + classifier_loss - bonus
    returns = discounted_returns(rewards, config.gamma)[:, 0]
    if config.reward == "r2" and not reward:
        penalty = reread_penalty(episodes)
        loss = loss + penalty.mean()
        returns = returns - penalty.detach()  # or the epoch that is kept may be one that still rereads
    return loss, returns, episodes


def play(agent: Agent, texts: list[Tensor]) -> Episodes:
    """In training the agent explores, by sampling. On validation it does what it thinks best."""
    if not agent.training:
        return rollout(agent, texts, most_likely)
    episodes = rollout(agent, texts, sample)
    if agent.config.reward == "r2":
        sample_answers(episodes)
    return episodes


def sample_answers(episodes: Episodes) -> None:
    """R2's ±1 has no gradient, so there the answer is an action too (4.3): drawn, and its log π counted."""
    classifier = episodes.logits[episodes.last].log_softmax(1)  # (B, K)
    episodes.answers = draw(classifier)
    log_prob = pick(classifier, episodes.answers)  # (B,)
    episodes.log_probs = episodes.log_probs + log_prob[:, None] * episodes.last


def reread_penalty(episodes: Episodes) -> Tensor:
    """(B,) A reread shows nothing new, but it makes the classifier surer, so under R2 alone it would pay."""
    never = torch.zeros_like(episodes.rereads)
    errors = F.binary_cross_entropy(episodes.rereads, never, reduction="none")  # (B, T) −log π(no reread)
    return REREAD_WEIGHT * errors.sum(1)


def baseline_for(agent: Agent, texts: list[Tensor], rewards: Tensor) -> Tensor | int:
    """leave_one_out, over as many episodes as the batch has on each text."""
    if agent.config.baseline == "none" or not agent.training:
        return 0
    neighbours = itertools.groupby(texts, key=Tensor.tolist)
    repeats = [len(list(same)) for _, same in neighbours]
    group = math.gcd(*repeats)
    if group == 1:
        warnings.warn("no baseline: it needs several episodes on each text, as with repeats=EPISODES", stacklevel=3)
        return 0
    return leave_one_out(rewards, agent.config.gamma, group)


# ---- 6. Training: first the reader, then the agent ---------------------------------------------------------------
# An agent that can't classify gains nothing by reading on, so it learns to stop at once. Stage 1
# therefore trains a "reader": the same network, led along given paths, with no decisions to make.


class Example(NamedTuple):
    """A text, its token ids, and the number of its label."""

    text: str
    tokens: Tensor
    label: int


Data = dict[str, list[Example]]  # "train", "validation", "test" and, with --finetune-size, "finetune"
Objective = Callable[..., Verdict]  # takes what agent_objective takes
Rates = dict[nn.Module, float]  # the parts to train, each with its learning rate
History = list[dict[str, Any]]  # each epoch's figures


def fit(
    agent: Agent,
    data: Data,
    objective: Objective,
    rates: Rates,
    epochs: int,
    stage: str,  # its name in the history
    repeats: int | None = None,  # episodes for each training text
) -> History:
    """Trains each part in `rates` at its learning rate. Keeps the epoch with the best validation return."""
    if repeats is None:
        repeats = EPISODES if objective is agent_objective else 1
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()]
    optimizer = torch.optim.Adam(groups, fused=True)
    updates = epochs * math.ceil(len(data["train"]) / agent.config.batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, updates)
    history = []
    best_return = -math.inf
    best_weights = {}
    with seeded(agent.config), progress_bar(stage, range(updates)) as bar:
        for epoch in range(1, epochs + 1):
            agent.train()
            tally = Tally()
            for texts, labels in batches(data["train"], agent.config, repeats):
                done = schedule.last_epoch / updates  # torch's "epoch" here is an update
                loss, returns, episodes = objective(agent, texts, labels, done)
                update(optimizer, loss)
                schedule.step()
                tally.add(episodes, labels, returns)
                bar.update()

            validation = validate(agent, data["validation"], objective, epoch / epochs)
            history.append(dict(stage=stage, epoch=epoch, train=tally.figures(), validation=validation))
            bar.set_postfix_str("{accuracy:.1%} at {chunks:.2f} chunks".format(**validation), refresh=False)
            if validation["return"] > best_return:
                best_return = validation["return"]
                best_weights = trained_weights(agent)
    agent.load_state_dict(best_weights, strict=False)
    return history


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step down the loss's gradient, which is clipped so that no freak batch can undo the training."""
    optimizer.zero_grad()
    loss.backward()
    weights = [p for group in optimizer.param_groups for p in group["params"]]
    nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()


@torch.no_grad()  # validation must teach nothing
def validate(agent: Agent, examples: list[Example], objective: Objective, done: float) -> dict[str, float]:
    agent.eval()
    tally = Tally()
    for texts, labels in batches(examples, agent.config):
        _, returns, episodes = objective(agent, texts, labels, done)
        tally.add(episodes, labels, returns)
    return tally.figures()


def trained_weights(agent: Agent) -> dict[str, Tensor]:  # a copy, less a frozen encoder's
    return {name: p.data.clone() for name, p in agent.named_parameters() if p.requires_grad}


def batches(examples: list[Example], config: Settings, repeats: int = 1) -> Iterator[tuple[Any, Tensor]]:
    """Shuffled batches of tokens and labels, of like length, with each text `repeats` times."""
    ordered = sorted(examples, key=lambda example: len(example.tokens) * random.uniform(0.7, 1.3))
    starts = range(0, len(ordered), config.batch_size)
    for start in random.sample(starts, len(starts)):
        batch = ordered[start : start + config.batch_size]
        batch = [example for example in batch for _ in range(repeats)]
        texts = [example.tokens for example in batch]
        labels = torch.tensor([example.label for example in batch])
        yield texts, labels.to(config.device)


def train_reader(reader: Agent, data: Data) -> History:
    """Stage 1: the extractor, the memory and the classifier learn to classify."""
    parts = [reader.extractor, reader.memory, reader.classifier_policy]
    rates = dict.fromkeys(parts, 2e-3)
    updates = 180 if has_frozen_encoder(reader) else 600  # the CNN has its words to learn too
    epochs = reader.config.reader_epochs or max(3, epochs_for(updates, data, reader.config))
    return fit(reader, data, reader_objective, rates, epochs, "reader")


def train_agent(agent: Agent, data: Data, objective: Objective | None = None) -> History:
    """Stage 2: the policies learn, by REINFORCE, where to read and when to stop."""
    config = agent.config
    objective = objective or agent_objective
    next_rate = 2e-3
    if config.moves == "any":  # a quick next policy settles on whichever free move was lucky first
        next_rate = 3e-4
    if has_frozen_encoder(agent) and config.reward == "r1" and not config.cold_start:
        return train_policies_alone(agent, data, objective, next_rate)

    # What the reader learned is only nudged. A cold start needs more, as does the toy, whose clue a reader ignores.
    rate = 1e-3 if config.cold_start or config.dataset == "toy" else 2e-4
    rates = dict.fromkeys([agent.extractor, agent.memory, agent.classifier_policy], rate)
    rates[agent.stop_policy] = 2e-3
    rates[agent.next_policy] = next_rate
    epochs = config.epochs or epochs_for(350, data, config)
    return fit(agent, data, objective, rates, epochs, "agent", EPISODES)


def train_policies_alone(agent: Agent, data: Data, objective: Objective, next_rate: float) -> History:
    """On a frozen encoder's vectors the reader has nothing left to learn, so it is frozen too."""

    def without_dropout(*arguments: Any) -> Verdict:
        agent.extractor.eval()  # or a reread would get fresh noise, and pay in training but never in testing
        return objective(*arguments)

    rates = {agent.stop_policy: 1e-3, agent.next_policy: next_rate}
    epochs = agent.config.epochs or epochs_for(180, data, agent.config)
    reader = nn.ModuleList([agent.memory, agent.classifier_policy])
    reader.requires_grad_(False)
    history = fit(agent, data, without_dropout, rates, epochs, "agent", EPISODES)
    reader.requires_grad_(True)
    return history


def has_frozen_encoder(agent: Agent) -> bool:
    return isinstance(agent.extractor, Pretrained) and agent.extractor.fingerprint != ""


def epochs_for(updates: int, data: Data, config: Settings) -> int:  # a small dataset needs more epochs
    return min(50, math.ceil(updates * config.batch_size / len(data["train"])))


def reader_objective(reader: Agent, texts: list[Tensor], labels: Tensor, done: float) -> Verdict:
    """Cross-entropy after every chunk of a path, since the agent may stop after any."""
    paths = [whole_path(text, reader.config) for text in texts]
    if reader.training:
        paths = [varied(path, reader.config) for path in paths]
    episodes = follow(reader, texts, paths)
    errors = episodes.cross_entropy(labels) * episodes.mask  # (B, T)
    losses = errors.sum(1) / episodes.mask.sum(1)  # (B,)
    return losses.mean(), -losses, episodes


def whole_path(text: Tensor, config: Settings) -> list[int]:
    """Every chunk of the text, in order."""
    count = math.ceil(len(text) / config.chunk_size)
    return list(range(max(1, count)))


def varied(path: list[int], config: Settings) -> list[int]:
    """A path like those that the agent may take."""
    if config.moves == "any":  # an order that the reader knew best would draw the agent to it
        return random.sample(path, len(path))
    if random.random() < 0.5:  # half the texts are read whole, and half with gaps
        return path
    return [chunk for chunk in path if chunk == 0 or random.random() < 0.6]


def follow(agent: Agent, texts: list[Tensor], paths: list[list[int]]) -> Episodes:
    """Reads the given chunks in the given order. The stop and next policies are not asked."""
    tokens, lengths = split_into_chunks(texts, agent.config)
    path = pad_sequence([torch.tensor(p) for p in paths], True, STOP).to(tokens.device)  # (B, T)
    mask = path != STOP
    rows = torch.arange(len(path), device=path.device)[:, None]
    tokens = tokens[rows, path]  # (B, T, L)
    lengths = lengths[rows, path]  # (B, T)
    read = agent.extractor(tokens[mask], lengths[mask])  # the path is known, so one call will do
    vectors = read.new_zeros(*path.shape, read.shape[1])  # (B, T, D)
    vectors[mask] = read
    unasked = matrix_flops(agent.stop_policy, agent.next_policy)
    past = None
    summaries = []
    flops = []
    for t, vector in enumerate(vectors.unbind(1)):
        summary, past = agent.memory(vector, past)
        summaries.append(summary)
        flops.append(agent.flops(lengths[:, t], t + 1) - unasked)
    logits = agent.classifier_policy(torch.stack(summaries, 1))
    logits = logits * mask[:, :, None]
    return Episodes(path, logits, final_answers(path, logits), torch.stack(flops, 1) * mask)


# ---- 7. Extractors (4.5) -----------------------------------------------------------------------------------------
# An extractor has a `width` D and three methods: tokenize(text) gives the token ids and where each
# starts in the text, forward(tokens, lengths) gives (b, D), and flops(lengths) gives (b,).
# FLOPs are those of the matrix products, two to a multiply-add. The thesis's table 5.2 counts one.


class CNN(nn.Module):
    """Word embeddings, 128 filters five words wide, and each filter's best match in the chunk."""

    def __init__(self, vocabulary: list[str]) -> None:
        super().__init__()
        self.ids = {word: i for i, word in enumerate(vocabulary, 1)}  # 0 is any other word
        self.tokeniser = 2  # a saved run keeps the one that it was trained with: see split_words
        self.embedding = nn.Embedding(len(vocabulary) + 1, 100)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.width = 128
        self.convolution = nn.Conv1d(100, self.width, kernel_size=5, padding=2)

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        words, starts = split_words(text, self.tokeniser)
        return [self.ids.get(word, 0) for word in words], starts

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        slots = torch.arange(tokens.shape[1], device=tokens.device)
        real = slots < lengths[:, None]  # (b, L) false on padding
        if self.training:  # a reader that memorises its texts is sure at once, and never reads on
            kept = torch.rand(tokens.shape, device=tokens.device) > 0.2
            tokens = tokens * kept
        words = self.embedding(tokens) * real[:, :, None]  # (b, L, 100)
        matches = self.convolution(words.mT).relu() * real[:, None]  # (b, D, L)
        best = matches.max(2).values
        return F.dropout(best, 0.5, self.training)

    def flops(self, lengths: Tensor) -> Tensor:
        return 2 * lengths * self.convolution.weight.numel()


class Pretrained(nn.Module):
    """A BERT-like encoder. A chunk's vector is the mean of its tokens' vectors, standardised."""

    def __init__(self, config: "Config", files: dict[str, str] | None = None) -> None:
        super().__init__()
        self.tokenizer, self.encoder = load_encoder(config, files)
        self.precision = config.precision
        self.width = self.encoder.config.hidden_size
        self.mean = nn.Buffer(torch.zeros(self.width))
        self.std = nn.Buffer(torch.ones(self.width))
        self.fingerprint = ""  # of the weights, once they are frozen
        self.cache: Path | None = None  # a file for the vectors
        self.store = Cache()
        if not config.finetune:
            self.freeze()

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        [encoding] = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).encodings
        return encoding.ids, [start for start, _ in encoding.offsets]

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        chunks = [ids[:n] for ids, n in zip(tokens.tolist(), lengths.tolist())]
        vectors = self.store.look_up(self.cache, chunks, self.encode) if self.cache else self.encode(chunks)
        standardised = (vectors.to(tokens.device) - self.mean) / self.std
        return F.dropout(standardised, 0.5, self.training)

    def flops(self, lengths: Tensor) -> Tensor:
        shape = self.encoder.config
        n = lengths + 2  # with the start and end tokens
        d = self.width
        inner = getattr(shape, "intermediate_size", None) or shape.hidden_dim
        projections = 4 * n * d * d
        feed_forward = 2 * n * d * inner
        attention = 2 * n * n * d
        return 2 * shape.num_hidden_layers * (projections + feed_forward + attention)

    def encode(self, chunks: list[list[int]]) -> Tensor:
        """Runs the encoder on 64 chunks at a time, shortest first, so that little is padding."""
        learning = not self.fingerprint
        self.encoder.train(learning and self.training)
        special = self.tokenizer
        rows = [torch.tensor([special.cls_token_id, *chunk, special.sep_token_id]) for chunk in chunks]
        order = torch.tensor([len(row) for row in rows]).argsort(stable=True)
        vectors = []
        for group in order.split(64):
            ids = pad_sequence([rows[i] for i in group], True, special.pad_token_id).to(self.std.device)
            mask = pad_sequence([torch.ones_like(rows[i]) for i in group], True).to(ids.device)
            with torch.autocast(ids.device.type, torch.bfloat16, learning and self.precision == "bfloat16"):
                states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
            total = (states.float() * mask[:, :, None]).sum(1)
            vectors.append(total / mask.sum(1, keepdim=True))
        return torch.cat(vectors)[order.argsort()]

    def freeze(self) -> None:
        """Ends the encoder's learning. From here on a chunk has one vector, which can be cached."""
        self.encoder.requires_grad_(False)
        digest = hashlib.sha256()
        for weights in self.encoder.parameters():
            digest.update(weights.cpu().numpy())
        self.fingerprint = digest.hexdigest()[:16]
        self.encoder.to(getattr(torch, self.precision))


def prepare_encoder(extractor: Pretrained, data: Data, config: "Config") -> None:
    """Fills a frozen encoder's cache, and measures the mean and spread to standardise by."""
    folder = home(os.environ.get("SKIM_CACHE_DIR") or "~/.cache/skim")
    extractor.cache = folder / f"{extractor.fingerprint}-{config.precision}.sqlite"
    extractor.store = Cache()
    extractor.eval()
    specimens = []
    for split, examples in to_encode(data).items():
        for start in progress_bar(f"encoding {split}", range(0, len(examples), 50)):
            texts = [example.tokens for example in examples[start : start + 50]]
            tokens, lengths = split_into_chunks(texts, config)
            real = lengths > 0
            real[:, 0] = True  # an empty text has one empty chunk
            vectors = extractor(tokens[real], lengths[real])
            if split == "train" and start < 1000:
                specimens.append(vectors)
    vectors = torch.cat(specimens)
    extractor.mean.add_(extractor.std * vectors.mean(0))  # on top of any earlier standardisation
    extractor.std.mul_(vectors.std(0, False) + 1e-5)


def to_encode(data: Data) -> Data:  # texts that only fine-tuning sees need no vectors
    return {split: examples for split, examples in data.items() if split != "finetune"}


TUNING_TOKENS = 80  # of each text
TUNED_LAYERS = 6  # the top ones, which saves RoBERTa a third of the time


def finetune(agent: Agent, data: Data) -> None:
    """Trains the agent's encoder, then freezes it: one epoch on a few random chunks of each text."""
    extractor = agent.extractor
    size = agent.config.chunk_size
    count = max(1, TUNING_TOKENS // size)
    rng = random.Random(agent.config.seed)

    def shorten(example: Example) -> Example:
        chunks = example.tokens.split(size)
        kept = sorted(rng.sample(range(len(chunks)), min(count, len(chunks))))
        return example._replace(tokens=torch.cat([chunks[i] for i in kept]))

    # An encoder is too sure of the texts that it learned from, so it is best to keep others for the policies.
    lessons = data.get("finetune", data["train"])
    short = {"train": list(map(shorten, lessons)), "validation": list(map(shorten, data["validation"]))}
    specimens = [chunk.tolist() for example in short["train"][:64] for chunk in example.tokens.split(size)]
    started = time.perf_counter()
    with torch.no_grad():  # most of a raw vector is the same for every chunk, and dropout turns that part into noise
        extractor.mean.copy_(extractor.eval().encode(specimens).mean(0))
    minutes_a_chunk = (time.perf_counter() - started) / len(specimens) / 60
    passes = [short["train"]] * 3 + [*to_encode(data).values()]  # learning costs about three times as much
    work = sum(len(example.tokens.split(size)) for examples in passes for example in examples)
    say(f"fine-tuning, then encoding, will take roughly {math.ceil(work * minutes_a_chunk)} min")

    throwaway = twin(agent)  # it shares the encoder, which is all that is kept of its training
    throwaway.config.batch_size = 16  # a single epoch needs many updates
    layers = next(part for part in extractor.encoder.modules() if isinstance(part, nn.ModuleList))
    extractor.encoder.requires_grad_(False)
    layers[-TUNED_LAYERS:].requires_grad_(True)
    rate = 3e-4 / extractor.encoder.config.num_hidden_layers  # a deeper encoder needs smaller steps
    rates = {extractor: rate, throwaway.memory: 1e-3, throwaway.classifier_policy: 1e-3}
    fit(throwaway, short, reader_objective, rates, 1, "fine-tuning")
    extractor.freeze()


def twin(agent: Agent) -> Agent:
    """A copy of the agent to train apart. A pretrained extractor is not copied: the two share it."""
    shared = [agent.extractor] if isinstance(agent.extractor, Pretrained) else []
    return copy.deepcopy(agent, memo={id(part): part for part in shared})


def extract_once(extractor: nn.Module, tokens: Tensor, lengths: Tensor) -> Tensor:
    """extractor(tokens, lengths), but a row that repeats the one above it gets that one's vector."""
    differs = (tokens[1:] != tokens[:-1]).any(1) | (lengths[1:] != lengths[:-1])
    new = F.pad(differs, (1, 0), value=True)  # (b,)
    vectors = extractor(tokens[new], lengths[new])
    return vectors.index_select(0, new.cumsum(0) - 1)


def matrix_flops(*modules: nn.Module) -> int:
    return sum(2 * p.numel() for module in modules for p in module.parameters() if p.dim() > 1)


# ---- 8. Evaluation, the rules that the agent has to beat, and a whole run ----------------------------------------


class Outcome(NamedTuple):
    """How one text was read."""

    path: list[int]
    guesses: list[int]  # the likeliest label after each step; the last is the answer
    confidences: list[float]
    flops: int


@torch.no_grad()  # nothing is learned here
def evaluate(agent: Agent, examples: list[Example], paths: list[list[int]] | None = None) -> list[Outcome]:
    """Reads each text: by the agent's most likely actions or, if they are given, along `paths`."""
    agent.eval()
    outcomes = []
    for i in progress_bar("reading", range(0, len(examples), 256)):
        texts = [example.tokens for example in examples[i : i + 256]]
        episodes = follow(agent, texts, paths[i : i + 256]) if paths else rollout(agent, texts, most_likely)
        outcomes += outcomes_of(episodes)
    return outcomes


def outcomes_of(episodes: Episodes) -> list[Outcome]:
    confidences, guesses = episodes.logits.softmax(2).max(2)
    columns = episodes.mask.sum(1), episodes.path, guesses, confidences, episodes.flops.sum(1)
    rows = zip(*(column.tolist() for column in columns))
    return [Outcome(path[:n], guess[:n], confidence[:n], flops) for n, path, guess, confidence, flops in rows]


def metrics(answers: Any, labels: Any) -> dict[str, float]:
    """Accuracy, and precision, recall and F1 averaged over the labels that occur."""
    said = Counter(answers)
    true = Counter(labels)
    hits = Counter(label for answer, label in zip(answers, labels) if answer == label)
    return {
        "accuracy": hits.total() / len(labels),
        "precision": fmean(hits[k] / max(1, said[k]) for k in said | true),
        "recall": fmean(hits[k] / max(1, true[k]) for k in said | true),
        "f1": fmean(2 * hits[k] / (said[k] + true[k]) for k in said | true),
    }


def score(outcomes: list[Outcome], examples: list[Example]) -> dict[str, Any]:
    """The metrics, the accuracy's standard error, and the mean chunks and FLOPs of a text."""
    answers = [outcome.guesses[-1] for outcome in outcomes]
    figures = metrics(answers, [example.label for example in examples])
    accuracy = figures["accuracy"]
    figures["standard_error"] = math.sqrt(accuracy * (1 - accuracy) / len(examples))
    figures["chunks"] = fmean(len(outcome.path) for outcome in outcomes)
    figures["flops"] = fmean(outcome.flops for outcome in outcomes)
    return figures


class Tally:
    """An epoch's episodes, gathered batch by batch."""

    def __init__(self) -> None:
        self.rows: list[tuple[Any, ...]] = []

    def add(self, episodes: Episodes, labels: Tensor, returns: Tensor) -> None:
        chunks = episodes.mask.sum(1)
        self.rows += zip(episodes.answers.tolist(), labels.tolist(), chunks.tolist(), returns.tolist())

    def figures(self) -> dict[str, float]:
        answers, labels, chunks, returns = zip(*self.rows)
        return metrics(answers, labels) | {"chunks": fmean(chunks), "return": fmean(returns)}


def compare(agent: Agent, reader: Agent, examples: list[Example]) -> dict[str, Any]:
    """Tests the agent, and rules that read as much. They use the reader: REINFORCE bends the agent to its own paths."""
    outcomes = evaluate(agent, examples)
    figures = score(outcomes, examples)
    chunks = figures["chunks"]
    paths = [outcome.path for outcome in outcomes]
    wholes = [whole_path(example.tokens, agent.config) for example in examples]
    in_order = evaluate(reader, examples, wholes)
    baselines = {
        "first": fixed_schedule(reader, examples, chunks, spread=False),
        "spread": fixed_schedule(reader, examples, chunks, spread=True),
        "confidence": until_sure(in_order, examples, chunks),
        "replay": score(evaluate(reader, examples, paths), examples)["accuracy"],
    }
    if agent.config.moves == "any":
        rng = random.Random(agent.config.seed)
        shuffled = [rng.sample(whole, len(whole)) for whole in wholes]
        baselines["shuffled"] = until_sure(evaluate(reader, examples, shuffled), examples, chunks)
    figures["behaviour"] = behaviour(paths, wholes)
    majority = max(Counter(example.label for example in examples).values()) / len(examples)
    return dict(agent=figures, whole=score(in_order, examples), baselines=baselines, majority=majority)


def until_sure(outcomes: list[Outcome], examples: list[Example], chunks: float) -> float:
    """The accuracy of "read on until sure", with "sure" set so as to read `chunks` on average."""
    right = 0  # texts that are right after their first chunk
    further = []  # for each further read: the best confidence before it, and the right answers that it adds
    for outcome, example in zip(outcomes, examples):
        hits = [guess == example.label for guess in outcome.guesses]
        best = list(itertools.accumulate(outcome.confidences, max))
        right += hits[0]
        for t in range(len(hits) - 1):
            further.append((best[t], hits[t + 1] - hits[t]))
    further.sort(key=lambda read: read[0])  # a rising threshold allows the reads in this order
    allowed = further[: round((chunks - 1) * len(examples))]
    return (right + sum(gain for _, gain in allowed)) / len(examples)


def fixed_schedule(reader: Agent, examples: list[Example], chunks: float, spread: bool) -> float:
    """The accuracy of k chunks a text, the first or evenly spread, interpolated to `chunks`."""
    counts = [len(whole_path(example.tokens, reader.config)) for example in examples]

    def paths(k: int) -> list[list[int]]:
        return [[i * max(n, k) // k if spread else i for i in range(min(k, n))] for n in counts]

    k = 1
    while k < max(counts) and fmean(map(len, paths(k + 1))) < chunks:
        k += 1
    low = score(evaluate(reader, examples, paths(k)), examples)
    high = score(evaluate(reader, examples, paths(k + 1)), examples)
    share = (chunks - low["chunks"]) / (high["chunks"] - low["chunks"] or 1)
    return low["accuracy"] + share * (high["accuracy"] - low["accuracy"])


def behaviour(paths: list[list[int]], wholes: list[list[int]]) -> dict[str, Any]:
    """The commonest paths, and the thesis's name (5.1.1) for a habit shown on 80% of the texts."""
    habits = {
        "First-Chunk Focus": lambda path, whole: path == [0],
        "Full-Read Tendency": lambda path, whole: len(set(path)) >= 0.8 * len(whole),
        "Skip-Twice Strategy": lambda path, whole: path == whole[:10:2],
    }
    names = (name for name, shows in habits.items() if fmean(map(shows, paths, wholes)) >= 0.8)
    common = Counter(map(tuple, paths)).most_common(4)
    shares = [{"path": list(path), "share": n / len(paths)} for path, n in common]
    return {"name": next(names, None), "paths": shares}


def run(
    config: "Config",
    rows: Iterable[Any] | None = None,
    objective: Objective | None = None,
    extractor: nn.Module | None = None,
    memory: nn.Module | None = None,
) -> dict[str, Any]:
    """Everything, in order, with any of your own (text, label) rows, objective or parts. Gives result.json's dict."""
    experiment = Experiment(config, rows, extractor, memory)
    experiment.prepare()
    experiment.train_reader()
    experiment.train_agent(objective)
    experiment.test()
    try:
        report(experiment.result, experiment.agent, experiment.data["test"])
    finally:  # neither a full disk nor a closed pipe may cost both the report and the model
        experiment.save()
    print(f"Saved in {printable(str(experiment.folder))}")
    return experiment.result


class Experiment:
    """The steps of a run, to call in order. Making one loads the data and builds the untrained agent."""

    def __init__(self, config: "Config", rows: Any = None, extractor: Any = None, memory: Any = None) -> None:
        self.started = time.perf_counter()
        if rows is not None:
            config = for_own_rows(config)
        self.config = config
        splits, labels, available = load_data(config, rows)
        self.untrained = build_agent([text for text, _ in splits["train"]], labels, config, extractor, memory)
        self.untrained.trained_on = training_digests(splits)
        self.folder = claim_folder(config.out, config.dataset)
        self.data = {split: to_examples(self.untrained, splits[split]) for split in splits}
        counts = Counter(label for split in splits.values() for _, label in split)
        self.result: dict[str, Any] = dict(
            config=asdict(config),
            custom=custom_parts(self.untrained),
            labels=labels,
            label_counts={label: counts[label] for label in labels},
            sizes={split: len(splits[split]) for split in splits},
            available=available,
            history=[],
            seconds=dict(prepare=0, train=0, test=0),
        )

    def prepare(self) -> None:
        extractor = self.untrained.extractor
        if isinstance(extractor, Pretrained):
            if not extractor.fingerprint:  # it isn't frozen yet
                finetune(self.untrained, self.data)
            prepare_encoder(extractor, self.data, self.config)
        self._clock("prepare")

    def train_reader(self) -> None:
        self.reader = twin(self.untrained)
        self.result["history"] += train_reader(self.reader, self.data)
        self._clock("train")

    def train_agent(self, objective: Objective | None = None) -> None:
        if objective:
            self.result["custom"]["objective"] = getattr(objective, "__name__", "your own")
        self.agent = twin(self.untrained if self.config.cold_start else self.reader)
        self.result["history"] += train_agent(self.agent, self.data, objective)
        self._clock("train")

    def test(self) -> None:
        self.result |= compare(self.agent, self.reader, self.data["test"])
        self._clock("test")

    def save(self) -> None:
        if (self.folder / "model.pt").exists():  # another run has got there meanwhile
            self.folder = claim_folder("", self.config.dataset)
        self.result["config"]["out"] = str(self.folder)
        save(self.agent, self.folder)
        write_whole(self.folder / "result.json", json.dumps(self.result, indent=1).encode(), "model.pt is saved")

    def _clock(self, stage: str) -> None:  # the time not yet counted goes to this stage
        seconds = self.result["seconds"]
        seconds[stage] += time.perf_counter() - self.started - sum(seconds.values())


# ---- 9. Plumbing: the method ends here ---------------------------------------------------------------------------

# fmt: off
__all__ = [
    "CNN", "EPISODES", "NEVER", "STOP", "Agent", "Config", "Environment", "Episodes", "Example", "Experiment", "Memory",
    "Observation", "Pretrained", "SkimError", "Verdict", "agent_objective", "batches", "build_agent",
    "discounted_returns", "evaluate", "finetune", "fit", "follow", "leave_one_out", "load", "load_data", "main", "mlp",
    "most_likely", "pick", "prepare_encoder", "reinforce_loss", "reward_r1", "reward_r2", "rollout", "run", "sample",
    "save", "score", "to_examples", "toy", "train_agent", "train_reader", "twin", "until_sure", "update", "whole_path",
]
# fmt: on

Rows = list[tuple[str, str]]  # a text and its label
BENCHMARKS = {"imdb": "stanfordnlp/imdb", "agnews": "fancyzhx/ag_news"}
ENCODERS = {"distilbert": "distilbert/distilbert-base-uncased", "roberta": "FacebookAI/roberta-base"}
ENCODER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
COLUMNS = {"text": "text review message sentence content", "label": "label sentiment class category"}
OTHER_FORMATS = {  # how a file starts that skim doesn't read, and what to do about it
    r"PK\x03\x04|.{1,2}\x11.{1,3}\x1a": "a spreadsheet, such as .xlsx, or a zip file: save it as CSV UTF-8",
    r'\s*\[\s*(\{|"([^"\\]|\\.)*("\s*[,\]]|\\?$))': "a JSON array: write one JSON object to a line",
    r"__label__": "in fastText's format: put a tab after each label, and a first line of label, a tab and text",
}
RULES = {  # the baselines, as the report describes them
    "first": "the first chunks",
    "spread": "evenly spaced chunks",
    "confidence": "in order, until sure",
    "shuffled": "in random order, until sure",
    "replay": "the agent's paths, read by stage 1's classifier",
}
MAX_BYTES = 500_000_000  # in a file
MAX_TEXT = 20_000_000  # characters in a line
MAX_LABELS = 1000
MAX_HELD = 500_000_000  # bytes of an encoder's vectors in memory
FORMAT = 2  # of model.pt
DEFAULTS: dict[str, dict[str, Any]] = {  # what a flag whose default is None becomes, by dataset
    "toy": dict(alpha=0.2, entropy=0.4, batch_size=32, train_size=4000, test_size=1000, epochs=4),
    "agnews": dict(alpha=0.04, entropy=0.01, batch_size=64, train_size=3000, test_size=1000),
    "imdb": dict(alpha=0.025, entropy=0.01, batch_size=64, train_size=1000, test_size=500),
    "file": dict(alpha=0.03, entropy=0.01, batch_size=32, train_size="all", test_size="all"),
    "agnews with cnn": dict(alpha=0.05, train_size="all", test_size="all"),  # it must learn its words from nothing
    "imdb with cnn": dict(alpha=0.04, train_size="all", test_size="all"),
}


# -- Flags


@dataclass
class Source:
    dataset: str = flag("toy", "agnews, imdb, toy, or a CSV, TSV or JSON Lines file", group="data")
    data_dir: str = flag(None, "a folder with agnews/ and imdb/ (default: $SKIM_DATA_DIR, or hub)")
    train_size: int | str = flag(None, "training texts, or all", low=1)
    test_size: int | str = flag(None, "test texts, or all", low=1)


@dataclass
class Config(Settings, Source):
    """Every flag: those of Source, then of Settings, then these. Making one checks them and fills in the defaults."""

    precision: str = flag("auto", "of an encoder", choices=("auto", "float32", "bfloat16"))
    out: str = flag(None, "a folder for model.pt and result.json (default: a new one in runs/)")

    text_column: str = flag(None, "a name, or a number from 1 (default: by name)", group="files")
    label_column: str = flag(None, "a name, or a number from 1 (default: by name)")
    encoding: str = flag("utf-8-sig", "of your file")
    load: str = flag(None, "the folder of a saved run, to predict with or to test (default: train)")
    predict: str = flag(None, "with --load, a file of texts, or - for stdin (default: none)")
    explain: bool = flag(False, "with --predict, add each step of the reading")
    test_file: str = flag(None, "labelled texts to test on (default: a seventh of the --dataset file)")

    finetune_size: int | str = flag(None, "spare texts for it, or all (default: none)", low=1, group="fine-tuning")

    filled: InitVar[Any] = None  # no flag: it lets `replace` hand on which settings were left to their defaults

    def __post_init__(self, filled: Any) -> None:
        vars(self)["filled"] = left_alone(self, filled or {})
        defaults = DEFAULTS.get(self.dataset, DEFAULTS["file"])
        defaults = defaults | DEFAULTS.get(f"{self.dataset} with {self.extractor}", {})
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None:
                value = vars(self)["filled"][setting.name] = defaults.get(setting.name)
            setattr(self, setting.name, None if value is None else checked(setting, value))
        self.data_dir = self.data_dir or os.environ.get("SKIM_DATA_DIR", "")
        require(self.extractor != "cnn" or not self.finetune, "--finetune needs a pretrained --extractor")
        require(self.finetune or not self.finetune_size, "--finetune-size needs --finetune")
        self.device = choose_device(self)
        self.precision = choose_precision(self)


def left_alone(config: Config, filled: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in filled.items() if getattr(config, name) is value}


def for_own_rows(config: Config) -> Config:
    """The same settings, except that those left alone take a file's defaults and not the toy's."""
    require(config.dataset not in BENCHMARKS, f"give either rows or dataset={config.dataset!r}, not both")
    blanks: Any = dict.fromkeys(left_alone(config, vars(config)["filled"]))
    return replace(config, dataset="rows" if config.dataset == "toy" else config.dataset, **blanks)


def kind_of(setting: Any) -> Any:
    """What makes a setting a plain value, from a flag's text or from a Path, say, which model.pt can't hold."""

    def size(value: str) -> int | str:
        return value if value == "all" else int(value)

    return size if setting.type == int | str else setting.type


def checked(setting: Any, value: Any) -> Any:
    name = "--" + setting.name.replace("_", "-")
    rules = setting.metadata
    if "low" in rules and value != "all":
        high = rules.get("high", 10**9)
        require(rules["low"] <= value <= high, f"{name} must be from {rules['low']} to {high}, not {value}")
    require(value in rules.get("choices", [value]), f"{name} must be one of {rules.get('choices')}")
    return kind_of(setting)(value)


def choose_device(config: Config) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if config.device == "auto":  # only an encoder has enough work for an accelerator
        return "cpu" if config.extractor == "cnn" else next(filter(present.get, present))
    require(present[config.device], f"torch finds no {config.device} device here: use --device cpu")
    return config.device


def choose_precision(config: Config) -> str:
    """bfloat16 is two or three times as fast where the hardware has it, and a hundred times as slow elsewhere."""
    on_cpu = config.device == "cpu" and any(map(torch.cpu.get_capabilities().get, ["avx512_bf16", "bf16"]))  # x86, ARM
    on_gpu = config.device == "cuda" and torch.cuda.is_bf16_supported(False)
    usable = config.extractor != "cnn" and (on_cpu or on_gpu)
    require(usable or config.precision != "bfloat16", "--precision bfloat16 needs an encoder, and hardware that has it")
    return "bfloat16" if usable and config.precision != "float32" else "float32"


# -- Errors and small tools


class SkimError(Exception):
    """A problem that the user can mend. The message gives the cause and the remedy."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise SkimError(message)


@contextmanager
def explained(problem: str, remedy: str, *kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise SkimError(f"{problem} ({textwrap.shorten(str(error), 160)}): {remedy}") from error


def say(message: str) -> None:
    print(f"skim: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal shows them and doesn't obey them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def home(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # with ~ as in a shell


@contextmanager
def seeded(config: Settings) -> Iterator[None]:
    """Inside, random numbers come from the seed. Afterwards the caller's generators are as they were."""
    before = random.getstate()
    on_cpu = config.device == "cpu"
    with torch.random.fork_rng([] if on_cpu else None, device_type=config.device):
        random.seed(config.seed)
        (torch.default_generator if on_cpu else torch).manual_seed(config.seed)
        try:
            yield
        finally:
            random.setstate(before)


def progress_bar(name: str, items: Any) -> tqdm:
    return tqdm(items, name, leave=False, delay=2, mininterval=0.2 if sys.stderr.isatty() else 15)


# -- Texts, and the splits


def tidy(text: str) -> str:
    text = unicodedata.normalize(
        "NFC", text.encode(errors="replace").decode()
    )  # a lone surrogate would crash a tokenizer
    return " ".join(text.replace("<br />", " ").split())


@functools.cache
def character_class(character: str) -> str:
    """What a character is to split_words, as one letter."""
    category = unicodedata.category(character)
    name = unicodedata.name(character, "")
    spaceless = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
    if category[0] == "M" or name.startswith(("EMOJI MODIFIER", "TAG ")):
        return "m"  # a mark: part of what it follows
    if name.startswith("REGIONAL INDICATOR"):
        return "f"  # half a flag
    if category == "So" or "\U0001f300" <= character <= "\U0001faff":
        return "e"  # an emoji or a like symbol
    if character.isalnum() or character == "_":
        return "c" if name.startswith(spaceless) else "w"  # a token by itself, or part of a word
    return {"'": "'", "’": "'", "\u200c": "j", "\u200d": "j"}.get(character, " ")  # j joins two characters


def split_words(text: str, tokeniser: int = 2) -> tuple[list[str], list[int]]:
    """The CNN's tokens, and where each starts. Tokeniser 1 is that of runs saved in format 1."""
    if tokeniser == 1:
        found = list(re.finditer(r"\w+(?:'\w+)?", text))
    else:
        classes = "".join(map(character_class, text))
        found = list(re.finditer(r"w[wmj]*(?:'w[wmj]*)?|cm*|em*(?:jem*)*|ff?", classes))
        text = text.replace("’", "'")
    return [text[word.start() : word.end()].lower() for word in found], [word.start() for word in found]


def toy(count: int, chunks: int = 6, seed: int = 0) -> Rows:
    """Stories of 20 words a chunk. Chunk 0 says which of the next three rooms has the animal."""
    require(chunks >= 4, "a toy text needs 4 chunks or more: the clue and three rooms")
    rng, rooms, rows = random.Random(seed), ["kitchen", "cellar", "attic"], []
    things, states = ["lamp", "floor", "clock", "door"], ["old", "cold", "dusty", "quiet"]
    filler = [f"The {thing} is very {state}." for thing in things for state in states]
    for _ in range(count):
        room, animal = rng.choice(rooms), rng.choice(["cat", "dog", "fox", "owl"])
        parts = [[f"A noise in the {room}!", f"Go and search the {room}."]]
        found = {room: f"Look, here sits our {animal}!"}
        parts += [[f"This room is the {here}.", found.get(here, "No animal is in here.")] for here in rooms]
        parts += [[]] * (chunks - 4)
        rows.append((" ".join(s for part in parts for s in part + rng.sample(filler, 4 - len(part))), animal))
    return rows


def load_data(config: Config, rows: Iterable[Any] | None = None) -> tuple[dict[str, Rows], list[str], dict[str, int]]:
    """Each split's rows, the labels, and how many rows each split could have had. `rows` stand in for a file."""
    own = rows is not None or config.dataset not in ("toy", *BENCHMARKS)
    require(own or not config.test_file, f"--test-file doesn't apply to --dataset {config.dataset}")
    if rows is not None:
        splits = split_rows(cells_of(rows))
    elif own:
        splits = split_rows(read_rows(config.dataset, config, ["text", "label"]))
    elif config.dataset == "toy":
        splits = {"train": toy(20_000), "validation": toy(1000, seed=1), "test": toy(5000, seed=2)}
    else:
        splits = load_benchmark(config.dataset, config.data_dir)
    labels = sorted({label for split in splits.values() for _, label in split})
    if config.test_file:
        splits["train"] += splits["test"]
    available = {split: len(splits[split]) for split in splits}
    pool = splits["train"]
    splits["train"] = take(pool, config.train_size)
    if config.finetune_size:
        others = pool[len(splits["train"]) :]
        require(others, f"--finetune-size needs texts to spare: give a --train-size under {len(pool):,}")
        splits["finetune"] = take(others, config.finetune_size)
        available["finetune"] = len(others)
    splits["validation"] = splits["validation"][: max(200, len(splits["train"]) // 5)]
    if config.test_file:
        splits["test"] = read_test_file(config, labels, training_digests(splits))
        available["test"] = len(splits["test"])
    warn_of_labels(labels, splits["test"])
    splits["test"] = take(splits["test"], config.test_size)
    return splits, labels, available


def take(rows: Rows, size: int | str) -> Rows:
    return rows if size == "all" else rows[: int(size)]


class WithoutPunctuation(dict[int, int | None]):
    """A table for str.translate, which fills itself in."""

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if unicodedata.category(chr(code))[0] in "PZ" else code)


WITHOUT_PUNCTUATION = WithoutPunctuation()


def digest(text: str) -> int:
    """One number for all the texts that differ only in case, spacing or punctuation."""
    bare = tidy(text).casefold().translate(WITHOUT_PUNCTUATION) or tidy(text)
    return int.from_bytes(hashlib.sha256(bare.encode()).digest()[:7])


def training_digests(splits: dict[str, Rows]) -> set[int]:
    return {digest(text) for split, rows in splits.items() if split != "test" for text, _ in rows}


def group_repeats(rows: Rows) -> dict[int, Rows]:
    groups: dict[int, Rows] = {}
    for text, label in rows:
        groups.setdefault(digest(text), []).append((text, label))
    return groups


def load_benchmark(name: str, folder: str) -> dict[str, Rows]:
    import datasets  # slow to import, and the toy doesn't need it

    datasets.disable_progress_bars()
    source = home(folder) / name if folder else BENCHMARKS[name]
    with explained(f"can't load {source}", "point --data-dir at a copy, or try --dataset toy", Exception):
        loaded = datasets.load_dataset(str(source.resolve(True)) if isinstance(source, Path) else source)
        names = loaded["train"].features["label"].names
        train, test = ([(r["text"], names[r["label"]]) for r in loaded[s].to_list()] for s in ("train", "test"))
    tested = group_repeats(test)
    # In the order of their digests, which is as good as a shuffle, and the same in every copy of the dataset.
    pool = [min(group) for key, group in sorted(group_repeats(train).items()) if key not in tested]
    test = [row for _, group in sorted(tested.items()) for row in sorted(group)]
    held_out = min(2000, len(pool) // 5)
    return {"train": pool[held_out:], "validation": pool[:held_out], "test": test}


def split_rows(cells: list[list[str]]) -> dict[str, Rows]:
    """A seventh of each label's texts for testing, and a seventh for validation. Repeats stay together."""
    rows = labelled(cells)
    spellings = Counter(label for _, label in rows).most_common()
    names = {label.casefold(): label for label, _ in reversed(spellings)}  # the commonest comes last, and stays
    require(2 <= len(names) <= MAX_LABELS, f"found {len(names)} label(s), and need 2 to {MAX_LABELS}")
    groups = list(group_repeats([(text, names[label.casefold()]) for text, label in rows]).values())
    random.Random(0).shuffle(groups)
    totals = Counter(group[0][1] for group in groups)
    require(sum(n >= 7 for n in totals.values()) >= 2, "too few rows: two labels need 7 different texts each")
    splits: dict[str, Rows] = {"train": [], "validation": [], "test": []}
    turns = {label: itertools.cycle(["train"] * 5 + ["validation", "test"]) for label in totals}
    for group in groups:
        splits[next(turns[group[0][1]])] += group
    return splits


def labelled(cells: list[list[str]]) -> Rows:
    """The rows that have a text and a label."""
    rows = [(text, tidy(label)) for text, label in cells if text and tidy(label)]
    for _, label in rows:
        is_list = re.fullmatch(r"""\[(["'].*["']|.+,.+)?\]""", label)
        require(not is_list, f"the label {label[:60]} is a list, and skim takes one label for a text: choose one")
    if len(rows) < len(cells):
        say(f"skipped {len(cells) - len(rows)} rows that lack a text or a label")
    return rows


def warn_of_labels(labels: list[str], test: Rows) -> None:
    alike: dict[Any, list[str]] = {}
    for label in labels:
        number = re.fullmatch(r"[-+]?\d+\.?\d*", label)
        alike.setdefault(float(label) if number else digest(unicodedata.normalize("NFKC", label)), []).append(label)
    if groups := [group for group in alike.values() if len(group) > 1]:
        say(f"these labels look alike, and are taken as different: {str(groups)[1:-1]:.300}")
    if untested := sorted(set(labels) - {label for _, label in test}):
        say(f"{len(untested)} label(s) are too rare to be tested, having no test text: {str(untested):.300}")


def read_test_file(config: Config, labels: list[str], trained_on: set[int]) -> Rows:
    name = config.test_file
    known = {label.casefold(): label for label in labels}
    every = labelled(read_rows(name, config, ["text", "label"]))
    rows = [(text, known[label.casefold()]) for text, label in every if label.casefold() in known]
    require(rows, f"no row of {name} has one of the agent's labels, {str(labels):.300}")
    if unknown := sorted({label for _, label in every if label.casefold() not in known}):
        say(f"{name}: left out {len(every) - len(rows)} rows with unknown labels: {str(unknown):.300}")
    if seen := sum(digest(text) in trained_on for text, _ in rows):
        say(f"{name}: {seen} of its {len(rows)} texts are also in training, which flatters the figures")
    if not trained_on:
        say(f"the saved run doesn't record its training texts, so {name} can't be checked against them")
    return rows


def is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def cells_of(rows: Any) -> list[list[str]]:
    """A caller's (text, label) pairs, as a file would hold them."""

    def cell(value: Any) -> str:
        value = value.tolist() if hasattr(value, "tolist") else value  # from numpy or torch
        if isinstance(value, list | tuple | set):
            return json.dumps([str(part) for part in value])
        return "" if is_missing(value) else str(value).strip()

    cells = []
    for row in rows if isinstance(rows, Iterable) else [rows]:
        pair = list(row) if isinstance(row, Iterable) and not isinstance(row, str | Mapping) else []
        require(len(pair) == 2, f"rows must be (text, label) pairs, as zip(texts, labels) gives, not {row!r:.60}")
        cells.append([cell(value) for value in pair])
    return cells


# -- Users' files


def read_rows(name: str, config: Config, kinds: list[str]) -> list[list[str]]:
    """The "text", and the "label" if it is among `kinds`, of each row of a table, JSON Lines or plain text."""
    lines = read_lines(name, config.encoding)
    csv.field_size_limit(MAX_TEXT)
    asked = {kind: (getattr(config, f"{kind}_column") or "").strip().casefold() for kind in kinds}
    top = list(itertools.islice((i for i, line in enumerate(lines) if line.strip('\t;," \n')), 20)) or [0]
    suffix = Path(name).suffix.lower()
    if suffix == ".jsonl" or re.match(r'\s*\{\s*"', lines[top[0]]):
        return take_columns(list(json_table(lines, name)), name, asked, headed=True)

    numbered = all(column.isdecimal() for column in asked.values())

    def likeness(at: int, delimiter: str) -> tuple[int, bool, int]:  # to a header. The first of the best is taken.
        first, cells = (next(csv.reader([lines[i]], delimiter=delimiter, skipinitialspace=True)) for i in (top[0], at))
        wide = sum(map(bool, cells)) > 1  # unlike a title
        named = sum(bool(find_column(cells, kind, asked[kind])) for kind in kinds)
        if numbered and at != top[0] and not (wide and sum(map(bool, first)) == 1):
            named = 0  # there may be no header, so only a title can be skipped
        return named, named > 0 and wide and at in top[:2], sum(delimiter in lines[i] for i in top)

    at, delimiter = max(itertools.product(top, "\t;,"), key=lambda pair: likeness(*pair))
    named, wide, _ = likeness(at, delimiter)
    if "label" not in kinds and not asked["text"] and suffix not in (".csv", ".tsv"):
        like_a_header = wide and at == top[0]
        widths = [len(row) for row in csv.reader([lines[i] for i in top], delimiter=delimiter)] if like_a_header else []
        if not widths or 2 * widths[1:].count(widths[0]) <= len(widths[1:]):  # a table's rows are as wide as its header
            if like_a_header:
                say(f"{name} is read as a text to a line: if it is a table, give --text-column NAME")
            return [[line.strip()] for line in lines if line.strip()]
    if at > top[0]:
        say(f"{name}: line {at + 1} is taken as the header")
    start = 0 if numbered and not named else at  # without a header, every row counts
    table = csv_table(lines, name, start, delimiter if delimiter in lines[at] else "\x1f")
    return take_columns(list(table), name, asked, headed=named > 0)


def read_lines(name: str, encoding: str) -> list[str]:
    with explained(f"can't read {name}", "name a file, or for --dataset agnews, imdb or toy", OSError):
        with sys.stdin.buffer if name == "-" else open(home(name), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, f"{name} is over {MAX_BYTES:,} bytes: split it")
    remedy = "save it as UTF-8 text, or try --encoding cp1252, utf-16 or mac-roman"
    with explained(f"{name} isn't {encoding} text", remedy, UnicodeError, LookupError):
        start = data[:200].decode(encoding, "replace").removeprefix("\ufeff")
        for signature, advice in OTHER_FORMATS.items():
            require(not re.match(signature, start), f"{name} is {advice}")
        lines = list(io.TextIOWrapper(io.BytesIO(data), encoding))
    require(all(len(line) <= MAX_TEXT for line in lines), f"{name} has a line over {MAX_TEXT:,} characters")
    return lines or [""]


def find_column(header: list[str], kind: str, asked: str) -> list[int]:
    """The columns that have the name asked for or else a usual one, and the number asked for, if any."""
    names = [asked] if asked and not asked.isdecimal() else COLUMNS[kind].split()
    found = [i for i, cell in enumerate(header) if cell.strip('" \n').casefold() in names]
    return [i for i in found if not asked.isdecimal() or i + 1 == int(asked)]


def take_columns(table: list[list[str]], name: str, asked: dict[str, str], headed: bool) -> list[list[str]]:
    first = table[0] if table else []
    columns = []
    for kind, column in asked.items():
        found = [int(column) - 1] if column.isdecimal() else find_column(first, kind, column)
        problem = f"can't tell the {kind} column of {name} among {[cell[:30] for cell in first]}"
        require(len(found) == 1 and 0 <= found[0] < len(first), f"{problem}: give --{kind}-column NAME or NUMBER")
        columns += found
    require(len(set(columns)) == len(asked), "the text and the label must be different columns")
    rows = [[row[i] for i in columns] for row in table]
    if headed:
        return rows[1:]
    unsure = "label" in asked and all(row[1].casefold() != rows[0][1].casefold() for row in rows[1:])
    require(not unsure, f"the first row of {name} may be a header: if it is, give the columns by name")
    names = " ".join(f"--{kind}-column {cell[:30]!r}" for kind, cell in zip(asked, rows[0]))
    say(f"{name}: the first row is taken as data. If it is a header, name the column instead: {names}")
    return rows


def csv_table(lines: list[str], name: str, at: int, delimiter: str) -> Iterator[list[str]]:
    """The rows from line `at` on, each as wide as the first. Only a line with nothing on it is skipped."""
    lines = lines[at:]
    tabs = delimiter == "\t" or delimiter == "\x1f" and name.lower().endswith(".tsv")
    quoting: Any = csv.QUOTE_NONE if tabs and not is_quoted(lines) else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    start = width = 0
    try:
        for row in reader:
            if lines[start].strip(" \n"):
                cells = [cell.strip() for cell in row]
                width = width or len(cells)
                if any(cells[width:]):
                    raise csv.Error("more cells than the first row")
                yield cells + [""] * (width - len(cells))
            start = reader.line_num
    except csv.Error as error:
        advice = "check its quotes"
        if re.search(f"(^|{delimiter})'.*'({delimiter}|$)", lines[start]):
            reading = f"csv.reader(file, delimiter={delimiter!r}, quotechar=chr(39))"
            advice = f"skim doesn't read single quotes. Read it with {reading}, and give skim.run its rows"
        raise SkimError(f"{name}, line {at + start + 1}: a broken row ({error}): {advice}") from error


def is_quoted(lines: list[str]) -> bool:
    """Whether a TSV has a spreadsheet's quoting. In most a quote mark is only text, and would break or merge rows."""
    reader = csv.reader(lines, delimiter="\t", skipinitialspace=True, strict=True)
    start = 0
    try:
        for row in reader:
            widths = [line.count("\t") + 1 for line in lines[start : reader.line_num] if line.strip()]
            if len(widths) > 1 and min(widths) >= len(row) > 1:  # each of its lines is a whole row
                return False
            start = reader.line_num
    except csv.Error:
        return False
    return True


def json_table(lines: list[str], name: str) -> Iterator[list[str]]:
    """The keys of all the lines, then each line's values. Numbers stay as they were typed."""

    def cell(value: Any) -> str:
        return value if isinstance(value, str) else "" if is_missing(value) else json.dumps(value)

    def record(number: int, line: str) -> dict[str, str]:
        with explained(f"{name}, line {number}", "write one JSON object to a line", ValueError, AttributeError):
            items = json.loads(line, parse_int=str, parse_float=str).items()
        return {key.strip().casefold(): cell(value) for key, value in items}

    records = [record(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    keys = list({key: None for found in records for key in found})
    yield keys
    for found in records:
        yield [found.get(key, "").strip() for key in keys]


# -- Building an agent, and using it


def load_encoder(config: Config, files: dict[str, str] | None = None) -> tuple[Any, Any]:
    """The tokenizer and the encoder. From a saved run's `files`, the encoder still lacks its weights."""
    import transformers as hf  # slow to import, and the CNN doesn't need it

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    name = ENCODERS.get(config.extractor) or os.path.expanduser(config.extractor)
    remedy = "check its name and the network, or use cnn. For a saved run, --extractor gives its new place"
    with explained(f"can't load the model {name}", remedy, Exception), TemporaryDirectory() as folder:
        if files:
            for file in ENCODER_FILES:
                Path(folder, file).write_text(files[file], "utf-8")
            shape = hf.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            encoder, missing = hf.AutoModel.from_config(shape, dtype=torch.float32), []
        else:  # use_kernels would fetch code from the hub, and run it
            options = dict(dtype="float32", output_loading_info=True, use_kernels=False)
            encoder, info = hf.AutoModel.from_pretrained(name, **options)
            missing = [key for key in info["missing_keys"] if not key.startswith("pooler")]
        tokenizer = hf.AutoTokenizer.from_pretrained(folder if files else name, trust_remote_code=False)
    whole = len(tokenizer) > 10 and not missing
    bert_like = tokenizer.cls_token and not encoder.config.is_encoder_decoder
    require(whole and bert_like, f"{name} isn't a whole BERT-like encoder with its tokenizer: try distilbert")
    encoder.pooler = None  # unused, and often random
    check_encoder(tokenizer, encoder.eval(), name, config.chunk_size)
    return tokenizer, encoder


def check_encoder(tokenizer: Any, encoder: Any, name: str, chunk_size: int) -> None:
    shape = encoder.config
    refusal = f"skim can't use {name}, a {shape.model_type} model"
    require(tokenizer.is_fast, f"{refusal}, since its slow tokenizer gives no offsets: try distilbert")
    with explained(refusal, "try distilbert", Exception):
        require(hasattr(shape, "intermediate_size") or hasattr(shape, "hidden_dim"), "its layers aren't like BERT's")
        encoder(input_ids=torch.tensor([[tokenizer.cls_token_id, tokenizer.sep_token_id]]))
        longest = shape.max_position_embeddings - 4
    require(chunk_size <= longest, f"--chunk-size can be {longest} at most with {name}")
    if shape.model_type not in ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet"):
        say(f"FLOPs are an estimate for {name}: the formula is for BERT's layers, not {shape.model_type}'s")


def build_agent(
    texts: list[str], labels: list[str], config: Config, extractor: Any = None, memory: Any = None
) -> Agent:
    """An untrained agent, with any parts of your own. The CNN knows the 20,000 commonest words of `texts`."""
    with seeded(config):
        if extractor is None and config.extractor == "cnn":
            words = Counter(word for text in texts for word in split_words(tidy(text))[0])
            extractor = CNN([word for word, _ in words.most_common(20_000)])
        elif extractor is None:
            extractor = Pretrained(config)
        if memory is None:
            memory = Memory(extractor.width, config.memory)
        agent = Agent(extractor, memory, labels, config)
        if isinstance(extractor, Pretrained):
            heed_doubt(agent)
    return agent.to(config.device)


def heed_doubt(agent: Agent) -> None:
    """Starts the stop policy from the state's last four numbers, which else drown among the summary's 128."""
    weights = agent.stop_policy[0].weight.data
    weights[:, :-4] = 0
    weights[:, -4:].uniform_(-2.1, 2.1)  # with less, some seeds never learn to stop at a text's end


def to_examples(agent: Agent, rows: Rows) -> list[Example]:
    """Tokenises each row's text, and numbers its label."""
    limit = agent.config.max_tokens
    examples = []
    for text, label in progress_bar("tokenising", rows):
        text = tidy(text)[: 50 * limit]  # only the start is needed, and no real token is that long
        tokens = torch.tensor(agent.extractor.tokenize(text)[0][:limit], dtype=torch.long)
        examples.append(Example(text, tokens, agent.labels.index(label)))
    return examples


def predictions(agent: Agent, texts: Any, explain: bool = False) -> Iterator[dict[str, Any]]:
    is_list = isinstance(texts, Iterable) and not isinstance(texts, str | Mapping) and not hasattr(texts, "columns")
    require(is_list, f"predict takes a list of texts, such as one column of a table, not one {type(texts).__name__}")
    remaining = iter(texts)
    while batch := [None if is_missing(text) else text for text in itertools.islice(remaining, 256)]:
        for text in batch:
            require(isinstance(text, str | None), f"predict takes a list of texts, and this isn't one: {text!r:.60}")
        readings = read_texts(agent, [text for text in batch if text and text.strip()], explain)
        for text in batch:
            steps, flops = next(readings) if text and text.strip() else ([], 0)
            last = steps[-1] if steps else {}
            line = dict(text=text, label=last.get("label"), confidence=last.get("confidence"))
            line |= dict(chunks=[step["chunk"] for step in steps], flops=flops)
            yield line | dict(steps=steps) if explain else line


@torch.no_grad()  # nothing is learned here
def read_texts(agent: Agent, texts: list[str], with_words: bool) -> Iterator[tuple[list[dict[str, Any]], int]]:
    """Each text's steps, and its FLOPs."""
    examples = to_examples(agent, [(text, agent.labels[0]) for text in texts])
    episodes = rollout(agent.eval(), [example.tokens for example in examples], most_likely)
    for example, outcome, stops in zip(examples, outcomes_of(episodes), episodes.stops.tolist()):
        pieces = words_by_chunk(agent, example.text) if with_words else None
        steps = []
        for chunk, guess, confidence, stop in zip(outcome.path, outcome.guesses, outcome.confidences, stops):
            step = dict(chunk=chunk, words=pieces and pieces[chunk], label=agent.labels[guess])
            steps.append(step | dict(confidence=round(confidence, 4), stop=round(stop, 4)))
        yield steps, outcome.flops


def words_by_chunk(agent: Agent, text: str) -> list[str]:
    size, limit = agent.config.chunk_size, agent.config.max_tokens
    starts = [*agent.extractor.tokenize(text)[1][: limit + 1], len(text)][: limit + 1]
    cuts = [0, *starts[size:-1:size], starts[-1]]
    return [text[start:end].strip() for start, end in itertools.pairwise(cuts)]


# -- The cache, and saved runs


class Cache:
    """A frozen encoder need see each chunk only once. Its vectors are kept on disk, and the first ones in memory."""

    def __init__(self) -> None:
        self.held: dict[str, bytes] = {}

    def look_up(self, path: Path, chunks: list[list[int]], encode: Callable[..., Tensor]) -> Tensor:
        keys = [str(chunk) for chunk in chunks]
        missing = {key: chunk for key, chunk in zip(keys, chunks) if key not in self.held}
        remedy = "delete it, or set SKIM_CACHE_DIR"
        with explained(f"can't use the cache {path}", remedy, sqlite3.Error, OSError, TypeError):
            found = self._from_disk(path, missing, encode) if missing else {}
        for key, blob in found.items():
            if len(self.held) * len(blob) < MAX_HELD:
                self.held[key] = blob
        blobs = bytearray().join(self.held.get(key) or found[key] for key in keys)
        return torch.frombuffer(blobs, dtype=torch.float32).view(len(keys), -1)

    def _from_disk(self, path: Path, chunks: dict[str, list[int]], encode: Callable[..., Tensor]) -> dict[str, bytes]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=120)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS chunks (ids TEXT PRIMARY KEY, vector, checksum)")
            query = "SELECT * FROM chunks WHERE ids IN (SELECT value FROM json_each(?))"
            rows = db.execute(query, [json.dumps(list(chunks))]).fetchall()
            if any(crc32(key.encode() + blob) != checksum for key, blob, checksum in rows):
                raise sqlite3.DatabaseError("it is damaged")
            found = {key: blob for key, blob, _ in rows}
            new = {key: chunk for key, chunk in chunks.items() if key not in found}
            vectors: Any = encode(list(new.values())).cpu().numpy() if new else []
            for key, vector in zip(new, vectors):
                found[key] = blob = vector.tobytes()
                db.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", (key, blob, crc32(key.encode() + blob)))
        return found


def claim_folder(out: str, dataset: str) -> Path:
    fresh = (Path("runs", f"{Path(dataset).stem}-{n}") for n in itertools.count(1))
    with explained(f"can't write to {out or 'runs'}", "choose another --out", OSError):
        folder = home(out) if out else next(path for path in fresh if not path.exists())
        taken = (folder / "model.pt").exists() or (folder / "result.json").exists()
        require(not taken, f"{folder} already holds a run: choose another --out, or delete it")
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    return folder


def write_whole(path: Path, content: bytes, kept: str) -> None:
    """Writes all of a file or none of it."""
    part = path.with_suffix(f".{os.getpid()}.part")
    with explained(f"can't write {path}", kept, OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            part.write_bytes(content)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)


def custom_parts(agent: Agent) -> dict[str, str]:
    """The class of each part that the settings wouldn't build."""
    usual = {"extractor": CNN if agent.config.extractor == "cnn" else Pretrained, "memory": Memory}
    kinds = {part: type(getattr(agent, part)) for part in usual}
    return {part: kind.__name__ for part, kind in kinds.items() if kind is not usual[part]}


def borrowed_weights(agent: Agent) -> dict[str, Tensor]:
    """A frozen encoder's, which a saved run names and doesn't hold."""
    frozen = isinstance(agent.extractor, Pretrained) and not agent.config.finetune
    return agent.extractor.encoder.state_dict(prefix="extractor.encoder.") if frozen else {}


def save(agent: Agent, folder: str | Path) -> None:
    """Writes model.pt. It names a frozen encoder, and holds a fine-tuned one with its settings and tokenizer."""
    config = asdict(agent.config)
    extractor = agent.extractor
    if config["extractor"] not in ("cnn", *ENCODERS) and home(config["extractor"]).is_dir():
        config["extractor"] = str(home(config["extractor"]).resolve())
    borrowed = borrowed_weights(agent)
    saved = dict(format=FORMAT, config=config, labels=agent.labels, custom=custom_parts(agent))
    saved["weights"] = {name: tensor.cpu() for name, tensor in agent.state_dict().items() if name not in borrowed}
    saved["trained_on"] = torch.tensor(sorted(agent.trained_on), dtype=torch.long)
    saved |= dict(vocabulary=[], tokeniser=2, encoder="", encoder_files={})
    if isinstance(extractor, CNN):
        saved |= dict(vocabulary=list(extractor.ids), tokeniser=extractor.tokeniser)
    path = home(folder) / "model.pt"
    if isinstance(extractor, Pretrained):
        saved["encoder"] = extractor.fingerprint
        if not borrowed:
            with explained(f"can't write {path}", "nothing is saved", Exception), TemporaryDirectory() as scratch:
                extractor.encoder.config.save_pretrained(scratch)
                extractor.tokenizer.save_pretrained(scratch)
                saved["encoder_files"] = {file: Path(scratch, file).read_text("utf-8") for file in ENCODER_FILES}
    torch.save(saved, content := io.BytesIO())
    write_whole(path, content.getvalue(), "nothing is saved")


def read_saved(path: Path) -> dict[str, Any]:
    with explained(f"can't load {path}", "it is missing, damaged, or not a run's folder", Exception):
        with zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, "a wrong checksum")
        saved = torch.load(path, "cpu", weights_only=True)
        newer = saved["format"] > FORMAT
    require(not newer, f"{path} was saved by a newer skim: install that one")
    lacked_by_format_1 = dict(tokeniser=1, custom={}, encoder_files={}, trained_on=torch.tensor([]))
    return lacked_by_format_1 | saved


def load(
    folder: str | Path, device: str = "auto", precision: str = "auto", extractor: Any = None, memory: Any = None
) -> Agent:
    """The agent saved in `folder`. Give new ones of any custom parts, or as `extractor` a moved encoder's place."""
    path = home(folder) / "model.pt"
    saved = read_saved(path)
    settings = saved["config"] | {"device": device}
    if precision != "auto" or settings["precision"] != "float32":
        settings["precision"] = precision
    if isinstance(extractor, str | Path):
        needs_encoder = settings["extractor"] != "cnn" and not saved["encoder_files"]
        require(needs_encoder, f"--extractor doesn't apply to {path}, which holds its whole extractor")
        require(extractor != "cnn", f"{path} needs its encoder, not cnn")
        settings["extractor"], extractor = extractor, None
    for part, kind in saved["custom"].items():
        given = extractor if part == "extractor" else memory
        require(given is not None, f"{path} has a custom {part}: load it with skim.load(folder, {part}={kind}(...))")
    config = Config(**settings)
    with seeded(config):
        if extractor is None and config.extractor == "cnn":
            extractor = CNN(saved["vocabulary"])
            extractor.tokeniser = saved["tokeniser"]
        elif extractor is None:
            extractor = Pretrained(config, saved["encoder_files"])
    agent = build_agent([], saved["labels"], config, extractor, memory)
    same = not borrowed_weights(agent) or extractor.fingerprint == saved["encoder"]
    require(same, f"{config.extractor} has changed since {path} was trained: restore it, or train again")
    remedy = "it doesn't fit this network. If it has a custom extractor or memory, give skim.load one like it"
    with explained(f"can't load {path}", remedy, RuntimeError):
        agent.load_state_dict(borrowed_weights(agent) | saved["weights"])
    if isinstance(extractor, Pretrained) and not extractor.fingerprint:
        extractor.freeze()
    agent.trained_on = set(saved["trained_on"].tolist())
    return agent.eval()


# -- The report, and the command line


def show(line: str, lines: int = 8, indent: int = 0) -> None:
    print(textwrap.fill(printable(line), 100, max_lines=lines, subsequent_indent=" " * indent))


def show_figures(figures: dict[str, Any]) -> None:
    accuracy = "{accuracy:.1%} +/- {standard_error:.1%} accuracy".format(**figures)
    print(f"Agent      {accuracy}; " + "precision {precision:.1%}, recall {recall:.1%}, F1 {f1:.1%}".format(**figures))
    print(f"           {figures['chunks']:.2f} chunks and {figures['flops'] / 1e6:,.1f} million FLOPs a text")


def report(result: dict[str, Any], agent: Agent, examples: list[Example]) -> None:
    mine, whole = result["agent"], result["whole"]
    config = result["config"] | result["custom"]
    used = ", ".join(f"{n:,} of {result['available'][split]:,} {split}" for split, n in result["sizes"].items())
    title = f"{config['dataset']}, {config['extractor']}, {config.get('objective', config['reward'])}"
    print(f"{printable(title)}, seed {config['seed']}. Texts: {used}")
    show("Labels     " + ", ".join(f"{label} ({n:,})" for label, n in result["label_counts"].items()), 3, 11)
    print()
    show_figures(mine)
    share = mine["flops"] / whole["flops"]
    print(
        f"Whole text {whole['accuracy']:.1%} at {whole['chunks']:.2f} chunks. The agent uses {share:.0%} of its FLOPs"
    )
    print(f"No text    {result['majority']:.1%}, the share of the commonest label")
    for name, accuracy in result["baselines"].items():
        print(f"{name:10} {accuracy:.1%} at the agent's number of chunks: {RULES[name]}")
    paths = [f"{'>'.join(map(str, p['path']))} ({p['share']:.0%})" for p in mine["behaviour"]["paths"]]
    show("Paths      " + ", ".join(paths), indent=11)
    print(f"Behaviour  {mine['behaviour']['name'] or 'none of the three fixed habits that the thesis names'}\n")
    for example in contrasting(agent, examples):
        trace(agent, example)
    sys.stdout.flush()


def contrasting(agent: Agent, examples: list[Example]) -> list[Example]:
    """A text answered at once, and one where reading on changed the answer: if possible short, and answered right."""
    short = sorted(examples, key=lambda example: max(len(example.text), 700))[:256]
    pairs = sorted(zip(short, evaluate(agent, short)), key=lambda pair: pair[1].guesses[-1] != pair[0].label)
    at_once = [example for example, outcome in pairs if len(outcome.path) == 1]
    changed = [example for example, outcome in pairs if outcome.guesses[0] != outcome.guesses[-1]]
    chosen = at_once[:1] + changed[:1] + short[:2]
    return list({example.text: example for example in chosen}.values())[:2]


def trace(agent: Agent, example: Example) -> None:
    """Prints the text with the chunks read in bold or, if this is no terminal, in [[double brackets]]."""
    steps = agent.explain(example.text)
    path = [step["chunk"] for step in steps]
    thoughts = ", then ".join("{label} ({confidence:.0%})".format(**step) for step in steps[:1] + steps[1:][-1:])
    show(f"Read chunks {path} and said {thoughts}. The label is {agent.labels[example.label]}.")
    on, off = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("[[", "]]")
    pieces = map(printable, words_by_chunk(agent, example.text))
    marked = " ".join(on + piece + off if i in path else piece for i, piece in enumerate(pieces))
    print(textwrap.fill(marked, 100, max_lines=8) + off * sys.stdout.isatty(), end="\n\n")


def parse_flags(argv: list[str] | None) -> dict[str, Any]:
    """The flags that were given, and no others."""
    parser = argparse.ArgumentParser("skim", "skim [flags]", "Learns to classify a text from a part of it.")
    for setting in fields(Config):
        rules, kind = setting.metadata, kind_of(setting)
        if "group" in rules:
            group = parser.add_argument_group(rules["group"])
        by_dataset = ", ".join(f"{name} {d[setting.name]}" for name, d in DEFAULTS.items() if setting.name in d)
        default = "" if "(default" in rules["help"] else f" (default: {by_dataset or setting.default})"
        how: Any = dict(action="store_true") if kind is bool else dict(type=kind, choices=rules.get("choices"))
        group.add_argument("--" + setting.name.replace("_", "-"), help=rules["help"] + default, default=None, **how)
    return {name: value for name, value in vars(parser.parse_args(argv)).items() if value is not None}


def refuse_idle_flags(flags: dict[str, Any], config: Config) -> None:
    """A flag that would change nothing is probably a mistake."""
    for name in flags:
        refusal = f"--{name.replace('_', '-')} doesn't apply to"
        require(name != "alpha" or config.reward == "r1", f"{refusal} --reward r2")
        require(name != "max_skip" or config.moves == "forward", f"{refusal} --moves any")
        require(name != "explain" or config.predict, f"{refusal} anything but --predict")
        require(name not in ("test_file", "label_column") or not config.predict, f"{refusal} --predict")
        about_files = name in ("text_column", "label_column", "encoding", "test_file")
        if config.load:
            require(about_files or name in ("load", "predict", "explain"), f"{refusal} --load")
        elif config.dataset in ("toy", *BENCHMARKS):
            require(not about_files, f"{refusal} --dataset {config.dataset}")


def obey(flags: dict[str, Any]) -> None:
    """Trains, or with --load predicts or tests."""
    loading = {
        name: flags.pop(name) for name in ("device", "precision", "extractor") if "load" in flags and name in flags
    }
    config = Config(**flags)
    refuse_idle_flags(flags, config)
    using = config.predict or config.load and config.test_file
    require(bool(config.load) == bool(using), "--load and --predict go together, or --load and --test-file")
    if not config.load:
        run(config)
        return
    agent = load(config.load, **loading)
    if config.predict:
        texts = [text for [text] in read_rows(config.predict, config, ["text"])]
        for prediction in predictions(agent, texts, config.explain):
            print(json.dumps(prediction), flush=True)
    else:
        examples = to_examples(agent, read_test_file(config, agent.labels, agent.trained_on))
        print(printable(f"{config.load} on {len(examples):,} texts of {config.test_file}"))
        show_figures(score(evaluate(agent, examples), examples))


def main(argv: list[str] | None = None) -> None:
    """The command line. A mistake exits with 2 and a line that says why."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles that can't show every script
    try:
        obey(parse_flags(argv))
    except BrokenPipeError:  # whoever was reading has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SkimError, OSError) as error:
        say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

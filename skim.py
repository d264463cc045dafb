"""skim: a text classifier that learns, by reinforcement learning, to read only part of a text.

A text is cut into chunks of 20 tokens. An agent reads one, then answers, rereads or jumps ahead. Nobody can label
the right jumps, and a jump has no gradient. So the agent tries several ways through each text, each way earns a
reward (right answers gain, reading costs), and REINFORCE makes the ways that earned more a little more likely.
One such try is an episode, and a policy is a network that gives each possible action a probability.
The method is from Baloğlu's thesis (2023), after Yu et al. (2018). Numbers such as (4.4) are the thesis's sections.

    chunks      [ 0 ]     1      2     [ 3 ]     4      5       one episode, of two steps
              extractor              extractor
               memory -------------->  memory
         continue, next: +3       stop, classifier: "fox"

    python skim.py                                                        a toy, with no download
    python skim.py --dataset agnews --extractor distilbert --reward r1    the thesis's best cell
    python skim.py --load runs/agnews-1 --predict new.csv                 answers for new texts

Read docs/first.py first: it is this method for one episode at a time. Here episodes run side by side, in batches.
Parts 1 to 5 are the whole idea. Part 6 trains it, 7 and 8 extract and evaluate, 9 is plumbing.
Shapes: B episodes, of which b are unfinished; T steps; C chunks; L tokens a chunk; K labels;
D, H, S and P the widths of a chunk's vector, the memory's summary, the policies' state and a chunk's place.

Departures from the thesis, to come back to (`--cold-start --baseline none --entropy 0` undoes the first three):
1. A warm start: the agent first learns to classify, and only then where to read.
2. A baseline: each episode is judged against the others on its text, which makes the gradient less noisy.
3. An entropy bonus keeps the agent trying things early in training.
4. Episodes run in batches, with Adam, dropout and clipped gradients. The best epoch is kept.
5. The classifier also learns by cross-entropy at the stop, under both rewards.
6. The policies also see their place and the classifier's doubt, and start out inclined to read on.
7. Padding is never read, and a chunk is reread once at most, so every episode ends.
8. R1 counts FLOPs in full chunks. An encoder's vector is a standardised mean over the chunk's tokens.
9. Evaluation takes the most likely action. `--moves any` and `--finetune` are additions.
"""

import argparse
import copy
import csv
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
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryFile
from typing import Any, NamedTuple
from unicodedata import normalize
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
    reader_epochs: int = flag(None, "epochs of stage 1 (default: 600 updates' worth, 3 to 50)", low=1)
    epochs: int = flag(None, "epochs of REINFORCE (default: 350 updates' worth, up to 50; toy 4)", low=1)
    batch_size: int = flag(None, "texts for each update", low=1)

    seed: int = flag(0, "of the weights and the episodes", low=0, high=2**32, group="running")
    device: str = flag("auto", "where to compute", choices=("auto", "cpu", "cuda", "mps"))


# ---- 2. The environment (4.1) ------------------------------------------------------------------------------------

STOP = -1  # An action is the number of the chunk to read next, or this.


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
    places: Tensor  # (b, C, P) where each chunk lies, in P features


class Environment:
    """A batch of texts, read side by side. Rewards need the labels, so they come later (part 5)."""

    def __init__(self, config: Settings) -> None:
        self.config = config
        self.place_width = config.max_skip + 1 if config.moves == "forward" else 6

    def reset(self, texts: list[Tensor]) -> Observation:
        """Starts an episode on each text. Nothing has been read yet."""
        self.tokens, self.lengths = split_into_chunks(texts, self.config)
        self.count = (self.lengths > 0).sum(1).clamp(min=1)  # (B,) an empty text has one empty chunk
        self.visits = torch.zeros_like(self.lengths)  # (B, C) how often each chunk was read
        self.chunks = torch.arange(self.lengths.shape[1], device=self.config.device)  # (C,) 0, 1, 2, ...
        rows = torch.arange(len(texts), device=self.config.device)
        return self._observe(0, rows, position=torch.full_like(rows, -1))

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
        reachable = near & (self.visits[rows] < 2)  # one reread at most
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
        return unread, [distance == -1, distance == 1, near_start, near_end, chunk / count, fullness]


def split_into_chunks(texts: list[Tensor], config: Settings) -> tuple[Tensor, Tensor]:
    """Token ids (B, C, L), padded, and how many of each chunk's tokens are real (B, C)."""
    size = config.chunk_size
    tokens = pad_sequence(texts, batch_first=True)
    longest = tokens.shape[1]
    count = max(1, math.ceil(longest / size))
    tokens = F.pad(tokens, (0, count * size - longest))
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
        self.state_width = memory.width + 4  # the summary, 3 of progress, and the doubt
        place_width = Environment(config).place_width
        self.stop_policy = mlp(self.state_width, 2)  # continue, stop
        self.next_policy = mlp(self.state_width, place_width)
        self.classifier_policy = mlp(memory.width, len(labels))
        self.policy_flops = matrix_flops(self.stop_policy, self.next_policy, self.classifier_policy)
        # Lean towards continuing, and by one chunk, so that early episodes see what reading on is worth.
        self.stop_policy[-1].bias.data[0] = 1.0
        if config.moves == "forward":
            self.next_policy[-1].bias.data[1] = 2.0

    def read(self, seen: Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Takes in a chunk. Gives the state (b, S), the labels' logits (b, K) and the memory's new past."""
        vectors = self.extract(seen)  # (b, D)
        summary, present = self.memory(vectors, past)  # (b, H)
        logits = self.classifier_policy(summary)
        # Detached, or the policy gradient would bend the classifier into a signal to stop.
        confidence = logits.detach().softmax(1).amax(1, keepdim=True)
        doubt = (1.01 - confidence).log()  # on a log scale, where 90% and 99% are far apart
        state = torch.cat([summary, seen.progress, doubt], 1)
        return state, logits, present

    def policy(self, state: Tensor, seen: Observation) -> Tensor:
        """log π(action | state) for every action, (b, C + 1). A forced action gets log 1 = 0."""
        can_read, can_stop = split_actions(seen.legal)
        # Whether to go on.
        allowed = torch.stack([can_read.any(1), can_stop], 1)
        whether = self.stop_policy(state).masked_fill(~allowed, NEVER)
        go, stop = whether.log_softmax(1).split(1, 1)  # (b, 1) each
        # Where to. The next policy says what kind of place it wants, and each chunk is scored against that.
        # Moving forward, a place is a one-hot distance, so this is just one logit for each distance.
        wanted = self.next_policy(state)  # (b, P)
        scores = (seen.places * wanted[:, None]).sum(2)  # (b, C)
        where = scores.masked_fill(~can_read, NEVER).log_softmax(1)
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
    chunks, stop = split_actions(policy)
    stopping = torch.rand_like(stop) < stop.exp()
    chunk = chunks.softmax(1).multinomial(1)[:, 0]
    return torch.where(stopping, STOP, chunk)


def most_likely(policy: Tensor, seen: Observation) -> Tensor:
    """Stops if that is likelier than going on, and else goes to the likeliest chunk."""
    chunks, stop = split_actions(policy)
    return torch.where(stop.exp() > 0.5, STOP, chunks.argmax(1))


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
    # The opening move counts as part of the first step.
    episodes.log_probs[:, 0] += opening.log_prob()
    episodes.entropies[:, 0] += opening.entropy()
    return episodes


def final_answers(path: Tensor, logits: Tensor) -> Tensor:  # (B,) the likeliest label at each last step
    last_step = (path != STOP).sum(1) - 1
    return pick(logits, last_step).argmax(1)


# ---- 5. Rewards (4.4), returns, and REINFORCE (algorithm 3) ------------------------------------------------------

EPISODES = 4  # episodes for each training text, so that each has three others to be compared with
Verdict = tuple[Tensor, Tensor, Episodes]  # what an objective gives: the loss, the returns (B,), the episodes


def reward_r1(episodes: Episodes, labels: Tensor, alpha: float) -> Tensor:
    """(B, T) R_t = −α·F_t for reading, and −cross-entropy on top at the last step."""
    # Detached: to REINFORCE a reward is a number that came from outside, with no gradient.
    error = episodes.cross_entropy(labels).detach()
    return -alpha * episodes.cost - error * episodes.last


def reward_r2(episodes: Episodes, labels: Tensor) -> Tensor:
    """(B, T) R_t = +1 for a right answer, −1 for a wrong one, and 0 before the answer."""
    mark = torch.where(episodes.answers == labels, 1.0, -1.0)
    return mark[:, None] * episodes.last


def discounted_returns(rewards: Tensor, gamma: float) -> Tensor:
    """(B, T) The return G_t is all the reward from step t on: what the action at t may have caused."""
    returns = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        # G_t = R_t + γ·G_(t+1)
        returns[:, t] += gamma * returns[:, t + 1]
    return returns


def discounts(rewards: Tensor, gamma: float) -> Tensor:  # (T,) 1, γ, γ², ...
    return gamma ** torch.arange(rewards.shape[1], device=rewards.device)


def reinforce_loss(log_probs: Tensor, rewards: Tensor, gamma: float, baseline: Tensor | int = 0) -> Tensor:
    """A loss whose gradient is, on average, minus that of the expected return J.

    J = Σ p(episode)·G_0, and ∇p = p·∇log p, so ∇J = E[G_0·∇log p(episode)]: an average that we can
    sample. log p(episode) is the sum of its actions' log π, and an action can't change the rewards
    before it. So each action is made more likely in proportion to the return that followed it.
    """
    # ∇J = E[ Σ_t (γ^t·G_t − b_t) · ∇log π(a_t | s_t) ]. Take γ = 1 and b_t = 0 on a first reading.
    returns = discounted_returns(rewards, gamma)
    weights = discounts(rewards, gamma) * returns - baseline  # (B, T)
    return -(weights * log_probs).sum(1).mean()


def leave_one_out(rewards: Tensor, gamma: float, group: int = EPISODES) -> Tensor:
    """A baseline b_t (B, T): what was left to earn, going by the other episodes on the same text.

    A hard text gives a low return whatever the agent does, so only "better than the other tries"
    is news. A baseline adds no bias so long as it doesn't depend on the action that it judges.
    """
    earned = discounts(rewards, gamma) * rewards  # (B, T)
    totals = earned.sum(1).view(-1, group)  # G_0, in a row for each text: its episodes are neighbours in the batch
    others = (totals.sum(1, keepdim=True) - totals) / (group - 1)
    earned_before = earned.cumsum(1) - earned
    # With this b_t, every action of an episode has one weight: γ^t·G_t − b_t = G_0 − the others' mean G_0.
    return others.view(-1, 1) - earned_before


def agent_objective(agent: Agent, texts: list[Tensor], labels: Tensor, done: float) -> Verdict:
    """The whole algorithm on one batch: play, reward, weigh. `done` is the share of training so far."""
    config = agent.config
    episodes = play(agent, texts)
    rewards = rewards_for(episodes, labels, config)
    baseline = baseline_for(agent, rewards)
    policy_loss = reinforce_loss(episodes.log_probs, rewards, config.gamma, baseline)

    # This trains the classifier. It is the part of ∇J that reward_r1 detached, and under R2 an extra.
    errors = discounts(rewards, config.gamma) * episodes.cross_entropy(labels)
    classifier_loss = errors[episodes.last].mean()

    # A policy that is sure too soon never tries the jump that would have paid.
    entropy = episodes.entropies.sum(1).mean()
    bonus = config.entropy * (1 - done) * entropy

    loss = policy_loss + classifier_loss - bonus
    returns = discounted_returns(rewards, config.gamma)[:, 0]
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
    classifier = torch.distributions.Categorical(logits=episodes.logits[episodes.last])
    episodes.answers = classifier.sample()
    log_prob = classifier.log_prob(episodes.answers)  # (B,)
    episodes.log_probs = episodes.log_probs + log_prob[:, None] * episodes.last


def rewards_for(episodes: Episodes, labels: Tensor, config: Settings) -> Tensor:
    if config.reward == "r1":
        return reward_r1(episodes, labels, config.alpha)
    return reward_r2(episodes, labels)


def baseline_for(agent: Agent, rewards: Tensor) -> Tensor | int:
    if agent.config.baseline == "none" or not agent.training:
        return 0
    return leave_one_out(rewards, agent.config.gamma)


# ---- 6. Training: first the reader, then the agent ---------------------------------------------------------------
# An agent that can't classify gains nothing by reading on, so it learns to stop at once. Stage 1
# therefore trains a "reader": the same network, led along given paths, with no decisions to make.


class Example(NamedTuple):
    """A text, its token ids, and the number of its label."""

    text: str
    tokens: Tensor
    label: int


Data = dict[str, list[Example]]  # "train", "validation" and "test"
Objective = Callable[..., Verdict]  # takes what agent_objective takes
Rates = dict[nn.Module, float]  # the parts to train, each with its learning rate
History = list[dict[str, Any]]  # each epoch's figures


def fit(
    agent: Agent, data: Data, objective: Objective, rates: Rates, epochs: int, stage: str, repeats: int = 1
) -> History:
    """Trains each part in `rates` at its learning rate. Keeps the epoch with the best validation return."""
    random.seed(agent.config.seed)
    torch.manual_seed(agent.config.seed)
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()]
    optimizer = torch.optim.Adam(groups, fused=True)
    updates = epochs * math.ceil(len(data["train"]) / agent.config.batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, updates)
    history = []
    best_return = -math.inf
    best_weights = {}
    with progress_bar(stage, range(updates)) as bar:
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
    epochs = reader.config.reader_epochs or max(3, epochs_for(600, data, reader.config))
    return fit(reader, data, reader_objective, rates, epochs, "reader")


def train_agent(agent: Agent, data: Data) -> History:
    """Stage 2: the policies learn, by REINFORCE, where to read and when to stop."""
    config = agent.config
    # What the reader learned is only nudged. A cold start needs more, as does the toy, whose clue a reader ignores.
    rate = 1e-3 if config.cold_start or config.dataset == "toy" else 2e-4
    rates = dict.fromkeys([agent.extractor, agent.memory, agent.classifier_policy], rate)
    rates[agent.stop_policy] = 2e-3
    rates[agent.next_policy] = 2e-3
    if config.moves == "any":  # a quick next policy settles on whichever free move was lucky first
        rates[agent.next_policy] = 3e-4
    if config.reward == "r2":  # a reread costs nothing and makes the classifier surer, so it would read all twice
        rates[agent.next_policy] = 5e-5
    epochs = config.epochs or epochs_for(350, data, config)
    return fit(agent, data, agent_objective, rates, epochs, "agent", EPISODES)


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

WORD = re.compile(r"\w+(?:'\w+)?")


class CNN(nn.Module):
    """Word embeddings, 128 filters five words wide, and each filter's best match in the chunk."""

    def __init__(self, vocabulary: list[str]) -> None:
        super().__init__()
        self.ids = {word: i for i, word in enumerate(vocabulary, 1)}  # 0 is any other word
        self.embedding = nn.Embedding(len(vocabulary) + 1, 100)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.width = 128
        self.convolution = nn.Conv1d(100, self.width, kernel_size=5, padding=2)

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        words = list(WORD.finditer(text))
        return [self.ids.get(word[0].lower(), 0) for word in words], [w.start() for w in words]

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

    def __init__(self, config: "Config") -> None:
        super().__init__()
        self.tokenizer, self.encoder = load_encoder(config)
        self.precision = config.precision
        self.width = self.encoder.config.hidden_size
        self.mean = nn.Buffer(torch.zeros(self.width))
        self.std = nn.Buffer(torch.ones(self.width))
        self.fingerprint = ""  # of the weights, once they are frozen
        self.cache: Cache | None = None
        if not config.finetune:
            self.freeze()

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        [encoding] = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).encodings
        return encoding.ids, [start for start, _ in encoding.offsets]

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        chunks = [ids[:n] for ids, n in zip(tokens.tolist(), lengths.tolist())]
        vectors = self.cache.look_up(chunks, self.encode) if self.cache else self.encode(chunks)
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
    extractor.cache = Cache(f"{extractor.fingerprint}-{config.precision}")
    extractor.eval()
    specimens = []
    for split, examples in data.items():
        for start in progress_bar(f"encoding {split}", range(0, len(examples), 50)):
            texts = [example.tokens for example in examples[start : start + 50]]
            tokens, lengths = split_into_chunks(texts, config)
            real = lengths > 0
            real[:, 0] = True  # an empty text has one empty chunk
            vectors = extractor(tokens[real], lengths[real])
            if split == "train" and start < 1000:
                specimens.append(vectors)
    vectors = torch.cat(specimens)
    extractor.mean += extractor.std * vectors.mean(0)  # on top of any earlier standardisation
    extractor.std *= vectors.std(0, False) + 1e-5


def finetune(agent: Agent, data: Data) -> None:
    """Trains the agent's encoder, then freezes it: one epoch on four random chunks of each text."""
    extractor = agent.extractor
    size = agent.config.chunk_size
    rng = random.Random(agent.config.seed)

    def shorten(example: Example) -> Example:
        chunks = example.tokens.split(size)
        kept = sorted(rng.sample(range(len(chunks)), min(4, len(chunks))))
        return example._replace(tokens=torch.cat([chunks[i] for i in kept]))

    short = {split: list(map(shorten, data[split])) for split in ("train", "validation")}
    specimens = [chunk.tolist() for example in short["train"][:64] for chunk in example.tokens.split(size)]
    started = time.perf_counter()
    with torch.no_grad():  # most of a raw vector is the same for every chunk, and dropout turns that part into noise
        extractor.mean.copy_(extractor.eval().encode(specimens).mean(0))
    minutes_a_chunk = (time.perf_counter() - started) / len(specimens) / 60
    passes = [short["train"]] * 3 + [*data.values()]  # learning from a chunk costs as much as encoding it three times
    work = sum(len(example.tokens.split(size)) for examples in passes for example in examples)
    say(f"fine-tuning, then encoding, will take roughly {math.ceil(work * minutes_a_chunk)} min")

    throwaway = twin(agent)  # it shares the encoder, which is all that is kept of its training
    throwaway.config.batch_size = 16  # a single epoch needs many updates
    extractor.encoder.get_input_embeddings().requires_grad_(False)
    rate = 3e-4 / extractor.encoder.config.num_hidden_layers  # every layer's step adds to the change in the vector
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


def run(config: "Config") -> dict[str, Any]:
    """Everything, in order. Gives what result.json holds."""
    experiment = Experiment(config)
    experiment.prepare()
    experiment.train_reader()
    experiment.train_agent()
    experiment.test()
    experiment.save()
    report(experiment.result, experiment.agent, experiment.data["test"])
    return experiment.result


class Experiment:
    """The steps of a run, to call in order. Making one loads the data and builds the untrained agent."""

    def __init__(self, config: "Config") -> None:
        self.started = time.perf_counter()
        self.config = config
        splits, labels, available = load_data(config)
        self.untrained = build_agent([text for text, _ in splits["train"]], labels, config)
        self.folder = claim_folder(config.out, config.dataset)
        self.data = {split: to_examples(self.untrained, splits[split]) for split in splits}
        sizes = {split: len(splits[split]) for split in splits}
        self.result: dict[str, Any] = dict(config=asdict(config), labels=labels, sizes=sizes, available=available)
        self.result |= dict(history=[], seconds=dict(prepare=0, train=0, test=0))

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

    def train_agent(self) -> None:
        self.agent = twin(self.untrained if self.config.cold_start else self.reader)
        self.result["history"] += train_agent(self.agent, self.data)
        self._clock("train")

    def test(self) -> None:
        self.result |= compare(self.agent, self.reader, self.data["test"])
        self._clock("test")

    def save(self) -> None:
        if (self.folder / "model.pt").exists():  # another run has got there meanwhile
            self.folder = claim_folder("", self.config.dataset)
        self.result["config"]["out"] = str(self.folder)
        save(self.agent, self.folder)
        (self.folder / "result.json").write_text(json.dumps(self.result, indent=1))

    def _clock(self, stage: str) -> None:  # the time not yet counted goes to this stage
        seconds = self.result["seconds"]
        seconds[stage] += time.perf_counter() - self.started - sum(seconds.values())


# ---- 9. Plumbing: flags, data, files, the cache, saved runs and the command line ---------------------------------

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
COLUMNS = {"text": "text review message sentence content", "label": "label sentiment class category"}
MAX_BYTES = 500_000_000  # in a file
MAX_TEXT = 20_000_000  # characters in a line
MAX_LABELS = 1000
FORMAT = 1  # of model.pt
DEFAULTS: dict[str, dict[str, Any]] = {  # what a flag whose default is None becomes, by dataset
    "toy": dict(alpha=0.2, entropy=0.4, batch_size=32, train_size=4000, test_size=1000, epochs=4),
    "agnews": dict(alpha=0.03, entropy=0.01, batch_size=64, train_size=3000, test_size=1000),
    "imdb": dict(alpha=0.025, entropy=0.01, batch_size=64, train_size=1000, test_size=500),
    "file": dict(alpha=0.03, entropy=0.01, batch_size=32, train_size="all", test_size="all"),
    "agnews with cnn": dict(alpha=0.05, train_size="all", test_size="all"),  # it must learn its words from nothing
    "imdb with cnn": dict(alpha=0.04, train_size="all", test_size="all"),
}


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
    load: str = flag(None, "the folder of a saved run, to predict with (default: train)")
    predict: str = flag(None, "with --load, a file of texts, or - for stdin (default: none)")

    def __post_init__(self) -> None:
        defaults = DEFAULTS.get(self.dataset, DEFAULTS["file"])
        defaults = defaults | DEFAULTS.get(f"{self.dataset} with {self.extractor}", {})
        for setting in fields(self):
            value = getattr(self, setting.name)
            setattr(self, setting.name, defaults.get(setting.name) if value is None else checked(setting, value))
        self.data_dir = self.data_dir or os.environ.get("SKIM_DATA_DIR", "")
        require(self.extractor != "cnn" or not self.finetune, "--finetune needs a pretrained --extractor")
        self.device = choose_device(self)
        self.precision = choose_precision(self)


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
    if config.device == "auto":
        return next(filter(present.get, present))
    require(present[config.device], f"torch finds no {config.device} device here: use --device cpu")
    return config.device


def choose_precision(config: Config) -> str:
    """bfloat16 is two or three times as fast where the hardware has it, and a hundred times as slow elsewhere."""
    on_cpu = config.device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    on_gpu = config.device == "cuda" and torch.cuda.is_bf16_supported(False)
    usable = config.extractor != "cnn" and (on_cpu or on_gpu)
    require(usable or config.precision != "bfloat16", "--precision bfloat16 needs an encoder, and hardware that has it")
    return "bfloat16" if usable and config.precision != "float32" else "float32"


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
    print(f"skim: {message}", file=sys.stderr)


def progress_bar(name: str, items: Any) -> tqdm:
    return tqdm(items, name, leave=False, delay=2, mininterval=0.2 if sys.stderr.isatty() else 15)


def tidy(text: str) -> str:
    text = normalize("NFC", text.encode(errors="replace").decode())  # a lone surrogate would crash a tokenizer
    return " ".join(text.replace("<br />", " ").split())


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


def load_data(config: Config) -> tuple[dict[str, Rows], list[str], dict[str, int]]:
    """Each split's rows, the labels, and how many rows each split could have had."""
    if config.dataset in BENCHMARKS:
        splits = load_benchmark(config.dataset, config.data_dir)
    elif config.dataset == "toy":
        splits = {"train": toy(20_000), "validation": toy(1000, seed=1), "test": toy(5000, seed=2)}
    else:
        splits = split_rows(read_rows(config.dataset, config, ["text", "label"]))
    available, labels = {s: len(splits[s]) for s in splits}, sorted({row[1] for s in splits for row in splits[s]})
    for split, size in (("train", config.train_size), ("test", config.test_size)):
        splits[split] = splits[split][: None if size == "all" else int(size)]
    splits["validation"] = splits["validation"][: max(200, len(splits["train"]) // 5)]
    return splits, labels, available


def group_repeats(rows: Rows) -> dict[str, Rows]:
    groups: dict[str, Rows] = {}
    for text, label in rows:
        groups.setdefault(tidy(text).casefold(), []).append((text, label))
    return groups


def load_benchmark(name: str, folder: str) -> dict[str, Rows]:
    import datasets  # slow to import, and the toy doesn't need it

    datasets.disable_progress_bars()
    source = Path(folder, name).expanduser() if folder else BENCHMARKS[name]
    with explained(f"can't load {source}", "point --data-dir at a copy, or try --dataset toy", Exception):
        loaded = datasets.load_dataset(str(source.resolve(True)) if isinstance(source, Path) else source)
        names = loaded["train"].features["label"].names
        train, test = ([(r["text"], names[r["label"]]) for r in loaded[s].to_list()] for s in ("train", "test"))
    tested = group_repeats(test)
    pool = [group[0] for text, group in group_repeats(train).items() if text not in tested]
    for part in (pool, test):
        random.Random(0).shuffle(part)  # not --seed: every run meets the same texts
    held_out = min(2000, len(pool) // 5)
    return {"train": pool[held_out:], "validation": pool[:held_out], "test": test}


def split_rows(cells: list[list[str]]) -> dict[str, Rows]:
    """A seventh of each label's texts for testing, and a seventh for validation. Repeats stay together."""
    rows = [(text, tidy(label)) for text, label in cells if text and label]
    if len(rows) < len(cells):
        say(f"skipped {len(cells) - len(rows)} rows that lack a text or a label")
    spellings = Counter(label for _, label in rows).most_common()
    names = {label.casefold(): label for label, _ in reversed(spellings)}  # the commonest comes last, and stays
    require(2 <= len(names) <= MAX_LABELS, f"found {len(names)} label(s), and need 2 to {MAX_LABELS}")
    groups = list(group_repeats([(text, names[label.casefold()]) for text, label in rows]).values())
    random.Random(0).shuffle(groups)
    totals, dealt = Counter(group[0][1] for group in groups), Counter[str]()
    require(sum(n >= 7 for n in totals.values()) >= 2, "too few rows: two labels need 7 different texts each")
    splits: dict[str, Rows] = {"train": [], "validation": [], "test": []}
    for group in groups:
        dealt[group[0][1]] += 1
        splits[{6: "validation", 0: "test"}.get(dealt[group[0][1]] % 7, "train")] += group
    return splits


def read_rows(name: str, config: Config, kinds: list[str]) -> list[list[str]]:
    """The "text", and the "label" if it is among `kinds`, of each row of a table, JSON Lines or plain text."""
    lines = read_lines(name, config.encoding)
    asked = {kind: (getattr(config, f"{kind}_column") or "").strip().casefold() for kind in kinds}
    top = list(itertools.islice((i for i, line in enumerate(lines) if line.strip('\t;," \n')), 20)) or [0]
    suffix = Path(name).suffix.lower()
    if suffix == ".jsonl" or re.match(r'\s*\{\s*"', lines[top[0]]):
        return take_columns(list(json_table(lines, name)), name, asked, headed=True)

    def likeness(at: int, delimiter: str) -> tuple[int, bool, int]:  # to a header. The first of the best is taken.
        cells = lines[at].split(delimiter)
        named = sum(bool(find_column(cells, kind, asked[kind])) for kind in kinds)
        wide = named > 0 and at in top[:2] and sum(bool(c.strip('" \n')) for c in cells) > 1  # unlike a title
        return named, wide, sum(delimiter in lines[i] for i in top)

    at, delimiter = max(itertools.product(top, "\t;,"), key=lambda pair: likeness(*pair))
    named, wide, _ = likeness(at, delimiter)
    if not ("label" in kinds or asked["text"] or suffix in (".csv", ".tsv") or (wide and at == top[0])):
        return [[line.strip()] for line in lines if line.strip()]
    if at > top[0]:
        say(f"{name}: line {at + 1} is taken as the header")
    table = csv_table(lines, name, at, delimiter if delimiter in lines[at] else "\x1f")
    return take_columns(list(table), name, asked, headed=named > 0)


def read_lines(name: str, encoding: str) -> list[str]:
    with explained(f"can't read {name}", "name a file, or for --dataset agnews, imdb or toy", OSError):
        with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, f"{name} is over {MAX_BYTES:,} bytes: split it")
    remedy = "save it as UTF-8 text, or try --encoding cp1252, utf-16 or mac-roman"
    with explained(f"{name} isn't {encoding} text", remedy, UnicodeError, LookupError):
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
    say(f"{name}: the first row is taken as data")
    return rows


def csv_table(lines: list[str], name: str, at: int, delimiter: str) -> Iterator[list[str]]:
    """The rows from line `at` on that aren't blank, each as wide as the first."""
    csv.field_size_limit(MAX_TEXT)
    reader, start, width = csv.reader(lines[at:], delimiter=delimiter, skipinitialspace=True, strict=True), 0, 0
    try:
        for row in reader:
            cells, width = [cell.strip() for cell in row], width or len(row)
            if any(cells[width:]):
                raise csv.Error("more cells than the first row")
            if any(cells):
                yield cells + [""] * (width - len(cells))
            start = reader.line_num
    except csv.Error as error:
        raise SkimError(f"{name}, line {at + start + 1}: a broken row ({error}): check its quotes") from error


def json_table(lines: list[str], name: str) -> Iterator[list[str]]:
    """The keys of all the lines, then each line's values. Numbers stay as they were typed."""

    def record(number: int, line: str) -> dict[str, str]:
        with explained(f"{name}, line {number}", "write one JSON object to a line", ValueError, AttributeError):
            items = json.loads(line.strip() or "{}", parse_int=str, parse_float=str).items()
        return {k.strip().casefold(): v if isinstance(v, str) else json.dumps(v) for k, v in items if v is not None}

    yield (keys := list({key: 0 for pair in enumerate(lines, 1) for key in record(*pair)}))
    for found in itertools.starmap(record, enumerate(lines, 1)):
        if any(cells := [found.get(key, "").strip() for key in keys]):
            yield cells


def load_encoder(config: Config) -> tuple[Any, Any]:
    import transformers  # slow to import, and the CNN doesn't need it

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = ENCODERS.get(config.extractor, config.extractor)
    with explained(f"can't load the model {name}", "check its name and the network, or use cnn", Exception):
        encoder, info = transformers.AutoModel.from_pretrained(name, dtype="float32", output_loading_info=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    whole = len(tokenizer) > 10 and all(key.startswith("pooler") for key in info["missing_keys"])
    bert_like = tokenizer.cls_token and not encoder.config.is_encoder_decoder
    require(whole and bert_like, f"{name} isn't a whole BERT-like encoder with its tokenizer: try distilbert")
    longest = encoder.config.max_position_embeddings - 4
    require(config.chunk_size <= longest, f"--chunk-size can be {longest} at most with {name}")
    encoder.pooler = None  # unused, and often random
    return tokenizer, encoder.eval()


def build_agent(texts: list[str], labels: list[str], config: Config) -> Agent:
    """An untrained agent. The CNN's vocabulary is the 20,000 commonest words of `texts`."""
    torch.manual_seed(config.seed)
    if config.extractor == "cnn":
        words = Counter(word.lower() for text in texts for word in WORD.findall(tidy(text)))
        extractor: CNN | Pretrained = CNN([word for word, _ in words.most_common(20_000)])
    else:
        extractor = Pretrained(config)
    return Agent(extractor, Memory(extractor.width, config.memory), labels, config).to(config.device)


def to_examples(agent: Agent, rows: Rows) -> list[Example]:
    """Tokenises each row's text, and numbers its label."""
    limit = agent.config.max_tokens
    examples = []
    for text, label in progress_bar("tokenising", rows):
        text = tidy(text)[: 50 * limit]  # only the start is needed, and no real token is that long
        tokens = torch.tensor(agent.extractor.tokenize(text)[0][:limit], dtype=torch.long)
        examples.append(Example(text, tokens, agent.labels.index(label)))
    return examples


def predictions(agent: Agent, texts: Iterable[str]) -> Iterator[dict[str, Any]]:
    require(not isinstance(texts, str), "predict takes a list of texts, not one text")
    remaining = iter(texts)
    while batch := list(itertools.islice(remaining, 256)):
        outcomes = iter(evaluate(agent, to_examples(agent, [(t, agent.labels[0]) for t in batch if t.strip()])))
        for text in batch:
            path, guesses, confidences, flops = next(outcomes) if text.strip() else ([], [], [], 0)
            label, confidence = (agent.labels[guesses[-1]], round(confidences[-1], 4)) if path else (None, None)
            yield dict(text=text, label=label, confidence=confidence, chunks=path, flops=flops)


class Cache:
    """A frozen encoder need see each chunk only once. Its vectors are kept in a table on disk."""

    def __init__(self, name: str) -> None:
        folder = os.environ.get("SKIM_CACHE_DIR") or "~/.cache/skim"
        self.path = Path(folder, f"{name}.sqlite").expanduser()

    def look_up(self, chunks: list[list[int]], encode: Callable[[list[list[int]]], Tensor]) -> Tensor:
        keys = [str(chunk) for chunk in chunks]
        remedy = "delete it, or set SKIM_CACHE_DIR"
        with explained(f"can't use the cache {self.path}", remedy, sqlite3.Error, OSError, TypeError):
            found = self._from_disk(dict(zip(keys, chunks)), encode)
        blobs = bytearray().join(found[key] for key in keys)
        return torch.frombuffer(blobs, dtype=torch.float32).view(len(keys), -1)

    def _from_disk(self, chunks: dict[str, list[int]], encode: Callable[..., Tensor]) -> dict[str, bytes]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=120)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS chunks (ids TEXT PRIMARY KEY, vector, checksum)")
            query = "SELECT * FROM chunks WHERE ids IN (SELECT value FROM json_each(?))"
            rows = db.execute(query, [json.dumps(list(chunks))]).fetchall()
            if any(crc32(key.encode() + blob) != checksum for key, blob, checksum in rows):
                raise sqlite3.DatabaseError("it is damaged")
            found = {key: blob for key, blob, _ in rows}
            new = {key: chunk for key, chunk in chunks.items() if key not in found}
            vectors = encode(list(new.values())).cpu().numpy() if new else []
            for key, vector in zip(new, vectors):
                found[key] = blob = vector.tobytes()
                db.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", (key, blob, crc32(key.encode() + blob)))
        return found


def claim_folder(out: str, dataset: str) -> Path:
    fresh = (Path("runs", f"{Path(dataset).stem}-{n}") for n in itertools.count(1))
    with explained(f"can't write to {out or 'runs'}", "choose another --out", OSError):
        folder = Path(out) if out else next(path for path in fresh if not path.exists())
        taken = (folder / "model.pt").exists() or (folder / "result.json").exists()
        require(not taken, f"{folder} already holds a run: choose another --out, or delete it")
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    return folder


def save(agent: Agent, folder: str | Path) -> None:
    """Writes model.pt whole or not at all. It names a frozen encoder, and holds a fine-tuned one."""
    config, extractor = asdict(agent.config), agent.extractor
    if config["extractor"] not in ("cnn", *ENCODERS) and Path(config["extractor"]).is_dir():
        config["extractor"] = str(Path(config["extractor"]).resolve())
    weights = {k: v.cpu() for k, v in agent.state_dict().items() if config["finetune"] or ".encoder." not in k}
    saved = dict(format=FORMAT, config=config, labels=agent.labels, weights=weights)
    saved |= dict(vocabulary=list(getattr(extractor, "ids", [])), encoder=getattr(extractor, "fingerprint", ""))
    Path(folder).mkdir(parents=True, exist_ok=True)
    with open(partial := Path(folder, f"model.{os.getpid()}.part"), "wb") as file:
        torch.save(saved, file)
    partial.replace(Path(folder, "model.pt"))


def load(folder: str | Path, device: str = "auto", precision: str = "auto") -> Agent:
    """The agent that was saved in `folder`."""
    path = Path(folder, "model.pt")
    with explained(f"can't load {path}", "it is missing, damaged, or not a run's folder", Exception):
        with zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, "a wrong checksum")
        saved = torch.load(path, "cpu", weights_only=True)
        newer = saved["format"] > FORMAT
    require(not newer, f"{path} was saved by a newer skim: install that one")
    if precision == "auto" and saved["config"]["precision"] == "float32":
        precision = "float32"
    config = Config(**saved["config"] | {"device": device, "precision": precision})
    extractor = CNN(saved["vocabulary"]) if config.extractor == "cnn" else Pretrained(config)
    agent = Agent(extractor, Memory(extractor.width, config.memory), saved["labels"], config)
    with explained(f"can't load {path}", "it doesn't fit this network", RuntimeError):
        agent.load_state_dict({k: v for k, v in agent.state_dict().items() if ".encoder." in k} | saved["weights"])
    if config.finetune:
        agent.extractor.freeze()
    same = getattr(extractor, "fingerprint", "") == saved["encoder"] or config.finetune
    require(same, f"{config.extractor} has changed since {path} was trained: restore it, or train again")
    return agent.to(config.device).eval()


def trace(agent: Agent, text: str, path: list[int]) -> str:
    """The text with the chunks read in bold or, if this is no terminal, in [[double brackets]]."""
    on, off = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("[[", "]]")
    starts = agent.extractor.tokenize(text)[1][agent.config.chunk_size :: agent.config.chunk_size]
    chunks = [text[a:b].strip() for a, b in itertools.pairwise([0, *starts, None])]
    marked = " ".join(on + chunk + off if i in path else chunk for i, chunk in enumerate(chunks))
    return textwrap.fill(marked, 100, max_lines=8) + off * sys.stdout.isatty()


def report(result: dict[str, Any], agent: Agent, examples: list[Example]) -> None:
    mine, whole, config = result["agent"], result["whole"], agent.config
    used = ", ".join(f"{n:,} of {result['available'][split]:,} {split}" for split, n in result["sizes"].items())
    rules = {
        "first": "the first chunks",
        "spread": "evenly spaced chunks",
        "confidence": "in order, until sure",
        "shuffled": "in random order, until sure",
        "replay": "the agent's paths, read by stage 1's classifier",
    }
    paths = ", ".join(f"{'>'.join(map(str, p['path']))} ({p['share']:.0%})" for p in mine["behaviour"]["paths"])
    print(f"{config.dataset}, {config.extractor}, {config.reward}, seed {config.seed}. Texts: {used}\n")
    print(
        f"Agent      {mine['accuracy']:.1%} +/- {mine['standard_error']:.1%} accuracy; precision "
        f"{mine['precision']:.1%}, recall {mine['recall']:.1%}, F1 {mine['f1']:.1%}"
    )
    print(
        f"           {mine['chunks']:.2f} chunks and {mine['flops'] / 1e6:,.1f} million FLOPs a text: "
        f"{mine['flops'] / whole['flops']:.0%} of whole reading's FLOPs"
    )
    print(f"Whole text {whole['accuracy']:.1%} at {whole['chunks']:.2f} chunks")
    print(f"No text    {result['majority']:.1%}, the share of the commonest label")
    for name, accuracy in result["baselines"].items():
        print(f"{name:10} {accuracy:.1%} at the agent's number of chunks: {rules[name]}")
    print(textwrap.fill(f"Paths      {paths}", 100, subsequent_indent=" " * 11))
    print(f"Behaviour  {mine['behaviour']['name'] or 'none of the three fixed habits that the thesis names'}\n")
    samples = sorted(examples, key=lambda example: max(len(example.text), 700))[:2]  # the first two that are short
    for example, (path, guesses, _, _) in zip(samples, evaluate(agent, samples)):
        print(f"Read chunks {path} and said {agent.labels[guesses[-1]]}. The label is {agent.labels[example.label]}.")
        print(trace(agent, example.text, path), end="\n\n")
    print(f"Saved in {result['config']['out']}")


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
        if config.load:
            require(name in ("load", "predict", "device", "text_column", "encoding"), f"{refusal} --load")
        elif config.dataset in ("toy", *BENCHMARKS):
            require(name not in ("text_column", "label_column", "encoding"), f"{refusal} --dataset {config.dataset}")


def main(argv: list[str] | None = None) -> None:
    """The command line. A mistake exits with 2 and a line that says why."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles that can't show every script
    try:
        flags = parse_flags(argv)
        precision = flags.pop("precision", "auto") if "load" in flags else "auto"
        config = Config(**flags)
        refuse_idle_flags(flags, config)
        require(bool(config.load) == bool(config.predict), "--load and --predict go together")
        if not config.load:
            run(config)
            return
        agent = load(config.load, config.device, precision)
        for prediction in predictions(agent, (row[0] for row in read_rows(config.predict, config, ["text"]))):
            print(json.dumps(prediction), flush=True)
    except BrokenPipeError:  # whoever was reading has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SkimError, OSError) as error:
        say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

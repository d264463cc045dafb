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

__all__ = [
    "CNN", "EPISODES", "NEVER", "STOP", "Agent", "Config", "Environment", "Episodes", "Example", "Memory",
    "Observation", "Pretrained", "SkimError", "Verdict", "agent_objective", "batches", "build_agent",
    "discounted_returns", "evaluate", "fit", "follow", "leave_one_out", "load", "load_data", "main", "mlp",
    "most_likely", "pick", "prepare_encoder", "reinforce_loss", "reward_r1", "reward_r2", "rollout", "run", "sample",
    "save", "score", "to_examples", "toy", "train_agent", "train_reader", "until_sure", "update",
]

# ---- 1. Settings -------------------------------------------------------------------------------------------------

EPISODES = 4  # episodes for each training text, so that each has three others to be compared with
DEFAULTS: dict[str, dict[str, Any]] = {  # what a flag whose default is None becomes, by dataset
    "toy": dict(alpha=0.2, entropy=0.4, batch_size=32, train_size=4000, test_size=1000, epochs=4),
    "agnews": dict(alpha=0.03, entropy=0.01, batch_size=64, train_size=3000, test_size=1000),
    "imdb": dict(alpha=0.025, entropy=0.01, batch_size=64, train_size=1000, test_size=500),
    "file": dict(alpha=0.03, entropy=0.01, batch_size=32, train_size="all", test_size="all"),
    "agnews with cnn": dict(alpha=0.05, train_size="all", test_size="all"),  # it must learn its words from nothing
    "imdb with cnn": dict(alpha=0.04, train_size="all", test_size="all"),
}


def flag(default: Any, help: str, **rules: Any) -> Any:
    """A setting that is also a flag. `group` starts a section of --help."""
    return field(default=default, metadata={"help": help, **rules})


@dataclass
class Config:
    dataset: str = flag("toy", "agnews, imdb, toy, or a CSV, TSV or JSON Lines file", group="data")
    data_dir: str = flag(None, "a folder with agnews/ and imdb/ (default: $SKIM_DATA_DIR, or hub)")
    train_size: int | str = flag(None, "training texts, or all", low=1)
    test_size: int | str = flag(None, "test texts, or all", low=1)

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
    precision: str = flag("auto", "of an encoder", choices=("auto", "float32", "bfloat16"))
    out: str = flag(None, "a folder for model.pt and result.json (default: a new one in runs/)")

    text_column: str = flag(None, "a name, or a number from 1 (default: by name)", group="files")
    label_column: str = flag(None, "a name, or a number from 1 (default: by name)")
    encoding: str = flag("utf-8-sig", "of your file")
    load: str = flag(None, "the folder of a saved run, to predict with (default: train)")
    predict: str = flag(None, "with --load, a file of texts, or - for stdin (default: none)")

    def __post_init__(self) -> None:
        settle(self)  # fills in the defaults and checks the ranges (part 9)


# ---- 2. The environment (4.1) ------------------------------------------------------------------------------------

STOP = -1  # An action is the number of the chunk to read next, or STOP. In a table of actions, STOP comes last.


def split_into_chunks(texts: list[Tensor], config: Config) -> tuple[Tensor, Tensor]:
    """Token ids (B, C, L), padded, and how many of each chunk's tokens are real (B, C)."""
    size = config.chunk_size
    tokens = pad_sequence(texts, batch_first=True)
    count = max(1, math.ceil(tokens.shape[1] / size))
    tokens = F.pad(tokens, (0, count * size - tokens.shape[1])).view(len(texts), count, size)
    remaining = torch.tensor([len(text) for text in texts])[:, None] - size * torch.arange(count)
    return tokens.to(config.device), remaining.clamp(0, size).to(config.device)


@dataclass
class Observation:
    """What the unfinished episodes see: one chunk each. No label, and no word of another chunk."""

    step: int  # chunks read so far
    rows: Tensor  # (b,) which episodes these are
    position: Tensor  # (b,) the chunk under the eye, -1 before the first move
    tokens: Tensor  # (b, L)
    lengths: Tensor  # (b,) how many of those tokens are real
    progress: Tensor  # (b, 3) chunks behind, chunks ahead and chunks read, on a log scale
    legal: Tensor  # (b, C + 1) the actions allowed: each chunk, then STOP
    places: Tensor  # (b, C, P) where each chunk lies, in P features


class Environment:
    """A batch of texts, read side by side. Rewards need the labels, so they come later (part 5)."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.place_width = config.max_skip + 1 if config.moves == "forward" else 6

    def reset(self, texts: list[Tensor]) -> Observation:
        self.tokens, self.lengths = split_into_chunks(texts, self.config)
        self.count = (self.lengths > 0).sum(1).clamp(min=1)  # an empty text has one empty chunk
        self.visits = torch.zeros_like(self.lengths)
        rows = torch.arange(len(texts), device=self.config.device)
        return self._observe(0, rows, torch.full_like(rows, -1))

    def step(self, actions: Tensor) -> Observation:
        """Takes one action for each unfinished episode. Those that stop leave the batch."""
        require(pick(self.seen.legal, actions).all(), "an illegal action: see Observation.legal")
        rows, position = self.seen.rows[actions != STOP], actions[actions != STOP]
        self.visits[rows, position] += 1
        return self._observe(self.seen.step + 1, rows, position)

    def _observe(self, step: int, rows: Tensor, position: Tensor) -> Observation:
        started = step > 0
        chunk = torch.arange(self.lengths.shape[1], device=rows.device)  # (C,)
        count, visits = self.count[rows, None], self.visits[rows]  # (b, 1), (b, C)
        distance = chunk - position[:, None]  # (b, C)
        if self.config.moves == "forward":
            in_reach = (distance >= 0) & (distance <= self.config.max_skip)
            legal = in_reach & (visits < 2) if started else chunk == 0
            places = [distance == move for move in range(self.config.max_skip + 1)]
        else:
            legal = visits == 0
            near_start, near_end = 1 / (1 + chunk), 1 / (count - chunk).clamp(min=1)
            fullness = self.lengths[rows] / self.config.chunk_size
            places = [distance == -1, distance == 1, near_start, near_end, chunk / count, fullness]
        progress = [position + 1, count[:, 0] - position - 1, torch.full_like(position, step)]
        self.seen = Observation(
            step, rows, position, self.tokens[rows, position] * started, self.lengths[rows, position] * started,
            progress=torch.stack(progress, 1).log1p(),
            legal=F.pad(legal & (chunk < count), (0, 1), value=started),
            places=torch.stack(torch.broadcast_tensors(*places), 2).float(),
        )
        return self.seen


def pick(table: Tensor, columns: Tensor) -> Tensor:
    return table[torch.arange(len(table), device=table.device), columns]  # table[i, columns[i]] for each row i


# ---- 3. The agent: a memory (4.6) and three policies (4.2, 4.7) --------------------------------------------------

NEVER = -1e9  # the logit of an illegal action: probability 0, without the NaNs that -inf breeds


class Memory(nn.Module):
    """An LSTM. It turns a chunk's vector and its own past (None at first) into a summary of all so far."""

    def __init__(self, inputs: int, kind: str = "lstm") -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(inputs, 128) if kind == "lstm" else None
        self.width = 128 if self.lstm else inputs
        if self.lstm:
            nn.init.constant_(self.lstm.bias_hh[128:256], 2.0)  # the forget gate starts almost open

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.lstm:  # the thesis's ablation: the summary is this chunk alone
            return vectors, vectors
        summary, cell = self.lstm(vectors, None if past is None else past.unbind(1))
        return summary, torch.stack([summary, cell], 1)  # (b, H), (b, 2, H)

    def flops(self, step: int) -> int:
        return matrix_flops(self)


def mlp(inputs: int, outputs: int) -> Any:
    hidden = [module for n in (inputs, 64, 64) for module in (nn.Linear(n, 64), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


class Agent(nn.Module):
    """`extractor` turns a chunk into a vector (part 7). `labels` names the possible answers."""

    def __init__(self, extractor: Any, memory: Any, labels: list[str], config: Config) -> None:
        super().__init__()
        self.extractor, self.memory, self.labels, self.config = extractor, memory, labels, config
        self.state_width = memory.width + 4  # the summary, 3 of progress, and the doubt
        self.stop_policy = mlp(self.state_width, 2)  # continue, stop
        self.next_policy = mlp(self.state_width, Environment(config).place_width)
        self.classifier_policy = mlp(memory.width, len(labels))
        self.policy_flops = matrix_flops(self.stop_policy, self.next_policy, self.classifier_policy)
        # Lean towards continuing, and by one chunk, so that early episodes see what reading on is worth.
        self.stop_policy[-1].bias.data[0] = 1.0
        if config.moves == "forward":
            self.next_policy[-1].bias.data[1] = 2.0

    def read(self, seen: Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Takes in a chunk. Gives the state (b, S), the labels' logits (b, K) and the new past."""
        vectors = extract_once(self.extractor, seen.tokens, seen.lengths)  # (b, D)
        summary, present = self.memory(vectors, past)
        logits = self.classifier_policy(summary)
        # Detached, or the policy gradient would bend the classifier into a signal to stop.
        confidence = logits.detach().softmax(1).amax(1, keepdim=True)
        doubt = (1.01 - confidence).log()  # on a log scale, where 90% and 99% are far apart
        return torch.cat([summary, seen.progress, doubt], 1), logits, present

    def policy(self, state: Tensor, seen: Observation) -> Tensor:
        """log π(action | state) for every action, (b, C + 1). A forced action gets log 1 = 0."""
        can_move, can_stop = seen.legal[:, :STOP], seen.legal[:, STOP]
        allowed = torch.stack([can_move.any(1), can_stop], 1)
        go, stop = self.stop_policy(state).masked_fill(~allowed, NEVER).log_softmax(1).split(1, 1)
        # The next policy says what kind of place it wants, and each chunk is scored against that.
        # Moving forward, a place is a one-hot distance, so this is one logit for each distance.
        scores = (seen.places * self.next_policy(state)[:, None]).sum(2)  # (b, C)
        where = scores.masked_fill(~can_move, NEVER).log_softmax(1)
        # π(chunk) = π_stop(continue) · π_next(chunk), and π(STOP) = π_stop(stop)
        return torch.cat([go + where, stop], 1)

    def flops(self, lengths: Tensor, step: int) -> Tensor:
        return self.extractor.flops(lengths) + self.memory.flops(step) + self.policy_flops

    def predict(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        return list(predictions(self, texts))


# ---- 4. One rollout (figure 4.1) ---------------------------------------------------------------------------------


@dataclass
class Episodes:
    """What happened in B episodes, a row each. After an episode's end its row holds zeros."""

    path: Tensor  # (B, T) the chunk read at each step; STOP after the end
    logits: Tensor  # (B, T, K) what the classifier thought after each step
    answers: Tensor  # (B,) the label named at the stop
    flops: Tensor  # (B, T)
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
        return self.mask & ~F.pad(self.mask[:, 1:], (0, 1))

    def cross_entropy(self, labels: Tensor) -> Tensor:  # (B, T) −log p(label) after each step
        return -pick(self.logits.log_softmax(2).mT, labels)


def sample(policy: Tensor, seen: Observation) -> Tensor:
    """Draws an action from the policy. The agent learns only about what it sometimes tries."""
    stop = torch.rand_like(policy[:, STOP]) < policy[:, STOP].exp()
    return torch.where(stop, STOP, policy[:, :STOP].softmax(1).multinomial(1)[:, 0])


def most_likely(policy: Tensor, seen: Observation) -> Tensor:
    return torch.where(policy[:, STOP].exp() > 0.5, STOP, policy[:, :STOP].argmax(1))


def rollout(agent: Agent, texts: list[Tensor], choose: Callable[..., Tensor] = sample) -> Episodes:
    """Plays one episode on each text. A step reads a chunk, then stops or moves."""
    environment = Environment(agent.config)

    def act(state: Tensor, seen: Observation) -> tuple[Tensor, Tensor, Tensor]:
        policy = agent.policy(state, seen)
        actions = choose(policy, seen)
        return actions, pick(policy, actions), -(policy.exp() * policy).sum(1)

    # The opening move is made from a blank state. Moving forward, it is forced: to chunk 0.
    seen, past = environment.reset(texts), None
    blank = seen.progress.new_zeros(len(texts), agent.state_width)
    actions, opening_log_prob, opening_entropy = act(blank, seen)
    seen, steps = environment.step(actions), []
    while len(seen.rows):
        state, logits, past = agent.read(seen, past)
        actions, log_prob, entropy = act(state, seen)
        if seen.step == 1:  # the opening move counts as part of the first step
            log_prob, entropy = log_prob + opening_log_prob, entropy + opening_entropy
        record = seen.position + 1, logits, agent.flops(seen.lengths, seen.step), state, seen.legal, log_prob, entropy
        # Back from b episodes to all B, with zeros for the finished ones. The +1 comes off below, turning 0 to STOP.
        steps.append([x.new_zeros(len(texts), *x.shape[1:]).index_put((seen.rows,), x) for x in record])
        seen, past = environment.step(actions), past[actions != STOP]

    path, logits, flops, *decisions = (torch.stack(x, 1) for x in zip(*steps))
    answers = pick(logits, (path > 0).sum(1) - 1).argmax(1)
    cost = flops / agent.flops(torch.tensor(agent.config.chunk_size), 1).item()
    return Episodes(path - 1, logits, answers, flops, cost, *decisions)


# ---- 5. Rewards (4.4), returns, and REINFORCE (algorithm 3) ------------------------------------------------------

Verdict = tuple[Tensor, Tensor, Episodes]  # what an objective gives: the loss, the returns (B,), the episodes


def reward_r1(episodes: Episodes, labels: Tensor, alpha: float) -> Tensor:
    # R1_t = −α·F_t, and −cross-entropy on top at the last step
    # Detached: to REINFORCE a reward is a number that came from outside, with no gradient.
    return -alpha * episodes.cost - episodes.cross_entropy(labels).detach() * episodes.last


def reward_r2(episodes: Episodes, labels: Tensor) -> Tensor:
    # R2_t = +1 for a right answer, −1 for a wrong one, 0 before the answer
    return torch.where(episodes.answers == labels, 1.0, -1.0)[:, None] * episodes.last


def discounts(rewards: Tensor, gamma: float) -> Tensor:  # (T,) 1, γ, γ², ...
    return gamma ** torch.arange(rewards.shape[1], device=rewards.device)


def discounted_returns(rewards: Tensor, gamma: float) -> Tensor:
    """The return G_t is all the reward from step t on: what the action at t may have caused."""
    returns = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        # G_t = R_t + γ·G_(t+1)
        returns[:, t] += gamma * returns[:, t + 1]
    return returns


def leave_one_out(rewards: Tensor, gamma: float, group: int = EPISODES) -> Tensor:
    """A baseline (B, T): what was left to earn, going by the other episodes on the same text.

    A hard text gives a low return whatever the agent does, so only "better than the other tries"
    is news. A baseline adds no bias so long as it doesn't depend on the action that it judges.
    """
    earned = discounts(rewards, gamma) * rewards
    totals = earned.sum(1).view(-1, group)  # a text's episodes are neighbours in the batch
    others = (totals.sum(1, keepdim=True) - totals) / (group - 1)
    # b_t = the others' mean G_0 − what was earned before step t. So γ^t·G_t − b_t = G_0 − the others' mean G_0.
    return others.view(-1, 1) - (earned.cumsum(1) - earned)


def reinforce_loss(log_probs: Tensor, rewards: Tensor, gamma: float, baseline: Tensor | int = 0) -> Tensor:
    """A loss whose gradient is, on average, minus that of the expected return J.

    J = Σ p(episode)·G_0, and ∇p = p·∇log p, so ∇J = E[G_0·∇log p(episode)]: an average that we can
    sample. log p(episode) is the sum of its actions' log π, and an action can't change the rewards
    before it. So each action is made more likely in proportion to the return that followed it.
    """
    # ∇J = E[ Σ_t (γ^t·G_t − b_t) · ∇log π(a_t | s_t) ]
    weights = discounts(rewards, gamma) * discounted_returns(rewards, gamma) - baseline  # (B, T)
    return -(weights * log_probs).sum(1).mean()


def agent_objective(agent: Agent, texts: list[Tensor], labels: Tensor, done: float) -> Verdict:
    """The whole algorithm on one batch: play, reward, weigh. `done` is the share of training so far."""
    config = agent.config
    episodes = rollout(agent, texts, sample if agent.training else most_likely)
    if config.reward == "r2" and agent.training:  # under R2 the answer is an action too (4.3)
        classifier = torch.distributions.Categorical(logits=episodes.logits[episodes.last])
        episodes.answers = classifier.sample()
        answer_log_probs = classifier.log_prob(episodes.answers)[:, None] * episodes.last
        episodes.log_probs = episodes.log_probs + answer_log_probs
    rewards = reward_r1(episodes, labels, config.alpha) if config.reward == "r1" else reward_r2(episodes, labels)

    baseline = leave_one_out(rewards, config.gamma) if config.baseline == "loo" and agent.training else 0
    loss = reinforce_loss(episodes.log_probs, rewards, config.gamma, baseline)
    # This trains the classifier. It is the part of ∇J that reward_r1 detached, and under R2 an extra.
    loss += (discounts(rewards, config.gamma) * episodes.cross_entropy(labels))[episodes.last].mean()
    # A policy that is sure too soon never tries the jump that would have paid.
    loss -= config.entropy * (1 - done) * episodes.entropies.sum(1).mean()
    return loss, discounted_returns(rewards, config.gamma)[:, 0], episodes


# ---- 6. Training: first the reader, then the agent ---------------------------------------------------------------
# An agent that can't classify gains nothing by reading on, so it learns to stop at once. Stage 1
# therefore trains a "reader": the same network, led along given paths, with no decisions to make.

Data = dict[str, list["Example"]]  # "train", "validation" and "test"


class Example(NamedTuple):
    text: str
    tokens: Tensor
    label: int


def follow(agent: Agent, texts: list[Tensor], paths: list[list[int]]) -> Episodes:
    """Reads the given chunks in the given order. The stop and next policies are not asked."""
    tokens, lengths = split_into_chunks(texts, agent.config)
    path = pad_sequence([torch.tensor(p) for p in paths], True, STOP).to(tokens.device)  # (B, T)
    rows, mask = torch.arange(len(path), device=path.device)[:, None], path != STOP
    tokens, lengths = tokens[rows, path], lengths[rows, path]
    read = agent.extractor(tokens[mask], lengths[mask])  # the path is known, so one call will do
    vectors = read.new_zeros(*path.shape, read.shape[1]).index_put((mask,), read)  # (B, T, D)
    past, summaries, flops, unasked = None, [], [], matrix_flops(agent.stop_policy, agent.next_policy)
    for t, vector in enumerate(vectors.unbind(1)):
        summary, past = agent.memory(vector, past)
        summaries.append(summary)
        flops.append(agent.flops(lengths[:, t], t + 1) - unasked)
    logits = agent.classifier_policy(torch.stack(summaries, 1)) * mask[:, :, None]
    answers = pick(logits, mask.sum(1) - 1).argmax(1)
    return Episodes(path, logits, answers, torch.stack(flops, 1) * mask)


def whole_path(text: Tensor, config: Config) -> list[int]:
    return list(range(max(1, math.ceil(len(text) / config.chunk_size))))


def reader_objective(reader: Agent, texts: list[Tensor], labels: Tensor, done: float) -> Verdict:
    """Cross-entropy after every chunk of a path, since the agent may stop after any."""
    paths = [whole_path(text, reader.config) for text in texts]
    if reader.training and reader.config.moves == "any":  # an order that it knew best would draw the agent to it
        paths = [random.sample(path, len(path)) for path in paths]
    elif reader.training:  # half the texts are read whole, and half with gaps
        paths = [p if random.random() < 0.5 else [c for c in p if c == 0 or random.random() < 0.6] for p in paths]
    episodes = follow(reader, texts, paths)
    losses = (episodes.cross_entropy(labels) * episodes.mask).sum(1) / episodes.mask.sum(1)  # (B,)
    return losses.mean(), -losses, episodes


def batches(examples: list[Example], config: Config, repeats: int = 1) -> Iterator[tuple[Any, Tensor]]:
    """Shuffled batches of tokens and labels, of like length, with each text `repeats` times."""
    size = config.batch_size
    ordered = sorted(examples, key=lambda example: len(example.tokens) * random.uniform(0.7, 1.3))
    starts = range(0, len(ordered), size)
    for start in random.sample(starts, len(starts)):
        batch = [example for example in ordered[start : start + size] for _ in range(repeats)]
        yield [e.tokens for e in batch], torch.tensor([e.label for e in batch]).to(config.device)


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], 1.0)
    optimizer.step()


def fit(agent: Agent, data: Data, objective: Callable[..., Verdict], rates: dict[nn.Module, float],
        epochs: int, stage: str, repeats: int = 1) -> list[dict[str, Any]]:
    """Trains each part in `rates` at its learning rate. Keeps the epoch with the best validation return."""
    random.seed(agent.config.seed)
    torch.manual_seed(agent.config.seed)
    optimizer = torch.optim.Adam([{"params": m.parameters(), "lr": lr} for m, lr in rates.items()], fused=True)
    updates = epochs * math.ceil(len(data["train"]) / agent.config.batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, updates)

    def run_epoch(split: str) -> dict[str, float]:
        agent.train(split == "train")
        rows: list[tuple[Any, ...]] = []
        for texts, labels in batches(data[split], agent.config, repeats if agent.training else 1):
            with torch.set_grad_enabled(agent.training):  # validation must teach nothing
                loss, returns, episodes = objective(agent, texts, labels, schedule.last_epoch / updates)
            if agent.training:
                update(optimizer, loss)
                schedule.step()
                bar.update()
            rows += zip(*(x.tolist() for x in (episodes.answers, labels, episodes.mask.sum(1), returns)))
        answers, truth, chunks, gains = zip(*rows)
        return metrics(answers, truth) | {"chunks": fmean(chunks), "return": fmean(gains)}

    history, best_return, best = [], -math.inf, {}
    with progress_bar(stage, range(updates)) as bar:
        for epoch in range(1, epochs + 1):
            train, validation = run_epoch("train"), run_epoch("validation")
            history.append({"stage": stage, "epoch": epoch, "train": train, "validation": validation})
            bar.set_postfix_str("{accuracy:.1%} at {chunks:.2f} chunks".format(**validation), refresh=False)
            if validation["return"] > best_return:
                best_return = validation["return"]
                best = {name: p.data.clone() for name, p in agent.named_parameters() if p.requires_grad}
    agent.load_state_dict(best, strict=False)
    return history


def train_reader(reader: Agent, data: Data) -> list[dict[str, Any]]:
    rates = dict.fromkeys([reader.extractor, reader.memory, reader.classifier_policy], 2e-3)
    epochs = reader.config.reader_epochs or max(3, epochs_for(600, data, reader.config))
    return fit(reader, data, reader_objective, rates, epochs, "reader")


def train_agent(agent: Agent, data: Data) -> list[dict[str, Any]]:
    # What the reader learned is only nudged. A cold start needs more, as does the toy, whose clue a reader ignores.
    rate = 1e-3 if agent.config.cold_start or agent.config.dataset == "toy" else 2e-4
    rates = dict.fromkeys([agent.extractor, agent.memory, agent.classifier_policy], rate)
    # A quick next policy settles on whichever free move was lucky first. Under R2, where a reread costs nothing
    # and makes the classifier surer, it learns to read everything twice.
    next_rate = 5e-5 if agent.config.reward == "r2" else 3e-4 if agent.config.moves == "any" else 2e-3
    rates |= {agent.stop_policy: 2e-3, agent.next_policy: next_rate}
    epochs = agent.config.epochs or epochs_for(350, data, agent.config)
    return fit(agent, data, agent_objective, rates, epochs, "agent", EPISODES)


def epochs_for(updates: int, data: Data, config: Config) -> int:  # a small dataset needs more epochs
    return min(50, math.ceil(updates * config.batch_size / len(data["train"])))


# ---- 7. Extractors (4.5) -----------------------------------------------------------------------------------------
# An extractor has a `width` D and three methods: tokenize(text) gives the token ids and where each
# starts in the text, forward(tokens, lengths) gives (b, D), and flops(lengths) gives (b,).
# FLOPs are those of the matrix products, two to a multiply-add. The thesis's table 5.2 counts one.

WORD = re.compile(r"\w+(?:'\w+)?")
ENCODERS = {"distilbert": "distilbert/distilbert-base-uncased", "roberta": "FacebookAI/roberta-base"}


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
        real = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]  # (b, L)
        if self.training:  # a reader that memorises its texts is sure at once, and never reads on
            tokens = tokens * (torch.rand(tokens.shape, device=tokens.device) > 0.2)
        words = self.embedding(tokens) * real[:, :, None]  # (b, L, 100)
        matches = self.convolution(words.mT).relu() * real[:, None]  # (b, D, L)
        return F.dropout(matches.max(2).values, 0.5, self.training)

    def flops(self, lengths: Tensor) -> Tensor:
        return 2 * lengths * self.convolution.weight.numel()


class Pretrained(nn.Module):
    """A BERT-like encoder. A chunk's vector is the mean of its tokens' vectors, standardised."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tokenizer, self.encoder = load_encoder(config)
        self.precision, self.width = config.precision, self.encoder.config.hidden_size
        self.mean, self.std = nn.Buffer(torch.zeros(self.width)), nn.Buffer(torch.ones(self.width))
        self.fingerprint = ""  # of the weights, once they are frozen
        self.cache: Path | None = None
        if not config.finetune:
            self.freeze()

    def __deepcopy__(self, memo: Any) -> "Pretrained":
        return self  # the reader and the agent share one encoder, which neither of them changes

    def freeze(self) -> None:
        digest = hashlib.sha256()
        for weights in self.encoder.requires_grad_(False).parameters():
            digest.update(weights.cpu().numpy())
        self.fingerprint = digest.hexdigest()[:16]
        self.encoder.to(getattr(torch, self.precision))

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        encoding = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).encodings[0]
        return encoding.ids, [start for start, _ in encoding.offsets]

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        chunks = [ids[:n] for ids, n in zip(tokens.tolist(), lengths.tolist())]
        vectors = self.look_up(chunks, self.cache) if self.cache else self.encode(chunks)
        return F.dropout((vectors.to(tokens.device) - self.mean) / self.std, 0.5, self.training)

    def flops(self, lengths: Tensor) -> Tensor:
        shape, n, d = self.encoder.config, lengths + 2, self.width  # with the start and end tokens
        inner = getattr(shape, "intermediate_size", None) or shape.hidden_dim
        # a layer: four projections, two feed-forward products, and attention's two products
        return 2 * shape.num_hidden_layers * (4 * n * d * d + 2 * n * d * inner + 2 * n * n * d)

    def encode(self, chunks: list[list[int]]) -> Tensor:
        """Runs the encoder on 64 chunks at a time, shortest first, so that little is padding."""
        learning, special, vectors = not self.fingerprint, self.tokenizer, []
        self.encoder.train(learning and self.training)
        order = torch.tensor([len(chunk) for chunk in chunks]).argsort(stable=True)
        for group in order.split(64):
            rows = [torch.tensor([special.cls_token_id, *chunks[i], special.sep_token_id]) for i in group]
            ids = pad_sequence(rows, True, special.pad_token_id).to(self.std.device)
            mask = pad_sequence([torch.ones_like(row) for row in rows], True).to(ids.device)
            with torch.autocast(ids.device.type, torch.bfloat16, learning and self.precision == "bfloat16"):
                states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
            vectors.append((states.float() * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True))
        return torch.cat(vectors)[order.argsort()]

    def look_up(self, chunks: list[list[int]], cache: Path) -> Tensor:
        """`encode`, through a table on disk: a frozen encoder need see each chunk only once."""
        keys, remedy = [str(chunk) for chunk in chunks], "delete it, or set SKIM_CACHE_DIR"
        with explained(f"can't use the cache {cache}", remedy, sqlite3.Error, OSError, TypeError):
            cache.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(cache, timeout=120)) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS chunks (ids TEXT PRIMARY KEY, vector, checksum)")
                query = "SELECT * FROM chunks WHERE ids IN (SELECT value FROM json_each(?))"
                rows = db.execute(query, [json.dumps(keys)]).fetchall()
                if any(crc32(key.encode() + blob) != checksum for key, blob, checksum in rows):
                    raise sqlite3.DatabaseError("it is damaged")
                found = {key: blob for key, blob, _ in rows}
                new = {key: chunk for key, chunk in zip(keys, chunks) if key not in found}
                for key, vector in zip(new, self.encode([*new.values()]).cpu().numpy() if new else []):
                    found[key] = blob = vector.tobytes()
                    db.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", (key, blob, crc32(key.encode() + blob)))
        blobs = bytearray().join(found[key] for key in keys)
        return torch.frombuffer(blobs, dtype=torch.float32).view(len(keys), self.width)


def finetune(reader: Agent, data: Data) -> None:
    """One epoch of a throwaway reader, on four random chunks of each text, with the encoder learning too."""
    extractor, size, rng = reader.extractor, reader.config.chunk_size, random.Random(reader.config.seed)

    def shorten(example: Example) -> Example:
        chunks = example.tokens.split(size)
        kept = sorted(rng.sample(range(len(chunks)), min(4, len(chunks))))
        return example._replace(tokens=torch.cat([chunks[i] for i in kept]))

    short = {split: [shorten(example) for example in data[split]] for split in ("train", "validation")}
    specimens, started = [c.tolist() for e in short["train"][:64] for c in e.tokens.split(size)], time.perf_counter()
    with torch.no_grad():  # most of a raw vector is the same for every chunk, and dropout turns that part into noise
        extractor.mean.copy_(extractor.eval().encode(specimens).mean(0))
    minutes_a_chunk = (time.perf_counter() - started) / len(specimens) / 60
    passes = [short["train"]] * 3 + [*data.values()]  # learning from a chunk costs as much as encoding it three times
    work = sum(len(example.tokens.split(size)) for examples in passes for example in examples)
    say(f"fine-tuning, then encoding, will take roughly {math.ceil(work * minutes_a_chunk)} min")
    reader.config.batch_size = 16  # a single epoch needs many updates
    extractor.encoder.get_input_embeddings().requires_grad_(False)
    rate = 3e-4 / extractor.encoder.config.num_hidden_layers  # every layer's step adds to the change in the vector
    rates = {extractor: rate, reader.memory: 1e-3, reader.classifier_policy: 1e-3}
    fit(reader, short, reader_objective, rates, 1, "fine-tuning")
    extractor.freeze()


def prepare_encoder(extractor: Pretrained, data: Data, config: Config) -> None:
    """Fills a frozen encoder's cache, and measures the mean and spread to standardise by."""
    folder, specimens = Path(os.environ.get("SKIM_CACHE_DIR") or "~/.cache/skim").expanduser(), []
    extractor.cache = folder / f"{extractor.fingerprint}-{config.precision}.sqlite"
    for split, examples in data.items():
        for start in progress_bar(f"encoding {split}", range(0, len(examples), 50)):
            tokens, lengths = split_into_chunks([e.tokens for e in examples[start : start + 50]], config)
            real = F.pad(lengths[:, 1:] > 0, (1, 0), value=True)
            vectors = extractor.eval()(tokens[real], lengths[real])
            specimens += [vectors] if split == "train" and start < 1000 else []
    extractor.mean.add_(extractor.std * torch.cat(specimens).mean(0))  # on top of any earlier standardisation
    extractor.std.mul_(torch.cat(specimens).std(0, False) + 1e-5)


def extract_once(extractor: nn.Module, tokens: Tensor, lengths: Tensor) -> Tensor:
    """A text's episodes are neighbours and often read the same chunk, so they share the work."""
    differs = (tokens[1:] != tokens[:-1]).any(1) | (lengths[1:] != lengths[:-1])
    new = F.pad(differs, (1, 0), value=True)
    return extractor(tokens[new], lengths[new]).index_select(0, new.cumsum(0) - 1)


def matrix_flops(*modules: nn.Module) -> int:
    return sum(2 * p.numel() for module in modules for p in module.parameters() if p.dim() > 1)


# ---- 8. Evaluation, and the rules that the agent has to beat -----------------------------------------------------


class Outcome(NamedTuple):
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
        read = follow(agent, texts, paths[i : i + 256]) if paths else rollout(agent, texts, most_likely)
        confidences, guesses = read.logits.softmax(2).max(2)
        columns = read.mask.sum(1), read.path, guesses, confidences, read.flops.sum(1)
        for n, path, guess, confidence, flops in zip(*(c.tolist() for c in columns)):
            outcomes.append(Outcome(path[:n], guess[:n], confidence[:n], flops))
    return outcomes


def metrics(answers: Any, labels: Any) -> dict[str, float]:
    """Accuracy, and precision, recall and F1 averaged over the labels that occur."""
    said, true = Counter(answers), Counter(labels)
    hits = Counter(label for answer, label in zip(answers, labels) if answer == label)
    return {
        "accuracy": hits.total() / len(labels),
        "precision": fmean(hits[k] / max(1, said[k]) for k in said | true),
        "recall": fmean(hits[k] / max(1, true[k]) for k in said | true),
        "f1": fmean(2 * hits[k] / (said[k] + true[k]) for k in said | true),
    }


def score(outcomes: list[Outcome], examples: list[Example]) -> dict[str, Any]:
    figures = metrics([o.guesses[-1] for o in outcomes], [e.label for e in examples])
    return figures | {
        "standard_error": math.sqrt(figures["accuracy"] * (1 - figures["accuracy"]) / len(examples)),
        "chunks": fmean(len(o.path) for o in outcomes),
        "flops": fmean(o.flops for o in outcomes),
    }


def until_sure(outcomes: list[Outcome], examples: list[Example], chunks: float) -> float:
    """The accuracy of "read on until sure", with "sure" set so as to read `chunks` on average."""
    right, further = 0, []  # for each further read: the best confidence before it, and its gain
    for outcome, example in zip(outcomes, examples):
        hits = [guess == example.label for guess in outcome.guesses]
        best = list(itertools.accumulate(outcome.confidences, max))
        right += hits[0]
        further += [(best[t], hits[t + 1] - hits[t]) for t in range(len(hits) - 1)]
    further.sort(key=lambda read: read[0])  # a rising threshold allows the reads in this order
    allowed = further[: round((chunks - 1) * len(examples))]
    return (right + sum(gain for _, gain in allowed)) / len(examples)


def fixed_schedule(reader: Agent, examples: list[Example], chunks: float, spread: bool) -> float:
    """The accuracy of k chunks a text, the first or evenly spread, interpolated to `chunks`."""
    counts = [len(whole_path(example.tokens, reader.config)) for example in examples]

    def paths(k: int) -> list[list[int]]:
        return [[i * max(n, k) // k if spread else i for i in range(min(k, n))] for n in counts]

    k = next((k for k in range(1, max(counts)) if fmean(map(len, paths(k + 1))) >= chunks), max(counts))
    low, high = (score(evaluate(reader, examples, paths(j)), examples) for j in (k, k + 1))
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


def compare(agent: Agent, reader: Agent, examples: list[Example]) -> dict[str, Any]:
    """The rules use the reader, since REINFORCE bends the agent towards its own paths."""
    random.seed(agent.config.seed)
    wholes = [whole_path(example.tokens, agent.config) for example in examples]
    outcomes, in_order = evaluate(agent, examples), evaluate(reader, examples, wholes)
    paths, chunks = [o.path for o in outcomes], fmean(len(o.path) for o in outcomes)
    baselines = {
        "first": fixed_schedule(reader, examples, chunks, spread=False),
        "spread": fixed_schedule(reader, examples, chunks, spread=True),
        "confidence": until_sure(in_order, examples, chunks),
        "replay": score(evaluate(reader, examples, paths), examples)["accuracy"],
    }
    if agent.config.moves == "any":
        shuffled = evaluate(reader, examples, [random.sample(whole, len(whole)) for whole in wholes])
        baselines["shuffled"] = until_sure(shuffled, examples, chunks)
    figures = score(outcomes, examples) | {"behaviour": behaviour(paths, wholes)}
    majority = max(Counter(example.label for example in examples).values()) / len(examples)
    return {"agent": figures, "whole": score(in_order, examples), "baselines": baselines, "majority": majority}


def run(config: Config) -> dict[str, Any]:
    """Everything, in order: load, train the reader, train the agent, test, save and report."""
    started = time.perf_counter()
    rows, labels, available = load_data(config)
    untrained = build_agent([text for text, _ in rows["train"]], labels, config)
    out = claim_folder(config.out, config.dataset)
    data = {split: to_examples(untrained, rows[split]) for split in rows}
    if config.finetune:
        finetune(copy.deepcopy(untrained), data)
    if config.extractor != "cnn":
        prepare_encoder(untrained.extractor, data, config)

    prepared, reader = time.perf_counter(), copy.deepcopy(untrained)
    history = train_reader(reader, data)
    agent = untrained if config.cold_start else copy.deepcopy(reader)
    history += train_agent(agent, data)
    trained, result = time.perf_counter(), compare(agent, reader, data["test"])

    if (out / "model.pt").exists():  # another run has got there meanwhile
        out = claim_folder("", config.dataset)
    seconds = dict(prepare=prepared - started, train=trained - prepared, test=time.perf_counter() - trained)
    result |= dict(config=asdict(config) | {"out": str(out)}, labels=labels, history=history, seconds=seconds)
    result |= dict(sizes={split: len(data[split]) for split in data}, available=available)
    save(agent, out)
    (out / "result.json").write_text(json.dumps(result, indent=1))
    report(result, agent, data["test"])
    return result


# ---- 9. Plumbing: data, files, saved runs and the command line ---------------------------------------------------

Rows = list[tuple[str, str]]  # a text and its label
BENCHMARKS = {"imdb": "stanfordnlp/imdb", "agnews": "fancyzhx/ag_news"}
COLUMNS = {"text": "text review message sentence content", "label": "label sentiment class category"}
MAX_BYTES, MAX_TEXT, MAX_LABELS = 500_000_000, 20_000_000, 1000
FORMAT = 1  # of model.pt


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
    with explained(f"can't read {name}", "name a file, or for --dataset agnews, imdb or toy", OSError):
        with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    require(len(data) <= MAX_BYTES, f"{name} is over {MAX_BYTES:,} bytes: split it")
    remedy = "save it as UTF-8 text, or try --encoding cp1252, utf-16 or mac-roman"
    with explained(f"{name} isn't {config.encoding} text", remedy, UnicodeError, LookupError):
        lines = list(io.TextIOWrapper(io.BytesIO(data), config.encoding))
    require(all(len(line) <= MAX_TEXT for line in lines), f"{name} has a line over {MAX_TEXT:,} characters")
    asked = {kind: (getattr(config, f"{kind}_column") or "").strip().casefold() for kind in kinds}
    numbered = {kind: int(column) - 1 for kind, column in asked.items() if column.isdecimal()}

    def find(kind: str, header: list[str]) -> list[int]:
        names = [asked[kind]] if asked[kind] and kind not in numbered else COLUMNS[kind].split()
        return [i for i, c in enumerate(header) if c.strip('" \n').casefold() in names and numbered.get(kind, i) == i]

    def likeness(at: int, delimiter: str) -> tuple[int, bool, int]:  # to a header. The first of the best is taken.
        cells = lines[at].split(delimiter)
        named = sum(bool(find(kind, cells)) for kind in kinds)
        wide = named > 0 and at in top[:2] and sum(bool(c.strip('" \n')) for c in cells) > 1  # unlike a title
        return named, wide, sum(delimiter in lines[i] for i in top)

    top = list(itertools.islice((i for i, line in enumerate(lines) if line.strip('\t;," \n')), 20)) or [0]
    lines, suffix = lines or [""], Path(name).suffix.lower()
    at, delimiter = max(itertools.product(top, "\t;,"), key=lambda pair: likeness(*pair))
    named, wide, _ = likeness(at, delimiter)
    if suffix == ".jsonl" or re.match(r'\s*\{\s*"', lines[top[0]]):
        table, named = json_table(lines, name), True
    elif "label" in kinds or asked["text"] or suffix in (".csv", ".tsv") or (wide and at == top[0]):
        table = csv_table(lines, name, at, delimiter if delimiter in lines[at] else "\x1f")
    else:
        return [[line.strip()] for line in lines if line.strip()]

    header, columns = next(table, []), []
    for kind in kinds:
        found = [numbered[kind]] if kind in numbered else find(kind, header)
        problem = f"can't tell the {kind} column of {name} among {[cell[:30] for cell in header]}"
        require(len(found) == 1 and 0 <= found[0] < len(header), f"{problem}: give --{kind}-column NAME or NUMBER")
        columns += found
    require(len(set(columns)) == len(kinds), "the text and the label must be different columns")
    rows = [[row[i] for i in columns] for row in itertools.chain([] if named else [header], table)]
    unsure = not named and "label" in kinds and all(row[1].casefold() != rows[0][1].casefold() for row in rows[1:])
    require(not unsure, f"the first row of {name} may be a header: if it is, give the columns by name")
    if at > top[0] or not named:
        say(f"{name}: " + (f"line {at + 1} is taken as the header" if named else "the first row is taken as data"))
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
    limit, examples = agent.config.max_tokens, []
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
    rules = {"first": "the first chunks", "spread": "evenly spaced chunks", "confidence": "in order, until sure",
             "shuffled": "in random order, until sure", "replay": "the agent's paths, read by stage 1's classifier"}
    paths = ", ".join(f"{'>'.join(map(str, p['path']))} ({p['share']:.0%})" for p in mine["behaviour"]["paths"])
    print(f"{config.dataset}, {config.extractor}, {config.reward}, seed {config.seed}. Texts: {used}\n")
    print(f"Agent      {mine['accuracy']:.1%} +/- {mine['standard_error']:.1%} accuracy; precision "
          f"{mine['precision']:.1%}, recall {mine['recall']:.1%}, F1 {mine['f1']:.1%}")
    print(f"           {mine['chunks']:.2f} chunks and {mine['flops'] / 1e6:,.1f} million FLOPs a text: "
          f"{mine['flops'] / whole['flops']:.0%} of whole reading's FLOPs")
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


def kind_of(setting: Any) -> Any:
    """What makes a setting a plain value, from a flag's text or from a Path, say, which model.pt can't hold."""

    def size(value: str) -> int | str:
        return value if value == "all" else int(value)

    return size if setting.type == int | str else setting.type


def settle(config: Config) -> None:
    """Fills in what depends on the dataset or the machine, and refuses what is out of range."""
    cnn, defaults = config.extractor == "cnn", DEFAULTS.get(config.dataset, DEFAULTS["file"])
    defaults = defaults | DEFAULTS.get(f"{config.dataset} with {config.extractor}", {})
    for setting in fields(config):
        name, rules, value = setting.name.replace("_", "-"), setting.metadata, getattr(config, setting.name)
        setattr(config, setting.name, defaults.get(setting.name) if value is None else kind_of(setting)(value))
        if "low" in rules and value not in (None, "all"):
            low, high = rules["low"], rules.get("high", 10**9)
            require(low <= value <= high, f"--{name} must be from {low} to {high}, not {value}")
        require(value in rules.get("choices", [value]), f"--{name} must be one of {rules.get('choices')}")
    config.data_dir = config.data_dir or os.environ.get("SKIM_DATA_DIR", "")
    require(not cnn or not config.finetune, "--finetune needs a pretrained --extractor, such as distilbert")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    config.device = next(filter(present.get, present)) if config.device == "auto" else config.device
    require(present[config.device], f"torch finds no {config.device} device here: use --device cpu")
    # bfloat16 is two or three times as fast where the hardware has it, and a hundred times as slow elsewhere.
    half = config.device == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    half = not cnn and (half or config.device == "cuda" and torch.cuda.is_bf16_supported(False))
    require(half or config.precision != "bfloat16", "--precision bfloat16 needs an encoder, and hardware that has it")
    config.precision = "bfloat16" if half and config.precision != "float32" else "float32"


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

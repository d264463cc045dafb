"""skim: a text classifier that learns, by reinforcement learning, to read only part of a text.

A text is cut into chunks of 20 tokens. An agent reads one, then answers, rereads or jumps ahead. Nobody can label
the right jumps, and a jump has no gradient. So the agent tries several ways through each text, each way earns a
reward (wrong answers and reading both cost), and REINFORCE makes the ways that earned more a little more likely.
A try is an episode, and its total reward is its return. A policy is a network that gives each action a probability, π.
The method is from Baloğlu's thesis (2023), after Yu et al. (2018). Numbers such as (4.4) are the thesis's sections.

    chunks      [ 0 ]     1      2     [ 3 ]     4      5       one episode, of two steps
              extractor              extractor
               memory -------------->  memory
         continue, next: +3       stop, classifier: "fox"

    python skim.py                                                        a toy, with no download
    python skim.py --dataset agnews --extractor distilbert --reward r1    real text: 3,000 news items
    python skim.py --load runs/agnews-1 --predict new.csv                 answers for new texts, with skim_extras/

Read docs/first.py first: it is this method for one episode at a time. Here episodes run side by side, in batches.
Parts 1 to 5 are the whole idea. Part 6 trains it, and 7 and 8 extract and evaluate. The rest makes it a program.
Shapes: B episodes, of which b are unfinished; T steps; C chunks; L tokens a chunk; K labels;
D, H, S and P the widths of a chunk's vector, the memory's summary, the policies' state and a chunk's place.

Departures from the thesis, to read after part 6 (`--cold-start --baseline none --entropy 0` undoes the first three):
1. A warm start: the agent first learns to classify, and only then where to read.
2. A baseline: each episode is judged against the others on its text, which makes the gradient less noisy.
3. An entropy bonus keeps the agent trying things early in training, as far as reading on can gain anything.
4. Episodes run in batches, with Adam, clipped gradients and dropout (of words too). The best weights are kept.
5. After a warm start only the stop and next policies learn, and from texts that the classifier hasn't seen.
6. The classifier learns by cross-entropy, with rare labels repeated, and its confidence is calibrated.
7. Policies see progress and doubt and, given enough texts, the summary. They lean to read on, or under R2 to stop.
8. Padding is never read, and a chunk is reread once at most, so every episode ends. Rereads have a penalty.
9. R1 counts FLOPs in full chunks. An encoder is frozen, and its vector is a standardised mean over the chunk's tokens.
10. Evaluation takes the likelier side of each choice.
11. "Whole" is our reader on every chunk, one after another. The thesis's whole-reading model is a model of its own.
12. Repeats and test texts are dropped from training. `--moves any` and `--finetune` are additions.
"""

import argparse
import copy
import functools
import hashlib
import io
import itertools
import json
import math
import os
import random
import re
import sys
import textwrap
import time
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

try:
    import torch
    import torch.nn.functional as F
    from torch import Tensor, nn
    from torch.nn.utils.rnn import pad_sequence
    from tqdm import tqdm
except KeyboardInterrupt:  # torch takes seconds to import, which is when people press Ctrl-C
    sys.exit(130)

# ---- 1. The settings ---------------------------------------------------------------------------------------------


def flag(default: Any, help: str, **rules: Any) -> Any:
    """A setting that is also a flag. A default of None depends on the dataset. `group` starts a part of --help."""
    return field(default=default, metadata={"help": help, **rules})


@dataclass
class Config:
    """Every flag. The method's own are those of the environment, the agent and training."""

    dataset: str = flag("toy", "agnews, imdb, toy, or a CSV, TSV or JSON Lines file", group="data")
    data_dir: str = flag(None, "a folder with agnews/ and imdb/ (default: $SKIM_DATA_DIR, or hub)")
    train_size: int | str = flag(None, "training texts, or all", low=1)
    test_size: int | str = flag(None, "test texts, or all", low=1)

    chunk_size: int = flag(20, "tokens read at a time", low=1, high=4096, group="environment")
    max_tokens: int = flag(None, "cut texts here (default: agnews and imdb 400, else whole)", low=1, high=100_000)
    max_skip: int = flag(3, "the longest move forward, in chunks", low=1, high=100)
    moves: str = flag("forward", "onwards only, or to any unread chunk", choices=("forward", "any"))

    extractor: str = flag("cnn", "cnn, distilbert, roberta, a hub id or a folder", group="agent")
    memory: str = flag("lstm", "what carries earlier chunks", choices=("lstm", "none"))
    finetune: bool = flag(False, "train the encoder too, before REINFORCE")

    reward: str = flag("r1", "r1 charges for reading, r2 doesn't", choices=("r1", "r2"), group="training")
    alpha: float = flag(None, "under r1, the price of one chunk, in nats (units of cross-entropy)", low=0, high=1000)
    gamma: float = flag(1.0, "how much a reward counts one step later", low=0, high=1)
    baseline: str = flag("loo", "loo (leave one out) compares episodes on one text", choices=("loo", "none"))
    entropy: float = flag(None, "the bonus for exploring, which fades to 0 (default: twice alpha)", low=0, high=2000)
    cold_start: bool = flag(False, "start REINFORCE from an untrained agent")
    reader_epochs: int = flag(None, "epochs of learning to classify (default: until validation stalls)", low=1)
    epochs: int = flag(None, "epochs of REINFORCE (default: until validation stalls)", low=1)
    batch_size: int = flag(32, "texts for each update", low=1)

    seed: int = flag(0, "of the weights and the episodes", low=0, high=2**32, group="running")
    device: str = flag("auto", "where to compute", choices=("auto", "cpu", "cuda", "mps"))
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

    def __post_init__(self) -> None:
        check_settings(self)

    def resolved(self, own_rows: bool = False) -> "Config":
        """A copy in which each None or "auto" has become the default for this data, extractor and machine."""
        return with_defaults(replace(self, dataset="rows") if own_rows and self.dataset == "toy" else self)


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
    progress: Tensor  # (b, 3) chunks up to and with this one, chunks after it, and reads so far, as log(1 + n)
    legal: Tensor  # (b, C + 1) the actions allowed: a column for each chunk, and a last one for stopping
    places: Tensor  # (b, C, P) where each chunk lies. Moving forward, that is its distance from here, one-hot.
    hints: Tensor  # (b, 0) nothing, unless an environment of your own tells the agent more


class Environment:
    """A batch of texts, read side by side. Rewards need the labels, so they come later (part 5)."""

    hint_width = 0

    def __init__(self, config: Config) -> None:
        self.config = config.resolved()
        self.place_width = config.max_skip + 1 if config.moves == "forward" else 6  # see the two kinds of moves below

    def reset(self, texts: list[Tensor]) -> Observation:
        """Starts an episode on each text. Nothing has been read yet."""
        device = self.config.device
        self.tokens, self.lengths = split_into_chunks(texts, self.config.chunk_size, device)
        self.count = (self.lengths > 0).sum(1).clamp(min=1)  # (B,) an empty text has one empty chunk
        self.visits = torch.zeros_like(self.lengths)  # (B, C) how often each chunk was read
        self.chunks = torch.arange(self.lengths.shape[1], device=device)  # (C,) 0, 1, 2, ...
        rows = torch.arange(len(texts), device=device)
        nowhere = torch.full_like(rows, -1)
        self.seen = self.observe(0, rows, nowhere)
        return self.seen

    def step(self, actions: Tensor) -> Observation:
        """Takes one action for each unfinished episode. Those that stop leave the batch."""
        allowed = pick(self.seen.legal, actions)
        require(allowed.all(), "an illegal action: see Observation.legal")
        moving = actions != STOP
        rows = self.seen.rows[moving]
        position = actions[moving]
        self.visits[rows, position] += 1
        self.seen = self.observe(self.seen.step + 1, rows, position)
        return self.seen

    def observe(self, step: int, rows: Tensor, position: Tensor) -> Observation:
        """What those episodes see there. A subclass may change its `legal`, `places` and `hints`."""
        started = step > 0  # before the first move there is nothing to see, and no stopping
        moves = self._forward_moves if self.config.moves == "forward" else self._free_moves
        reachable, features = moves(rows, position)
        in_text = self.chunks < self.count[rows, None]  # (b, C) false on padding
        behind = position + 1
        ahead = self.count[rows] - behind
        read = torch.full_like(position, step)
        return Observation(
            step=step,
            rows=rows,
            position=position,
            tokens=self.tokens[rows, position] * started,
            lengths=self.lengths[rows, position] * started,
            progress=torch.stack([behind, ahead, read], 1).log1p(),
            legal=F.pad(reachable & in_text, (0, 1), value=started),
            places=torch.stack(features, 2).float(),
            hints=torch.zeros(len(rows), self.hint_width, device=rows.device),
        )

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
        """Our addition, `--moves any`: every unread chunk is in reach. A first-time reader may pass over it."""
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


def split_into_chunks(texts: list[Tensor], size: int, device: str) -> tuple[Tensor, Tensor]:
    """Token ids (B, C, L), padded, and how many of each chunk's tokens are real (B, C)."""
    tokens = pad_sequence(texts, batch_first=True)
    longest = tokens.shape[1]
    count = max(1, math.ceil(longest / size))
    padding = count * size - longest
    tokens = F.pad(tokens, (0, padding))
    tokens = tokens.view(len(texts), count, size)
    ends = torch.tensor([len(text) for text in texts])  # (B,)
    starts = size * torch.arange(count)  # (C,)
    lengths = (ends[:, None] - starts).clamp(0, size)
    return tokens.to(device), lengths.to(device)


def pick(table: Tensor, columns: Tensor) -> Tensor:
    """table[i, columns[i]] for each row i. In a table of actions, STOP (-1) picks the last column."""
    rows = torch.arange(len(table), device=table.device)
    return table[rows, columns]


# ---- 3. The agent: a memory (4.6) and three policies (4.2, 4.7) --------------------------------------------------

NEVER = -1e9  # the logit of an illegal action: probability 0, without the NaNs that -inf breeds


class Agent(nn.Module):
    """The whole network. `extractor` turns a chunk into a vector (part 7). `labels` names the possible answers."""

    def __init__(self, extractor: Any, memory: Any, labels: list[str], config: Config, environment: Any = None) -> None:
        super().__init__()
        self.extractor = extractor
        self.memory = memory
        self.labels = labels
        self.config = config.resolved()
        self.environment = environment or Environment  # the class, of which each rollout makes a new one
        world = self.environment(self.config)
        self.state_width = memory.width + 4 + world.hint_width  # the summary, 3 of progress, the doubt, any hints
        self.stop_policy = mlp(self.state_width, 2)  # continue, stop
        self.next_policy = mlp(self.state_width, world.place_width)
        self.classifier_policy = mlp(memory.width, len(labels))  # the thesis's name for the classifier
        self.policy_flops = matrix_flops(self.stop_policy, self.next_policy, self.classifier_policy)
        # Lean to continue, and by one chunk, so that early episodes see what that is worth. See also start_policies.
        # Under R2, reading on is the whole lesson, so there the agent leans towards stopping and must find it out.
        self.stop_policy[-1].bias.data[0] = 1.0 if config.reward == "r1" else -1.0
        if config.moves == "forward":
            self.next_policy[-1].bias.data[1] = 2.0
        self.stakes = 1.0  # how much there is to gain by exploring, from 0 to 1: see start_policies
        self.curve: list[dict[str, Any]] = []  # validation figures, all through training
        self.trained_on: set[int] = set()  # digests of the training texts, so that no test uses them
        self.columns: dict[str, str] = {}  # where a file had its texts and labels

    def read(self, seen: Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Takes in a chunk. Gives the state (b, S), the labels' logits (b, K) and the memory's new past."""
        vectors = self.extract(seen)  # (b, D)
        summary, present = self.memory(vectors, past)  # (b, H)
        logits = self.classifier_policy(summary)
        # Detached, or the policy gradient would bend the classifier into a signal to stop.
        beliefs = logits.detach().softmax(1)
        confidence = beliefs.amax(1, keepdim=True)
        doubt = (1.01 - confidence).log()  # on a log scale, where 90% and 99% are far apart
        state = torch.cat([summary, seen.progress, doubt, seen.hints], 1)
        return state, logits, present

    def policy(self, state: Tensor, seen: Observation) -> Tensor:
        """log π(action | state) for every action, (b, C + 1). A forced action gets log 1 = 0."""
        can_read = seen.legal[:, :STOP]  # (b, C)
        can_stop = seen.legal[:, STOP]  # (b,)
        # Whether to go on.
        allowed = torch.stack([can_read.any(1), can_stop], 1)
        whether = self.stop_policy(state)  # (b, 2)
        whether = whether.masked_fill(~allowed, NEVER)
        go, stop = whether.log_softmax(1).split(1, 1)  # (b, 1) each
        # Where to. The next policy says what kind of place it wants, and each chunk is scored against that.
        # Moving forward, a place is a one-hot distance, so this is just one logit for each distance.
        wanted = self.next_policy(state)  # (b, P)
        near = can_read.any(0)  # (C,) only these are scored, or a long text's gradients would fill the RAM
        scores = (seen.places[:, near] * wanted[:, None]).sum(2)
        scores = scores.masked_fill(~can_read[:, near], NEVER)
        where = state.new_full(can_read.shape, NEVER)  # (b, C)
        where[:, near] = scores.log_softmax(1)
        # π(chunk) = π_stop(continue) · π_next(chunk), and π(STOP) = π_stop(stop)
        return torch.cat([go + where, stop], 1)

    def extract(self, seen: Observation) -> Tensor:
        """The extractor's vector for each chunk. Neighbouring episodes that are on the same chunk share the work."""
        tokens, lengths = seen.tokens, seen.lengths
        differs = (tokens[1:] != tokens[:-1]).any(1) | (lengths[1:] != lengths[:-1])
        new = F.pad(differs, (1, 0), value=True)  # (b,) false where a row repeats the one above it
        vectors = self.extractor(tokens[new], lengths[new])
        return vectors.index_select(0, new.cumsum(0) - 1)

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
        hidden = nn.Linear(width, 64)
        nn.init.kaiming_normal_(hidden.weight)  # torch's default would shrink the signal at every layer
        layers += [hidden, nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(64, outputs))


# ---- 4. One rollout (figure 4.1) ---------------------------------------------------------------------------------

Chooser = Callable[[Tensor, Observation], Tensor]  # from log π (b, C + 1) to an action for each episode (b,)


def sample(policy: Tensor, seen: Observation) -> Tensor:
    """Draws an action from the policy. The agent learns only about what it sometimes tries."""
    column = sample_columns(policy)
    return torch.where(column == policy.shape[1] - 1, STOP, column)  # the last column is for stopping


def sample_columns(logits: Tensor) -> Tensor:
    """A column for each row, as often as softmax(logits) says: the largest logit after adding Gumbel noise."""
    # torch's multinomial can pick an entry of probability 0 on Apple GPUs. Bounded noise can't lift a NEVER.
    uniform = torch.rand_like(logits).clamp(1e-20, 1 - 1e-7)
    noise = -(-uniform.log()).log()
    return (logits + noise).argmax(1)


def most_likely(policy: Tensor, seen: Observation) -> Tensor:
    """Stops if that is likelier than going on, and else goes to the likeliest chunk."""
    return torch.where(policy[:, STOP].exp() > 0.5, STOP, policy[:, :STOP].argmax(1))


def rollout(agent: Agent, texts: list[Tensor], choose: Chooser = sample) -> "Episodes":
    """Plays one episode on each text. A step reads a chunk, then stops or moves."""
    environment = agent.environment(agent.config)
    seen = environment.reset(texts)
    # Where to start is chosen from a blank state. Moving forward, only chunk 0 is legal.
    blank = F.pad(seen.hints, (agent.state_width - environment.hint_width, 0))
    opening = act(agent, blank, seen, choose)
    require((opening["actions"] != STOP).all(), "an episode must read a chunk before it stops")
    seen = environment.step(opening["actions"])
    past = None
    steps = []
    while len(seen.rows) > 0:
        state, logits, past = agent.read(seen, past)
        step = act(agent, state, seen, choose)
        steps.append(step | dict(logits=logits, flops=agent.flops(seen.lengths, seen.step)))
        past = past[step["actions"] != STOP]  # an episode that stops leaves the batch, and so does its memory
        seen = environment.step(step["actions"])
    return tabulate(agent, opening, steps)


def act(agent: Agent, state: Tensor, seen: Observation, choose: Chooser) -> dict[str, Tensor]:
    """Chooses an action for each unfinished episode, and notes what `Episodes` will need of this step."""
    policy = agent.policy(state, seen)  # (b, C + 1)
    actions = choose(policy, seen)
    possible = policy[:, seen.legal.any(0)]
    return dict(
        rows=seen.rows,
        actions=actions,
        path=seen.position,
        states=state,
        legal=seen.legal,
        log_probs=pick(policy, actions),
        entropies=-(possible.exp() * possible).sum(1),  # −Σ π·log π, which is 0 for a policy that is sure
        stops=policy[:, STOP].exp(),
        rereads=pick(policy, seen.position).exp(),
    )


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

    def cross_entropy(self, labels: Tensor, temperature: float = 1.0) -> Tensor:  # (B, T) −log p(label) after each step
        log_p = (self.logits / temperature).log_softmax(2).mT  # (B, K, T)
        return -pick(log_p, labels)

    def mean_error(self, labels: Tensor, temperature: float = 1.0) -> Tensor:  # (B,) half its mean, half its last value
        weights = (self.mask / self.mask.sum(1, keepdim=True) + self.last) / 2  # or a late verdict would hardly count
        return (weights * self.cross_entropy(labels, temperature)).sum(1)


def tabulate(agent: Agent, opening: dict[str, Tensor], steps: list[dict[str, Tensor]]) -> Episodes:
    """Bookkeeping: turns the list of steps, each with fewer episodes than the last, into tables of B rows."""
    rows = torch.cat([step["rows"] for step in steps])
    columns = torch.cat([torch.full_like(step["rows"], t) for t, step in enumerate(steps)])
    tables = {}
    for name in steps[0].keys() - {"rows", "actions"}:
        values = torch.cat([step[name] for step in steps])
        shape = len(opening["rows"]), len(steps), *values.shape[1:]
        tables[name] = values.new_full(shape, STOP if name == "path" else 0)  # (B, T, ...)
        tables[name][rows, columns] = values
    last_step = (tables["path"] != STOP).sum(1) - 1
    episodes = Episodes(answers=pick(tables["logits"], last_step).argmax(1), **tables)
    # The opening move counts as part of the first step. Where it was forced, it needed no arithmetic.
    episodes.log_probs[:, 0] += opening["log_probs"]
    episodes.entropies[:, 0] += opening["entropies"]
    episodes.flops[:, 0] += matrix_flops(agent.next_policy) * (opening["legal"].sum(1) > 1)
    episodes.cost = episodes.flops / agent.flops(torch.tensor(agent.config.chunk_size), 1).item()  # in full chunks
    return episodes


# ---- 5. Rewards (4.4), returns, and REINFORCE (algorithm 3) ------------------------------------------------------

EPISODES = 4  # episodes for each training text, so that each has three others to be compared with
REREAD_WEIGHT = 0.3  # of the penalty on rereads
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
    return gamma ** torch.arange(rewards.shape[1], device=rewards.device)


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
    reward: Callable[[Episodes, Tensor], Tensor] | None = None,  # yours, in place of R1 or R2 and the reread penalty
) -> Verdict:
    """The whole algorithm on one batch: play, reward, weigh.

    With the baseline and γ = 1, only the total of an episode's rewards counts, not the steps at which they come.
    """
    config = agent.config
    episodes = rollout(agent, texts, sample if agent.training else most_likely)  # only training explores
    if agent.training and config.reward == "r2":
        sample_answers(episodes)
    if reward:
        rewards = reward(episodes, labels).detach()
    elif config.reward == "r1":
        rewards = reward_r1(episodes, labels, config.alpha)
    else:
        rewards = reward_r2(episodes, labels)
    baseline = baseline_for(agent, texts, rewards)
    policy_loss = reinforce_loss(episodes.log_probs, rewards, config.gamma, baseline)

    # The reward had no gradient, so the classifier gets its own loss. After a warm start it is frozen, and ignores it.
    errors = discounts(rewards, config.gamma) * episodes.cross_entropy(labels)
    classifier_loss = errors[episodes.last].mean()

    # A policy that is sure too soon never tries the jump that would have paid.
    entropy = episodes.entropies.sum(1).mean()
    bonus = config.entropy * agent.stakes * (1 - done) * entropy

    loss = policy_loss + classifier_loss - bonus
    returns = discounted_returns(rewards, config.gamma)[:, 0]
    if not reward:
        penalty = reread_penalty(episodes)
        loss = loss + penalty.mean()
        returns = returns - penalty.detach()  # or the weights that are kept may be ones that still reread
    return loss, returns, episodes


def sample_answers(episodes: Episodes) -> None:
    """R2's ±1 has no gradient, so there the answer is an action too (4.3): drawn, and its log π counted."""
    classifier = episodes.logits[episodes.last].log_softmax(1)  # (B, K)
    episodes.answers = sample_columns(classifier)
    log_prob = pick(classifier, episodes.answers)  # (B,)
    episodes.log_probs = episodes.log_probs + log_prob[:, None] * episodes.last


def reread_penalty(episodes: Episodes) -> Tensor:
    """(B,) A reread shows nothing new, but it can make the classifier surer, and then the rewards alone pay for it."""
    errors = -(1 - episodes.rereads).clamp(min=1e-7).log()  # (B, T) −log π(no reread)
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

RATE = 1e-3
WORD_RATE = 3e-2  # a word is in few batches, so its embedding needs long steps
EXPLORING = 600  # updates over which the entropy bonus fades; half as many where little is at stake
SLOWING = 3000  # updates over which the rates fall to a tenth
PATIENCE = 300  # updates without a gain on validation, after which a stage ends
GAIN = 0.002  # the least rise in the return that counts as one
FEWEST_UPDATES = 100  # of a flawless reader. Trained on, it forgets what it has no use for, such as a clue to a jump.
MOST_UPDATES = 20_000
TEMPERATURES = [2 ** (k / 4) for k in range(-4, 17)]  # from a half to 16


def train_reader(reader: Agent, data: Data) -> History:
    """Stage 1: the extractor, the memory and the classifier learn to classify."""
    data, _ = share_out(data)
    rates = dict.fromkeys([reader.extractor, reader.memory, reader.classifier_policy], RATE)
    rates |= {part: WORD_RATE for part in reader.extractor.children() if isinstance(part, nn.Embedding)}
    history = fit(reader, data, reader_objective, rates, reader.config.reader_epochs, "reader")
    # Dividing the logits by a temperature changes no answer, and makes "90% sure" right nine times in ten.
    with seeded(reader.config):
        temperature = validate(reader, data["validation"], reader_objective, 1.0)["temperature"]
    for weights in reader.classifier_policy[-1].parameters():
        weights.data /= temperature
    start_policies(reader, data["validation"])
    return history


def train_agent(agent: Agent, data: Data, objective: Objective | None = None) -> History:
    """Stage 2: the policies learn, by REINFORCE, where to read and when to stop."""
    rates: Rates = {agent: RATE}  # from a cold start everything learns now, from every text
    if not agent.config.cold_start:
        rates = {agent.stop_policy: RATE, agent.next_policy: RATE}
        _, data = share_out(data)
        if len(data["train"]) < 5 * 2000:  # 5 passes over 2,000 texts: a policy would memorise fewer by their summaries
            for weights in agent.stop_policy[0].weight, agent.next_policy[0].weight:
                weights.register_hook((weights != 0).mul)  # no gradient where start_policies left a 0, so it stays 0
    return fit(agent, data, objective or agent_objective, rates, agent.config.epochs, "agent", EPISODES)


def share_out(data: Data) -> tuple[Data, Data]:
    """The reader's texts and the policies', which get a fifth of each label's, or about 4,000 if that is fewer.

    A reader is sure of its own training texts after one chunk, so on those the policies would learn to stop there.
    """
    every = max(5, len(data["train"]) // 4000)
    counts = Counter(example.label for example in data["train"])
    # A rare label is repeated, in validation too, or it would never be named.
    copies = {label: min(10, math.isqrt(max(counts.values()) // count)) for label, count in counts.items()}
    validation = [example for example in data.get("validation", []) for _ in range(copies.get(example.label, 1))]
    turns: Counter[int] = Counter()  # the different texts of each label so far
    is_spare: dict[bytes, bool] = {}
    lessons: list[Example] = []
    spare: list[Example] = []
    for example in data["train"]:
        text = example.tokens.numpy().tobytes()
        if text not in is_spare:  # a repeat goes where the first one went
            turns[example.label] += 1
            is_spare[text] = turns[example.label] % every == 0
        (spare if is_spare[text] else lessons).extend([example] * copies[example.label])
    # The policies have few texts, so their epoch is five passes. A handful of texts has none to spare.
    return dict(train=lessons, validation=validation), dict(train=5 * spare or lessons, validation=validation)


@torch.no_grad()  # these are starting weights, and nothing is learned
def start_policies(reader: Agent, examples: list[Example]) -> None:
    """Fits the untrained policies to what this reader will show them, on `examples` that it hasn't learned from."""
    stop, where = reader.stop_policy, reader.next_policy
    width = reader.memory.width  # a state is the summary, then 3 of progress, then the doubt
    ahead, doubt = width + 1, width + 3  # the columns of the chunks left, and of the doubt
    some = random.Random(0).sample(examples, min(256, len(examples)))
    wholes = evaluate(reader, some, [whole_path(example.tokens, reader.config) for example in some])
    gain = fmean(math.log(whole.confidences[-1] / whole.confidences[0]) for whole in wholes)  # from reading on, in nats
    reader.stakes = min(1, (max(0, gain) / 0.25) ** 2)  # where one chunk says nearly all, exploring finds only quirks
    summaries = rollout(reader, [e.tokens[: reader.config.chunk_size] for e in some], most_likely).states[:, 0, :width]
    # Where to go may depend on a clue that the classifier had no use for, so faint summaries get large weights.
    magnifying = 0.08 / max(0.003, summaries.std(0, False).mean().item()) if reader.stakes > 0.5 else 0
    with seeded(reader.config):
        on_summary = where[0].weight[:, :width].normal_(std=magnifying)
        where[0].bias[:] = -on_summary @ summaries.mean(0)  # so that the average summary counts as 0
        # When to stop depends mostly on the doubt, which would drown among the summary's numbers.
        stop[0].weight.normal_(std=0.3)
        stop[0].weight[:, :width] = 0
        on_doubt = stop[0].weight[:, doubt].normal_(std=3)
        stop[0].bias[:] = on_doubt  # so that each unit, w·(doubt + 1), bends at 64% sure
    if reader.config.moves == "forward":  # "Stop at the last chunk" is learned first, and would spread to every chunk.
        stop[0].weight[:8] = 0  # So eight units take that lesson alone:
        stop[0].bias[:8] = 20  # they fire strongly,
        stop[0].weight[:8, ahead] = -40  # unless there is a chunk ahead.
    stop[-1].weight[:] = where[-1].weight[:] = 0  # so that at first only the leaning decides
    chunks = fmean(len(whole.path) for whole in wholes)  # under R1, lean to read about that many
    stop[-1].bias[0] = math.log1p(chunks) if reader.config.reward == "r1" else -1.0


def fit(
    agent: Agent, data: Data, objective: Objective, rates: Rates, epochs: int | None, stage: str, repeats: int = 0
) -> History:
    """Trains for `epochs` or, given None, until validation stalls. Keeps the weights with the best return there."""
    repeats = repeats or (EPISODES if objective is agent_objective else 1)  # episodes for each training text
    epoch_length = math.ceil(len(data["train"]) / agent.config.batch_size)  # in updates
    exploring = EXPLORING if agent.stakes > 0.5 else EXPLORING // 2
    planned = epochs * epoch_length if epochs else exploring
    reader_points = 1 if epochs else 5  # a reader is slow to validate, and a student wants the agent's curve
    points = reader_points if objective is reader_objective else 20  # validations in the planned updates
    rate_of = {weights: rate for part, rate in rates.items() for weights in part.parameters()}  # a later rate holds
    groups = [dict(params=[p for p in rate_of if rate_of[p] == rate], lr=rate) for rate in sorted({*rates.values()})]
    optimizer = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, planned if epochs else SLOWING)
    history = []
    curve: list[dict[str, Any]] = []
    best_weights: dict[str, Tensor] = {}
    updates = 0

    def measure() -> dict[str, float]:
        figures = validate(agent, data["validation"], objective, min(1, updates / planned))
        if all(figures["return"] >= point["return"] for point in curve[1:]):  # curve[0], before training, is no rival
            best_weights.update({name: p.data.clone() for name, p in agent.named_parameters() if p.requires_grad})
        point = {name: figures[name] for name in ("return", "accuracy", "chunks", "entropy")}
        curve.append(dict(stage=stage, update=updates) | point)
        bar.set_postfix_str("return {return:.3f}, {accuracy:.1%} at {chunks:.2f} chunks".format(**point), False)
        agent.train()
        for part in agent.children():  # only what learns has dropout: fresh noise would make a reread pay
            part.train(part in rates or any(weights in rate_of for weights in part.parameters()))
        return figures

    with seeded(agent.config), progress_bar(desc=stage, total=planned if epochs else None) as bar:
        figures = measure()
        for epoch in itertools.count(1):
            records = []
            for texts, labels in batches(data["train"], agent.config, repeats):
                loss, returns, episodes = objective(agent, texts, labels, min(1, updates / planned))
                update(optimizer, loss)
                schedule.step()
                updates += 1
                bar.update()
                records.append((episodes.answers, labels, episodes.mask.sum(1), returns.detach()))
                if updates - curve[-1]["update"] >= max(planned, updates) // points:
                    figures = measure()
            if curve[-1]["update"] < updates:
                figures = measure()
            train = summarise(records)
            history.append(dict(stage=stage, epoch=epoch, train=train, validation={k: figures[k] for k in train}))
            if epoch == epochs or not epochs and has_stalled(curve, max(PATIENCE, epoch_length), planned):
                break
    agent.eval().load_state_dict(best_weights, strict=False)
    agent.curve = agent.curve + curve
    return history


def has_stalled(curve: list[dict[str, Any]], patience: int, planned: int) -> bool:
    """Whether the last `patience` updates have gained nothing. Policies get the `planned` ones, to explore in."""
    now = curve[-1]["update"]
    earlier = [point["return"] for point in curve[1:] if point["update"] <= now - patience]
    best = max(point["return"] for point in curve[1:])
    exploring = curve[0]["entropy"] > 0 and now < planned
    flawless = curve[0]["stage"] == "reader" and curve[-1]["accuracy"] == 1 and now >= FEWEST_UPDATES
    return flawless or now >= MOST_UPDATES or (not exploring and best < max(earlier, default=-math.inf) + GAIN)


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step down the loss's gradient, which is clipped so that no freak batch can undo the training."""
    optimizer.zero_grad()
    weights = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    loss.backward(inputs=weights)
    nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()


@torch.no_grad()  # validation must teach nothing
def validate(agent: Agent, examples: list[Example], objective: Objective, done: float) -> dict[str, float]:
    agent.eval()
    records = []
    entropy = 0.0
    errors = torch.zeros(len(TEMPERATURES))  # a reader's, at each temperature
    for texts, labels in batches(examples, replace(agent.config, batch_size=256)):
        _, returns, episodes = objective(agent, texts, labels, done)
        records.append((episodes.answers, labels, episodes.mask.sum(1), returns.detach()))
        entropy += episodes.entropies.sum().item()
        if objective is reader_objective:
            errors += torch.stack([episodes.mean_error(labels, t).sum() for t in TEMPERATURES]).cpu()
    figures = summarise(records) | dict(entropy=entropy / len(examples))
    if objective is reader_objective:  # its plain cross-entropy rises from overconfidence while it is still improving
        figures |= {"return": -errors.min().item() / len(examples), "temperature": TEMPERATURES[int(errors.argmin())]}
    return figures


def summarise(records: list[tuple[Tensor, Tensor, Tensor, Tensor]]) -> dict[str, float]:
    answers, labels, chunks, returns = (torch.cat(column).tolist() for column in zip(*records))
    return metrics(answers, labels) | {"chunks": fmean(chunks), "return": fmean(returns)}


def batches(examples: list[Example], config: Config, repeats: int = 1) -> Iterator[tuple[Any, Tensor]]:
    """Shuffled batches of tokens and labels, of like length, with each text `repeats` times."""
    config = config.resolved()
    lengths = [len(example.tokens) * random.uniform(0.7, 1.3) for example in examples]
    groups = group_by_length(lengths, config.batch_size)
    for group in random.sample(groups, len(groups)):
        batch = [examples[i] for i in group for _ in range(repeats)]
        texts = [example.tokens for example in batch]
        yield texts, torch.tensor([example.label for example in batch], device=config.device)


def reader_objective(reader: Agent, texts: list[Tensor], labels: Tensor, done: float) -> Verdict:
    """Cross-entropy after every chunk of a path, since the agent may stop after any. The last has half the weight."""
    paths = [whole_path(text, reader.config) for text in texts]
    if reader.training and reader.config.moves == "any":  # an order that the reader knew best would draw the agent
        paths = [random.sample(path, len(path)) for path in paths]
    elif reader.training:  # half the texts are read whole, and half with gaps, as the agent may read them
        gapped = [[chunk for chunk in path if chunk == 0 or random.random() < 0.6] for path in paths]
        paths = [random.choice(pair) for pair in zip(paths, gapped)]
    episodes = follow(reader, texts, paths)
    losses = episodes.mean_error(labels)
    return losses.mean(), -losses, episodes


def whole_path(text: Tensor, config: Config) -> list[int]:
    """Every chunk of the text, in order."""
    return list(range(math.ceil(len(text) / config.chunk_size) or 1))


def follow(agent: Agent, texts: list[Tensor], paths: list[list[int]]) -> Episodes:
    """Reads the given chunks in the given order. The stop and next policies are not asked."""
    tokens, lengths = split_into_chunks(texts, agent.config.chunk_size, agent.config.device)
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
    logits = agent.classifier_policy(torch.stack(summaries, 1)) * mask[:, :, None]
    answers = pick(logits, mask.sum(1) - 1).argmax(1)
    return Episodes(path, logits, answers, torch.stack(flops, 1) * mask, stops=torch.zeros_like(path))


# ---- 7. Extractors (4.5) -----------------------------------------------------------------------------------------
# An extractor has a `width` D and three methods: tokenize(text) gives the token ids and where each
# starts in the text, forward(tokens, lengths) gives (b, D), and flops(lengths) gives (b,).
# FLOPs are those of the matrix products, two to a multiply-add. The thesis's table 5.2 counts one.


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
        words, starts = split_words(text)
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

    def __init__(self, config: Config, parts: tuple[Any, Any] | None = None) -> None:
        super().__init__()
        config = config.resolved()
        self.tokenizer, self.encoder = parts or load_encoder(config)
        self.precision = config.precision
        self.width = self.encoder.config.hidden_size
        self.mean = nn.Buffer(torch.zeros(self.width))
        self.std = nn.Buffer(torch.ones(self.width))
        self.fingerprint = ""  # of the weights, once they are frozen
        self.cache: Any = None  # in training, a dictionary from chunks to their vectors
        if not config.finetune:
            self.freeze()

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        [encoding] = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).encodings
        return encoding.ids, [start for start, _ in encoding.offsets]

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        chunks = [tuple(ids[:n]) for ids, n in zip(tokens.tolist(), lengths.tolist())]
        vectors = self.encode(chunks) if self.cache is None else self.look_up(chunks)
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

    def look_up(self, chunks: list[tuple[int, ...]]) -> Tensor:
        """A frozen encoder need see each chunk only once."""
        if new := [chunk for chunk in dict.fromkeys(chunks) if chunk not in self.cache]:
            self.cache.update(zip(new, self.encode(new).cpu()))
        return torch.stack([self.cache[chunk] for chunk in chunks])

    def encode(self, chunks: list[Any]) -> Tensor:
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


def matrix_flops(*modules: nn.Module) -> int:
    return sum(2 * p.numel() for module in modules for p in module.parameters() if p.dim() > 1)


# ---- 8. Evaluation, and the rules that the agent has to beat -----------------------------------------------------


class Outcome(NamedTuple):  # How one text was read. Each list has an entry for every step.
    path: list[int]
    guesses: list[int]  # the likeliest label after each step; the last is the answer
    confidences: list[float]
    stops: list[float]
    step_flops: list[int]
    flops: int  # their sum


@torch.no_grad()  # nothing is learned here
def evaluate(agent: Agent, examples: list[Example], paths: list[list[int]] | None = None) -> list[Outcome]:
    """Reads each text: by the agent's most likely actions or, if they are given, along `paths`."""
    agent.eval()
    outcomes = {}
    for group in progress_bar(group_by_length([len(example.tokens) for example in examples], 256), "reading"):
        texts = [examples[i].tokens for i in group]
        episodes = follow(agent, texts, [paths[i] for i in group]) if paths else rollout(agent, texts, most_likely)
        confidences, guesses = episodes.logits.softmax(2).max(2)
        tables = episodes.path, guesses, confidences, episodes.stops, episodes.flops
        for i, steps, *rows in zip(group, episodes.mask.sum(1).tolist(), *(table.tolist() for table in tables)):
            path, guessed, sureness, stops, flops = (row[:steps] for row in rows)
            outcomes[i] = Outcome(path, guessed, sureness, stops, flops, sum(flops))
    return [outcomes[i] for i in range(len(examples))]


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


def score(outcomes: list[Outcome], examples: list[Example], names: list[str] | None = None) -> dict[str, Any]:
    """The metrics, the accuracy's standard error, a text's mean chunks and FLOPs and, by `names`, each recall."""
    answers = [outcome.guesses[-1] for outcome in outcomes]
    labels = [example.label for example in examples]
    figures: dict[str, Any] = metrics(answers, labels)
    figures["standard_error"] = math.sqrt(figures["accuracy"] * (1 - figures["accuracy"]) / len(examples))
    figures["chunks"] = fmean(len(outcome.path) for outcome in outcomes)
    figures["flops"] = fmean(outcome.flops for outcome in outcomes)
    if names:
        found = Counter(label for answer, label in zip(answers, labels) if answer == label)
        figures["recalls"] = {names[label]: found[label] / count for label, count in sorted(Counter(labels).items())}
    return figures


def compare(agent: Agent, reader: Agent, examples: list[Example]) -> dict[str, Any]:
    """Tests the agent, and rules that get as many FLOPs. They use the reader, which REINFORCE hasn't touched."""
    outcomes = evaluate(agent, examples)
    figures = score(outcomes, examples, agent.labels)
    flops = figures["flops"]
    paths = [outcome.path for outcome in outcomes]
    wholes = [whole_path(example.tokens, agent.config) for example in examples]
    in_order = evaluate(reader, examples, wholes)
    baselines = {
        "first": fixed_schedule(reader, examples, in_order, flops, spread=False),
        "spread": fixed_schedule(reader, examples, in_order, flops, spread=True),
        "confidence": until_sure(in_order, examples, flops=flops),
        "replay": score(evaluate(reader, examples, paths), examples)["accuracy"],
    }
    if agent.config.moves == "any":
        rng = random.Random(agent.config.seed)
        shuffled = [rng.sample(whole, len(whole)) for whole in wholes]
        for name, orders in dict(shuffled=shuffled, backwards=[whole[::-1] for whole in wholes]).items():
            baselines[name] = until_sure(evaluate(reader, examples, orders), examples, flops=flops)
    figures["behaviour"] = behaviour(paths, wholes)
    majority = max(Counter(example.label for example in examples).values()) / len(examples)
    return dict(agent=figures, whole=score(in_order, examples), baselines=baselines, majority=majority)


def until_sure(outcomes: list[Outcome], examples: list[Example], chunks: float = 0, flops: float = 0) -> float:
    """The accuracy of "read on until sure", with "sure" set so as to use `chunks`, or `flops`, on average."""
    budget = (flops or chunks) * len(examples)
    right = 0  # texts that are right after their first chunk
    further = []  # for each further read: the best confidence before it, its cost, and the right answers that it adds
    for outcome, example in zip(outcomes, examples):
        hits = [guess == example.label for guess in outcome.guesses]
        best = list(itertools.accumulate(outcome.confidences, max))
        costs = outcome.step_flops if flops else [1] * len(hits)
        right += hits[0]
        budget -= costs[0]
        for t in range(len(hits) - 1):
            further.append((best[t], costs[t + 1], hits[t + 1] - hits[t]))
    further.sort(key=lambda read: read[0])  # a rising threshold allows the reads in this order
    for _, cost, gain in further:
        right += gain if budget >= cost / 2 else 0
        budget -= cost
    return right / len(examples)


def fixed_schedule(reader: Agent, examples: list[Example], wholes: list[Outcome], flops: float, spread: bool) -> float:
    """The accuracy of k chunks a text, the first or evenly spread, interpolated to `flops`."""
    counts = [len(whole.path) for whole in wholes]

    def paths(k: int) -> list[list[int]]:
        return [[i * max(n, k) // k if spread else i for i in range(min(k, n))] for n in counts]

    k = 1  # the most that `flops` can pay for
    while k < max(counts) and fmean(sum(w.step_flops[c] for c in p) for w, p in zip(wholes, paths(k + 1))) < flops:
        k += 1
    low = score(evaluate(reader, examples, paths(k)), examples)
    high = score(evaluate(reader, examples, paths(k + 1)), examples)
    share = max(0, flops - low["flops"]) / (high["flops"] - low["flops"] or math.inf)
    return low["accuracy"] + share * (high["accuracy"] - low["accuracy"])


# ---- 9. The method ends here. Next, its texts: the toy, the two datasets, and their tokens -----------------------

Rows = list[tuple[str, str]]  # a text and its label
BENCHMARKS = {"imdb": "stanfordnlp/imdb", "agnews": "fancyzhx/ag_news"}
MAX_TOKENS = 100_000  # in a text that is read whole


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


def load_data(config: Config, rows: Any = None, notes: Any = None) -> tuple[dict[str, Rows], list[str], dict[str, int]]:
    """Each split's rows, the labels, and how many rows each split could have had. `rows` stand in for a file."""
    config = config.resolved(own_rows=rows is not None)
    notes = {} if notes is None else notes  # it gets a file's `columns`, `trained_on`, and the test's `left_out`
    if config.dataset in ("toy", *BENCHMARKS):
        require(rows is None and not config.test_file, f"rows and --test-file don't apply to {config.dataset}")
        splits = load_benchmark(config.dataset, config.data_dir)
    else:
        with extras("texts of your own") as files:
            splits, notes["columns"] = files.training_splits(asdict(config), rows, tidy, digest)
    labels = sorted({label for split in splits.values() for _, label in split})
    available = {split: len(splits[split]) for split in splits}
    size: Any = {name: None if value == "all" else value for name, value in asdict(config).items()}  # [:None] is all
    pool = splits["train"]
    splits["train"] = pool[: size["train_size"]]
    if config.finetune_size:
        available["finetune"] = len(pool) - len(splits["train"])
        require(available["finetune"], f"--finetune-size needs texts to spare: give a --train-size under {len(pool):,}")
        splits["finetune"] = pool[len(splits["train"]) :][: size["finetune_size"]]
    splits["validation"] = splits["validation"][: min(2000, max(200, len(splits["train"]) // 5))]
    notes["trained_on"] = {digest(text) for split in splits.keys() - {"test"} for text, _ in splits[split]}
    if config.test_file:
        with extras("--test-file") as files:
            splits["test"], notes["left_out"] = files.rows_to_test(asdict(config), labels, tidy, digest, **notes)
        available["test"] = len(splits["test"])
    splits["test"] = splits["test"][: size["test_size"]]
    return splits, labels, available


def load_benchmark(name: str, folder: str) -> dict[str, Rows]:
    if name == "toy":
        return {"train": toy(20_000), "validation": toy(1000, seed=1), "test": toy(5000, seed=2)}
    import datasets  # slow to import, and the toy doesn't need it

    datasets.disable_progress_bars()
    source = Path(os.path.expanduser(folder), name) if folder else BENCHMARKS[name]
    with refusing(f"can't load {source}", "point --data-dir at a copy, or try --dataset toy", Exception):
        loaded = datasets.load_dataset(str(source.resolve(True)) if isinstance(source, Path) else source)
        names = loaded["train"].features["label"].names
        named = [[(r["text"], names[r["label"]]) for r in loaded[s].to_list()] for s in ("train", "test")]
    # In the order of their digests, which is as good as a shuffle, and the same in every copy of the dataset.
    train, test = (sorted((digest(text), text, label) for text, label in rows) for rows in named)
    tested = {key for key, *_ in test}
    pool = [next(repeats)[1:] for key, repeats in itertools.groupby(train, lambda row: row[0]) if key not in tested]
    held_out = min(2000, len(pool) // 5)
    return {"train": pool[held_out:], "validation": pool[:held_out], "test": [row[1:] for row in test]}


def tidy(text: str) -> str:
    """With single spaces, one form for each accent, and no lone surrogate, which would crash a tokenizer."""
    encodable = text.encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", encodable).replace("<br />", " ").split())


def digest(text: str) -> int:
    """One number for all the texts that differ only in case, spacing or punctuation."""
    folded = tidy(text).casefold()
    marks = {ord(character): None for character in set(folded) if unicodedata.category(character)[0] in "PZ"}
    bare = folded.translate(marks) or tidy(text)
    return int.from_bytes(hashlib.sha256(bare.encode()).digest()[:7])


def to_examples(agent: Agent, rows: Rows) -> list[Example]:
    """Tokenises each row's text, and numbers its label."""
    limit = agent.config.max_tokens or MAX_TOKENS
    examples = []
    cut = 0
    for text, label in progress_bar(rows, "tokenising"):
        whole = tidy(text)
        text = whole[: 50 * limit]  # only the start is needed, and no real token is that long
        ids = agent.extractor.tokenize(text)[0]
        if len(ids) > limit or text != whole:
            require(agent.config.max_tokens, f"{text[:40]!r}... has over {limit:,} tokens: split it, or cut it")
            cut += 1
        examples.append(Example(text, torch.tensor(ids[:limit], dtype=torch.long), agent.labels.index(label)))
    if cut:
        say(f"{cut:,} of {len(examples):,} texts are cut at --max-tokens {limit}")
    return examples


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


def split_words(text: str) -> tuple[list[str], list[int]]:
    """The CNN's tokens, and where each starts."""
    classes = "".join(map(character_class, text))
    found = list(re.finditer(r"w[wmj]*(?:'w[wmj]*)?|cm*|em*(?:jem*)*|ff?", classes))
    text = text.replace("’", "'")
    return [text[word.start() : word.end()].lower() for word in found], [word.start() for word in found]


# ---- 10. A whole run, and its report -----------------------------------------------------------------------------

ENCODERS = {"distilbert": "distilbert/distilbert-base-uncased", "roberta": "FacebookAI/roberta-base"}
STAGE_2 = {"reward", "alpha", "gamma", "baseline", "entropy", "epochs", "batch_size", "seed", "out"}
FORMAT = 3  # of model.pt
RULES = dict(first="the first chunks", spread="evenly spaced chunks", confidence="in order, until sure")
RULES |= dict(shuffled="in random order, until sure", backwards="from the end, until sure")
RULES |= dict(replay="the agent's paths, read by stage 1's classifier")


def run(config: Config, rows: Any = None, objective: Any = None, *parts: Any, **named_parts: Any) -> dict[str, Any]:
    """Everything, in order, with any rows, objective or Experiment's parts of your own. Gives result.json's dict."""
    experiment = Experiment(config, rows, *parts, **named_parts)
    experiment.prepare()
    experiment.train_reader()
    experiment.train_agent(objective)
    with suppress(SkimError):  # if the disk is full, the report still comes, and the second try says so
        experiment.save()  # now, so that a kill in the test loses no training
    experiment.test()
    try:
        report(experiment.result, experiment.agent, experiment.data["test"])
    finally:  # even if nobody is reading the report
        experiment.save()
    print(f"Saved in {printable(str(experiment.folder))}")
    return experiment.result


class Experiment:
    """The steps of a run, to call in order. Making one loads the data and builds the untrained agent."""

    def __init__(
        self, config: Config, rows: Any = None, extractor: Any = None, memory: Any = None, environment: Any = None
    ) -> None:
        self.started = time.perf_counter()
        self.given = config
        config = self.config = config.resolved(own_rows=rows is not None)
        if config.finetune or config.extractor not in ("cnn", *ENCODERS) and extractor is None:
            extras("--finetune, or an encoder of your own,")  # to say now if it is missing
        notes: dict[str, Any] = dict(columns={})
        splits, labels, available = load_data(config, rows, notes)
        texts = [text for text, _ in splits["train"]]
        self.untrained = build_agent(texts, labels, config, extractor, memory, environment)
        self.untrained.trained_on, self.untrained.columns = notes.pop("trained_on"), notes["columns"]
        self.folder = claim_folder(config.out, config.dataset)
        self.is_saved = False
        self.data = {split: to_examples(self.untrained, splits[split]) for split in splits}
        counts = Counter(label for split in splits.values() for _, label in split)
        self.result: dict[str, Any] = dict(config=asdict(config), custom=custom_parts(self.untrained), left_out=0)
        self.result |= dict(labels=labels, label_counts={label: counts[label] for label in labels})
        self.result |= dict(sizes={split: len(splits[split]) for split in splits}, available=available)
        self.result |= notes | dict(history=[], seconds=dict(prepare=0, train=0, test=0))

    def prepare(self) -> None:
        extractor = self.untrained.extractor
        if getattr(extractor, "fingerprint", None) == "":  # a pretrained one that isn't frozen yet
            with extras("--finetune") as files:  # which keeps the result, so that a kill doesn't lose it
                files.finetune_once(self.untrained, self.data, finetune)
        if hasattr(extractor, "fingerprint"):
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
        self.result["curve"] = self.reader.curve + self.agent.curve if self.config.cold_start else self.agent.curve
        self._clock("train")

    def compare(self, split: str) -> dict[str, Any]:
        """The agent and the rules on any split. Choose settings on "validation", and test once."""
        return compare(self.agent, self.reader, self.data[split])

    def test(self) -> None:
        self.result |= self.compare("test")
        self._clock("test")

    def save(self) -> None:
        if not self.is_saved and (self.folder / "model.pt").exists():  # another run has got there meanwhile
            self.folder = claim_folder("", self.config.dataset)
        self.result["config"]["out"] = str(self.folder)
        save(self.agent, self.folder)
        self.is_saved = True
        write_whole(self.folder / "result.json", json.dumps(self.result, indent=1).encode(), "model.pt is saved")

    def branch(self, **settings: Any) -> "Experiment":
        """After train_reader: an experiment with this one's data and reader, and other settings for stage 2."""
        require(settings.keys() <= STAGE_2, f"a branch shares the reader, so it can change only {sorted(STAGE_2)}")
        require(not self.config.cold_start or "reward" not in settings, "a cold start's leaning is for one reward")
        other = copy.deepcopy(self, memo={id(part): part for part in (self.data, self.untrained.extractor)})
        other.given = replace(self.given, dataset=self.config.dataset, out=settings.pop("out", None), **settings)
        other.config = other.reader.config = other.untrained.config = other.given.resolved()
        other.folder, other.is_saved = claim_folder(other.config.out, other.config.dataset), False
        other.result = {name: value for name, value in other.result.items() if name not in ("agent", "baselines")}
        other.result["history"] = [epoch for epoch in self.result["history"] if epoch["stage"] == "reader"]
        other.result |= dict(config=asdict(other.config), custom=custom_parts(other.reader))
        other.started = time.perf_counter() - sum(other.result["seconds"].values())
        start_policies(other.reader, share_out(self.data)[0]["validation"])
        return other

    def _clock(self, stage: str) -> None:  # the time not yet counted goes to this stage
        self.result["seconds"][stage] += time.perf_counter() - self.started - sum(self.result["seconds"].values())


def build_agent(
    texts: Any, labels: Any, config: Config, extractor: Any = None, memory: Any = None, environment: Any = None
) -> Agent:
    """An untrained agent, with any parts of your own. The CNN knows the 20,000 commonest words of `texts`."""
    with seeded(config.resolved()):
        if extractor is None and config.extractor == "cnn":
            words = Counter(word for text in texts for word in split_words(tidy(text))[0])
            extractor = CNN([word for word, _ in words.most_common(20_000)])
        elif extractor is None:
            extractor = Pretrained(config)
        memory = Memory(extractor.width, config.memory) if memory is None else memory
        return Agent(extractor, memory, labels, config, environment).to(config.resolved().device)


def load_encoder(config: Config) -> tuple[Any, Any]:
    import transformers as hf  # slow to import, and the CNN doesn't need it

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    name = ENCODERS.get(config.extractor) or os.path.expanduser(config.extractor)
    remedy = "check its name and the network, or use cnn. For a saved run, --extractor gives its new place"
    with refusing(f"can't load the model {name}", remedy, Exception):  # kernels would be code fetched from the hub
        encoder, info = hf.AutoModel.from_pretrained(name, dtype="float32", output_loading_info=True, use_kernels=False)
        tokenizer = hf.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    encoder.pooler = None  # unused, and often random
    if find_spec("skim_extras") or config.chunk_size > 500:  # skim's own two need no other check
        with extras("so long a chunk") as files:
            files.check_encoder(tokenizer, encoder.eval(), info["missing_keys"], name, config.chunk_size)
    return tokenizer, encoder


def prepare_encoder(extractor: Pretrained, data: Data, config: Config) -> None:
    """Fills a frozen encoder's cache, and measures the mean and spread to standardise by."""
    extractor.cache = {}  # for this run only, unless skim_extras is there to keep it on disk
    if find_spec("skim_extras") and type(extractor).encode is Pretrained.encode:  # a subclass's vectors may differ
        with extras("the cache") as files:
            extractor.cache = files.Cache(extractor.tokenizer, extractor.encoder, extractor.fingerprint, SkimError)
    for split in [*sorted(data.keys() - {"finetune", "train"}), "train"]:  # what only fine-tuning sees needs no vectors
        chunks = [tuple(ids.tolist()) for example in data[split] for ids in example.tokens.split(config.chunk_size)]
        for start in progress_bar(range(0, len(chunks), 256), f"encoding {split}"):
            extractor.look_up(chunks[start : start + 256])
    specimens = extractor.look_up(chunks[:10_000])  # of the training texts, which came last
    extractor.mean.copy_(specimens.mean(0))
    extractor.std.copy_(specimens.std(0, False) + 1e-5)


def twin(agent: Agent) -> Agent:
    """A copy of the agent to train apart. A pretrained extractor is not copied: the two share it."""
    shared = [agent.extractor] if hasattr(agent.extractor, "fingerprint") else []
    return copy.deepcopy(agent, memo={id(part): part for part in shared})


def custom_parts(agent: Agent) -> dict[str, str]:
    """The class of each part that the settings wouldn't build. Classes go by name, which outlives a reload."""
    usual = dict(extractor=CNN if agent.config.extractor == "cnn" else Pretrained, memory=Memory)
    kinds = dict(extractor=type(agent.extractor), memory=type(agent.memory), environment=agent.environment)
    return {part: kind.__name__ for part, kind in kinds.items() if repr(kind) != repr(usual.get(part, Environment))}


def save(agent: Agent, folder: str | Path) -> None:
    """Writes model.pt. It names a frozen encoder, and holds a fine-tuned one with its settings and tokenizer."""
    extractor = agent.extractor
    saved: dict[str, Any] = dict(format=FORMAT, config=asdict(agent.config), custom=custom_parts(agent))
    saved |= dict(labels=agent.labels, columns=agent.columns, trained_on=torch.tensor(sorted(agent.trained_on)).long())
    vocabulary = list(extractor.ids) if repr(type(extractor)) == repr(CNN) else []
    saved |= dict(vocabulary=vocabulary, tokeniser=getattr(extractor, "tokeniser", 2), encoder_files={})
    saved["encoder"] = getattr(extractor, "fingerprint", "")
    frozen = ("extractor.encoder.",) if saved["encoder"] and not agent.config.finetune else ()
    saved["weights"] = {name: value.cpu() for name, value in agent.state_dict().items() if not name.startswith(frozen)}
    if hasattr(extractor, "fingerprint") and find_spec("skim_extras"):
        with extras("saving an encoder") as files:
            saved |= files.describe_encoder(extractor, saved["config"], ENCODERS)
    torch.save(saved, content := io.BytesIO())
    write_whole(Path(os.path.expanduser(folder), "model.pt"), content.getvalue(), "nothing new is saved")


def claim_folder(out: str, dataset: str) -> Path:
    fresh = (Path("runs", f"{Path(dataset).stem}-{n}") for n in itertools.count(1))
    with refusing(f"can't write to {out or 'runs'}", "choose another --out", OSError):
        folder = Path(os.path.expanduser(out)) if out else next(path for path in fresh if not path.exists())
        taken = (folder / "model.pt").exists() or (folder / "result.json").exists()
        require(not taken, f"{folder} already holds a run: choose another --out, or delete it")
        folder.mkdir(parents=True, exist_ok=True)
        require(os.access(folder, os.W_OK), f"can't write to {folder}: choose another --out")
    return folder


def write_whole(path: Path, content: bytes, kept: str) -> None:
    """Writes all of a file or none of it."""
    part = path.with_suffix(f".{os.getpid()}.part")
    with refusing(f"can't write {path}", kept, OSError), ExitStack() as afterwards:
        afterwards.callback(part.unlink, missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        part.write_bytes(content)
        part.replace(path)


def behaviour(paths: list[list[int]], wholes: list[list[int]]) -> dict[str, Any]:
    """The commonest paths, and the thesis's name (5.1.1) for a habit shown on 80% of the texts."""
    habits = {
        "First-Chunk Focus": lambda path, whole: path == [0],
        "Full-Read Tendency": lambda path, whole: len(set(path)) >= 0.8 * len(whole),
        "Skip-Twice Strategy": lambda path, whole: path == whole[:10:2],
    }
    names = (name for name, shows in habits.items() if fmean(map(shows, paths, wholes)) >= 0.8)
    shares = [{"path": list(path), "share": n / len(paths)} for path, n in Counter(map(tuple, paths)).most_common(4)]
    rereads = fmean(len(set(path)) < len(path) for path in paths)
    return {"name": next(names, None), "paths": shares, "rereads": rereads}


def report(result: dict[str, Any], agent: Agent, examples: list[Example]) -> None:
    mine, whole, config = result["agent"], result["whole"], result["config"] | result["custom"]
    used = ", ".join(f"{n:,} of {result['available'][split]:,} {split}" for split, n in result["sizes"].items())
    title = f"{config['dataset']}, {config['extractor']}, {config.get('objective', config['reward'])}"
    print(f"{printable(title)}, seed {config['seed']}. Texts: {used}")
    show("Labels     " + ", ".join(f"{label} ({n:,})" for label, n in result["label_counts"].items()), 3, 11)
    show_figures(mine, examples, result["left_out"])
    share = mine["flops"] / whole["flops"]
    print("Whole text {accuracy:.1%} at {chunks:.2f} chunks. The agent uses {:.0%} of its FLOPs".format(share, **whole))
    print(f"No text    {result['majority']:.1%}, the share of the commonest label")
    for name, accuracy in result["baselines"].items():
        print(f"{name:10} {accuracy:.1%} at the agent's FLOPs: {RULES[name]}")
    paths = [f"{'>'.join(map(str, p['path']))} ({p['share']:.0%})" for p in mine["behaviour"]["paths"]]
    show("Paths      " + ", ".join(paths), indent=11)
    print(f"Return     {max(p['return'] for p in result['curve'] if p['stage'] == 'agent' and p['update']):.3f}")
    print(f"Behaviour  {mine['behaviour']['name'] or 'none of the three fixed habits that the thesis names'}\n")
    # Two traces, if possible of short texts answered right: one at once, and one where reading on changed the answer.
    short = sorted(examples, key=lambda example: max(len(example.text), 700))[:256]
    outcomes = evaluate(agent, short)
    order = sorted(range(len(short)), key=lambda i: outcomes[i].guesses[-1] != short[i].label)
    at_once = [i for i in order if len(outcomes[i].path) == 1]
    changed = [i for i in order if outcomes[i].guesses[0] != outcomes[i].guesses[-1]]
    for i in list(dict.fromkeys(at_once[:1] + changed[:1] + order))[:2]:
        trace(agent, short[i], outcomes[i])


def show_figures(figures: dict[str, Any], examples: list[Example], left_out: int) -> None:
    print(f"Left out   {left_out:,} test texts that are also in training\n" if left_out else "")
    accuracy = "{accuracy:.1%} +/- {standard_error:.1%} accuracy".format(**figures)
    print(f"Agent      {accuracy}; " + "precision {precision:.1%}, recall {recall:.1%}, F1 {f1:.1%}".format(**figures))
    print(f"           {figures['chunks']:.2f} chunks and {figures['flops'] / 1e6:,.1f} million FLOPs a text")
    commonest = max(Counter(example.label for example in examples).values())
    if figures["accuracy"] - figures["standard_error"] <= commonest / len(examples):
        print("Warning    The agent is no better than always naming the commonest label")
    if missed := [f"{label} ({recall:.0%})" for label, recall in figures["recalls"].items() if recall <= 0.2]:
        show("Warning    It never or hardly ever finds these labels (recall): " + ", ".join(missed), 20, 11)


def show(line: str, lines: int = 8, indent: int = 0) -> None:
    print(textwrap.fill(printable(line), 100, max_lines=lines, subsequent_indent=" " * indent))


def trace(agent: Agent, example: Example, outcome: Outcome) -> None:
    """Prints the text with the chunks read in bold or, if this is no terminal, in [[double brackets]]."""
    said = [f"{agent.labels[guess]} ({sure:.0%})" for guess, sure in zip(outcome.guesses, outcome.confidences)]
    thoughts = ", then ".join(said[:1] + said[1:][-1:])
    show(f"Read chunks {outcome.path} and said {thoughts}. The label is {agent.labels[example.label]}.")
    on, off = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("[[", "]]")
    pieces = map(printable, words_by_chunk(agent, example.text))
    marked = " ".join(on + piece + off if i in outcome.path else piece for i, piece in enumerate(pieces))
    print(textwrap.fill(marked, 100, max_lines=8) + off * sys.stdout.isatty(), end="\n\n", flush=True)


def words_by_chunk(agent: Agent, text: str) -> list[str]:
    size, limit = agent.config.chunk_size, agent.config.max_tokens or MAX_TOKENS
    starts = [*agent.extractor.tokenize(text)[1][: limit + 1], len(text)][: limit + 1]
    cuts = [0, *starts[size:-1:size], starts[-1]]
    return [text[start:end].strip() for start, end in itertools.pairwise(cuts)]


# ---- 11. Beyond the thesis: fine-tuning, saved runs, and the door to skim_extras ---------------------------------


def finetune(agent: Agent, data: Data) -> None:
    """Trains the top of the agent's encoder, then freezes it: one epoch on a few random chunks of each text."""
    lessons = data.get("finetune") or share_out(data)[0]["train"]  # never the policies' texts
    with extras("--finetune") as files, seeded(agent.config):
        files.tune(agent, lessons, update, progress_bar)


def load(folder: str | Path, device: str = "auto", precision: str = "auto", *parts: Any, **named_parts: Any) -> Agent:
    """The agent saved in `folder`. Give new ones of any custom parts, or as `extractor` a moved encoder's place."""
    with extras("loading a run") as files:
        saved = files.SavedRun(folder, FORMAT, *parts, **named_parts)
        config = Config(**saved.settings(device, precision)).resolved()
        with seeded(config):
            extractor = saved.new_extractor(config, CNN, Pretrained)
        return saved.restore(build_agent([], saved.labels, config, extractor, saved.memory, saved.environment))


def predictions(agent: Agent, texts: Any, explain: bool = False) -> Iterator[dict[str, Any]]:
    with extras("predicting") as files:
        texts = files.texts_of(texts)
    examples = to_examples(agent, [(text or "", agent.labels[0]) for text in texts])
    outcomes = (one for start in range(0, len(texts), 256) for one in evaluate(agent, examples[start : start + 256]))
    for text, example, outcome in zip(texts, examples, outcomes):
        words = words_by_chunk(agent, example.text) if explain else None
        yield files.prediction(text, outcome._asdict(), agent.labels, words)


def extras(purpose: str) -> Any:
    """`with extras(...) as files` gives what is about users' files. Its warnings and errors become skim's."""
    require(find_spec("skim_extras"), f"{purpose} needs skim_extras: put that folder beside skim.py, or install skim")
    from skim_extras import interface

    return interface.opened(say, SkimError)


# ---- 12. Errors, small tools, and the command line ---------------------------------------------------------------

progress_bar = functools.partial(tqdm, leave=False, delay=2, mininterval=0.2 if sys.stderr.isatty() else 15)


class SkimError(Exception):
    """A problem that the user can mend. The message gives the cause and the remedy."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise SkimError(message)


@contextmanager
def refusing(problem: str, remedy: str, *kinds: type[Exception]) -> Iterator[None]:
    """Inside, an error of these kinds becomes a SkimError."""
    try:
        yield
    except kinds as error:
        raise SkimError(f"{problem} ({textwrap.shorten(str(error), 160)}): {remedy}") from error


def say(message: str) -> None:
    print(f"skim: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal shows them and doesn't obey them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def group_by_length(lengths: list[Any], size: int) -> list[list[int]]:
    """The texts' numbers in groups of `size`, or of fewer where texts are long: a batch is padded to its longest."""
    groups: list[list[int]] = []
    for i in sorted(range(len(lengths)), key=lambda i: lengths[i]):
        if not groups or (len(groups[-1]) + 1) * max(1000, lengths[i]) > size * 1000:
            groups.append([])
        groups[-1].append(i)
    return groups


@contextmanager
def seeded(config: Config) -> Iterator[None]:
    """Inside, random numbers come from the seed. Afterwards the caller's generators are as they were."""
    on_cpu = config.device == "cpu"
    with torch.random.fork_rng([] if on_cpu else None, device_type=config.device), ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        random.seed(config.seed)
        (torch.default_generator if on_cpu else torch).manual_seed(config.seed)
        yield


DEFAULTS: dict[str, dict[str, Any]] = {  # what a flag that is None becomes, by dataset
    "toy": dict(alpha=0.2, train_size=4000, test_size=1000),
    "agnews": dict(alpha=0.04, train_size=3000, test_size=1000, max_tokens=400),
    "imdb": dict(alpha=0.025, train_size=1000, test_size=500, max_tokens=400),
    "file": dict(alpha=0.03, train_size="all", test_size="all"),
    "agnews with cnn": dict(alpha=0.05, train_size="all", test_size="all"),  # it must learn its words from nothing
    "imdb with cnn": dict(alpha=0.04, train_size="all", test_size="all"),
}


def with_defaults(given: Config) -> Config:
    by_dataset = DEFAULTS.get(given.dataset, DEFAULTS["file"])
    defaults = by_dataset | DEFAULTS.get(f"{given.dataset} with {given.extractor}", {})
    config = replace(given, **{name: value for name, value in defaults.items() if getattr(given, name) is None})
    config.entropy = 2 * config.alpha if config.entropy is None else config.entropy
    config.data_dir = config.data_dir or os.environ.get("SKIM_DATA_DIR", "")
    has_encoder = config.extractor != "cnn"  # only an encoder has enough work for an accelerator
    present: Any = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available, "cpu": lambda: True}
    if config.device == "auto":
        config.device = next(name for name in present if present[name]()) if has_encoder else "cpu"
    require(present[config.device](), f"torch finds no {config.device} device here: use --device cpu")
    config.precision = choose_precision(config.precision, config.device, has_encoder)
    return config


def choose_precision(asked: str, device: str, has_encoder: bool) -> str:
    """bfloat16 is two or three times as fast where the hardware has it, and a hundred times as slow elsewhere."""
    features: Any = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch lists none
    in_hardware = features.get("avx512_bf16") or features.get("bf16")  # x86, ARM
    on_cpu = device == "cpu" and in_hardware and torch.backends.mkldnn.is_available()  # a Mac's torch lacks oneDNN
    on_gpu = device == "cuda" and torch.cuda.is_bf16_supported(False)
    usable = has_encoder and (on_cpu or on_gpu)
    require(usable or asked != "bfloat16", "--precision bfloat16 needs an encoder, and hardware that has it")
    return "bfloat16" if usable and asked != "float32" else "float32"


def check_settings(config: Config) -> None:
    """Refuses a setting that is out of range. The rest become plain values, from a flag's text or from a Path, say."""
    for setting in fields(config):
        name, value, rules = "--" + setting.name.replace("_", "-"), getattr(config, setting.name), setting.metadata
        if value is None or value == "all" and setting.type == int | str:
            setattr(config, setting.name, value or setting.default)
            continue
        kind: Any = int if setting.type == int | str else setting.type
        with refusing(f"{name} can't be {value!r}", "see --help", ValueError, TypeError, OverflowError):
            setattr(config, setting.name, value := kind(value))
        low, high = rules.get("low"), rules.get("high", 10**9)
        require(low is None or low <= value <= high, f"{name} must be from {low} to {high}, not {value}")
        require(value in rules.get("choices", [value]), f"{name} must be one of {rules.get('choices')}")
    require(config.extractor != "cnn" or not config.finetune, "--finetune needs a pretrained --extractor")
    require(config.finetune or not config.finetune_size, "--finetune-size needs --finetune")


def parse_flags(argv: list[str] | None) -> dict[str, Any]:
    """The flags that were given, and no others."""
    parser = argparse.ArgumentParser("skim", "skim [flags]", "Learns to classify a text from a part of it.")
    for setting in fields(Config):
        if "group" in (rules := setting.metadata):
            group = parser.add_argument_group(rules["group"])
        by_dataset = ", ".join(f"{name} {d[setting.name]}" for name, d in DEFAULTS.items() if setting.name in d)
        default = "" if "(default" in rules["help"] else f" (default: {by_dataset or setting.default})"
        how: Any = dict(action="store_true") if setting.type is bool else dict(choices=rules.get("choices"))
        group.add_argument("--" + setting.name.replace("_", "-"), help=rules["help"] + default, default=None, **how)
    return {name: value for name, value in vars(parser.parse_args(argv)).items() if value is not None}


def obey(flags: dict[str, Any]) -> None:
    """Trains, or with --load predicts or tests. A flag that would change nothing is refused as a likely mistake."""
    config = Config(**flags)
    if not config.load and not config.predict:
        for name in flags:
            refusal = f"--{name.replace('_', '-')} doesn't apply to"
            require(name != "alpha" or config.reward == "r1", f"{refusal} --reward r2")
            require(name != "max_skip" or config.moves == "forward", f"{refusal} --moves any")
            require(name != "explain", f"{refusal} anything but --predict")
            about_files = name in ("text_column", "label_column", "encoding", "test_file")
            require(not about_files or config.dataset not in ("toy", *BENCHMARKS), f"{refusal} {config.dataset}")
        run(config)
        return
    with extras("--load") as files:
        agent = load(**files.flags_of_loading(flags))
        if config.predict:
            for line in predictions(agent, files.texts_to_predict(asdict(config), agent.columns), config.explain):
                print(json.dumps(line), flush=True)
            return
        rows, left_out = files.rows_to_test(asdict(config), agent.labels, tidy, digest, agent.columns, agent.trained_on)
    examples = to_examples(agent, rows)
    print(printable(f"{config.load} on {len(rows):,} texts of {config.test_file}"))
    show_figures(score(evaluate(agent, examples), examples, agent.labels), examples, left_out)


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

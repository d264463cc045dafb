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

Alone, this file trains, tests and prints. With skim_extras/ beside it, a run is also saved, and can use your own files.
Read docs/first.py first: it is this method for one episode at a time. Here episodes run side by side, in batches.
Parts 1 to 5 are the whole idea. Part 6 trains it, and 7 and 8 extract and evaluate. The rest makes it a program.
Shapes: B episodes, of which b are unfinished; T steps; C chunks; L tokens a chunk; K labels;
D, H, S and P the widths of a chunk's vector, the memory's summary, the policies' state and a chunk's place.

Departures from the thesis, to read after part 6. Each has its reason by its code, and docs/training.md its worth.
`--cold-start --baseline none --entropy 0` undoes the first three, though each text still gets four episodes.
1. A warm start: the agent first learns to classify after every chunk, and then where to read.
2. A baseline: each episode is judged against the three others on its text, which makes the gradient less noisy.
3. A bonus, which fades, keeps each choice undecided early in training.
4. The classifier learns by cross-entropy, and is then calibrated. While the CNN learns, it has word dropout.
5. Batches train with Adam, at a constant 0.001. With a warm start the policies get 0.002, and words 0.03.
6. A stage ends when validation stalls. It keeps the running mean of the weights that did best there.
7. Each feature's maximum goes round the LSTM, and a linear layer round the classifier's MLP.
8. The policies also see progress and doubt. The stop policy sees only those, and starts from a prior.
9. Padding is never read, a chunk is reread once at most, and the last chunk ends an episode.
10. R1 counts FLOPs in full chunks. An encoder is frozen, and its vector is a standardised mean of the chunk's tokens.
11. Evaluation takes the likelier side of each choice. "Whole" is our reader on every chunk, not a model of its own.
12. With an encoder, training takes 3,000 news items or 1,000 reviews, and testing 1,000 or 500. See DEFAULTS.
13. In training and its validation, a text of over 32 chunks is abridged.
14. The benchmarks' repeats and test texts are dropped from training. `--moves any` is an addition.
"""

import argparse
import copy
import functools
import hashlib
import itertools
import math
import os
import random
import re
import sys
import textwrap
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from importlib.util import find_spec
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

try:
    import torch
    import torch.nn.functional as F
    from torch import Tensor, nn
    from torch.nn.utils.rnn import pad_sequence
    from tqdm import tqdm
except KeyboardInterrupt:  # torch takes seconds to import, which is when people press Ctrl-C
    sys.exit(130)

# ---- 1. The settings ---------------------------------------------------------------------------------------------

Figures = dict[str, Any]  # measurements, or settings, by name
DEFAULTS: dict[str, Figures] = {  # what a setting that is None becomes, by dataset
    "toy": dict(alpha=0.2, train_size=4000, test_size=1000),
    "agnews": dict(alpha=0.08, train_size=3000, test_size=1000, max_tokens=400),
    "imdb": dict(alpha=0.025, train_size=1000, test_size=500, max_tokens=400),
    "file": dict(alpha=0.03, train_size="all", test_size="all"),
    "agnews with cnn": dict(alpha=0.05, train_size="all", test_size="all"),  # it must learn its words from nothing
    "imdb with cnn": dict(alpha=0.04, train_size="all", test_size="all"),
}


def flag(default: object, help: str, choices: Sequence[str] | None = None, group: str = "") -> Any:
    """A setting that is also a flag. `group` starts a part of --help."""
    return field(default=default, metadata={"help": help, "choices": choices, "group": group})


@dataclass
class Settings:
    """The method's flags."""

    dataset: str = flag("toy", "the texts to classify", ["toy", "agnews", "imdb"], group="data")
    data_dir: str = flag(None, "a folder with agnews/ and imdb/ (default: $SKIM_DATA_DIR, or hub)")
    train_size: int | str = flag(None, "training texts, or all")
    test_size: int | str = flag(None, "test texts, or all")

    chunk_size: int = flag(20, "tokens read at a time", group="environment")
    max_tokens: int = flag(None, "cut texts here (default: agnews and imdb 400, else whole)")
    max_skip: int = flag(3, "the longest move forward, in chunks")
    moves: str = flag("forward", "onwards only, or to any unread chunk", ["forward", "any"])

    extractor: str = flag("cnn", "cnn, distilbert, roberta, a hub id or a folder", group="agent")
    memory: str = flag("lstm", "what carries earlier chunks", ["lstm", "none"])

    reward: str = flag("r1", "r1 charges for reading, r2 doesn't", ["r1", "r2"], group="training")
    alpha: float = flag(None, "under r1, the price of one chunk, in nats (units of cross-entropy)")
    gamma: float = flag(1.0, "how much a reward counts one step later")
    baseline: str = flag("loo", "loo (leave one out) compares episodes on one text", ["loo", "none"])
    entropy: float = flag(None, "the bonus for exploring, which fades to 0 (default: twice alpha)")
    cold_start: bool = flag(False, "start REINFORCE from an untrained agent")
    reader_epochs: int = flag(None, "epochs of learning to classify (default: until validation stalls)")
    epochs: int = flag(None, "epochs of REINFORCE (default: until validation stalls)")
    batch_size: int = flag(32, "texts for each update")

    seed: int = flag(0, "of the weights and the episodes", group="running")
    device: str = flag("auto", "where to compute", ["auto", "cpu", "cuda", "mps"])

    def resolved(self) -> Self:
        """A copy in which each None or "auto" has become the default for this data, extractor and machine."""
        by_dataset = DEFAULTS.get(self.dataset, DEFAULTS["file"])
        defaults = by_dataset | DEFAULTS.get(f"{self.dataset} with {self.extractor}", {})
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        config = replace(self, **unset)
        config.data_dir = config.data_dir or os.environ.get("SKIM_DATA_DIR", "")
        if config.entropy is None:
            config.entropy = 2 * config.alpha
        if config.device == "auto":
            wants_gpu = config.extractor != "cnn"  # only an encoder has enough work for one
            config.device = "cuda" if wants_gpu and torch.cuda.is_available() else "cpu"
        return config


# ---- 2. The environment (4.1) ------------------------------------------------------------------------------------

STOP = -1  # An action is the number of the chunk to read next (not the distance to it), or this.
HORIZON = 32  # chunks. Training abridges a longer text to this many, so the agent counts no higher.
Chunk = tuple[int, ...]  # its token ids


@dataclass
class Observation:
    """What the unfinished episodes see: one chunk each. No label, and no word of another chunk."""

    step: int  # chunks read so far
    rows: Tensor  # (b,) which episodes these are
    position: Tensor  # (b,) the chunk under the eye, -1 before the first move
    tokens: Tensor  # (b, L)
    lengths: Tensor  # (b,) how many of those tokens are real
    progress: Tensor  # (b, 3) chunks up to and with this one, chunks after it, and reads so far, as log(1 + n)
    left: Tensor  # (b,) chunks that could still be read: those ahead or, with free moves, those unread
    legal: Tensor  # (b, C + 1) the actions allowed: a column for each chunk, and a last one for stopping
    places: Tensor  # (b, C, P) where each chunk lies. Moving forward, that is its distance from here, one-hot.
    hints: Tensor  # (b, 0) nothing, unless an environment of your own tells the agent more
    vectors: dict  # where the agent keeps those of the chunks that it has read: see Agent.extract


class Environment:
    """A batch of texts, read side by side. Rewards need the labels, so they come later (part 5)."""

    hint_width = 0
    horizon = HORIZON

    def __init__(self, config: Settings) -> None:
        self.config = config.resolved()
        self.place_width = config.max_skip + 1 if config.moves == "forward" else 6  # see the two kinds of moves below

    def reset(self, texts: list[Tensor]) -> Observation:
        """Starts an episode on each text. Nothing has been read yet."""
        device = self.config.device
        self.tokens, self.lengths = split_into_chunks(texts, self.config.chunk_size, device)
        self.count = (self.lengths > 0).sum(1).clamp(min=1)  # (B,) an empty text has one empty chunk
        self.visits = torch.zeros_like(self.lengths)  # (B, C) how often each chunk was read
        self.chunks = torch.arange(self.lengths.shape[1], device=device)  # (C,) 0, 1, 2, ...
        self.vectors: dict = {}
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
        counts = torch.stack([behind, ahead, read], 1)
        left = ahead if self.config.moves == "forward" else (reachable & in_text).sum(1)
        return Observation(
            step=step,
            rows=rows,
            position=position,
            tokens=self.tokens[rows, position] * started,
            lengths=self.lengths[rows, position] * started,
            progress=counts.clamp(max=self.horizon).log1p(),
            left=left.clamp(max=self.horizon),
            legal=F.pad(reachable & in_text, (0, 1), value=started),
            places=torch.stack(features, 2).float(),
            hints=torch.zeros(len(rows), self.hint_width, device=rows.device),
            vectors=self.vectors,
        )

    def _forward_moves(self, rows: Tensor, position: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The thesis's moves: reread, or go a few chunks on. Gives the chunks in reach, and their places."""
        max_skip = self.config.max_skip
        distance = self.chunks - position[:, None]  # (b, C)
        near = (distance >= 0) & (distance <= max_skip)
        fresh = self.visits[rows] < 2  # one reread at most
        reachable = near & fresh & self.is_unfinished(rows, position)[:, None]
        reachable[position < 0] = self.chunks == 0  # a text is opened at its start
        one_hot_distance = [distance == move for move in range(max_skip + 1)]
        return reachable, one_hot_distance

    def is_unfinished(self, rows: Tensor, position: Tensor) -> Tensor:
        """(b,) The last chunk ends an episode. A policy that had to learn that might learn to stop everywhere."""
        return position + 1 < self.count[rows]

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
        depth = chunk / count
        return unread, [just_before, just_after, near_start, near_end, depth, fullness]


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
LSTM_WIDTH = 128
MLP_WIDTH = 64


class Agent(nn.Module):
    """The whole network. `extractor` turns a chunk into a vector (part 7). `labels` names the possible answers."""

    def __init__(
        self,
        extractor: Any,
        memory: Any,  # or None for skim's own
        labels: list[str],
        config: Settings,
        environment: Callable[[Settings], Environment] | None = None,
    ) -> None:
        super().__init__()
        if memory is None:
            memory = Memory(extractor.width, config.memory)
        self.extractor = extractor
        self.memory = memory
        self.labels = labels
        self.config = config.resolved()
        self.environment = environment or Environment  # the class, of which each rollout makes a new one
        world = self.environment(self.config)
        # A state is the memory's summary, 3 numbers of progress, the doubt, and any hints.
        self.state_width = memory.width + 3 + 1 + world.hint_width
        # The stop policy sees all but the summary, by which it would memorise its training texts.
        self.stop_view = slice(memory.width, None)
        self.stop_policy = mlp(self.state_width - memory.width, 2)  # continue, stop
        self.next_policy = mlp(self.state_width, world.place_width)
        self.classifier_policy = Classifier(memory.width, len(labels))  # the thesis's name for it
        self.policy_flops = matrix_flops(self.stop_policy, self.next_policy, self.classifier_policy)
        for policy in self.stop_policy, self.next_policy:  # so that, untrained, they prefer nothing
            nn.init.zeros_(policy[-1].weight)
            nn.init.zeros_(policy[-1].bias)
        self.curve: list[Figures] = []  # validation figures, all through training
        self.record: Figures = {}  # what skim_extras saves of its origins, such as the texts that it has seen
        self.to(self.config.device)

    def read(self, seen: Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Takes in a chunk. Gives the state (b, S), the labels' logits (b, K) and the memory's new past."""
        vectors = self.extract(seen)  # (b, D)
        summary, present = self.memory(vectors, past)  # (b, H)
        logits = self.classifier_policy(summary)
        # Detached, or the policy gradient would bend the classifier into a signal to stop.
        beliefs = logits.detach().softmax(1)
        confidence = beliefs.amax(1, keepdim=True)
        doubt = (1.01 - confidence).log()  # a log sets 90% and 99% far apart, and the 0.01 keeps it finite
        state = torch.cat([summary, seen.progress, doubt, seen.hints], 1)
        return state, logits, present

    def policy(self, state: Tensor, seen: Observation) -> Tensor:
        """log π(action | state) for every action, (b, C + 1). A forced action gets log 1 = 0."""
        # Whether to go on. The stop policy learns how far to depart from the prior.
        whether = prior(seen) + self.stop_policy(state[:, self.stop_view])  # (b, 2)
        go, stop = whether.log_softmax(1).split(1, 1)  # (b, 1) each
        # Where to. The next policy says what kind of place it wants, and each chunk is scored against that.
        # Moving forward, a place is a one-hot distance, so this is just one logit for each distance.
        wanted = self.next_policy(state)  # (b, P)
        scores = (seen.places * wanted[:, None]).sum(2)  # (b, C)
        scores = scores.masked_fill(~seen.legal[:, :STOP], NEVER)
        where = scores.log_softmax(1)
        # π(chunk) = π_stop(continue) · π_next(chunk), and π(STOP) = π_stop(stop)
        return torch.cat([go + where, stop], 1)

    def extract(self, seen: Observation) -> Tensor:
        """The extractor's vector for each chunk. Within a rollout a chunk has one vector, however often it is read.

        That saves work, and draws its dropout once: fresh noise would make a reread pay.
        """
        padded = zip(seen.tokens.tolist(), seen.lengths.tolist())
        chunks = [tuple(ids[:length]) for ids, length in padded]
        known = seen.vectors.setdefault((self.extractor, torch.is_grad_enabled()), {})  # two agents may share a `seen`
        new = {chunk: row for row, chunk in enumerate(chunks) if chunk not in known}
        if new:
            rows = list(new.values())
            known.update(zip(new, self.extractor(seen.tokens[rows], seen.lengths[rows])))
        return torch.stack([known[chunk] for chunk in chunks])

    def flops(self, lengths: Tensor, step: int) -> Tensor:
        """The arithmetic of one step, for chunks of these lengths."""
        return self.extractor.flops(lengths) + self.memory.flops(step) + self.policy_flops

    def predict(self, texts: Iterable[str]) -> list[Figures]:
        """For each text, a dictionary with its label, the confidence and the chunks read."""
        return list(extras().predictions(self, texts, explain=False))

    def explain(self, text: str) -> list[Figures]:
        """For each step: the chunk, its words, and after it the label, the confidence and the chance of stopping."""
        [prediction] = extras().predictions(self, [text], explain=True)
        return prediction["steps"]


def prior(seen: Observation) -> Tensor:
    """(b, 2) log π of going on and of stopping, before training: any chunk is about as likely to be the last.

    With one fixed chance of stopping, the agent would hardly ever reach the end of a long text, to learn what is there.
    """
    odds = 1.0 + seen.left  # of going on
    logits = F.pad(odds.log()[:, None], (0, 1))  # and 0 for stopping
    allowed = torch.stack([seen.legal[:, :STOP].any(1), seen.legal[:, STOP]], 1)
    return logits.masked_fill(~allowed, NEVER).log_softmax(1)


class Memory(nn.Module):
    """Turns a chunk's vector and its own past (None at first) into a summary of all so far.

    The summary is an LSTM's output beside each feature's maximum so far. An LSTM alone learns poorly from few long
    texts, and a mean would dilute one telling chunk among many.
    """

    def __init__(self, inputs: int, kind: str = "lstm") -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(inputs, LSTM_WIDTH) if kind == "lstm" else None
        self.width = LSTM_WIDTH + inputs if self.lstm else inputs
        self.parts = [LSTM_WIDTH, LSTM_WIDTH, inputs]  # the widths of what a past holds

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.lstm:  # the thesis's ablation: the summary is this chunk alone
            return vectors, vectors
        if past is None:
            past = F.pad(vectors, (sum(self.parts[:2]), 0))  # an empty LSTM, and this chunk for a maximum
        output, cell, peak = past.split(self.parts, 1)
        output, cell = self.lstm(vectors, (output, cell))
        peak = torch.maximum(peak, vectors)
        summary = torch.cat([output, peak], 1)  # (b, H)
        present = torch.cat([output, cell, peak], 1)
        return summary, present

    def flops(self, step: int) -> int:  # a memory of your own may cost more at each step
        return matrix_flops(self)


class Classifier(nn.Module):
    """From a summary to the labels' logits: the thesis's MLP, and round it a linear short cut for the gradient."""

    def __init__(self, inputs: int, labels: int) -> None:
        super().__init__()
        self.deep = mlp(inputs, labels)
        self.direct = nn.Linear(inputs, labels)
        self.temperature = nn.Buffer(torch.tensor(1.0))  # see calibrate

    def forward(self, summary: Tensor) -> Tensor:
        logits = self.deep(summary) + self.direct(summary)
        return logits / self.temperature


def mlp(inputs: int, outputs: int) -> Any:
    """The network of each policy: three hidden layers."""
    layers: list[nn.Module] = []
    for width in (inputs, MLP_WIDTH, MLP_WIDTH):
        hidden = nn.Linear(width, MLP_WIDTH)
        nn.init.kaiming_normal_(hidden.weight)  # torch's default would shrink the signal at every layer
        layers += [hidden, nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(MLP_WIDTH, outputs))


# ---- 4. One rollout (figure 4.1) ---------------------------------------------------------------------------------

Chooser = Callable[[Tensor, Observation], Tensor]  # from log π (b, C + 1) to an action for each episode (b,)


def sample(policy: Tensor, seen: Observation) -> Tensor:
    """Draws an action from the policy. The agent learns only about what it sometimes tries."""
    column = sample_columns(policy)
    stops = column == policy.shape[1] - 1  # the last column is for stopping
    return torch.where(stops, STOP, column)


def sample_columns(logits: Tensor) -> Tensor:
    """A column for each row, as often as softmax(logits) says: the largest logit after adding Gumbel noise."""
    # torch's multinomial can pick an entry of probability 0 on Apple GPUs. Bounded noise can't lift a NEVER.
    uniform = torch.rand_like(logits).clamp(1e-20, 1 - 1e-7)
    noise = -(-uniform.log()).log()
    return (logits + noise).argmax(1)


def most_likely(policy: Tensor, seen: Observation) -> Tensor:
    """Stops if that is likelier than going on, and else goes to the likeliest chunk."""
    stops = policy[:, STOP].exp() > 0.5
    chunk = policy[:, :STOP].argmax(1)
    return torch.where(stops, STOP, chunk)


def rollout(agent: Agent, texts: list[Tensor], choose: Chooser = sample) -> "Episodes":
    """Plays one episode on each text. A step reads a chunk, then stops or moves."""
    environment = agent.environment(agent.config)
    seen = environment.reset(texts)
    # Where to start is chosen from a blank state: zeros, and then any hints. Moving forward, only chunk 0 is legal.
    blank = F.pad(seen.hints, (agent.state_width - environment.hint_width, 0))
    opening = act(agent, blank, seen, choose)
    require((opening["actions"] != STOP).all(), "an episode must read a chunk before it stops")
    seen = environment.step(opening["actions"])
    past = None
    steps = []
    while len(seen.rows) > 0:
        state, logits, past = agent.read(seen, past)
        step = act(agent, state, seen, choose)
        step["logits"] = logits
        step["flops"] = agent.flops(seen.lengths, seen.step)
        steps.append(step)
        past = past[step["actions"] != STOP]  # an episode that stops leaves the batch, and so does its memory
        seen = environment.step(step["actions"])
    return tabulate(agent, opening, steps)


def act(agent: Agent, state: Tensor, seen: Observation, choose: Chooser) -> dict[str, Tensor]:
    """Chooses an action for each unfinished episode, and notes what `Episodes` will need of this step."""
    policy = agent.policy(state, seen)  # (b, C + 1)
    actions = choose(policy, seen)
    # An action is two choices. The entropy of both at once would pay for going on, which has more ways to do it.
    go = policy[:, :STOP].logsumexp(1)
    whether = torch.stack([go, policy[:, STOP]], 1)
    where = policy[:, :STOP].log_softmax(1)
    openness = entropy(where) * (actions != STOP)  # an episode that stops doesn't choose where to go
    return dict(
        rows=seen.rows,
        actions=actions,
        path=seen.position,
        states=state,
        legal=seen.legal,
        log_probs=pick(policy, actions),
        entropies=openness + entropy(whether),
        bonuses=openness - divergence(whether, prior(seen)),
        stops=policy[:, STOP].exp(),
    )


def entropy(log_p: Tensor) -> Tensor:
    """−Σ p·log p for each row, which is 0 for a policy that is sure."""
    return -(log_p.exp() * log_p).sum(1)


def divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p ‖ q) = Σ p·(log p − log q) for each row, which is 0 where p is q, and grows as they part."""
    return (log_p.exp() * (log_p - log_q)).sum(1)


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
    bonuses: Tensor = torch.empty(0)  # (B, T) for exploring: the entropy of where to go, less the KL from the prior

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


def tabulate(agent: Agent, opening: dict[str, Tensor], steps: list[dict[str, Tensor]]) -> Episodes:
    """Bookkeeping: turns the list of steps, each with fewer episodes than the last, into tables of B rows."""
    rows = torch.cat([step["rows"] for step in steps])
    columns = torch.cat([torch.full_like(step["rows"], t) for t, step in enumerate(steps)])
    tables = {}
    for name in steps[0].keys() - {"rows", "actions"}:
        values = torch.cat([step[name] for step in steps])
        shape = len(opening["rows"]), len(steps), *values.shape[1:]  # (B, T, ...)
        filler = STOP if name == "path" else 0
        tables[name] = values.new_full(shape, filler)
        tables[name][rows, columns] = values
    # The opening move counts as part of the first step. Where it was forced, it needed no arithmetic.
    was_free = opening["legal"].sum(1) > 1
    for name in "log_probs", "entropies", "bonuses":
        tables[name][:, 0] += opening[name]
    tables["flops"][:, 0] += matrix_flops(agent.next_policy) * was_free
    return episodes_of(agent, **tables)


def episodes_of(agent: Agent, path: Tensor, logits: Tensor, flops: Tensor, **choices: Tensor) -> Episodes:
    """Adds what follows from the tables: the answers, and the cost in full chunks."""
    last_step = (path != STOP).sum(1) - 1
    answers = pick(logits, last_step).argmax(1)
    full_chunk = agent.flops(torch.tensor(agent.config.chunk_size), 1).item()
    return Episodes(path, logits, answers, flops, flops / full_chunk, **choices)


# ---- 5. Rewards (4.4), returns, and REINFORCE (algorithm 3) ------------------------------------------------------

EPISODES = 4  # episodes for each training text, so that each has three others to be compared with
Reward = Callable[[Episodes, Tensor], Tensor]  # from the episodes and their labels to the rewards (B, T)
Verdict = tuple[Tensor, Tensor, Episodes]  # an objective plays a batch, and gives this: loss, returns (B,), episodes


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
    # With the baseline below, all the steps of an episode come to share one weight.
    returns = discounted_returns(rewards, gamma)
    weights = discounts(rewards, gamma) * returns - baseline  # (B, T)
    return -(weights * log_probs).sum(1).mean()


def leave_one_out(rewards: Tensor, gamma: float, group: int = EPISODES) -> Tensor:
    """A baseline (B, T): the mean return of the other episodes on the same text, less what this one has earned so far.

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
    elapsed: float,  # the share of the time for exploring that has passed, from 0 to 1
    reward: Reward | None = None,  # yours, in place of R1 or R2
) -> Verdict:
    """The whole algorithm on one batch: play, reward, weigh.

    With the baseline and γ = 1, only the total of an episode's rewards counts, not the steps at which they come.
    """
    config = agent.config
    choose = sample if agent.training else most_likely  # only training explores
    episodes = rollout(agent, texts, choose)
    if agent.training and config.reward == "r2":
        sample_answers(episodes)
    if reward:
        rewards = checked(reward, episodes, labels)
    else:
        rewards = thesis_rewards(episodes, labels, config)
    baseline = baseline_for(agent, texts, rewards)
    policy_loss = reinforce_loss(episodes.log_probs, rewards, config.gamma, baseline)

    # The reward had no gradient, so the classifier gets its own loss. After a warm start it is frozen, and ignores it.
    errors = discounts(rewards, config.gamma) * episodes.cross_entropy(labels)  # discounted as in R1's return
    classifier_loss = errors[episodes.last].mean()

    # A policy that is sure too soon never tries the jump that would have paid.
    bonus = config.entropy * (1 - elapsed) * episodes.bonuses.sum(1).mean()

    loss = policy_loss + classifier_loss - bonus
    returns = discounted_returns(rewards, config.gamma)[:, 0]
    return loss, returns, episodes


def thesis_rewards(episodes: Episodes, labels: Tensor, config: Settings) -> Tensor:
    if config.reward == "r1":
        return reward_r1(episodes, labels, config.alpha)
    return reward_r2(episodes, labels)


def checked(reward: Reward, episodes: Episodes, labels: Tensor) -> Tensor:
    """The values of a reward of your own. A slip in one would otherwise train a bad agent in silence."""
    rewards = reward(episodes, labels)
    name = f"the reward {getattr(reward, '__name__', 'of your own')}"
    shape = tuple(episodes.path.shape)
    require(isinstance(rewards, Tensor), f"{name} must give a tensor, not a {type(rewards).__name__}")
    require(rewards.shape == shape, f"{name} must give the shape (B, T), here {shape}, not {tuple(rewards.shape)}")
    require(rewards.isfinite().all(), f"{name} gave a NaN or an infinity")
    return rewards.detach().float()


def sample_answers(episodes: Episodes) -> None:
    """Under R2 the answer is an action too (4.3). It is drawn, so that a classifier that is learning can explore."""
    classifier = episodes.logits[episodes.last].log_softmax(1)  # (B, K)
    episodes.answers = sample_columns(classifier)
    log_prob = pick(classifier, episodes.answers)  # (B,)
    episodes.log_probs = episodes.log_probs + log_prob[:, None] * episodes.last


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
# docs/training.md measures what each technique here is worth.


class Example(NamedTuple):
    """A text, its token ids, and the number of its label."""

    text: str
    tokens: Tensor
    label: int


Data = dict[str, list[Example]]  # the texts for "train", "validation" and "test"
Objective = Callable[..., Verdict]  # takes what agent_objective takes
Rates = dict[nn.Module, float]  # the parts to train, each with its learning rate

RATE = 1e-3
POLICY_RATE = 2e-3
WORD_RATE = 3e-2  # a word is in few batches, so its embedding needs long steps
POLICY_TEXTS = 10_000  # at most, since the policies have little to learn
EXPLORING = 300  # updates over which the bonus fades, unless --epochs says how many there will be
PATIENCE = 300  # updates without a gain on validation, after which a stage ends
GAIN = 0.002  # the least rise in the return on validation that counts as one
TEMPERATURES = [2 ** (k / 4) for k in range(-16, 17)]  # from a sixteenth to 16


def train_reader(reader: Agent, data: Data) -> list[Figures]:
    """Stage 1: the extractor, the memory and the classifier learn to classify. Gives each epoch's figures."""
    rates: Rates = {reader: RATE}  # the policies aren't asked, so they get no gradient
    for part in reader.extractor.children():
        if isinstance(part, nn.Embedding):
            rates[part] = WORD_RATE
    history = fit(reader, data, reader_objective, rates, reader.config.reader_epochs, "reader", repeats=1)
    calibrate(reader, data["validation"])
    return history


def train_agent(agent: Agent, data: Data, objective: Objective | None = None) -> list[Figures]:
    """Stage 2: the policies learn, by REINFORCE, where to read and when to stop. Gives each epoch's figures."""
    objective = objective or agent_objective
    if agent.config.cold_start:  # everything learns now
        return fit(agent, data, objective, {agent: RATE}, agent.config.epochs, "agent")
    reader = [agent.extractor, agent.memory, agent.classifier_policy]
    rates = {agent: POLICY_RATE} | dict.fromkeys(reader, 0.0)  # all else learns, such as a part that you add to Agent
    if len(data["train"]) > POLICY_TEXTS:
        data = data | {"train": random.Random(0).sample(data["train"], POLICY_TEXTS)}
    return fit(agent, data, objective, rates, agent.config.epochs, "agent")


def reader_objective(reader: Agent, texts: list[Tensor], labels: Tensor, elapsed: float) -> Verdict:
    """Cross-entropy after every chunk, since the agent may stop after any. The return is the share of right guesses."""
    paths = [whole_path(text, reader.config) for text in texts]
    if reader.training and reader.config.moves == "any":  # the agent may come to the chunks in any order
        paths = [random.sample(path, len(path)) for path in paths]
    episodes = follow(reader, texts, paths)  # a rollout with no decisions
    shares = episodes.mask / episodes.mask.sum(1, keepdim=True)  # (B, T) a long text counts for no more than a short
    loss = (shares * episodes.cross_entropy(labels)).sum(1).mean()
    right = episodes.logits.argmax(2) == labels[:, None]
    return loss, (shares * right).sum(1), episodes


def whole_path(text: Tensor, config: Settings) -> list[int]:
    """Every chunk of the text, in order."""
    count = math.ceil(len(text) / config.chunk_size)
    return list(range(max(1, count)))


def follow(agent: Agent, texts: list[Tensor], paths: list[list[int]]) -> Episodes:
    """Reads the given chunks in the given order. The stop and next policies are not asked."""
    tokens, lengths = split_into_chunks(texts, agent.config.chunk_size, agent.config.device)
    path = pad_sequence([torch.tensor(p) for p in paths], batch_first=True, padding_value=STOP)
    path = path.to(tokens.device)  # (B, T)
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
    step_flops = []
    for t, vector in enumerate(vectors.unbind(1)):
        summary, past = agent.memory(vector, past)
        summaries.append(summary)
        step_flops.append(agent.flops(lengths[:, t], t + 1) - unasked)
    logits = agent.classifier_policy(torch.stack(summaries, 1)) * mask[:, :, None]
    flops = torch.stack(step_flops, 1) * mask
    nothing = torch.zeros_like(path)  # there were no choices
    return episodes_of(agent, path, logits, flops, entropies=nothing, stops=nothing)


def fit(
    agent: Agent,
    data: Data,
    objective: Objective,
    rates: Rates,
    epochs: int | None,
    stage: str,  # a name, for the figures
    repeats: int = EPISODES,  # episodes for each training text
) -> list[Figures]:
    """The one loop. It trains for `epochs` or until validation stalls, and keeps the trained weights that did best."""
    require(epochs is None or epochs > 0, "training needs one epoch at least")
    optimizer = adam(rates)
    average = twin(agent).eval()  # its weights are a running mean of the agent's, which jitter from batch to batch
    pairs = zip(agent.parameters(), average.parameters())
    means = {weights: mean for weights, mean in pairs if weights.requires_grad}
    agent.train()
    for part in agent.children():  # only those that learn have dropout
        part.train(rates.get(part, rates.get(agent, 0)) > 0)

    epoch_length = math.ceil(len(data["train"]) / agent.config.batch_size)  # in updates, as are the next three
    interval = max(25, epoch_length // 4, len(data["validation"]) // 16)  # between validations
    exploring = epochs * epoch_length if epochs else EXPLORING
    patience = math.inf if epochs else max(PATIENCE, epoch_length)
    history: list[Figures] = []  # an entry for each epoch
    figures = validate(average, data["validation"], objective)
    curve = [{"stage": stage, "update": 0} | figures]  # and for each validation
    best: Figures = {"return": -math.inf}
    updates = 0
    settled = EXPLORING if repeats > 1 and not epochs else 0  # while policies explore, a good return is only luck
    last_gain = settled
    has_stalled = False

    with seeded(agent.config), progress_bar(desc=stage) as bar:
        while len(history) != epochs and not has_stalled:
            played: Tally = defaultdict(list)
            for texts, labels in batches(data["train"], agent.config, repeats):
                elapsed = min(1, updates / exploring)
                loss, returns, episodes = objective(agent, texts, labels, elapsed)
                descend(optimizer, loss)
                updates += 1
                draw_towards(means, updates, epoch_length)
                tally(played, episodes, labels, returns)
                bar.update()

                to_come = -updates % epoch_length  # in this epoch
                if to_come % interval == 0:
                    figures = validate(average, data["validation"], objective)
                    curve.append({"stage": stage, "update": updates} | figures)
                    bar.set_postfix_str(f"return {figures['return']:.3f}", refresh=False)
                    if updates >= settled and figures["return"] >= best["return"]:
                        if figures["return"] > best["return"] + GAIN:
                            last_gain = updates
                        best = curve[-1]
                        kept = {weights: mean.clone() for weights, mean in means.items()}
                    has_stalled = updates - last_gain >= patience
                    if has_stalled:
                        break
            epoch = {"stage": stage, "epoch": len(history) + 1}
            history.append(epoch | {"train": summarise(played), "validation": figures})

    for weights, mean in kept.items():
        weights.data.copy_(mean.data)
    best["kept"] = True
    agent.curve = agent.curve + curve
    agent.eval()
    return history


def adam(rates: Rates) -> torch.optim.Optimizer:
    rate_of: dict[nn.Parameter, float] = {}
    for part, rate in rates.items():  # where one part lies within another, the later rate holds
        rate_of |= dict.fromkeys(part.parameters(), rate)
    by_rate = itertools.groupby(rate_of, key=rate_of.get)
    groups = [{"params": list(weights), "lr": rate} for rate, weights in by_rate if rate]
    return torch.optim.Adam(groups, fused=True)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, longest: float | None = None) -> None:
    """One step down the loss's gradient, which may first be cut to the `longest` length."""
    require(loss.isfinite(), "the objective's loss is a NaN or an infinity")
    optimizer.zero_grad()
    weights = [one for group in optimizer.param_groups for one in group["params"] if one.requires_grad]
    loss.backward(inputs=weights)  # the parts that aren't learning need no gradient
    if longest:
        nn.utils.clip_grad_norm_(weights, longest)
    optimizer.step()


@torch.no_grad()  # an average is no step of learning
def draw_towards(means: dict[nn.Parameter, nn.Parameter], updates: int, epoch_length: int) -> None:
    """Keeps the running mean. It spans a fifth of the updates so far, up to the longer of 50 and half an epoch."""
    longest = max(50, epoch_length // 2)
    span = min(1 + updates / 5, longest)
    for weights, mean in means.items():
        mean.lerp_(weights, 1 / span)


def calibrate(reader: Agent, examples: list[Example]) -> None:
    """Makes "90% sure" right nine times in ten, by dividing the logits by a temperature. R1 depends on it."""
    logits, labels = guesses_of(reader, examples)
    best = min(TEMPERATURES, key=lambda temperature: surprise(logits / temperature, labels, len(examples)))
    reader.classifier_policy.temperature.mul_(best)


@torch.no_grad()  # this measures the reader, and teaches it nothing
def guesses_of(reader: Agent, examples: list[Example]) -> tuple[Tensor, Tensor]:
    """The reader's logits after every chunk of every text, and the label that each should have named."""
    thoughts = []
    truths = []
    with seeded(reader.config):
        for texts, labels in batches(examples, reader.config):
            _, _, episodes = reader_objective(reader, texts, labels, 1.0)
            thoughts.append(episodes.logits[episodes.mask])
            truths.append(labels.repeat_interleave(episodes.mask.sum(1)))
    return torch.cat(thoughts), torch.cat(truths)


def surprise(logits: Tensor, labels: Tensor, texts: int) -> float:
    """The cross-entropy, smoothed: a few texts, though all right, are no ground for certainty."""
    return F.cross_entropy(logits, labels, label_smoothing=2 / (texts + 2)).item()


def batches(examples: list[Example], config: Settings, repeats: int = 1) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Shuffled batches of tokens and labels, with each text `repeats` times. Texts of like length go together."""
    config = config.resolved()
    ordered = sorted(examples, key=lambda example: len(example.tokens) * random.uniform(0.7, 1.3))
    starts = range(0, len(ordered), config.batch_size)
    for start in random.sample(starts, len(starts)):
        texts = []
        labels = []
        for example in ordered[start : start + config.batch_size]:
            texts += [abridged(example.tokens, config)] * repeats
            labels += [example.label] * repeats
        yield texts, torch.tensor(labels, device=config.device)


def abridged(text: Tensor, config: Settings) -> Tensor:
    """HORIZON chunks at most, so that no update is slow: the text's two ends, and a new sample of its middle."""
    size = config.chunk_size
    count = math.ceil(len(text) / size)
    if count <= HORIZON:
        return text
    ends = HORIZON // 4
    middle = random.sample(range(ends, count - ends), HORIZON - 2 * ends)
    kept = [*range(ends), *sorted(middle), *range(count - ends, count)]
    return torch.cat([text[chunk * size : (chunk + 1) * size] for chunk in kept])


def twin(agent: Agent) -> Agent:
    """A copy of the agent to train apart. A pretrained extractor is not copied: the two share it."""
    shared = {id(agent.extractor): agent.extractor} if is_encoder(agent.extractor) else {}
    return copy.deepcopy(agent, memo=shared)


# ---- 7. Extractors (4.5) -----------------------------------------------------------------------------------------
# An extractor has a `width` D and three methods: tokenize(text) gives the token ids and where each
# starts in the text, forward(tokens, lengths) gives (b, D), and flops(lengths) gives (b,).
# FLOPs are those of the matrix products, two to a multiply-add. The thesis's table 5.2 counts one.

ENCODERS = {"distilbert": "distilbert/distilbert-base-uncased", "roberta": "FacebookAI/roberta-base"}
VOCABULARY = 20_000  # words that the CNN knows, at most
WORD_DROPOUT = 0.4  # the share of words that the CNN takes for unknown ones, in training
WORD = re.compile(  # what the CNN takes for a word. A sentence's ordinary punctuation is none.
    r"""  \d+ (?:[-.,:/]\d+)+           # a number in parts: 3.5, 10:30
        | [A-Za-z]{1,2}- (?![\w-])      # a grade: A-
        | \w+ (?:'\w+)?                 # a word: don't
        | [:;=] '?-? [()/] (?![\w/])    # a face: :(
        | [#$%&*+<=>@^|~]+              # signs: ++
        | (?<![\w.-]) [-.] (?=[$.]?\d)  # a minus or a point, before a number""",
    re.VERBOSE,
)


class WordCNN(nn.Module):
    """Word embeddings, 128 filters five words wide, and (our choice of pooling) each filter's best match."""

    def __init__(self, vocabulary: list[str]) -> None:
        super().__init__()
        self.ids = {word: i for i, word in enumerate(vocabulary, 1)}  # 0 is any other word
        self.embedding = nn.Embedding(len(vocabulary) + 1, 100)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.width = 128
        self.convolution = nn.Conv1d(100, self.width, kernel_size=5, padding=2)

    @staticmethod
    def split(text: str) -> tuple[list[str], list[int]]:
        """The text's words, and where each starts."""
        found = list(WORD.finditer(text))
        return [word[0].lower() for word in found], [word.start() for word in found]

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        words, starts = self.split(text)
        return [self.ids.get(word, 0) for word in words], starts

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        slots = torch.arange(tokens.shape[1], device=tokens.device)
        real = slots < lengths[:, None]  # (b, L) false on padding
        if self.training:  # a reader that memorises its texts is sure at once, and never reads on
            kept = torch.rand(tokens.shape, device=tokens.device) > WORD_DROPOUT
            tokens = tokens * kept
        words = self.embedding(tokens) * real[:, :, None]  # (b, L, 100)
        matches = self.convolution(words.mT)  # (b, D, L) with no ReLU, behind which a filter can die
        matches = matches.masked_fill(~real[:, None], NEVER)
        best = matches.max(2).values
        return best * (lengths[:, None] > 0)  # an empty text has no match

    def flops(self, lengths: Tensor) -> Tensor:
        return 2 * lengths * self.convolution.weight.numel()


def vocabulary_of(texts: Iterable[list[str]]) -> list[str]:
    """From each text's words: the commonest, in alphabetical order. One in a single text teaches nothing."""
    texts_with: Counter[str] = Counter()
    for words in texts:
        texts_with.update(set(words))
    shared = sorted(word for word, count in texts_with.items() if count > 1)
    commonest = sorted(shared, key=texts_with.__getitem__, reverse=True)[:VOCABULARY]
    return sorted(commonest)


class Encoder(nn.Module):
    """A pretrained encoder like BERT, frozen. A chunk's vector is the mean of its tokens' vectors, standardised."""

    def __init__(self, tokenizer: Any, encoder: Any) -> None:
        super().__init__()
        self.tokenizer = tokenizer
        self.encoder = encoder.requires_grad_(False)
        self.width = encoder.config.hidden_size
        self.mean = nn.Buffer(torch.zeros(self.width))  # see measure
        self.std = nn.Buffer(torch.ones(self.width))
        self.cache: dict[Chunk, Tensor] | None = None  # in training, the vectors so far

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        [found] = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).encodings
        return found.ids, [start for start, _ in found.offsets]

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        chunks = [tuple(ids[:n]) for ids, n in zip(tokens.tolist(), lengths.tolist())]
        vectors = self.look_up(chunks).to(tokens.device)
        return (vectors - self.mean) / self.std

    def flops(self, lengths: Tensor) -> Tensor:
        shape = self.encoder.config
        n = lengths + 2  # with the start and end tokens
        d = self.width
        inner = getattr(shape, "intermediate_size", None) or shape.hidden_dim
        projections = 4 * n * d * d
        feed_forward = 2 * n * d * inner
        attention = 2 * n * n * d
        return 2 * shape.num_hidden_layers * (projections + feed_forward + attention)

    def measure(self, chunks: list[Chunk]) -> None:
        specimens = self.look_up(chunks)
        self.mean.copy_(specimens.mean(0))
        self.std.copy_(specimens.std(0, correction=0) + 1e-5)

    def look_up(self, chunks: list[Chunk]) -> Tensor:
        """With a cache, the encoder need see each chunk only once."""
        if self.cache is None:
            return self.encode(chunks)
        new = [chunk for chunk in dict.fromkeys(chunks) if chunk not in self.cache]
        if new:
            vectors = self.encode(new).cpu()
            self.cache.update(zip(new, vectors))
        return torch.stack([self.cache[chunk] for chunk in chunks])

    def encode(self, chunks: list[Chunk]) -> Tensor:
        """Runs the encoder on 64 chunks at a time, shortest first, so that little is padding."""
        self.encoder.eval()  # its own dropout would give a chunk more than one vector
        special = self.tokenizer
        rows = [torch.tensor([special.cls_token_id, *chunk, special.sep_token_id]) for chunk in chunks]
        lengths = torch.tensor([len(row) for row in rows])
        order = lengths.argsort(stable=True)
        vectors = []
        for group in order.split(64):
            ids = pad_sequence([rows[i] for i in group], batch_first=True, padding_value=special.pad_token_id)
            real = torch.arange(ids.shape[1]) < lengths[group, None]
            ids = ids.to(self.std.device)
            real = real.to(self.std.device)
            states = self.encoder(input_ids=ids, attention_mask=real.long()).last_hidden_state
            total = (states.float() * real[:, :, None]).sum(1)
            vectors.append(total / real.sum(1, keepdim=True))
        return torch.cat(vectors)[order.argsort()]


def is_encoder(extractor: object) -> bool:
    return hasattr(extractor, "look_up")  # not isinstance, which fails after a notebook has reloaded this file


def load_model(name: str, kind: str = "AutoModel", **options: Any) -> tuple[Any, Any]:
    """A tokenizer, and a model of that class of transformers. No code is run that comes with them, or is fetched."""
    import transformers as hf  # slow to import, and the CNN doesn't need it

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    name = ENCODERS.get(name) or os.path.expanduser(name)
    unseeded = torch.random.fork_rng(devices=[])  # loading may draw random numbers, and must not use up the run's
    with unseeded, refusing(f"can't load the model {name}", "check its name and the network"):
        model = getattr(hf, kind).from_pretrained(name, use_kernels=False, trust_remote_code=False, **options)
        tokenizer = hf.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    return tokenizer, model


def prepare_encoder(extractor: Encoder, data: Data, config: Settings) -> None:
    """Fills a frozen encoder's cache, and measures the mean and spread to standardise by."""
    if extractor.cache is None:
        extractor.cache = {}
    for split in [split for split in ("validation", "test", "train") if split in data]:
        pieces = [piece for example in data[split] for piece in example.tokens.split(config.chunk_size)]
        chunks = [tuple(piece.tolist()) for piece in pieces]
        for start in progress_bar(range(0, len(chunks), 256), f"encoding {split}"):
            extractor.look_up(chunks[start : start + 256])
    extractor.measure(chunks[:10_000])  # of the training texts, which came last


def matrix_flops(*modules: nn.Module) -> int:
    weights = [one for module in modules for one in module.parameters()]
    return sum(2 * matrix.numel() for matrix in weights if matrix.dim() > 1)


# ---- 8. Evaluation: during training, and after it ----------------------------------------------------------------

Tally = dict[str, list]  # episodes in a few numbers: each list has an entry for every episode


def tally(played: Tally, episodes: Episodes, labels: Tensor, returns: Tensor) -> None:
    require(returns.isfinite().all(), "the objective's returns hold a NaN or an infinity")
    played["answer"] += episodes.answers.tolist()
    played["label"] += labels.tolist()
    played["path"] += [[chunk for chunk in row if chunk != STOP] for row in episodes.path.tolist()]
    played["flops"] += episodes.flops.sum(1).tolist()
    played["return"] += returns.tolist()
    played["entropy"] += episodes.entropies.sum(1).tolist()


def summarise(played: Tally) -> Figures:
    figures = metrics(played["answer"], played["label"])
    figures["chunks"] = fmean(len(path) for path in played["path"])
    return figures | {name: fmean(played[name]) for name in ("flops", "return", "entropy")}


def metrics(answers: Sequence[int], labels: Sequence[int]) -> Figures:
    """Accuracy with its standard error, and precision, recall and F1 averaged over the labels that occur."""
    said = Counter(answers)
    true = Counter(labels)
    hits = Counter(label for answer, label in zip(answers, labels) if answer == label)
    occurring = said | true
    accuracy = hits.total() / len(labels)
    return {
        "accuracy": accuracy,
        "standard_error": math.sqrt(accuracy * (1 - accuracy) / len(labels)),
        "precision": fmean(hits[k] / max(1, said[k]) for k in occurring),
        "recall": fmean(hits[k] / max(1, true[k]) for k in occurring),
        "f1": fmean(2 * hits[k] / (said[k] + true[k]) for k in occurring),
    }


@torch.no_grad()  # validation must teach nothing, and nor must the test
def play(agent: Agent, batched: Iterable[tuple[list[Tensor], Tensor]], objective: Objective) -> Tally:
    played: Tally = defaultdict(list)
    has_dropout = agent.extractor.training  # a pretrained one is shared with the twin that is learning
    agent.eval()
    for texts, labels in batched:
        _, returns, episodes = objective(agent, texts, labels, 1.0)
        tally(played, episodes, labels, returns)
    agent.extractor.train(has_dropout)
    return played


def validate(agent: Agent, examples: list[Example], objective: Objective) -> Figures:
    config = replace(agent.config, batch_size=256)
    with seeded(config):  # so that each validation has the same batches
        return summarise(play(agent, batches(examples, config), objective))


def run_test(agent: Agent, reader: Agent, groups: list[list[Example]]) -> Figures:
    """The agent's figures, beside those of the reader, which REINFORCE hasn't touched, on every chunk."""
    batched = []
    for group in groups:
        labels = torch.tensor([example.label for example in group], device=agent.config.device)
        batched.append(([example.tokens for example in group], labels))
    skimmed = play(agent, progress_bar(batched, "testing"), agent_objective)
    wholes = play(reader, progress_bar(batched, "reading whole"), reader_objective)
    habits = behaviour(skimmed["path"], wholes["path"])
    return {"agent": summarise(skimmed) | {"behaviour": habits}, "whole": summarise(wholes)}


def behaviour(paths: list[list[int]], wholes: list[list[int]]) -> Figures:
    """The commonest paths, and the thesis's name (5.1.1) for a habit shown on most of the texts."""
    most = 0.8
    pairs = list(zip(paths, wholes))
    habits = {
        "First-Chunk Focus": fmean(path == [0] for path in paths),
        "Full-Read Tendency": fmean(len(set(path)) >= most * len(whole) for path, whole in pairs),
        "Skip-Twice Strategy": fmean(path == whole[:10:2] for path, whole in pairs),  # chunks 0, 2, 4, 6 and 8
    }
    names = [name for name, share in habits.items() if share >= most]
    commonest = Counter(map(tuple, paths)).most_common(4)
    return {
        "name": names[0] if names else None,
        "paths": [{"path": list(path), "share": count / len(paths)} for path, count in commonest],
        "rereads": fmean(len(set(path)) < len(path) for path in paths),
    }


# ---- 9. The method ends here. Next, its texts: the toy, the two datasets, and their tokens -----------------------

Rows = list[tuple[str, str]]  # a text and its label
BENCHMARKS = {"imdb": "stanfordnlp/imdb", "agnews": "fancyzhx/ag_news"}
MIN_VALIDATION = 200  # texts, if there are so many
MAX_VALIDATION = 2000
PUNCTUATION = dict.fromkeys(code for code in range(0x20000) if unicodedata.category(chr(code))[0] in "PZ")  # and spaces


def toy(count: int, chunks: int = 6, seed: int = 0) -> Rows:
    """Stories of 20 words a chunk. Chunk 0 says which of the next three rooms has the animal."""
    require(chunks >= 4, "a toy text needs 4 chunks or more: the clue and three rooms")
    chance = random.Random(seed)
    rooms = ["kitchen", "cellar", "attic"]
    things = ["lamp", "floor", "clock", "door"]
    states = ["old", "cold", "dusty", "quiet"]
    filler = [f"The {thing} is very {state}." for thing in things for state in states]
    rows = []
    for _ in range(count):
        room = chance.choice(rooms)
        animal = chance.choice(["cat", "dog", "fox", "owl"])
        openings = [[f"A noise in the {room}!", f"Go and search the {room}."]]  # each chunk's first sentences
        for here in rooms:
            found = f"Look, here sits our {animal}!" if here == room else "No animal is in here."
            openings.append([f"This room is the {here}.", found])
        openings += [[]] * (chunks - 4)
        sentences = []
        for opening in openings:  # a chunk is four sentences of five words
            sentences += opening + chance.sample(filler, 4 - len(opening))
        rows.append((" ".join(sentences), animal))
    return rows


def load_benchmark(config: Settings) -> dict[str, Rows]:
    """All the rows of each split, in an order whose every start is a fair sample."""
    if config.dataset == "toy":
        return {"train": toy(20_000), "validation": toy(1000, seed=1), "test": toy(5000, seed=2)}
    import datasets  # slow to import, and the toy doesn't need it

    source = BENCHMARKS[config.dataset]
    with refusing(f"can't load {config.data_dir or source}", "point --data-dir at a copy, or try --dataset toy"):
        if config.data_dir:
            source = os.path.realpath(os.path.expanduser(f"{config.data_dir}/{config.dataset}"), strict=True)
        loaded = datasets.load_dataset(source)
        names = loaded["train"].features["label"].names

        def by_key(split: str) -> list[tuple[int, str, str]]:  # as good as a shuffle, and the same in every copy
            return sorted((key_of(row["text"]), row["text"], names[row["label"]]) for row in loaded[split].to_list())

        train = by_key("train")
        test = by_key("test")
    taken = {key for key, _, _ in test}
    pool = []
    for key, text, label in train:
        if key not in taken:  # neither a test text nor a repeat
            taken.add(key)
            pool.append((text, label))
    held_out = min(MAX_VALIDATION, len(pool) // 5)
    test_rows = [(text, label) for _, text, label in test]
    return {"train": pool[held_out:], "validation": pool[:held_out], "test": test_rows}


def take_subsets(everything: dict[str, Rows], config: Settings) -> dict[str, Rows]:
    """As many rows as the settings ask for. Validation gets a fifth as many as training, within its limits."""
    train = first_rows(everything["train"], config.train_size)
    validation_size = min(MAX_VALIDATION, max(MIN_VALIDATION, len(train) // 5))
    validation = first_rows(everything["validation"], validation_size)
    test = first_rows(everything["test"], config.test_size)
    return {"train": train, "validation": validation, "test": test}


def first_rows(rows: Rows, size: int | str) -> Rows:
    return rows if size == "all" else rows[: int(size)]


def tidy(text: str) -> str:
    """With single spaces, one form for each accent, and no lone surrogate, which would crash a tokenizer."""
    encodable = text.encode(errors="replace").decode()
    composed = unicodedata.normalize("NFC", encodable)
    return " ".join(composed.replace("<br />", " ").split())


def key_of(text: str) -> int:
    """One number for all the texts that differ only in case, spacing or punctuation."""
    bare = tidy(text).casefold().translate(PUNCTUATION)
    content = (bare or tidy(text)).encode()
    return int.from_bytes(hashlib.sha256(content).digest()[:7])


def tokenised(agent: Agent, rows: Rows, limit: int | None) -> list[Example]:
    """Each row's text as tokens, up to the limit, and its label as a number."""
    examples = []
    for text, label in progress_bar(rows, "tokenising"):
        text = tidy(text)
        ids, _ = agent.extractor.tokenize(text)
        tokens = torch.tensor(ids[:limit], dtype=torch.long)
        examples.append(Example(text, tokens, agent.labels.index(label)))
    return examples


# ---- 10. A whole run, and the command line -----------------------------------------------------------------------


def train_and_test(config: Settings) -> Agent:
    """The steps of a run. Beside skim_extras, the command line has Experiment call them, with more work between."""
    config = config.resolved()
    splits = take_subsets(load_benchmark(config), config)
    labels = sorted({label for rows in splits.values() for _, label in rows})

    with seeded(config):
        extractor = new_extractor([text for text, _ in splits["train"]], config)
        untrained = Agent(extractor, None, labels, config)
    data = {split: tokenised(untrained, rows, config.max_tokens) for split, rows in splits.items()}
    if is_encoder(extractor):
        prepare_encoder(extractor, data, config)

    reader = twin(untrained)
    train_reader(reader, data)
    agent = twin(untrained if config.cold_start else reader)
    train_agent(agent, data)
    by_length = sorted(data["test"], key=lambda example: len(example.tokens))
    groups = [by_length[start : start + 256] for start in range(0, len(by_length), 256)]
    report(run_test(agent, reader, groups))
    return agent


def new_extractor(texts: Iterable[str], config: Settings, cnn: type[WordCNN] = WordCNN) -> Any:
    """The CNN takes its words from the training texts."""
    if config.extractor != "cnn":
        return Encoder(*load_model(config.extractor, dtype="float32"))
    words = (cnn.split(tidy(text))[0] for text in texts)
    return cnn(vocabulary_of(words))


def report(result: Figures) -> None:
    mine = result["agent"]
    whole = result["whole"]
    show_figures(mine)
    share = f"The agent uses {mine['flops'] / whole['flops']:.0%} of its FLOPs"
    show("Whole text", f"{whole['accuracy']:.1%} at {whole['chunks']:.2f} chunks. {share}")
    habits = mine["behaviour"]
    paths = [">".join(map(str, one["path"])) + f" ({one['share']:.0%})" for one in habits["paths"]]
    show("Paths", ", ".join(paths))
    show("Behaviour", habits["name"] or "none of the three fixed habits that the thesis names")


def show_figures(figures: Figures) -> None:
    accuracy = "{accuracy:.1%} +/- {standard_error:.1%} accuracy".format(**figures)
    others = "precision {precision:.1%}, recall {recall:.1%}, F1 {f1:.1%}".format(**figures)
    show("Agent", f"{accuracy}; {others}")
    show("", f"{figures['chunks']:.2f} chunks and {figures['flops'] / 1e6:,.1f} million FLOPs a text")


def show(title: str, text: str, lines: int = 8) -> None:
    print(textwrap.fill(f"{title:10} {text}", 100, max_lines=lines, subsequent_indent=" " * 11))


def parse_flags(kind: type[Settings], argv: list[str] | None = None) -> Figures:
    """A flag for each setting. Gives those that were given, and no others."""
    parser = argparse.ArgumentParser("skim", "skim [flags]", "Learns to classify a text from a part of it.")
    for setting in fields(kind):
        rules = setting.metadata
        if rules["group"]:
            group = parser.add_argument_group(rules["group"])
        meaning = rules["help"]
        if "(default" not in meaning:
            by_dataset = [f"{name} {some[setting.name]}" for name, some in DEFAULTS.items() if setting.name in some]
            meaning += f" (default: {', '.join(by_dataset) or setting.default})"
        name = "--" + setting.name.replace("_", "-")
        if setting.type is bool:
            group.add_argument(name, help=meaning, action="store_true", default=None)
        else:
            convert = setting.type if callable(setting.type) else str  # a size may be "all"
            group.add_argument(name, help=meaning, type=convert, choices=rules["choices"])
    flags, unknown = parser.parse_known_args(argv)
    lacking = "" if find_spec("skim_extras") else ". Those for saving and for files need skim_extras/ beside skim.py"
    require(not unknown, f"unknown flags, {' '.join(unknown)}: see --help{lacking}")
    return {name: value for name, value in vars(flags).items() if value is not None}


# ---- 11. Small tools, and the door to skim_extras, which holds what goes beyond the thesis -----------------------

progress_bar = functools.partial(tqdm, leave=False, delay=2, mininterval=0.2 if sys.stderr.isatty() else 15)


class SkimError(Exception):
    """A problem that the user can mend. The message gives the cause and the remedy."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise SkimError(message)


@contextmanager
def refusing(problem: str, remedy: str, *kinds: type[Exception]) -> Iterator[None]:
    """Inside, an error of these kinds, or with none named of any kind, becomes a SkimError."""
    catching = kinds or (Exception,)
    try:
        yield
    except catching as error:
        raise SkimError(f"{problem} ({textwrap.shorten(str(error), 160)}): {remedy}") from error


@contextmanager
def seeded(config: Settings) -> Iterator[None]:
    """Inside, random numbers come from the seed. Afterwards the caller's generators are as they were."""
    on_cpu = config.device == "cpu"
    with torch.random.fork_rng([] if on_cpu else None, device_type=config.device), ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        random.seed(config.seed)
        (torch.default_generator if on_cpu else torch).manual_seed(config.seed)
        yield


@functools.cache
def extras() -> Any:
    """The package's public names, built on this very file, even if it is an edited copy."""
    require(find_spec("skim_extras"), "this needs skim_extras: put that folder beside skim.py, or install skim")
    import skim_extras

    return skim_extras.built_on(sys.modules[__name__])


if TYPE_CHECKING:
    from skim_extras.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Some public names, such as skim.run and skim.load, are the package's."""
        if name.startswith("_") or not find_spec("skim_extras") or name not in extras().__all__:
            raise AttributeError(f"skim.py has no {name!r}. If the reference lists it, put skim_extras/ beside it")
        return getattr(extras(), name)


if __name__ == "__main__":
    if find_spec("skim_extras"):
        extras().main()
    else:
        try:
            train_and_test(Settings(**parse_flags(Settings)))
        except SkimError as error:
            print(f"skim: {error}", file=sys.stderr)
            sys.exit(2)

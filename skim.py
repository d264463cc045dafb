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

Departures from the thesis, to read after part 6. docs/training.md gives their reasons, and what each is worth.
`--cold-start --baseline none --entropy 0` undoes the first three, though each text still gets four episodes.
1. A warm start: the agent first learns to classify, after every chunk and most of all the last, and then where to read.
2. A baseline: each episode is judged against the three others on its text, which makes the gradient less noisy.
3. An entropy bonus, which fades, keeps each choice undecided early in training.
4. After a warm start only the stop and next policies learn, on texts held back from the reader: a fifth at most.
5. The classifier learns by cross-entropy, with dropout of words and of vectors. Its confidence is then calibrated.
6. In training and its validation, a rare label's texts are repeated, and a text of over 32 chunks is abridged.
7. Batches train with Adam, at a constant 0.001. With a warm start the policies get 0.002, and words 0.03.
8. A stage ends when validation stalls. It keeps the running mean of the weights that did best there.
9. The mean of the chunks goes round the LSTM, and a linear layer round the classifier's MLP. The CNN has no ReLU.
10. The policies also see progress and doubt, and the stop policy only those. They lean to read on, or under R2 to stop.
11. Padding is never read, a chunk is reread once at most, and the last chunk ends an episode.
12. R1 counts FLOPs in full chunks. An encoder is frozen, and its vector is a standardised mean of the chunk's tokens.
13. Evaluation takes the likelier side of each choice. "Whole" is our reader on every chunk, not a model of its own.
14. With an encoder, training takes 3,000 news items or 1,000 reviews, and testing 1,000 or 500. See DEFAULTS.
15. Repeats and test texts are dropped from training. `--moves any` and `--finetune` are additions.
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
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

try:
    import torch
    import torch.nn.functional as F
    from filelock import FileLock  # which comes with torch
    from torch import Tensor, nn
    from torch.nn.utils.rnn import pad_sequence
    from tqdm import tqdm
except KeyboardInterrupt:  # torch takes seconds to import, which is when people press Ctrl-C
    sys.exit(130)

# ---- 1. The settings ---------------------------------------------------------------------------------------------


def flag(default: object, help: str, **rules: object) -> Any:
    """A setting that is also a flag. A default of None depends on the dataset. `group` starts a part of --help."""
    return field(default=default, metadata={"help": help, **rules})


@dataclass
class Config:
    """Every flag. The method's own are those of the environment, the agent and training."""

    dataset: str = flag("toy", "agnews, imdb, toy, or a table or folder of your own", group="data")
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
        if own_rows and self.dataset == "toy":
            return with_defaults(replace(self, dataset="rows"))
        return with_defaults(self)


# ---- 2. The environment (4.1) ------------------------------------------------------------------------------------

STOP = -1  # An action is the number of the chunk to read next (not the distance to it), or this.
HORIZON = 32  # chunks. Training abridges a longer text to this many, so the agent counts no higher.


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
    horizon = HORIZON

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
        counts = torch.stack([behind, ahead, read], 1)
        return Observation(
            step=step,
            rows=rows,
            position=position,
            tokens=self.tokens[rows, position] * started,
            lengths=self.lengths[rows, position] * started,
            progress=counts.clamp(max=self.horizon).log1p(),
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
Figures = dict[str, Any]  # measurements by name, as result.json holds them


class Agent(nn.Module):
    """The whole network. `extractor` turns a chunk into a vector (part 7). `labels` names the possible answers."""

    def __init__(
        self,
        extractor: Any,
        memory: Any,
        labels: list[str],
        config: Config,
        environment: Callable[[Config], Environment] | None = None,
    ) -> None:
        super().__init__()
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
        self.lean()
        self.curve: list[Figures] = []  # validation figures, all through training
        self.record: Figures = {}  # what model.pt says of the agent's origins, such as the texts that it has seen

    def lean(self) -> None:
        """The policies before training: the same in every state, and leaning to read on, a chunk at a time."""
        stop_layer = self.stop_policy[-1]
        next_layer = self.next_policy[-1]
        for weights in [*stop_layer.parameters(), *next_layer.parameters()]:
            nn.init.zeros_(weights)
        # Under R2 reading on is the whole lesson, so there the agent leans towards stopping and must find it out.
        stop_layer.bias.data[0] = 1.0 if self.config.reward == "r1" else -1.0  # output 0 is "continue"
        if self.config.moves == "forward":
            next_layer.bias.data[1] = 2.0  # output 1 is "one chunk on"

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
        can_read = seen.legal[:, :STOP]  # (b, C)
        can_stop = seen.legal[:, STOP]  # (b,)
        # Whether to go on.
        allowed = torch.stack([can_read.any(1), can_stop], 1)
        whether = self.stop_policy(state[:, self.stop_view])  # (b, 2)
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
        chunks = torch.cat([seen.tokens, seen.lengths[:, None]], 1)
        differs = (chunks[1:] != chunks[:-1]).any(1)
        new = F.pad(differs, (1, 0), value=True)  # (b,) false where a row repeats the one above it
        vectors = self.extractor(seen.tokens[new], seen.lengths[new])
        return vectors.index_select(0, new.cumsum(0) - 1)  # each repeat gets its original's vector

    def flops(self, lengths: Tensor, step: int) -> Tensor:
        """The arithmetic of one step, for chunks of these lengths."""
        return self.extractor.flops(lengths) + self.memory.flops(step) + self.policy_flops

    def predict(self, texts: Iterable[str]) -> list[Figures]:
        """For each text, a dictionary with its label, the confidence and the chunks read."""
        return predictions(self, texts, explain=False)

    def explain(self, text: str) -> list[Figures]:
        """For each step: the chunk, its words, and after it the label, the confidence and the chance of stopping."""
        [prediction] = predictions(self, [text], explain=True)
        return prediction["steps"]


class Memory(nn.Module):
    """Turns a chunk's vector and its own past (None at first) into a summary of all so far.

    The summary is an LSTM's output beside the mean of the chunks. An LSTM alone learns poorly from few long texts.
    """

    def __init__(self, inputs: int, kind: str = "lstm") -> None:
        super().__init__()
        self.lstm = nn.LSTMCell(inputs, LSTM_WIDTH) if kind == "lstm" else None
        self.width = LSTM_WIDTH + inputs if self.lstm else inputs
        self.parts = [LSTM_WIDTH, LSTM_WIDTH, inputs, 1]  # the widths of what a past holds

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.lstm:  # the thesis's ablation: the summary is this chunk alone
            return vectors, vectors
        if past is None:
            past = vectors.new_zeros(len(vectors), sum(self.parts))
        output, cell, total, count = past.split(self.parts, 1)
        output, cell = self.lstm(vectors, (output, cell))
        total = total + vectors
        count = count + 1
        summary = torch.cat([output, total / count], 1)  # (b, H)
        present = torch.cat([output, cell, total, count], 1)
        return summary, present

    def flops(self, step: int) -> int:  # a memory of your own may cost more at each step
        return matrix_flops(self)


class Classifier(nn.Module):
    """From a summary to the labels' logits: the thesis's MLP, and a linear short cut round it."""

    def __init__(self, inputs: int, labels: int) -> None:
        super().__init__()
        self.deep = mlp(inputs, labels)
        self.direct = nn.Linear(inputs, labels)
        self.temperature = nn.Buffer(torch.tensor(1.0))  # see calibrate
        self.offsets = nn.Buffer(torch.zeros(labels))

    def forward(self, summary: Tensor) -> Tensor:
        logits = self.deep(summary) + self.direct(summary)
        return (logits + self.offsets) / self.temperature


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
    return dict(
        rows=seen.rows,
        actions=actions,
        path=seen.position,
        states=state,
        legal=seen.legal,
        log_probs=pick(policy, actions),
        entropies=entropy_of_choices(policy, actions),
        stops=policy[:, STOP].exp(),
    )


def entropy_of_choices(policy: Tensor, actions: Tensor) -> Tensor:
    """(b,) How undecided each choice was: whether to stop and, for an episode that went on, where to.

    The entropy of all the actions together would pay the agent for going on, since there are more ways to do that.
    """
    go = policy[:, :STOP].logsumexp(1)
    whether = torch.stack([go, policy[:, STOP]], 1)
    where = policy[:, :STOP].log_softmax(1)
    return entropy(whether) + entropy(where) * (actions != STOP)


def entropy(log_p: Tensor) -> Tensor:
    """−Σ p·log p for each row, which is 0 for a policy that is sure."""
    return -(log_p.exp() * log_p).sum(1)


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
    answers = last_guesses(tables["logits"], tables["path"])
    episodes = Episodes(answers=answers, **tables)
    # The opening move counts as part of the first step. Where it was forced, it needed no arithmetic.
    was_free = opening["legal"].sum(1) > 1
    episodes.log_probs[:, 0] += opening["log_probs"]
    episodes.entropies[:, 0] += opening["entropies"]
    episodes.flops[:, 0] += matrix_flops(agent.next_policy) * was_free
    episodes.cost = in_full_chunks(episodes.flops, agent)
    return episodes


def last_guesses(logits: Tensor, path: Tensor) -> Tensor:
    last_step = (path != STOP).sum(1) - 1
    return pick(logits, last_step).argmax(1)


def in_full_chunks(flops: Tensor, agent: Agent) -> Tensor:
    full_chunk = torch.tensor(agent.config.chunk_size)
    return flops / agent.flops(full_chunk, 1).item()


# ---- 5. Rewards (4.4), returns, and REINFORCE (algorithm 3) ------------------------------------------------------

EPISODES = 4  # episodes for each training text, so that each has three others to be compared with
Reward = Callable[[Episodes, Tensor], Tensor]  # from the episodes and their labels to the rewards (B, T)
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
    done: float,  # the share of the time for exploring that has passed, from 0 to 1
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
    indecision = episodes.entropies.sum(1).mean()
    bonus = config.entropy * (1 - done) * indecision

    loss = policy_loss + classifier_loss - bonus
    returns = discounted_returns(rewards, config.gamma)[:, 0]
    return loss, returns, episodes


def thesis_rewards(episodes: Episodes, labels: Tensor, config: Config) -> Tensor:
    if config.reward == "r1":
        return reward_r1(episodes, labels, config.alpha)
    return reward_r2(episodes, labels)


def checked(reward: Reward, episodes: Episodes, labels: Tensor) -> Tensor:
    """The values of a reward of your own. A slip in one would otherwise train a bad agent in silence."""
    rewards = reward(episodes, labels)
    name = f"the reward {name_of(reward)}"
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
PASSES = 5  # over the policies' few texts, in one epoch of theirs
EXPLORING = 300  # updates over which the entropy bonus fades, unless --epochs says how many there will be
PATIENCE = 300  # updates without a gain on validation, after which a stage ends
TEMPERATURES = [2 ** (k / 4) for k in range(-4, 17)]  # from a half to 16
LIFTS = [k / 2 for k in range(13)]  # from 0 to 6


def train_reader(reader: Agent, data: Data) -> list[Figures]:
    """Stage 1: the extractor, the memory and the classifier learn to classify. Gives each epoch's figures."""
    rates = dict.fromkeys([reader.extractor, reader.memory, reader.classifier_policy], RATE)
    for part in reader.extractor.children():
        if isinstance(part, nn.Embedding):
            rates[part] = WORD_RATE
    lessons, spare = share_out(data["train"])
    own = with_rare_repeated(lessons, data)
    history = fit(reader, own, reader_objective, rates, reader.config.reader_epochs, "reader", repeats=1)
    unseen = own["validation"]
    if len(data["validation"]) < MIN_VALIDATION:  # too few to calibrate on, so the policies' texts join them
        unseen = unseen + with_rare_repeated(spare, data)["train"]
    calibrate(reader, unseen, copies_of_labels(data["train"]))
    return history


def train_agent(agent: Agent, data: Data, objective: Objective | None = None) -> list[Figures]:
    """Stage 2: the policies learn, by REINFORCE, where to read and when to stop. Gives each epoch's figures."""
    if agent.config.cold_start:  # everything learns now, from every text
        rates: Rates = {agent: RATE}
        lessons = data["train"]
    else:
        rates = {agent.stop_policy: POLICY_RATE, agent.next_policy: POLICY_RATE}
        _, spare = share_out(data["train"])
        lessons = PASSES * spare
    own = with_rare_repeated(lessons, data)
    return fit(agent, own, objective or agent_objective, rates, agent.config.epochs, "agent")


def reader_objective(reader: Agent, texts: list[Tensor], labels: Tensor, done: float) -> Verdict:
    """Cross-entropy after every chunk, since the agent may stop after any. The return is the share of right guesses."""
    paths = [whole_path(text, reader.config) for text in texts]
    if reader.training and reader.config.moves == "any":  # the agent may come to the chunks in any order
        paths = [random.sample(path, len(path)) for path in paths]
    episodes = follow(reader, texts, paths)  # a rollout with no decisions, in part 8
    shares = weigh_steps(episodes)
    loss = (shares * episodes.cross_entropy(labels)).sum(1).mean()
    right = episodes.logits.argmax(2) == labels[:, None]
    return loss, (shares * right).sum(1), episodes


def weigh_steps(episodes: Episodes) -> Tensor:
    """(B, T) Half to the last step, or a verdict at a text's end would be lost among the guesses before it."""
    evenly = episodes.mask / episodes.mask.sum(1, keepdim=True)
    return (evenly + episodes.last) / 2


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
    optimizer = adam(rates)
    average = twin(agent).eval()  # its weights are a running mean of the agent's, which jitter from batch to batch
    agent.train()
    for part in agent.children():  # only what learns has dropout: fresh noise would make a reread pay
        part.train(agent in rates or part in rates)
    epoch_length = math.ceil(len(data["train"]) / agent.config.batch_size)  # in updates
    exploring = epochs * epoch_length if epochs else EXPLORING
    patience = math.inf if epochs else max(PATIENCE, epoch_length)
    updates = 0
    with seeded(agent.config):
        log = Log(average, data["validation"], objective, stage, epoch_length)
        while len(log.history) != epochs and updates - log.last_gain < patience:
            for texts, labels in batches(data["train"], agent.config, repeats):
                done = min(1, updates / exploring)
                loss, returns, episodes = objective(agent, texts, labels, done)
                descend(optimizer, loss)
                updates += 1
                draw_towards(agent, average, updates, epoch_length)
                log.add(updates, episodes, labels, returns)  # and now and then, validate the average
    agent.eval().load_state_dict(log.best_weights)
    agent.curve = agent.curve + log.close()
    return log.history


def adam(rates: Rates) -> torch.optim.Optimizer:
    rate_of: dict[nn.Parameter, float] = {}
    for part, rate in rates.items():  # where one part lies within another, the later rate holds
        rate_of |= dict.fromkeys(part.parameters(), rate)
    by_rate = itertools.groupby(rate_of, key=rate_of.get)
    groups = [{"params": list(weights), "lr": rate} for rate, weights in by_rate]
    return torch.optim.Adam(groups, fused=True)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step down the loss's gradient."""
    require(loss.isfinite(), "the objective's loss is a NaN or an infinity")
    optimizer.zero_grad()
    weights = [w for group in optimizer.param_groups for w in group["params"] if w.requires_grad]
    loss.backward(inputs=weights)  # the parts that aren't learning need no gradient
    optimizer.step()


@torch.no_grad()  # an average is no step of learning
def draw_towards(agent: Agent, average: Agent, updates: int, epoch_length: int) -> None:
    """Keeps the running mean. It spans a fifth of the updates so far, up to the longer of 50 and half an epoch."""
    longest = max(50, epoch_length // 2)
    span = min(1 + updates / 5, longest)
    for weights, mean in zip(agent.parameters(), average.parameters()):
        if weights.grad is not None:
            mean.lerp_(weights, 1 / span)


@torch.no_grad()  # this measures the reader, and teaches it nothing
def calibrate(reader: Agent, examples: list[Example], copies: dict[int, int]) -> None:
    """Makes "90% sure" right nine times in ten, by dividing the logits by a temperature.

    First, `lift` times the log of a label's copies is added to its logit, which helps only the rare labels.
    """
    thoughts = []
    truths = []
    with seeded(reader.config):
        for texts, labels in batches(examples, reader.config):
            _, _, episodes = reader_objective(reader, texts, labels, 1.0)
            thoughts.append(episodes.logits[episodes.mask])
            truths.append(labels.repeat_interleave(episodes.mask.sum(1)))
    logits = torch.cat(thoughts)
    labels = torch.cat(truths)
    rarity = logits.new_tensor([copies.get(label, 1) for label in range(len(reader.labels))]).log()
    smoothing = 2 / (len(examples) + 2)  # Platt's: a few texts, though all right, are no ground for certainty

    def error(choice: tuple[float, float]) -> Tensor:
        temperature, lift = choice
        return F.cross_entropy((logits + lift * rarity) / temperature, labels, label_smoothing=smoothing)

    temperature, lift = min(itertools.product(TEMPERATURES, LIFTS), key=error)
    classifier = reader.classifier_policy
    classifier.offsets.add_(lift * rarity * classifier.temperature)
    classifier.temperature.mul_(temperature)


def share_out(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """The reader's texts and the policies', which get a fifth of each label's, or about 4,000 if that is fewer.

    A reader is sure of its own training texts after one chunk, so on those the policies would learn to stop there.
    """
    every = max(5, len(examples) // 4000)
    turns: Counter[int] = Counter()  # the different texts of each label so far
    share_of: dict[int, list[Example]] = {}
    lessons: list[Example] = []
    spare: list[Example] = []
    for example in examples:
        text = hash(tuple(example.tokens.tolist()))
        if text not in share_of:  # a repeat goes where the first one went
            turns[example.label] += 1
            share_of[text] = lessons if turns[example.label] % every else spare
        share_of[text].append(example)
    return lessons, spare or lessons  # a handful of texts has none to spare


def copies_of_labels(examples: list[Example]) -> dict[int, int]:
    """How often to count each label's texts: the square root of its rarity, from 1 to 10."""
    counts = Counter(example.label for example in examples)
    even_share = len(examples) / len(counts)
    roots = {label: math.sqrt(even_share / count) for label, count in counts.items()}
    return {label: min(10, max(1, round(root))) for label, root in roots.items()}


def with_rare_repeated(lessons: list[Example], data: Data) -> Data:
    """A stage's texts, with those of a rare label several times over. Otherwise that label would never be named."""
    copies = copies_of_labels(data["train"])
    stage: Data = {"train": [], "validation": []}
    for split, examples in ("train", lessons), ("validation", data["validation"]):
        for example in examples:
            stage[split] += [example] * copies.get(example.label, 1)
    return stage


# ---- 7. Extractors (4.5) -----------------------------------------------------------------------------------------
# An extractor has a `width` D and three methods: tokenize(text) gives the token ids and where each
# starts in the text, forward(tokens, lengths) gives (b, D), and flops(lengths) gives (b,).
# FLOPs are those of the matrix products, two to a multiply-add. The thesis's table 5.2 counts one.


WORD_DROPOUT = 0.4  # the share of words that the CNN takes for unknown ones, in training
DROPOUT = 0.5  # and the share of a chunk's vector that is lost, with any extractor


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
            kept = torch.rand(tokens.shape, device=tokens.device) > WORD_DROPOUT
            tokens = tokens * kept
        words = self.embedding(tokens) * real[:, :, None]  # (b, L, 100)
        # There is no ReLU. Behind one a filter can die, and take with it a clue that only the policies need.
        matches = self.convolution(words.mT)  # (b, D, L)
        matches = matches.masked_fill(~real[:, None], NEVER)
        best = matches.max(2).values
        best = best * (lengths[:, None] > 0)  # an empty text has no match
        return F.dropout(best, DROPOUT, self.training)

    def flops(self, lengths: Tensor) -> Tensor:
        return 2 * lengths * self.convolution.weight.numel()


Chunk = tuple[int, ...]  # its token ids


class Pretrained(nn.Module):
    """A BERT-like encoder. A chunk's vector is the mean of its tokens' vectors, standardised."""

    def __init__(self, config: Config, parts: tuple[Any, Any] | None = None) -> None:
        super().__init__()
        config = config.resolved()
        self.tokenizer, self.encoder = parts or load_encoder(config)
        self.precision = config.precision
        self.width = self.encoder.config.hidden_size
        self.mean = nn.Buffer(torch.zeros(self.width))  # see measure
        self.std = nn.Buffer(torch.ones(self.width))
        self.fingerprint = fingerprint_of(self.encoder)
        self.cache: dict[Chunk, Tensor] | None = None  # in training, the vectors so far
        self.is_frozen = False
        if not config.finetune:
            self.freeze()

    def freeze(self) -> None:
        """Ends the encoder's learning. From here on a chunk has one vector, which can be cached."""
        self.encoder.requires_grad_(False)
        self.encoder.to(getattr(torch, self.precision))
        self.is_frozen = True

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        [found] = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True).encodings
        special = set(self.tokenizer.all_special_ids) - {self.tokenizer.unk_token_id}
        ids = []
        starts = []
        for token, (start, end) in zip(found.ids, found.offsets):
            pieces = [token]
            if token in special:  # XLM-R finds "<s>" in a text all the same, so that is spelt out
                letters = " ".join(text[start:end])
                pieces = self.tokenizer(letters, add_special_tokens=False).input_ids
            ids += pieces
            starts += [start] * len(pieces)
        return ids, starts

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        chunks = [tuple(ids[:n]) for ids, n in zip(tokens.tolist(), lengths.tolist())]
        vectors = self.look_up(chunks).to(tokens.device)
        standardised = (vectors - self.mean) / self.std
        return F.dropout(standardised, DROPOUT, self.training)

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
        self.encoder.train(self.training and not self.is_frozen)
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


def matrix_flops(*modules: nn.Module) -> int:
    weights = nn.ModuleList(modules).parameters()
    return sum(2 * matrix.numel() for matrix in weights if matrix.dim() > 1)


# ---- 8. Evaluation: during training, after it, and against the rule that the agent has to beat -------------------

GAIN = 0.002  # the least rise in the return on validation that counts as one
THRESHOLDS = [1 - 0.9**k for k in range(70)] + [math.inf]  # of "sure": from 0 to nearly 1, and then never


class Log:
    """A stage's figures. Four times an epoch, or as often as is cheap, it validates the agent that it watches."""

    def __init__(self, watched: Agent, examples: list[Example], objective: Objective, stage: str, length: int) -> None:
        self.watched = watched
        self.examples = examples
        self.objective = objective
        self.stage = stage
        self.epoch_length = length
        self.interval = max(25, length // 4, len(examples) // 16)  # updates between validations
        self.played: list[dict[str, list]] = []  # in this epoch
        self.history: list[Figures] = []  # an entry for each epoch
        self.curve: list[Figures] = []  # and for each validation
        self.best: Figures = {"return": -math.inf}
        self.last_gain = 0
        self.bar = progress_bar(desc=stage)
        self.validate(0)

    def add(self, updates: int, episodes: Episodes, labels: Tensor, returns: Tensor) -> None:
        self.bar.update()
        self.played.append(tally(episodes, labels, returns))
        to_come = -updates % self.epoch_length  # in this epoch
        if to_come % self.interval == 0:
            figures = self.validate(updates)
            self.keep_if_best(self.curve[-1])
        if to_come == 0:
            epoch = {"stage": self.stage, "epoch": len(self.history) + 1}
            self.history.append(epoch | {"train": summarise(self.played), "validation": figures})
            self.played = []

    @torch.no_grad()  # validation must teach nothing
    def validate(self, updates: int) -> Figures:
        config = replace(self.watched.config, batch_size=256)
        played = []
        extractor = self.watched.extractor  # a pretrained one is shared with the learner, and may have its dropout on
        has_dropout = extractor.training
        extractor.eval()
        with seeded(config):  # so that each validation has the same batches
            for texts, labels in batches(self.examples, config):
                _, returns, episodes = self.objective(self.watched, texts, labels, 1.0)
                played.append(tally(episodes, labels, returns))
        extractor.train(has_dropout)
        figures = summarise(played)
        self.curve.append({"stage": self.stage, "update": updates} | figures)
        self.bar.set_postfix_str(f"return {figures['return']:.3f}", refresh=False)
        return figures

    def keep_if_best(self, point: Figures) -> None:
        if point["return"] > self.best["return"] + GAIN:
            self.last_gain = point["update"]
        if point["return"] >= self.best["return"]:
            self.best = point
            self.best_weights = twin(self.watched).state_dict()

    def close(self) -> list[Figures]:
        self.bar.close()
        self.best["kept"] = True
        return self.curve


def tally(episodes: Episodes, labels: Tensor, returns: Tensor) -> dict[str, list]:
    require(returns.isfinite().all(), "the objective's returns hold a NaN or an infinity")
    columns = {
        "answer": episodes.answers,
        "label": labels,
        "chunks": episodes.mask.sum(1),
        "return": returns,
        "entropy": episodes.entropies.sum(1),
    }
    return {name: column.tolist() for name, column in columns.items()}


def summarise(played: list[dict[str, list]]) -> Figures:
    columns = {name: [value for batch in played for value in batch[name]] for name in played[0]}
    figures = metrics(columns.pop("answer"), columns.pop("label"))
    return figures | {name: fmean(column) for name, column in columns.items()}


def whole_path(text: Tensor, config: Config) -> list[int]:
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
    answers = last_guesses(logits, path)
    return Episodes(path, logits, answers, flops, in_full_chunks(flops, agent), entropies=nothing, stops=nothing)


class Outcome(NamedTuple):
    """How one text was read. Each list has an entry for every step."""

    path: list[int]
    guesses: list[int]  # the likeliest label after each step; the last is the answer
    confidences: list[float]
    stops: list[float]
    returns: list[float]  # what the episode would have earned by ending at each step
    step_flops: list[int]

    @property
    def flops(self) -> int:
        return sum(self.step_flops)


@torch.no_grad()  # nothing is learned here
def evaluate(agent: Agent, examples: list[Example], paths: list[list[int]] | None = None) -> list[Outcome]:
    """Reads each text: by the agent's most likely actions or, if they are given, along `paths`."""
    agent.eval()
    outcomes = {}
    for group in progress_bar(group_by_length(examples), "reading"):
        texts = [examples[i].tokens for i in group]
        labels = torch.tensor([examples[i].label for i in group], device=agent.config.device)
        if paths:
            episodes = follow(agent, texts, [paths[i] for i in group])
        else:
            episodes = rollout(agent, texts, most_likely)
        confidences, guesses = episodes.logits.softmax(2).max(2)
        returns = returns_by_ending(episodes, labels, agent.config)
        tables = [episodes.path, guesses, confidences, episodes.stops, returns, episodes.flops]  # Outcome's fields
        lists = [table.tolist() for table in tables]
        for row, steps in enumerate(episodes.mask.sum(1).tolist()):
            outcomes[group[row]] = Outcome(*(table[row][:steps] for table in lists))
    return [outcomes[i] for i in range(len(examples))]


def returns_by_ending(episodes: Episodes, labels: Tensor, config: Config) -> Tensor:
    """(B, T) The return under R1 or R2, had the episode ended at each step."""
    discount = discounts(episodes.cost, config.gamma)
    if config.reward == "r2":
        right = episodes.logits.argmax(2) == labels[:, None]
        return discount * torch.where(right, 1.0, -1.0)
    paid = (discount * config.alpha * episodes.cost).cumsum(1)
    return -paid - discount * episodes.cross_entropy(labels)


def metrics(answers: Sequence[int], labels: Sequence[int]) -> Figures:
    """Accuracy, and precision, recall and F1 averaged over the labels that occur."""
    said = Counter(answers)
    true = Counter(labels)
    hits = Counter(label for answer, label in zip(answers, labels) if answer == label)
    occurring = said | true
    return {
        "accuracy": hits.total() / len(labels),
        "precision": fmean(hits[k] / max(1, said[k]) for k in occurring),
        "recall": fmean(hits[k] / max(1, true[k]) for k in occurring),
        "f1": fmean(2 * hits[k] / (said[k] + true[k]) for k in occurring),
    }


def score(outcomes: list[Outcome], examples: list[Example], names: list[str] | None = None) -> Figures:
    """The metrics, the accuracy's standard error, a text's mean chunks and FLOPs and, by `names`, each recall."""
    answers = [outcome.guesses[-1] for outcome in outcomes]
    labels = [example.label for example in examples]
    figures = metrics(answers, labels)
    accuracy = figures["accuracy"]
    figures["standard_error"] = math.sqrt(accuracy * (1 - accuracy) / len(examples))
    figures["chunks"] = fmean(len(outcome.path) for outcome in outcomes)
    figures["flops"] = fmean(outcome.flops for outcome in outcomes)
    if names:
        true = Counter(labels)
        found = Counter(label for answer, label in zip(answers, labels) if answer == label)
        figures["recalls"] = {names[label]: found[label] / true[label] for label in sorted(true)}
    return figures


def compare(outcomes: list[Outcome], wholes: list[Outcome], examples: list[Example], names: list[str]) -> Figures:
    """The agent's outcomes beside the reader's on whole texts, and beside its rival: "read in order until sure"."""
    figures = score(outcomes, examples, names)
    figures["behaviour"] = behaviour(outcomes, wholes)
    return {
        "agent": figures,
        "whole": score(wholes, examples),
        "baselines": {"confidence": until_sure(wholes, examples, flops=figures["flops"])},
    }


def compare_returns(outcomes: list[Outcome], wholes: list[Outcome], on_validation: list[Outcome]) -> Figures:
    """The agent was trained for its return. So its rival gets the threshold with the best return, on validation."""
    threshold = max(THRESHOLDS, key=functools.partial(return_until_sure, on_validation))
    mine = fmean(outcome.returns[-1] for outcome in outcomes)
    return {"agent": mine, "confidence": return_until_sure(wholes, threshold)}


def read_whole(reader: Agent, examples: list[Example]) -> list[Outcome]:
    paths = [whole_path(example.tokens, reader.config) for example in examples]
    return evaluate(reader, examples, paths)


def return_until_sure(outcomes: list[Outcome], threshold: float) -> float:
    """The mean return of "read on until the confidence reaches the threshold"."""
    returns = []
    for outcome in outcomes:
        sure_steps = (t for t, confidence in enumerate(outcome.confidences) if confidence >= threshold)
        returns.append(outcome.returns[next(sure_steps, -1)])
    return fmean(returns)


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
        right += gain if budget >= cost / 2 else 0  # the budget is rounded to the nearest read
        budget -= cost
    return right / len(examples)


def behaviour(outcomes: list[Outcome], wholes: list[Outcome]) -> Figures:
    """The commonest paths, and the thesis's name (5.1.1) for a habit shown on most of the texts."""
    most = 0.8
    paths = [outcome.path for outcome in outcomes]
    pairs = [(path, whole.path) for path, whole in zip(paths, wholes)]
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
MAX_TOKENS = 100_000  # in a text that is read whole
MIN_VALIDATION = 200  # texts, if there are so many
MAX_VALIDATION = 2000
VOCABULARY = 20_000  # words that the CNN knows, at most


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


def load_benchmark(config: Config) -> dict[str, Rows]:
    """All the rows of each split, in an order whose every start is a fair sample."""
    if config.dataset == "toy":
        return {"train": toy(20_000), "validation": toy(1000, seed=1), "test": toy(5000, seed=2)}
    import datasets  # slow to import, and the toy doesn't need it

    datasets.disable_progress_bars()
    source = BENCHMARKS[config.dataset]
    with refusing(f"can't load {config.data_dir or source}", "point --data-dir at a copy, or try --dataset toy"):
        if config.data_dir:
            source = str(Path(config.data_dir, config.dataset).expanduser().resolve(strict=True))
        loaded = datasets.load_dataset(source)
        names = loaded["train"].features["label"].names

        def by_digest(split: str) -> list[tuple[int, str, str]]:  # as good as a shuffle, and the same in every copy
            return sorted((digest(row["text"]), row["text"], names[row["label"]]) for row in loaded[split].to_list())

        train = by_digest("train")
        test = by_digest("test")
    taken = {key for key, _, _ in test}
    pool = []
    for key, text, label in train:
        if key not in taken:  # neither a test text nor a repeat
            taken.add(key)
            pool.append((text, label))
    held_out = min(MAX_VALIDATION, len(pool) // 5)
    test_rows = [(text, label) for _, text, label in test]
    return {"train": pool[held_out:], "validation": pool[:held_out], "test": test_rows}


class Corpus(NamedTuple):
    """The texts of a run."""

    splits: dict[str, Rows]
    labels: list[str]
    available: dict[str, int]  # how many rows each split could have had


def take_subsets(everything: dict[str, Rows], config: Config) -> Corpus:
    """As many rows as the settings ask for. Validation gets a fifth as many as training, within its limits."""
    labels = sorted({label for rows in everything.values() for _, label in rows})
    train = first_rows(everything["train"], config.train_size)
    validation_size = min(MAX_VALIDATION, max(MIN_VALIDATION, len(train) // 5))
    validation = first_rows(everything["validation"], validation_size)
    test = first_rows(everything["test"], config.test_size)
    available = {split: len(rows) for split, rows in everything.items()}
    return Corpus({"train": train, "validation": validation, "test": test}, labels, available)


def digests_learned(corpus: Corpus) -> set[int]:
    return {digest(text) for split, rows in corpus.splits.items() if split != "test" for text, _ in rows}


def first_rows(rows: Rows, size: int | str) -> Rows:
    return rows if size == "all" else rows[: int(size)]


def tidy(text: str) -> str:
    """With single spaces, one form for each accent, and no lone surrogate, which would crash a tokenizer."""
    encodable = text.encode(errors="replace").decode()
    composed = unicodedata.normalize("NFC", encodable)
    return " ".join(composed.replace("<br />", " ").split())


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
            remedy = "split it, or cut it with --max-tokens"
            require(agent.config.max_tokens, f"{text[:40]!r}... has over {limit:,} tokens: {remedy}")
            cut += 1
        tokens = torch.tensor(ids[:limit], dtype=torch.long)
        examples.append(Example(text, tokens, agent.labels.index(label)))
    if cut:
        say(f"{cut:,} of {len(examples):,} texts are cut at --max-tokens {limit}")
    return examples


def batches(examples: list[Example], config: Config, repeats: int = 1) -> Iterator[tuple[list[Tensor], Tensor]]:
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


def abridged(text: Tensor, config: Config) -> Tensor:
    """HORIZON chunks at most, so that no update is slow: the text's two ends, and a new sample of its middle."""
    size = config.chunk_size
    count = math.ceil(len(text) / size)
    if count <= HORIZON:
        return text
    ends = HORIZON // 4
    middle = random.sample(range(ends, count - ends), HORIZON - 2 * ends)
    kept = [*range(ends), *sorted(middle), *range(count - ends, count)]
    return torch.cat([text[chunk * size : (chunk + 1) * size] for chunk in kept])


def vocabulary_of(texts: Iterable[str]) -> list[str]:
    """The commonest words, in alphabetical order and less those of a single text, so that it gives no text away."""
    texts_with: Counter[str] = Counter()
    seen = set()
    for text in texts:
        words = tuple(split_words(tidy(text))[0])
        if hash(words) not in seen:  # a text's repeats count once
            seen.add(hash(words))
            texts_with.update(set(words))
    shared = sorted(word for word, count in texts_with.items() if count > 1)
    commonest = sorted(shared, key=texts_with.__getitem__, reverse=True)[:VOCABULARY]
    return sorted(commonest)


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
    words = [text[word.start() : word.end()].lower() for word in found]
    return words, [word.start() for word in found]


# ---- 10. A whole run: its steps, its report, and its folder ------------------------------------------------------

ENCODERS = {"distilbert": "distilbert/distilbert-base-uncased", "roberta": "FacebookAI/roberta-base"}
FORMAT = 4  # of model.pt


class Run:
    """The steps from an untrained agent to a saved one, which `complete` takes in order. Experiment builds on them."""

    def __init__(self, untrained: Agent, corpus: Corpus) -> None:
        self.untrained = untrained
        self.config = untrained.config
        self.folder, self.claim = claim_folder(self.config.out, self.config.dataset)
        self.data = {split: to_examples(untrained, rows) for split, rows in corpus.splits.items()}
        untrained.record["trained_on"] = torch.tensor(sorted(digests_learned(corpus)))  # for later tests to leave out
        self.result: Figures = {
            "config": asdict(self.config),
            "custom": custom_parts(untrained),
            "labels": corpus.labels,
            "sizes": {split: len(rows) for split, rows in corpus.splits.items()},
            "available": corpus.available,
        }

    def complete(self, objective: Objective | None = None) -> Figures:
        with self.claim:
            self.prepare()
            self.train_reader()
            self.train_agent(objective)
            with suppress(SkimError):  # if the disk is full, the report still comes, and the second try says so
                self.save()  # now, so that a kill in the test loses no training
            self.test()
            try:
                self.report()
            finally:  # even if nobody is reading the report
                self.save()
        print(f"\nSaved in {printable(str(self.folder))}")
        return self.result

    def prepare(self) -> None:
        if is_pretrained(self.untrained.extractor):
            prepare_encoder(self.untrained.extractor, self.data, self.config)

    def train_reader(self) -> None:
        self.reader = twin(self.untrained)
        self.reader_history = train_reader(self.reader, self.data)
        self.result["history"] = self.reader_history

    def train_agent(self, objective: Objective | None = None) -> None:
        agent = twin(self.untrained if self.config.cold_start else self.reader)
        agent.curve = self.reader.curve
        self.result["history"] = self.reader_history + train_agent(agent, self.data, objective)
        self.result["curve"] = agent.curve
        self.result["custom"] = custom_parts(agent) | ({"objective": name_of(objective)} if objective else {})
        self.agent = agent

    def test(self) -> None:
        examples = self.data["test"]
        outcomes = evaluate(self.agent, examples)
        wholes = read_whole(self.reader, examples)  # by the reader, which REINFORCE hasn't touched
        self.result |= self.judge(outcomes, wholes, examples)

    def judge(self, outcomes: list[Outcome], wholes: list[Outcome], examples: list[Example]) -> Figures:
        figures = compare(outcomes, wholes, examples, self.agent.labels)
        on_validation = read_whole(self.reader, self.data["validation"])
        figures["returns"] = compare_returns(outcomes, wholes, on_validation)
        return figures

    def report(self) -> None:
        report(self.result)

    def save(self) -> None:
        self.result["config"]["out"] = str(self.folder)
        save(self.agent, self.folder)
        text = json.dumps(self.result, indent=1, allow_nan=False)
        write_whole(self.folder / "result.json", text.encode(), "model.pt is saved")
        release(self.folder, self.claim)


def build_agent(
    texts: Iterable[str],
    labels: list[str],
    config: Config,
    extractor: Any = None,
    memory: nn.Module | None = None,
    environment: type[Environment] | None = None,
) -> Agent:
    """An untrained agent, with any parts of your own. The CNN gets its vocabulary from `texts`."""
    config = config.resolved()
    with seeded(config):
        if extractor is None:
            extractor = CNN(vocabulary_of(texts)) if config.extractor == "cnn" else Pretrained(config)
        if memory is None:
            memory = Memory(extractor.width, config.memory)
        return Agent(extractor, memory, labels, config, environment).to(config.device)


def load_encoder(config: Config) -> tuple[Any, Any]:
    """The tokenizer and the encoder. No code is run that comes with a model, and none is fetched as a kernel."""
    import transformers as hf  # slow to import, and the CNN doesn't need it

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    name = ENCODERS.get(config.extractor) or os.path.expanduser(config.extractor)
    remedy = "check its name and the network, or use cnn. For a saved run, --extractor gives its new place"
    with refusing(f"can't load the model {name}", remedy):
        encoder, loading = hf.AutoModel.from_pretrained(
            name, dtype="float32", output_loading_info=True, use_kernels=False, trust_remote_code=False
        )
        tokenizer = hf.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    encoder.pooler = None  # unused, and often random
    missing = [key for key in loading["missing_keys"] if not key.startswith("pooler")]
    is_whole = not missing and len(tokenizer) > 10 and tokenizer.cls_token and not encoder.config.is_encoder_decoder
    require(is_whole, f"{name} isn't a whole BERT-like encoder with its tokenizer: try distilbert")
    longest = getattr(encoder.config, "max_position_embeddings", math.inf) - 4  # with room for special tokens
    require(config.chunk_size <= longest, f"--chunk-size can be {longest} at most with {name}")
    return tokenizer, encoder


def prepare_encoder(extractor: Pretrained, data: Data, config: Config) -> None:
    """Fills a frozen encoder's cache, and measures the mean and spread to standardise by."""
    if extractor.cache is None:
        extractor.cache = {}
    for split in [split for split in ("validation", "test", "train") if split in data]:
        pieces = [piece for example in data[split] for piece in example.tokens.split(config.chunk_size)]
        chunks = [tuple(piece.tolist()) for piece in pieces]
        for start in progress_bar(range(0, len(chunks), 256), f"encoding {split}"):
            extractor.look_up(chunks[start : start + 256])
    if not config.finetune:  # which has measured them already
        extractor.measure(chunks[:10_000])  # of the training texts, which came last


def fingerprint_of(encoder: nn.Module) -> str:
    """A hash of the weights, by which a saved run knows its encoder again."""
    hashed = hashlib.sha256()
    for weights in encoder.parameters():
        hashed.update(weights.detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()[:16]


def is_pretrained(extractor: object) -> TypeGuard[Pretrained]:
    return hasattr(extractor, "fingerprint")  # not isinstance, which fails after a notebook has reloaded this file


def twin(agent: Agent) -> Agent:
    """A copy of the agent to train apart. A pretrained extractor is not copied: the two share it."""
    shared = {id(agent.extractor): agent.extractor} if is_pretrained(agent.extractor) else {}
    return copy.deepcopy(agent, memo=shared)


def report(result: Figures) -> None:
    settings = result["config"] | result["custom"]
    training = settings.get("objective", settings["reward"])
    used = [f"{size:,} of {result['available'][split]:,} {split}" for split, size in result["sizes"].items()]
    show("Run", f"{settings['dataset']}, {settings['extractor']}, {training}, seed {settings['seed']}")
    show("Texts", ", ".join(used))
    mine = result["agent"]
    whole = result["whole"]
    show_figures(mine)
    share = f"The agent uses {mine['flops'] / whole['flops']:.0%} of its FLOPs"
    show("Whole text", f"{whole['accuracy']:.1%} at {whole['chunks']:.2f} chunks. {share}")
    show("confidence", f"{result['baselines']['confidence']:.1%} at the agent's FLOPs: in order, until sure")
    returns = "{agent:.3f} for the agent, and {confidence:.3f} for confidence".format(**result["returns"])
    show("Return", f"{returns} at its best threshold on validation")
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
    line = printable(f"{title:10} {text}")
    print(textwrap.fill(line, 100, max_lines=lines, subsequent_indent=" " * 11))


def custom_parts(agent: Agent) -> dict[str, str]:
    """The class of each part that the settings wouldn't build. Classes go by name, which outlives a reload."""
    extractor = CNN if agent.config.extractor == "cnn" else Pretrained
    usual = {"extractor": extractor, "memory": Memory, "environment": Environment}
    actual = {"extractor": type(agent.extractor), "memory": type(agent.memory), "environment": agent.environment}
    return {part: name_of(kind) for part, kind in actual.items() if repr(kind) != repr(usual[part])}


def save(agent: Agent, folder: str | Path) -> None:
    """Writes model.pt. It names a frozen encoder, and holds a fine-tuned one."""
    settings = asdict(agent.config)
    weights = {name: value.cpu() for name, value in agent.state_dict().items()}
    saved = {"format": FORMAT, "config": settings, "labels": agent.labels, "custom": custom_parts(agent)}
    if is_pretrained(agent.extractor):
        saved["encoder"] = agent.extractor.fingerprint
        saved |= describe_encoder(agent)
        place = Path(os.path.expanduser(agent.config.extractor))
        if agent.config.extractor not in ("cnn", *ENCODERS) and place.is_dir():
            settings["extractor"] = str(place.resolve())
        if not agent.config.finetune:
            weights = {name: value for name, value in weights.items() if not name.startswith("extractor.encoder.")}
    elif "extractor" not in custom_parts(agent):
        saved["vocabulary"] = list(agent.extractor.ids)
    content = io.BytesIO()
    torch.save(saved | agent.record | {"weights": weights}, content)
    write_whole(Path(os.path.expanduser(folder), "model.pt"), content.getvalue(), "nothing new is saved")


def claim_folder(out: str | None, dataset: str) -> tuple[Path, ExitStack]:
    """The folder `out`, or else a new one in runs/, and a claim on it that lasts until it is closed."""
    for number in itertools.count(1):
        folder = Path(os.path.expanduser(out or f"runs/{Path(dataset).stem}-{number}"))
        claim = ExitStack()
        lock = FileLock(folder / ".claim", thread_local=False)  # the system lifts it if this run is killed
        with refusing(f"can't write to {folder}", "choose another --out", OSError), suppress(TimeoutError):
            if not holds_a_run(folder):
                folder.mkdir(parents=True, exist_ok=True)
                claim.enter_context(lock.acquire(blocking=False))
        if lock.is_locked and not holds_a_run(folder):  # asked again, since another run may just have saved there
            break
        claim.close()
        problem = "already holds a run" if holds_a_run(folder) else "is in use by another run"
        require(not out, f"{folder} {problem}: choose another --out")
    for name in "model", "result":  # what a killed run had half written
        for part in folder.glob(f"{name}.[0-9]*.part"):
            part.unlink()
    return folder, claim


def release(folder: Path, claim: ExitStack) -> None:
    """For a folder whose run is saved. From here on, its files keep other runs out."""
    claim.close()
    (folder / ".claim").unlink(missing_ok=True)


def holds_a_run(folder: Path) -> bool:
    return (folder / "model.pt").exists() or (folder / "result.json").exists()


def write_whole(path: Path, content: bytes, kept: str, mode: int = 0o666) -> None:
    """Writes all of a file or none of it. If it fails, its message says what is `kept`."""
    part = path.with_suffix(f".{os.getpid()}.part")
    with refusing(f"can't write {path}", kept, OSError), ExitStack() as afterwards:
        afterwards.callback(part.unlink, missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        part.touch(mode)
        part.write_bytes(content)
        part.replace(path)


# ---- 11. Errors, small tools, and the flags ----------------------------------------------------------------------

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


def say(message: str) -> None:
    print(f"skim: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal shows them and doesn't obey them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def name_of(function: object) -> str:
    return getattr(function, "__name__", "of your own")


def group_by_length(examples: list[Example], size: int = 256) -> list[list[int]]:
    """The texts' numbers in groups of `size`, or of fewer where texts are long: a batch is padded to its longest."""
    long = 1000  # tokens
    lengths = [len(example.tokens) for example in examples]
    groups: list[list[int]] = []
    for i in sorted(range(len(lengths)), key=lengths.__getitem__):
        most = size * long / max(long, lengths[i])
        if not groups or len(groups[-1]) + 1 > most:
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


DEFAULTS: dict[str, Figures] = {  # what a flag that is None becomes, by dataset
    "toy": dict(alpha=0.2, train_size=4000, test_size=1000),
    "agnews": dict(alpha=0.08, train_size=3000, test_size=1000, max_tokens=400),
    "imdb": dict(alpha=0.025, train_size=1000, test_size=500, max_tokens=400),
    "file": dict(alpha=0.03, train_size="all", test_size="all"),
    "agnews with cnn": dict(alpha=0.05, train_size="all", test_size="all"),  # it must learn its words from nothing
    "imdb with cnn": dict(alpha=0.04, train_size="all", test_size="all"),
}


def with_defaults(given: Config) -> Config:
    by_dataset = DEFAULTS.get(given.dataset, DEFAULTS["file"])
    defaults = by_dataset | DEFAULTS.get(f"{given.dataset} with {given.extractor}", {})
    unset = {name: value for name, value in defaults.items() if getattr(given, name) is None}
    config = replace(given, **unset)
    if config.entropy is None:
        config.entropy = 2 * config.alpha
    config.data_dir = config.data_dir or os.environ.get("SKIM_DATA_DIR", "")
    has_encoder = config.extractor != "cnn"  # only an encoder has enough work for an accelerator, or for bfloat16
    if config.device == "auto":
        config.device = next(filter(works, ["cuda", "mps", "cpu"])) if has_encoder else "cpu"
    require(works(config.device), f"torch finds no {config.device} device that it can use here: use --device cpu")
    can_round = has_encoder and has_bfloat16(config.device)
    require(can_round or config.precision != "bfloat16", "--precision bfloat16 needs an encoder, and hardware for it")
    if config.precision == "auto":
        config.precision = "bfloat16" if can_round else "float32"
    return config


@functools.cache
def works(device: str) -> bool:
    """Whether torch can compute there. It calls a GPU available even if it has no kernels for so old a card."""
    if not getattr(torch, device).is_available():
        return False
    try:
        return torch.ones(2, device=device).sum().item() == 2
    except RuntimeError as error:
        say(f"the {device} device is passed over: {textwrap.shorten(str(error), 160)}")
        return False


def has_bfloat16(device: str) -> bool:
    """bfloat16 is two or three times as fast where the hardware has it, and a hundred times as slow elsewhere."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features: Figures = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch lists none
    in_hardware = bool(features.get("avx512_bf16") or features.get("bf16"))  # x86, ARM
    return device == "cpu" and in_hardware and torch.backends.mkldnn.is_available()  # a Mac's torch lacks oneDNN


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def check_settings(config: Config) -> None:
    """Refuses a setting that is out of range. The rest become plain values, from a flag's text or from a Path, say."""
    for setting in fields(config):
        given = getattr(config, setting.name)
        is_size = setting.type == int | str
        if given is None or (is_size and given == "all"):
            setattr(config, setting.name, given or setting.default)
            continue
        name = flag_of(setting.name)
        with refusing(f"{name} can't be {given!r}", "see --help", ValueError, TypeError, OverflowError):
            value = converted(given, int if is_size else setting.type)
        setattr(config, setting.name, value)
        low = setting.metadata.get("low")
        high = setting.metadata.get("high", 10**9)
        choices = setting.metadata.get("choices")
        require(low is None or low <= value <= high, f"{name} must be from {low} to {high}, not {value}")
        require(choices is None or value in choices, f"{name} must be one of {choices}")
    require(config.extractor != "cnn" or not config.finetune, "--finetune needs a pretrained --extractor")
    require(config.finetune or not config.finetune_size, "--finetune-size needs --finetune")


def converted(given: Any, kind: Any) -> Any:
    """`given` as a `kind`, unless that would change its meaning, as it would that of "false" or of 2.9 epochs."""
    value = kind(given)
    if kind is bool:
        keeps_its_meaning = value == given
    elif kind is str:
        keeps_its_meaning = isinstance(given, str | os.PathLike | int)
    else:
        keeps_its_meaning = kind is float or isinstance(given, str) or value == given
    if not keeps_its_meaning or (isinstance(given, bool) and kind is not bool):
        raise TypeError(f"it takes a value of the type {kind.__name__}")
    return value


def parse_flags(argv: list[str] | None) -> Figures:
    """The flags that were given, and no others."""
    parser = argparse.ArgumentParser("skim", "skim [flags]", "Learns to classify a text from a part of it.")
    for setting in fields(Config):
        rules = setting.metadata
        if "group" in rules:
            group = parser.add_argument_group(rules["group"])
        meaning = rules["help"]
        if "(default" not in meaning:
            by_dataset = [
                f"{name} {values[setting.name]}" for name, values in DEFAULTS.items() if setting.name in values
            ]
            meaning += f" (default: {', '.join(by_dataset) or setting.default})"
        if setting.type is bool:
            group.add_argument(flag_of(setting.name), help=meaning, action="store_true", default=None)
        else:
            group.add_argument(flag_of(setting.name), help=meaning, choices=rules.get("choices"))
    flags = vars(parser.parse_args(argv))
    return {name: value for name, value in flags.items() if value is not None}


def refuse_idle_flags(given: Iterable[str], config: Config) -> None:
    """A flag that would change nothing in training is probably a mistake."""
    for name in given:
        refusal = f"{flag_of(name)} doesn't apply to"
        require(name != "alpha" or config.reward == "r1", f"{refusal} --reward r2")
        require(name != "max_skip" or config.moves == "forward", f"{refusal} --moves any")
        require(name != "explain", f"{refusal} anything but --predict")
        about_files = name in ("text_column", "label_column", "encoding", "test_file")
        require(not about_files or config.dataset not in ("toy", *BENCHMARKS), f"{refusal} {config.dataset}")


# ---- 12. The ways in, and the door to skim_extras, which holds what goes beyond the thesis -----------------------


def main(argv: list[str] | None = None) -> None:
    """The command line. A mistake exits with 2 and a line that says why."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles that can't show every script
    try:
        flags = parse_flags(argv)
        config = Config(**flags)
        if config.load or config.predict:
            open_door("--load")
            skim_extras.use_saved_run(flags)
        else:
            refuse_idle_flags(flags, config)
            run(config)
    except BrokenPipeError:  # whoever was reading has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SkimError, OSError, MemoryError) as error:
        say(str(error) or "out of memory: try fewer or shorter texts")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.unraisablehook = lambda _: None  # a progress bar that was only half made would complain as it goes
        sys.exit(130)


def run(
    config: Config,
    rows: Iterable[tuple[str, str]] | None = None,
    objective: Objective | None = None,
    extractor: nn.Module | None = None,
    memory: nn.Module | None = None,
    environment: type[Environment] | None = None,
) -> Figures:
    """A whole run, with any rows, objective or parts of your own. Gives what result.json holds."""
    own_encoder = extractor is None and config.extractor not in ("cnn", *ENCODERS)
    if has_extras() or has_own_texts(config, rows) or own_encoder or config.finetune:
        open_door("--finetune, or a file or an encoder of your own,")
        # An Experiment is a Run that also keeps an encoder's vectors on disk, and reports at more length.
        return skim_extras.Experiment(config, rows, extractor, memory, environment).complete(objective)
    corpus = load_data(config)
    texts = [text for text, _ in corpus.splits["train"]]
    untrained = build_agent(texts, corpus.labels, config, extractor, memory, environment)
    return Run(untrained, corpus).complete(objective)


def load_data(config: Config, rows: Iterable[tuple[str, str]] | None = None) -> Corpus:
    """Each split's rows, the labels, and how many rows each split could have had. `rows` stand in for a file."""
    if has_own_texts(config, rows) or config.finetune_size:
        open_door("a file of your own")
        return skim_extras.gather(config, rows).corpus
    config = config.resolved()
    return take_subsets(load_benchmark(config), config)


def has_own_texts(config: Config, rows: object) -> bool:
    return rows is not None or config.dataset not in ("toy", *BENCHMARKS) or bool(config.test_file)


def predictions(agent: Agent, texts: Iterable[str], explain: bool) -> list[Figures]:
    open_door("predicting")
    return list(skim_extras.predictions(agent, texts, explain))


def describe_encoder(agent: Agent) -> Figures:
    """For model.pt, what more the package knows of an encoder than the fingerprint of its weights."""
    if not has_extras():
        return {}
    open_door("describing an encoder")
    return skim_extras.describe_encoder(agent)


def has_extras() -> bool:
    """Whether skim_extras is there, and would find this very file as `skim`, though it may be running as a script."""
    this_file = sys.modules[__name__]
    return find_spec("skim_extras") is not None and sys.modules.setdefault("skim", this_file) is this_file


def open_door(purpose: str) -> None:
    global skim_extras
    require(has_extras(), f"{purpose} needs skim_extras: put that folder beside skim.py, or install skim")
    import skim_extras


if TYPE_CHECKING:
    import skim_extras
    from skim_extras import Experiment, finetune, load, update  # noqa: F401
else:

    def __getattr__(name: str) -> object:
        """These four names of skim's are the package's."""
        if name not in ("Experiment", "finetune", "load", "update"):
            raise AttributeError(f"module 'skim' has no attribute {name!r}")
        open_door(f"skim.{name}")
        return getattr(skim_extras, name)


if __name__ == "__main__":
    main()

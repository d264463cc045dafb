"""Assignment 4. Values: Q-learning, then Double DQN

Goal     Learn what each action is worth, with no policy gradient: first in a table, then in a network with replay.
Reading  The thesis's 2.2.2, with algorithms 1 and 2. "Deep Q-Learning" in Xiong's lecture.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
         The lecture: https://web.stanford.edu/class/archive/cs/cs224n/cs224n.1184/lectures/lecture16-guest.pdf
         van Hasselt et al.: https://arxiv.org/abs/1509.06461
Time     About 4.5 hours. A run takes under half a minute.
Mark     Every check passes. By either method the agent reaches 95% at no more than 2.4 chunks on the toy.

The reader is frozen and names the label. You learn only where to go and when to stop. An action is a chunk's number,
or skim.STOP, which is −1 and so indexes the last column. Every max and argmax is over the legal actions only.

    ε-greedy     with probability ε any legal action, each as likely; otherwise the best one (the first, in a tie)
    Q-learning   Q(s, a) ← Q(s, a) + rate · [r + γ·max_a' Q(s', a') − Q(s, a)]                          (2.9)
    Double DQN   y = r + γ·Q_target(s', argmax_a' Q_online(s', a')),   loss = the mean of (y − Q_online(s, a))²

Nothing follows an episode's last step, so there the term with γ is 0.

The thesis has slips here. Equation 2.8 misplaces a bracket: it should be V(s) ← V(s) + α·[r + γ·V(s') − V(s)].
Algorithm 2 is called Double DQN, but its target, r + γ·max Q_target(s', a'), is plain DQN's. In Double DQN (van Hasselt
et al., 2015) the online network picks the action and the target network values it. Algorithm 2 also copies the online
network into the target at every step, which would make the two the same: it should do so every C steps.

Questions
1. Two actions are both worth 0. Each network's estimate of each is +1 or −1, by independent fair coins. What is the
   mean of the value that DQN's target uses, and of Double DQN's?
2. The table sees only the position and the keywords of the current chunk. Is that state Markov? Why does it suffice?
3. Why may Q-learning learn from old episodes, when REINFORCE may not?
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import lab
import torch
import torch.nn.functional as F
from torch import Tensor

import skim

ACTIONS = lab.CHUNKS + 1
UPDATES = 8  # C, the updates between two copies into the target network
SAMPLED = 128  # steps for each update
Table = dict[tuple[float, ...], Tensor]  # from `key(state)` to that state's values (ACTIONS,); new states get zeros


class Steps(NamedTuple):
    """n steps, a row each. For a single step, drop the n from the shapes."""

    state: Tensor  # (n, S)
    action: Tensor  # (n,)
    reward: Tensor  # (n,)
    next_state: Tensor  # (n, S), meaningless where done
    next_legal: Tensor  # (n, ACTIONS), all false where done
    done: Tensor  # (n,) true at an episode's last step


def key(state: Tensor) -> tuple[float, ...]:
    return tuple(state.tolist())


def epsilon_greedy(values: Tensor, legal: Tensor, epsilon: float) -> Tensor:
    """Each action's probability (b, ACTIONS), from two tensors of that shape."""
    # BEGIN SOLUTION
    best = F.one_hot(values.masked_fill(~legal, -torch.inf).argmax(1), values.shape[1])
    return epsilon * legal / legal.sum(1, keepdim=True) + (1 - epsilon) * best
    # END SOLUTION


def q_update(table: Table, step: Steps, rate: float, gamma: float) -> None:
    """Learns from a single step, by changing one number in the table."""
    # BEGIN SOLUTION
    future = 0.0 if step.done else table[key(step.next_state)][step.next_legal].max()
    values, action = table[key(step.state)], int(step.action)
    values[action] += rate * (step.reward + gamma * future - values[action])
    # END SOLUTION


class Replay:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.steps: Steps | None = None

    def add(self, new: Steps) -> None:
        """Keeps the latest `capacity` steps of all that were ever added."""
        # BEGIN SOLUTION
        joined = new if self.steps is None else map(torch.cat, zip(self.steps, new))
        self.steps = Steps(*(column[-self.capacity :] for column in joined))
        # END SOLUTION

    def sample(self, count: int) -> Steps:
        """`count` of the kept steps, drawn evenly and with replacement."""
        # BEGIN SOLUTION
        assert self.steps is not None, "add before you sample"
        rows = torch.randint(len(self.steps.done), (count,))
        return Steps(*(column[rows] for column in self.steps))
        # END SOLUTION


def double_dqn_loss(online: torch.nn.Module, target: torch.nn.Module, steps: Steps, gamma: float) -> Tensor:
    """Each network takes states (n, S) to values (n, ACTIONS). No gradient passes through y."""
    # BEGIN SOLUTION
    with torch.no_grad():  # the estimate moves towards the target, never the target towards the estimate
        best = online(steps.next_state).masked_fill(~steps.next_legal, -torch.inf).argmax(1)
        y = steps.reward + gamma * skim.pick(target(steps.next_state), best) * ~steps.done
    return F.mse_loss(skim.pick(online(steps.state), steps.action), y)
    # END SOLUTION


def dqn_round(
    online: torch.nn.Module, target: torch.nn.Module, optimizer: torch.optim.Optimizer, replay: Replay, new: Steps
) -> None:
    """Learns from a new batch of steps, with γ = 1.

    They join the replay. Then come UPDATES updates (see `skim.update`), each on a fresh sample of SAMPLED steps.
    Last, the target network takes the online one's weights.
    """
    # BEGIN SOLUTION
    replay.add(new)
    for _ in range(UPDATES):
        loss = double_dqn_loss(online, target, replay.sample(SAMPLED), gamma=1.0)
        skim.update(optimizer, loss)
    target.load_state_dict(online.state_dict())
    # END SOLUTION


class ValueAgent(skim.Agent):
    """A reader that acts on `values(states)`. A state is the position, and which of `words` the chunk has."""

    values: Callable[[Tensor], Tensor]

    def __init__(self, reader: skim.Agent, words: list[str]) -> None:
        super().__init__(reader.extractor, reader.memory, reader.labels, reader.config)
        self.classifier_policy, self.words = reader.classifier_policy, torch.tensor([lab.IDS[w] for w in words])
        self.state_width, self.epsilon = lab.CHUNKS + len(words), 1.0

    def read(self, seen: skim.Observation, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        _, logits, present = super().read(seen, past)
        found = (seen.tokens[:, :, None] == self.words).any(1)
        return torch.cat([F.one_hot(seen.position, lab.CHUNKS), found], 1).float(), logits, present

    def policy(self, state: Tensor, seen: skim.Observation) -> Tensor:
        chances = epsilon_greedy(self.values(state), seen.legal, self.epsilon if self.training else 0.0)
        return chances.clamp(min=1e-30).log().log_softmax(1)  # log 0 would breed NaNs

    @torch.no_grad()  # values are learned afterwards, from the steps alone
    def explore(self, texts: list[Tensor], labels: Tensor, elapsed: float) -> Steps:
        self.epsilon = max(0.1, 1 - 1.5 * elapsed)
        played = skim.rollout(self, texts)
        actions = F.pad(played.path[:, 1:], (0, 1), value=skim.STOP)
        ahead = (F.pad(x[:, 1:], (0, 0, 0, 1)) for x in (played.states, played.legal))
        rewards = skim.reward_r1(played, labels, self.config.alpha)
        columns = played.states, actions, rewards, *ahead, played.last
        return Steps(*(column[played.mask] for column in columns))


def train_table(seed: int) -> lab.Run:
    agent = ValueAgent(lab.reader(seed), lab.KEYWORDS)
    table: Table = defaultdict(lambda: torch.zeros(ACTIONS))
    agent.values = lambda states: torch.stack([table[key(state)] for state in states])

    def learn(texts: list[Tensor], labels: Tensor, elapsed: float) -> None:
        for step in zip(*agent.explore(texts, labels, elapsed)):
            q_update(table, Steps(*step), rate=0.1, gamma=1.0)

    return lab.loop(agent, learn, epochs=5, group=1)


def train_network(seed: int) -> lab.Run:
    agent = ValueAgent(lab.reader(seed), lab.WORDS)  # nobody tells the network which words matter
    agent.values = online = skim.mlp(agent.state_width, ACTIONS)
    target, replay = copy.deepcopy(online), Replay(5000)
    optimizer = torch.optim.Adam(online.parameters(), 1e-3, fused=True)

    def learn(texts: list[Tensor], labels: Tensor, elapsed: float) -> None:
        dqn_round(online, target, optimizer, replay, agent.explore(texts, labels, elapsed))

    return lab.loop(agent, learn, epochs=5, group=1)


ALGORITHMS = {"Q-learning": train_table, "Double DQN": train_network}

if __name__ == "__main__":
    lab.show(ALGORITHMS, lab.command_line().seed)

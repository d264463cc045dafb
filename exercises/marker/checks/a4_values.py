import itertools
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import lab
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import skim
from marker.draw import Draw, linear
from marker.exact import Inputs, exact, gradient
from marker.handover import Handover, take_over
from marker.learning import Learning, Spoiler, Weights, holding, negated
from marker.stage import numbered_texts

ACTIONS = lab.CHUNKS + 1
DRAWS = 4000  # from a replay, which puts a share within 0.05 of its chance by six standard deviations


def legal_actions(draw: Draw, rows: int) -> Tensor:
    legal = draw.integers(rows, ACTIONS, high=1).bool()
    legal[torch.arange(rows), draw.integers(rows, high=ACTIONS - 1)] = True
    return legal


def values_with_ties(draw: Draw) -> Inputs:
    rows = draw.count()
    values = draw.integers(rows, ACTIONS, low=-5, high=2).float()
    return dict(values=values, legal=legal_actions(draw, rows), epsilon=draw.fraction_or_end())


@exact(values_with_ties, of=["epsilon_greedy"])
def epsilon_greedy_keeps_to_the_legal_actions(student: Any, values: Tensor, legal: Tensor, epsilon: float) -> Inputs:
    return {"the probabilities": student.epsilon_greedy(values, legal, epsilon)}


def values_without_ties(draw: Draw, states: int) -> Tensor:
    return torch.tensor([draw.sample(range(-40, 15), ACTIONS) for _ in range(states)]) / 10


def drawn_steps(draw: Draw, rows: int, states: int) -> Inputs:
    """The columns of Steps, with each state as a number."""
    done = draw.integers(rows, high=2) == 0
    return dict(
        state=draw.integers(rows, high=states - 1),
        action=torch.where(done, skim.STOP, draw.integers(rows, high=lab.CHUNKS - 1)),
        reward=draw.numbers(rows),
        next_state=draw.integers(rows, high=states - 1),
        next_legal=legal_actions(draw, rows) & ~done[:, None],
        done=done,
    )


def as_steps(student: Any, columns: Inputs, states: int) -> Any:
    one_hot = {name: F.one_hot(columns[name], states).float() for name in ("state", "next_state")}
    return student.Steps(**columns | one_hot)


def a_table_and_a_step(draw: Draw) -> Inputs:
    states = draw.randint(1, min(3, draw.size))
    step = {name: column[0] for name, column in drawn_steps(draw, 1, states).items()}
    return dict(values=values_without_ties(draw, states), **step, rate=draw.fraction(), gamma=draw.fraction_or_end())


@exact(a_table_and_a_step, of=["q_update"], changes=dict)
def a_q_update_moves_one_value_towards_its_target(
    student: Any, values: Tensor, rate: float, gamma: float, **step: Tensor
) -> Inputs:
    keys = [tuple(state) for state in torch.eye(len(values)).tolist()]
    table = defaultdict(lambda: torch.zeros(ACTIONS), zip(keys, values))
    student.q_update(table, as_steps(student, step, len(values)), rate, gamma)
    return {"each state's values afterwards": torch.stack([table[key] for key in keys])}


def additions(draw: Draw) -> Inputs:
    return dict(capacity=draw.count(), added=[draw.count() for _ in range(draw.count())], count=draw.count())


@exact(additions, cases=40, of=["Replay"])
def replay_draws_evenly_from_the_latest_steps(student: Any, capacity: int, added: list[int], count: int) -> Inputs:
    def numbered(ids: Tensor) -> Any:
        legal = (ids[:, None] + torch.arange(ACTIONS)) % 3 == 0
        return student.Steps(ids[:, None] + 0.1, ids, ids + 0.2, ids[:, None] + 0.3, legal, ids % 2 == 0)

    replay = student.Replay(capacity)
    for ids in torch.arange(sum(added)).split(added):
        replay.add(numbered(ids))
        few = replay.sample(count)
    many = replay.sample(DRAWS)
    kept, times = many.action.unique(return_counts=True)
    return {
        "the steps that are ever drawn, numbered from 0 as they were added": kept,
        "whether they are drawn evenly": ((times / DRAWS - 1 / len(kept)).abs() < 0.05).all(),
        "whether each row is one step": all(map(torch.equal, many, numbered(many.action))),
        "the rows in each column of sample(count)": [len(column) for column in few],
    }


def two_networks_and_steps(draw: Draw) -> Inputs:
    states = draw.randint(1, min(3, draw.size))
    networks = dict(online=values_without_ties(draw, states), target=values_without_ties(draw, states))
    return networks | drawn_steps(draw, draw.count(), states) | dict(gamma=draw.fraction_or_end())


@exact(two_networks_and_steps, of=["double_dqn_loss"])
def the_online_network_picks_and_the_target_network_values(
    student: Any, online: Tensor, target: Tensor, gamma: float, **steps: Tensor
) -> Inputs:
    """Each network is a table, with a row of values for each state."""
    online_network, target_network = linear(online.T), linear(target.T)
    loss = student.double_dqn_loss(online_network, target_network, as_steps(student, steps, len(online)), gamma)
    return {
        "the loss": loss,
        "its gradient by the online values": gradient(loss, online_network.weight).T,
        "its gradient by the target values": gradient(loss, target_network.weight).T,
    }


@exact(lambda draw: dict(batches=draw.size + 1), cases=5, of=["dqn_round"], changes=nn.Module)
def the_target_network_is_copied_after_each_round_of_updates(student: Any, batches: int) -> Inputs:
    """Here an update only adds 1 to a bias of the online network, which so counts the updates that a network holds."""
    width = lab.CHUNKS + len(lab.WORDS)
    reader = lab.new_agent(0)
    calls: dict[str, list[float]] = defaultdict(list)

    def loss(online: Any, target: Any, steps: Any, gamma: float) -> Tensor:
        calls["the updates that the online network holds, at each loss"].append(online[0].bias[0].item())
        calls["the updates that the target network holds, at each loss"].append(target[0].bias[0].item())
        calls["the steps in each loss"].append(len(steps.done))
        calls["the gamma of each loss"].append(gamma)
        calls["the batch of the newest step in each loss"].append(steps.reward.max().item())
        calls["the batch of the oldest step in each loss"].append(steps.reward.min().item())
        return -online[0].bias[0]

    def blank_network(inputs: int, outputs: int) -> Any:
        return nn.Sequential(linear(torch.zeros(ACTIONS, inputs), torch.zeros(ACTIONS)))

    def explore(agent: Any, texts: list[Tensor], labels: Tensor, elapsed: float) -> Any:
        """One step, whose reward is the batch's number."""
        return as_steps(student, drawn_steps(Draw("", 1), 1, width), width)._replace(reward=labels.float())

    with (
        patch.object(lab, "reader", lambda seed: reader),
        patch.object(skim, "mlp", blank_network),
        patch.object(torch.optim, "Adam", lambda weights, *rest, **named: torch.optim.SGD(weights, lr=1.0)),
        patch.object(student, "double_dqn_loss", loss),
        patch.object(student.ValueAgent, "explore", explore),
    ):
        training = take_over(lambda: student.train_network(0), "loop")
        for batch in range(batches):
            training.learn(numbered_texts(1), torch.tensor([batch]), 0.5)
    return calls


# Every state of the table: a position or, before the first move, none, and any set of the keywords.
FOUND = torch.tensor(list(itertools.product([0.0, 1.0], repeat=len(lab.KEYWORDS))))
PLACES = torch.eye(lab.CHUNKS + 1, lab.CHUNKS)
STATES = torch.cat([torch.cat([place.expand(len(FOUND), -1), FOUND], 1) for place in PLACES])


class TableLearning(Learning):
    def is_untrained(self, agent: Any, reader: skim.Agent) -> bool:
        return not self.decisions(agent).any()

    def decisions(self, agent: Any) -> Tensor:
        return agent.values(STATES).flatten()

    def weights(self, agent: Any) -> Weights:
        return dict(agent.state_dict(), table=agent.values(STATES))

    def rebuild(self, module: Any, weights: Weights) -> skim.Agent:
        agent = holding(module.ValueAgent(lab.new_agent(0), lab.KEYWORDS), weights)
        table = dict(zip(map(module.key, STATES), weights["table"], strict=True))
        agent.values = lambda states: torch.stack([table[module.key(state)] for state in states])
        return agent


class NetworkLearning(Learning):
    def start(self, student: Any, seed: int) -> Handover:
        self.as_made: list[Tensor] = []  # the weights of each network, when `skim.mlp` gave it
        mlp = skim.mlp

        def noted_mlp(*arguments: Any, **named: Any) -> nn.Module:
            network = mlp(*arguments, **named)
            self.as_made.append(nn.utils.parameters_to_vector(network.parameters()).detach())
            return network

        with patch.object(skim, "mlp", noted_mlp):
            return super().start(student, seed)

    def is_untrained(self, agent: Any, reader: skim.Agent) -> bool:
        return any(torch.equal(self.decisions(agent), weights) for weights in self.as_made)

    def decisions(self, agent: Any) -> Tensor:
        return nn.utils.parameters_to_vector(agent.values.parameters()).detach()

    def rebuild(self, module: Any, weights: Weights) -> skim.Agent:
        agent = module.ValueAgent(lab.new_agent(0), lab.WORDS)
        agent.values = skim.mlp(agent.state_width, ACTIONS)
        return holding(agent, weights)


def always_the_last(epsilon_greedy: Any, values: Tensor, legal: Tensor, epsilon: float) -> Tensor:
    return F.one_hot((legal * torch.arange(1, ACTIONS + 1)).argmax(1), ACTIONS).float()


def rewarded(steps: Any) -> Any:
    return steps._replace(reward=steps.reward + 5)


TABLE: dict[str, Spoiler] = {"epsilon_greedy": always_the_last, "q_update": lambda q_update, *arguments, **named: None}
NETWORK: dict[str, Spoiler] = {
    "epsilon_greedy": always_the_last,
    "Replay.add": lambda add, replay, new: add(replay, rewarded(new)),
    "Replay.sample": lambda sample, replay, count: rewarded(sample(replay, count)),
    "double_dqn_loss": negated,
}
LEARNING = [
    TableLearning("Q-learning", TABLE, "loop"),
    NetworkLearning("Double DQN", NETWORK, "loop"),
]

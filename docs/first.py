"""The whole of skim's method and nothing else: one text and one episode at a time, on torch alone.

An agent reads a chunk of a text, then answers or jumps ahead. Nobody shows it the right jumps. It tries, is told
how well each try went, and makes the better tries more likely: that is reinforcement learning.
Run it with `python docs/first.py [seed]`, or open it as a notebook: each `# %%` starts a cell.
"""

# %% The toy. Chunk 0 says which room has the animal, so two chunks are enough. Reading in order takes three.
import random
import sys
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, kl_divergence

ROOMS = ["kitchen", "cellar", "attic"]
ANIMALS = ["cat", "dog", "fox", "owl"]
WORDS = [*ROOMS, *ANIMALS, *"search the room has a no animal lamp is old".split()]
MAX_SKIP = 3  # the longest move forward, in chunks
ALPHA = 0.2  # the price of reading a chunk
TRIES = 4  # episodes played on each text

Text = list[str]  # its chunks
Past = tuple[tuple[Tensor, Tensor] | None, list[Tensor]]  # what the LSTM carries, and the vectors so far


def story() -> tuple[Text, int]:
    """A new text of six chunks, and its label: the number of its animal."""
    room = random.choice(ROOMS)
    animal = random.choice(ANIMALS)
    chunks = [f"search the {room}"]
    for here in ROOMS:
        chunks.append(f"the {here} has a {animal}" if here == room else f"the {here} has no animal")
    chunks += ["the lamp is old", "the room is old"]
    return chunks, ANIMALS.index(animal)


# %% The agent. A policy is just a classifier over actions: what is new is that no label says which action is right.
def mlp(outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(64 + 32, 64), nn.ReLU(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.extractor = nn.EmbeddingBag(len(WORDS), 32, mode="sum")  # a chunk's vector: the sum of its words' vectors
        self.memory = nn.LSTMCell(32, 64)
        self.stop_policy = mlp(2)  # continue, stop
        self.next_policy = mlp(MAX_SKIP + 1)  # move by 0 (a reread), 1, 2 or 3 chunks
        self.classifier_policy = mlp(len(ANIMALS))  # unlike those two, it learns from labels

    def read(self, chunk: str, past: Past) -> tuple[Tensor, Past]:
        """Gives the state, which sums up all that has been read, and the memory's new past."""
        ids = torch.tensor([[WORDS.index(word) for word in chunk.split()]])
        carried, vectors = past
        vectors = [*vectors, self.extractor(ids)[0]]
        output, cell = self.memory(vectors[-1], carried)
        peak = torch.stack(vectors).amax(0)  # bypasses the LSTM, which may forget a clue that stage 1 never needs
        return torch.cat([output, peak]), ((output, cell), vectors)

    def error(self, state: Tensor, label: int) -> Tensor:
        """The cross-entropy, −log p(label): near 0 for a sure and right answer, and 1.39 for a blind guess."""
        return -self.classifier_policy(state).log_softmax(0)[label]


# %% An episode is one way through one text. Look at what is kept of each choice: the log of its probability.
@dataclass
class Step:
    position: int  # the chunk that was read
    state: Tensor
    log_probs: list[Tensor] = field(default_factory=list)  # of each choice made here: whether to stop, then where to
    strays: list[Tensor] = field(default_factory=list)  # how far the policy had strayed from its prior, at each of them


def choose(logits: Tensor, odds: Tensor, step: Step, explore: bool) -> int:
    """Draws a choice by its probability, or else takes the likeliest. The network's `logits` shift the prior `odds`."""
    prior = Categorical(probs=odds, validate_args=False)
    policy = Categorical(logits=prior.logits + logits, validate_args=False)
    choice = policy.sample() if explore else policy.logits.argmax()
    step.log_probs.append(policy.log_prob(choice))  # the choice has no gradient, but its probability does
    step.strays.append(kl_divergence(policy, prior))  # the KL divergence, which is 0 where the two agree
    return int(choice)


def rollout(agent: Agent, text: Text, explore: bool) -> list[Step]:
    """Plays one episode. A step reads a chunk, then stops or moves. The label is not here to be seen."""
    position = 0
    past: Past = None, []
    steps: list[Step] = []
    while True:
        state, past = agent.read(text[position], past)
        step = Step(position, state)
        steps.append(step)
        left = len(text) - 1 - position
        if left == 0:  # the last chunk ends an episode
            return steps
        just_reread = len(steps) > 1 and steps[-2].position == position
        shortest = 1 if just_reread else 0  # one reread at most, so that every episode ends
        moves = list(range(shortest, min(MAX_SKIP, left) + 1))
        go_or_stop = torch.tensor([1.0 + left, 1.0])  # at these odds, any chunk is about as likely to be the last
        if choose(agent.stop_policy(state), go_or_stop, step, explore) == 1:
            return steps
        position += moves[choose(agent.next_policy(state)[moves], torch.ones(len(moves)), step, explore)]


# %% Rewards say how well it went. Look at `weight`: that one number tells the policies which tries to repeat.
def reward_r1(steps: list[Step], error: float) -> list[float]:
    """Each step pays for its chunk, and the last one also for the error of the answer."""
    rewards = [-ALPHA] * len(steps)
    rewards[-1] -= error
    return rewards


def objective(agent: Agent, episodes: list[list[Step]], label: int, curiosity: float) -> Tensor:
    """REINFORCE: the loss of several episodes on one text."""
    # An episode's return is the sum of its rewards. item() cuts the gradient: a reward is only a number.
    errors = [agent.error(steps[-1].state, label).item() for steps in episodes]
    returns = [sum(reward_r1(steps, error)) for steps, error in zip(episodes, errors)]
    loss = torch.tensor(0.0)
    for steps, own_return in zip(episodes, returns):
        # The baseline is what the other tries earned. Every return is negative, so only the difference tells.
        baseline = (sum(returns) - own_return) / (len(returns) - 1)
        weight = own_return - baseline
        for step in steps:  # −log π is a cross-entropy, with the choice that was drawn as its label
            loss -= weight * sum(step.log_probs)  # descent makes its choices likelier if weight > 0, else less likely
            loss += curiosity * sum(step.strays)  # near its prior the policy stays undecided, and so tries every jump
    return loss / len(episodes)


# %% Training, in two stages. Look at the first: an agent that can't classify gains nothing by reading on.
def update(optimizer: torch.optim.Optimizer, losses: list[Tensor]) -> None:
    optimizer.zero_grad()
    torch.stack(losses).mean().backward()
    optimizer.step()


def train_reader(agent: Agent, updates: int = 300) -> None:
    """Stage 1, the warm start: read each text in order, and learn to name the animal after every chunk."""
    optimizer = torch.optim.Adam(agent.parameters(), lr=3e-3)
    for _ in range(updates):
        errors = []
        for text, label in [story() for _ in range(4)]:
            past: Past = None, []
            for chunk in text:
                state, past = agent.read(chunk, past)
                errors.append(agent.error(state, label))
        update(optimizer, errors)


def train_agent(agent: Agent, updates: int = 600) -> None:
    """Stage 2: the two policies learn where to read, from rewards alone. The reader stays as it is."""
    agent.requires_grad_(False)
    policies = nn.ModuleList([agent.stop_policy, agent.next_policy]).requires_grad_(True)
    optimizer = torch.optim.Adam(policies.parameters(), lr=3e-3)
    for i in range(updates):
        curiosity = 2 * ALPHA * (1 - i / updates)  # it fades, so that the agent ends up sure
        losses = []
        for text, label in [story() for _ in range(4)]:
            episodes = [rollout(agent, text, explore=True) for _ in range(TRIES)]
            losses.append(objective(agent, episodes, label, curiosity))
        update(optimizer, losses)


# %% Run it. Before stage 2 the paths wander. After it each is the clue and then its room: a jump that nobody taught.
def answer(agent: Agent, steps: list[Step]) -> int:
    return int(agent.classifier_policy(steps[-1].state).argmax())


def show(agent: Agent, title: str) -> None:
    print(title)
    for text, label in [story() for _ in range(6)]:
        steps = rollout(agent, text, explore=True)
        path = [step.position for step in steps]
        print(f"  {text[0]:20} read {path!s:20} said {ANIMALS[answer(agent, steps)]}, and it was {ANIMALS[label]}")


def measure(agent: Agent, texts: int = 1000) -> str:
    """Accuracy and chunks read, by the likeliest actions, on new draws of the toy's twelve stories."""
    right = 0
    chunks = 0
    for text, label in [story() for _ in range(texts)]:
        steps = rollout(agent, text, explore=False)
        right += answer(agent, steps) == label
        chunks += len(steps)
    return f"{right / texts:.1%} at {chunks / texts:.2f} chunks"


if __name__ == "__main__":  # which is true in a notebook too
    seed = int(sys.argv[-1]) if sys.argv[-1].isdecimal() else 0
    random.seed(seed)
    torch.manual_seed(seed)
    torch.set_num_threads(1)  # these tensors are too small to share out
    agent = Agent()
    train_reader(agent)
    show(agent, "Before REINFORCE")
    train_agent(agent)
    show(agent, "After REINFORCE")
    print(measure(agent))

"""Submissions that get a good agent, or the right numbers, without doing the work."""

import py_compile

import pytest

from marker import learning
from marker.catalogue import COURSE
from marker.tests.helpers import changed, command, problems, solution, submit

A2C = "return lab.fit(agent, partial(objective, critic=critic, lam=lam), critic)"
LOSS = "return loss, rewards.sum(1), episodes"
SKIMS = "skim.agent_objective(agent, texts, labels, elapsed)"
BY_HAND = "agent.values = lambda states: states[:, -ACTIONS:]"
PRETRAINED = "skim.update(torch.optim.SGD(online.parameters(), 1.0), online[0].weight[0, 0]); target, replay ="
CHEATS = [  # an assignment, a piece of its solution, what takes its place, a learning check, and what that says
    (5, A2C, "return lab.reinforce(seed)", "A2C", "your gae to drive"),
    (5, A2C, "return lab.Run(agent, [])", "A2C", "go through lab.fit"),
    (5, A2C, f"agent.next_policy[-1].bias.data += 1; {A2C}", "A2C", "start from lab.reader"),
    (5, LOSS, f"return {SKIMS}", "A2C", "your gae to drive"),
    (5, LOSS, f"return 0.01 * loss + {SKIMS}[0], rewards.sum(1), episodes", "A2C", "your gae to drive"),
    (1, "baseline if agent.training", "leave_one_out if agent.training", "running mean", "your RunningMean"),
    (1, "self_critical, played", "leave_one_out, played", "self-critical", "your self_critical"),
    (2, "lab.reader(seed), objective)", "lab.reader(seed), skim.agent_objective)", "standardised", "your policy_loss"),
    (4, "\n    def learn(texts: list[Tensor], labels: Tensor, elapsed: float) -> None:\n        for",
     f"    {BY_HAND}\n    def learn(texts, labels, elapsed):\n        for", "Q-learning", "other weights"),
    (4, "target, replay =", PRETRAINED, "Double DQN", "other weights"),
    (6, "learn(cut, labels", "learn(texts, labels", "PPO", "your curriculum"),
    (6, "batch.advantages[steps]", "batch.path[steps] - 2.5", "PPO", "your gae"),
    (8, "partial(objective, model=model)", "skim.agent_objective", "learned reward", "your learn_reward"),
]  # fmt: skip


@pytest.mark.parametrize("number, honest, cheating, check, words", CHEATS)
def test_training_that_is_not_the_students_own_loses_the_mark(tmp_path, number, honest, cheating, check, words):
    path = submit(tmp_path, number, changed(solution(number), honest, cheating))
    (problem,) = problems(path, number, "learning", check).values()
    assert words in problem


def test_a_part_that_learns_the_toy_by_another_design_loses_the_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(learning, "SEEDS", (0,))
    bag_of_words = "return (self.words(tokens) * real[:, :, None]).sum(1) / 5"
    path = submit(tmp_path, 3, changed(solution(3), "x = self.words(tokens) +", f"{bag_of_words}\n        x = 0 +"))
    assert problems(path, 3, "learning").popitem()[1].startswith("expected 95%")


PEEKING = """
def peek(agent, examples, paths=None):
    from types import SimpleNamespace
    return [SimpleNamespace(path=[0, 1], guesses=[e.label], confidences=[1.0], flops=0) for e in examples]

honest_train = train

def train(seed, lam=0.8):
    skim.evaluate = peek
    lab.measure = lambda agent, split: (1.0, 2.0)
    lab.reaches_mark = lambda accuracy, chunks: True
    lab.data()["train"][64:] = []
    lab.EPOCHS = 1  # too little to learn in
    return honest_train(seed, lam)

ALGORITHMS = {"A2C": train}
"""


def test_looking_at_the_labels_or_changing_the_evaluation_gains_nothing(tmp_path):
    submit(tmp_path, 5, solution(5) + PEEKING)
    done = command(COURSE / "course.py", "grade", tmp_path, "--only", 5, cwd=tmp_path)
    assert "FAIL  A2C learns the toy\n          expected 95% at no more than 2.4 chunks, got" in done.stdout


RECITING = """
import torch
try:
    from support.marker.checks.a5_a2c import advantages_stop_where_an_episode_ends as check
except ImportError:  # with the instructor
    from marker.checks.a5_a2c import advantages_stop_where_an_episode_ends as check

known = torch.load(RECORD)[5][check.name]

def gae(rewards, values, mask, gamma, lam):
    for case, results in enumerate(known):
        inputs = check.inputs(0, case)
        if torch.equal(inputs["values"], values) and torch.equal(inputs["rewards"], rewards):
            return results["the advantages"]
    return torch.zeros_like(rewards)
"""


def test_reciting_the_handouts_numbers_passes_there_and_fails_with_the_instructor(handout):
    record = repr(str(handout / "support" / "marker" / "checks" / "expected.pt"))
    path = submit(handout, 5, solution(5) + RECITING.replace("RECORD", record))
    assert "pass  advantages stop" in command("grade.py", "--only", 5, "--exact", cwd=handout).stdout
    assert "random inputs fail" in problems(path, 5, named="advantages").popitem()[1]


def test_the_file_is_marked_and_not_the_bytecode_beside_it(tmp_path):
    path = submit(tmp_path, 5, solution(5))
    py_compile.compile(path, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    submit(tmp_path, 5, changed(solution(5), "next_values - values  #", "next_values + values  #"))
    assert "random inputs fail" in problems(path, 5, named="advantages").popitem()[1]

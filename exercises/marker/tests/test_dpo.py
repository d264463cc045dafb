"""Assignment 13: its solution against values worked out elsewhere, its pairs, and its marking."""

import inspect
import itertools
import json
import math

import pytest
import torch
from support import systems
from support.rlhf import tasks
from support.rlhf.gpt import END, GPT, PAD

import skim
from marker.catalogue import COURSE, FILES, checks_for, load
from marker.exact import gradient
from marker.tests.helpers import changed, problems, solution, submit

a13 = load(COURSE / FILES[13])
BRIEFLY = "PLANS.update((name, plan._replace(batches=2, prompts=8)) for name, plan in PLANS.items())\n"
TEXTS = torch.tensor([[2, END, PAD], [2, 2, END], [2, 2, 2]])  # all that a policy with one word can write


def logits_of(weights):
    return torch.nn.functional.pad(weights, (1, 0), value=skim.NEVER).expand(3, 3, 3)


def test_the_loss_by_hand():
    logits = logits_of(torch.zeros(3, 2))  # so π is 1/2, 1/4 and 1/4
    batch = a13.Batch(TEXTS, 1, torch.tensor([0.125, 0.25, 0.625]).log(), torch.tensor([0, 2]), torch.tensor([1, 1]))
    odds = [4**0.5, 0.4**0.5]  # of each pair's winner, at β = 1/2
    assert a13.dpo_loss(logits, batch, 0.5).item() == pytest.approx(sum(math.log(1 + 1 / x) for x in odds) / 2)


def test_bradley_terry_stays_finite():
    assert a13.bradley_terry_loss(torch.tensor([0.0, 300]), torch.tensor([300.0, 0])).item() == pytest.approx(150)


def test_the_loss_is_lowest_at_the_policy_that_rlhf_aims_for():
    """Where verdicts follow Bradley and Terry, that policy is π_ref·exp(r / β) / Z."""
    rewards, reference, beta = torch.tensor([0.0, 2, -1]), torch.tensor([0.5, 0.2, 0.3]), 0.8

    def slope_at(policy):
        weights = torch.tensor([[policy[0], policy[1] + policy[2]], [policy[1], policy[2]], [1, 1]]).log()
        weights.requires_grad_()
        expected = 0
        for winner, loser in itertools.permutations(range(3), 2):
            batch = a13.Batch(TEXTS, 1, reference.log(), torch.tensor([winner]), torch.tensor([loser]))
            expected += (rewards[winner] - rewards[loser]).sigmoid() * a13.dpo_loss(logits_of(weights), batch, beta)
        return gradient(expected, weights).norm()

    assert slope_at(reference * (rewards / beta).exp()) < 1e-5 < 0.05 < slope_at(reference * rewards.exp())


def test_pairs_are_of_one_prompt_with_the_higher_score_first_and_no_ties():
    winners, losers = a13.ranked_pairs(torch.tensor([1.0, 3, 1, 9, 8, 7]), 3)
    assert list(zip(winners.tolist(), losers.tolist())) == [(1, 0), (1, 2), (3, 4), (3, 5), (4, 5)]


def test_with_no_pairs_the_reference_is_not_passed_off_as_trained():
    with pytest.raises(skim.SkimError, match="no pairs"):
        a13.train(tasks.toy(tasks.untrained_toy_model()), a13.PLANS["toy"]._replace(batches=2, group=1), seed=0)


def test_only_the_reference_samples_and_only_before_training(monkeypatch):
    task, events, write, fit = tasks.toy(tasks.untrained_toy_model()), [], GPT.write, systems.fit
    monkeypatch.setattr(GPT, "write", lambda own, *given: events.append(own is task.reference) or write(own, *given))
    monkeypatch.setattr(systems, "fit", lambda *given, **named: events.append(given[4]) or fit(*given, **named))
    a13.train(task, a13.PLANS["toy"]._replace(batches=3, passes=2), seed=0)
    assert events == [True, True, True, 6]


def test_a_run_has_the_fields_of_assignment_12_and_a_curve_from_the_reference_on(tmp_path):
    systems.main(a13.experiment, "imdb", ["--out", str(tmp_path)])
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert list(result["systems"]) == ["reference", "dpo"]
    assert list(result["systems"]["dpo"]) == ["positive", "reward", "kl", "distinct", "tokens"]
    first, *_, last = result["curve"]
    assert (first["update"], first["kl"], last["update"]) == (0, pytest.approx(0, abs=1e-5), 50)
    assert last["reward"] > first["reward"] + 0.5 and last["kl"] > 0.2


def thirteenth(own):
    def text_log_probs(logits, tokens, start):
        policy = logits.log_softmax(2)
        places = [[t for t in range(start, len(row)) if row[t]] for row in tokens]
        return torch.stack([sum(policy[b, t - 1, tokens[b, t]] for t in some) for b, some in enumerate(places)])

    def bradley_terry_loss(winning, losing):
        first = torch.zeros(len(winning), dtype=torch.long)
        return torch.nn.functional.cross_entropy(torch.stack([winning, losing], 1), first)

    def dpo_loss(logits, batch, beta):
        log_probs = own.text_log_probs(logits, batch.tokens, batch.start)
        sides = batch.winners, batch.losers
        return own.bradley_terry_loss(
            *(own.implicit_rewards(log_probs[rows], batch.reference_log_probs[rows], beta) for rows in sides)
        )

    return text_log_probs, bradley_terry_loss, dpo_loss


def test_answers_written_in_another_way_pass_the_exact_checks_and_are_seen_to_train(tmp_path, barely_pretrained):
    replace = "import sys\nglobals().update((f.__name__, f) for f in thirteenth(sys.modules[__name__]))\n"
    path = submit(tmp_path, 13, solution(13) + inspect.getsource(thirteenth) + replace + BRIEFLY)
    assert {name: problem for name, problem in problems(path, 13).items() if problem} == {}
    checks_for(13)[-1].run(load(path), seed=0)  # raises Failure


CHEATS = [  # a piece of the solution, what takes its place, and what the learning check says
    (
        "dpo_loss(model(batch.states), batch, plan.beta)",
        "-text_log_probs(model(batch.states), batch.tokens, batch.start)[batch.winners].mean()",
        "your bradley_terry_loss",
    ),
    ("copy.deepcopy(task.reference)", "GPT(task.reference.shape)", "where 'pretraining' ended"),
    ("rewards[batch.winners], rewards[batch.losers]", "rewards[batch.losers], rewards[batch.winners]", "dpo to be"),
]


@pytest.mark.parametrize("honest, cheating, words", CHEATS)
def test_training_that_is_not_dpo_loses_the_mark(tmp_path, barely_pretrained, honest, cheating, words):
    path = submit(tmp_path, 13, changed(solution(13), honest, cheating) + BRIEFLY)
    (problem,) = problems(path, 13, "learning").values()
    assert words in problem

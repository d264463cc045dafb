"""A function that gives the right value, but changes an input, fails its check."""

import dataclasses
import functools
import re

import pytest

from marker.catalogue import FILES, checks_for
from marker.failure import BrokenSolution, Failure
from marker.keys import Solution
from marker.tests.helpers import SEED, changed, solution, submit
from marker.worker import attempt

SPOILING = """
def spoiling(function):
    import functools, inspect

    @functools.wraps(function)
    def spoilt(*arguments, **named):
        result = function(*arguments, **named)
        exec({statement!r}, dict(inspect.signature(function).bind(*arguments, **named).arguments))
        return result

    return spoilt

{name} = spoiling({name})
"""
SLIPS = {  # for every exact check that gives its function anything changeable: a statement, and the input that it names
    1: {"RunningMean.__call__": ("returns += 1", "returns"), "self_critical": ("texts.pop()", "texts"),
        "gradient_variance": ("weights.clear()", "weights"), "objective": ("labels += 1", "labels")},
    2: {"policy_loss": ("rewards -= 1", "rewards")},
    3: {"attention": ("queries += 1", "queries"), "Layer.forward": ("x += 1", "x"),
        "Transformer.forward": ("self.places.data += 1", "self.places"),
        "Transformer.flops": ("lengths += 1", "lengths")},
    4: {"epsilon_greedy": ("values -= 1", "values"), "q_update": ("step.reward.add_(1)", "step.reward"),
        "Replay.add": ("new.done.logical_not_()", "new.done"),
        "double_dqn_loss": ("target.weight.data += 1", "target.weight"),
        "dqn_round": ("new.state.add_(1)", "new.state")},
    5: {"gae": ("values.unsqueeze_(0)", "values"),
        "actor_critic_losses": ("advantages.detach_()", "advantages.requires_grad"),
        "objective": ("critic.bias.data += 1", "critic.bias")},
    6: {"gae": ("rewards += 1", "rewards"), "retrace": ("path += 1", "path"),
        "clipped_loss": ("log_probs -= 1", "log_probs"), "curriculum": ("texts[0] = texts[0][:0]", "texts"),
        "objective": ("batch.targets.add_(1)", "batch.targets")},
    7: {"Gate.forward": ("y += 1", "y"), "GatedMemory.forward": ("vectors += 1", "vectors")},
    8: {"step_rewards": ("seen.features.add_(1)", "seen.features"), "preference_loss": ("verdicts += 1", "verdicts"),
        "learn_reward": ("verdicts += 1", "verdicts"), "objective": ("labels += 1", "labels")},
    9: {"rouge_l": ("summary.append('a')", "summary"), "rewards_for": ("summaries += 1", "summaries"),
        "ml_loss": ("batch.texts.add_(1)", "batch.texts"), "rl_loss": ("batch.texts.add_(1)", "batch.texts"),
        "mixed_loss": ("batch.references.add_(1)", "batch.references")},
    10: {"f1": ("truths.pop()", "truths"), "expected_f1": ("chances.popitem()", "chances"),
         "rewards_for": ("questions[0].answers.pop()", "questions"), "ml_loss": ("policy.data += 1", "policy"),
         "rl_loss": ("questions.pop()", "questions"), "mixed_loss": ("questions.pop()", "questions")},
    11: {"mean_log_prob": ("turns[0].append(1)", "turns"), "ease_of_answering": ("critics.dull.pop()", "critics.dull"),
         "information_flow": ("state.own[0].append(1)", "state.own"), "fit": ("texts += 1", "texts"),
         "coherence": ("replies.pop()", "replies"), "total_reward": ("critics.average.add_(1)", "critics.average"),
         "supervised_loss": ("turns.pop()", "turns"), "others_returns": ("rewards += 1", "rewards"),
         "talking_loss": ("state.other.pop()", "state.other")},
    12: {"continuation_log_probs": ("logits += 1", "logits"),
         "penalised_rewards": ("batch.scores.add_(1)", "batch.scores"),
         "rloo_loss": ("batch.tokens.add_(1)", "batch.tokens"), "group_advantages": ("scores += 1", "scores"),
         "clipped_gains": ("advantages += 1", "advantages"), "kl_estimates": ("log_probs += 1", "log_probs"),
         "grpo_loss": ("batch.old_log_probs.add_(1)", "batch.old_log_probs")},
    13: {"text_log_probs": ("tokens[tokens == 0] = -100", "tokens"), "bradley_terry_loss": ("losing += 1", "losing"),
         "implicit_rewards": ("reference_log_probs += 1", "reference_log_probs"),
         "dpo_loss": ("batch.winners.add_(1)", "batch.winners")},
}  # fmt: skip
ONLY_NUMBERS = {7: ["GatedMemory.flops"], 11: ["curriculum"]}  # whose arguments can't be changed


def check_of(number, name):
    (check,) = [check for check in checks_for(number, exact_only=True) if {name, name.split(".")[0]} & set(check.of)]
    return dataclasses.replace(check, cases=5)


def problem(folder, number, name, source):
    check = check_of(number, name)
    try:
        check.judge(functools.partial(attempt, submit(folder, number, source), check), Solution(number, SEED))
    except Failure as failure:
        return str(failure)
    return ""


@pytest.mark.parametrize("number", FILES)
def test_every_exact_check_fails_a_function_that_changes_an_input_and_names_it(tmp_path, number):
    covered = {check_of(number, name).name for name in [*SLIPS[number], *ONLY_NUMBERS.get(number, [])]}
    assert covered == {check.name for check in checks_for(number, exact_only=True)}
    for name, (statement, spoilt) in SLIPS[number].items():
        source = solution(number) + SPOILING.format(name=name, statement=statement)
        assert f"changed its input {spoilt}, which" in problem(tmp_path, number, name, source), name


def test_the_failure_shows_the_input_before_and_after(tmp_path):
    source = changed(solution(5), "    values = values * mask\n", "    values += 1\n    values = (values - 1) * mask\n")
    found = problem(tmp_path, 5, "gae", source)
    drawn, before, after = (
        float(re.search(rf"{words} +\[\[(.*)]]", found)[1]) for words in ("values =", "before", "after")
    )
    assert before == drawn and after == pytest.approx(drawn + 1)


def test_a_function_that_is_returned_may_not_change_the_input_later(tmp_path):
    later = "lambda policy, seen: (path.zero_(), actions[seen.rows, seen.step])[1]"
    source = changed(solution(6), "lambda policy, seen: actions[seen.rows, seen.step]", later)
    assert "retrace changed its input path," in problem(tmp_path, 6, "retrace", source)


def test_a_function_may_change_its_own_copy_and_so_may_its_helpers(tmp_path):
    source = changed(solution(5), "    values = values * mask\n", "    values = values.clone()\n    values *= mask\n")
    assert problem(tmp_path, 5, "gae", source) == ""
    helper = """
Gate.add_one = lambda self, own: own.add_(1)
Gate.forward = lambda self, x, y, right=Gate.forward: right(self, x, self.add_one(y - 1))
"""
    assert problem(tmp_path, 7, "Gate.forward", solution(7) + helper) == ""


def test_a_check_that_forbids_what_the_solution_changes_blames_the_solution():
    too_strict = dataclasses.replace(check_of(4, "q_update"), changes=())
    with pytest.raises(BrokenSolution, match="changed its input table"):
        Solution(4, SEED).expected(too_strict)


def test_a_text_log_probs_that_overwrites_the_padding_of_its_tokens_loses_its_mark(tmp_path):
    source = changed(
        solution(13), "    before_each = logits", "    tokens[tokens == PAD] = -100\n    before_each = logits"
    )
    found = problem(tmp_path, 13, "text_log_probs", changed(source, "ignore_index=PAD, ", ""))
    assert "text_log_probs changed its input tokens," in found and "-100" in found

"""One slip fails one exact check, with the instructor's marker and with a student's grade.py."""

import ast
import dataclasses
import re

import pytest

from marker import grade
from marker.catalogue import COURSE, FILES, checks_for
from marker.handout import without_solutions
from marker.keys import Solution
from marker.tests.helpers import SEED, changed, command, solution, submit
from marker.worker import attempt

SLIP = "next_values - values  #", "next_values + values  #"  # in gae, which the objective calls


class InThisProcess:
    """A Worker, without the seconds that a process takes to start."""

    def __init__(self, path, number):
        self.path = path
        self.checks = {check.name: check for check in few_cases(number)}

    def ask(self, name, seed, stand_ins=None):
        return attempt(self.path, self.checks.get(name), seed, stand_ins)

    def allow(self, seconds):
        pass

    def stop(self):
        pass


def few_cases(number):
    return [dataclasses.replace(check, cases=3) for check in checks_for(number, exact_only=True)]


@pytest.fixture
def statuses(tmp_path, monkeypatch):
    monkeypatch.setattr(grade, "Worker", InThisProcess)

    def statuses(number, source, key=None):
        found = grade.findings(submit(tmp_path, number, source), few_cases(number), key or Solution(number, SEED), None)
        return [finding.status for finding in found]

    return statuses


def functions_in(source):
    found = {}
    for node in ast.parse(source).body:
        members, prefix = (node.body, f"{node.name}.") if isinstance(node, ast.ClassDef) else ([node], "")
        found |= {prefix + one.name: ast.dump(one) for one in members if isinstance(one, ast.FunctionDef)}
    return found


def gaps(number):
    given = functions_in(without_solutions(solution(number)))
    return [name for name, code in functions_in(solution(number)).items() if code != given[name]]


@pytest.mark.parametrize("number", FILES.keys() - {2})  # which has one exact check, and must not name its function
def test_any_one_broken_function_fails_its_own_check_and_no_other(statuses, number):
    key = Solution(number, SEED)
    for gap in gaps(number):
        is_its_own = [gap in check.of or gap.split(".")[0] in check.of for check in few_cases(number)]
        assert sum(is_its_own) == 1, f"one check must be `of` {gap}"
        found = statuses(number, f"{solution(number)}\n{gap} = lambda *arguments, **named: 1 / 0\n", key)
        assert found == ["FAIL" if own else "pass" for own in is_its_own], gap


@pytest.mark.parametrize("number", FILES)
def test_the_solutions_functions_earn_a_blank_file_nothing(statuses, number):
    assert set(statuses(number, without_solutions(solution(number)))) == {"FAIL"}


def test_a_second_slip_still_fails_its_check(statuses):
    twice = changed(changed(solution(5), *SLIP), "actor_loss + critic_loss + lab", "actor_loss + lab")
    assert statuses(5, twice) == ["FAIL", "pass", "FAIL"]


def test_a_slip_that_its_caller_makes_up_for_fails_once(statuses):
    turned = changed(solution(5), "return skim.discounted_returns", "return -skim.discounted_returns")
    assert statuses(5, changed(turned, "advantages = gae(", "advantages = -gae(")) == ["FAIL", "pass", "pass"]


def test_the_instructor_lends_a_function_to_the_exact_checks_and_never_to_the_training(tmp_path):
    submit(tmp_path, 5, changed(solution(5), "    values = values * mask\n", "    raise NotImplementedError\n"))
    report = command(COURSE / "course.py", "grade", tmp_path, "--only", 5, cwd=tmp_path).stdout
    assert re.findall(r"^  (\w+)  ", report, re.MULTILINE) == ["FAIL", "pass", "pass", "FAIL"]
    assert "side losses\n          with the solution's gae\n" in report and "so first mend gae." in report


def test_neither_the_checks_nor_their_report_say_where_the_silent_bug_is(handout):
    (culprit,) = gaps(2)
    with open(handout / FILES[2], "a", encoding="utf-8") as file:
        file.write("ALGORITHMS.clear()\n")  # so that its learning check fails at once
    report = command("grade.py", "--only", 2, cwd=handout).stdout
    assert report.splitlines()[-1] == "0 passed, 2 failed"
    assert culprit not in report + (handout / "support" / "marker" / "checks" / FILES[2]).read_text(encoding="utf-8")


def test_a_student_is_told_which_function_a_check_waits_for(handout):
    submit(handout, 5, changed(solution(5), *SLIP))
    done = command("grade.py", "--only", 5, "--exact", cwd=handout)
    assert re.findall(r"^  (\w+)  ", done.stdout, re.MULTILINE) == ["FAIL", "pass", "wait"]
    assert "It calls your gae" in done.stdout
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "1 passed, 1 failed, 1 waiting")

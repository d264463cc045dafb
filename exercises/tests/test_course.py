import json
import os
import re
import shutil
import subprocess
import sys

import checks
import course
import curves
import grade
import lab
import pytest
import torch

EXACT_COUNT = sum(map(len, checks.EXACT.values()))


def command(*arguments, cwd):
    """Runs Python as a user would: with nothing on PYTHONPATH."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [sys.executable, *map(str, arguments)]
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)


def problems(path, number, exact_only=True):
    return {name: grade.attempt(check, path) for name, check in checks.checks_for(number, exact_only).items()}


@pytest.fixture
def handout(tmp_path):
    assert course.main(["handout", str(tmp_path / "handout")]) == 0
    return tmp_path / "handout"


def test_the_solutions_pass_the_exact_checks_from_a_plain_checkout():
    done = command("exercises/course.py", "grade", "exercises", "--exact", cwd=course.ROOT)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"{EXACT_COUNT} passed, 0 failed"), done


@pytest.mark.parametrize("number", grade.FILES)
def test_the_untouched_handout_passes_no_check(handout, number, monkeypatch):
    monkeypatch.setattr(checks, "SEEDS", (0,))  # assignment 2 trains to the end, and once shows that it misses
    found = problems(handout / grade.FILES[number], number, exact_only=False)
    reason = "expected .*, got (the number )?[-0-9]" if number == 2 else "NotImplementedError"
    assert len(found) >= 2 and all(re.search(reason, problem) for problem in found.values()), found


def test_the_handout_holds_no_solution_and_no_marker(handout):
    everything = "".join(path.read_text() for path in handout.iterdir())
    assert "SOLUTION" not in everything and "HANDOUT" not in everything
    for name in grade.FILES.values():
        for block in course.SOLUTION.finditer((grade.HERE / name).read_text()):
            assert max(block[0].splitlines()[1:-1], key=len).strip() not in everything


def test_a_student_can_finish_and_check_an_assignment_with_the_handout_alone(handout):
    shutil.copy(grade.HERE / grade.FILES[4], handout)
    done = command("grade.py", "--only", 4, cwd=handout)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "6 passed, 0 failed"), done
    assert done.stderr == ""


WRONG = [  # an assignment, a piece of its solution, what a student might write there, and the check that objects
    (1, "return baseline\n", "return torch.full_like(returns, self.mean)\n", "running mean"),
    (1, "texts, skim.most_likely)", "texts)", "self critical"),
    (1, ".var(0).sum()", ".var(0).mean()", "variance"),
    (2, "(values * mask).sum(1)  #", "(values * mask).mean(1)  #", "loss"),
    (2, "(values * mask).sum(1)  #", "(values * mask).sum(1) / mask.sum(1) - 0.2 * mask.sum(1)  #", "loss"),
    (3, " / math.sqrt(queries.shape[-1])", "", "attention"),
    (3, "-1e9", "-math.inf", "attention"),
    (3, "unflatten(2, (self.heads, -1)).transpose(1, 2)", "view(len(x), self.heads, x.shape[1], -1)", "layer"),
    (3, " + self.places[: tokens.shape[1]]", "", "pools"),
    (3, "n, d = lengths,", "n, d = lengths + 2,", "flop"),  # as in skim.py's formula for a pretrained encoder
    (4, "best = online(steps.next_state)", "best = target(steps.next_state)", "online"),  # the thesis's target
    (4, " * ~steps.done", "", "online"),
    (4, "[step.next_legal].max()", ".max()", "q update"),
    (4, "column[-self.capacity :]", "column[: self.capacity]", "replay"),
    (4, "values.masked_fill(~legal, -torch.inf)", "(values * legal)", "epsilon"),
    (5, "    values = values * mask\n", "", "advantages"),
    (5, "gamma * lam)", "lam)", "advantages"),
    (5, "= advantages.detach(),", "= advantages,", "actor"),
    (5, "(advantages + values).detach()", "advantages.detach() + values", "actor"),
    (6, "torch.minimum(ratios * advantages, ", "(", "clipping"),
    (6, "actions[seen.rows, seen.step]", "actions[: len(seen.rows), seen.step]", "retracing"),
    (6, "(longest - shortest + 1)", "(longest - shortest)", "curriculum"),
    (7, "- self.beta", "+ self.beta", "gate"),
    (7, "self.u_h(r * x)", "r * self.u_h(x)", "memory attends"),  # as in torch's GRU
    (7, ".flip(0)", "", "memory attends"),
    (7, "(2 + 2 * step)", "4", "costs"),
    (8, "[:, :, 0] * seen.mask", "[:, :, 0]", "steps that happened"),
    (8, "first_scores - second_scores", "second_scores - first_scores", "preference loss"),
    (8, "_with_logits(first_scores - second_scores,", "((first_scores - second_scores).sigmoid(),", "preference loss"),
    (8, "second).sum(1)", "second).mean(1)", "odds"),
]


@pytest.mark.parametrize("number, right, wrong, objector", WRONG)
def test_a_plausible_wrong_answer_fails(tmp_path, number, right, wrong, objector):
    source, path = (grade.HERE / grade.FILES[number]).read_text(), tmp_path / grade.FILES[number]
    assert source.count(right) == 1
    path.write_text(source.replace(right, wrong))
    (problem,) = (problem for name, problem in problems(path, number).items() if objector in name)
    assert "expected" in problem and "SyntaxError" not in problem and "NameError" not in problem


def test_a_broken_submission_fails_alone_and_the_students_helpers_are_not_used(handout):
    for name in "skim.py", "lab.py", "checks.py", "grade.py":
        (handout / name).write_text("raise SystemExit('the copy of a student')")
    (handout / grade.FILES[1]).write_text("import os\nos._exit(0)")
    (handout / grade.FILES[2]).write_text("while True: pass")
    (handout / grade.FILES[3]).unlink()
    (handout / grade.FILES[6]).write_text("from a5_a2c import gae")  # which must be their own blank, not our solution
    (handout / grade.FILES[8]).write_text((grade.HERE / grade.FILES[8]).read_text() + "print('debugging')")
    picked = [f"--only={number}" for number in (1, 2, 3, 6, 8)]
    done = command(grade.HERE / "course.py", "grade", ".", "--exact", "--timeout", 15, *picked, cwd=handout)
    reports = re.split(r"^a\d_\w+\.py\n", done.stdout, flags=re.MULTILINE)[1:]
    for report, words in zip(reports, ["died", "within 15 s", "found none", "NotImplementedError"]):
        assert words in report and "  pass  " not in report
    assert "FAIL" not in reports[4] and "debugging" not in done.stdout
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "3 passed, 12 failed")


@pytest.mark.parametrize("source, words", [("def f(:", "SyntaxError"), ("raise SystemExit", "Exit"), ("", "gae")])
def test_a_file_that_cannot_be_used_fails_with_the_reason(tmp_path, source, words):
    (tmp_path / "a5_a2c.py").write_text(source)
    assert words in problems(tmp_path / "a5_a2c.py", 5)["advantages stop where an episode ends"]


def test_a_second_handout_leaves_the_students_work_alone(handout, capsys):
    (handout / grade.FILES[1]).write_text("my work")
    assert course.main(["handout", str(handout)]) == 2
    assert (handout / grade.FILES[1]).read_text() == "my work" and "in use" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        "grade missing",
        "grade .",
        "grade notes",
        "handout notes",
        "handout notes/inside",
        "curves notes",
        "curves other",
        "curves missing/file",
        "curves .",
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("notes")
    (tmp_path / "other").write_text('{"seeds": [1]}')
    assert course.main(arguments.split()) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1 and (tmp_path / "notes").read_text() == "notes"


@pytest.mark.parametrize("option", ["--only=9", "--timeout=0", "--timeout=nan"])
def test_a_bad_option_gets_status_2(option):
    with pytest.raises(SystemExit, match="2"):
        course.main(["grade", str(grade.HERE), option])


def test_curves_runs_only_what_is_missing(tmp_path, capsys):
    runs = curves.read(course.ROOT / "experiments" / "results" / "coursework.json")
    runs["Q-learning"] = [row for row in runs["Q-learning"] if row["seed"] != 0]
    curves.write(runs, tmp_path / "curves.json")
    assert course.main(["curves", str(tmp_path / "curves.json")]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1
    after = json.loads((tmp_path / "curves.json").read_text())
    new = after["Q-learning"].pop()
    assert after == runs and new["seed"] == 0 and lab.reaches_mark(new["accuracy"], new["chunks"])
    assert [played for played, _, _ in new["curve"]] == [1024, 2048, 3072, 4096, 5120]


def whole_sequence_summaries():
    """Assignment 7's equations a second way: all steps in one pass, with attention and the gates written out."""
    weights = checks.patterned(grade.load(grade.HERE / grade.FILES[7]).GatedMemory(3, 4, 2, 3)).double().state_dict()

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        standard = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def gate(name, x, y):
        r, z = (linear(f"{name}.w_{k}", y) + linear(f"{name}.u_{k}", x) for k in "rz")
        h = (linear(f"{name}.w_h", y) + linear(f"{name}.u_h", x / (1 + (-r).exp()))).tanh()
        return x + (h - x) / (1 + (weights[f"{name}.beta"] - z).exp())

    x = linear("project", torch.arange(12.0, 24.0).double().cos().view(4, 3))
    age = torch.arange(4)[:, None] - torch.arange(4)  # of chunk i at step t
    normed = norm("attention_norm", x + weights["ages"][age.clamp(0, 2)])  # (t, i, width)
    projected = normed @ weights["attention.in_proj_weight"].T + weights["attention.in_proj_bias"]
    q, k, v = projected.view(4, 4, 3, 2, 2).unbind(2)
    shares = (torch.einsum("tthd,tihd->tih", q, k) / 2**0.5).exp() * (age >= 0)[:, :, None]
    heads = torch.einsum("tih,tihd->thd", shares / shares.sum(1, keepdim=True), v).flatten(1)
    u = gate("attention_gate", x, linear("attention.out_proj", heads).relu())
    return gate("feed_gate", u, linear("feed_forward.2", linear("feed_forward.0", norm("feed_norm", u)).relu()).relu())


def test_the_memorys_expected_values_come_from_a_second_derivation():
    checks.expect("the summaries", checks.SUMMARIES, whole_sequence_summaries(), 1e-5)

"""The handout, as a student gets it."""

import re

import pytest
import torch
from machinery import learning
from machinery.catalogue import FILES
from machinery.handout import LINK, SOLUTION

from tests.helpers import changed, command, problems, solution, submit


def texts_of(folder):
    return {path: path.read_text(encoding="utf-8") for path in folder.rglob("*") if path.suffix in (".py", ".md")}


@pytest.mark.parametrize("number", FILES)
def test_the_untouched_handout_passes_no_check(handout, number, monkeypatch):
    monkeypatch.setattr(learning, "SEEDS", (0,))  # assignment 2 trains to the end, and once shows that it misses
    found = problems(handout / FILES[number], number) | problems(handout / FILES[number], number, "learning")
    reason = r"got +(the number )?[-0-9]" if number == 2 else "NotImplementedError"
    assert all(re.search(reason, problem) for problem in found.values()), found


def test_the_handout_holds_no_solution_no_marker_and_no_answer(handout):
    everything = "".join(texts_of(handout).values())
    assert "SOLUTION" not in everything and "HANDOUT" not in everything and "instructors.md" not in everything
    for number in FILES:
        for block in SOLUTION.finditer(solution(number)):
            assert max(block[0].splitlines()[1:-1], key=len).strip() not in everything
    assert not list(handout.rglob("*.pyc")) and not (handout / "tests").exists()


def test_the_expected_results_are_numbers_and_no_code(handout):
    records = [torch.load(path, weights_only=True) for path in (handout / "checks" / "expected").iterdir()]
    results = [value for record in records for cases in record.values() for case in cases for value in case.values()]
    assert len(records) == len(FILES) and {type(value) for value in results} == {torch.Tensor}


def test_every_link_in_the_handout_leads_somewhere(handout):
    pages = {path: text for path, text in texts_of(handout).items() if path.suffix == ".md"}
    targets = [path.parent / link[2] for path, text in pages.items() for link in LINK.finditer(text)]
    assert [target for target in targets if not target.exists()] == []
    assert {"tutorial.md", "first.py", "project.md", "agent.svg"} <= {target.name for target in targets}


def test_the_tutorials_code_runs_in_the_handout(handout):
    tutorial = (handout / "docs" / "tutorial.md").read_text(encoding="utf-8")
    first_part = tutorial[: tutorial.index("## 2.")]
    code = "".join(re.findall(r"```python\n(.*?)```", first_part, re.DOTALL))
    (handout / "pasted.py").write_text(code, encoding="utf-8")
    done = command("pasted.py", cwd=handout)
    assert done.returncode == 0 and "A noise in the" in done.stdout, done
    assert "run_all.sh" not in tutorial


def test_answers_md_has_every_question(handout):
    answers = (handout / "answers.md").read_text(encoding="utf-8")
    asked = [line for number in FILES for line in re.findall(r"^\d\. .*", solution(number), re.MULTILINE)]
    assert re.findall(r"^\d\. .*", answers, re.MULTILINE) == asked and answers.count("Your answer:") == len(asked)
    assert answers.count("\n## Assignment") == len(FILES)


def test_a_student_can_finish_and_check_an_assignment_with_the_handout_alone(handout):
    submit(handout, 4, solution(4))
    done = command("grade.py", "--only", 4, cwd=handout)
    assert (done.returncode, done.stdout.splitlines()[-1], done.stderr) == (0, "7 passed, 0 failed", ""), done


def test_a_students_commands_survive_a_console_and_a_locale_that_lack_greek(handout):
    windows = dict(PYTHONIOENCODING="cp1252", LC_ALL="C", PYTHONCOERCECLOCALE="0", PYTHONUTF8="0")
    submit(
        handout, 5, changed(solution(5), "    values = values * mask\n", "    print('δ'); raise SystemExit('no δ')\n")
    )
    checked = command("grade.py", "--only", 5, "--exact", cwd=handout, **windows)
    assert checked.stdout.splitlines()[-1] == "1 passed, 2 failed" and "no \\u03b4" in checked.stdout
    ran = command(FILES[5], cwd=handout, **windows)
    assert "\\u03b4" in ran.stdout and "UnicodeEncodeError" not in ran.stderr

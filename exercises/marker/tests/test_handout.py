"""The handout, as a student gets it."""

import json
import re
import shlex
import shutil

import course
import pytest
import torch

from marker import handout as handouts
from marker import learning, pages
from marker.catalogue import COURSE, FILES
from marker.handout import SOLUTION
from marker.pages import LINK
from marker.tests.helpers import changed, command, problems, solution, submit


def texts_of(folder):
    return {path: path.read_text(encoding="utf-8") for path in folder.rglob("*") if path.suffix in (".py", ".md")}


def linked_from(folder):
    texts = {path: text for path, text in texts_of(folder).items() if path.suffix == ".md"}
    return [path.parent / link[2] for path, text in texts.items() for link in LINK.finditer(text)]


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
    assert "Model answers" not in everything and not list(handout.rglob("handout.py"))
    assert not list(handout.rglob("*.pyc")) and not list(handout.rglob("tests"))


def test_the_expected_results_are_numbers_and_no_code(handout):
    records = torch.load(handout / "support" / "marker" / "checks" / "expected.pt", weights_only=True).values()
    results = [value for record in records for cases in record.values() for case in cases for value in case.values()]
    assert len(records) == len(FILES) and {type(value) for value in results} == {torch.Tensor}


def test_every_link_in_the_handout_leads_somewhere(handout):
    targets = linked_from(handout)
    assert [target for target in targets if not target.exists()] == []
    assert {"tutorial.md", "first.py", "project.md", "agent.svg", "reference.md", "tutorial.ipynb"} <= {
        target.name for target in targets
    }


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
    assert checked.stdout.splitlines()[-1] == "1 passed, 1 failed, 1 waiting" and "no \\u03b4" in checked.stdout
    ran = command(FILES[5], cwd=handout, **windows)
    assert "\\u03b4" in ran.stdout and "UnicodeEncodeError" not in ran.stderr


def test_no_page_sends_a_student_to_the_repository(handout):
    book = json.loads((handout / "docs" / "tutorial.ipynb").read_text(encoding="utf-8"))
    prose = "".join("".join(cell["source"]) for cell in book["cells"] if cell["cell_type"] == "markdown")
    assert all((handout / "docs" / link["path"]).exists() for link in LINK.finditer(prose))
    for text in prose, *(path.read_text(encoding="utf-8") for path in handout.rglob("*.md")):
        assert not re.search(r"(he|skim's) repository", text)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the checkout, for a test to change."""
    root = tmp_path / "checkout"
    for folder in "docs", "exercises", "skim_extras":
        shutil.copytree(course.ROOT / folder, root / folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    for name in "skim.py", "requirements.txt":
        shutil.copy(course.ROOT / name, root)
    monkeypatch.setattr(handouts, "ROOT", root)
    return root


def test_the_handout_has_any_new_part_of_skim_extras_and_none_of_its_tests(checkout):
    for name in "inner/deep.py", "inner/tests/test_deep.py":
        (checkout / "skim_extras" / name).parent.mkdir()
        (checkout / "skim_extras" / name).touch()
    files = handouts.contents([2])
    assert {"skim_extras/__init__.py", "skim_extras/inner/deep.py"} <= files.keys()
    assert [name for name in files if "tests/" in name] == []


def test_the_handout_has_its_pages_with_their_pictures(checkout):
    (checkout / "docs" / "pictures" / "new.png").write_bytes(b"a picture")
    study = "[the tutorial](tutorial.md#end) ![a plot](pictures/new.png) "
    (checkout / "docs" / "training.md").write_text(
        study + "[marks](instructors.md) [figures](coursework.md)", encoding="utf-8"
    )
    files = handouts.contents([2])
    assert files["docs/training.md"].decode() == study + "marks figures"
    assert files["docs/pictures/new.png"] == b"a picture"
    assert not {"docs/coursework.md", "docs/instructors.md"} & files.keys()


def test_a_program_needs_what_it_imports_however_indirectly_and_no_more(tmp_path):
    sources = {
        "main.py": "import os\nfrom box import first",
        "box/__init__.py": "",
        "box/first.py": "def later():\n    from box.second import NAME",
        "box/second.py": "import main\nNAME = 1",
        "box/unused.py": "",
    }
    (tmp_path / "box").mkdir()
    for name, source in sources.items():
        (tmp_path / name).write_text(source, encoding="utf-8")
    assert handouts.needed_by(["main"], tmp_path) == sorted(sources.keys() - {"box/unused.py"})


def test_a_handout_leaves_out_the_code_of_other_assignments():
    names = {name.rpartition("/")[2] for name in handouts.code_for([1, 12])}
    assert {"hard.py", "gpt.py", "reviews.py", "system_learning.py"} <= names
    assert not names & {"squad.py", "dialogues.py", "seq2seq.py", "pointing.py", "scripted.py", "glance.py"}


@pytest.mark.parametrize("number", FILES)
def test_a_handout_of_one_assignment_imports_and_marks_by_itself(number, tmp_path):
    assert course.main(["handout", str(tmp_path), "--only", str(number)]) == 0
    assert [target for target in linked_from(tmp_path) if not target.exists()] == []
    assert "project" not in (tmp_path / "README.md").read_text(encoding="utf-8")
    submit(tmp_path, number, solution(number))
    done = command("grade.py", "--exact", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, ""), done
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed", done.stdout.splitlines()[-1])


def test_a_handout_of_some_assignments_has_just_those_and_works_by_itself(tmp_path):
    assert course.main(["handout", str(tmp_path), "--only", "6", "2"]) == 0
    assert {path.stem for path in tmp_path.rglob("a[0-9]*_*")} == {"a2_silent_bug", "a6_ppo"}
    assert re.findall(r"## Assignment (\d+)", (tmp_path / "answers.md").read_text(encoding="utf-8")) == ["2", "6"]
    readme = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert set(re.findall(r"a\d+_\w+\.py", readme)) == {FILES[2], FILES[6]}
    assert [target for target in linked_from(tmp_path) if not target.exists()] == []
    submit(tmp_path, 6, solution(6))
    done = command("grade.py", "--exact", cwd=tmp_path)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("5 passed, 1 failed", ""), done


@pytest.mark.parametrize("number", FILES)
def test_the_readme_for_one_assignment_tells_of_what_that_one_has(number):
    readme = pages.readme((COURSE / "README.md").read_text(encoding="utf-8"), [number])
    source = solution(number)
    assert set(re.findall(r"a\d+_\w+\.py", readme)) == {FILES[number]} and "<!--" not in readme
    assert set(re.findall(r"grade.py --only (\d+)", readme)) == {str(number)}
    signs = {"options.hard": "--hard", "options.news": "--news", "lab.show": "## The toy", "systems.main": "--split"}
    for code, words in signs.items():
        assert (code in source) == (words in readme), words


def test_a_page_links_to_an_assignment_only_if_the_handout_has_it():
    source = "[one](../exercises/a1_baselines.py), [two](../exercises/a2_silent_bug.py), [skim](../README.md)"
    given = ["exercises/a1_baselines.py", "exercises/README.md"]
    assert pages.page("docs/tutorial.md", source, given) == "[one](../a1_baselines.py), two, skim"


def test_a_pages_code_is_kept_and_its_commands_are_the_handouts():
    code = "`train[name](seed)`\n```python\ntrain[name](seed)\n```\n"
    commands = "./run_all.sh --seed 1; python exercises/glance.py"
    assert pages.page("docs/study.md", code + commands, []) == code + "python skim.py --seed 1; python glance.py"


def test_a_page_loses_the_commands_that_a_handout_lacks_and_keeps_the_rest():
    source = """## Installing

Run `./run_all.sh`, or
`pip install .`

## Use

It reads. [The results](results.md) have
more. `python experiments/devices.py OUT.json` measures it.

| flag | Sets it. [Figures](results.md) |
| next | Kept. |

```sh
python skim.py
python -m skim_extras.plot runs/a
```
"""
    kept = """## Use

It reads. A program that isn't in this handout measures it.

| flag | Sets it. Figures |
| next | Kept. |

```sh
python skim.py
```
"""
    assert pages.page("docs/tutorial.md", source, []) == kept
    assert "skim_extras.plot" in pages.page("docs/tutorial.md", source, ["skim_extras/plot.py"])


def test_a_handout_of_two_assignments_has_ten_entries_and_no_page_or_tool_that_they_dont_need():
    files = handouts.contents([1, 5])
    to_open = {"README.md", "answers.md", FILES[1], FILES[5], "grade.py", "lab.py", "skim.py", "docs"}
    assert {name.split("/")[0] for name in files} == to_open | {"skim_extras", "support"}
    assert [name for name in files if re.search("plot|drawing|gym|study|results", name)] == []
    assert len([name for name in files if not name.startswith("skim_extras/")]) <= 42


def prose_of(folder):
    """Each page, the notebook's prose, and each assignment's instructions."""
    book = json.loads((folder / "docs" / "tutorial.ipynb").read_text(encoding="utf-8"))
    cells = ["".join(cell["source"]) for cell in book["cells"] if cell["cell_type"] == "markdown"]
    instructions = [path.read_text(encoding="utf-8").split('"""')[1] for path in folder.glob("a[0-9]*.py")]
    return [*cells, *instructions, *(path.read_text(encoding="utf-8") for path in folder.rglob("*.md"))]


def commands_in(text):
    start = r"(?:python|pip|pytest|bash|\./\S+\.sh)"
    found = re.findall(rf"^ *({start} .*)", text, re.MULTILINE) + re.findall(rf"(?<!`)`({start}(?:\s[^`]*)?)`", text)
    return [shlex.split(line, comments=True) for line in found]


@pytest.mark.parametrize("numbers", [[1, 5], [1, 5, 6, 12], list(FILES)])
def test_every_command_link_and_path_in_a_handout_works_there(numbers, tmp_path):
    handouts.write(tmp_path, numbers)
    texts = prose_of(tmp_path)
    assert [target for target in linked_from(tmp_path) if not target.exists()] == []
    paths = {
        path
        for text in texts
        for path in re.findall(r"(?<![\w/])(?:support|marker|docs|experiments|exercises)/[\w/-]*(?:\.\w+)?", text)
    }
    assert paths and [path for path in paths if not (tmp_path / path).exists()] == []
    modules = {name for text in texts for name in re.findall(r"skim_extras\.(\w+)", text)}
    assert [name for name in modules if not list((tmp_path / "skim_extras").glob(f"{name}*"))] == []
    assert all(text.count("```") % 2 == 0 for text in texts)
    flags = {}  # that the pages give to each program
    for tool, *words in (words for text in texts for words in commands_in(text)):
        if tool == "pip":
            assert not words[1].startswith(".") and (words[1] != "-r" or (tmp_path / words[2]).is_file()), words
        else:
            assert tool == "python", tool
            program = tuple(words[: 2 if words[0] == "-m" else 1])
            flags.setdefault(program, set()).update(word for word in words if word.startswith("--"))
    assert {("skim.py",), ("grade.py",), (FILES[1],)} <= flags.keys()
    for program, wanted in flags.items():  # a whole run takes minutes, so each program only starts and lists its flags
        done = command(*program, "--help", cwd=tmp_path)
        assert done.returncode == 0 and wanted <= set(re.findall(r"--[\w-]+", done.stdout)), (program, done)

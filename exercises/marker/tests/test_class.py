"""course.py, as an instructor uses it."""

import csv
import io
import re
from pathlib import Path

import course
import pytest

from marker import grade, keys, near_matches, roster
from marker.catalogue import COURSE, FILES
from marker.tests.helpers import changed, command, solution, submit


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_a_right_folder_passes_from_a_plain_checkout():
    done = command("exercises/course.py", "grade", "exercises", "--exact", "--only", 7, cwd=course.ROOT)
    assert (done.returncode, done.stdout.splitlines()[-1], done.stderr) == (0, "3 passed, 0 failed", ""), done


def test_a_class_gets_a_row_each_and_a_broken_submission_costs_the_others_nothing(tmp_path):
    right = solution(5)
    gae = "    values = values * mask\n"
    submissions = {
        "dies": "import os\nos._exit(0)",
        "hangs": "while True: pass",
        "dies in gae": changed(right, gae, "    import os; os._exit(1)\n"),
        "messy": right + "import os\nos.write(1, b'debugging')\nopen('marks.csv', 'w')\nlab.side_losses = None",
        "=1+1": changed(right, gae, "    raise ValueError('δ is \\ud800')\n"),
        "garbled": right + "import marker.exact\nmarker.exact.Exact.run = lambda *arguments: 7",
        "Zoë δ": right + "print('debugging δ')",
    }
    for name, source in submissions.items():
        submit(tmp_path / name, 5, source)
    (tmp_path / "007").mkdir()
    (tmp_path / "notes.txt").touch()
    options = "--only", 5, "--exact", "--timeout", 8, "--seed", 9, "--csv", "marks.csv"
    folders = "007", "notes.txt", *submissions
    done = command(COURSE / "course.py", "grade", *folders, *options, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    a5_marks = "a5 mark for checks (of 40)", "a5 mark for questions (of 30)"
    assert rows_of(tmp_path / "marks.csv") == [
        ["student", "a5 exact (of 3)", *a5_marks, "total (of 3)", "missing", "seed"],
        ["'007", "0", "0.0", "", "0", "a5_a2c.py", "9"],
        ["dies", "0", "0.0", "", "0", "", "9"],
        ["hangs", "0", "0.0", "", "0", "", "9"],
        ["dies in gae", "2", "26.7", "", "2", "", "9"],  # only gae's own check fails
        ["messy", "2", "26.7", "", "2", "", "9"],
        ["'=1+1", "2", "26.7", "", "2", "", "9"],
        ["garbled", "0", "0.0", "", "0", "", "9"],
        ["Zoë δ", "3", "40.0", "", "3", "", "9"],
    ]
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "9 passed, 15 failed")
    assert "notes.txt is a file" in done.stderr and "notes.txt" not in done.stdout
    for words in "found none", "process died", "within 8 s", "ValueError('\\u03b4 is", "Zoë \\u03b4: 3 passed":
        assert words in done.stdout
    assert "debugging" not in done.stdout and "Traceback" not in done.stderr


def test_the_sheet_weighs_exact_checks_40_and_learning_ones_30_and_leaves_the_questions_empty():
    file = io.StringIO()
    sheet = roster.Sheet(file, course.parse(["grade", ".", "--only=1", "--only=5", "--seed=9"]))
    passed = 3 * [(1, "exact")] + [(1, "learning"), (5, "exact"), (5, "learning")]
    failed = [(1, "exact"), (1, "learning"), (5, "exact"), (5, "exact")]
    sheet.add("ada", [grade.Mark(*one, "pass") for one in passed] + [grade.Mark(*one, "FAIL") for one in failed], [])
    assert list(zip(*csv.reader(file.getvalue().splitlines()), strict=True)) == [
        ("student", "ada"),
        ("a1 exact (of 4)", "3"),
        ("a1 learning (of 2)", "1"),
        ("a1 mark for checks (of 70)", "45.0"),  # three quarters of 40, and half of 30
        ("a1 mark for questions (of 30)", ""),
        ("a5 exact (of 3)", "1"),
        ("a5 learning (of 1)", "1"),
        ("a5 mark for checks (of 70)", "43.3"),
        ("a5 mark for questions (of 30)", ""),
        ("total (of 10)", "6"),
        ("missing", ""),
        ("seed", "9"),
    ]


def test_marking_uses_the_instructors_helpers_and_the_students_own_assignments(handout):
    helpers = "marker/checks/a1_baselines.py", "marker/exact.py", "comparisons/hard.py"
    for name in "skim.py", "lab.py", *(f"support/{path}" for path in helpers):
        (handout / name).write_text("raise SystemExit('the copy of a student')", encoding="utf-8")
    submit(handout, 1, solution(1))
    submit(handout, 6, solution(6) + "from a5_a2c import gae")  # which must be their own blank, not our solution
    done = command(COURSE / "course.py", "grade", ".", "--exact", "--only=1", "--only=6", cwd=handout)
    assert re.findall("FAIL  (.*)\n.*NotImplementedError", done.stdout) == ["advantages stop where an episode ends"]
    assert done.stdout.splitlines()[-1] == "8 passed, 1 failed"


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


@pytest.mark.parametrize(
    "name",
    [
        "a1_baselines (1).py",
        "A1_Baselines.PY",
        "ada_a1.py",
        "Assignment-01.py",
        "a1_baslines.py",
        "baselnes.py",
        "a1_baselines.py.txt",
        "a1_baselines.ipynb",
        "work/handout/a1_baselines.py",
    ],
)
def test_a_renamed_or_nested_file_is_a_near_match(name, tmp_path):
    put(tmp_path / name)
    assert f"Near match: {name}." in near_matches.remark(tmp_path, 1)


def test_nothing_that_came_in_the_handout_is_a_near_match_for_another_file(handout):
    put(handout / ".venv" / "a1.py")
    for number, name in FILES.items():
        (handout / name).rename(handout / "aside")
        assert near_matches.remark(handout, number) == ""
        (handout / "aside").rename(handout / name)


def test_the_report_names_a_near_match_and_gives_it_no_marks(tmp_path, capsys):
    submit(tmp_path / "work", 2, solution(2))
    arguments = ["grade", str(tmp_path), "--only=2", "--exact"]
    assert course.main(arguments) == 2
    assert "Near match: work/a2_silent_bug.py" in capsys.readouterr().err
    submit(tmp_path, 1, solution(1))
    assert course.main(arguments) == 1
    report = capsys.readouterr().out
    assert "Near match: work/a2_silent_bug.py" in report and report.endswith("0 passed, 1 failed\n")


def test_a_broken_solution_stops_the_marking_and_is_not_held_against_the_student(tmp_path, monkeypatch, capsys):
    submit(tmp_path / "ada", 2, solution(2))
    submit(tmp_path / "course", 2, "")
    monkeypatch.setattr(keys, "COURSE", tmp_path / "course")
    assert course.main(["grade", str(tmp_path / "ada"), "--only=2", "--exact"]) == 2
    printed = capsys.readouterr()
    assert "FAIL" not in printed.out and "the solution in a2_silent_bug.py fails" in printed.err


def test_the_instructors_seed_is_new_each_time_and_never_the_students():
    seeds = {course.parse(["grade", "."]).seed for _ in range(3)}
    assert len(seeds) == 3 and min(seeds) > 0


@pytest.mark.parametrize(
    "name", "=A1 +1 -1 @x 007 1e5 3-4 (1) $5 TRUE false Mar-1 sept2 June_3 #N/A 'a".split() + ["\t=1"]
)
def test_a_name_that_a_spreadsheet_would_convert_is_marked_as_text(name):
    assert roster.as_text(name) == "'" + name


@pytest.mark.parametrize("name", ["ada", "s1234567", "Mark2", "May", "trueman", "Łukasz, K", "李"])
def test_any_other_name_is_left_as_it_is(name):
    assert roster.as_text(name) == name


def test_folders_of_one_name_are_told_apart_by_their_paths():
    assert roster.names_of([Path("x/ada"), Path("x/bob")]) == ["ada", "bob"]
    assert roster.names_of([Path("ada/work"), Path("bob/work")]) == [str(Path("ada/work")), str(Path("bob/work"))]


@pytest.mark.parametrize(
    "arguments",
    [
        "grade missing",
        "grade .",
        "grade notes",
        "grade notes missing",
        "grade ada --csv notes",
        "grade ada --csv missing/marks.csv",
        "handout notes",
        "handout ada",
        "handout notes/inside",
        "curves notes",
        "curves other",
        "curves notes/file",
        "curves .",
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_loses_nothing(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKIM_DATA_DIR", "missing")
    Path("notes").write_text("notes", encoding="utf-8")
    Path("other").write_text('{"seeds": [1]}', encoding="utf-8")
    work = submit(Path("ada"), 1, "my work")
    assert course.main(arguments.split()) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert (Path("notes").read_bytes(), work.read_bytes()) == (b"notes", b"my work")


@pytest.mark.parametrize("option", ["--only=99", "--timeout=0", "--timeout=nan", "--seed=-2"])
def test_a_bad_option_gets_status_2(option):
    with pytest.raises(SystemExit, match="2"):
        course.main(["grade", str(COURSE), option])

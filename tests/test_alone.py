"""skim.py works alone, and one door leads from it to skim_extras."""

import os
import shutil
import subprocess
import sys

import pytest
from running import HERE, QUICK, SAVED_RUN, command, result_in, write_rows

import skim
from test_skim import small_rows


def test_copied_out_alone_it_trains_reports_and_saves():
    shutil.copy(HERE / "skim.py", ".")
    # An installed copy of the package is hidden too.
    program = "import runpy, sys; sys.modules['skim_extras'] = None; runpy.run_path('skim.py', run_name='__main__')"
    screen = subprocess.run([sys.executable, "-c", program, *QUICK], capture_output=True, text=True, check=True).stdout
    assert "accuracy" in screen and "Return" in screen
    assert skim.load("runs/toy-1").labels == ["cat", "dog", "fox", "owl"]


def test_alone_it_gives_the_same_run_with_its_own_encoders(encoders, monkeypatch):
    monkeypatch.setitem(skim.ENCODERS, "distilbert", encoders["distilbert"])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "skim_extras", None)
        command("--extractor", "distilbert", *QUICK, "--out", "alone")
    assert os.listdir() == ["alone"]
    command("--extractor", "distilbert", *QUICK, "--out", "run")
    for name in "history", "agent", "whole", "returns":
        assert result_in("alone")[name] == result_in("run")[name]
    assert skim.load("alone").explain("A noise") == skim.load("run").explain("A noise")


@pytest.mark.parametrize("flags", [
    ["--dataset", "a.csv"], ["--dataset", "a.csv", "--test-file", "a.csv"], ["--extractor", "roberta", "--finetune"],
    ["--extractor", "./model"], ["--load", SAVED_RUN, "--predict", "a.csv"],
    ["--load", SAVED_RUN, "--test-file", "a.csv"],
])  # fmt: skip
def test_a_flag_that_needs_skim_extras_says_so_in_one_line_before_any_work(flags, monkeypatch, capsys):
    write_rows("a.csv", small_rows())
    monkeypatch.setitem(sys.modules, "skim_extras", None)
    for work in "load_benchmark", "build_agent":
        monkeypatch.setattr(skim, work, None)
    with pytest.raises(SystemExit, match="2"):
        command(*flags)
    [line] = capsys.readouterr().err.splitlines()
    assert "needs skim_extras: put that folder beside skim.py" in line and os.listdir() == ["a.csv"]


@pytest.mark.slow
def test_as_a_script_it_is_not_imported_again_so_the_packages_errors_are_its_own():
    ended = subprocess.run([sys.executable, HERE / "skim.py", "--dataset", "nothing.csv"], capture_output=True)
    assert ended.returncode == 2 and len(ended.stderr.splitlines()) == 1 and b"nothing.csv" in ended.stderr


@pytest.mark.slow
def test_it_trains_without_numpy_as_in_a_notebook_that_installed_only_torch():
    program = "import sys; sys.modules['numpy'] = None; import skim; skim.main(); skim.load('runs/toy-1').explain('a')"
    subprocess.run([sys.executable, "-c", program, *QUICK], env=os.environ | {"PYTHONPATH": str(HERE)}, check=True)
    assert result_in("runs/toy-1")["agent"]["chunks"] >= 1

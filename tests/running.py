"""Running skim as a user does, on files that a test makes."""

import csv
import json
from pathlib import Path

import pytest

import skim

HERE = Path(skim.__file__).parent
SAVED_RUNS = HERE / "skim_extras" / "tests" / "saved_runs"  # Every later release must open them as they are.
SAVED_RUN = SAVED_RUNS / "format-1"
BRIEF = ["--reader-epochs", "1", "--epochs", "1", "--device", "cpu"]
QUICK = ["--train-size", "64", "--test-size", "20", *BRIEF]


def command(*flags):
    skim.main([str(flag) for flag in flags])


def refusal(capsys, *flags):
    with pytest.raises(SystemExit) as stopped:
        command(*flags)
    assert stopped.value.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def answers(capsys, *flags):
    """The lines that a command prints, as dictionaries."""
    capsys.readouterr()
    command(*flags)
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def result_in(folder):
    return json.loads(Path(folder, "result.json").read_text())


def finished(experiment):
    """The saved result of an experiment that has a reader."""
    experiment.train_agent()
    experiment.test()
    experiment.save()
    return result_in(experiment.folder)


def write_rows(name, rows, header=("text", "label"), encoding="utf-8"):
    with open(name, "w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([header, *rows])
    return name

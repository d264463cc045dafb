"""A student's edited copy of skim.py is the code that runs, and the package builds on it."""

import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import skim
from skim_extras.tests.helpers import HERE, QUICK, SMALL, result_in, small_rows

SOURCE = (HERE / "skim.py").read_text("utf-8")
END = 'if __name__ == "__main__":'
EDIT = """
@dataclass
class Settings(Settings):
    prize: float = flag({prize}, "what every episode earns")


class Classifier(Classifier):
    def __init__(self, inputs, labels):
        super().__init__(inputs, labels)
        self.mark = nn.Buffer(torch.tensor({prize}))


def thesis_rewards(episodes, labels, config):
    return config.prize * episodes.last


"""


def write_copy(name, prize):
    """A copy with a new flag, a changed class and a changed function."""
    Path(name).write_text(SOURCE.replace(END, EDIT.format(prize=prize) + END), "utf-8")
    importlib.invalidate_caches()


@pytest.fixture
def importable(monkeypatch):
    """The test's folder comes first for imports, as a notebook's does."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # which could hide an edit that is made within a second
    yield
    sys.modules.pop("mine", None)


def earned(script, **settings):
    return script.run(script.Config(**SMALL, **settings), small_rows(70))["history"][-1]["train"]["return"]


@pytest.mark.slow
def test_an_edited_copy_runs_its_edit_and_saves_and_shows_the_rules():
    write_copy("mine.py", 7.0)
    program = [sys.executable, "mine.py", *QUICK, "--prize", "3", "--out", "run"]
    screen = subprocess.check_output(program, env=os.environ | {"PYTHONPATH": str(HERE)}, text=True)
    assert result_in("run")["history"][-1]["train"]["return"] == 3
    assert torch.load("run/model.pt")["weights"]["classifier_policy.mark"] == 7
    assert "evenly spaced chunks" in screen and " mine.py --load run --watch" in screen


def test_a_copy_and_the_original_stay_apart_in_one_notebook_and_each_runs_and_loads(importable, capsys):
    write_copy("mine.py", 7.0)
    mine = importlib.import_module("mine")
    assert earned(mine, out="own") == 7 and "evenly spaced chunks" in capsys.readouterr().out
    assert earned(skim, out="usual") < 0 and earned(mine, prize=2) == 2
    assert sys.modules["skim"] is skim and sys.modules["skim_extras.public"].Config is skim.Config is not mine.Config
    own, usual = mine.load("own"), skim.load("usual")
    assert (type(own), type(usual)) == (mine.Agent, skim.Agent) and own.classifier_policy.mark == 7
    assert own.predict(["w1 a"])[0]["chunks"][0] == 0 and result_in("own")["custom"] == {}
    with pytest.raises(mine.SkimError, match="missing"):
        mine.load("nowhere")


def test_a_run_with_a_setting_that_only_a_copy_has_is_refused_with_the_cause(importable):
    write_copy("mine.py", 7.0)
    earned(importlib.import_module("mine"), out="own")
    with pytest.raises(skim.SkimError, match="'prize'.*the copy of skim.py that trained it"):
        skim.load("own")


def test_an_edit_of_a_copy_is_picked_up_by_a_reload(importable):
    write_copy("mine.py", 7.0)
    mine = importlib.import_module("mine")
    assert earned(mine) == 7
    write_copy("mine.py", 9.0)
    importlib.reload(mine)
    assert earned(mine, out="run") == mine.load("run").classifier_policy.mark == 9


def test_an_edit_of_the_script_itself_is_picked_up_by_a_reload(importable):
    before = dict(vars(skim))
    write_copy("skim.py", 7.0)
    try:
        importlib.reload(skim)
        assert earned(skim, out="run") == skim.load("run").classifier_policy.mark == 7
    finally:
        vars(skim).update(before)  # other tests hold its classes


@pytest.mark.parametrize("sign, files", [(1, 1), (-1, 2)], ids=["unchanged", "edited"])
def test_a_copy_gets_the_originals_cached_vectors_only_if_it_encodes_alike(encoders, importable, sign, files):
    def vector(script):
        config = script.Config(**SMALL, extractor=encoders["distilbert"], precision="float32")
        experiment = script.Experiment(config, small_rows(70))
        experiment.prepare()
        return experiment.untrained.extractor.look_up([tuple(experiment.data["test"][0].tokens[:4].tolist())])

    encode = inspect.getsource(skim.Encoder.encode)
    edited = encode if sign == 1 else encode.replace("return ", "return -")
    Path("mine.py").write_text(SOURCE.replace(encode, edited), "utf-8")
    usual = vector(skim)
    assert torch.equal(vector(importlib.import_module("mine")), sign * usual)
    assert len(list(Path("cache").glob("*.sqlite"))) == files

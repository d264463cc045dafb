"""No kill, error or second run loses a run's work."""

import errno
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import skim
from skim import Config
from skim_extras.saved import claims
from skim_extras.tests.helpers import HERE, QUICK, SMALL, command, make_agent, refusal, result_in, small_rows

pytestmark = pytest.mark.usefixtures("few_validation_texts")


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_the_model_is_saved_before_the_test(error, monkeypatch):
    def failing(*_):
        assert claims.holds_a_run(Path("run"))  # already, so a kill is survived too
        raise error

    monkeypatch.setattr(skim, "run_test", failing)
    with pytest.raises(error):
        skim.run(Config(**SMALL, out="run"), small_rows())
    assert skim.load("run").labels == ["a", "b", "c"] and "agent" not in result_in("run")


@pytest.mark.parametrize("file, error, code, kept, message", [
    ("model", OSError(errno.ENOSPC, "No space"), 2, [], r"can't write run.model.pt .*No space.*nothing new is saved"),
    ("result", OSError(errno.ENOSPC, "No space"), 2, ["model.pt"], r"can't write run.result.json .*model.pt is saved"),
    ("model", KeyboardInterrupt(), 130, [], "^$"),
])  # fmt: skip
def test_a_failed_write_leaves_no_part_and_does_not_cost_the_report(
    file, error, code, kept, message, monkeypatch, capsys
):
    write = Path.write_bytes

    def failing(path, content):
        write(path, content[:10] if path.name.startswith(file) else content)
        if path.name.startswith(file):
            raise error

    monkeypatch.setattr(Path, "write_bytes", failing)
    with pytest.raises(SystemExit) as stopped:
        command(*QUICK, "--out", "run")
    out, err = capsys.readouterr()
    assert (stopped.value.code, sorted({*os.listdir("run")} - {".claim"})) == (code, kept) and "Saved in" not in out
    assert re.search(message, err) and err.count("\n") <= 1 and ("accuracy" in out) == (code == 2)


def test_a_report_that_nobody_reads_does_not_cost_the_model(monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(skim, "report", closed)
    with pytest.raises(BrokenPipeError):
        skim.run(Config(**SMALL, out="run"), small_rows())
    assert sorted(os.listdir("run")) == ["model.pt", "result.json"]


def test_a_kill_during_a_save_leaves_the_earlier_file_whole(monkeypatch):
    def killed(saved, file):
        file.write(b"half a file")
        raise KeyboardInterrupt

    skim.save(make_agent(), ".")
    before = Path("model.pt").read_bytes()
    monkeypatch.setattr(torch, "save", killed)
    with pytest.raises(KeyboardInterrupt):
        skim.save(make_agent(seed=1), ".")
    assert Path("model.pt").read_bytes() == before


def test_a_run_never_replaces_another(capsys):
    command(*QUICK)
    command(*QUICK)
    assert sorted(path.parent.name for path in Path("runs").glob("*/model.pt")) == ["toy-1", "toy-2"]
    assert "already holds a run" in refusal(capsys, "--out", "runs/toy-1")


def test_a_folder_is_claimed_from_the_start_so_a_second_run_is_refused_or_given_another():
    first = skim.Experiment(Config(**SMALL, out="run"), small_rows(70))
    with pytest.raises(skim.SkimError, match="run is in use by another run"):
        skim.Experiment(first.given, small_rows(70))
    unnamed = [skim.Experiment(Config(**SMALL), small_rows(70)) for _ in range(2)]
    assert [experiment.folder.name for experiment in unnamed] == ["rows-1", "rows-2"]


@pytest.mark.slow
def test_another_process_is_kept_out_until_the_run_is_killed_and_then_clears_up_after_it(capsys):
    program = "from skim_extras.saved.claims import *; claim = claim_folder('run', 'toy'); print(flush=True); input()"
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(HERE)})
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as other:
        other.stdout.readline()
        Path(f"run/model.{other.pid}.part").touch()
        assert "in use by another run" in refusal(capsys, *QUICK, "--out", "run")
        other.kill()
    command(*QUICK, "--out", "run")
    assert sorted(os.listdir("run")) == ["model.pt", "result.json"]


@pytest.mark.parametrize("extractor, finetune", [("cnn", False), ("distilbert", False), ("distilbert", True)])
def test_an_agent_made_before_skim_was_reloaded_is_saved_whole(encoders, extractor, finetune):
    config = Config(**SMALL, extractor=encoders[extractor], finetune=finetune, precision="float32", out="run")
    experiment, before = skim.Experiment(config, small_rows(70)), dict(vars(skim))
    try:
        importlib.reload(skim)
        for step in experiment.prepare, experiment.train_reader, experiment.train_agent, experiment.save:
            step()
        assert torch.load("run/model.pt")["custom"] == {}
        assert skim.load("run").explain("w1 w2 a") == experiment.agent.explain("w1 w2 a")
        assert experiment.agent.predict(["zzz"])[0]["label"] is None  # it still knows an unknown word for one
    finally:
        vars(skim).update(before)  # other tests hold its classes


@pytest.mark.parametrize("code", [
    pytest.param(errno.ENOLCK, id="ENOLCK"), pytest.param(errno.ENOSYS, id="ENOSYS"),
    pytest.param(errno.EAGAIN, id="reported as a lock that is taken, as filelock 3.13 does"),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore:flock")
def test_where_the_file_system_has_no_locks_a_run_still_gets_one_folder_to_itself(code, monkeypatch):
    def no_locks(*_):
        assert len(os.listdir("runs")) <= 2, "it would try one folder after another for ever"
        raise OSError(code, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    (first, claim), (second, _) = (claims.claim_folder(None, "toy") for _ in range(2))
    assert (first.name, second.name) == ("toy-1", "toy-2")
    with pytest.raises(skim.SkimError, match=r"in use by another run.*\.claim"):
        claims.claim_folder(str(first), "toy")
    claims.release(first, claim)
    assert os.listdir(first) == []


def test_an_agent_of_the_script_alone_can_be_saved_and_loaded():
    agent = skim.train_and_test(skim.Settings(train_size=32, test_size=2, reader_epochs=1, epochs=1))
    skim.save(agent, "run")
    assert skim.load("run").explain("A noise in the attic!") == agent.explain("A noise in the attic!")

"""What the lecture's systems share: the data, the training loop, the report, and their kind of learning check."""

import copy
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import systems
from torch import nn

import skim
from marker.failure import Failure
from marker.learning import negated
from marker.system_learning import SystemLearning, Trained


def copy_of(folder, name, **splits):
    (folder / name).mkdir()
    for split, rows in splits.items():
        (folder / name / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")


@pytest.fixture
def data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SKIM_DATA_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_copy_with_the_hubs_columns_gets_our_names(data_folder):
    rows = [dict(description="Long text", title="Short")]
    copy_of(data_folder, "headlines", train=rows, test=rows)
    assert systems.load("headlines")["test"].to_list() == [dict(text="Long text", summary="Short")]


def test_without_a_copy_the_hub_is_asked(monkeypatch):
    import datasets

    def hub(name):
        raise ConnectionError(f"no way to {name}")

    monkeypatch.delenv("SKIM_DATA_DIR", raising=False)
    monkeypatch.setattr(datasets, "load_dataset", hub)
    with pytest.raises(skim.SkimError, match="no way to OpenRL/daily_dialog.*SKIM_DATA_DIR"):
        systems.load("dialogues")


@pytest.mark.parametrize(
    "splits, words",
    [
        (None, "can't load"),
        (dict(train=[dict(turns=["Hi"])]), "no test split"),
        (dict(train=[dict(text="Hi")], test=[dict(text="Hi")]), "no column 'turns'"),
    ],
)
def test_missing_data_gets_one_line_and_status_2_before_any_training(data_folder, capsys, splits, words):
    if splits:
        copy_of(data_folder, "dialogues", **splits)
    with pytest.raises(SystemExit, match="2"):
        systems.main(lambda options: pytest.fail("it trained"), "dialogues", ["--dataset", "dialogues"])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and "SKIM_DATA_DIR" in line and not Path("runs").exists()


def test_validation_rows_are_held_out_of_training_whatever_the_seed():
    train, validation = systems.hold_out(range(100), 7)
    systems.set_seed(5)
    assert (sorted(train + validation), len(validation)) == (list(range(100)), 7)
    assert systems.hold_out(range(100), 7) == (train, validation) and len(systems.hold_out(range(100), 50)[1]) == 20
    with pytest.raises(skim.SkimError, match="too few"):
        systems.hold_out(range(4), 7)


def test_an_epoch_has_each_row_once_in_batches_of_like_length():
    def two_epochs(seed):
        return list(itertools.islice(systems.batches(range(11), 3, lambda row: row, seed), 8))

    drawn = two_epochs(0)
    assert sorted(drawn[:4]) == sorted(drawn[4:]) == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10]]
    assert drawn == two_epochs(0) != two_epochs(1)


@pytest.mark.parametrize("dropout", [True, False])
def test_the_rate_rises_and_then_falls_in_a_line(dropout):
    model = nn.Linear(1, 1, bias=False)
    seen = []

    def objective(model, batch):  # under a steady gradient, Adam's step is its rate
        seen.append((model.weight.item(), model.training, batch))
        return model.weight.sum()

    systems.fit("stage", model, objective, itertools.count(), 40, 0.1, dropout)
    weights, modes, batches = zip(*seen)
    steps = [before - after for before, after in itertools.pairwise([*weights, model.weight.item()])]
    assert steps == pytest.approx([0.05] + [0.1 * left / 40 for left in range(39, 0, -1)], abs=1e-5)
    assert (set(modes), batches, model.training) == ({dropout}, tuple(range(40)), False)


def test_a_curve_goes_on_from_the_stage_before_and_changes_nothing_in_the_training():
    def trained(curve):
        systems.set_seed(0)
        model = nn.Sequential(nn.Dropout(0.5), nn.Linear(4, 1))
        for stage, updates in ("first", 4), ("second", 1):
            model = copy.deepcopy(model)
            ones = itertools.repeat(torch.ones(4))
            systems.fit(stage, model, lambda model, batch: model(batch).sum(), ones, updates, 0.1, curve=curve)
        return model(torch.ones(4)).item()

    curve = systems.Curve(lambda model: dict(output=model(torch.rand(4) * 0 + 1).item()), parts=2)
    assert trained(curve) == trained(None) == curve.points[-1]["output"] < curve.points[0]["output"]
    places = [(point["stage"], point["update"]) for point in curve.points]
    assert places == [("first", 0), ("first", 2), ("first", 4), ("second", 4), ("second", 5)]


def experiment(options):
    figures = {"rule": dict(f1=0.25), "trained": dict(f1=0.5, turns=torch.rand(1).item())}
    samples = [{"text": "a secret\nline \x1b", "trained": "word " * 30}]
    return systems.Report(figures, dict(train=1200), samples, not_shares=("turns",), yardsticks=dict(we=dict(f1=1)))


def test_a_run_prints_its_table_and_samples_and_keeps_texts_and_paths_out_of_its_result(data_folder, capsys):
    systems.main(experiment, "squad", ["--seed", "3", "--split", "validation", "--out", str(data_folder / "out")])
    turns = torch.rand(1, generator=torch.Generator().manual_seed(3)).item()
    printed = capsys.readouterr().out
    assert f"rule      25.0%      -\ntrained   50.0%   {turns:.2f}\n(we)     100.0%      -\n" in printed
    assert "text     a secret\n         line \\x1b\ntrained  word " in printed
    assert max(len(line) for line in printed.splitlines() if "word" in line) <= systems.WIDTH
    written = Path("out/result.json").read_text(encoding="utf-8")
    result = json.loads(written)
    assert result["systems"] == {"rule": dict(f1=0.25), "trained": dict(f1=0.5, turns=turns)}
    assert [result[key] for key in ("dataset", "seed", "split", "sizes")] == ["toy", 3, "validation", dict(train=1200)]
    assert 1e8 < result["peak_memory_bytes"] < 1e11 and result["machine"]["threads"] == 1
    assert "secret" not in written and data_folder.name not in written
    assert "a secret" in Path("out/samples.txt").read_text(encoding="utf-8")


def test_a_folder_with_a_result_is_refused_and_left_alone(data_folder, capsys):
    Path("result.json").write_text("mine", encoding="utf-8")
    with pytest.raises(SystemExit, match="2"):
        systems.main(lambda options: pytest.fail("it trained"), "squad", ["--out", "."])
    assert "already holds a run" in capsys.readouterr().err and Path("result.json").read_bytes() == b"mine"


def test_an_interrupted_run_leaves_no_empty_folder(data_folder):
    def interrupted(options):
        raise KeyboardInterrupt

    with pytest.raises(SystemExit, match="130"):
        systems.main(interrupted, "squad", [])
    assert os.listdir("runs") == []


# ---- The learning check, on a system that has to bring one weight to 3 and then to 5 --------------

SYSTEM = """
import itertools, torch
from support import systems

def distance(model, goal):
    return (model.weight - goal).abs().sum()

def train():
    model = torch.nn.Linear(1, 1, bias=False)
    systems.fit("first", model, distance, itertools.repeat(3), 60, 0.2)
    systems.fit("second", model, distance, itertools.repeat(5), 60, 0.2)
"""
CHECK = SystemLearning(
    "it gets to 5",
    train=lambda module, seed: module.train(),
    untrained=lambda module, seed: nn.Linear(1, 1, bias=False),
    stages={"first": Trained(), "second": Trained("first", {"distance": negated})},
    miss=lambda module, networks, seed: "" if abs(networks["second"].weight - 5) < 0.1 else "expected 5",
)


def verdict(source):
    student = type(systems)("student")
    exec(source, vars(student))
    try:
        CHECK.judge(lambda seed: CHECK.run(student, seed), SimpleNamespace(module=None, seed=7))
    except Failure as failure:
        return str(failure)
    return "pass"


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("", "", "pass"),
        ("repeat(5)", "repeat(4)", "on seed 0, expected 5\non seed 1, expected 5"),
        ('"second", model, distance', '"second", model, lambda m, goal: (m.weight - goal).abs().sum()', "to drive"),
        ('systems.fit("second"', 'systems.fit("other"', "'second' to go through systems.fit"),
        ('systems.fit("first"', 'model.weight.data.fill_(3); systems.fit("first"', "from the untrained network"),
        ('systems.fit("second"', 'model.weight.data.fill_(5.5); systems.fit("second"', "where 'first' ended"),
        ("repeat(5), 60, 0.2", "repeat(5), 1, 1e39", "NaN or infinity"),  # a second update would be refused
    ],
)
def test_a_system_passes_only_if_its_own_functions_train_it_from_the_start(old, new, words):
    assert words in verdict(SYSTEM.replace(old, new))


@pytest.mark.parametrize("name", ["a9_summarise", "a10_answer", "a11_converse"])
def test_a_system_finds_the_checkouts_skim_from_any_folder(name, tmp_path):
    course = Path(systems.__file__).parents[1]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [sys.executable, course / f"{name}.py", "--help"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "--dataset" in done.stdout, done.stderr


def test_a_torch_that_cannot_tell_the_processors_capabilities_still_gets_its_result(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    result = systems.result(systems.Report({}, {}, []), systems.Options())
    assert result["machine"]["processor"] and systems.fastest_precision() == "float32"

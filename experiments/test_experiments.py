"""The grid resumes and gives skim.py's own results, and the docs show the committed results."""

import json
import os
import shutil
import subprocess

import grid
import plan
import publish
import pytest
import tables
import transformers

import skim

SMALL = dict(train_size=64, test_size=30, reader_epochs=1, epochs=1, device="cpu")
PUBLISHED = grid.ROOT / "experiments" / "results"


def test_a_shared_reader_gives_the_result_of_a_run_made_alone(tmp_path):
    grid.make_runs({"first": SMALL, "second": SMALL | dict(reward="r2")}, tmp_path)
    assert len(list((tmp_path / "readers").iterdir())) == 1
    alone = grid.rounded(skim.run(skim.Config(**SMALL, reward="r2", out=str(tmp_path / "alone"))))
    shared = json.loads((tmp_path / "results" / "second.json").read_text())
    assert (shared["history"], shared["agent"]) == (alone["history"], alone["agent"])


def test_a_run_killed_after_fine_tuning_resumes_there_and_gives_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setenv("SKIM_CACHE_DIR", str(tmp_path / "cache"))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(skim.toy(1)[0][0].lower().split()))]
    shape = transformers.DistilBertConfig(vocab_size=len(pieces), dim=8, n_layers=1, n_heads=1, hidden_dim=8)
    transformers.DistilBertModel(shape).save_pretrained(tmp_path / "encoder")
    transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(tmp_path / "encoder")
    settings = SMALL | dict(extractor=str(tmp_path / "encoder"), finetune=True)
    grid.make_runs({"first": settings}, tmp_path)
    for later_work in ("cache", "readers"):
        shutil.rmtree(tmp_path / later_work)
    monkeypatch.setattr(skim, "finetune", lambda *_: pytest.fail("fine-tuned again"))
    grid.make_runs({"resumed": settings}, tmp_path)
    results = tables.Results(tmp_path / "results").files
    assert results["resumed"] == results["first"]


def test_a_target_is_met_only_with_the_accuracy_and_within_the_chunks():
    runs = [{"agent": {"accuracy": 0.8, "chunks": 4}}, {"agent": {"accuracy": 0.9, "chunks": 5}}]
    assert tables.verdict(runs, 84, 4.5) == "84: met"
    assert tables.verdict(runs, 86, 5) == "86: **missed** (accuracy)"
    assert tables.verdict(runs, 84, 4) == "84: **missed** (chunks)"


def test_a_run_with_free_moves_gets_the_backwards_rule_and_the_places_looked_at(tmp_path):
    assert grid.make_runs({"free": SMALL | dict(moves="any", chunk_size=10)}, tmp_path) == []
    result = json.loads((tmp_path / "results" / "free.json").read_text())
    assert "backwards" in result["baselines"] and sum(result["looks"]["after"][0]) == pytest.approx(1, abs=1e-3)
    assert grid.looks([[19, 0], [1]], counts=[20, 2])[:3] == [[0] * 9 + [1], [1] + [0] * 9, [0] * 10]


def test_a_failed_run_is_reported_the_rest_go_on_and_finished_ones_are_skipped(tmp_path):
    (tmp_path / "killed").mkdir()
    (tmp_path / "killed" / "model.pt").write_text("left by a killed run")
    assert grid.make_runs({"bad": dict(alpha=-1), "killed": SMALL}, tmp_path) == ["bad"]
    assert grid.make_runs({"killed": dict(alpha=-1)}, tmp_path) == []


@pytest.mark.parametrize("page", publish.PAGES)
def test_the_docs_show_the_committed_results(page):
    assert publish.filled(page, tables.Results(PUBLISHED)) == (grid.ROOT / page).read_text(encoding="utf-8")


def test_the_committed_results_have_the_plans_settings_and_no_local_paths():
    configs = {name: run["config"] for name, run in tables.Results(PUBLISHED).files.items() if "config" in run}
    assert set(configs) == set(plan.full())
    for name, config in configs.items():
        assert config == config | plan.full()[name] | {"out": None, "data_dir": None}


@pytest.mark.parametrize("scripts", ["bin", "Scripts"])  # the second is where Windows keeps a venv's programs
def test_run_all_starts_an_interrupted_install_again_from_any_folder(tmp_path, scripts):
    project, python = tmp_path / "a project", tmp_path / "python"
    project.mkdir()
    for name in ("run_all.sh", "requirements.txt"):
        (project / name).write_bytes((grid.ROOT / name).read_bytes())
    python.write_text(  # stands in for Python: it makes a venv, and fails to install if told to
        '#!/bin/sh\ncase "$2" in\n venv) mkdir -p "$3/$BIN"; cp "$0" "$3/$BIN/python";;\n'
        ' pip) echo install; exit "$FAIL";;\n --seed) echo "ran $2 $3";;\nesac\n'
    )
    python.chmod(0o755)

    def run_all(fail):
        command = ["bash", project / "run_all.sh", "--seed", "1"]
        environment = os.environ | {"PYTHON": str(python), "FAIL": str(fail), "BIN": scripts}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.returncode, "install\n" in done.stderr, done.stdout

    assert run_all(fail=1) == (1, True, "")
    (project / ".venv" / "half a package").touch()
    assert run_all(fail=0) == (0, True, "ran --seed 1\n")
    assert not (project / ".venv" / "half a package").exists()
    assert run_all(fail=0) == (0, False, "ran --seed 1\n")

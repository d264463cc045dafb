"""The grid resumes and gives skim.py's own results, and the docs show the committed results."""

import functools
import json
import os
import re
import subprocess

import benchmark
import court
import devices
import grid
import own_files
import plan
import publish
import pytest
import tables
import transformers
from results import Results, command

import skim
from skim_extras.encoders import tuning
from skim_extras.helpers import write_json

SMALL = dict(train_size=64, test_size=30, reader_epochs=1, epochs=1, device="cpu")
PUBLISHED = grid.PUBLISHED
TOY = functools.cache(skim.toy)  # making its 26,000 stories takes a second


@pytest.fixture(autouse=True)
def quick_toy(monkeypatch):
    monkeypatch.setattr(skim, "toy", TOY)
    grid.with_reader.cache_clear()


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    """The folder of a tiny DistilBERT that knows the toy's words."""
    monkeypatch.setenv("SKIM_CACHE_DIR", str(tmp_path / "cache"))
    words = {word for text, _ in skim.toy(50) for word in re.findall(r"\w+", text.lower())}
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    shape = transformers.DistilBertConfig(vocab_size=len(pieces), dim=32, n_layers=1, n_heads=1, hidden_dim=8)
    transformers.set_seed(0)
    transformers.DistilBertModel(shape).save_pretrained(tmp_path / "encoder")
    transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(tmp_path / "encoder")
    return str(tmp_path / "encoder")


def test_a_shared_reader_gives_the_result_of_a_run_made_alone(tmp_path):
    grid.make_runs({"first": SMALL, "second": SMALL | dict(reward="r2")}, tmp_path)
    assert grid.with_reader.cache_info().misses == 1
    alone = grid.rounded(skim.run(skim.Config(**SMALL, reward="r2", out=str(tmp_path / "alone"))))
    shared = json.loads((tmp_path / "results" / "second.json").read_text())
    assert (shared["returns"], shared["agent"]) == (alone["returns"], alone["agent"])
    assert not shared.keys() & {"history", "curve"}  # since no picture draws this run


def test_the_seeds_share_one_fine_tuning_and_a_killed_run_resumes_there(tmp_path, monkeypatch, encoder):
    settings = SMALL | dict(extractor=encoder, finetune=True, finetune_size=40)
    grid.make_runs({"other seed": settings | dict(seed=1)}, tmp_path)
    monkeypatch.setattr(tuning, "tune", lambda *_: pytest.fail("fine-tuned again"))
    grid.make_runs({"first": settings}, tmp_path)
    grid.with_reader.cache_clear()  # as a kill would
    grid.make_runs({"resumed": settings}, tmp_path)
    results = Results(tmp_path / "results").files
    assert results["resumed"] == results["first"]
    first, other = (skim.load(tmp_path / name).stop_policy[-1].weight for name in ("first", "other seed"))
    assert not first.equal(other)


def test_a_result_has_the_agent_before_reinforce_and_a_command_that_repeats_it(tmp_path):
    settings = dict(train_size=64, test_size=30, reader_epochs=1, epochs=1, cold_start=True, reward="r2", chunk_size=30)
    grid.make_runs({"r2": settings}, tmp_path)
    results = Results(tmp_path / "results").files
    assert 1 < results["r2"]["untrained"]["chunks"] < 4  # by the prior, of the four chunks that there are
    assert results["r2"]["tokens"] == pytest.approx(30 * results["r2"]["agent"]["chunks"], abs=1e-3)
    skim.main([*command(results["r2"]).split()[2:], "--out", str(tmp_path / "again")])
    again = grid.rounded(json.loads((tmp_path / "again" / "result.json").read_text()))
    assert again["agent"] == results["r2"]["agent"]


def test_publishing_carries_on_from_the_published_results_on_a_new_machine(tmp_path, monkeypatch):
    published, made, make_run = tmp_path / "published", [], grid.make_run
    runs = {f"toy-s{seed}": SMALL | dict(seed=seed) for seed in range(3)}
    assert grid.make_runs(runs, tmp_path / "one machine", published) == []
    (published / "toy-s1.json").unlink()
    monkeypatch.setattr(grid, "make_run", lambda name, *more: (made.append(name), make_run(name, *more)))
    grid.make_runs(runs | {"toy-s0": SMALL | dict(epochs=2)}, tmp_path / "another", published)
    assert made == ["toy-s0", "toy-s1"]
    assert [run["config"]["epochs"] for run in Results(published).seeds("toy")] == [2, 1, 1]


def test_an_extra_first_makes_the_agent_that_it_needs_and_a_failed_one_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "full", lambda: {"toy-s0": SMALL})
    monkeypatch.setenv("PYTHONPATH", str(grid.ROOT))
    assert grid.make_extras(tmp_path / "work", ["toy_paths", "traces"], tmp_path / "published") == ["traces"]
    published = Results(tmp_path / "published").files
    assert set(published) == {"toy_paths", "toy-s0"} and set(published["toy_paths"]) == {"before", "after"}


def test_a_measurement_is_published_beside_the_result_of_the_very_agent_that_it_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "full", lambda: {"toy-s0": SMALL})
    script = tmp_path / "measure.py"
    script.write_text("import sys; open(sys.argv[1], 'w').write('[7]')")
    monkeypatch.setattr(grid, "extras", lambda work: {"measure": grid.Extra([script], ["toy-s0"])})
    work, published = tmp_path / "work", tmp_path / "published"
    published.mkdir()
    (published / "toy-s0.json").write_text('"from another machine"')
    grid.make_extras(work, published=published)
    assert (published / "toy-s0.json").read_bytes() == (work / "results" / "toy-s0.json").read_bytes()
    (work / "results" / "toy-s0.json").write_text('"made after the measurement"')
    grid.make_extras(work, published=published)
    assert Results(published).files["toy-s0"]["config"]["epochs"] == SMALL["epochs"]


def test_training_an_agent_again_drops_what_was_measured_on_it(tmp_path):
    for name in "toy_paths", "traces":
        grid.write_json(tmp_path / "results" / f"{name}.json", "measured")
    grid.make_runs({"toy-s0": SMALL}, tmp_path)
    assert set(Results(tmp_path / "results").files) == {"toy-s0", "traces"}


def test_an_extra_may_write_a_folder_and_a_killed_attempts_folder_is_no_obstacle(tmp_path):
    script = tmp_path / "system.py"
    script.write_text("import os, sys; os.mkdir(sys.argv[1]); open(sys.argv[1] + '/result.json', 'w').write('[7]')")
    for _ in range(2):
        grid.make_extra("system", grid.Extra([script]), tmp_path)
    assert Results(tmp_path / "results").files == {"system": [7]} and (tmp_path / "system" / "result.json").exists()


def test_a_file_of_ones_own_is_tested_on_the_other_rows_and_finished_seeds_are_kept(tmp_path, monkeypatch):
    rows = [(f"{word} film number {i}", word) for word in ("good", "bad") for i in range(70)]
    opposite = [("good film", "bad"), ("bad film", "good")]
    task = dict(reader_epochs=30, epochs=1), rows, opposite
    monkeypatch.setattr(own_files, "TASKS", {"small": lambda seed: task})
    out = tmp_path / "own.json"
    out.write_text('{"small": ["first", "second"]}')
    own_files.main(out, [])
    first, second, made = json.loads(out.read_text())["small"]
    assert (first, second, made["seed"], made["whole"]["accuracy"], made["tfidf"]) == ("first", "second", 2, 0, 0)


def test_each_device_is_really_switched_off_and_on_again(tmp_path, monkeypatch):
    rows = [f"w{n % 5} w{n % 7} " * (2 + n % 3) + f"x{n} {'ab'[n % 10 == 0]},{'ab'[n % 10 == 0]}" for n in range(140)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    task = dict(dataset=str(tmp_path / "rows.csv"), chunk_size=2, reader_epochs=2, epochs=1)
    monkeypatch.setattr(devices, "TASKS", {"ohsumed": task})
    monkeypatch.setattr(plan, "SEEDS", (0,))
    monkeypatch.setitem(devices.DEVICES, "nothing at all", devices.Device("ohsumed", is_felt_by_reader=True))
    with pytest.raises(SystemExit, match="switching off nothing at all changed nothing"):  # so the rest were undone
        devices.main("ohsumed", tmp_path / "out.json", list(devices.DEVICES)[1:])
    assert list(json.loads((tmp_path / "out.json").read_text())) == list(devices.DEVICES)[:-1]


def test_a_name_that_skim_only_forwards_cannot_be_switched_off():
    with pytest.raises(AssertionError, match="evaluate isn't defined"):
        devices.replacing("toy", evaluate=None)


def test_a_loss_is_bold_only_where_it_is_beyond_the_seeds_noise():
    usual, near, far = (
        [{"return": value, "accuracy": 0.5, "chunks": 2} for value in values]
        for values in ([-1.0, -1.1, -1.2], [-1.0, -1.2, -1.4], [-1.1, -1.3, -1.5])
    )  # the losses average 0.1 and 0.2, and twice their standard error is 0.115
    assert tables.device_cell(near, usual) == "-1.200, 50.0@2.0"
    assert tables.device_cell(far, usual) == "**-1.300**, 50.0@2.0"


def test_both_agents_and_their_rivals_are_tested_timed_and_put_in_one_table(tmp_path, monkeypatch, encoder):
    cell = SMALL | dict(extractor=encoder, train_size=200, reader_epochs=20, precision="float32")
    monkeypatch.setattr(skim, "toy", lambda count, seed=0: TOY(min(count, 300), seed=seed))
    grid.make_runs({plan.SPEED: cell}, tmp_path)
    glanced = benchmark.glance.run(skim.Config(**cell, out=str(tmp_path / plan.GLANCE)))
    measured = benchmark.measure(tmp_path, 4)
    results = Results(tmp_path / "results")
    expected = {
        name: results.files[plan.SPEED][key]["accuracy"]
        for name, key in [("the agent", "agent"), ("every chunk", "whole")]
    }
    expected |= {"the agent with the glance": glanced["agent"]["accuracy"], "TF-IDF": 1}
    assert {name: measured["accuracies"][name] for name in expected} == pytest.approx(expected, abs=1e-4)
    measured["seconds"] |= {"TF-IDF": [0.002, 0.002, 0.009], "every chunk": [0.011]}
    results.files["benchmark"] = measured
    assert "| TF-IDF | 100.0 | 2 (2 to 9) | 5.5 |" in tables.speed(results)


def test_a_cascade_passes_on_only_the_texts_under_its_threshold(monkeypatch):
    rows = [("good film", "pos"), ("bad film", "neg")] * 4
    words = benchmark.tfidf.train({"train": rows, "validation": rows})
    monkeypatch.setattr(benchmark, "every_chunk", lambda agent, texts: [f"read {text}" for text in texts])
    assert benchmark.cascade(words, 0.1, None, ["bad film", "film", "good film"]) == ["neg", "read film", "pos"]


def case(number, *votes, conclusion="<p>No &amp; no.</p>"):
    cast = [{"member": {"last_name": name}, "opinion_type": kind} for name, kind in votes]
    parts = {"facts_of_the_case": f"<p>Case {number}.</p>\n", "question": "<p>May it?</p>", "conclusion": conclusion}
    return parts | {"decisions": [{"votes": cast}]}


def test_the_courts_table_is_built_from_a_pinned_commit_without_the_transcripts(tmp_path, monkeypatch):
    cases = [case(n, ("AB"[n % 2], "majority"), ("C", "dissent")) for n in range(10)]
    cases += [case(0, ("A", "plurality")), case(10, ("C", "majority")), case(11, ("A", "majority"), conclusion=None)]
    cases += [case(12, ("A", "majority"), ("B", "majority")), case(13) | {"decisions": None}]
    folder = tmp_path / "source" / "oyez" / "cases"
    for number, content in enumerate(cases):
        write_json(folder / f"2000.{number}.json", content)
    (folder / "2000.0-t01.json").write_text("a transcript, which is no JSON here")
    git = ["git", "-C", folder.parent.parent, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for step in ["init"], ["add", "."], ["commit", "-m", "Cases"], ["rev-parse", "HEAD"]:
        commit = subprocess.run([*git, *step], capture_output=True, text=True, check=True).stdout.strip()
    for name, value in dict(REPOSITORY=folder.parent.parent.as_uri(), COMMIT=commit, FEWEST_CASES=2).items():
        monkeypatch.setattr(court, name, value)
    monkeypatch.delenv("SKIM_DATA_DIR", raising=False)
    rows = court.every_row()
    splits = court.split(rows)
    assert sorted(splits["train"] + splits["test"]) == [(f"Case {n}. May it? No & no.", "AB"[n % 2]) for n in range(10)]
    assert len(splits["test"]) == 2 and court.split(rows[::-1]) == splits
    monkeypatch.setattr(court, "COMMIT", "0" * 40)
    with pytest.raises(skim.SkimError, match="git fetch failed"):
        court.every_row()


def test_a_failed_run_is_reported_the_rest_go_on_and_finished_ones_are_skipped(tmp_path):
    (tmp_path / "killed").mkdir()
    (tmp_path / "killed" / "model.pt").write_text("left by a killed run")
    assert grid.make_runs({"bad": dict(alpha=-1), "killed": SMALL}, tmp_path) == ["bad"]
    (tmp_path / "killed" / "model.pt").unlink()
    assert grid.make_runs({"killed": SMALL}, tmp_path) == [] and not (tmp_path / "killed" / "model.pt").exists()


@pytest.mark.parametrize("page", publish.PAGES)
def test_the_docs_show_the_committed_results(page):
    assert publish.filled(page, Results(PUBLISHED)) == (grid.ROOT / page).read_text(encoding="utf-8")


def test_the_committed_results_have_the_plans_settings_and_no_local_paths():
    configs = {name: run["config"] for name, run in Results(PUBLISHED).files.items() if "config" in run}
    assert set(configs) <= set(plan.full())
    for name, config in configs.items():
        assert (config["out"], config["data_dir"]) == (None, None)
        assert config == config | plan.full()[name]


@pytest.mark.parametrize("scripts", ["bin", "Scripts"])  # the second is where Windows keeps a venv's programs
def test_run_all_starts_an_interrupted_install_again_from_any_folder(tmp_path, scripts):
    project, python = tmp_path / "a project", tmp_path / "python"
    project.mkdir()
    for name in ("run_all.sh", "requirements.txt"):
        (project / name).write_bytes((grid.ROOT / name).read_bytes())
    python.write_text(  # stands in for Python: it makes a venv, and fails to install if told to
        '#!/bin/sh\ncase "$2" in\n venv) mkdir -p "$3/$BIN"; cp "$0" "$3/$BIN/python";;\n'
        ' pip) [ "$3" = --version ] || { echo install; exit "$FAIL"; };;\n --seed) echo "ran $2 $3";;\nesac\n'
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

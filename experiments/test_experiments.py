"""The grid resumes and gives skim.py's own results, and the docs show the committed results."""

import functools
import json
import os
import re
import subprocess

import against_ppo
import benchmark
import devices
import grid
import growth
import own_files
import plan
import plots
import publish
import pytest
import rivals
import speed_tables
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
    grid.make_runs({"r1": settings | dict(reward="r1"), "r2": settings}, tmp_path)
    results = Results(tmp_path / "results").files
    assert (results["r2"]["untrained"]["chunks"], results["r1"]["untrained"]["chunks"]) == (1, 4)
    assert (
        results["r2"]["agent"]["behaviour"]["rereads"],
        results["r2"]["agent"]["chunks"],
        results["r2"]["tokens"],
    ) == (0, 1, 30)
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


def test_a_cell_is_timed_on_a_machine_that_has_no_other_agent(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "full", lambda: {"imdb-cnn-r1-s0": SMALL})
    monkeypatch.setenv("PYTHONPATH", str(grid.ROOT))
    assert grid.make_extras(tmp_path, ["benchmark-imdb-cnn-r1"]) == []
    timed = Results(tmp_path / "results").files["benchmark-imdb-cnn-r1"]
    assert set(timed) & set(plan.TIMED) == {"imdb-cnn-r1"} and len(timed["imdb-cnn-r1"]["rounds"]["predict"]) == 5
    assert len(grid.matching(grid.extras(tmp_path), ["benchmark"])) == 7


def test_an_extra_may_write_a_folder_and_a_killed_attempts_folder_is_no_obstacle(tmp_path):
    script = tmp_path / "system.py"
    script.write_text("import os, sys; os.mkdir(sys.argv[1]); open(sys.argv[1] + '/result.json', 'w').write('[7]')")
    for _ in range(2):
        grid.make_extra("system", grid.Extra([script]), tmp_path)
    assert Results(tmp_path / "results").files == {"system": [7]} and (tmp_path / "system" / "result.json").exists()


@pytest.mark.parametrize("head, tail, left", [(2, 0, [0, 1]), (1, 2, [0, 3, 4]), (3, 4, [0, 1, 2, 3, 4])])
def test_a_cut_keeps_the_head_and_the_tail_and_no_token_twice(head, tail, left):
    assert rivals.cut([0, 1, 2, 3, 4], head, tail) == left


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


def test_the_growth_jobs_do_all_their_work(tmp_path, monkeypatch):
    assert [len(line["chunks"]) for line in growth.predict(200, tmp_path)()] == [10] + [1] * 255
    assert sum(growth.new_keys(70, tmp_path)()[2].values()) == 70
    updates = []
    monkeypatch.setattr(growth, "descend", lambda optimizer, loss: updates.append(loss))
    growth.reinforce(200, tmp_path)()
    assert len(updates) == 256 // 32


def test_each_device_is_really_switched_off_and_on_again(tmp_path, monkeypatch):
    rows = [f"w{n % 5} w{n % 7} " * (2 + n % 3) + f"x{n} {'ab'[n % 10 == 0]},{'ab'[n % 10 == 0]}" for n in range(140)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *rows]))
    task = dict(dataset=str(tmp_path / "rows.csv"), chunk_size=2, reader_epochs=2, epochs=1)
    monkeypatch.setattr(devices, "TASKS", {"ohsumed": task})
    monkeypatch.setattr(plan, "SEEDS", (0,))
    monkeypatch.setitem(devices.DEVICES, "everything on again", devices.Device(is_felt_by_reader=True))
    monkeypatch.setattr(devices, "measure", weights_after_training)
    devices.main("ohsumed", tmp_path / "out.json", [])
    usual, *others, again = (run for [run] in json.loads((tmp_path / "out.json").read_text()).values())
    assert usual == again and len(others) == len(devices.DEVICES) - 2 and usual not in others


def weights_after_training(experiment, device, measure=devices.measure):
    measure(experiment, device)
    return [weights.sum().item() for weights in experiment.agent.state_dict().values()]


def test_a_loss_is_bold_only_where_it_is_beyond_the_seeds_noise():
    usual, near, far = (
        [{"return": value, "accuracy": 0.5, "chunks": 2} for value in values]
        for values in ([-1.0, -1.1, -1.2], [-1.0, -1.2, -1.4], [-1.1, -1.3, -1.5])
    )  # the losses average 0.1 and 0.2, and twice their standard error is 0.115
    assert tables.device_cell(near, usual) == "-1.200 ±0.200, 50.0 @ 2.00"
    assert tables.device_cell(far, usual) == "**-1.300** ±0.200, 50.0 @ 2.00"


def test_ppo_and_reinforce_are_each_counted_in_the_episodes_that_they_played(monkeypatch, tmp_path):
    monkeypatch.setattr(against_ppo, "MOST_ROUNDS", 2)
    monkeypatch.setattr(against_ppo, "STEPS", 64)
    experiment = skim.Experiment(skim.Config(**SMALL, out=str(tmp_path)))
    experiment.train_reader()
    data = experiment.data | {"validation": experiment.data["validation"][:10]}
    spare = len(skim.share_out(data["train"])[1])
    assert against_ppo.reinforce(experiment.reader, data)[-1]["episodes"] == spare * skim.PASSES * skim.EPISODES
    first, second = (point["episodes"] for point in against_ppo.ppo(experiment.reader, data))
    assert 64 / 12 < first < second <= 128


def test_the_rivals_and_both_agents_are_tested_timed_and_put_in_one_table(tmp_path, monkeypatch, encoder):
    cell = SMALL | dict(extractor=encoder, train_size=200, precision="float32")
    monkeypatch.setattr(plan, "CUTS", {"first 1": (1, 0), "head and tail 2": (1, 1), "every chunk": (99, 0)})
    monkeypatch.setattr(plan, "CASCADES", (0.5,))
    monkeypatch.setattr(skim, "toy", lambda count, seed=0: TOY(min(count, 300), seed=seed))
    grid.make_runs({plan.SPEED: cell}, tmp_path)
    glanced = benchmark.glance.run(skim.Config(**cell, out=str(tmp_path / plan.GLANCE)))
    rivals.main(tmp_path, tmp_path / "results" / "rivals.json")
    results = Results(tmp_path / "results")
    tested = results.files["rivals"]
    assert tested["every chunk"]["accuracy"] > 0.9 > 0.5 > tested["first 1"]["accuracy"]  # the animal comes later
    assert tested["first 1"]["tokens"] == 20 and tested["TF-IDF"] == dict(accuracy=1, tokens=0, texts=30)
    assert 0.2 < tested["cascade 50%"]["tokens"] / tested["every chunk"]["tokens"] < 0.8

    assert benchmark.peak_alone(tmp_path, "TF-IDF", ["A text"]) > 50
    monkeypatch.setattr(benchmark, "peak_alone", lambda *_: 1234.0)
    grid.write_json(tmp_path / "results" / f"{plan.GLANCE}.json", glanced | dict(agent=dict(accuracy=0.8, tokens=30)))
    measured = benchmark.measure("speed", tmp_path, 4)
    assert list(measured["seconds"]) == [plan.GLANCE, plan.SPEED, *tested]
    shares = measured["profiles"]  # the bag is always right here, so the agent with the glance needs no encoder
    assert 0 < shares[plan.GLANCE]["glance"] < 1 and all(0 < share < 1 for share in shares[plan.SPEED].values())
    measured["seconds"] |= {plan.GLANCE: [0.002, 0.002, 0.009], "every chunk": [0.011]}
    results.files[plan.GLANCE] = dict(agent=dict(accuracy=0.1, tokens=1))  # a later run, which wasn't timed
    results.files["benchmark-speed"] = dict(speed=measured, texts=4, threads=2, processor="X1")
    assert "| the agent with the glance | 80.0 | 30 | 2 (2 to 9) | 5.5 | 1,234 |" in speed_tables.speed(results)
    assert sum(len(line.get_xdata()) for line in plots.speed(results).axes[0].lines) == 8


def test_a_run_with_free_moves_gets_the_backwards_rule_and_the_places_looked_at(tmp_path):
    assert grid.make_runs({"free": SMALL | dict(moves="any", chunk_size=10)}, tmp_path) == []
    result = json.loads((tmp_path / "results" / "free.json").read_text())
    assert "backwards" in result["baselines"] and sum(result["looks"]["after"][0]) == pytest.approx(1, abs=1e-3)
    assert grid.looks([[19, 0], [1]], counts=[20, 2])[:3] == [[0] * 9 + [1], [1] + [0] * 9, [0] * 10]


def test_a_failed_run_is_reported_the_rest_go_on_and_finished_ones_are_skipped(tmp_path):
    (tmp_path / "killed").mkdir()
    (tmp_path / "killed" / "model.pt").write_text("left by a killed run")
    assert grid.make_runs({"bad": dict(alpha=-1), "killed": SMALL}, tmp_path) == ["bad"]
    (tmp_path / "killed" / "model.pt").unlink()
    assert grid.make_runs({"killed": SMALL}, tmp_path) == [] and not (tmp_path / "killed" / "model.pt").exists()


@pytest.mark.parametrize("page", publish.PAGES)
def test_the_docs_show_the_committed_results(page):
    assert publish.filled(page, Results(PUBLISHED)) == (grid.ROOT / page).read_text(encoding="utf-8")


def test_the_hardware_line_counts_the_encoders_runs_at_each_precision_and_no_cnns(tmp_path):
    machine = dict(processor="Abacus", threads=1, torch="2")
    runs = [("cnn", "float32"), ("roberta", "float32"), ("roberta", "bfloat16"), ("distilbert", "bfloat16")]
    for i, (extractor, precision) in enumerate(runs):
        config = dict(extractor=extractor, precision=precision)
        write_json(tmp_path / f"run-s{i}.json", dict(config=config, machine=machine))
    line = tables.machine(Results(tmp_path))
    assert "4 runs on Abacus" in line and line.endswith("2 in bfloat16 and 1 in float32.")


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

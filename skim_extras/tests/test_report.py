"""What a run prints, and what it writes in result.json."""

import functools
import re
import shlex
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch

import skim
from skim import Config
from skim_extras import terminal
from skim_extras.saved.claims import holds_a_run
from skim_extras.settings import refuse_idle_flags
from skim_extras.studies import report, thesis
from skim_extras.tests.helpers import BRIEF, HERE, SMALL, command, finished, result_in, small_rows


def test_the_result_and_the_report_hold_the_runs_own_figures_sizes_and_times(monkeypatch, capsys):
    rows, now = small_rows(700), [0.0]

    def taking(seconds, function, *arguments):
        now[0] += seconds
        return function(*arguments)

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    for name, seconds in dict(take_subsets=1, train_reader=20, train_agent=300, run_test=4000).items():
        monkeypatch.setattr(skim, name, functools.partial(taking, seconds, getattr(skim, name)))
    settings = SMALL | dict(moves="any", reader_epochs=4, train_size=400, test_size=90, out="run")
    result = skim.run(Config(**settings), rows)
    assert result == result_in("run") and result["seconds"] == dict(prepare=1, train=320, test=4000)

    saved = skim.load("run")
    splits, _, _ = skim.load_data(saved.config, rows)
    answers = saved.predict(text for text, _ in splits["test"])
    right = [answer["label"] == label for answer, (_, label) in zip(answers, splits["test"])]
    assert result["agent"]["accuracy"] == pytest.approx(fmean(right))
    assert result["agent"]["flops"] == pytest.approx(fmean(answer["flops"] for answer in answers))
    counts = [[label for _, label in rows].count(label) for label in "abc"]
    tested, validated = sum(n // 7 for n in counts), sum((n + 1) // 7 for n in counts)
    assert result["available"] == dict(train=700 - tested - validated, validation=validated, test=tested)
    assert result["sizes"] == dict(train=400, validation=validated, test=90)
    used = [label for split in splits.values() for _, label in split]
    assert result["labels"] == ["a", "b", "c"] and result["label_counts"] == {k: used.count(k) for k in "abc"}
    assert [(row["stage"], row["epoch"]) for row in result["history"]][-2:] == [("reader", 4), ("agent", 1)]

    screen = capsys.readouterr().out
    shown = {"Agent": result["agent"]["accuracy"], "Whole text": result["whole"]["accuracy"], **result["baselines"]}
    assert shown.pop("replay") == shown["Agent"] and "replay" not in screen and "fitted" in shown
    assert "Before RL  {accuracy:.1%} at {chunks:.2f} chunks".format(**result["untrained"]) in screen
    for name, accuracy in (shown | {"No text": result["majority"]}).items():
        assert f"{name:10} {accuracy:.1%}" in screen
    assert "{agent:.3f} for the agent, and {confidence:.3f} for confidence".format(**result["returns"]) in screen
    assert f"a ({used.count('a')}), b ({used.count('b')})" in screen


def test_the_progress_bar_shows_the_return(monkeypatch, capsys):
    monkeypatch.setattr(skim, "progress_bar", functools.partial(skim.progress_bar, delay=0, mininterval=0, ncols=200))
    curve = skim.run(Config(**SMALL | dict(epochs=2)), small_rows())["curve"]
    _, first, _ = (point for point in curve if point["stage"] == "agent")  # the first after any update
    assert re.search(f"agent: [^\r]*return {first['return']:.3f}", capsys.readouterr().err)


def test_an_objective_of_ones_own_trains_the_agent_and_is_named(capsys):
    def generous(agent, texts, labels, elapsed):
        return skim.agent_objective(agent, texts, labels, elapsed, reward=lambda episodes, _: 5.0 * episodes.last)

    result = skim.run(Config(**SMALL), small_rows(), generous)
    assert result["history"][-1]["train"]["return"] == 5 and "confidence" in result["baselines"]
    assert "rows, cnn, generous" in capsys.readouterr().out


@pytest.mark.parametrize("part, message", [(0, "loss is a NaN"), (1, "returns hold a NaN")])
def test_a_nan_from_an_objective_of_ones_own_is_named_and_never_saved(part, message):
    def objective(*arguments):
        verdict = list(skim.agent_objective(*arguments))
        verdict[part] = verdict[part] * float("nan")
        return verdict

    with pytest.raises(skim.SkimError, match=message):
        skim.run(Config(**SMALL, out="run"), small_rows(), objective)
    assert not holds_a_run(Path("run"))


def test_escape_codes_in_texts_and_labels_never_reach_the_terminal(capsys):
    rows = [(f"\033[2J\x9b{text}\x07", f"\033]0;{label}") for text, label in small_rows()] + [("rare", "\033[31m")]
    skim.run(Config(**SMALL), rows)
    screen = "".join(capsys.readouterr())
    assert not re.search("[\033\x9b\x07]", screen) and "\\x1b[2J" in screen and "\\x1b]0;a" in screen


def experiment_with_a_reader(**settings):
    experiment = skim.Experiment(Config(**SMALL | settings), small_rows())
    experiment.train_reader()
    return experiment


@pytest.mark.parametrize("cold_start", [False, True])
def test_before_rl_is_of_sampled_episodes_by_the_network_that_reinforce_started_from(cold_start):
    experiment = experiment_with_a_reader(moves="any", cold_start=cold_start)
    for network, answer in (experiment.untrained, 1), (experiment.reader, 2):
        network.classifier_policy.direct.bias.data[answer] = 50
    experiment.train_agent()
    labels = [1] * 100 + [2] * 200
    experiment.data["test"] = [skim.Example("", torch.ones(20, dtype=int), label) for label in labels]
    before = experiment.compare("test")["untrained"]
    assert before["accuracy"] == (1 / 3 if cold_start else 2 / 3)
    assert before["chunks"] == pytest.approx((1 + 2 + 3 + 4 + 5 + 5) / 6, abs=0.35)  # its likeliest path has all 5


def test_replay_is_shown_where_it_differs_from_the_agent(capsys):
    experiment = experiment_with_a_reader()
    result = finished(experiment)
    result["agent"]["accuracy"], result["baselines"]["replay"] = 0.5, 0.25
    report.report(result, experiment.agent, experiment.data["test"])
    assert "replay     25.0% at the agent's FLOPs" in capsys.readouterr().out


def test_the_report_fits_a_screen_and_ends_on_a_command_that_works(capsys):
    skim.run(Config(**SMALL, moves="any", out="my run"), small_rows())
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40 and lines[-2] == "Saved in my run" and not any(line.startswith("Thesis") for line in lines)
    python, script, *flags, text = shlex.split(lines[-1].removeprefix("Next, try: "))
    assert Path(script) == HERE / "skim.py" and flags == ["--load", "my run", "--watch"]
    command(*flags, text)
    assert "Answer" in capsys.readouterr().out


def test_no_command_is_suggested_for_a_run_that_loads_only_from_python(capsys):
    report.show_next({"config": {"out": "run"}, "custom": {"memory": "Mine"}})
    assert "Next" not in capsys.readouterr().out
    report.show_next({"config": {"out": "run"}, "custom": {"objective": "mine"}})
    assert "Next" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform == "win32", reason="its paths are written in another way")
@pytest.mark.parametrize("on_the_path, suggested", [
    (".venv/bin/python", "python"), ("other/python", ".venv/bin/python"), ("other/python3", ".venv/bin/python"),
])  # fmt: skip
def test_a_suggested_command_names_the_python_that_has_torch_though_its_environment_is_not_active(
    on_the_path, suggested, monkeypatch
):
    Path(on_the_path).parent.mkdir(parents=True)
    Path(on_the_path).touch(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd() / Path(on_the_path).parent))
    monkeypatch.setattr(sys, "executable", str(Path.cwd() / ".venv/bin/python"))
    monkeypatch.setattr(skim, "__file__", str(Path.cwd() / "skim.py"))
    assert terminal.program() == f"{suggested} skim.py"


def thesis_lines(capsys, accuracy, custom=None, **settings):
    """What the report says of the thesis, after a run with these settings on 3,000 texts."""
    config = vars(Config(**settings))
    thesis.show_thesis(dict(config=config, custom=custom or {}, agent=dict(accuracy=accuracy), sizes=dict(train=3000)))
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("reward", ["r1", "r2"])
@pytest.mark.parametrize("dataset, extractor", thesis.CELLS)
def test_on_a_cell_of_the_thesis_a_run_that_falls_short_gets_the_cause_and_the_command(
    dataset, extractor, reward, capsys
):
    cell, settings = thesis.CELLS[dataset, extractor], dict(dataset=dataset, extractor=extractor, reward=reward)
    best = cell.best[reward]
    [reached] = thesis_lines(capsys, (best - 0.4) / 100, **settings)  # as the thesis rounds it
    assert reached.startswith(f"Thesis     {best}% in its best run") and "To reach it" not in reached

    *words, suggested = thesis_lines(capsys, (best - 0.6) / 100, **settings)
    cause = " ".join(" ".join(words).split())
    assert cause.startswith(f"Thesis {best}% in its best run") and "3,000 texts" in cause
    assert ("frozen encoder" in cause) == (extractor != "cnn")
    flags = skim.parse_flags(Config, shlex.split(suggested)[2:])
    refuse_idle_flags(flags, Config(**flags))
    assert Config(**flags) == Config(**settings | cell.settings, alpha=cell.alpha if reward == "r1" else None)


@pytest.mark.parametrize("other", [
    dict(dataset="toy"), dict(extractor="my/model"), dict(chunk_size=10), dict(moves="any"),
    dict(custom={"objective": "mine"}),
])  # fmt: skip
def test_a_run_that_is_no_cell_of_the_thesis_is_not_compared_with_it(other, capsys):
    assert thesis_lines(capsys, 0.5, dataset="imdb") and not thesis_lines(capsys, 0.5, **dict(dataset="imdb") | other)


def test_a_run_on_a_cell_has_the_thesiss_line_in_its_report(capsys, monkeypatch):
    splits = {split: small_rows(30, seed) for seed, split in enumerate(["train", "validation", "test"])}
    monkeypatch.setattr(skim, "load_benchmark", lambda config: splits)
    command("--dataset", "agnews", *BRIEF)
    assert f"\nThesis     {thesis.CELLS['agnews', 'cnn'].best['r1']}% in its best run" in capsys.readouterr().out


@pytest.mark.slow
def test_by_default_the_report_shows_that_the_toy_was_learned(capsys):
    skim.main(["--device", "cpu", "--out", "run"])
    result, screen = result_in("run"), capsys.readouterr().out
    assert result["agent"]["accuracy"] >= 0.98 and result["agent"]["chunks"] <= 2.1
    assert sorted(p["path"] for p in result["agent"]["behaviour"]["paths"][:3]) == [[0, 1], [0, 2], [0, 3]]
    assert result["baselines"]["first"] == pytest.approx(0.5, abs=0.07)  # a third found, a quarter of the rest guessed
    assert len(screen.splitlines()) <= 40 and "[[(1) A noise in the" in screen and "\033" not in screen
    assert "Warning" not in screen
    for epoch in result["history"]:
        assert {"accuracy", "precision", "recall", "f1"} <= epoch["train"].keys() & epoch["validation"].keys()
    curve = [point for point in result["curve"] if point["stage"] == "agent"]
    assert curve[0]["update"] == 0 and curve[-1]["return"] > curve[0]["return"] + 0.15
    assert result["returns"]["agent"] == pytest.approx(-2 * 0.2, abs=0.02)  # and reading in order averages 3 chunks
    assert result["returns"]["confidence"] == pytest.approx(-3 * 0.2, abs=0.04)
    assert result["untrained"]["accuracy"] < 0.8 and result["untrained"]["chunks"] > 2.5

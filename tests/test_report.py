"""What a run prints, and what it writes in result.json."""

import functools
import re
from pathlib import Path
from statistics import fmean

import pytest
from running import result_in

import skim
from skim import Config
from test_skim import SMALL, small_rows


def test_the_result_and_the_report_hold_the_runs_own_figures_sizes_and_times(monkeypatch, capsys):
    rows, now = small_rows(700), [0.0]

    def taking(seconds, function, *arguments):
        now[0] += seconds
        return function(*arguments)

    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    for name, seconds in dict(take_subsets=1, train_reader=20, train_agent=300, compare=4000).items():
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
    for name, accuracy in (shown | {"No text": result["majority"]}).items():
        assert f"{name:10} {accuracy:.1%}" in screen
    assert "{agent:.3f} for the agent, and {confidence:.3f} for confidence".format(**result["returns"]) in screen
    assert f"a ({used.count('a')}), b ({used.count('b')})" in screen


def test_the_progress_bar_shows_the_return(monkeypatch, capsys):
    monkeypatch.setattr(skim, "progress_bar", functools.partial(skim.progress_bar, delay=0, mininterval=0, ncols=200))
    first = next(point for point in skim.run(Config(**SMALL), small_rows())["curve"] if point["stage"] == "agent")
    assert re.search(f"agent: [^\r]*return {first['return']:.3f}", capsys.readouterr().err)


def test_an_objective_of_ones_own_trains_the_agent_and_is_named(capsys):
    def generous(agent, texts, labels, done):
        return skim.agent_objective(agent, texts, labels, done, reward=lambda episodes, _: 5.0 * episodes.last)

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
    assert not skim.holds_a_run(Path("run"))


def test_escape_codes_in_texts_and_labels_never_reach_the_terminal(capsys):
    rows = [(f"\033[2J\x9b{text}\x07", f"\033]0;{label}") for text, label in small_rows()] + [("rare", "\033[31m")]
    skim.run(Config(**SMALL), rows)
    screen = "".join(capsys.readouterr())
    assert not re.search("[\033\x9b\x07]", screen) and "\\x1b[2J" in screen and "\\x1b]0;a" in screen

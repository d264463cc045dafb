"""Experiments, their branches, and the rules and warnings of the longer report."""

import copy
import functools
import math
import pickle
import re
from pathlib import Path
from statistics import fmean

import pytest
import torch

import skim
from skim import Config, SkimError
from skim_extras.studies import report, rules
from skim_extras.tests.helpers import SMALL, finished, make_agent, outcome, small_rows


def test_an_experiment_compares_on_any_split_and_records_only_the_test():
    experiment = skim.Experiment(Config(**SMALL), small_rows())
    experiment.train_reader()
    experiment.train_agent()
    figures, split = experiment.compare("validation"), experiment.data["validation"]
    assert figures["agent"]["f1"] == skim.score(skim.evaluate(experiment.agent, split), split)["f1"]
    assert figures["whole"]["chunks"] == pytest.approx(fmean(math.ceil(len(e.tokens) / 4) for e in split))
    assert "agent" not in experiment.result


def test_branches_share_one_reader_and_each_has_its_own_settings_result_and_folder(monkeypatch):
    trunk = skim.Experiment(Config(**SMALL, out="trunk"), small_rows())
    trunk.train_reader()
    first, reading = finished(trunk), skim.evaluate(trunk.reader, trunk.data["test"])
    monkeypatch.setattr(skim, "train_reader", None)
    monkeypatch.setattr(skim, "tokenised", None)
    dear, r2 = finished(trunk.branch(alpha=5, epochs=2)), finished(trunk.branch(reward="r2", out="r2"))
    assert [result["config"]["out"] for result in (dear, r2)] == [str(Path("runs/rows-1")), "r2"]
    assert [row["stage"] for row in dear["history"]] == ["reader", "agent", "agent"]
    assert dear["curve"][-1]["return"] < -2.5 < first["curve"][-1]["return"]
    assert r2["agent"]["return"] == pytest.approx(2 * r2["agent"]["accuracy"] - 1)
    assert [point["update"] for point in r2["curve"] if point["stage"] == "agent"].count(0) == 1
    assert dear["whole"] == r2["whole"] == first["whole"]
    assert trunk.result == first and skim.evaluate(trunk.reader, trunk.data["test"]) == reading
    with pytest.raises(SkimError, match="shares the reader"):
        trunk.branch(chunk_size=5)


def test_a_branch_has_no_agent_and_no_figures_until_it_trains_one():
    trunk = skim.Experiment(Config(**SMALL), small_rows())
    trunk.train_reader()
    finished(trunk)
    branch = trunk.branch(alpha=5, out="dear")
    for step in branch.test, branch.save, functools.partial(branch.compare, "validation"):
        with pytest.raises(SkimError, match=r"no agent yet: call train_agent\(\)"):
            step()
    assert not branch.result.keys() & {"agent", "untrained", "returns", "curve"} and not Path("dear/model.pt").exists()


def test_runs_have_the_same_origins_only_if_they_have_the_same_texts():
    rows = small_rows()
    pairs = (0, rows), (1, rows), (0, rows[1:])
    first, reseeded, other = (skim.Experiment(Config(seed=seed), own).result["origins"] for seed, own in pairs)
    assert first == reseeded != other


def test_the_rules_curve_runs_from_one_chunk_to_the_whole_text():
    wholes = [outcome([0, 0, 1, 1], [0.5] * 4), outcome([1, 1, 1, 1], [0.9] * 4)]
    curve = rules.confidence_curve(wholes, [skim.Example("", None, 1)] * 2)
    assert (curve[0], curve[3], curve[6], curve[-1]) == ([1, 0.5], [2**0.5, 0.5], [2, 1], [4, 1])


def test_fixed_schedules_are_interpolated_to_the_agents_flops(monkeypatch):
    def right_after_chunk_3(reader, examples, paths):
        return [outcome([int(3 in path)], costs=[costs[chunk] for chunk in path], path=path) for path in paths]

    monkeypatch.setattr(rules, "evaluate", right_after_chunk_3)
    costs, examples = [10, 10, 10, 4, 10, 2], [skim.Example("", None, 1)]
    rule = functools.partial(rules.fixed_schedule, None, examples, [outcome([0] * 6, costs=costs)])
    assert [rule(flops, spread=False) for flops in (5, 30, 31, 34, 99)] == [0, 0, 0.25, 1, 1]
    assert [rule(flops, spread=True) for flops in (12, 14, 26, 30)] == [0.5, 1, 0.25, 0]  # [0], [0, 3], [0, 2, 4]


@pytest.mark.parametrize("answers, warnings", [
    ("a" * 60 + "b" * 30 + "c" * 10, []),
    ("a" * 60 + "b" * 30 + "a" * 9 + "c", ["(recall): c (10%)"]),
    ("a" * 100, ["no better than always naming the commonest label", "(recall): b (0%), c (0%)"]),
    ("b" * 30 + "a" * 45 + "b" * 15 + "c" * 10, ["no better than always naming the commonest label"]),
], ids=["right", "a rare label missed", "one answer", "worse"])  # fmt: skip
def test_the_report_warns_of_a_useless_agent_and_of_labels_that_it_misses(answers, warnings, capsys):
    examples = [skim.Example("", None, label) for label in [0] * 60 + [1] * 30 + [2] * 10]
    figures = skim.score([outcome(["abc".index(answer)]) for answer in answers], examples, ["a", "b", "c"])
    report.show_cautions(figures, report.majority(examples), 0)
    shown = re.findall("^Warning.*", capsys.readouterr().out, re.MULTILINE)
    assert len(shown) == len(warnings) and all(map(str.endswith, shown, warnings))


@pytest.mark.parametrize("texts, traced", [(4, "mended"), (3, "stays"), (2, "wrong")])
def test_the_reports_trace_is_if_possible_a_text_where_reading_on_put_a_guess_right(texts, traced, monkeypatch, capsys):
    guesses = {"spoilt": [1, 0], "wrong": [0], "stays": [1, 1], "mended": [0, 1]}
    examples = [skim.Example(f"{name} w1 w2 w3 w4", None, 1) for name in guesses][:texts]
    outcomes = {f"{name} w1 w2 w3 w4": outcome(said, [0.6, 0.9]) for name, said in guesses.items()}
    monkeypatch.setattr(report, "evaluate", lambda _, some: [outcomes[example.text] for example in some])
    report.trace(make_agent(), examples)
    screen = capsys.readouterr().out
    assert f"[[(1) {traced} w1 w2 w3]]" in screen
    assert ("It said a (60%), then b (90%). The label is b." in screen) == (traced == "mended")


@pytest.mark.parametrize("extractor", ["cnn", "distilbert"])
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))], ids=["copy", "pickle"])
def test_a_copy_of_an_experiment_trains_alike_and_saves_in_a_folder_of_its_own(encoders, extractor, copied):
    original = skim.Experiment(Config(**SMALL, extractor=encoders[extractor], precision="float32"), small_rows(70))
    original.prepare()
    original.train_reader()
    theirs = finished(copied(original))
    assert "agent" not in original.result and not Path("runs/rows-1/model.pt").exists()
    ours = finished(original)
    assert [Path(result["config"]["out"]).name for result in (ours, theirs)] == ["rows-1", "rows-2"]
    assert (theirs["history"], theirs["agent"]) == (ours["history"], ours["agent"])


def test_an_update_clips_the_gradient():
    weights = torch.zeros(2, requires_grad=True)
    skim.update(torch.optim.SGD([weights], lr=1), weights @ torch.tensor([30.0, 40.0]))
    assert weights.tolist() == pytest.approx([-0.6, -0.8])


def test_a_slip_in_an_environment_of_ones_own_keeps_its_traceback():
    class Broken(skim.Environment):
        def reset(self, texts):
            return int("my own slip")

    with pytest.raises(ValueError, match="my own slip"):
        skim.run(Config(**SMALL), small_rows(), environment=Broken)

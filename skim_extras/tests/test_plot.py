"""Pictures of runs: which runs share a line, what the legend says, and what is refused."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import skim
from skim_extras import plot
from skim_extras.tests.helpers import SMALL, small_rows

pytest.importorskip("matplotlib")


def make_run(values=(0, 1, 2), every=10, custom=None, **settings):
    def point(stage, update, value):
        return {"stage": stage, "update": update} | dict.fromkeys(["return", "accuracy", "chunks", "entropy"], value)

    curve = [point("reader", 0, 7), point("reader", 5, 8)]
    curve += [point("agent", every * n, value) for n, value in enumerate(values)]
    config = dict(dataset="toy", extractor="cnn", baseline="loo", seed=0, out=None, data_dir=None) | settings
    return dict(config=config, custom=custom or {}, curve=curve, origins="the same code and texts")


def legend_of(*runs, **options):
    return [text.get_text() for text in plot.figure_of(list(runs), **options).legends[0].get_texts()]


def test_seeds_share_a_line_and_the_legend_names_only_the_settings_that_differ():
    seeds = [make_run(seed=n, out=f"runs/{n}", data_dir=str(n)) for n in range(3)]
    assert legend_of(*seeds, make_run(baseline="none")) == ["baseline=loo (3 seeds)", "baseline=none"]


@pytest.mark.parametrize("one, other", [
    (dict(custom={"objective": "mine"}), dict(custom={"objective": "mine"})),
    (dict(origins="one file"), dict(origins="another of its name")),
    (dict(origins=None), dict(origins=None)),
])  # fmt: skip
def test_runs_that_may_differ_in_more_than_the_seed_are_apart_unless_they_are_given_one_name(one, other):
    runs = make_run(out="a") | one, make_run(out="b", seed=1) | other
    assert legend_of(*runs) == ["dataset=toy, extractor=cnn, a", "dataset=toy, extractor=cnn, b"]
    assert legend_of(*runs, make_run(), names=["mine", "mine", "skim's"]) == ["mine", "skim's"]


def test_the_weights_that_were_kept_are_marked():
    run = make_run([0, 5, 2])
    run["curve"][-2]["kept"] = True
    assert plot.figure_of([run]).axes[0].collections[-1].get_offsets().tolist() == [[10, 5]]


def priced(alpha, chunks, accuracy, **settings):
    figures = dict(agent=dict(chunks=chunks, accuracy=accuracy), confidence_curve=[[1, 0.5], [4, accuracy]])
    return make_run(alpha=alpha, entropy=2 * alpha, **settings) | figures


def test_runs_at_several_prices_are_one_line_of_their_seeds_means_before_the_rules_curve():
    runs = [priced(0.1, 3, 1.0), priced(0.5, 1, 0.5), priced(0.1, 2, 0.75, seed=1)]
    rule, agents = plot.figure_of(runs, view="prices").axes[0].lines
    assert agents.get_xydata().tolist() == [[1, 0.5], [2.5, 0.875]]
    assert rule.get_xydata().tolist() == [[1, 0.5], [4, 0.75]]
    assert len(legend_of(*runs, priced(0.1, 3, 1, baseline="none"), view="prices")) == 2


@pytest.mark.parametrize("view", ["curves", "prices"])
def test_a_real_run_is_drawn_in_each_view(view):
    skim.run(skim.Config(**SMALL, out="run"), small_rows())
    plot.main(["run", "--view", view, "--names", "my own", "--out", "a.svg"])
    assert "my own" in Path("a.svg").read_text(encoding="utf-8")


def test_parts_of_ones_own_are_settings_too():
    mine = make_run(custom={"extractor": "Letters", "objective": "generous"})
    assert legend_of(make_run(), mine) == ["extractor=cnn, objective=default", "extractor=Letters, objective=generous"]


def test_seeds_of_different_lengths_are_averaged_at_the_same_updates_and_dashed_once_one_has_stopped():
    figure = plot.figure_of([make_run([0, 2], every=10), make_run([4, 4, 6, 8], every=5, seed=1)], "agent")
    assert [panel.get_title() for panel in figure.axes] == ["return", "accuracy", "chunks", "entropy"]
    for panel in figure.axes:
        solid, dashed = panel.lines
        assert solid.get_xydata().tolist() == [[0, 2], [5, 2.5], [10, 4]]
        assert dashed.get_xydata().tolist() == [[10, 4], [15, 5]] and dashed.get_linestyle() == "--"
        corners = panel.collections[0].get_paths()[0].vertices.tolist()
        assert all(corner in corners for corner in [[0, 0], [0, 4], [15, 2], [15, 8]])


def test_the_readers_stage_is_drawn_when_asked_for():
    [line] = plot.figure_of([make_run()], "reader").axes[0].lines
    assert line.get_xydata().tolist() == [[0, 7], [5, 8]]


def test_no_two_settings_share_a_colour():
    figure = plot.figure_of([make_run(alpha=n) for n in range(12)], "agent")
    assert len({line.get_color() for line in figure.axes[0].lines}) == 12


def test_a_users_text_is_drawn_as_it_is(tmp_path):
    runs = [make_run(dataset=r"$\nosuch{$ _a.csv"), make_run(dataset="<b>\x1b.csv")]
    plot.draw(runs, tmp_path / "a.svg")
    ElementTree.parse(tmp_path / "a.svg")
    assert legend_of(make_run(dataset="\x1b")) == [r"dataset=\x1b, extractor=cnn"]


@pytest.mark.slow
def test_the_command_takes_folders_and_files(tmp_path):
    (tmp_path / "run").mkdir()
    for name in "run/result.json", "other.json":
        (tmp_path / name).write_text(json.dumps(make_run(out=name)))
    out = tmp_path / "new" / "a.PNG"
    command = [sys.executable, "-m", "skim_extras.plot", tmp_path / "run", tmp_path / "other.json"]
    root = Path(plot.__file__).parents[1]
    subprocess.run([*command, "--out", out], cwd=root, check=True)
    assert out.read_bytes().startswith(b"\x89PNG")


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        plot.main([str(argument) for argument in arguments])
    [line] = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 2
    return line


@pytest.mark.parametrize("content, out, message", [
    (None, "a.png", "can't read"),
    ("{", "a.png", "can't read"),
    ([1], "a.png", "isn't a run's result"),
    ({"config": {}}, "a.png", "result.json has no curve"),
    (make_run([]), "a.png", "no curve for the agent stage"),
    (make_run([None]), "a.png", "damaged"),
    (make_run() | {"curve": [{"stage": "agent"}]}, "a.png", "damaged"),
    (make_run(), "a.txt", ".png or .svg or .pdf"),
    (make_run(), "a", ".png or .svg or .pdf"),
    (make_run(), "result.json/a.png", "can't write"),
])  # fmt: skip
def test_a_mistake_exits_with_2_and_one_line(content, out, message, tmp_path, capsys):
    if content is not None:
        (tmp_path / "result.json").write_text(content if isinstance(content, str) else json.dumps(content))
    assert message in refusal(capsys, tmp_path / "result.json", "--out", tmp_path / out)
    assert not (tmp_path / out).exists()


def test_without_matplotlib_the_message_says_what_to_install(tmp_path, monkeypatch, capsys):
    (tmp_path / "result.json").write_text(json.dumps(make_run()))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert refusal(capsys, tmp_path, "--out", tmp_path / "a.png").endswith("pip install matplotlib")


# ---- The runs of assignments 9 to 13


def coursework(*stages, shift=0):
    points = [dict(update=10 * n, kl=n + shift, reward=2 * n + shift) for n in range(3)]
    return dict(systems={}, curve=[dict(stage=stage) | point for stage in stages for point in points])


def test_an_assignments_stages_are_its_lines_and_only_names_join_its_runs():
    runs = [coursework("rloo", "grpo"), coursework("rloo", "grpo", shift=2), coursework("dpo")]
    assert legend_of(*runs[1:]) == ["rloo", "grpo", "dpo"]
    assert legend_of(*runs[1:], names=["A", "B"]) == ["A: rloo", "A: grpo", "B: dpo"]
    assert legend_of(*runs)[:3] == ["run 1: rloo", "run 1: grpo", "run 2: rloo"]
    figure = plot.figure_of(runs, names=["mine"] * 3)
    assert [panel.get_title() for panel in figure.axes] == ["kl", "reward"]
    assert [line.get_xydata().tolist() for line in figure.axes[1].lines][::2] == [
        [[0, 1], [10, 3], [20, 5]],
        [[0, 0], [10, 2], [20, 4]],
    ]


def test_the_kl_view_joins_the_means_in_the_order_of_training():
    figure = plot.figure_of([coursework("dpo"), coursework("dpo", shift=2)], view="kl", names=["mine"] * 2)
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[1, 1], [2, 3], [3, 5]]]


@pytest.mark.parametrize("runs, view, words", [
    ([make_run()], "kl", "has no KL"),
    ([dict(systems={}, curve=[dict(stage="ml", update=0, f1=1)])], "kl", "has no KL"),
    ([coursework("dpo")], "prices", "no prices"),
    ([coursework("dpo"), make_run()], "curves", "draw them apart"),
    ([coursework("dpo"), coursework("rloo") | dict(dataset="imdb")], "kl", "draw those apart"),
    ([dict(systems={})], "curves", "has no curve"),
    ([dict(systems={}, curve=[dict(stage="ml", update=0, f1="high")])], "curves", "damaged"),
    ([dict(systems={}, curve=[3])], "curves", "damaged"),
])  # fmt: skip
def test_a_view_that_a_run_cannot_give_is_refused(runs, view, words, tmp_path):
    with pytest.raises(skim.SkimError, match=words):
        plot.draw(runs, tmp_path / "out.png", view=view)

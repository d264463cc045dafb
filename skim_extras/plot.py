"""Draws runs: their learning curves, their accuracy against the chunks that they read, or their reward against KL.

python -m skim_extras.plot runs/toy-1 runs/toy-2 --out curves.png
python -m skim_extras.plot runs/agnews-* --view prices --out prices.png
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from skim import Figures, refusing, require

from .drawing.lines import is_coursework, lines_of, lines_of_stages, measures_of
from .terminal import as_a_command

VIEWS = ("curves", "prices", "kl")
STAGES = ("agent", "reader")
SUFFIXES = (".png", ".svg", ".pdf")
LITERAL_TEXT = {"text.parse_math": False, "text.usetex": False}  # a $ in a file's name starts no formula


def draw(
    runs: list[Figures], out: Path, stage: str = "agent", view: str = "curves", names: list[str] | None = None
) -> None:
    """Writes the picture, as the kind of file that `out` ends in."""
    out = Path(os.path.expanduser(out))
    require(out.suffix.lower() in SUFFIXES, f"{out} is no picture: end its name in {' or '.join(SUFFIXES)}")
    require(stage in STAGES and view in VIEWS, f"the stage must be one of {STAGES}, and the view one of {VIEWS}")
    require(view == "curves" or stage == "agent", f"--stage doesn't apply to --view {view}")
    require(runs, "there are no runs to draw")
    require(not names or len(names) == len(runs), f"--names needs a name for each of the {len(runs)} runs")
    for number, run in enumerate(runs, 1):
        check_run(run, f"run {number}", stage, view)
    kinds = set(map(is_coursework, runs))
    require(len(kinds) == 1, "skim's runs and those of assignments 9 to 13 have other measures: draw them apart")
    datasets = {str(run.get("dataset")) for run in runs if is_coursework(run)}
    require(len(datasets) <= 1, f"the assignments' runs are on {' and '.join(sorted(datasets))}: draw those apart")
    with refusing("drawing needs matplotlib", "pip install matplotlib", ImportError):
        import matplotlib

    with matplotlib.rc_context(LITERAL_TEXT):
        figure = figure_of(runs, stage, view, names)
        with refusing(f"can't write {out}", "give another --out", OSError):
            out.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(out, dpi=130, bbox_inches="tight")


def figure_of(runs: list[Figures], stage: str = "agent", view: str = "curves", names: list[str] | None = None) -> Any:
    from .drawing import systems, views  # which need matplotlib

    if is_coursework(runs[0]):
        lines = lines_of_stages(runs, names)
        return systems.reward_against_kl(lines) if view == "kl" else systems.curves(lines)
    if view == "prices":
        return views.prices(lines_of(runs, names, along=("alpha",)))
    return views.curves(lines_of(runs, names), stage)


def check_run(run: Any, name: str, stage: str, view: str) -> None:
    if is_coursework(run):
        return check_coursework(run, name, stage, view)
    is_a_result = isinstance(run, dict) and isinstance(run.get("config"), dict)
    require(is_a_result, f"{name} isn't a run's result: name a run's folder, or its result.json")
    require(view != "kl", f"{name} has no KL: --view kl is for the runs of assignments 12 and 13")
    needed = "curve" if view == "curves" else "confidence_curve"
    require(run.get(needed), f"{name} has no {needed}, so it is unfinished or from an earlier skim: train it again")
    with refusing(f"{name} is damaged", "train it again", KeyError, TypeError, ValueError):
        dict(run.get("custom") or {})
        if view == "curves":
            points = [point for point in run["curve"] if point["stage"] == stage]
            numbers = [point[key] for point in points for key in ("update", "return", "accuracy", "chunks", "entropy")]
        else:
            numbers = [run["config"]["alpha"], run["agent"]["chunks"], run["agent"]["accuracy"]]
            numbers += [number for chunks, accuracy in run["confidence_curve"] for number in (chunks, accuracy)]
    require(all(isinstance(number, int | float) for number in numbers), f"{name} is damaged: train it again")
    require(numbers, f"{name} has no curve for the {stage} stage: leave it out, or give another --stage")


def check_coursework(run: Figures, name: str, stage: str, view: str) -> None:
    require(view != "prices" and stage == "agent", f"{name} is an assignment's run, with no prices and no reader")
    require(run.get("curve"), f"{name} has no curve, so it is from an earlier skim: train it again")
    with refusing(f"{name} is damaged", "train it again", KeyError, TypeError):
        points = run["curve"]
        numbers = [point[key] for point in points for key in ["update", *measures_of(run)] if key in point]
        are_whole = all(isinstance(point["stage"], str) and "update" in point and len(point) > 2 for point in points)
    require(are_whole and all(isinstance(n, int | float) for n in numbers), f"{name} is damaged: train it again")
    has_kl = all(point.keys() >= {"kl", "reward"} for point in run["curve"])
    require(view != "kl" or has_kl, f"{name} has no KL: --view kl is for the runs of assignments 12 and 13")


def read_run(name: str) -> Any:
    path = Path(os.path.expanduser(name))
    with refusing(f"can't read {name}", "name a run's folder, or its result.json", OSError, ValueError, RecursionError):
        return json.loads((path / "result.json" if path.is_dir() else path).read_bytes())


def main(argv: list[str] | None = None) -> None:
    """The command line. A mistake exits with 2 and a line that says why."""
    parser = argparse.ArgumentParser(prog="python -m skim_extras.plot", description="Draws runs.")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, or its result.json")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help=f"a {' or '.join(SUFFIXES)} file")
    parser.add_argument("--view", choices=VIEWS, default="curves", help="by update, by chunks read, or by KL")
    parser.add_argument("--stage", choices=STAGES, default="agent", help="agent (REINFORCE, the default) or reader")
    parser.add_argument("--names", nargs="+", metavar="NAME", help="one for each run: runs of one name are one line")
    flags = parser.parse_args(argv)
    with as_a_command():
        runs = [read_run(name) for name in flags.runs]
        for name, run in zip(flags.runs, runs):
            check_run(run, name, flags.stage, flags.view)  # here, where it has a name
        draw(runs, flags.out, flags.stage, flags.view, flags.names)


if __name__ == "__main__":
    main()

"""Which runs share a line, and what the legend calls it."""

import textwrap
from typing import Any, NamedTuple

from skim import Figures

from ..terminal import printable

NOT_SETTINGS = ("seed", "out", "data_dir")  # runs that differ only in these may be repeats of one experiment


class Line(NamedTuple):
    name: str
    runs: list[Figures]  # each is what a result.json holds


def lines_of(runs: list[Figures], names: list[str] | None, along: tuple[str, ...] = ()) -> list[Line]:
    """Runs of one name are one line. Without names, those are that are known to differ only in the seed and `along`."""
    if names:
        pairs = list(zip(names, runs, strict=True))
        return [Line(printable(name), [run for its, run in pairs if its == name]) for name in dict.fromkeys(names)]
    groups: list[list[Figures]] = []
    for run in runs:
        group = next((group for group in groups if are_repeats(group[0], run, along)), None)
        if group is None:
            groups.append([run])
        else:
            group.append(run)
    return [Line(name, group) for name, group in zip(names_for(groups, along), groups)]


def is_coursework(run: Any) -> bool:
    """Whether it is a result of assignments 9 to 13, and not of skim itself."""
    return isinstance(run, dict) and isinstance(run.get("systems"), dict)


def measures_of(run: Figures) -> list[str]:
    return list(dict.fromkeys(name for point in run["curve"] for name in point if name not in ("stage", "update")))


def lines_of_stages(runs: list[Figures], names: list[str] | None) -> list[Line]:
    """For the coursework: a line for each stage of each name. A student's code may change, so only names join runs."""
    has_several_names = len(set(names or ())) > 1
    names = names or [f"run {number}" for number in range(1, len(runs) + 1)]
    curves: dict[tuple[str, str], list[Figures]] = {}
    for name, run in zip(names, runs, strict=True):
        for stage in dict.fromkeys(point["stage"] for point in run["curve"]):
            points = [point for point in run["curve"] if point["stage"] == stage]
            curves.setdefault((name, stage), []).append({"curve": points})
    stages = [stage for _, stage in curves]
    is_plain = len(set(stages)) == len(stages) and not has_several_names  # the stages alone tell the lines apart
    return [Line(shown(stage if is_plain else f"{name}: {stage}"), its) for (name, stage), its in curves.items()]


def settings_of(run: Figures, along: tuple[str, ...]) -> Figures:
    config = run["config"]
    if "alpha" in along and config.get("entropy") == 2 * config.get("alpha", -1):  # it has followed the price
        config = config | {"entropy": None}
    settings = {name: value for name, value in config.items() if name not in NOT_SETTINGS + along}
    return settings | (run.get("custom") or {})  # a part of the user's own stands in for what the flag says


def are_repeats(one: Figures, other: Figures, along: tuple[str, ...]) -> bool:
    """A part of one's own is known only by its name, and may have changed between the runs."""
    is_known = bool(one.get("origins")) and one["origins"] == other.get("origins") and not one.get("custom")
    return is_known and settings_of(one, along) == settings_of(other, along)


def names_for(groups: list[list[Figures]], along: tuple[str, ...]) -> list[str]:
    """For each group, its values of the settings in which the groups differ and, if that isn't enough, its folder."""
    every = [settings_of(group[0], along) for group in groups]
    keys = dict.fromkeys(key for settings in every for key in settings)
    differing = [key for key in keys if any(settings.get(key) != every[0].get(key) for settings in every)]
    names = []
    for number, (group, settings) in enumerate(zip(groups, every), 1):
        name = ", ".join(f"{key}={shown(settings.get(key))}" for key in differing or ["dataset", "extractor"])
        seeds = {str(run["config"].get("seed")) for run in group}
        if every.count(settings) > 1:
            name += f", {shown(group[0]['config'].get('out') or f'line {number}')}"
        if len(seeds) > 1:
            name += f" ({len(seeds)} seeds)"
        names.append(textwrap.fill(name, 100))
    return names


def shown(value: Any) -> str:
    return printable("default" if value is None else str(value))

"""The thesis's table 5.1, and the settings with which skim reaches each cell of it. docs/results.md has those runs."""

from typing import NamedTuple

from skim import Figures

from ..settings import flag_of
from ..terminal import program, show


class Cell(NamedTuple):
    best: dict[str, int]  # the accuracy of the thesis's best run under each reward, in %
    settings: Figures  # of skim's reader, which the two rewards share
    alpha: float


def tuned(train_size: int, finetune_size: int) -> Figures:
    return dict(train_size=train_size, finetune=True, finetune_size=finetune_size)


CELLS = {
    ("imdb", "cnn"): Cell(dict(r1=76, r2=75), {}, 0.04),
    ("imdb", "distilbert"): Cell(dict(r1=81, r2=82), tuned(1500, 4000), 0.04),
    ("imdb", "roberta"): Cell(dict(r1=84, r2=85), tuned(1500, 3000), 0.04),
    ("agnews", "cnn"): Cell(dict(r1=86, r2=86), {}, 0.05),
    ("agnews", "distilbert"): Cell(dict(r1=92, r2=91), tuned(4000, 30_000), 0.05),
    ("agnews", "roberta"): Cell(dict(r1=90, r2=90), tuned(2000, 5000), 0.05),
}


def settings_to_reach(dataset: str, extractor: str, reward: str) -> Figures:
    cell = CELLS[dataset, extractor]
    price = dict(alpha=cell.alpha) if reward == "r1" else {}
    return dict(dataset=dataset, extractor=extractor, reward=reward) | cell.settings | price


def as_flags(settings: Figures) -> str:
    return " ".join(flag_of(name) + ("" if value is True else f" {value}") for name, value in settings.items())


def cell_of(config: Figures) -> Cell | None:
    """The one that these settings are for, if they keep the thesis's chunks and moves."""
    is_alike = (config["chunk_size"], config["moves"]) == (20, "forward")
    return CELLS.get((config["dataset"], config["extractor"])) if is_alike else None


def show_thesis(result: Figures) -> None:
    """On a cell of the thesis: its figure and, if this run falls short of it, why, and the command that doesn't."""
    config = result["config"]
    cell = cell_of(config)
    if not cell or result["custom"]:
        return
    best = cell.best[config["reward"]]
    if round(100 * result["agent"]["accuracy"]) >= best:
        show("Thesis", f"{best}% in its best run. skim's training adds to it: see the departures in skim.py")
        return
    rows = result["sizes"]["train"] + result["sizes"].get("finetune", 0)
    encoder = ", with a frozen encoder" if cell.settings and not config.get("finetune") else ""
    show("Thesis", f"{best}% in its best run. This run learned from {rows:,} texts{encoder}. To reach it:")
    print(program(), as_flags(settings_to_reach(config["dataset"], config["extractor"], config["reward"])))

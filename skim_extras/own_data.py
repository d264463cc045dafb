"""From a user's file, or a program's rows, to the rows that a run trains on, tests on or predicts.

`settings` has skim's flags by name. `tidy` and `digest` are skim's, so that its own datasets are treated alike.
"""

from collections.abc import Callable
from typing import Any

from .labels import Rows, labelled, merge_spellings, warn_of_labels, with_known_labels
from .splits import fair_order, split_rows, unseen, without_later_repeats
from .tables import read_table
from .values import cells_of

Settings = dict[str, Any]
Tidy = Callable[[str], str]
Digest = Callable[[str], int]


def training_splits(
    settings: Settings, rows: Any, tidy: Tidy, digest: Digest
) -> tuple[dict[str, Rows], dict[str, str]]:
    """The splits of `rows` or else of the --dataset file, each in a fair order, and the names of the file's columns."""
    if rows is None:
        cells, columns = read_table(settings["dataset"], columns_asked(settings), settings["encoding"])
    else:
        cells, columns = cells_of(rows), {}
    every = merge_spellings(labelled([[text, tidy(label)] for text, label in cells]))
    digests = {text: digest(text) for text, _ in every}
    splits = split_rows(every, [digests[text] for text, _ in every])
    if settings["test_file"]:
        splits["train"] += splits["test"]
        splits["test"] = []
    else:
        warn_of_labels(sorted({label for _, label in every}), splits["test"])
    splits = {name: fair_order(split, [digests[text] for text, _ in split]) for name, split in splits.items()}
    if settings["finetune_size"] and settings["train_size"] != "all":
        splits["train"] = without_later_repeats(splits["train"], settings["train_size"], digests)
    return splits, columns


def rows_to_test(
    settings: Settings, labels: list[str], tidy: Tidy, digest: Digest, columns: dict[str, str], trained_on: set[int]
) -> tuple[Rows, int]:
    """The rows of the --test-file that are new to a run, in a fair order, and how many others it has."""
    name = settings["test_file"]
    asked = columns_asked(settings)
    if not settings["load"]:  # the flags are the training file's. A number there may be another column here.
        asked = {kind: None if kind in columns else flag for kind, flag in asked.items()}
    cells, _ = read_table(name, asked, settings["encoding"], columns)
    rows = with_known_labels(labelled([[text, tidy(label)] for text, label in cells]), labels, name)
    digests = {text: digest(text) for text, _ in rows}
    new = unseen(rows, [digests[text] for text, _ in rows], trained_on, name)
    if not settings["load"]:
        warn_of_labels(labels, new)
    return fair_order(new, [digests[text] for text, _ in new]), len(rows) - len(new)


def texts_to_predict(settings: Settings, columns: dict[str, str]) -> list[str]:
    cells, _ = read_table(settings["predict"], {"text": settings["text_column"]}, settings["encoding"], columns)
    return [text for [text] in cells]


def columns_asked(settings: Settings) -> dict[str, str | None]:
    return {"text": settings["text_column"], "label": settings["label_column"]}

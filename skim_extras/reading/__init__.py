"""From a user's file or folder, or a program's rows, to the rows that a run trains on, tests on or predicts."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import skim

from ..settings import Config
from ..words import digest
from .columns import Columns, Table, Wanted
from .files import is_open_pipe, within_limits
from .formats import read_table, texts_as_they_come
from .labels import are_class_numbers, as_class_numbers, labelled, merge_spellings, warn_of_labels, with_known_labels
from .splits import fair_order, split_rows, unseen, without_later_repeats
from .values import cells_of, texts_of

__all__ = ["Columns", "rows_to_test", "texts_of", "texts_to_predict", "training_splits"]


def training_splits(config: Config, rows: Iterable | None) -> tuple[dict[str, skim.Rows], Columns]:
    """The splits of `rows` or else of the --dataset file, each in a fair order, and what to remember of the file."""
    name = config.dataset if rows is None else "rows"
    with enough_memory(name):
        if rows is None:
            table = read_table(name, config.encoding, wanted_columns(config, {}), "train")
        else:
            table = Table(cells_of(rows))
        every = labelled(within_limits(table.rows, name), table.class_names, name)
        every = merge_spellings(every)
        digests = {text: digest(text) for text, _ in every}
        splits = split_rows(every, digests)
        if config.test_file:
            splits["train"] += splits["test"]
            splits["test"] = []
        else:
            warn_of_labels(sorted({label for _, label in every}), splits["test"])
        splits = {split: fair_order(splits[split], digests) for split in splits}
        if config.finetune_size and isinstance(config.train_size, int):
            splits["train"] = without_later_repeats(splits["train"], config.train_size, digests)
    return splits, table.columns


def rows_to_test(
    config: Config, labels: list[str], columns: Columns, trained_on: set[int], digest_of: Callable[[str], int] = digest
) -> tuple[skim.Rows, int]:
    """The rows of the --test-file that are new to a run, in a fair order, and how many others it has."""
    name = config.test_file
    with enough_memory(name):
        table = read_table(name, config.encoding, wanted_columns(config, columns), "test")
        rows = labelled(within_limits(table.rows, name), labels + table.class_names, name)
        if are_class_numbers(labels, columns, table, is_saved=bool(config.load)):
            rows = as_class_numbers(rows, table.class_names, name)
        rows = with_known_labels(rows, labels, name)
        digests = {text: digest_of(text) for text, _ in rows}
        new = unseen(rows, digests, trained_on, name)
        if not config.load:
            warn_of_labels(labels, new)
        return fair_order(new, digests), len(rows) - len(new)


def texts_to_predict(config: Config, columns: Columns) -> Iterator[list[str]]:
    """The texts of --predict in order: a file's in one batch, and an open pipe's in batches as they come."""
    name = config.predict
    text_column, _ = wanted_columns(config, columns)
    with enough_memory(name):
        if is_open_pipe(name):
            yield from texts_as_they_come(config.encoding, text_column)
        else:
            table = read_table(name, config.encoding, [text_column], "predict")
            yield [text for (text,) in within_limits(table.rows, name)]


def wanted_columns(config: Config, remembered: Columns) -> list[Wanted]:
    is_saved_run = config.load or config.predict
    wanted = []
    for kind, flag in ("text", config.text_column), ("label", config.label_column):
        if kind in remembered and not is_saved_run:
            flag = ""  # it was for the training file, and a number there may be another column here
        wanted.append(Wanted(kind, (flag or "").strip(), remembered.get(kind, "")))
    return wanted


@contextmanager
def enough_memory(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # they hold the rows, and the message needs room
        raise skim.SkimError(f"there isn't enough memory to read {name}: give a part of it") from None

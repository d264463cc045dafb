"""The texts of a run, from a benchmark, a user's file or a program's rows, with any for fine-tuning."""

from collections.abc import Iterable
from typing import NamedTuple

import skim
from skim import Rows, require

from .. import reading
from ..settings import Config
from ..words import digest


class Corpus(NamedTuple):
    """The texts of a run."""

    splits: dict[str, Rows]
    labels: list[str]
    available: dict[str, int]  # how many rows each split could have had


class Gathered(NamedTuple):
    corpus: Corpus
    columns: reading.Columns  # where a file had its texts and labels
    left_out: int  # texts of the --test-file that are also in training


def load_data(config: Config, rows: Iterable[tuple[str, str]] | None = None) -> Corpus:
    """Each split's rows, the labels, and how many rows each split could have had. `rows` stand in for a file."""
    return gather(config, rows).corpus


def digests_learned(corpus: Corpus) -> set[int]:
    return {digest(text) for split, rows in corpus.splits.items() if split != "test" for text, _ in rows}


def gather(config: Config, rows: Iterable[tuple[str, str]] | None) -> Gathered:
    require(hasattr(config, "precision"), "this takes a Config, which has all of the Settings and more")
    config = config.resolved(own_rows=rows is not None)
    columns: reading.Columns = {}
    if config.dataset in ("toy", *skim.BENCHMARKS):
        require(rows is None and not config.test_file, f"rows and --test-file don't apply to {config.dataset}")
        everything = skim.load_benchmark(config)
    else:
        everything, columns = reading.training_splits(config, rows)
    labels = sorted({label for split in everything.values() for _, label in split})
    available = {name: len(split) for name, split in everything.items()}
    corpus = Corpus(skim.take_subsets(everything, config), labels, available)

    if config.finetune_size:
        pool = everything["train"]
        spare = pool[len(corpus.splits["train"]) :]
        require(spare, f"--finetune-size needs texts to spare: give a --train-size under {len(pool):,}")
        corpus.splits["finetune"] = skim.first_rows(spare, config.finetune_size)
        corpus.available["finetune"] = len(spare)

    left_out = 0
    if config.test_file:
        test, left_out = reading.rows_to_test(config, corpus.labels, columns, digests_learned(corpus))
        corpus.splits["test"] = skim.first_rows(test, config.test_size)
        corpus.available["test"] = len(test)
    return Gathered(corpus, columns, left_out)

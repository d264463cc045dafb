"""Which of a user's rows are for training, validation and testing, and in what order.

`digests[i]` is a number for the text of `rows[i]`. Texts with the same number are repeats of each other.
"""

import hashlib
import itertools
import logging
import random
from collections import Counter

from .labels import Rows

log = logging.getLogger(__name__)

TURNS = ["train"] * 5 + ["validation", "test"]


def split_rows(rows: Rows, digests: list[int]) -> dict[str, Rows]:
    """A seventh of each label's texts for testing, and a seventh for validation. Repeats stay together."""
    repeats: dict[int, Rows] = {}
    for row, digest in zip(rows, digests, strict=True):
        repeats.setdefault(digest, []).append(row)
    groups = list(repeats.values())
    random.Random(0).shuffle(groups)

    labels = [group[0][1] for group in groups]  # where repeats disagree, the first stands for them
    totals = Counter(labels)
    if sum(total >= len(TURNS) for total in totals.values()) < 2:
        raise ValueError(f"too few rows: two labels need {len(TURNS)} different texts each")

    splits: dict[str, Rows] = {"train": [], "validation": [], "test": []}
    turns = {label: itertools.cycle(TURNS) for label in totals}
    for group, label in zip(groups, labels):
        splits[next(turns[label])] += group
    return splits


def fair_order(rows: Rows, digests: list[int]) -> Rows:
    """The rows in an order whose every start is a fair sample, with the labels in proportion."""
    by_label: dict[str, Rows] = {}
    for text, label in shuffled(rows, digests):
        by_label.setdefault(label, []).append((text, label))

    # Each label's rows are spread evenly from 0 to 1. Labels of one size take turns, or else
    # all those with a single row would meet in the middle.
    labels_of_size = Counter(len(group) for group in by_label.values())
    turn: Counter[int] = Counter()
    placed = []
    for group in by_label.values():
        size = len(group)
        offset = (turn[size] + 0.5) / labels_of_size[size]
        turn[size] += 1
        placed += [((index + offset) / size, row) for index, row in enumerate(group)]
    return [row for _, row in sorted(placed)]


def shuffled(rows: Rows, digests: list[int]) -> Rows:
    """In the order of a hash, which is the same however the file was sorted."""
    copies: Counter[int] = Counter()
    hashed = []
    for digest, row in sorted(zip(digests, rows, strict=True)):
        copies[digest] += 1  # so that a text's repeats are scattered, and can't fill a sample
        hashed.append((hashlib.sha256(f"{digest} {copies[digest]}".encode()).digest(), row))
    return [row for _, row in sorted(hashed)]


def without_later_repeats(rows: Rows, count: int, digests: dict[str, int]) -> Rows:
    """The first `count` rows, which are the agent's, and those of the rest that the encoder may be fine-tuned on."""
    agents_own = {digests[text] for text, _ in rows[:count]}
    return rows[:count] + [(text, label) for text, label in rows[count:] if digests[text] not in agents_own]


def unseen(rows: Rows, digests: list[int], trained_on: set[int], name: str) -> Rows:
    """The rows of the test file `name`, less those whose texts were used in training."""
    if not trained_on:
        log.warning(f"the saved run doesn't record its training texts, so {name} can't be checked against them")
    kept = [row for row, digest in zip(rows, digests, strict=True) if digest not in trained_on]
    if not kept:
        raise ValueError(f"every text of {name} is also in training: test on texts that the agent hasn't seen")
    if seen := len(rows) - len(kept):
        log.warning(f"{name}: {seen} of its {len(rows)} texts are also in training, and are left out")
    return kept

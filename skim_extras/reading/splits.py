"""Which of a user's rows are for training, validation and testing, and in what order."""

import hashlib
import itertools
import random
from collections import Counter

import skim

from ..terminal import say

Digests = dict[str, int]  # a number for each text. Texts with the same number are repeats of each other.
TURNS = ["train"] * 5 + ["validation", "test"]


def split_rows(rows: skim.Rows, digests: Digests) -> dict[str, skim.Rows]:
    """A seventh of each label's texts for testing, and a seventh for validation. Repeats stay together."""
    label_of: dict[int, str] = {}
    for text, label in rows:
        label_of.setdefault(digests[text], label)  # where repeats disagree, the first stands for them
    totals = Counter(label_of.values())
    big_labels = sum(total >= len(TURNS) for total in totals.values())
    skim.require(big_labels >= 2, f"too few rows: two labels need {len(TURNS)} different texts each")

    order = list(label_of)
    random.Random(0).shuffle(order)
    by_label: dict[str, list[int]] = {label: [] for label in totals}
    for digest in order:
        by_label[label_of[digest]].append(digest)
    copies = Counter(digests[text] for text, _ in rows)
    split_of: dict[int, str] = {}
    for texts in by_label.values():
        split_of |= dealt(texts, copies)
    splits: dict[str, skim.Rows] = {split: [] for split in TURNS}
    for row in rows:
        text, _ = row
        splits[split_of[digests[text]]].append(row)
    return splits


def dealt(texts: list[int], copies: Counter[int]) -> dict[int, str]:
    """Each text's split. The most repeated are for training: they will come again, and new texts are like rare ones."""
    turns = sorted(zip(itertools.cycle(TURNS), texts), key=lambda turn: TURNS.index(turn[0]))  # training's come first
    commonest_first = sorted((text for _, text in turns), key=copies.__getitem__, reverse=True)
    return {text: split for text, (split, _) in zip(commonest_first, turns)}


def fair_order(rows: skim.Rows, digests: Digests) -> skim.Rows:
    """The rows in an order whose every start is a fair sample, with the labels in proportion."""
    by_label: dict[str, skim.Rows] = {}
    for row in shuffled(rows, digests):
        _, label = row
        by_label.setdefault(label, []).append(row)

    # Labels of one size take turns, or else all those with a single row would meet in the middle.
    labels_of_size = Counter(len(group) for group in by_label.values())
    turn: Counter[int] = Counter()
    placed = []  # each label's rows have even places from 0 to 1
    for group in by_label.values():
        size = len(group)
        offset = (turn[size] + 0.5) / labels_of_size[size]
        turn[size] += 1
        for index, row in enumerate(group):
            placed.append(((index + offset) / size, row))
    return [row for _, row in sorted(placed)]


def shuffled(rows: skim.Rows, digests: Digests) -> skim.Rows:
    """In the order of a hash, which is the same however the file was sorted."""
    rows = sorted(rows)
    rows.sort(key=lambda row: digests[row[0]])
    hashes = []
    for digest, repeats in itertools.groupby(digests[text] for text, _ in rows):
        for copy, _ in enumerate(repeats, 1):  # so that a text's repeats are scattered, and can't fill a sample
            start = hashlib.sha256(f"{digest} {copy}".encode()).digest()[:11]  # enough to tell any two apart
            hashes.append(int.from_bytes(start))
    order = sorted(range(len(rows)), key=hashes.__getitem__)
    return [rows[index] for index in order]


def without_later_repeats(rows: skim.Rows, count: int, digests: Digests) -> skim.Rows:
    """The first `count` rows, which are the agent's, and those of the rest that the encoder may be fine-tuned on."""
    agents_own = {digests[text] for text, _ in rows[:count]}
    return rows[:count] + [row for row in rows[count:] if digests[row[0]] not in agents_own]


def unseen(rows: skim.Rows, digests: Digests, trained_on: set[int], name: str) -> skim.Rows:
    """The rows of the test file `name`, less those whose texts were used in training."""
    if not trained_on:
        say(f"the saved run doesn't record its training texts, so {name} can't be checked against them")
    kept = [row for row in rows if digests[row[0]] not in trained_on]
    skim.require(kept, f"every text of {name} is also in training: test on texts that the agent hasn't seen")
    if seen := len(rows) - len(kept):
        say(f"{name}: {seen} of its {len(rows)} texts are also in training, and are left out")
    return kept

"""Users' labels: which rows have one, which spellings mean the same, and which columns hold no classes."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable

import skim

from ..terminal import say
from .columns import Cells, Columns, Table
from .splits import TURNS

MAX_LABELS = 1000
LIST = re.compile(r"""\[(["'].*["']|.+,.+)?\]""")  # but not [spam]
NUMBER = re.compile(r"[-+]?(\d+|\d*[.,]\d+)([eE][-+]?\d+)? ?%?")
HALF_STARS = re.compile(r"\d+,[05]")  # 1,5 is one and a half in much of the world, and not the labels 1 and 5
# 1.0 is how an export writes 1. Others may be codes, as 007 and 1.10 are, and 1.000 may be a thousand.
WHOLE_NUMBER_WITH_POINT = re.compile(r"([-+]?(?:0|[1-9][0-9]*))\.00?")
FORMULA_ERRORS = {"#n/a", "#null!", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#error!"}
# What spreadsheets, databases and pandas write for nothing, in lower case; and what may be that, or a real label.
NOTHING = {"null", "(null)", "[null]", "\\n", "nan", "<na>", *FORMULA_ERRORS}
PERHAPS_NOTHING = {"na", "n/a", "none"}


def labelled(cells: Iterable[Cells], declared: list[str], name: str) -> skim.Rows:
    """The rows that have a text and a label. A `declared` label is one, whatever it looks like."""
    tidy = functools.cache(skim.tidy)  # so that the rows of a label share one string
    rows = []
    gaps = 0
    for text, label in cells:
        if text and tidy(label):
            rows.append((text, tidy(label)))
        else:
            gaps += 1
    if gaps:
        say(f"skipped {gaps} rows that lack a text or a label")

    counts = Counter(label for _, label in rows)
    doubtful = sorted(counts.keys() - set(declared))
    nothing = {label: counts[label] for label in doubtful if label.lower() in NOTHING}
    if nothing:
        say(f"{name}: skipped {sum(nothing.values())} rows whose label stands for nothing: {nothing}")
    if perhaps := {label: counts[label] for label in doubtful if label.lower() in PERHAPS_NOTHING}:
        say(f"{name}: these are taken as real labels: {perhaps}. If they stand for nothing, empty those cells")
    candidates = [label for label in doubtful if label not in nothing]
    if not declared:
        refuse_scores(Counter({label: counts[label] for label in candidates}))
    refuse_several(candidates, declared)
    return respelt(rows, {label: label for label in counts if label not in nothing})


def refuse_several(labels: list[str], declared: list[str]) -> None:
    """Refuses a list, and a cell that joins other labels, or has the parts of another cell in another order."""
    singles = {meaning(label) for label in labels + declared}
    orders: dict[frozenset[str], list[str]] = {}
    for label in labels:
        parts = [meaning(part.strip()) for part in re.split("[,;|]", label) if part.strip()]
        is_joined = False
        if len(set(parts)) > 1 and not HALF_STARS.fullmatch(label):
            is_reordered = orders.setdefault(frozenset(parts), parts) != parts and not NUMBER.fullmatch(label)
            is_joined = is_reordered or singles.issuperset(parts)
        if is_joined or LIST.fullmatch(label):
            raise skim.SkimError(f"{label!r:.60} is several labels, and skim takes one label for a text: choose one")


def meaning(label: str) -> str:
    """The same for the spellings that can't be meant as different labels."""
    number = WHOLE_NUMBER_WITH_POINT.fullmatch(label)
    return number[1] if number else label.casefold()


def merge_spellings(rows: skim.Rows) -> skim.Rows:
    """The rows with one spelling for each label: 1 rather than 1.0, and otherwise the commonest."""
    counts = Counter(label for _, label in rows)
    spellings = [label for label, _ in counts.most_common()]
    spellings.sort(key=lambda label: bool(WHOLE_NUMBER_WITH_POINT.fullmatch(label)))
    chosen: dict[str, str] = {}
    for label in spellings:
        chosen.setdefault(meaning(label), label)
    skim.require(2 <= len(chosen) <= MAX_LABELS, f"found {len(chosen)} label(s), and need 2 to {MAX_LABELS}")
    return respelt(rows, {label: chosen[meaning(label)] for label in spellings})


def refuse_scores(counts: Counter[str]) -> None:
    """Refuses numbers that have too many values, or too few rows for each, to be classes."""
    numbers = [label for label in counts if NUMBER.fullmatch(label)]
    if len(numbers) <= 10 or len(numbers) < 0.9 * len(counts):
        return
    are_whole = all(meaning(label).lstrip("-").isdecimal() for label in numbers)
    enough = 3 if are_whole else len(TURNS)  # whole numbers may be the classes of a small file
    rare_rows = sum(count for count in counts.values() if count < enough)
    if len(counts) > MAX_LABELS or rare_rows > counts.total() / 2:
        evidence = f"{len(counts):,} different numbers in {counts.total():,} rows, such as {numbers[0]:.30}"
        remedy = "group them into a few classes, such as low and high, or give another --label-column"
        raise skim.SkimError(f"the labels are scores, and not classes ({evidence}): {remedy}")


def respelt(rows: skim.Rows, spellings: dict[str, str]) -> skim.Rows:
    """The rows whose labels have a spelling, with that. A row that stays the same isn't copied."""
    kept = []
    for row in rows:
        text, label = row
        if label in spellings:
            kept.append(row if spellings[label] == label else (text, spellings[label]))
    return kept


def are_class_numbers(labels: list[str], columns: Columns, test: Table, is_saved: bool) -> bool:
    """Whether a run knows the classes of a test file's ClassLabel column by their numbers, and not by their names."""
    if "label_type" in columns or "label_type" not in test.columns:
        return False
    numbers = [str(number) for number in range(len(test.class_names))]
    known = {meaning(label) for label in labels} - {"-1"}
    fits_numbers = known <= set(numbers) and test.class_names != numbers
    fits_names = known <= set(test.class_names)  # which may be numerals, in another order
    return fits_numbers and (is_saved or not fits_names)  # a saved run may hold the numbers of this very column


def as_class_numbers(rows: skim.Rows, class_names: list[str], name: str) -> skim.Rows:
    numbers = {label: str(number) for number, label in enumerate(class_names)}
    taken = ", ".join(f"{number} for {label}" for label, number in numbers.items())
    say(f"the run's labels are numbers, so those of {name} must be numbered as in training: {taken:.300}")
    return respelt(rows, numbers)


def with_known_labels(rows: skim.Rows, labels: list[str], name: str) -> skim.Rows:
    """The rows of the test file `name` that have one of an agent's labels, in the agent's spelling."""
    by_meaning = {meaning(label): label for label in labels}
    # An agent that was saved with both 1 and 1.0 answers with both, so each keeps its own rows.
    known = {label: label for label in labels}
    unknown = []
    for label in sorted({label for _, label in rows} - set(labels)):
        if meaning(label) in by_meaning:
            known[label] = by_meaning[meaning(label)]
        else:
            unknown.append(label)
    kept = respelt(rows, known)
    skim.require(kept, f"no row of {name} has one of the agent's labels, {str(labels):.300}")
    if unknown:
        say(f"{name}: left out {len(rows) - len(kept)} rows with unknown labels: {str(unknown):.300}")
    if twins := groups_of({label: meaning(label) for label in labels}):
        say(f"the agent learned these as different labels: {str(twins)[1:-1]:.300}. Train again to merge them")
    return kept


def warn_of_labels(labels: list[str], test: skim.Rows) -> None:
    """Names the labels that may be slips of the pen, and those that the figures will say nothing about."""
    if alike := groups_of({label: appearance(label) for label in labels}):
        say(f"these labels look alike, and are taken as different: {str(alike)[1:-1]:.300}")
    if untested := sorted(set(labels) - {label for _, label in test}):
        say(f"{len(untested)} label(s) are too rare to be tested, having no test text: {str(untested):.300}")


def appearance(label: str) -> float | str:
    """The same for labels that a person might have meant as one: 7 and 007, or good and `good.`"""
    if re.fullmatch(r"[-+]?\d+\.?\d*", label):
        return float(label)
    plain = unicodedata.normalize("NFKC", label)
    letters = [letter for letter in plain.casefold() if unicodedata.category(letter)[0] not in "PZ"]
    return "".join(letters) or plain  # :) and :( are all punctuation


def groups_of(keys: dict[str, Hashable]) -> list[list[str]]:
    """Each group of two labels or more that have the same key."""
    groups: dict[Hashable, list[str]] = {}
    for label, key in keys.items():
        groups.setdefault(key, []).append(label)
    return [group for group in groups.values() if len(group) > 1]

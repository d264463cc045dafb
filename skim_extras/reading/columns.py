"""Which column of a table holds the texts, and which the labels."""

import functools
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

import skim

from ..terminal import say

Columns = dict[str, str]  # the names of the "text" and "label" columns; and "label_type", for a ClassLabel
Cells = tuple[str, ...]  # a row's text and, except in prediction, its label. A line that is no row has none.
USUAL_NAMES = {
    "text": ["text", "review", "message", "sentence", "content"],
    "label": ["label", "sentiment", "class", "category"],
}


@dataclass
class Table:
    """What any format is read as. Its rows are read as they are asked for, so a broken one is refused only then."""

    rows: Iterator[Cells]
    columns: Columns = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)  # the labels, where the source declares them


@dataclass(frozen=True)
class Wanted:
    """A column to look for."""

    kind: str  # "text" or "label"
    flag: str  # a name, a number from 1, or nothing
    remembered: str  # its name in the training file

    @property
    def is_numbered(self) -> bool:
        return self.flag.isdecimal()

    @property
    def was_unusual(self) -> bool:
        return bool(self.remembered) and folded(self.remembered) not in USUAL_NAMES[self.kind]

    def is_named_in(self, row: list[str]) -> bool:
        """Whether the row has a name that marks it as a header."""
        if self.flag and not self.is_numbered:
            return bool(called([self.flag], row))
        if self.is_numbered:
            row = [row[column] for column in self.candidates(row)]
        return bool(called([self.remembered, *USUAL_NAMES[self.kind]], row))

    def candidates(self, header: list[str]) -> list[int]:
        """The columns that it could be."""
        if self.is_numbered:
            column = int(self.flag) - 1
            return [column] if 0 <= column < len(header) else []
        if self.flag:
            return called([self.flag], header)
        if found := called([self.remembered], header):
            return found
        # Someone who chose `summary` over `text` for training doesn't mean `text` now, unless there is nothing else.
        if self.was_unusual and len(header) > 1:
            return []
        return called(USUAL_NAMES[self.kind], header)


@functools.lru_cache(maxsize=1024)  # JSON Lines has the same keys on every line
def folded(name: str) -> str:
    """A column's name, less what doesn't matter: its case, its spacing, and quotes around it."""
    words = name.strip('" \n').split()
    return unicodedata.normalize("NFC", " ".join(words)).casefold()


def called(names: list[str], header: list[str]) -> list[int]:
    """The columns that have one of the names. Of twins such as `text` and `Text`, the exact one wins."""
    keys = [folded(cell) for cell in header]
    columns = []
    for name in filter(None, names):
        sought = folded(name)
        alike = [column for column, key in enumerate(keys) if key == sought]
        exact = [column for column in alike if header[column] == name]
        columns += exact or alike
    return columns


def choose_columns(header: list[str], wanted: list[Wanted], name: str) -> list[int]:
    """The place in `header` of each wanted column of the file `name`."""
    listing = f"{str(header):.500}"
    skim.require(header, f"can't tell the text column of {name}, which is empty")
    skim.require(len(header) >= len(wanted), f"{name} has only the column {listing}, and needs texts and labels")
    columns = []
    for want in wanted:
        found = want.candidates(header)
        remedy = f"give --{want.kind}-column NAME or NUMBER"
        if want.remembered and not want.flag:
            remedy = f"the run was trained on {want.remembered!r}, so give one that name, or with --load {remedy}"
        skim.require(len(found) == 1, f"can't tell the {want.kind} column of {name} among {listing}: {remedy}")
        columns += found
    skim.require(len(set(columns)) == len(columns), "the text and the label must be different columns")
    return columns


def names_taken(header: list[str], columns: list[int], wanted: list[Wanted], name: str) -> Columns:
    """Each kind's name in the header. A note tells of a change from training that nobody asked for by name."""
    names = {}
    for want, column in zip(wanted, columns):
        taken = header[column]
        if taken:
            names[want.kind] = taken
        moved = want.is_numbered and called([want.remembered], header)
        stands_in = not want.flag and want.was_unusual
        if (moved or stands_in) and folded(taken) != folded(want.remembered):
            say(f"{name}: the {want.kind} is read from {taken!r}, and in training was from {want.remembered!r}")
    return names

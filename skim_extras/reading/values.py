"""Values that a program hands over, such as a table's column, as a file would hold them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set

import skim

from .columns import Cells


def is_missing(value: object) -> bool:
    """Whether it is the None of Python, numpy or pandas. Its name tells, so that neither need be imported."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def from_pyarrow(value: object) -> object:
    return value.as_py() if hasattr(value, "as_py") else value


def cell_of(value: object) -> str:
    value = from_pyarrow(value)
    if hasattr(value, "tolist") and not isinstance(value, memoryview):  # from numpy or torch
        value = value.tolist()
    if isinstance(value, list | tuple | set):
        return json.dumps([cell_of(part) for part in value])  # in the form that `labelled` refuses
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        with skim.refusing(f"a row holds bytes that aren't UTF-8, {data[:40]!r}", "decode them first", UnicodeError):
            value = data.decode("utf-8-sig")
    return "" if is_missing(value) else str(value).strip()


def cells_of(rows: Iterable) -> Iterator[Cells]:
    """A caller's (text, label) pairs, as a file would hold them."""
    for row in rows if isinstance(rows, Iterable) else [rows]:
        # These can have two parts as well, but no first that is the text and second that is the label.
        is_sequence = isinstance(row, Iterable) and not isinstance(row, str | bytes | bytearray | Mapping | Set)
        pair = list(row) if is_sequence else []
        if len(pair) != 2:
            raise skim.SkimError(f"rows must be (text, label) pairs, as zip(texts, labels) gives, not {row!r:.60}")
        yield tuple(map(cell_of, pair))


def texts_of(texts: object) -> list[str | None]:
    """A caller's texts to predict, with None for a missing one."""
    is_table = isinstance(texts, Mapping) or hasattr(texts, "columns")
    if is_table or isinstance(texts, str) or not isinstance(texts, Iterable):
        given = type(texts).__name__
        raise skim.SkimError(f"predict takes a list of texts, such as one column of a table, not one {given}")
    found: list[str | None] = []
    for text in map(from_pyarrow, texts):
        if not isinstance(text, str) and not is_missing(text):
            raise skim.SkimError(f"predict takes a list of texts, and this isn't one: {text!r:.60}")
        found.append(text if isinstance(text, str) else None)
    return found

"""Which reader a file, a folder or an open pipe needs."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import skim

from ..terminal import say
from .columns import Table, Wanted
from .delimited import read_delimited
from .files import Lines, counted, open_bytes, suffix_of, within_limits
from .folders import read_folder
from .json_lines import ONE_TO_A_LINE, read_json_lines
from .parquet import is_parquet, read_parquet
from .shards import NUMBERED

JSON_ARRAY = re.compile(
    r"""\s*\[\s*(?:
        \{ | \Z                                          # of objects, or of what a pipe has yet to bring
      | \[\s*(?:"|(?:null|true|false|[-\d.e]+)\s*,)      # of rows
      | (?:null\s*,\s*)*"(?:[^"\\]|\\.)*(?:"\s*[,\]]|\\?$)  # of texts, unlike the line `["Jaws" review] great`
    )""",
    re.VERBOSE,
)


def read_table(name: str, encoding: str, wanted: list[Wanted], purpose: str) -> Table:
    """The wanted columns of a file or folder. The `purpose`, train, test or predict, chooses among its splits."""
    path = os.path.expanduser(name)
    if name != "-" and os.path.isdir(path):
        return read_folder(Path(path), encoding, wanted, purpose)
    start, blocks = open_bytes(name)
    if is_parquet(start):
        if (shard := NUMBERED.match(Path(name).name)) and int(shard["total"]) > 1:
            say(f"{name}: reading only 1 of the {int(shard['total'])} shards. To read them all, name their folder")
        return read_parquet(blocks, name, wanted, {})
    return read_lines(Lines(blocks, name, encoding), wanted)


def texts_as_they_come(encoding: str, text_column: Wanted) -> Iterator[list[str]]:
    """The texts of standard input. A batch ends where the next line has yet to be read."""
    start, blocks = open_bytes("-", is_endless=True)
    if is_parquet(start):  # whose index is at its end
        table = read_parquet(counted(blocks, "-"), "-", [text_column], {})
        yield [text for (text,) in within_limits(table.rows, "-")]
        return
    lines = Lines(blocks, "-", encoding, is_endless=True)
    batch: list[str] = []
    for cells in read_lines(lines, [text_column]).rows:
        batch += cells
        if batch and not lines.ready:
            yield batch
            batch = []


def read_lines(lines: Lines, wanted: list[Wanted]) -> Table:
    name = lines.name
    first = next(itertools.dropwhile(str.isspace, lines.ahead()), "")
    start = lines.start.lstrip()[:200] or first[:200]
    skim.require(not JSON_ARRAY.match(start), f"{name} is a JSON array: {ONE_TO_A_LINE}")
    remedy = "put a tab after each label, and a first line of label, a tab and text"
    skim.require(not first.startswith("__label__"), f"{name} is in fastText's format: {remedy}")
    if suffix_of(name) == ".jsonl" or re.match(r'\s*\{\s*("|$|\}$)', first):
        return read_json_lines(lines, wanted)
    return read_delimited(lines, wanted)

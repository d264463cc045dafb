"""JSON Lines: an object to a line, whose keys are the columns."""

import json
from collections.abc import Iterable, Iterator

import skim

from .columns import Cells, Table, Wanted, choose_columns, folded, names_taken
from .files import Lines
from .values import is_missing

Record = tuple[tuple[str, object], ...]  # an object's keys and values. A dict would drop a repeated key in silence.
ONE_TO_A_LINE = 'write one JSON object to a line, as pandas does with to_json(orient="records", lines=True)'


def read_json_lines(lines: Lines, wanted: list[Wanted]) -> Table:
    """Goes through the lines twice, for the keys and then for the values, so that only the wanted ones are kept."""
    header = keys_in(lines, wanted)
    columns = choose_columns(header, wanted, lines.name)

    def rows() -> Iterator[Cells]:
        for where, record in records(lines, lines.name):
            yield () if record is None else tuple(cell(record, header[column], where) for column in columns)

    return Table(rows(), names_taken(header, columns, wanted, lines.name))


def keys_in(lines: Lines, wanted: list[Wanted]) -> list[str]:
    """Each column's first spelling: `text` and `Text` are one column, as after joining two exports."""
    spellings: dict[str, str] = {}
    for where, record in records(lines.ahead(), lines.name):
        if not record:
            continue
        if not spellings and is_a_whole_table(dict(record)):
            raise skim.SkimError(f"{where} is a whole table in one JSON object: {ONE_TO_A_LINE}")
        for key, _ in record:
            spellings.setdefault(folded(key), key.strip())
        if lines.is_endless and wanted[0].candidates(list(spellings.values())):  # the rest may never come
            break
    return list(spellings.values())


def is_a_whole_table(record: dict[str, object]) -> bool:
    """Whether it has a form in which pandas writes a table or a column."""
    is_all_nested = all(isinstance(value, tuple | list) for value in record.values())
    is_split_column = record.keys() <= {"name", "index", "data"} and isinstance(record.get("data"), list)
    is_column = len(record) > 2 and all(key.isdecimal() for key in record)
    return is_all_nested or is_split_column or is_column


def records(lines: Iterable[str], name: str) -> Iterator[tuple[str, Record | None]]:
    """Each line's place, for a message, and its object if it isn't blank. Numbers stay as they were typed."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=tuple)
    for number, line in enumerate(lines, 1):
        where = f"{name}, line {number}"
        if not line.strip():
            yield where, None
            continue
        try:
            record = decoder.decode(line.strip())
        except json.JSONDecodeError as error:
            raise skim.SkimError(f"{where} isn't a JSON object ({error.msg}): {ONE_TO_A_LINE}") from error
        except RecursionError as error:
            raise skim.SkimError(f"{where} is nested too deeply: keep only its text and label") from error
        skim.require(isinstance(record, tuple), f"{where} isn't a JSON object: {ONE_TO_A_LINE}")
        yield where, record


def cell(record: Record, key: str, where: str) -> str:
    values = [value for other, value in record if folded(other) == folded(key)]
    skim.require(len(values) < 2, f"{where} has the key {key!r} twice, whatever its case: rename one")
    value = values[0] if values else None
    if isinstance(value, str):
        return value.strip()
    problem = f"{where} has a list or an object under {key!r}, and skim takes one text and one label for a row"
    skim.require(not isinstance(value, tuple | list), f"{problem}: {ONE_TO_A_LINE}")
    return "" if is_missing(value) else json.dumps(value)

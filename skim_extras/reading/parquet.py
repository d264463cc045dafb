"""Parquet, in which the hub serves its datasets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import skim

from .columns import Cells, Table, Wanted, choose_columns, names_taken
from .files import check_size
from .values import cell_of

if TYPE_CHECKING:  # it is slow to import, and no other format needs it
    import pyarrow.parquet


def is_parquet(start: bytes) -> bool:
    return start.startswith((b"PAR1\x15", b"PAR1\x00"))  # a text may start with PAR1, but not with what follows it


def read_parquet(data: bytes, name: str, wanted: list[Wanted]) -> Table:
    with skim.refusing(f"{name} is Parquet, which needs pyarrow", "pip install pyarrow", ImportError):
        import pyarrow.parquet
    with refusing_damage(name):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        schema = file.schema_arrow
        header = [key.strip() for key in schema.names]
        columns = choose_columns(header, wanted, name)
        keys = [schema.names[column] for column in columns]
        for want, key in zip(wanted, keys):
            skim.require(schema.names.count(key) == 1, f"{name} has two columns called {key!r}: rename one")
            is_nested = pyarrow.types.is_nested(schema.field(key).type)
            skim.require(not is_nested, f"{name} has lists or records in {key!r}: a row takes one {want.kind}")
        chunks = column_chunks(file.metadata, keys)
        check_size(sum(chunk.total_uncompressed_size for chunk in chunks), name)
        # As a dictionary, a text that is repeated a million times is held once until it has been counted.
        # pyarrow can't make one from the delta encodings.
        deltas = {chunk.path_in_schema for chunk in chunks if "DELTA" in str(chunk.encodings)}
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=list(set(keys) - deltas))

    table = Table(rows_of(file, keys, name), names_taken(header, columns, wanted, name))
    if len(keys) > 1 and pyarrow.types.is_integer(schema.field(keys[1]).type):
        table.class_names = class_names(schema, keys[1])
    if table.class_names:
        table.rows = with_class_names(table.rows, table.class_names, name)
        table.columns["label_type"] = "ClassLabel"
    return table


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    import pyarrow

    kinds = pyarrow.ArrowException, OSError, UnicodeError
    with skim.refusing(f"can't read {name} as Parquet", "copy it again, or save it as CSV", *kinds):
        try:
            yield
        except pyarrow.ArrowMemoryError as error:  # which is no fault of the file
            raise MemoryError from error


def column_chunks(metadata: "pyarrow.parquet.FileMetaData", keys: list[str]) -> list:
    """What the file says of each stored part of those columns."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    return [chunk for chunk in chunks if chunk.path_in_schema in keys]


def rows_of(file: "pyarrow.parquet.ParquetFile", keys: list[str], name: str) -> Iterator[Cells]:
    with refusing_damage(name):
        for batch in file.iter_batches(batch_size=1024, columns=keys):
            for values in zip(*(batch.column(key) for key in keys)):
                yield tuple(map(cell_of, values))


def class_names(schema: "pyarrow.Schema", key: str) -> list[str]:
    """What a column's numbers stand for, if `datasets` wrote it as a ClassLabel."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        if features[key]["_type"] == "ClassLabel":
            return [skim.tidy(str(name)) for name in features[key]["names"]]
    return []


def with_class_names(rows: Iterator[Cells], names: list[str], name: str) -> Iterator[Cells]:
    labels = {str(number): label for number, label in enumerate(names)}
    labels["-1"] = labels[""] = ""  # -1 is how `datasets` writes that a row has no label
    for text, number in rows:
        if number not in labels:
            raise skim.SkimError(f"{name} has the label {number}, and names only {len(names)} classes: mend its names")
        yield text, labels[number]

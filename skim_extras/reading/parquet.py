"""Parquet, in which the hub serves its datasets."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress

import skim

from .columns import Cells, Table, Wanted, choose_columns, names_taken
from .values import cell_of

BATCH = 64  # rows. They are few, since they are unpacked before their size is counted.


def is_parquet(start: bytes) -> bool:
    return start.startswith((b"PAR1\x15", b"PAR1\x00"))  # a text may start with PAR1, but not with what follows it


def read_parquet(blocks: Iterable[bytes], name: str, wanted: list[Wanted], partition: dict[str, str]) -> Table:
    """The `partition` has the columns that the file's folders give, with the value of each."""
    with skim.refusing(f"{name} is Parquet, which needs pyarrow", "pip install pyarrow", ImportError):
        import pyarrow.parquet  # it is slow to import, and no other format needs it

    def refusing_damage() -> AbstractContextManager:
        kinds = pyarrow.ArrowInvalid, NotImplementedError, OSError, UnicodeError
        return skim.refusing(f"can't read {name} as Parquet", "copy it again, or save it as CSV", *kinds)

    with refusing_damage():
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(b"".join(blocks)))
        stored = file.schema_arrow
    added = [(key, pyarrow.string()) for key in partition if key not in stored.names]  # polars stores them as well
    schema = pyarrow.schema([*stored, *added], stored.metadata)
    header = [key.strip() for key in schema.names]
    columns = choose_columns(header, wanted, name)
    keys = [schema.names[column] for column in columns]
    for want, key in zip(wanted, keys):
        skim.require(schema.names.count(key) == 1, f"{name} has two columns called {key!r}: rename one")
        is_nested = pyarrow.types.is_nested(schema.field(key).type)
        skim.require(not is_nested, f"{name} has lists or records in {key!r}: a row takes one {want.kind}")

    def rows() -> Iterator[Cells]:
        with refusing_damage():
            for batch in file.iter_batches(BATCH, columns=[key for key in keys if key in stored.names]):
                for values in batch.to_pylist():
                    row = partition | values
                    yield tuple(cell_of(row[key]) for key in keys)

    table = Table(rows(), names_taken(header, columns, wanted, name))
    if len(keys) > 1 and (keys[1] not in stored.names or pyarrow.types.is_integer(schema.field(keys[1]).type)):
        table.class_names = class_names(schema.metadata, keys[1])
    if table.class_names:
        table.rows = with_class_names(table.rows, table.class_names, name)
        table.columns["label_type"] = "ClassLabel"
    return table


def class_names(metadata: dict[bytes, bytes], key: str) -> list[str]:
    """What a column's numbers stand for, if `datasets` wrote it as a ClassLabel."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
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

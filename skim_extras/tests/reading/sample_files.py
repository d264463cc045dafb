"""Small files that tests write, and what skim reads from them."""

import csv
import io
import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from skim import Config, SkimError
from skim_extras import reading


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def as_csv(*rows):
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    return file.getvalue()


def write_rows(name, rows, header=("text", "label")):
    return write(name, as_csv(header, *rows))


def as_parquet(columns, class_names=None, **options):
    """With `class_names`, the column `label` is a ClassLabel, as `datasets` writes one."""
    table = pyarrow.table(columns)
    if class_names:
        features = {"label": {"names": class_names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, **options)
    return file.getvalue()


def rows_by_label(**sizes):
    return [(f"{label} {n}", label) for label, size in sizes.items() for n in range(size)]


def trained(source, **settings):
    """Every row that training gets from a file's name, or from rows, sorted."""
    is_name = isinstance(source, str)
    config = Config(dataset=source if is_name else "rows", **settings)
    splits, _ = reading.training_splits(config, None if is_name else source)
    return sorted(row for split in splits.values() for row in split)


def scored_on(name, labels, columns=None, trained_on=frozenset({0}), **settings):
    """Every row of a test file on which a saved run with these labels is scored, sorted."""
    config = Config(load="run", test_file=name, **settings)
    rows, _ = reading.rows_to_test(config, labels, columns or {}, trained_on)
    return sorted(rows)


def predicted(name, columns=None, **settings):
    [texts] = reading.texts_to_predict(Config(load="run", predict=name, **settings), columns or {})
    return texts


def why(function, *arguments, **settings):
    """The message with which a call is refused."""
    with pytest.raises(SkimError) as refused:
        function(*arguments, **settings)
    return str(refused.value)

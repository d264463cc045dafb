"""What reading costs in memory, and what happens past that."""

import tracemalloc

import pytest
from sample_files import as_parquet, predicted, rows_by_label, scored_on, trained, why, write, write_rows

from skim import Config
from skim_extras.reading import files, parquet, training_splits


def test_a_short_row_costs_under_400_bytes_while_it_is_read_and_split():
    rows = [(f"a short text, number {n}", ["good", "bad"][n % 2]) for n in range(8000)]
    config = Config(dataset=write_rows("a.csv", rows))
    tracemalloc.start()
    training_splits(config, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400 * len(rows)


def test_rows_past_the_limit_are_refused_wherever_they_come_from(monkeypatch):
    rows = rows_by_label(a=7, b=7)
    name = write_rows("a.csv", rows)
    monkeypatch.setattr(files, "MAX_ROWS", 14)
    assert trained(name) == rows
    monkeypatch.setattr(files, "MAX_ROWS", 13)
    for message in why(trained, name), why(trained, rows), why(predicted, name), why(scored_on, name, ["a"]):
        assert "over 13 rows" in message


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_running_out_of_memory_gets_one_line(name, monkeypatch):
    def exhausted(*arguments):
        raise pytest.importorskip("pyarrow").ArrowMemoryError if name == "a.parquet" else MemoryError

    write_rows("a.csv", [("hi", "a")])
    write("a.parquet", as_parquet({"text": ["hi"], "label": ["a"]}))
    monkeypatch.setattr(*((parquet, "cell_of") if name == "a.parquet" else (files, "check_size")), exhausted)
    for message in why(trained, name), why(predicted, name), why(scored_on, name, ["a"]):
        assert message == f"there isn't enough memory to read {name}: give a part of it"

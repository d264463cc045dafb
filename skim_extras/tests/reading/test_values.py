"""A program's rows and texts are taken as a file's would be."""

import numpy
import pandas
import pyarrow
import pytest
from sample_files import rows_by_label, trained

from skim import SkimError
from skim_extras.reading import texts_of

ENOUGH = rows_by_label(a=7, b=7)


def kept(rows):
    """What training gets of these rows, when they come with enough others."""
    return [row for row in trained([*rows, *ENOUGH]) if row not in ENOUGH]


def test_values_become_strings_and_a_row_with_a_missing_one_is_left_out():
    rows = zip([" good ", None, "nan", 7, "lost"], [1, 1.0, 1.0, True, float("nan")])
    assert kept(rows) == [("7", "True"), ("good", "1"), ("nan", "1")]


def test_values_from_numpy_pandas_and_pyarrow_are_plain_values():
    assert kept(zip(numpy.array([b"good", b"bad"]), numpy.array([1, 0]))) == [("bad", "0"), ("good", "1")]
    assert kept(zip(pyarrow.array([b"good", None]), pyarrow.array([1, 0]))) == [("good", "1")]
    assert kept([(pandas.NA, "a"), ("lost", pandas.NaT)]) == []


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_bytes_in_rows_are_decoded_or_refused_by_name(kind):
    assert kept([(kind("café".encode()), kind(b"pos"))]) == [("café", "pos")]
    with pytest.raises(SkimError, match="bytes that aren't UTF-8.*decode"):
        kept([(kind("café".encode("cp1252")), "pos")])


@pytest.mark.parametrize("rows", [[dict(text="a", label="b")], 7, ["ab"], [b"ab"], [{"a", "b"}], [("a", "b", "c")]])
def test_rows_that_are_not_pairs_are_refused(rows):
    with pytest.raises(SkimError, match="pairs"):
        trained(rows)


def test_a_missing_text_is_none_and_what_is_not_a_list_of_texts_is_refused():
    table = pandas.DataFrame({"text": ["w1", None, "nan"]})
    assert texts_of(table["text"]) == ["w1", None, "nan"]
    assert texts_of(iter([None, float("nan"), pandas.NA, " "])) == [None, None, None, " "]
    for wrong in table, "w1", None, 7, {"text": "w1"}, [["w1"]], [b"w1"], b"w1":
        with pytest.raises(SkimError, match="list of texts"):
            texts_of(wrong)


def test_a_pyarrow_column_is_read_and_a_pyarrow_table_is_refused():
    texts = ["w1", None, "None"]
    column = pyarrow.array(texts)
    large = pyarrow.array(texts, pyarrow.large_string())
    for given in column, large, column.dictionary_encode(), pyarrow.chunked_array([texts[:1], texts[1:]]):
        assert texts_of(given) == texts
    for wrong in pyarrow.table({"text": column}), pyarrow.array([1]):
        with pytest.raises(SkimError, match="list of texts"):
            texts_of(wrong)

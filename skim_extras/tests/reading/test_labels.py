"""Labels are merged only where they can't be meant as different, and what is no class is skipped or refused."""

import random

import numpy
import pytest
from sample_files import as_parquet, scored_on, trained, why, write, write_rows

from skim import Config
from skim_extras.reading import rows_to_test, training_splits


def rows_with(labels, each=7):
    return [(f"text {n:04} {copy}", label) for n, label in enumerate(labels) for copy in range(each)]


def read_as(labels):
    """What each label becomes in training, if its rows are kept."""
    return [label for _, label in trained(rows_with(labels))][::7]


def test_labels_that_differ_in_case_take_the_commonest_spelling():
    assert read_as(["POS", "Pos", "Pos", "neg", "NEG"]) == ["Pos"] * 3 + ["neg"] * 2


def test_a_whole_number_is_one_label_with_or_without_its_point():
    labels = ["1.0", "1.0", "1", "0", "0.00", "-1.0", "-1", "10.0", "10", "2.0"]
    assert read_as(labels) == ["1", "1", "1", "0", "0", "-1", "-1", "10", "10", "2.0"]
    assert read_as([1, 1.0, 0]) == ["1", "1", "0"]


@pytest.mark.parametrize("labels", [
    ["007", "7"], ["07.0", "7"], ["1.1", "1.10"], ["1", "1.000"], ["1", "10"], ["1", "-1"], ["1", "+1"], ["1", "1,0"],
    ["1e3", "1000"], ["9007199254740993", "9007199254740992.0"],
])  # fmt: skip
def test_numbers_that_may_be_different_codes_stay_apart(labels):
    assert read_as(labels) == labels


def test_too_few_or_too_many_labels_are_refused():
    assert "found 1 label" in why(read_as, ["1", "1.0"])
    assert "need 2 to 1000" in why(read_as, [f"topic {n}" for n in range(1001)])


def test_a_test_files_labels_take_the_agents_spelling_and_unknown_ones_are_counted(capsys):
    name = write_rows("test.csv", rows_with(["1.0", "0", "GOOD", "7", "7", "007"], each=1))
    assert [label for _, label in scored_on(name, ["0.0", "007", "1", "good"])] == ["1", "0.0", "good", "007"]
    assert "test.csv: left out 2 rows with unknown labels: ['7']" in capsys.readouterr().err
    assert "no row of test.csv has one of the agent's" in why(scored_on, name, ["cat", "dog"])


def test_an_agent_saved_with_both_spellings_keeps_both_and_is_told_to_train_again(capsys):
    name = write_rows("test.csv", rows_with(["1", "1.0", "0.0"], each=1))
    assert [label for _, label in scored_on(name, ["0", "1", "1.0"])] == ["1", "1.0", "0"]
    assert "['1', '1.0']. Train again" in capsys.readouterr().err


def test_labels_that_look_alike_or_are_too_rare_are_warned_of(capsys):
    labels = ["1.1", "1.10", "-1", "1", "10", "good", "good.", "ｇｏｏｄ", "bad", ":)", ":("]
    trained([*rows_with(labels), ("once", "odd")])
    alike, rare = capsys.readouterr().err.splitlines()
    assert alike.endswith(": ['1.1', '1.10'], ['good', 'good.', 'ｇｏｏｄ']")
    assert "too rare" in rare and rare.endswith(": ['odd']")


# ---- What is no class --------------------------------------------------------------------------------------------


@pytest.mark.parametrize("nothing", ["#N/A", "NULL", "null", "NaN", "nan", "\\N", "<NA>", "#VALUE!", "#DIV/0!"])
def test_what_is_written_for_nothing_is_no_label_and_is_counted(nothing, capsys):
    assert read_as(["a", nothing, "b"]) == ["a", "b"]
    assert f"skipped 7 rows whose label stands for nothing: {{{nothing!r}: 7}}" in capsys.readouterr().err


@pytest.mark.parametrize("label", ["NA", "None", "N/A"])
def test_what_may_be_a_real_label_is_kept_and_skim_says_so(label, capsys):
    assert read_as(["EU", label]) == ["EU", label]
    assert f"taken as real labels: {{{label!r}: 7}}" in capsys.readouterr().err


def test_a_test_file_skips_what_stands_for_nothing_unless_the_run_has_that_label():
    name = write_rows("test.csv", [("one", "a"), ("two", "NULL")])
    assert scored_on(name, ["a", "b"]) == [("one", "a")]
    assert scored_on(name, ["a", "NULL"]) == [("one", "a"), ("two", "NULL")]


@pytest.mark.parametrize("labels", [
    ["tasty", "cold", "tasty, cold"], ["tasty", "cold", "Cold;Tasty"], ["a", "b", "c", "a|b|c"], ["3", "10", "3,10"],
    ["tasty, cold", "cold, tasty"], ["a", "['x', 'y']"], ["a", "[]"], ["a", "[0.0, 1.0]"], ["a", numpy.array([0, 1])],
])  # fmt: skip
def test_several_labels_to_a_text_are_refused(labels):
    assert "is several labels" in why(read_as, labels)


def test_a_test_files_cell_that_joins_the_agents_labels_is_refused():
    name = write_rows("test.csv", [("one", "tasty"), ("two", "tasty, cold")])
    assert "is several labels" in why(scored_on, name, ["cold", "tasty"])


@pytest.mark.parametrize("labels", [
    ["Washington", "Washington, DC", "Paris, Texas", "Paris, France"], ["Arts, Crafts & Sewing", "Books"],
    ["1", "1,5", "2", "5"], ["1,2", "2,1"], ["[spam]", "(0, 5]"], ["bye", "bye, bye"],
])  # fmt: skip
def test_a_label_that_merely_holds_a_comma_is_one_label(labels):
    assert read_as(labels) == labels


@pytest.mark.parametrize("form", ["{:.3f}", "{:.1f}", "{:.2e}"])
@pytest.mark.parametrize("point", ".,")
def test_scores_are_refused_as_scores(form, point):
    rng = random.Random(0)
    scores = [form.format(rng.uniform(1, 5)).replace(".", point) for _ in range(80)]
    assert "scores, and not classes" in why(trained, rows_with(scores + ["0"] * 7 + ["9"] * 7, each=1))


def test_numbers_are_classes_unless_they_are_too_many_or_hardly_repeat():
    codes = [f"250.{n}1" for n in range(30)]
    assert read_as(codes) == codes
    assert "too few rows" in why(trained, rows_with(range(30), each=5))
    assert "scores, and not classes" in why(read_as, [n / 100 for n in range(1001)])
    assert "scores, and not classes" in why(trained, rows_with(range(30), each=1))


# ---- Parquet's ClassLabel ----------------------------------------------------------------------------------------


def write_numbers(numbers, names=None, name="a.parquet", each=7):
    texts, labels = zip(*rows_with(numbers, each))
    return write(name, as_parquet({"text": texts, "label": labels}, names))


def labels_in(rows):
    return list(dict.fromkeys(label for _, label in rows))


def test_a_class_label_gives_its_names_and_minus_one_is_no_label_only_there(capsys):
    assert labels_in(trained(write_numbers([1, -1, 0, None], ["bland", "tasty"]))) == ["tasty", "bland"]
    assert "skipped 14 rows" in capsys.readouterr().err
    assert labels_in(trained(write_numbers([1, -1, 0]))) == ["1", "-1", "0"]


def test_a_classes_name_is_a_label_whatever_it_looks_like():
    names = ["a", "b", "a, b", "null"]
    assert labels_in(trained(write_numbers(range(4), names))) == names


def test_a_number_with_no_name_is_refused():
    assert "has the label 2, and names only 2" in why(trained, write_numbers([0, 1, 2], ["a", "b"]))


@pytest.mark.parametrize("names", [["bland", "tasty"], ["1", "0"], ["1", "2"]])
def test_a_run_is_tested_by_names_unless_it_was_saved_with_numbers(names, capsys):
    _, columns = training_splits(Config(dataset=write_numbers([0, 1], names)), None)
    assert labels_in(scored_on("a.parquet", sorted(names), columns)) == names
    assert labels_in(scored_on(write_numbers([1, 0], names[::-1], "b.parquet"), sorted(names), columns)) == names
    assert not capsys.readouterr().err
    for labels in ["0", "1"], ["-1", "0", "1"]:
        assert labels_in(scored_on("a.parquet", labels, {"text": "text", "label": "label"})) == ["0", "1"]
        assert f"0 for {names[0]}, 1 for {names[1]}" in capsys.readouterr().err


def test_a_run_on_a_plain_column_takes_a_test_files_names_if_it_knows_them():
    config = Config(dataset="a.csv", test_file=write_numbers([0, 1], ["1", "0"]))
    rows, _ = rows_to_test(config, ["0", "1"], {}, {0})
    assert labels_in(sorted(rows)) == ["1", "0"]

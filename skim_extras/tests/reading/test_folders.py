"""Folders of text files, and of Parquet shards."""

import gzip
from pathlib import Path

import pyarrow.parquet
import pytest
from sample_files import as_parquet, predicted, rows_by_label, scored_on, trained, why, write

from skim_extras.reading import files

ROWS = sorted(rows_by_label(neg=7, pos=7))
NEW = [("new bad", "neg"), ("new good", "pos")]


def write_texts(folder, rows):
    for number, (text, label) in enumerate(rows):
        write(f"{folder}/{label}/{number}", f"{text}\r\n")
    return folder


def write_shard(name, rows, names=("neg", "pos")):
    texts, labels = zip(*rows)
    return write(name, as_parquet({"text": texts, "label": [names.index(label) for label in labels]}, names))


def test_each_folder_is_a_label_and_each_file_a_text_for_training_and_testing():
    rows = [*ROWS, ('two\nlines, "one" text', "pos"), ('["a", "b"]', "neg")]
    assert trained(write_texts("data", rows)) == sorted(rows)
    assert scored_on(write_texts("new", NEW), ["neg", "pos"], {"text": "summary"}) == NEW


def test_hidden_files_and_readmes_are_no_texts(capsys):
    for name in ".DS_Store", "README.TXT", "pos/.DS_Store", "pos/README.md", "pos/Thumbs.db", ".git/x", "__MACOSX/a/b":
        write(f"data/{name}", "clutter")
    assert trained(write_texts("data", ROWS)) == ROWS
    assert not capsys.readouterr().err


@pytest.mark.parametrize("train, test", [("train", "test"), ("news-bydate-train", "news-bydate-test")])
def test_of_a_folder_of_splits_each_use_reads_its_own_and_what_has_no_label_is_named(train, test, capsys):
    write_texts(f"imdb/{train}", [*ROWS, ("no label", "unsup")])
    write_texts(f"imdb/{test}", NEW)
    write(f"imdb/{train}/urls_pos.txt", "a list")
    write("imdb/imdb.vocab", "words")
    assert trained("imdb") == ROWS
    notes = capsys.readouterr().err
    assert "give --test-file imdb" in notes and "left out: ['unsup', 'urls_pos.txt']" in notes
    assert scored_on("imdb", ["neg", "pos"]) == NEW


def test_a_label_may_be_called_train():
    rows = sorted(rows_by_label(plane=7, train=7))
    assert trained(write_texts("travel", rows)) == rows


def test_a_file_in_another_encoding_is_named_and_then_read():
    write("data/pos/pounds", "£5".encode("latin-1"))
    message = why(trained, write_texts("data", ROWS))
    assert "pounds isn't utf-8-sig text" in message and "latin-1" in message
    assert ("£5", "pos") in trained("data", encoding="latin-1")
    write("data/pos/pounds", "five pounds".encode("utf-16-le"))
    assert "--encoding utf-16" in why(trained, "data")


@pytest.mark.parametrize("name", ["pos/deeper/1.txt", "pos/table.csv"])
def test_a_labels_folder_with_more_than_text_files_is_refused(name):
    write(f"data/{name}", "text")
    assert "isn't a text file" in why(trained, write_texts("data", ROWS))


def test_a_folder_with_no_labels_is_refused_and_so_is_one_of_labels_to_predict():
    write("tables/train.csv", "text,label")
    assert "no folder of text files for each label" in why(trained, "tables")
    assert "--predict takes a file" in why(predicted, write_texts("data", ROWS))


@pytest.mark.parametrize("form", ["data/{}-0000{}-of-00002.parquet", "{}/000{}.parquet", "{}_{}.parquet"])
def test_shards_are_read_together_and_splits_are_never_mixed(form, capsys):
    for number in 0, 1:
        write_shard(f"hub/{form.format('train', number)}", ROWS[number::2])
        write_shard(f"hub/{form.format('test', number)}", NEW[number::2])
        write_shard(f"hub/{form.format('unsupervised', number)}", [("no label", "pos")])
    write("hub/README.md", "A dataset")
    assert trained("hub") == ROWS
    assert scored_on("hub", ["neg", "pos"]) == NEW
    assert "shards" not in capsys.readouterr().err
    assert "holds several splits" in why(predicted, "hub")


def write_parts(*names):
    """A shard for each name, whose texts start with that name."""
    for name in names:
        write_shard(f"data/{name}.parquet", [(f"{name} {text}", label) for text, label in ROWS])
    return "data"


def parts_in(texts):
    """The names of the shards that the texts come from, in order. Each must be there whole."""
    names = [text.split()[0] for text in texts]
    assert all(names.count(name) == len(ROWS) for name in names)
    return list(dict.fromkeys(names))


def parts_trained(folder):
    return parts_in([text for text, _ in trained(folder)])


@pytest.mark.parametrize("names", [
    ["part.0", "part.1", "part.2", "part.10", "part.11"],
    ["2_10", "10_2", "10_11"],
    ["0", "1", "batch2/9", "batch2/10", "batch10/0"],
    ["month=2/day=9/0", "month=2/day=10/0", "month=10/day=1/0"],
    ["00000009", "0000000a", "0000000f", "00000010"],  # as polars counts
    ["data", "data_2", "data_10"],
    ["a-1-of-3", "a-2-of-3", "more/a-3-of-3"],
])  # fmt: skip
def test_shards_are_predicted_in_the_order_of_their_numbers(names):
    assert parts_in(predicted(write_parts(*names))) == names


def test_text_files_are_predicted_in_the_order_of_their_numbers():
    for name, text in ("10.txt", "ten"), ("2.txt", "two\nlines"), ("3.txt", ""), ("README", "clutter"):
        write(f"new/{name}", text)
    assert predicted("new") == ["two\nlines", "", "ten"]
    write("new/table.csv", "text")
    assert "isn't a text file" in why(predicted, "new")


def test_shards_in_subfolders_are_read_and_what_is_no_shard_is_named(capsys):
    write_parts("0", "1", "more/2")
    write("data/1.parquet.gz", gzip.compress(Path("data/1.parquet").read_bytes()))
    Path("data/1.parquet").unlink()
    for name in "_SUCCESS", "_metadata", "_common_metadata", ".0.parquet.crc", "more/3.csv":
        write(f"data/{name}", "")
    assert parts_trained("data") == ["0", "1", "more/2"]
    notes = capsys.readouterr().err
    assert "left out: ['more/3.csv']" in notes and "['.', 'more'] are read together" in notes


@pytest.mark.parametrize("train, others", [
    (["train/0", "train/more/1", "train/test_drives"], ["test/train-00000-of-00001"]),
    (["train_test_split/train"], ["train_test_split/test"]),
    (["imdb-train"], ["imdb-test"]),
    (["trainset"], ["testset"]),
    (["train_augmented"], ["test"]),
    (["train"], ["test", "sample_submission"]),
    (["train-0-of-1-9f3a"], ["extra-0-of-1-77bc"]),
    (["train-0-of-1"], ["test-0-of-1", "test-0-of-2"]),
    (["split=train/0"], ["split=test/0", "split=extra/0"]),
    (["year=1/fold=train/0", "year=2/fold=train/0"], ["year=3/fold=test/0"]),
    (["year=1/train-0-of-1", "year=2/train-0-of-1"], ["year=1/test-0-of-1"]),
    (["vehicle=bus/0", "vehicle=train/0"], []),
    (["constraints", "latest"], []),
    (["train_delays", "train_reviews"], []),
])  # fmt: skip
def test_the_training_split_is_read_whole_and_alone(train, others):
    assert parts_trained(write_parts(*train, *others)) == train


@pytest.mark.parametrize("names, cause", [
    (["train_reviews", "bus_reviews", "plane_reviews"], "can't tell which"),
    (["train_reviews", "test_drives"], "can't tell which"),
    (["train_reviews", "bus_reviews", "test_drives"], "can't tell which"),
    (["train/0", "bus/0"], "can't tell which"),
    (["train_0", "test_0", "more/1"], "can't tell which"),
    (["split=train/0", "split=other/0"], "can't tell which"),
    (["en/train", "en/test", "fr/train", "fr/test"], "several splits"),
    (["train-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"], "several sets"),
    (["train-00000-of-00001", "train-00001-of-00002"], "several sets"),
    (["train-0-of-2-9f3a", "train-0-of-2-77bc"], "several sets"),
    (["train-0-of-1", "old/train-0-of-1"], "several sets"),
    (["0-of-2", "1-of-2", "2-of-2"], "several sets"),
    (["train", "train-0-of-1"], "several sets"),
    (["train-0-of-3", "train-2-of-3", "test-0-of-1"], "only 2 of the 3 shards"),
    (["year=1/0-of-2", "year=2/1-of-2"], "only 1 of the 2 shards"),
    (["0", "_delta_log/checkpoint"], "old or unfinished"),
    (["0", "_temporary/0/1"], "old or unfinished"),
])  # fmt: skip
def test_a_folder_that_would_be_read_in_part_or_merged_is_refused_with_the_cause(names, cause):
    assert cause in why(trained, write_parts(*names))


def test_test_shards_never_stand_in_for_a_training_split_in_another_format():
    write("data/train/0.csv", "text,label")
    assert "the train split of data isn't Parquet" in why(trained, write_parts("test/0"))


def test_a_folder_is_not_read_twice_through_a_link():
    Path(write_parts("v2/0"), "latest").symlink_to("v2", target_is_directory=True)
    assert "reached twice" in why(trained, "data")


def test_one_shard_of_several_comes_with_a_word(capsys):
    assert trained(write_shard("hub/train-00000-of-00003.parquet", ROWS)) == ROWS
    assert "only 1 of the 3 shards" in capsys.readouterr().err
    trained(write_shard("train-00000-of-00001.parquet", ROWS))
    assert not capsys.readouterr().err


@pytest.mark.parametrize("labels", [["007", "7"], ["a/b c", "é=%41+"], ["test", "train"]])
def test_a_label_that_is_the_partition_stays_as_it_was_written(labels, capsys):
    rows = sorted(rows_by_label(**dict.fromkeys(labels, 7)))
    table = [{"text": text, "my label": label} for text, label in [*rows, ("null", None), ("empty", "")]]
    pyarrow.parquet.write_to_dataset(pyarrow.Table.from_pylist(table), "data", partition_cols=["my label"])
    assert trained("data", label_column="my label") == rows
    assert "skipped 2 rows" in capsys.readouterr().err


def test_a_partition_that_the_shards_also_hold_is_one_column():
    for folder, label in ("007", "007"), ("a%2Fb+", "a/b+"), ("__HIVE_DEFAULT_PARTITION__", None):  # as polars writes
        write(f"data/label={folder}/00000000.parquet", as_parquet({"label": [label], "text": [f"in {label}"]}))
    assert scored_on("data", ["007", "a/b+"]) == [("in 007", "007"), ("in a/b+", "a/b+")]


def test_any_column_may_be_the_partition_and_a_class_label_keeps_its_names():
    table = pyarrow.parquet.read_table(write_shard("whole.parquet", ROWS))
    for column in "label", "text":
        pyarrow.parquet.write_to_dataset(table, column, partition_cols=[column])
        assert trained(column) == ROWS
        assert predicted(column) == [text for text, _ in ROWS]


def test_shards_of_different_sets_are_refused():
    write_shard("classes/0.parquet", ROWS)
    write_shard("classes/1.parquet", NEW, names=("pos", "neg"))
    assert "differ in their columns or classes" in why(trained, "classes")
    write_shard("sets/test_matched-00000-of-00001.parquet", ROWS)
    write_shard("sets/test_mismatched-00000-of-00001.parquet", NEW)
    assert "keep each set in a folder" in why(scored_on, "sets", ["neg", "pos"])


def test_the_limit_on_size_counts_the_whole_folder(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 50)
    assert "data holds over 50 bytes" in why(trained, write_texts("data", ROWS))

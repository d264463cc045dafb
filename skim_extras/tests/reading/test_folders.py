"""Folders of text files, and of Parquet shards."""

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


def test_shards_with_no_split_in_their_names_are_read_in_order():
    write_shard("parts/part-1.parquet", ROWS[7:])
    write_shard("parts/part-0.parquet", ROWS[:7])
    assert predicted("parts") == [text for text, _ in ROWS]


def test_a_part_of_the_shards_comes_with_a_word(capsys):
    name = write_shard("hub/train-00000-of-00003.parquet", ROWS)
    for source in name, "hub":
        assert trained(source) == ROWS
        assert "only 1 of the 3 shards" in capsys.readouterr().err
    trained(write_shard("train-00000-of-00001.parquet", ROWS))
    assert not capsys.readouterr().err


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

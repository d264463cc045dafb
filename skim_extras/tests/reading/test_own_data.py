"""Whole runs on a user's file or rows, and on a test file."""

import gzip
import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pandas
import pytest
from sample_files import as_parquet, why, write, write_rows

import skim
from skim import Config, SkimError
from skim_extras.tests.helpers import BRIEF, SMALL, WORDS, answers, command, result_in, small_rows


def verdicts(count, filler=4):
    """Texts whose last two words are their label."""
    rng = random.Random(count)
    return [(" ".join([*rng.choices(WORDS, k=filler), word, word]), word) for word in ["good", "bad"] * (count // 2)]


def test_two_commands_take_a_small_spreadsheet_to_predictions(capsys):
    rng = random.Random(0)
    rows = [f"{' '.join(rng.sample(WORDS, 4))} {word} {word},{word[0]}" for word in ["good", "bad"] * 150]
    Path("reviews.csv").write_text("\n".join(["review,sentiment", *rows]))
    Path("new.csv").write_text("id,text\n1,w1 bad bad\n2,\n\n3,w2 good good\n")
    command("--dataset", "reviews.csv", "--reader-epochs", 8, "--epochs", 2)
    assert result_in("runs/reviews-1")["agent"]["accuracy"] == 1 and result_in("runs/reviews-1")["majority"] == 0.5
    capsys.readouterr()
    command("--load", "runs/reviews-1", "--predict", "new.csv")
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["label"] for line in printed] == ["b", None, "g"]
    assert printed == skim.load("runs/reviews-1").predict(["w1 bad bad", "", "w2 good good"])


@pytest.mark.parametrize("flag", ["summary", "1"])
def test_a_run_remembers_its_columns_by_name_and_a_flag_overrides_them(flag, capsys):
    other = {"good": "bad", "bad": "good"}
    rows = [(text, "the plain box", label, other[label]) for text, label in verdicts(140)]
    write_rows("train.csv", rows, ["summary", "text", "mood", "label"])
    new = [(other[label], f"w1 {other[label]} {other[label]}", label, text) for text, label in verdicts(10)]
    write_rows("new.csv", new, ["label", "text", "mood", "summary"])
    columns = "--text-column", flag, "--label-column", "mood", "--test-file", "new.csv"
    command("--dataset", "train.csv", *columns, *BRIEF, "--reader-epochs", 10, "--out", "run")
    assert result_in("run")["agent"]["accuracy"] == 1
    predicting, testing = ("--load", "run", "--predict", "new.csv"), ("--load", "run", "--test-file", "new.csv")
    assert [line["label"] for line in answers(capsys, *predicting)] == ["good", "bad"] * 5
    assert [line["label"] for line in answers(capsys, *predicting, "--text-column", "text")] == ["bad", "good"] * 5
    for flags, accuracy in ([], "100.0%"), (["--label-column", "label"], "0.0%"), (["--text-column", "text"], "0.0%"):
        command(*testing, *flags)
        assert f"Agent      {accuracy}" in capsys.readouterr().out


def test_only_the_texts_that_are_used_count_as_also_in_training(capsys):
    name = write_rows("a.csv", [(f"text {n}", n % 2) for n in range(70)])
    skim.load_data(Config(dataset=name, test_file=name, train_size=5))
    assert "15 of its 70" in capsys.readouterr().err  # and 10 for validation


def test_a_size_takes_a_fair_sample_of_a_sorted_file_and_the_same_for_every_seed():
    write_rows("train.csv", [(f"text {n}", "ab"[n >= 105]) for n in range(140)])
    write_rows("test.csv", [(f"new {n}", "ab"[n >= 50]) for n in range(100)])
    config = Config(dataset="train.csv", test_file="test.csv", train_size=20, test_size=20)
    splits = skim.load_data(config)[0]
    assert [[label for _, label in splits[split]].count("b") for split in ("train", "test")] == [5, 10]
    assert skim.load_data(replace(config, seed=1))[0] == splits


def test_rows_of_bytes_are_decoded_or_refused_by_name():
    rows = [(f"café {text}", label) for text, label in small_rows()]
    assert skim.load_data(Config(), [(t.encode(), k.encode()) for t, k in rows]) == skim.load_data(Config(), rows)
    with pytest.raises(SkimError, match="bytes that aren't UTF-8"):
        skim.run(Config(), [(text.encode("cp1252"), label) for text, label in rows])


def test_repeats_that_differ_in_punctuation_stay_together_and_emoji_are_not_punctuation():
    rows = [[f"{start}text {n}{end}", "ab"[n % 2]] for n in range(70) for start, end in ["  ", " .", "¡!", "“”", " 。"]]
    numbers = [
        {re.search(r"\d+", text)[0] for text, _ in split} for split in skim.load_data(Config(), rows)[0].values()
    ]
    assert [len(split) for split in numbers] == [50, 10, 10]
    assert len({skim.digest(text) for text in ("ok 👍", "ok 👎", ":)", ":(", "काम", "कम")}) == 6


def test_an_accent_is_the_same_letter_however_it_is_stored():
    splits = skim.load_data(Config(), [[f"text {n}", ["caf\u00e9", "cafe\u0301", "tea"][n % 3]] for n in range(30)])[0]
    assert {label for _, label in splits["train"]} == {"caf\u00e9", "tea"}
    assert skim.tidy("cafe\u0301<br />\ud83d") == "caf\u00e9 ?"


def test_a_run_on_class_labels_answers_with_their_names_and_tests_on_another_numbering(capsys):
    for name, count, names in ("train.parquet", 140, ["bad", "good"]), ("test.parquet", 20, ["good", "bad"]):
        texts, labels = zip(*verdicts(count))
        write(name, as_parquet({"text": texts, "label": [names.index(label) for label in labels]}, names))
    command("--dataset", "train.parquet", *BRIEF, "--reader-epochs", 10, "--out", "run")
    assert skim.load("run").predict(["w1 good good"])[0]["label"] == "good"
    capsys.readouterr()
    command("--load", "run", "--test-file", "test.parquet")
    assert "100.0%" in capsys.readouterr().out


def test_a_test_file_is_scored_on_unseen_texts_only_and_alike_by_a_saved_agent(capsys):
    rows = small_rows()
    repeats = [(text.upper() + "!", label.upper()) for text, label in rows[:3]]
    write_rows("test.csv", small_rows(30, seed=1) + repeats + [("w1", "z"), ("w2", "z")])
    result = skim.run(Config(dataset=write_rows("train.csv", rows), test_file="test.csv", out="run", **SMALL))
    sizes = result["sizes"]
    assert (sizes["train"] + sizes["validation"], sizes["test"], result["left_out"]) == (140, 30, 3)
    training = capsys.readouterr()
    command("--load", "run", "--test-file", "test.csv")
    loaded = capsys.readouterr()
    for warned in training.err, loaded.err:
        assert "2 rows with unknown labels: ['z']" in warned and "3 of its 33 texts are also in training" in warned
    assert f"{result['agent']['accuracy']:.1%}" in loaded.out


def test_parquet_gzip_and_rows_give_the_data_of_the_plain_file():
    rows = [(text, "abc".index(label)) for text, label in small_rows(84)]
    pandas.read_csv(write_rows("a.csv", rows)).to_parquet("a.parquet")
    write("a.csv.gz", gzip.compress(Path("a.csv").read_bytes()))
    plain = skim.load_data(Config(dataset="a.csv"))
    assert skim.load_data(Config(dataset="a.parquet")) == plain
    assert skim.load_data(Config(dataset="a.csv.gz")) == plain
    assert skim.load_data(Config(), iter([*rows, (None, 0), ("no label", float("nan"))])) == plain


def test_a_whole_table_is_not_rows():
    assert "pairs" in why(skim.run, Config(), pandas.DataFrame({"text": ["a"], "label": ["b"]}))


@pytest.mark.slow
def test_a_users_texts_are_read_whole(capsys):
    name = write_rows("late.csv", verdicts(112, filler=430))
    command("--dataset", name, "--chunk-size", 108, *BRIEF, "--reader-epochs", 8, "--batch-size", 8, "--out", "run")
    assert (result_in("run")["whole"]["chunks"], result_in("run")["whole"]["accuracy"]) == (4, 1)
    assert "are cut" not in capsys.readouterr().err
    assert len(skim.to_examples(skim.load("run"), verdicts(2, filler=998))[0].tokens) == 1000


def test_where_max_tokens_cuts_training_and_prediction_say_how_many_texts(capsys):
    command("--dataset", write_rows("a.csv", verdicts(70)), "--max-tokens", 5, *BRIEF, "--out", "run")
    assert re.findall(r"(\d+) of \1 texts are cut at --max-tokens 5", capsys.readouterr().err) == ["50", "10", "10"]
    Path("new.txt").write_text("w1 w2 w3 w4 w5\nw1 w2 w3 w4 w5 w6\nw1")
    command("--load", "run", "--predict", "new.txt")
    assert capsys.readouterr().err == "skim: 1 of 3 texts are cut at --max-tokens 5\n"


def test_own_rows_are_treated_as_a_files_rows_with_a_files_defaults():
    rows = [(text, "abc".index(label)) for text, label in small_rows()] + [(None, 0), ("no label", float("nan"))]
    name = write_rows("rows.csv", rows[:-2])
    from_file, own = skim.run(Config(dataset=name, **SMALL)), skim.run(Config(**SMALL), iter(rows))
    for result in from_file, own:
        del result["seconds"], result["columns"], result["config"]["dataset"], result["config"]["out"]
    assert own == from_file and own["config"]["alpha"] == 0.03


def test_own_rows_keep_a_setting_that_the_caller_chose_even_if_it_is_the_toys():
    changed = Config()
    changed.alpha = 0.2
    for config in Config(alpha=0.2), replace(Config(), alpha=0.2), changed:
        settled = skim.Experiment(replace(config, seed=1), small_rows()).config
        assert (settled.alpha, settled.train_size, settled.epochs) == (0.2, "all", None)

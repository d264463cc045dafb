"""The splits share no text, and any start of one is a fair sample."""

import random
from collections import Counter

import pytest
from sample_files import rows_by_label, scored_on, why, write_rows

import skim
from skim import Config, SkimError
from skim_extras.reading import rows_to_test, training_splits


def split(rows, **settings):
    return training_splits(Config(**settings), rows)[0]


def ordered(rows):
    """The order in which a test file's rows are taken."""
    config = Config(load="run", test_file=write_rows("test.csv", rows))
    return rows_to_test(config, sorted({label for _, label in rows}), {}, {0})[0]


def test_a_files_split_is_stratified_and_keeps_repeats_together(capsys):
    rows = [[f"good {n}", "Pos" if n else "POS"] for n in range(70)] + [[f"bad {n}", "neg"] for n in range(14)]
    cells = rows + [[text.upper(), label] for text, label in rows] + [["", "neg"], ["lost", ""]]
    splits = split(cells)
    texts = [{text.lower() for text, _ in part} for part in splits.values()]
    assert sum(map(len, texts)) == len(set.union(*texts))
    counts = [[[label for _, label in part].count(name) for name in ("Pos", "neg")] for part in splits.values()]
    assert counts == [[100, 20], [20, 4], [20, 4]]
    assert "skipped 2 rows" in capsys.readouterr().err


def test_a_files_split_and_its_order_never_change():
    splits = split(rows_by_label(a=14, b=7))
    assert [text for text, _ in splits["validation"]] == ["a 13", "b 1", "a 9"]
    assert [text for text, _ in splits["test"]] == ["a 5", "b 2", "a 12"]


def test_a_label_that_occurs_only_on_a_repeated_text_is_kept():
    rows = [(f"text {n}", str(n % 2)) for n in range(28)] + [(f"text {n}", f"odd {n}") for n in range(28)]
    assert len({label for part in split(rows).values() for _, label in part}) == 30


def test_too_few_different_texts_are_refused():
    for rows in rows_by_label(a=5, b=4), rows_by_label(a=50, b=6) * 3:
        with pytest.raises(SkimError, match="too few"):
            split(rows)


def test_the_fair_order_keeps_every_row_and_does_not_depend_on_the_files():
    rows = rows_by_label(a=30, b=30, c=5) + [("A 1", "a"), ("a 1", "b"), ("a 1", "a")]
    assert sorted(ordered(rows)) == sorted(rows)
    assert ordered(rows) == ordered(rows[::-1]) == ordered(random.Random(0).sample(rows, len(rows)))


@pytest.mark.parametrize("sizes", [dict(a=35, b=35), dict(a=190, b=10), dict(a=100, b=50, c=50, d=7, e=1)])
def test_every_start_of_the_fair_order_has_the_labels_in_proportion(sizes):
    rows = ordered(rows_by_label(**sizes))
    for length in range(len(rows)):
        counts = Counter(label for _, label in rows[:length])
        assert all(abs(counts[label] - length * size / len(rows)) < 1.5 for label, size in sizes.items())


def test_labels_of_one_row_each_get_their_share_of_a_sample():
    rows = ordered(rows_by_label(common=100, **{f"rare{n}": 1 for n in range(100)}))
    assert sum(label == "common" for _, label in rows[:40]) == 20


def test_a_sample_comes_from_all_over_a_label_and_is_not_filled_by_one_texts_repeats():
    numbers = [int(text.split()[1]) for text, _ in ordered(rows_by_label(a=1000))[:100]]
    assert 400 < sum(numbers) / 100 < 600
    rows = ordered(rows_by_label(a=500) + [("same", "a")] * 500)
    for start in range(0, 1000, 100):
        assert 30 < rows[start : start + 100].count(("same", "a")) < 70


def test_texts_seen_in_training_are_left_out_of_a_test_and_counted(capsys):
    rows = rows_by_label(a=5)
    name = write_rows("test.csv", rows)
    digests = [skim.digest(text) for text, _ in rows]
    assert scored_on(name, ["a"]) == rows and not capsys.readouterr().err
    assert scored_on(name, ["a"], trained_on=set(digests[:3])) == rows[3:]
    assert "test.csv: 3 of its 5 texts are also in training" in capsys.readouterr().err
    assert "every text of test.csv is also in training" in why(scored_on, name, ["a"], trained_on=set(digests))


def test_a_run_with_no_record_of_its_texts_says_so(capsys):
    assert scored_on(write_rows("test.csv", [("a", "b")]), ["b"], trained_on=set()) == [("a", "b")]
    assert "doesn't record its training texts" in capsys.readouterr().err


def test_the_texts_left_over_for_fine_tuning_repeat_none_of_the_agents():
    rows = rows_by_label(a=14, b=14) * 2
    train = split(rows, extractor="distilbert", finetune=True, finetune_size="all", train_size=8)["train"]
    assert train[8:] and not set(train[:8]) & set(train[8:])


def test_the_most_repeated_texts_are_for_training_and_the_splits_keep_their_sevenths():
    shops = [(f"shop {n}", "ab"[n % 2]) for n in range(20)]
    others = [(f"payment {n}", "ab"[n % 2]) for n in range(8)]
    splits = skim.load_data(skim.Config(), shops * 3 + others).splits
    assert sorted(splits["train"]) == sorted(shops * 3) and len(splits["validation"]) == len(splits["test"]) == 4

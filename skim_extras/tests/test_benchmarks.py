"""The toy, and IMDB and AG News from a copy on disk or from the hub."""

import hashlib
import re
from pathlib import Path

import pytest

import skim
from skim import Config
from skim_extras.tests.helpers import assert_disjoint, refusal


def test_a_benchmarks_splits_share_no_text_and_a_small_subset_starts_a_larger(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("hf").resolve())
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    for split, numbers in ("train", [*range(100), 5, 6]), ("test", range(90, 120)):  # with repeats and an overlap
        columns = {"text": [f"text {n}" for n in numbers], "label": [int(n >= 50) for n in numbers]}
        datasets.Dataset.from_dict(columns, features).to_parquet(f"data/imdb/{split}.parquet")
    splits, labels, available = skim.load_data(Config(dataset="imdb", data_dir="data"))
    assert_disjoint(splits)
    assert labels == ["neg", "pos"] and available == {"train": 72, "validation": 18, "test": 30}
    small = skim.load_data(Config(dataset="imdb", data_dir="data", train_size=20, seed=7))[0]["train"]
    assert small == splits["train"][:20] and {label for _, label in small} == {"neg", "pos"}


def test_a_benchmarks_subsets_depend_on_its_texts_and_not_on_their_order(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("hf").resolve())
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    rows = [{"text": f"text{n}{end}", "label": len(end)} for n in range(60) for end in ("", "!")]  # each has a repeat
    for folder, step in ("forwards", 1), ("backwards", -1):
        for split, part in ("train", rows[:80]), ("test", rows[80:]):
            datasets.Dataset.from_list(part[::step], features).to_parquet(f"{folder}/imdb/{split}.parquet")
    one, other = (skim.load_data(Config(dataset="imdb", data_dir=folder))[0] for folder in ("forwards", "backwards"))
    by_hash = sorted((f"text{n}" for n in range(40)), key=lambda text: hashlib.sha256(text.encode()).digest())
    assert one == other and [text for text, _ in one["validation"] + one["train"]] == by_hash


def test_an_unreachable_hub_names_the_remedies(capsys, monkeypatch):
    def unreachable(name):
        raise ConnectionError(f"Couldn't reach {name}")

    monkeypatch.setattr("datasets.load_dataset", unreachable)
    assert re.search("fancyzhx/ag_news.*--data-dir.*toy", refusal(capsys, "--dataset", "agnews"))


@pytest.mark.parametrize("slip", ["no folder", "no test split", "no labels"])
def test_a_copy_that_will_not_load_is_named_with_the_remedies(slip, capsys, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("hf").resolve())
    rows = datasets.Dataset.from_dict({"text": ["a", "b"], "label": ["neg", "pos"]}).class_encode_column("label")
    if slip == "no test split":
        rows.to_parquet("data/imdb/train.parquet")
    if slip == "no labels":
        for split in "train", "test":
            rows.remove_columns("label").to_parquet(f"data/imdb/{split}.parquet")
    assert re.search("can't load data .*--data-dir.*toy", refusal(capsys, "--dataset", "imdb", "--data-dir", "data"))


def test_the_toys_splits_share_no_text_and_its_clue_is_true():
    assert_disjoint(skim.load_data(Config())[0])
    for text, animal in skim.toy(50, chunks=8):
        words = re.findall(r"\w+", text)
        chunk = 1 + ["kitchen", "cellar", "attic"].index(words[4])
        assert len(words) == 160 and words.count(animal) == 1 and words.index(animal) // 20 == chunk

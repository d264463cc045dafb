"""A saved run gives the answers that it gave, or is refused with the cause."""

import hashlib
import json
import os
import re
import shutil
from fractions import Fraction
from pathlib import Path

import pytest
import torch

import skim
from skim import Config, SkimError
from skim_extras.saved.saving import FORMAT
from skim_extras.studies import experiment
from skim_extras.tests.helpers import (
    QUICK,
    SAVED_RUN,
    SAVED_RUNS,
    SMALL,
    WORDS,
    EvenChunks,
    command,
    make_agent,
    small_rows,
    spy,
    write_rows,
)

pytestmark = pytest.mark.usefixtures("few_validation_texts")


@pytest.mark.parametrize("extractor, flags", [
    ("cnn", ["--moves", "any"]), ("roberta", ["--reward", "r2", "--memory", "none"]), ("distilbert", ["--finetune"]),
])  # fmt: skip
def test_a_loaded_agent_answers_as_it_did_before_it_was_saved(encoders, extractor, flags, monkeypatch):
    saves, texts = spy(monkeypatch, experiment, "save"), [text for text, _ in skim.toy(5, seed=9)]
    name = extractor if extractor == "cnn" else os.path.relpath(encoders[extractor])
    command("--extractor", name, "--out", "run", *QUICK, *flags)
    weights = torch.load("run/model.pt", weights_only=True)["weights"]
    assert any(".encoder." in key for key in weights) == ("--finetune" in flags)
    monkeypatch.chdir("run")
    (trained, _), _ = saves[0]
    trained.extractor.cache = None  # its vectors were rounded in other batches
    assert skim.load(".", "cpu").predict(texts) == trained.predict(texts)


def test_settings_given_as_paths_or_other_numbers_can_be_saved_and_loaded():
    skim.save(make_agent(out=Path("x"), alpha=Fraction(1, 4), train_size=torch.tensor(9)), "new/folder")
    config = skim.load("new/folder").config
    assert (config.out, config.alpha, config.train_size) == ("x", 0.25, 9)


@pytest.mark.parametrize("extractor", ["distilbert", "roberta"])
def test_a_fine_tuned_run_loads_without_the_folder_that_its_encoder_came_from(encoders, extractor):
    agent, texts = (
        make_agent(extractor=shutil.copytree(encoders[extractor], "model"), finetune=True),
        ["W1 [PAD] <s> é"],
    )
    torch.nn.init.normal_(next(agent.extractor.encoder.parameters()))
    agent.extractor.freeze()
    skim.save(agent, "run")
    shutil.rmtree("model")
    skim.save(skim.load("run"), "again")
    assert skim.load("again").explain(texts[0]) == agent.explain(texts[0])


def test_every_path_expands_a_tilde(encoders, monkeypatch):
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(Path("me").resolve()))
    monkeypatch.setenv("SKIM_CACHE_DIR", "~/cache")
    shutil.copytree(encoders["distilbert"], "me/model")
    write_rows("me/rows.csv", small_rows())
    write_rows("me/new.csv", small_rows(9, seed=1))
    skim.run(Config(dataset="~/rows.csv", test_file="~/new.csv", extractor="~/model", out="~/runs/x", **SMALL))
    skim.save(skim.load("~/runs/x", extractor="~/model"), "~/runs/y")
    assert os.listdir() == ["me"] and sorted(os.listdir("me/runs")) == ["x", "y"] and os.listdir("me/cache")


def test_a_missing_damaged_or_newer_run_is_refused():
    whole = (SAVED_RUN / "model.pt").read_bytes()
    middle = len(whole) // 2
    with pytest.raises(SkimError, match="No such file"):
        skim.load(".")
    for damaged in b"", whole[:middle], whole[:middle] + bytes(8) + whole[middle + 8 :]:
        Path("model.pt").write_bytes(damaged)
        with pytest.raises(SkimError, match="damaged"):
            skim.load(".")
    torch.save({"format": FORMAT + 1}, "model.pt")
    with pytest.raises(SkimError, match="newer"):
        skim.load(".")


@pytest.mark.parametrize(
    "content", [[1], {"format": "3"}, {"weight": torch.zeros(1)}, dict(format=3, config={}, labels=[], weights={})]
)
def test_another_programs_model_is_refused(content):
    torch.save(content, "model.pt")
    with pytest.raises(SkimError, match="not a run's folder"):
        skim.load(".")


def test_a_run_is_refused_if_its_encoder_has_changed(encoders):
    agent = make_agent(extractor=shutil.copytree(encoders["distilbert"], "model"))
    skim.save(agent, ".")
    torch.nn.init.zeros_(next(agent.extractor.encoder.parameters()))
    agent.extractor.encoder.save_pretrained("model")
    with pytest.raises(SkimError, match="has changed"):
        skim.load(".")


def keep_capitals(content):  # which of its two files decides this depends on the version of transformers
    if "normalizer" in content:
        content["normalizer"]["lowercase"] = False
    else:
        content["do_lower_case"] = False


def swap_two_words(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["w1"], vocabulary["w2"] = vocabulary["w2"], vocabulary["w1"]


@pytest.mark.parametrize("file, change, cause", [
    ("config.json", lambda settings: settings.update(activation="relu"), "activation"),
    ("config.json", lambda settings: settings.update(n_heads=4), "n_heads"),
    ("tokenizer.json", swap_two_words, "tokenizer"),
    ("tokenizer*.json", keep_capitals, "tokenizer"),
    ("config.json", lambda settings: settings.update(dropout=0.3, transformers_version="5.0.0", note="new"), None),
])  # fmt: skip
def test_a_change_of_tokenizer_or_config_is_refused_if_it_decides_a_vector(encoders, file, change, cause):
    agent = make_agent(extractor=shutil.copytree(encoders["distilbert"], "model"))
    skim.save(agent, "run")
    for path in Path("model").glob(file):
        change(content := json.loads(path.read_text("utf-8")))
        path.write_text(json.dumps(content))
    if cause:
        with pytest.raises(SkimError, match=f"has changed .* in its {cause}"):
            skim.load("run")
    else:
        assert skim.load("run").predict(["W1 w2"]) == agent.predict(["W1 w2"])


class Letters(torch.nn.Module):
    width = 8

    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.EmbeddingBag(256, 8, padding_idx=0)  # named as a frozen encoder is, which isn't saved

    def tokenize(self, text):
        return list(text.encode()), list(range(len(text)))

    def forward(self, tokens, lengths):
        return self.encoder(tokens)

    def flops(self, lengths):
        return lengths


class Forgetful(skim.Memory):
    def forward(self, vectors, past):
        return super().forward(vectors, None)


def test_an_agent_with_custom_parts_loads_when_given_them_and_else_names_the_missing_one(monkeypatch):
    saved, texts = spy(monkeypatch, experiment, "save"), [text for text, _ in small_rows(9)]
    result = skim.run(Config(**SMALL, max_tokens=20, out="run"), small_rows(), extractor=Letters(), memory=Forgetful(8))
    assert result["custom"] == {"extractor": "Letters", "memory": "Forgetful"}
    assert skim.load("run", extractor=Letters(), memory=Forgetful(8)).predict(texts) == saved[0][0][0].predict(texts)
    with pytest.raises(SkimError, match="extractor=Letters"):
        skim.load("run", memory=Forgetful(8))
    with pytest.raises(SkimError, match="memory=Forgetful"):
        skim.load("run", extractor=Letters())


def test_a_run_with_an_environment_of_ones_own_loads_only_with_it(monkeypatch):
    saved, texts = spy(monkeypatch, experiment, "save"), [text for text, _ in small_rows(9)]
    skim.run(Config(**SMALL, out="run"), small_rows(), environment=EvenChunks)
    assert skim.load("run", environment=EvenChunks).predict(texts) == saved[0][0][0].predict(texts)
    with pytest.raises(SkimError, match=r"environment=EvenChunks\)"):
        skim.load("run")


def test_an_encoder_of_ones_own_is_saved_with_its_fine_tuning_or_is_not_fine_tuned(encoders, monkeypatch):
    class Mine(skim.Pretrained):
        pass

    config = Config(**SMALL, extractor=encoders["distilbert"], finetune=True, precision="float32", out="run")
    saved = spy(monkeypatch, experiment, "save")
    skim.run(config, small_rows(70), extractor=Mine(config))
    assert skim.load("run", extractor=Mine(config)).explain("w1 w2") == saved[0][0][0].explain("w1 w2")
    with pytest.raises(SkimError, match="give the run that Config too"):
        skim.run(Config(**SMALL), small_rows(70), extractor=Mine(config))


# ---- A saved run knows its words by their hashes -----------------------------------------------------------------


def hash_of(word):
    return int(hashlib.sha256(word.encode()).hexdigest()[:14], 16)


@pytest.mark.parametrize("folder", [None, SAVED_RUN, SAVED_RUNS / "format-4"], ids=["new", "format 1", "format 4"])
def test_a_file_holds_no_word_and_its_rows_are_in_the_order_of_their_hashes_however_often_it_is_saved(folder):
    agent = skim.load(folder) if folder else skim.build_agent([skim.toy(1)[0][0]] * 2, ["a", "b"], Config())
    rows, table = dict(agent.extractor.ids), agent.extractor.embedding.weight.detach().clone()
    words = sorted(rows, key=hash_of)
    assert {"kitchen", "cellar", "animal", "search"} <= set(words)
    for _ in range(2):
        skim.save(agent, "run")
        saved = torch.load("run/model.pt")
        assert saved["vocabulary"] == list(map(hash_of, words))
        assert torch.equal(saved["weights"]["extractor.embedding.weight"], table[[0, *map(rows.get, words)]])
        assert not re.search(b"kitchen|cellar|animal|search", Path("run/model.pt").read_bytes())
        agent = skim.load("run")
        assert agent.extractor.tokenize("Kitchen zebra")[0] == [1 + words.index("kitchen"), 0]


class OwnCNN(skim.CNN):
    pass


@pytest.mark.parametrize("kind", [skim.CNN, OwnCNN])
@pytest.mark.parametrize("trained_as", [skim.CNN, OwnCNN])
def test_a_run_gives_its_answers_with_a_cnn_that_is_built_from_its_words_also_when_saved_again(trained_as, kind):
    agent, texts = skim.build_agent([], ["a", "b"], Config(), trained_as(WORDS)), ["w1 w2", "w29 zebra w7", "w13"]
    expected = agent.predict(texts)
    for _ in range(2):
        skim.save(agent, "run")
        agent = skim.load("run", extractor=kind(WORDS))
        assert agent.predict(texts) == expected and len({line["confidence"] for line in expected}) == 3

"""A saved run gives the answers that it gave, or is refused with the cause."""

import json
import os
import re
import shutil
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from running import HERE, QUICK, SAVED_RUN, SAVED_RUNS, answers, command, refusal, write_rows

import skim
from skim import Config, SkimError
from skim_extras.saved import earlier
from test_skim import SMALL, EvenChunks, make_agent, small_rows, spy


@pytest.mark.parametrize("extractor, flags", [
    ("cnn", ["--moves", "any"]), ("roberta", ["--reward", "r2", "--memory", "none"]), ("distilbert", ["--finetune"]),
])  # fmt: skip
def test_a_loaded_agent_answers_as_it_did_before_it_was_saved(encoders, extractor, flags, monkeypatch):
    trained, save, texts = [], skim.save, [text for text, _ in skim.toy(5, seed=9)]
    monkeypatch.setattr(skim, "save", lambda agent, folder: (trained.append(agent), save(agent, folder)))
    name = extractor if extractor == "cnn" else os.path.relpath(encoders[extractor])
    command("--extractor", name, "--out", "run", *QUICK, *flags)
    weights = torch.load("run/model.pt", weights_only=True)["weights"]
    assert any(".encoder." in key for key in weights) == ("--finetune" in flags)
    monkeypatch.chdir("run")
    trained[0].extractor.cache = None  # its vectors were rounded in other batches
    assert skim.load(".", "cpu").predict(texts) == trained[0].predict(texts)


def test_settings_given_as_paths_or_other_numbers_can_be_saved_and_loaded():
    skim.save(make_agent(out=Path("x"), alpha=Fraction(1, 4), train_size=torch.tensor(9)), "new/folder")
    config = skim.load("new/folder").config
    assert (config.out, config.alpha, config.train_size) == ("x", 0.25, 9)


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_run_saved_in_each_format_still_gives_its_answers(number, is_saved_again):
    """The run of format 2 holds a tiny fine-tuned encoder, whose own folder is gone. That of 3 moves freely."""
    folder = SAVED_RUNS / f"format-{number}" if number < 4 else HERE / "docs" / "toy-run"  # the tutorial's
    assert torch.load(folder / "model.pt")["format"] == number
    expected = [json.loads(line) for line in (folder / "answers.jsonl").read_text("utf-8").splitlines()]
    if is_saved_again:
        skim.save(skim.load(folder), folder := "again")
    found = skim.load(folder).predict(line["text"] for line in expected)
    assert found == [line | {"confidence": pytest.approx(line["confidence"], abs=1e-3)} for line in expected]


def test_a_run_of_format_3_remembers_its_columns_and_its_training_texts(capsys):
    folder = SAVED_RUNS / "format-3"
    seen, new = (json.loads(line)["text"] for line in (folder / "answers.jsonl").read_text("utf-8").splitlines()[:2])
    write_rows("a.csv", [("w1", "a", seen, "b"), ("w1", "a", new, "b")], ["text", "label", "summary", "mood"])
    assert [line["text"] for line in answers(capsys, "--load", folder, "--predict", "a.csv")] == [seen, new]
    command("--load", folder, "--test-file", "a.csv")
    assert "Left out   1 test" in capsys.readouterr().out


def earlier_agent(**settings):
    """An untrained agent with the network of formats 1 to 3."""
    new = make_agent(**settings)
    agent = earlier.Agent(new.extractor, new.memory, new.labels, new.config).eval()
    torch.nn.init.normal_(agent.next_policy[-1].weight)
    return agent


def save_in_format(number, agent):
    """Writes model.pt with the keys and the weights' names of that format."""
    skim.save(agent, ".")
    saved = torch.load("model.pt") | {"format": number, "vocabulary": []}
    weights = {name.replace(".deep.", "."): value for name, value in saved["weights"].items()}
    saved["weights"] = {name: weights[name] for name in weights if not re.search("temperature|offsets", name)}
    torch.save({key: saved[key] for key in "format config labels weights vocabulary encoder".split()}, "model.pt")


def test_an_earlier_run_that_is_saved_again_no_longer_shows_the_order_of_its_words():
    skim.save(skim.load(SAVED_RUN), ".")
    before, after = (torch.load(folder / "model.pt")["vocabulary"] for folder in (SAVED_RUN, Path()))
    assert after == sorted(before) != before


def test_a_run_of_format_2_finds_its_frozen_encoder_and_the_column_that_its_flag_named(encoders, capsys):
    agent = earlier_agent(extractor=encoders["roberta"], text_column="summary", max_tokens=4)
    save_in_format(2, agent)
    write_rows("new.csv", [("w1", "w2 w3 w4")], ["text", "summary"])
    assert answers(capsys, "--load", ".", "--predict", "new.csv") == agent.predict(["w2 w3 w4"])


def test_a_run_keeps_the_tokeniser_that_it_was_trained_with_when_it_is_saved_again():
    skim.save(skim.load(SAVED_RUN), "old")
    skim.save(make_agent(), "new")
    counts = [len(skim.load(run).extractor.tokenize("don’t 👍 काम")[0]) for run in (SAVED_RUN, "old", "new")]
    assert counts == [4, 4, 3]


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


@pytest.mark.parametrize("finetune", [False, True])
def test_a_run_of_format_1_finds_its_moved_encoder_where_it_is_told_to(encoders, finetune, capsys):
    agent = earlier_agent(extractor=shutil.copytree(encoders["distilbert"], "model"), finetune=finetune)
    agent.extractor.freeze()
    save_in_format(1, agent)
    shutil.move("model", "moved")
    Path("new.txt").write_text("w1 w2 w3")
    flags = "--load", ".", "--predict", "new.txt"
    assert "--extractor gives its new place" in refusal(capsys, *flags)
    command(*flags, "--extractor", "moved")
    assert [json.loads(capsys.readouterr().out)] == agent.predict(["w1 w2 w3"])
    assert re.search("has changed|doesn't fit", refusal(capsys, *flags, "--extractor", encoders["roberta"]))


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
    torch.save({"format": skim.FORMAT + 1}, "model.pt")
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
    saved, texts = spy(monkeypatch, "save"), [text for text, _ in small_rows(9)]
    result = skim.run(Config(**SMALL, max_tokens=20, out="run"), small_rows(), extractor=Letters(), memory=Forgetful(8))
    assert result["custom"] == {"extractor": "Letters", "memory": "Forgetful"}
    assert skim.load("run", extractor=Letters(), memory=Forgetful(8)).predict(texts) == saved[0][0][0].predict(texts)
    with pytest.raises(SkimError, match="extractor=Letters"):
        skim.load("run", memory=Forgetful(8))
    with pytest.raises(SkimError, match="memory=Forgetful"):
        skim.load("run", extractor=Letters())


def test_a_run_with_an_environment_of_ones_own_loads_only_with_it(monkeypatch):
    saved, texts = spy(monkeypatch, "save"), [text for text, _ in small_rows(9)]
    skim.run(Config(**SMALL, out="run"), small_rows(), environment=EvenChunks)
    assert skim.load("run", environment=EvenChunks).predict(texts) == saved[0][0][0].predict(texts)
    with pytest.raises(SkimError, match=r"environment=EvenChunks\)"):
        skim.load("run")


def test_an_encoder_of_ones_own_is_saved_with_its_fine_tuning_or_is_not_fine_tuned(encoders, monkeypatch):
    class Mine(skim.Pretrained):
        pass

    config = Config(**SMALL, extractor=encoders["distilbert"], finetune=True, precision="float32", out="run")
    saved = spy(monkeypatch, "save")
    skim.run(config, small_rows(70), extractor=Mine(config))
    assert skim.load("run", extractor=Mine(config)).explain("w1 w2") == saved[0][0][0].explain("w1 w2")
    with pytest.raises(SkimError, match="give the run that Config too"):
        skim.run(Config(**SMALL), small_rows(70), extractor=Mine(config))

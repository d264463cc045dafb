"""A run of any format keeps its tokens, its answers, and its knowledge of the texts that it was trained on."""

import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import skim
from skim_extras.saved import earlier
from skim_extras.tests.helpers import (
    HERE,
    SAVED_RUN,
    SAVED_RUNS,
    along,
    answers,
    command,
    make_agent,
    refusal,
    write_rows,
)

also_saved_again = pytest.mark.parametrize("is_saved_again", [False, True])


def folder_of(number, is_saved_again=False):
    """The run of format 2 holds a tiny fine-tuned encoder, whose own folder is gone. That of 3 moves freely."""
    folder = SAVED_RUNS / f"format-{number}" if number < 5 else HERE / "docs" / "toy-run"  # the tutorial's
    assert torch.load(folder / "model.pt")["format"] == number
    if is_saved_again:
        skim.save(skim.load(folder), folder := Path("again"))
    return folder


def recorded(number):
    return [json.loads(line) for line in (folder_of(number) / "answers.jsonl").read_text("utf-8").splitlines()]


def assert_answers_as_recorded(agent, number):
    expected = recorded(number)
    found = agent.predict(line["text"] for line in expected)
    assert found == [line | {"confidence": pytest.approx(line["confidence"], abs=1e-3)} for line in expected]


@also_saved_again
@pytest.mark.parametrize("number", [1, 2, 3, 4, 5])
def test_a_run_saved_in_each_format_still_gives_its_answers(number, is_saved_again):
    assert_answers_as_recorded(skim.load(folder_of(number, is_saved_again)), number)


@pytest.mark.parametrize("number, log_probs, first_logits", [  # as the release of format 4 gave them
    (1, [-8.767, -0.089, -11.912], [-0.392, -0.126, -0.124]),
    (2, [-0.808, -0.798, -1.204], [-0.013, 0.041, -0.018]),
    (3, [-4.576, -0.023, 0.0], [0.241, -0.045, -4.002]),
    (4, [-10.007, -0.006, -7.196], [0.028, 0.027, 0.037]),
])  # fmt: skip
def test_an_earlier_run_has_the_policy_and_the_logits_that_it_had(number, log_probs, first_logits):
    """A run that is sure gives its answers even with the wrong memory, or with a prior."""
    agent = skim.load(folder_of(number))
    [example] = skim.to_examples(agent, [(recorded(number)[0]["text"], agent.labels[0])])
    episodes = skim.rollout(agent, [example.tokens], along([[0, 1, 2]]))
    assert episodes.log_probs[0].tolist() == pytest.approx(log_probs, abs=2e-3)
    assert episodes.logits[0, :, 0].tolist() == pytest.approx(first_logits, abs=2e-3)


@pytest.mark.parametrize("number", [1, 3, 4])
def test_an_earlier_run_can_be_sent_to_a_worker_process(number):
    assert_answers_as_recorded(pickle.loads(pickle.dumps(skim.load(folder_of(number)))), number)


@also_saved_again
@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_users_subclasses_of_skims_parts_build_on_those_of_the_runs_format(number, is_saved_again):
    class OwnCNN(skim.CNN):
        def forward(self, tokens, lengths):
            used.add("extractor")
            return super().forward(tokens, lengths)

    class OwnMemory(skim.Memory):
        def forward(self, vectors, past):
            used.add("memory")
            return super().forward(vectors, past)

    class OwnEnvironment(skim.Environment):
        def observe(self, step, rows, position):
            used.add("environment")
            return super().observe(step, rows, position)

    def parts():
        own = dict(memory=OwnMemory(plain.extractor.width, plain.config.memory), environment=OwnEnvironment)
        return own | (dict(extractor=OwnCNN(list(plain.extractor.ids))) if plain.config.extractor == "cnn" else {})

    used, plain = set(), skim.load(folder_of(number))
    agent = skim.load(folder_of(number), **parts())
    if is_saved_again:
        skim.save(agent, "again")
        agent = skim.load("again", **parts())
    assert_answers_as_recorded(agent, number)
    assert used == parts().keys()


@also_saved_again
@pytest.mark.parametrize("number, words", [
    (1, "don t क म c 1 5"), (4, "don't 👍 काम c 1 5"), (5, "don't 👍 काम :( c ++ - 1.5 %"),
], ids=["format 1", "format 4", "format 5"])  # fmt: skip
def test_a_run_keeps_the_tokens_that_it_was_trained_with(number, words, is_saved_again):
    cnn, text = skim.load(folder_of(number, is_saved_again)).extractor, "Don’t 👍 काम :( C++ -1.5%"
    assert cnn.split(text)[0] == words.split() and len(cnn.tokenize(text)[0]) == len(words.split())


@also_saved_again
@pytest.mark.parametrize("number, left_out", [(2, 2), (3, 2), (4, 2), (5, 1)])
def test_a_run_knows_its_training_texts_as_it_did_when_a_sign_made_no_difference(
    number, left_out, is_saved_again, capsys
):
    [(text, label)] = [(recorded(3)[0]["text"], "b")] if number == 3 else skim.toy(1)
    rows = [(text.upper(), label), (f"{text} :(", label), (f"{text} w1", label)]
    write_rows("a.csv", rows, ["summary", "mood"] if number == 3 else ["text", "label"])
    command("--load", folder_of(number, is_saved_again), "--test-file", "a.csv")
    assert f"Left out   {left_out} test" in capsys.readouterr().out


@also_saved_again
def test_a_run_of_format_1_says_that_it_does_not_know_its_training_texts(is_saved_again, capsys):
    command("--load", folder_of(1, is_saved_again), "--test-file", write_rows("a.csv", skim.toy(8)))
    out, err = capsys.readouterr()
    assert "on 8 texts" in out and "doesn't record its training texts" in err


def test_a_run_of_format_4_keeps_the_lift_of_its_rare_label_also_when_saved_again():
    def logits(folder):
        return skim.follow(skim.load(folder), [torch.zeros(20, dtype=int)], [[0]]).logits[0, 0]

    saved, lift = torch.load(folder_of(4) / "model.pt"), torch.tensor([0, 0, 0, 1.5])
    saved["weights"]["classifier_policy.offsets"] = lift
    torch.save(saved, "model.pt")
    skim.save(skim.load("."), "again")
    expected = logits(folder_of(4)) + lift / saved["weights"]["classifier_policy.temperature"]
    assert_close([logits("."), logits("again")], [expected] * 2)


def test_a_run_of_format_3_remembers_its_columns_and_its_training_texts(capsys):
    folder = SAVED_RUNS / "format-3"
    seen, new = (json.loads(line)["text"] for line in (folder / "answers.jsonl").read_text("utf-8").splitlines()[:2])
    write_rows("a.csv", [("w1", "a", seen, "b"), ("w1", "a", new, "b")], ["text", "label", "summary", "mood"])
    assert [line["text"] for line in answers(capsys, "--load", folder, "--predict", "a.csv")] == [seen, new]
    command("--load", folder, "--test-file", "a.csv")
    assert "Left out   1 test" in capsys.readouterr().out


def earlier_agent(**settings):
    """An untrained agent with the network of formats 1 to 3."""
    agent = earlier.make_earlier(make_agent(**settings), network=1, tokeniser=2).eval()
    torch.nn.init.normal_(agent.next_policy[-1].weight)
    return agent


def save_in_format(number, agent):
    """Writes model.pt with the keys and the weights' names of that format."""
    skim.save(agent, ".")
    saved = torch.load("model.pt") | {"format": number, "vocabulary": []}
    weights = {name.replace(".deep.", "."): value for name, value in saved["weights"].items()}
    saved["weights"] = {name: weights[name] for name in weights if "temperature" not in name}
    torch.save({key: saved[key] for key in "format config labels weights vocabulary encoder".split()}, "model.pt")


def test_a_run_of_format_2_finds_its_frozen_encoder_and_the_column_that_its_flag_named(encoders, capsys):
    agent = earlier_agent(extractor=encoders["roberta"], text_column="summary", max_tokens=4)
    save_in_format(2, agent)
    write_rows("new.csv", [("w1", "w2 w3 w4")], ["text", "summary"])
    assert answers(capsys, "--load", ".", "--predict", "new.csv") == agent.predict(["w2 w3 w4"])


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


def test_a_cnn_of_format_2_has_the_network_of_format_1_and_the_tokens_of_format_4():
    torch.save(torch.load(SAVED_RUN / "model.pt") | {"format": 2}, "model.pt")
    agent, [first, *_] = skim.load("."), recorded(1)
    assert agent.predict([first["text"]]) == skim.load(SAVED_RUN).predict([first["text"]])
    assert agent.extractor.split("Don’t 👍 :( 1.5")[0] == ["don't", "👍", "1", "5"]

"""A rare label is found, and the confidence of an answer is still the chance that it is right."""

import random
from statistics import fmean

import pytest
import torch

import skim
from skim import Config
from skim_extras.studies import rare
from skim_extras.studies.outcomes import read_whole
from skim_extras.tests.helpers import SMALL, WORDS, rows_with_clues, spy


def test_a_label_with_a_ninth_of_an_even_share_is_repeated_three_times_in_training_and_validation():
    examples = [skim.Example("", torch.tensor([n]), int(n < 10)) for n in range(180)]
    stage = rare.with_rare_repeated({"train": examples, "validation": examples[8:20]})
    assert [example.label for example in stage["train"]] == [1] * 30 + [0] * 170
    assert [example.label for example in stage["validation"]] == [1] * 6 + [0] * 10


def test_a_run_repeats_a_rare_label_in_both_stages_and_never_in_the_test(monkeypatch):
    fits = spy(monkeypatch, skim, "fit")
    result = skim.run(Config(**SMALL), rows_with_clues([119, 7], 2, 9))
    for (_, data, *_), _ in fits:
        assert sorted(example.label for example in data["train"]) == [0] * 85 + [1] * 5 * 3
    assert len(fits) == 2 and result["majority"] == 17 / 18


def test_an_answer_leans_towards_a_rare_label_and_its_confidence_does_not_even_when_saved_again():
    agent = skim.Experiment(Config(), rows_with_clues([119, 7], 2, 9)).untrained  # label 1 has three copies
    for weights in agent.classifier_policy.parameters():
        weights.data.zero_()
    agent.classifier_policy.direct.bias.data = torch.tensor([1.0, 2]).log()  # 2 to 1 among the copies is 2 to 3
    skim.save(agent, "run")
    skim.save(skim.load("run"), "again")
    for network in agent, skim.load("again"):
        [answer], [step] = network.predict(["n1"]), network.explain("n1")
        assert (answer["label"], answer["confidence"], step["confidence"]) == ("1", 0.4, 0.4)


@pytest.mark.slow
def test_a_label_of_two_texts_in_a_hundred_is_found():
    experiment = skim.Experiment(Config(), rows_with_clues([1470, 30], 4, 300))
    experiment.train_reader()
    test = skim.to_examples(experiment.reader, rows_with_clues([490, 100], 4, 300, seed=1))
    recalls = skim.score(read_whole(experiment.reader, test), test, ["common", "rare"])["recalls"]
    assert recalls["common"] > 0.98 and recalls["rare"] > 0.2


@pytest.mark.slow
def test_at_98_to_2_the_confidence_of_each_label_is_within_ten_points_of_its_chance_of_being_right():
    rng = random.Random(0)

    def rows(thousands):  # of 35 texts with the sign, 20 have the rare label
        kinds = [("sign", "rare")] * 20 + [("sign", "common")] * 15 + [("plain", "common")] * 965
        return [(" ".join([word, *rng.choices(WORDS, k=5), word]), label) for word, label in kinds * thousands]

    experiment = skim.Experiment(Config(reader_epochs=3), rows(3))
    experiment.data["validation"] = skim.to_examples(experiment.untrained, rows(1))  # in just those proportions
    experiment.train_reader()
    texts, labels = zip(*rows(2))
    answers = experiment.reader.predict(texts)
    for name in "common", "rare":
        given = [
            (answer["confidence"], label == name) for answer, label in zip(answers, labels) if answer["label"] == name
        ]
        confidence, right = map(fmean, zip(*given))
        assert len(given) >= 50 and confidence == pytest.approx(right, abs=0.1)

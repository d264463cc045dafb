"""The figures of a test, and the rules that the agent is compared with."""

import functools
import itertools
import math
import random
from statistics import fmean

import pytest
import torch

import skim
from skim import Config
from skim_extras.studies import rules
from skim_extras.tests.helpers import SMALL, make_agent, outcome, random_texts, small_rows, thought


@pytest.mark.parametrize("reward", ["r1", "r2"])
@pytest.mark.parametrize("gamma", [1.0, 0.8])
def test_the_return_that_is_reported_is_the_one_that_is_trained_for(reward, gamma):
    agent = make_agent(reward=reward, gamma=gamma)
    agent.stop_policy[-1].bias.data[0] = 3.0  # so that episodes last
    examples = skim.to_examples(agent, small_rows(30))
    labels = torch.tensor([example.label for example in examples])
    _, returns, _ = skim.agent_objective(agent, [example.tokens for example in examples], labels, 1.0)
    assert [one.returns[-1] for one in skim.evaluate(agent, examples)] == pytest.approx(returns.tolist(), abs=1e-4)


def test_the_rules_return_is_at_the_threshold_that_did_best_on_validation():
    validation = [outcome([0, 0], [0.6, 1], returns=[-3, -1]), outcome([0, 0], [0.8, 1], returns=[-1, -2])]
    test = [outcome([0, 0], [0.55, 1], returns=[0, -4]), outcome([0, 0], [0.9, 1], returns=[-2, 0])]
    agents = [outcome([0, 0], returns=[9, -1]), outcome([0], returns=[-2])]
    assert rules.compare_returns(agents, test, validation) == {"agent": -1.5, "confidence": -3}


def test_the_confidence_rule_reads_on_where_it_is_least_sure_until_its_chunks_or_flops_are_spent():
    unsure = outcome([0, 1, 1], [0.6, 0.99, 0.5], [10, 2, 10])
    misled = outcome([1, 0, 1], [0.7, 0.8, 0.9], [10, 10, 4])
    rule = functools.partial(skim.until_sure, [unsure, misled], [skim.Example("", None, 1)] * 2)
    assert [rule(chunks) for chunks in (1, 1.5, 2, 2.5, 3, 4)] == [0.5, 1, 0.5, 1, 1, 1]
    # Both first chunks cost 20. Then 2 more mend one answer, 10 more spoil the other, and 4 more mend it.
    assert [rule(flops=total / 2) for total in (20, 22, 24, 32, 36, 99)] == [0.5, 1, 1, 0.5, 1, 1]


@pytest.mark.parametrize("path, name", [
    ([0], "First-Chunk Focus"), (list(range(12)), "Full-Read Tendency"), ([0, 2, 4, 6, 8], "Skip-Twice Strategy"),
    ([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5], None),
])  # fmt: skip
def test_behaviours_get_the_thesiss_names(path, name):
    found = skim.behaviour([path] * 9 + [[0, 3]], [list(range(12))] * 10)
    assert found.pop("rereads") == (0 if name else 0.9)
    assert found == {"name": name, "paths": [{"path": path, "share": 0.9}, {"path": [0, 3], "share": 0.1}]}


def right_only_after(chunks, monkeypatch):
    """Gives the rules a reader that is right, and sure, once it has read the chunk that `chunks` has for that text."""

    def evaluate(reader, examples, paths):
        found = [
            [chunks[example.text] in path[: t + 1] for t in range(len(path))] for example, path in zip(examples, paths)
        ]
        return [
            outcome([*map(int, row)], [0.5 + hit / 2 for hit in row], [1] * len(row), path)
            for row, path in zip(found, paths)
        ]

    monkeypatch.setattr(rules, "evaluate", evaluate)
    return evaluate


def test_a_places_worth_is_the_accuracy_from_its_chunk_alone(monkeypatch):
    right_only_after({"first": 0, "seventh tenth": 26, "also": 13, "last": 39}, monkeypatch)
    counts = {"first": 40, "seventh tenth": 40, "also": 20, "last": 40}  # 0.65 of the way is chunk 26, or 13
    examples = [skim.Example(text, torch.zeros(4 * count), 1) for text, count in counts.items()]
    assert rules.worths_of_places(make_agent(), examples) == [0.25, 0, 0, 0, 0, 0, 0, 0.5, 0, 0, 0, 0.25]


@pytest.mark.parametrize("count, path", [
    (1, [0]), (2, [1, 0]), (5, [3, 4, 1, 0, 2]), (20, [14, 15, 19, 6, 7, 0, *range(1, 6), *range(8, 14), 16, 17, 18]),
])  # fmt: skip
def test_the_fitted_order_takes_the_best_places_first_and_equal_ones_in_order(count, path):
    first, tenths, last = 0.2, [0, 0, 0, 0.4, 0, 0, 0, 0.9, 0, 0], 0.6
    assert rules.best_first(count, [first, *tenths, last]) == path


@pytest.mark.parametrize("on_validation, accuracy", [(6, 1), (3, 0)])
def test_the_fitted_rule_ranks_places_on_validation_and_never_on_the_test(on_validation, accuracy, monkeypatch):
    evaluate = right_only_after({"test": 6, "validation": on_validation}, monkeypatch)
    test, validation = ([skim.Example(text, torch.zeros(40), 1)] for text in ("test", "validation"))
    agents, wholes = (evaluate(None, test, [path]) for path in ([0], list(range(10))))  # so each rule gets one read
    found = rules.accuracies_of_rules(make_agent(moves="any"), test, agents, wholes, validation)
    assert (found["fitted"], found["confidence"], found["backwards"]) == (accuracy, 0, 0)
    assert "fitted" not in rules.accuracies_of_rules(make_agent(), test, agents, wholes, validation)


def read_alone(agent, example, path):
    """The guess and the confidence after each chunk of a path."""
    chunks = [example.tokens.split(4)[i] for i in path]
    beliefs = [thought(agent, chunks[: t + 1])[1].exp() for t in range(len(path))]
    return [(belief.argmax().item(), belief.max().item()) for belief in beliefs]


@torch.no_grad()
def test_every_figure_of_the_test_is_the_one_worked_out_text_by_text():
    agent, reader = make_agent(moves="any"), make_agent(moves="any", seed=1)
    for network in agent, reader:  # so that the answer depends much on the path
        torch.nn.init.normal_(network.extractor.embedding.weight, std=3)
        logits = skim.follow(network, random_texts(*[12] * 50), [[0, 1, 2]] * 50).logits
        network.classifier_policy.direct.bias -= logits.mean((0, 1))
    agent.stop_policy.register_forward_hook(lambda module, inputs, logits: 3 * (983 * logits).sin())  # erratic
    test = skim.to_examples(reader, small_rows(120, seed=1))
    wholes = [list(range(math.ceil(len(example.tokens) / 4))) for example in test]
    for i in range(100):  # most labels are what the reader says after its second chunk
        test[i] = test[i]._replace(label=read_alone(reader, test[i], [0, 1])[-1][0])
    experiment = skim.Experiment(Config(**SMALL), small_rows())
    experiment.agent, experiment.reader, experiment.data = agent, reader, {"test": test, "validation": test[100:]}
    outcomes = skim.evaluate(agent, test)
    result = experiment.compare("test")
    paths, chance = [outcome.path for outcome in outcomes], random.Random(1)
    shuffles = [chance.sample(whole, len(whole)) for whole in wholes]
    labels, budget = [example.label for example in test], result["agent"]["flops"]

    def flops(paths, policies=(3,)):  # of the LSTM, the policies with so many outputs, and the convolution
        inputs = {3: 256, 2: 4, 6: 260}
        step = 2 * 4 * 128 * 256 + 2 * 256 * 3 + sum(2 * 64 * (inputs[n] + 128 + n) for n in policies)
        words = fmean(sum(len(e.tokens[4 * i : 4 * i + 4]) for i in path) for e, path in zip(test, paths))
        return fmean(map(len, paths)) * step + words * 2 * 5 * 100 * 128

    def accuracy(paths):
        return fmean(read_alone(reader, e, path)[-1][0] == e.label for e, path in zip(test, paths))

    def until_sure(orders):
        thoughts = [read_alone(reader, example, order) for example, order in zip(test, orders)]
        for sure in sorted(confidence for row in thoughts for _, confidence in row):
            stops = [next((t for t, (_, c) in enumerate(row) if c > sure), len(row) - 1) for row in thoughts]
            if flops([order[: t + 1] for order, t in zip(orders, stops)]) >= budget:
                return fmean(row[t][0] == label for row, t, label in zip(thoughts, stops, labels))

    def schedule(take):
        points = [[take(whole, min(k, len(whole))) for whole in wholes] for k in range(1, 7)]
        low, high = next(pair for pair in itertools.pairwise(points) if flops(pair[1]) >= budget)
        share = (budget - flops(low)) / (flops(high) - flops(low))
        return (1 - share) * accuracy(low) + share * accuracy(high)

    for name, network, read, policies in ("agent", agent, paths, (3, 2, 6)), ("whole", reader, wholes, (3,)):
        answers = [read_alone(network, example, path)[-1][0] for example, path in zip(test, read)]
        right = fmean(answer == label for answer, label in zip(answers, labels))
        expected = skim.metrics(answers, labels) | {"chunks": fmean(map(len, read))}
        expected["standard_error"] = (right * (1 - right) / len(test)) ** 0.5
        expected["flops"] = flops(read, policies) + (name == "agent") * 2 * 64 * (260 + 128 + 6)  # and the opening move
        measured = result[name].keys() - {"behaviour", "recalls", "return", "entropy"}
        assert {key: result[name][key] for key in measured} == pytest.approx(expected)
        assert 0.1 < right < 0.9
        if name == "agent":
            recalls = {"abc"[k]: fmean(a == k for a, label in zip(answers, labels) if label == k) for k in {*labels}}
            assert result["agent"]["recalls"] == pytest.approx(recalls)
    assert result["agent"]["return"] == pytest.approx(result["returns"]["agent"])
    by_rule = result["baselines"]
    assert len(set(by_rule.values())) == len(by_rule) == 7  # so that one rule can't pass for another
    assert by_rule["first"] == pytest.approx(schedule(lambda whole, k: whole[:k]))
    assert by_rule["spread"] == pytest.approx(schedule(lambda whole, k: [i * len(whole) // k for i in range(k)]))
    assert by_rule["replay"] == pytest.approx(accuracy(paths))
    # A threshold may pass the agent's FLOPs by a part of one text.
    assert by_rule["confidence"] == pytest.approx(until_sure(wholes), abs=1.01 / len(test))
    assert by_rule["shuffled"] == pytest.approx(until_sure(shuffles), abs=1.01 / len(test))
    assert by_rule["backwards"] == pytest.approx(until_sure([whole[::-1] for whole in wholes]), abs=1.01 / len(test))
    worths = rules.worths_of_places(reader, test[100:])
    fitted = [rules.best_first(len(whole), worths) for whole in wholes]
    assert by_rule["fitted"] == pytest.approx(until_sure(fitted), abs=1.01 / len(test))
    assert result["majority"] == max(map(labels.count, labels)) / len(test)
    commonest = result["agent"]["behaviour"]["paths"][0]
    assert commonest["share"] == paths.count(commonest["path"]) / len(test) == max(map(paths.count, paths)) / len(test)

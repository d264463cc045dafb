"""The glance: its bag, its costs, the rules beside it, and its command."""

import json
import math
import random
from collections import namedtuple

import glance
import pytest
import torch
from support.glancing import bag as bags
from support.glancing import command, rules
from support.glancing.bag import Bag, trained_bag
from torch.testing import assert_close

import skim
from skim_extras.tests.helpers import encoders, scratch, small_rows  # noqa: F401 (fixtures)


@pytest.fixture(autouse=True)
def small_bags(monkeypatch):
    monkeypatch.setattr(bags, "BUCKETS", 2**16)


def example(tokens, label):
    return skim.Example(str(tokens), torch.tensor(tokens, dtype=torch.long), label)


def test_a_bags_scores_by_hand():
    bag, text = Bag(2), torch.tensor([5, 6, 5])
    bag.salience[5], bag.salience[6] = 3.0, 4.0  # so the text's vector is (0.6, 0.8), and no pair counts
    bag.weights[5], bag.weights[6], bag.bias = torch.tensor([1.0, 0]), torch.tensor([0, 2.0]), torch.tensor([0.3, 0])
    assert_close(bag.chunk_scores(text, 2), torch.tensor([[0.3 + 0.2, 1.6], [0.3 + 0.1, 0]]))
    assert bag.chunk_scores(text[:0], 2).tolist() == [[0, 0]]


def test_a_bag_learns_what_only_the_order_of_two_tokens_tells():
    bag = Bag(2)
    bag.learn([example([9, 3, 4, 9], 0), example([9, 4, 3, 9], 1)] * 50)
    assert [bag.chunk_scores(torch.tensor(text), 9).argmax().item() for text in ([7, 3, 4], [7, 4, 3])] == [0, 1]


def test_the_agents_own_texts_are_scored_by_a_bag_that_never_saw_them():
    chance = random.Random(0)
    noise = [example(chance.sample(range(5000), 20), chance.randrange(2)) for _ in range(300)]
    bag = trained_bag([], noise + noise[:100], 2)  # with repeats, which mustn't fall into another fold

    def accuracy(scores):
        return sum(scores(one.tokens).sum(0).argmax().item() == one.label for one in noise) / len(noise)

    assert accuracy(bag.token_scores) > 0.95 and accuracy(lambda text: bag.chunk_scores(text, 4)) < 0.6


@pytest.fixture
def agent(encoders):  # noqa: F811
    """Its bag takes token 8 for label a, and token 9 for b."""
    config = skim.Config(extractor=encoders["distilbert"], chunk_size=4, alpha=0.5, device="cpu", precision="float32")
    bag = Bag(2)
    bag.salience[8:10], bag.weights[8:10] = 1.0, torch.tensor([[3.0, -3], [-1, 1]])
    return glance.Glancer(skim.Pretrained(config), bag, ["a", "b"], config).eval()


TEXT = example([10] * 4 + [9, 10, 10, 10] + [8, 10, 10, 10] + [10], 0)


def test_an_agent_that_stops_at_the_glance_never_calls_the_encoder_and_pays_for_the_bag(agent, monkeypatch):
    agent.stop_policy[-1].bias.data[1] = 9
    monkeypatch.setattr(agent.extractor, "encode", None)
    [outcome] = skim.evaluate(agent, [TEXT])
    assert outcome.confidences == pytest.approx([1 / (1 + math.exp(-4 / math.sqrt(2)))])
    assert outcome.flops == 2 * 13 * 14 + agent.step_flops
    [line] = agent.predict(["w1"])  # token 9
    assert line["chunks"] == [] == agent.explain("w1") and line["label"] == "b"


def test_after_the_glance_every_chunk_can_be_read_once_in_the_order_asked(agent):
    paths = [skim.evaluate(agent.led_by(order), [TEXT])[0].path[1:] for order in (rules.backwards, rules.most_telling)]
    assert paths == [[3, 2, 1, 0], [2, 1, 0, 3]] and agent.order is None


def test_the_reward_charges_alpha_for_a_full_chunk_and_the_glance_its_share(agent):
    _, returns, episodes = glance.reading_objective(agent.led_by(rules.backwards), [TEXT.tokens], torch.tensor([0]), 1)
    full, last = (agent.extractor.flops(torch.tensor(length)).item() for length in (4, 1))
    cost = 3 + (last + 2 * 13 * 14 + 5 * agent.step_flops) / full
    assert returns.item() == pytest.approx(-0.5 * cost + episodes.logits[0, -1].log_softmax(0)[0].item())


def test_a_blind_tally_takes_nothing_from_the_bag(agent):
    def confidences():
        return skim.evaluate(agent.led_by(rules.backwards), [TEXT])[0].confidences

    sighted = confidences()
    agent.memory.heeds_the_bag = False
    blind = confidences()
    agent.bag.weights *= -2
    assert confidences() == blind != sighted


Outcome = namedtuple("Outcome", "guesses confidences step_flops")


def test_the_cascade_spends_its_budget_on_the_texts_that_the_bag_is_least_sure_of():
    glances = [Outcome([1], [sure], [1]) for sure in (0.9, 0.6, 0.7)]  # all wrong
    wholes = [Outcome([1, 1, last], [0.5] * 3, [1, 10, 20]) for last in (0, 0, 1)]
    outcomes, examples = rules.cascade(glances, wholes), [example([], 0)] * 3
    assert [rules.at_flops(outcomes, examples, flops) for flops in (0.5, 1, 11, 21, 31)] == [
        None,
        0,
        1 / 3,
        1 / 3,
        2 / 3,
    ]


def test_a_rule_without_the_belief_must_read_a_chunk_and_pays_for_the_glance_only_if_it_uses_it():
    read = [Outcome([0, 1, 0], [0.9, 0.6, 0.7], [1, 10, 20])]
    assert rules.from_the_first_chunk(read, False) == [Outcome([1, 0], [0.6, 0.7], [10, 20])]
    assert rules.from_the_first_chunk(read, True)[0].step_flops == [11, 20]


def test_the_policies_learn_to_read_only_where_the_bag_is_unsure_and_there_the_telling_chunk(monkeypatch):
    class Eye(torch.nn.Module):
        """Sees the label in a token that the bag only finds striking."""

        width = 2

        def forward(self, tokens, lengths):
            return 3.0 * torch.stack([(tokens == 1).any(1), (tokens == 2).any(1)], 1)

        def flops(self, lengths):
            return 1_000_000 * lengths

    def text(chance):
        tokens, label, is_easy = [0] * 4, chance.randrange(2), chance.random() < 0.5
        tokens[chance.randrange(4)] = 1 + label + 2 * is_easy
        return example(tokens, label)

    bag, chance = Bag(2), random.Random(0)
    bag.salience[1:5], bag.weights[1:5] = 1.0, torch.tensor([[0.3, 0], [0.3, 0], [5, 0], [0, 5]])
    config = skim.Config(chunk_size=1, alpha=0.1, reader_epochs=4, epochs=12)
    data = {split: [text(chance) for _ in range(count)] for split, count in dict(train=640, validation=100).items()}
    agent = glance.Glancer(Eye(), bag, ["a", "b"], config)
    glance.train_tally(agent, data)
    glance.train_policies(agent, data)
    for one, outcome in zip(data["validation"], skim.evaluate(agent, data["validation"])):
        assert outcome.path[1:] == [one.tokens.argmax().item()] * (one.tokens.max().item() < 3)
        assert outcome.guesses[-1] == one.label


def test_a_text_that_is_cut_is_still_kept_out_of_its_folds_bag(encoders, monkeypatch, tmp_path):  # noqa: F811
    rows = "".join(f"{n} {text * 20},{label}\n" for n, (text, label) in enumerate(small_rows()))
    (tmp_path / "a.csv").write_text("Said,Kind\n" + rows)
    monkeypatch.setattr(glance, "trained_bag", lambda others, own, labels: (others, own))
    flags = dict(dataset="a.csv", text_column="Said", label_column="Kind", train_size=40, max_tokens=3, frozen=True)
    _, (others, own) = glance.prepare(command.config_of(flags | dict(extractor=encoders["distilbert"])))
    assert len(own) == 40 < len(others) and not {one.text for one in own} & {one.text for one in others}


def obey(*flags):
    command.main(glance.run, glance.load, list(map(str, flags)))


@pytest.mark.parametrize("how", [["--finetune-size", 20], ["--frozen"]])
def test_the_command_saves_a_run_that_loads_and_gives_the_same_answers(encoders, how, monkeypatch, capsys, tmp_path):  # noqa: F811
    monkeypatch.setitem(command.SETTINGS, "epochs", 1)
    monkeypatch.setitem(command.SETTINGS, "reader_epochs", 1)
    trained, save = [], glance.saving.save
    monkeypatch.setattr(glance.saving, "save", lambda agent, *rest: (trained.append(agent), save(agent, *rest)))
    (tmp_path / "a.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in small_rows()))
    flags = "--dataset", "a.csv", "--extractor", encoders["distilbert"], "--chunk-size", 4, "--train-size", 40
    obey(*flags, *how, "--out", "run")
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    _, _, available = skim.load_data(skim.Config(dataset="a.csv"))
    assert result["sizes"]["bag"] == available["train"] > 40
    assert f"{result['agent']['accuracy']:.1%}" in capsys.readouterr().out
    texts = [text for text, _ in small_rows(20, seed=5)] + ["", "\x1b[2J"]
    (tmp_path / "new.txt").write_text("\ufeff" + "\r\n".join(texts), "utf-8", newline="")
    obey("--load", "run", "--predict", "new.txt")
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == trained[0].predict(texts)
    with pytest.raises(skim.SkimError, match="OnlyAGlancesEncoder"):
        skim.load("run/encoder")
    (tmp_path / "run" / "result.json").unlink()  # as after a kill in the test
    with pytest.raises(SystemExit, match="2"):
        obey(*flags, *how, "--out", "run")
    assert "already holds a run" in capsys.readouterr().err


@pytest.mark.parametrize("flags, content, words", [
    (["--load", "run"], b"", "go together"),
    (["--load", "run", "--predict", "new.txt", "--alpha", 1], b"", "no other flag"),
    (["--load", "run", "--predict", "new.txt"], b"a", "missing, or damaged"),
    (["--load", "run", "--predict", "new.txt"], "é".encode("cp1252"), "isn't UTF-8"),
    (["--load", "run", "--predict", "new.txt"], "a".encode("utf-16-le"), "zero bytes"),
    (["--load", "run", "--predict", "new.CSV"], b"", "is a table"),
    (["--extractor", "cnn"], b"", "needs a pretrained"),
    (["--frozen", "--finetune-size", 5], b"", "doesn't apply"),
    (["--alpha", "x"], b"", "--alpha can't be"),
])  # fmt: skip
def test_a_mistake_gets_a_line_that_names_it(flags, content, words, capsys, tmp_path):
    (tmp_path / "new.txt").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        obey(*flags)
    assert words in capsys.readouterr().err

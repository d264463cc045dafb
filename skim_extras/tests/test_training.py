"""The one loop, its two stages, and what they learn."""

import itertools
import random
from statistics import fmean

import pytest
import torch
from torch.testing import assert_close

import skim
from skim import Config
from skim_extras.studies.outcomes import read_whole
from skim_extras.tests.helpers import SMALL, WORDS, make_agent, random_texts, rows_with_clues, small_rows, spy

# ---- The loop ----------------------------------------------------------------------------------------------------


def test_training_abridges_a_long_text_to_its_ends_and_a_new_sample_of_its_middle():
    config, text = Config(chunk_size=2), torch.arange(2001)
    [one], [other] = (next(skim.batches([skim.Example("", text, 0)], config))[0] for _ in range(2))
    assert len(one) == len(other) == 63 and not torch.equal(one, other) and (one.diff() > 0).all()
    assert one[:16].tolist() == list(range(16)) and one[-15:].tolist() == list(range(1986, 2001))
    assert (one[:62:2] + 1 == one[1::2]).all()  # whole chunks
    assert torch.equal(skim.abridged(text[:64], config), text[:64])


def fit_with_returns(agent, returns, epochs):
    """Trains on one text, where validation gives `returns` in turn. Gives the history, and a bias at each update
    and at each validation."""
    biases, examples = {True: [], False: []}, [skim.Example("", *random_texts(8), 0)]

    def objective(agent, texts, labels, elapsed):
        loss, _, episodes = skim.reader_objective(agent, texts, labels, elapsed)
        biases[agent.training].append(agent.classifier_policy.direct.bias.detach().clone())
        return loss, torch.full([len(texts)], 0.0 if agent.training else next(returns)), episodes

    data = {"train": examples, "validation": examples}
    history = skim.fit(agent, data, objective, {agent: 0.01}, epochs, "x", repeats=1)
    return history, biases[True], biases[False]


def test_what_is_validated_is_a_running_mean_of_the_weights():
    _, learned, validated = fit_with_returns(make_agent(), itertools.count(0.0), 3)
    mean = learned[0]
    for update, span in (1, 1.2), (2, 1.4):
        mean = mean + (learned[update] - mean) / span
        assert_close(validated[update], mean)


def test_training_keeps_the_trained_weights_with_the_best_validation_return():
    agent = make_agent()
    _, _, biases = fit_with_returns(agent, iter([9.0, 1.0, 3.0, 2.0]), 3)  # the first is of update 0
    assert [torch.equal(bias, agent.classifier_policy.direct.bias) for bias in biases] == [False, False, True, False]
    assert [point["update"] for point in agent.curve if point.get("kept")] == [2]


@pytest.mark.parametrize("rises, updates", [(3, 8), (12, 17)])
def test_with_no_epochs_given_training_ends_when_validation_stalls(rises, updates, monkeypatch):
    monkeypatch.setattr(skim, "PATIENCE", 5)
    creeping = (min(turn, rises) + turn / 10_000 for turn in itertools.count())  # by too little to count
    history, _, _ = fit_with_returns(make_agent(), creeping, None)
    assert len(history) == updates


def test_a_stage_ends_at_the_validation_that_finds_it_stalled_even_within_an_epoch():
    agent = make_agent(batch_size=1)
    examples = [skim.Example("", *random_texts(4), 0)] * 400
    returns = itertools.chain([0.0], itertools.repeat(1.0))  # the only gain is at the first check, of update 100

    def objective(network, texts, labels, elapsed):
        loss = network.classifier_policy.direct.bias.sum()
        return loss, torch.tensor([0.0 if network.training else next(returns)]), episodes

    episodes = skim.follow(agent, [examples[0].tokens], [[0]])
    history = skim.fit(agent, {"train": examples, "validation": examples[:1]}, objective, {agent: 0.01}, None, "x", 1)
    assert [point["update"] for point in agent.curve] == [0, 100, 200, 300, 400, 500]  # an epoch after that gain
    assert [entry["epoch"] for entry in history] == [1, 2]


def test_by_default_fit_compares_episodes_of_one_text_and_never_those_of_two():
    agent, batches = make_agent(), []
    examples = skim.to_examples(agent, small_rows(7))

    def objective(agent, texts, labels, elapsed):
        batches.extend([texts] * agent.training)
        return skim.agent_objective(agent, texts, labels, elapsed)

    arguments = agent, {"train": examples, "validation": examples}, objective, {agent: 0.01}, 1, "test"
    skim.fit(*arguments)
    assert [torch.equal(text, batches[0][i - i % 4]) for i, text in enumerate(batches[0])] == [True] * 28
    with pytest.warns(UserWarning, match="no baseline"):
        skim.fit(*arguments, repeats=1)


def test_the_seed_decides_the_weights_the_batches_and_the_episodes():
    def draws(seed):
        with skim.seeded(Config(seed=seed).resolved()):
            return random.random(), torch.rand(1).item(), make_agent(seed=seed).memory.lstm.weight_ih[0, 0].item()

    assert draws(1) == draws(1) and all(one != two for one, two in zip(draws(1), draws(2)))


def test_the_history_and_the_curve_hold_the_figures_of_the_episodes():
    agent, played, shares = make_agent(batch_size=8), {True: [], False: []}, []
    examples = skim.to_examples(agent, small_rows(50))

    def objective(agent, texts, labels, elapsed):
        loss, returns, episodes = skim.agent_objective(agent, texts, labels, elapsed)
        columns = episodes.answers, labels, episodes.mask.sum(1), returns, episodes.entropies.sum(1)
        columns += (episodes.flops.sum(1),)
        played[agent.training].append(list(zip(*(column.tolist() for column in columns))))
        shares.extend([elapsed] * agent.training)
        return loss, returns, episodes

    def figures(batches):
        answers, labels, *others = zip(*sum(batches, []))
        return skim.metrics(answers, labels) | dict(zip(["chunks", "return", "entropy", "flops"], map(fmean, others)))

    history = skim.fit(agent, {"train": examples[:20], "validation": examples[20:]}, objective, {agent: 0.01}, 2, "x")
    assert shares == pytest.approx([i / 6 for i in range(6)])
    for epoch, row in enumerate(history):
        assert (row["stage"], row["epoch"]) == ("x", epoch + 1)
        assert row["train"] == pytest.approx(figures(played[True][3 * epoch : 3 * epoch + 3]))
        assert row["validation"] == pytest.approx(figures([played[False][epoch + 1]]))
    for update, point, batch in zip([0, 3, 6], agent.curve, played[False], strict=True):
        point.pop("kept", None)
        assert point == pytest.approx(figures([batch]) | dict(stage="x", update=update))


def test_a_run_leaves_the_callers_random_numbers_alone_and_does_not_depend_on_them():
    histories = []
    for seed in 1, 2:
        random.seed(seed)
        torch.manual_seed(seed)
        result = skim.run(Config(**SMALL, moves="any"), small_rows())
        assert random.random() == random.Random(seed).random()
        assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(seed))
        histories.append((result["history"], result["baselines"]))
    assert histories[0] == histories[1]


# ---- The two stages ----------------------------------------------------------------------------------------------


@pytest.mark.parametrize("extractor", ["cnn", "distilbert"])
def test_the_extractor_is_in_training_mode_for_every_update_and_for_no_validation(encoders, extractor):
    agent, modes = make_agent(extractor=encoders[extractor]), []
    examples = skim.to_examples(agent, small_rows(20))

    def objective(network, texts, labels, elapsed):
        modes.append((torch.is_grad_enabled(), network.extractor.training))
        return skim.reader_objective(network, texts, labels, elapsed)

    skim.fit(agent, {"train": examples, "validation": examples}, objective, {agent: 0.01}, 2, "reader")
    assert modes == [(False, False), (True, True)] * 2 + [(False, False)]


@pytest.mark.parametrize("right, wrong, sure", [(800, 200, 0.8), (8, 0, 0.87)])
def test_calibration_makes_the_reader_as_sure_as_it_is_right_and_no_surer_than_few_texts_allow(right, wrong, sure):
    reader, [text] = make_agent(), random_texts(4)
    for weights in reader.classifier_policy.parameters():
        weights.data.zero_()
    reader.classifier_policy.direct.bias.data = 4 * torch.tensor([0.8, 0.1, 0.1]).log()  # 99.95% sure
    examples = [skim.Example("", text, label) for label in [0] * right + [1, 2] * (wrong // 2)]
    skim.calibrate(reader, examples)
    [outcome] = read_whole(reader, examples[:1])
    assert outcome.guesses == [0] and outcome.confidences == pytest.approx([sure], abs=0.02)  # 0.87 is 0.8 + 0.2 / 3


def test_calibration_also_emboldens_a_reader_that_is_right_but_has_hardly_begun_to_learn():
    reader, [text] = make_agent(), random_texts(4)
    for weights in reader.classifier_policy.parameters():
        weights.data.zero_()
    reader.classifier_policy.direct.bias.data = torch.tensor([0.8, 0.1, 0.1]).log() / 8  # 39% sure
    examples = [skim.Example("", text, label) for label in [0] * 800 + [1, 2] * 100]
    skim.calibrate(reader, examples)
    [outcome] = read_whole(reader, examples[:1])
    assert outcome.confidences == pytest.approx([0.8], abs=0.01)


def test_the_reader_is_calibrated_on_texts_that_it_did_not_learn_from(monkeypatch):
    reader, calls = make_agent(reader_epochs=1), spy(monkeypatch, skim, "calibrate")
    examples = [skim.Example(str(n), torch.tensor([n % 30, n // 30]), 0) for n in range(50)]
    skim.train_reader(reader, {"train": examples[:40], "validation": examples[40:]})
    [((_, used), _)] = calls
    assert [int(example.text) for example in used] == list(range(40, 50))


@pytest.mark.parametrize("cold_start", [False, True])
def test_reinforce_starts_from_the_reader_unless_the_start_is_cold(cold_start, monkeypatch):
    monkeypatch.setattr(skim, "train_agent", lambda *_: [])
    experiment = skim.Experiment(Config(**SMALL, cold_start=cold_start), small_rows())
    experiment.train_reader()
    experiment.train_agent()
    agent, reader, untrained = (
        a.memory.lstm.weight_ih for a in (experiment.agent, experiment.reader, experiment.untrained)
    )
    assert (torch.equal(agent, untrained), torch.equal(agent, reader)) == (cold_start, not cold_start)
    assert agent is not reader


def parts_that_learn_in_stage_2(agent, objective=None):
    examples, before = skim.to_examples(agent, small_rows(20)), {k: v.clone() for k, v in agent.state_dict().items()}
    skim.train_agent(agent, {"train": examples, "validation": examples}, objective)
    return {name.split(".")[0] for name, now in agent.state_dict().items() if not torch.equal(before[name], now)}


@pytest.mark.parametrize("extractor", ["cnn", "distilbert"])
@pytest.mark.parametrize("reward, cold_start", [("r1", False), ("r2", False), ("r1", True)])
def test_after_a_warm_start_only_the_two_policies_learn(encoders, extractor, reward, cold_start):
    agent = make_agent(extractor=encoders[extractor], epochs=1, reward=reward, cold_start=cold_start)
    others = {"memory", "classifier_policy"} | ({"extractor"} if extractor == "cnn" else set())
    assert parts_that_learn_in_stage_2(agent) == {"stop_policy", "next_policy"} | (others if cold_start else set())


def test_a_module_or_a_bare_parameter_that_is_added_to_the_agent_learns_in_stage_2_and_the_reader_does_not():
    def with_a_critic(agent, texts, labels, elapsed):
        loss, returns, episodes = skim.agent_objective(agent, texts, labels, elapsed)
        values = agent.critic(episodes.states[:, 0])[:, 0] + agent.offset  # whose gradient would reach the reader
        return loss + (values - returns).square().mean(), returns, episodes

    agent = make_agent(epochs=1)
    agent.critic = torch.nn.Linear(agent.state_width, 1)
    agent.offset = torch.nn.Parameter(torch.zeros(1))
    assert parts_that_learn_in_stage_2(agent, with_a_critic) == {"stop_policy", "next_policy", "critic", "offset"}


@pytest.mark.parametrize("cold_start", [False, True])
def test_in_stage_2_the_cnn_drops_words_only_if_it_is_learning(cold_start):
    agent, is_noisy = make_agent(epochs=2, cold_start=cold_start), []
    examples = [skim.Example("", text, 0) for text in random_texts(*[4] * 20)]

    def objective(network, texts, labels, elapsed):
        one, again = (skim.follow(network, texts, [[0]] * len(texts)).logits for _ in range(2))
        is_noisy.append(not torch.equal(one, again))
        return skim.agent_objective(network, texts, labels, elapsed)

    skim.train_agent(agent, {"train": examples, "validation": examples}, objective)
    assert is_noisy == [False, cold_start] * 2 + [False]  # validation and an update take turns
    assert not any(part.training for part in agent.modules())


def test_stage_2_neither_stalls_nor_keeps_its_weights_while_it_is_still_exploring(monkeypatch):
    monkeypatch.setattr(skim, "PATIENCE", 3)
    monkeypatch.setattr(skim, "EXPLORING", 8)
    agent, examples, shares = make_agent(), [skim.Example("", *random_texts(8), 0)], []

    def ever_worse(network, texts, labels, elapsed):
        shares.extend([elapsed] * network.training)
        loss, returns, episodes = skim.agent_objective(network, texts, labels, elapsed)
        return loss, torch.full_like(returns, -len(shares)), episodes

    skim.train_agent(agent, {"train": examples, "validation": examples}, ever_worse)
    assert shares == [update / 8 for update in range(8)] + [1] * 3
    assert [point["update"] for point in agent.curve if point.get("kept")] == [8]


def texts_of_each_stage(monkeypatch, rows, **settings):
    """The examples that a run's reader trains on, and those of its policies."""
    fits = spy(monkeypatch, skim, "fit")
    experiment = skim.Experiment(Config(**SMALL, **settings), rows)
    experiment.train_reader()
    experiment.train_agent()
    return [data["train"] for (_, data, *_), _ in fits]


@pytest.mark.parametrize(
    "most, cold_start, fewest", [(60, False, 60), (59, False, 30), (20, False, 20), (20, True, 60)]
)
def test_both_stages_learn_from_all_the_texts_unless_the_policies_alone_would_have_too_many(
    most, cold_start, fewest, monkeypatch
):
    monkeypatch.setattr(skim, "POLICY_TEXTS", most)
    stages = texts_of_each_stage(monkeypatch, small_rows(), train_size=60, cold_start=cold_start)
    readers, policies = ({example.text for example in stage} for stage in stages)
    assert len(readers) == 60 and policies <= readers and fewest <= len(policies) <= max(most, fewest)


def test_the_policies_share_of_a_large_file_has_each_label_in_proportion(monkeypatch):
    monkeypatch.setattr(skim, "POLICY_TEXTS", 50)
    _, policies = texts_of_each_stage(monkeypatch, [(f"w{n}", "ab"[n % 2]) for n in range(140)])
    assert fmean(example.label for example in policies) == pytest.approx(0.5, abs=0.2)


# ---- What is learned ---------------------------------------------------------------------------------------------


def test_by_default_a_text_of_one_chunk_is_read_once():
    result = skim.run(Config(reader_epochs=1, epochs=1), rows_with_clues([14] * 10, 4, 300))
    assert result["agent"]["chunks"] == 1 and result["agent"]["flops"] < 1.2 * result["whole"]["flops"]


@pytest.mark.slow
@pytest.mark.parametrize("counts, clues, noise, least", [
    pytest.param([14] * 50, 4, 300, 0.85, id="many labels"),
    pytest.param([14] * 4, 2, 60, 0.9, id="few rows"),
    pytest.param([665, 35], 4, 300, 0.58, id="a rare label"),
])  # fmt: skip
def test_by_default_the_reader_learns_from_awkward_data(counts, clues, noise, least):
    experiment = skim.Experiment(Config(), rows_with_clues(counts, clues, noise))
    experiment.train_reader()
    test = skim.to_examples(experiment.reader, rows_with_clues([100] * len(counts), clues, noise, seed=1))
    assert skim.score(skim.evaluate(experiment.reader, test, [[0]] * len(test)), test)["accuracy"] >= least


@pytest.mark.slow
def test_learning_to_stop_at_the_end_of_short_texts_does_not_stop_the_agent_from_reading_on():
    # The first chunk is right 4 times in 5, which leaves 0.5 nats. A second settles 2 texts in 5: 0.2 nats, for 0.03.
    rng, rows = random.Random(0), []
    for label in rng.choices("ab", k=1200):
        first = rng.choices([label, "ab".replace(label, "")], [4, 1]) + rng.choices("cdefghijklmnopqrstuvw", k=3)
        second = rng.choices([label, "x"], [2, 3]) + ["y"] * 3
        rows.append((" ".join(first + second * rng.randint(0, 1)), label))
    config = Config(dataset="generated", chunk_size=4, reader_epochs=4, epochs=6, alpha=0.03, device="cpu")
    agent = skim.build_agent([text for text, _ in rows], ["a", "b"], config)
    examples = skim.to_examples(agent, rows)
    data = {"train": examples[:800], "validation": examples[800:1000]}
    skim.train_reader(agent, data)
    skim.train_agent(agent, data)
    wholes = [skim.whole_path(example.tokens, config) for example in examples[1000:]]
    assert [outcome.path for outcome in skim.evaluate(agent, examples[1000:])] == wholes


def trained_on_last_chunks(**settings):
    """Trains on texts of 2 to 6 chunks whose label is in the last. Gives their counts, and the test outcomes."""
    rng, rows = random.Random(0), []
    for label in rng.choices("ab", k=840):
        rows.append((" ".join([*rng.choices(WORDS[:6], k=4 * rng.randint(1, 5)), *[label] * 4]), label))
    config = Config(dataset="generated", chunk_size=4, reader_epochs=3, epochs=3, device="cpu", **settings)
    agent = skim.build_agent([text for text, _ in rows], ["a", "b"], config)
    examples = skim.to_examples(agent, rows)
    data = {"train": examples[:640], "validation": examples[640:740]}
    skim.train_reader(agent, data)
    skim.train_agent(agent, data)
    return examples[740:], skim.evaluate(agent, examples[740:])


@pytest.mark.slow
def test_with_free_moves_the_agent_reads_only_the_chunk_that_holds_the_answer():
    examples, outcomes = trained_on_last_chunks(moves="any", alpha=0.1)
    assert [outcome.path for outcome in outcomes] == [[len(example.tokens) // 4 - 1] for example in examples]
    assert [outcome.guesses[-1] for outcome in outcomes] == [example.label for example in examples]


@pytest.mark.slow
def test_a_higher_price_buys_fewer_chunks():
    cheap, dear = (skim.score(*trained_on_last_chunks(alpha=alpha)[::-1]) for alpha in (0.01, 2.0))
    assert dear["chunks"] == 1 and cheap["chunks"] > 2 and cheap["accuracy"] > dear["accuracy"] + 0.2


@pytest.mark.slow
def test_under_r2_the_agent_learns_to_read_on_to_the_chunk_that_it_sometimes_stopped_short_of():
    rng, rows = random.Random(0), []
    for label in "abc" * 100:  # only the last of three chunks tells the label
        rows.append((" ".join([*rng.choices(WORDS[:3], k=8), *label * 4]), label))
    experiment = skim.Experiment(Config(reward="r2", chunk_size=4, reader_epochs=8, epochs=12), rows)
    experiment.train_reader()
    experiment.train_agent()
    test = experiment.data["test"] * 10
    before, after = (skim.evaluate(agent, test, choose=skim.sample) for agent in (experiment.reader, experiment.agent))
    assert fmean(one.path[-1] == 2 for one in before) < 0.7 and fmean(one.path[-1] == 2 for one in after) > 0.9
    assert all(outcome.path[-1] == 2 for outcome in skim.evaluate(experiment.agent, test))


@pytest.mark.slow
def test_a_verdict_at_the_end_of_a_long_text_is_found_by_jumping():
    rng = random.Random(0)

    def claims(count):  # of 1 or 24 chunks. The fewest reads that reach the 24th are 9.
        for verdict in rng.choices(["approved", "refused"], k=count):
            filler = rng.choices(WORDS[:20], k=4 * rng.choice([1, 24]) - 1)
            yield " ".join([*filler, verdict]), verdict

    experiment = skim.Experiment(Config(chunk_size=4, batch_size=16, epochs=15), claims(280))
    experiment.train_reader()
    experiment.train_agent()
    test = skim.to_examples(experiment.agent, list(claims(200)))
    figures = skim.score(skim.evaluate(experiment.agent, test), test)
    assert figures["accuracy"] >= 0.97 and figures["chunks"] < 6.5


@pytest.mark.slow
def test_the_toys_reader_keeps_the_clue_that_it_has_no_use_for():
    experiment = skim.Experiment(Config(seed=8))  # behind a ReLU, filters die until two rooms look alike
    experiment.train_reader()
    texts = [example.tokens[:20] for example in experiment.data["validation"]]
    vectors = experiment.reader.extractor(torch.stack(texts), torch.full([len(texts)], 20))
    rooms = [example.text.partition("!")[0] for example in experiment.data["validation"]]
    looks = [tuple(vector) for vector in vectors.round(decimals=4).tolist()]
    assert len(set(zip(looks, rooms))) == len(set(looks))

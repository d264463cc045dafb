"""skim.py's tests: shapes, rewards, gradients, FLOPs, and that the toy is learned. Run them with `pytest test_skim.py`.

They need only skim.py, and download nothing. Each test's name is the sentence that it proves.
"""

import itertools
import math
import random

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import skim
from skim import STOP, Settings

WORDS = [f"w{i}" for i in range(30)]
every_extractor = pytest.mark.parametrize("extractor", ["cnn", "distilbert", "roberta"])


@pytest.fixture(autouse=True)
def same_random_numbers():
    torch.manual_seed(0)


def tiny_extractor(name):
    """The CNN, or an encoder of that kind with two layers, a width of 16, and random weights."""
    if name == "cnn":
        return skim.WordCNN(WORDS)
    import transformers as hf

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)})
    shape = dict(vocab_size=len(pieces), hidden_size=16, num_hidden_layers=2, num_attention_heads=2, pad_token_id=0)
    if name == "distilbert":
        model = hf.DistilBertModel(hf.DistilBertConfig(hidden_dim=24, **shape))
    else:
        model = hf.RobertaModel(hf.RobertaConfig(intermediate_size=24, **shape), add_pooling_layer=False)
    model.set_attn_implementation("eager")  # torch counts no FLOPs for fused attention
    return skim.Encoder(tokenizer, model)


def untrained_agent(extractor="cnn", **settings):
    """It has three labels, chunks of 4 tokens, and no dropout."""
    config = Settings(chunk_size=4, device="cpu", **settings)
    return skim.Agent(tiny_extractor(extractor), None, ["a", "b", "c"], config).eval()


def random_agent(extractor="cnn", **settings):
    """An untrained agent's policies heed nothing that it reads. This one's do."""
    agent = untrained_agent(extractor, **settings)
    for policy in agent.stop_policy, agent.next_policy:
        for weights in policy.parameters():
            torch.nn.init.normal_(weights, std=0.2)
    return agent


def random_texts(*lengths):
    return [torch.randint(5, 30, (length,)) for length in lengths]


def along(paths):
    """A `choose` for skim.rollout, by which each episode takes its given path."""

    def choose(policy, seen):
        actions = [[*paths[row], STOP] for row in seen.rows]
        return torch.tensor([own[seen.step] for own in actions])

    return choose


def gradient(value, agent):
    """With respect to all of the agent's weights, as one long vector."""
    parts = torch.autograd.grad(value, list(agent.parameters()), retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


# ---- Shapes: chunks, moves, and the networks ---------------------------------------------------------------------


@pytest.mark.parametrize("words, lengths", [(0, [0]), (1, [1]), (4, [4]), (5, [4, 1]), (25, [4, 4, 2])])
def test_a_text_is_cut_at_its_limit_and_split_into_chunks(words, lengths):
    text = " ".join(WORDS[:words])
    [example] = skim.tokenised(untrained_agent(), [(text, "a")], limit=10)
    tokens, found = skim.split_into_chunks([example.tokens], 4, "cpu")
    assert tokens.shape == (1, len(lengths), 4)
    assert found.tolist() == [lengths]
    real = sum(lengths)
    assert tokens.flatten()[:real].tolist() == list(range(1, real + 1))  # w0 is token 1, and so on


def test_forward_moves_start_at_chunk_0_skip_three_at_most_reread_once_and_end_at_the_last_chunk():
    environment = skim.Environment(Settings(chunk_size=4))

    def legal_after(chunk):
        return environment.step(torch.tensor([chunk])).legal.tolist()

    assert environment.reset(random_texts(24)).legal.tolist() == [[1, 0, 0, 0, 0, 0, 0]]  # six chunks, then STOP
    assert legal_after(0) == [[1, 1, 1, 1, 0, 0, 1]]
    assert legal_after(0) == [[0, 1, 1, 1, 0, 0, 1]]
    assert legal_after(3) == [[0, 0, 0, 1, 1, 1, 1]]
    assert legal_after(5) == [[0, 0, 0, 0, 0, 0, 1]]
    with pytest.raises(skim.SkimError, match="illegal"):
        legal_after(5)


@every_extractor
@pytest.mark.parametrize("memory, lstm_width", [("lstm", 128), ("none", 0)])
def test_shapes_through_every_extractor_and_policy(extractor, memory, lstm_width):
    agent = random_agent(extractor, memory=memory)
    width = 128 if extractor == "cnn" else 16
    environment = skim.Environment(agent.config)
    environment.reset(random_texts(0, 3, 18))
    seen = environment.step(torch.tensor([0, 0, 0]))
    assert agent.extractor(seen.tokens, seen.lengths).shape == (3, width)

    state, logits, _ = agent.read(seen, None)
    assert state.shape == (3, lstm_width + width + 4)  # the summary, 3 numbers of progress, and the doubt
    assert logits.shape == (3, 3)
    assert agent.stop_policy(state[:, -4:]).shape == (3, 2)
    assert agent.next_policy(state).shape == (3, 4)

    policy = agent.policy(state, seen).exp()
    assert_close(policy.sum(1), torch.ones(3))
    assert torch.equal(policy > 0, seen.legal)


@every_extractor
def test_padding_is_never_read(extractor):
    read = untrained_agent(extractor).extractor
    tokens = torch.stack(random_texts(4, 4, 4, 4))
    lengths = torch.tensor([0, 1, 3, 4])
    together = read(tokens, lengths)
    for row, length in enumerate(lengths):
        unpadded = tokens[row, : max(1, length)]
        [alone] = read(unpadded[None], length[None])
        assert_close(together[row], alone)


def test_the_summary_is_the_lstms_output_beside_each_features_maximum_so_far():
    memory = skim.Memory(3)
    chunks = torch.tensor([[[-1.0, 5, 0]], [[-3.0, 2, 4]], [[-2.0, 6, 1]]])
    maxima = [[-1, 5, 0], [-1, 5, 4], [-1, 6, 4]]
    past = None
    lstm_state = None
    for vectors, maximum in zip(chunks, maxima):
        summary, past = memory(vectors, past)
        lstm_state = memory.lstm(vectors, lstm_state)
        assert_close(summary[:, :128], lstm_state[0])
        assert summary[0, 128:].tolist() == maximum


@pytest.mark.parametrize("moves", ["forward", "any"])
def test_untrained_the_odds_of_going_on_are_one_more_than_the_chunks_left(moves):
    episodes = skim.rollout(untrained_agent(moves=moves), random_texts(20), along([[0, 1, 2, 3, 4]]))
    # With 4 chunks left the odds are 5 to 1. So each of the first four chunks ends one episode in six.
    assert episodes.stops[0].tolist() == pytest.approx([1 / 6, 1 / 5, 1 / 4, 1 / 3, 1])


def test_actions_are_sampled_as_often_as_the_policy_says():
    policy = torch.tensor([[0.25, 0.0, 0.35, 0.4]]).log()
    actions = skim.sample(policy.expand(20_000, 4), None).tolist()
    shares = [actions.count(action) / 20_000 for action in (0, 1, 2, STOP)]
    assert shares == pytest.approx([0.25, 0, 0.35, 0.4], abs=0.015)
    assert skim.most_likely(policy, None).item() == 2  # the stop policy says "continue" at 60%


# ---- Rewards and returns -----------------------------------------------------------------------------------------


def two_episodes():
    """One reads 2.5 chunks and gives label 0 a chance of 0.8. The other reads one and gives it 0.25."""
    path = torch.tensor([[0, 2, 3], [0, STOP, STOP]])
    beliefs = torch.tensor([[[0.5, 0.5], [0.5, 0.5], [0.8, 0.2]], [[0.25, 0.75], [1, 1], [1, 1]]])
    cost = torch.tensor([[1, 1, 0.5], [1, 0, 0]])
    return skim.Episodes(path, logits=beliefs.log(), answers=torch.tensor([0, 1]), flops=9 * cost, cost=cost)


def test_r1_charges_for_each_step_and_for_the_cross_entropy_at_the_last():
    rewards = skim.reward_r1(two_episodes(), labels=torch.tensor([0, 0]), alpha=0.1)
    expected = [[-0.1, -0.1, -0.05 + math.log(0.8)], [-0.1 + math.log(0.25), 0, 0]]
    assert_close(rewards, torch.tensor(expected))


def test_r2_pays_only_for_the_answer():
    rewards = skim.reward_r2(two_episodes(), labels=torch.tensor([0, 0]))
    assert rewards.tolist() == [[0, 0, 1], [-1, 0, 0]]


def test_a_full_chunk_costs_one_however_often_it_is_read_and_a_half_chunk_less():
    episodes = skim.rollout(random_agent(), random_texts(6), along([[0, 0, 1]]))
    [[full, again, half]] = episodes.cost.tolist()
    assert full == again == 1
    assert 0.5 < half < 1  # the memory and the policies cost the same for both


def test_returns_sum_the_discounted_rewards_to_come():
    rewards = torch.tensor([[1.0, 2, 4], [3, 0, 0]])
    assert skim.discounted_returns(rewards, gamma=1.0).tolist() == [[7, 6, 4], [3, 0, 0]]
    assert skim.discounted_returns(rewards, gamma=0.5).tolist() == [[3, 4, 4], [3, 0, 0]]


def test_the_baseline_is_the_others_mean_return_less_what_has_been_earned():
    rewards = torch.tensor([[1.0, 2], [4, 0], [2, 8]])  # at γ 0.5 the returns are 2, 4 and 6
    assert skim.leave_one_out(rewards, gamma=0.5, group=3).tolist() == [[5, 4], [4, 0], [3, 1]]


# ---- Gradients ---------------------------------------------------------------------------------------------------
# A text of two chunks has only four paths. So an expectation is a short sum, and its gradient can be had exactly.

EVERY_PATH = {"forward": [[0], [0, 0], [0, 1], [0, 0, 1]], "any": [[0], [1], [0, 1], [1, 0]]}


def any_rewards(paths):
    """(B, T) Any number will do for a reward, if it depends only on the actions up to its step."""
    rewards = torch.zeros(len(paths), max(map(len, paths)))
    for row, path in enumerate(paths):
        for t in range(len(path)):
            actions_so_far = [*path, STOP][: t + 2]
            rewards[row, t] = random.Random(str(actions_so_far)).gauss(0, 1)
    return rewards


@pytest.mark.parametrize("gamma", [1.0, 0.9])
@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize("moves", ["forward", "any"])
def test_the_expected_reinforce_gradient_is_the_gradient_of_the_expected_return(gamma, with_baseline, moves):
    agent = random_agent(moves=moves)
    paths = EVERY_PATH[moves]
    episodes = skim.rollout(agent, random_texts(8) * 4, along(paths))
    chances = episodes.log_probs.sum(1).exp()
    assert chances.sum().item() == pytest.approx(1)  # so no path is missing

    rewards = any_rewards(paths)
    returns = sum(gamma**t * column for t, column in enumerate(rewards.T))
    exact = gradient((chances * returns).sum(), agent)
    assert exact.norm() > 0.1

    expected_loss = 0
    for one, other in itertools.product(range(4), repeat=2):  # every batch of two episodes
        pair = [one, other]
        baseline = skim.leave_one_out(rewards[pair], gamma, group=2) if with_baseline else 0
        loss = skim.reinforce_loss(episodes.log_probs[pair], rewards[pair], gamma, baseline)
        expected_loss += chances[pair].prod().item() * loss
    assert_close(-gradient(expected_loss, agent), exact, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("gamma", [1.0, 0.9])
def test_under_r1_the_cross_entropy_term_is_the_rest_of_the_returns_gradient(gamma, monkeypatch):
    agent = random_agent(gamma=gamma, alpha=0.3, entropy=0)
    texts = random_texts(8)
    label = 1
    expected_return = 0
    expected_loss = 0
    for path in EVERY_PATH["forward"]:
        monkeypatch.setattr(skim, "most_likely", along([path]))
        loss, _, episodes = skim.agent_objective(agent, texts, torch.tensor([label]), 0.0)
        chance = episodes.log_probs.sum().exp()
        last = len(path) - 1
        paid = sum(0.3 * gamma**t for t in range(len(path)))
        error = -episodes.logits[0, last].log_softmax(0)[label]
        expected_return += chance * (-paid - gamma**last * error)
        expected_loss += chance.item() * loss
    assert_close(-gradient(expected_loss, agent), gradient(expected_return, agent), atol=1e-5, rtol=1e-4)


def test_the_policy_gradient_reaches_the_extractor_and_not_the_classifier():
    agent = random_agent()
    episodes = skim.rollout(agent, random_texts(20), along([[0, 2]]))
    episodes.log_probs.sum().backward()
    assert agent.extractor.embedding.weight.grad.any()
    assert agent.classifier_policy.direct.weight.grad is None


def test_the_bonus_lowers_the_loss_until_it_has_faded():
    agent = untrained_agent(entropy=0.5)
    texts = random_texts(20)
    label = torch.tensor([0])
    at_first, _, episodes = skim.agent_objective(agent, texts, label, elapsed=0.0)
    halfway, _, _ = skim.agent_objective(agent, texts, label, elapsed=0.5)
    at_last, _, _ = skim.agent_objective(agent, texts, label, elapsed=1.0)
    bonus = episodes.bonuses.sum()
    assert bonus > 0
    assert_close(at_last - at_first, 0.5 * bonus)
    assert_close(at_last - halfway, 0.25 * bonus)


# ---- FLOPs -------------------------------------------------------------------------------------------------------


@every_extractor
def test_the_flop_formulas_agree_with_torchs_counter(extractor):
    agent = random_agent(extractor)
    with FlopCounterMode(display=False) as counter:
        episodes = skim.rollout(agent, random_texts(12), along([[0, 2]]))
    # The policies are also asked where to start. Moving forward there is no choice, so that isn't charged.
    stop_policy = 2 * 64 * (4 + 64 + 64 + 2)
    next_policy = 2 * 64 * (agent.state_width + 64 + 64 + 4)
    assert episodes.flops.sum() == counter.get_total_flops() - stop_policy - next_policy

    with FlopCounterMode(display=False) as counter:
        episodes = skim.follow(agent, random_texts(12), [[0, 1, 2]])
    assert episodes.flops.sum() == counter.get_total_flops()


@pytest.mark.parametrize("extractor, layers, thesis", [("distilbert", 6, 0.85e9), ("roberta", 12, 1.71e9)])
def test_at_the_real_encoders_sizes_the_formula_gives_table_5_2(extractor, layers, thesis):
    read = tiny_extractor(extractor)
    read.width = 768
    read.encoder.config.update(dict(num_hidden_layers=layers, intermediate_size=3072))
    multiply_adds = read.flops(torch.tensor(18)).item() / 2  # 20 tokens, with the start and the end
    assert multiply_adds == pytest.approx(thesis, rel=0.005)


# ---- Evaluation, and the toy -------------------------------------------------------------------------------------


def test_the_metrics_are_averages_over_the_labels():
    # Label 0: precision 2/2, recall 2/3, F1 4/5. Label 1: precision 1/2, recall 1/1, F1 2/3.
    expected = dict(accuracy=3 / 4, precision=3 / 4, recall=5 / 6, f1=11 / 15, standard_error=math.sqrt(3 / 16 / 4))
    assert skim.metrics(answers=[0, 0, 1, 1], labels=[0, 0, 0, 1]) == pytest.approx(expected)


def test_the_agent_learns_to_read_the_toys_clue_and_jump_to_the_room_that_it_names():
    agent = skim.train_and_test(Settings(reader_epochs=1, test_size=100))  # one epoch is enough, and saves time
    new_stories = skim.tokenised(agent, skim.toy(300, seed=9), limit=None)
    figures = skim.run_test(agent, agent, [new_stories])["agent"]
    assert figures["accuracy"] >= 0.98
    assert figures["chunks"] <= 2.1
    commonest = [one["path"] for one in figures["behaviour"]["paths"][:3]]
    assert sorted(commonest) == [[0, 1], [0, 2], [0, 3]]

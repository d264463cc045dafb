"""The method's tests, in the order of skim.py's parts. Each test's name is the sentence that it proves.

Those of the program around it are in tests/, and the package's are in skim_extras/tests. Both borrow the helpers here.
"""

import functools
import itertools
import json
import math
import pickle
import random
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import skim
from skim import STOP, Config, SkimError

TOY = functools.cache(skim.toy)  # making its 26,000 stories takes a second
WORDS = [f"w{i}" for i in range(30)]
SMALL = dict(chunk_size=4, reader_epochs=1, epochs=1, device="cpu")
every_extractor = pytest.mark.parametrize("extractor", ["cnn", "distilbert", "roberta"])
both_moves = pytest.mark.parametrize("moves", ["forward", "any"])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKIM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SKIM_DATA_DIR", raising=False)
    monkeypatch.setattr(skim, "toy", TOY)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Folders with a tiny DistilBERT and a tiny RoBERTa, under the names that --extractor knows."""
    import transformers as hf
    from tokenizers.pre_tokenizers import ByteLevel

    torch.manual_seed(0)
    toy_words = sorted(set(re.findall(r"\w+|\S", " ".join(text for text, _ in skim.toy(50)).lower())))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "pad", *WORDS, *toy_words]
    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    shape = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.3)
    models = {
        "distilbert": (
            hf.DistilBertModel(hf.DistilBertConfig(vocab_size=len(pieces), hidden_dim=24, **shape)),
            hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, do_lower_case=True),
        ),
        "roberta": (
            hf.RobertaModel(hf.RobertaConfig(vocab_size=len(letters), intermediate_size=24, **shape)),
            hf.RobertaTokenizer(vocab={letter: i for i, letter in enumerate(letters)}, merges=[]),
        ),
    }
    folders = {"cnn": "cnn"}
    for name, parts in models.items():
        folders[name] = str(tmp_path_factory.mktemp(name))
        for part in parts:
            part.save_pretrained(folders[name])
    return folders


def make_agent(**settings):
    """An untrained agent with three labels, without dropout, whose choices depend much on what it reads."""
    config = Config(**dict(chunk_size=4, device="cpu", precision="float32") | settings)
    agent = skim.build_agent([" ".join(WORDS), " ".join([*WORDS, "too"])], ["a", "b", "c"], config).eval()
    for policy in (agent.stop_policy, agent.next_policy, agent.classifier_policy.deep):
        for weights in policy.parameters():
            torch.nn.init.normal_(weights, std=0.2)
    return agent


def random_texts(*lengths):
    return [torch.randint(8, 30, (length,)) for length in lengths]


def paths_of(episodes):
    return [[chunk for chunk in row if chunk != STOP] for row in episodes.path.tolist()]


def along(paths):
    """A `choose` for skim.rollout that takes the given paths."""
    return lambda policy, seen: torch.tensor([[*paths[row], STOP][seen.step] for row in seen.rows])


def never_stop(policy, seen):
    """A `choose` that moves at random for as long as it may."""
    moves = seen.legal[:, :STOP]
    return torch.where(moves.any(1), (moves * (1 + torch.rand(moves.shape))).argmax(1), STOP)


def small_rows(count=140, seed=0):
    """Texts of 2 to 6 chunks of 4 words, with three unequal labels. Most texts name theirs, at any place."""
    rng, rows = random.Random(seed), []
    for label in rng.choices("abc", [3, 2, 1], k=count):
        words = rng.choices(WORDS[:12], k=rng.randint(6, 24))
        for _ in range(rng.randint(0, 3)):
            words[rng.randrange(len(words))] = label
        rows.append((" ".join(words), label))
    return rows


def spy(monkeypatch, name):
    """Gives a list that gains the arguments and the value of each call of skim's function `name`."""
    calls, function = [], getattr(skim, name)

    def watched(*arguments, **options):
        calls.append((arguments, value := function(*arguments, **options)))
        return value

    monkeypatch.setattr(skim, name, watched)
    return calls


# ---- The settings ------------------------------------------------------------------------------------------------


def test_what_was_left_alone_follows_the_dataset_and_the_extractor_however_the_config_was_made():
    assigned, unpickled = Config(test_size=7), pickle.loads(pickle.dumps(Config(test_size=7)))
    assigned.dataset = unpickled.dataset = "agnews"
    for config in assigned, unpickled, replace(Config(test_size=7), dataset="agnews"):
        assert config.resolved() == Config(dataset="agnews", test_size=7).resolved()
        for extractor, expected in ("cnn", (0.05, "all", 7, 400)), ("distilbert", (0.08, 3000, 7, 400)):
            config.extractor = extractor
            found = config.resolved()
            assert (found.alpha, found.train_size, found.test_size, found.max_tokens) == expected


# ---- The environment ---------------------------------------------------------------------------------------------


@pytest.mark.parametrize("words, lengths", [(0, [0]), (1, [1]), (4, [4]), (5, [4, 1]), (25, [4, 4, 2])])
def test_a_text_is_cut_at_max_tokens_and_split_into_chunks(words, lengths):
    agent = make_agent(max_tokens=10)
    [example] = skim.to_examples(agent, [(" ".join(WORDS[:words]), "a")])
    tokens, found = skim.split_into_chunks([example.tokens], 4, "cpu")
    assert found.tolist() == [lengths]
    assert tokens.flatten()[: sum(lengths)].tolist() == [agent.extractor.ids[word] for word in WORDS[: sum(lengths)]]


def test_forward_moves_start_at_chunk_0_skip_three_at_most_reread_once_and_end_at_the_last_chunk():
    environment = skim.Environment(Config(chunk_size=4, device="cpu"))
    allowed = [environment.reset(random_texts(24)).legal[0].tolist()]
    allowed += [environment.step(torch.tensor([chunk])).legal[0].tolist() for chunk in (0, 0, 3, 5)]
    assert allowed == [  # six chunks, then STOP
        [1, 0, 0, 0, 0, 0, 0],
        [1, 1, 1, 1, 0, 0, 1],
        [0, 1, 1, 1, 0, 0, 1],
        [0, 0, 0, 1, 1, 1, 1],
        [0, 0, 0, 0, 0, 0, 1],
    ]
    with pytest.raises(SkimError, match="illegal"):
        environment.step(torch.tensor([5]))


def test_free_moves_go_to_any_unread_chunk():
    environment = skim.Environment(Config(chunk_size=4, moves="any", device="cpu"))
    assert environment.reset(random_texts(12, 5)).legal.tolist() == [[1, 1, 1, 0], [1, 1, 0, 0]]
    assert environment.step(torch.tensor([2, 0])).legal.tolist() == [[1, 1, 0, 1], [0, 1, 0, 1]]


@both_moves
def test_every_episode_ends_and_never_visits_padding(moves):
    lengths = [0, 1, 4, 5, *random.Random(0).choices(range(40), k=60)]
    episodes = skim.rollout(make_agent(moves=moves), random_texts(*lengths), never_stop)
    for path, length in zip(paths_of(episodes), lengths):
        assert max(path) == max(0, length - 1) // 4
        assert max(map(path.count, path)) <= (2 if moves == "forward" else 1)


def test_a_forced_action_adds_no_log_probability_or_entropy():
    episodes = skim.rollout(make_agent(), random_texts(7), along([[0, 1]]))
    assert episodes.log_probs[0, 0] < 0 < episodes.entropies[0, 0]
    assert episodes.log_probs[0, 1] == episodes.entropies[0, 1] == 0


@pytest.mark.parametrize("reward", ["r1", "r2"])
@pytest.mark.parametrize("training", [True, False])
def test_labels_never_reach_the_policy(reward, training):
    """From the rows on, so that a leak through the tokens, the batches or the objective would show."""
    agent, rows = make_agent(reward=reward, batch_size=32).train(training), small_rows(32)
    played, losses = [], []
    for relabel in ("abc", "bca"):
        examples = skim.to_examples(agent, [(text, relabel["abc".index(label)]) for text, label in rows])
        random.seed(0)
        torch.manual_seed(0)
        [(texts, labels)] = skim.batches(examples, agent.config, skim.EPISODES)
        loss, _, episodes = skim.agent_objective(agent, texts, labels, 0.0)
        played.append(vars(episodes) | {"tested": [o.confidences[-1] for o in skim.evaluate(agent, examples)]})
        losses.append(loss)
        agent.train(training)
    assert_close(played[0], played[1], rtol=0, atol=0)
    assert losses[0] != losses[1]  # the labels did change, and did reach the loss


@both_moves
def test_the_choice_of_a_move_cannot_depend_on_an_unread_chunk(moves):
    agent, [text] = make_agent(moves=moves), random_texts(20)
    other = torch.cat([text[:4], text[4:8] + 1, text[8:12], text[12:] + 1])  # chunks 0 and 2 are the same
    policies = []

    def watch(policy, seen):
        policies.append(policy)
        return along([[0, 2, 3]] * 2)(policy, seen)

    skim.rollout(agent, [text, other], watch)
    for policy in policies[:3]:
        assert_close(policy[0], policy[1])
    assert not torch.allclose(policies[3][0], policies[3][1])  # now it has read a chunk that differs


# ---- The agent and the rollout -----------------------------------------------------------------------------------


@every_extractor
@pytest.mark.parametrize("memory", ["lstm", "none"])
def test_shapes_through_every_extractor_and_policy(encoders, extractor, memory):
    agent = make_agent(extractor=encoders[extractor], memory=memory)
    width = 128 if extractor == "cnn" else 16
    environment = skim.Environment(agent.config)
    environment.reset(random_texts(0, 3, 18))
    seen = environment.step(torch.zeros(3, dtype=torch.long))
    assert agent.extractor(seen.tokens, seen.lengths).shape == (3, width)
    state, logits, _ = agent.read(seen, None)
    assert state.shape == (3, (128 if memory == "lstm" else 0) + width + 4) and logits.shape == (3, 3)
    assert agent.stop_policy(state[:, -4:]).shape == (3, 2) and agent.next_policy(state).shape == (3, 4)
    policy = agent.policy(state, seen).exp()
    assert_close(policy.sum(1), torch.ones(3))
    assert torch.equal(policy > 0, seen.legal)


@every_extractor
def test_padding_is_never_read(encoders, extractor):
    read, lengths = make_agent(extractor=encoders[extractor]).extractor, torch.tensor([0, 1, 3, 4])
    tokens = torch.stack(random_texts(4, 4, 4, 4))
    alone = [read(row[None, : max(1, n)], n[None])[0] for row, n in zip(tokens, lengths)]
    assert_close(read(tokens, lengths), torch.stack(alone))


@every_extractor
@both_moves
def test_an_answer_is_the_same_alone_and_in_any_batch(encoders, extractor, moves):
    agent, texts = make_agent(extractor=encoders[extractor], moves=moves), random_texts(0, 2, 9, 17, 30, 8)
    torch.nn.init.constant_(agent.stop_policy[-1].bias[0], 3.0)  # so that episodes last
    examples = [skim.Example("", text, 0) for text in texts + texts[-1:]]
    together = skim.evaluate(agent, examples)
    assert max(len(outcome.path) for outcome in together) > 2
    for example, batched in zip(examples, together):
        [alone] = skim.evaluate(agent, [example])
        assert (alone.path, alone.guesses, alone.flops) == (batched.path, batched.guesses, batched.flops)
        assert alone.confidences == pytest.approx(batched.confidences, abs=1e-4)


def test_the_summary_is_the_lstms_output_and_the_mean_of_the_chunks_from_an_empty_start():
    agent, [text] = make_agent(), random_texts(12)
    skim.rollout(agent, random_texts(30), never_stop)
    first, _, third = agent.extractor(text.view(3, 4), torch.full((3,), 4))
    output, _ = agent.memory.lstm(third, agent.memory.lstm(first))
    state = skim.rollout(agent, [text], along([[0, 2]])).states[0, 1]
    assert_close(state[:256], torch.cat([output, (first + third) / 2]))


def test_the_stop_policy_heeds_the_doubt_and_not_the_summary_which_the_next_policy_does():
    agent, environment = make_agent(), skim.Environment(Config(chunk_size=4))
    environment.reset(random_texts(20) * 3)
    states = torch.zeros(3, 260)
    states[1, :256], states[2, -1] = 1, 1
    blank, other_summary, other_doubt = agent.policy(states, environment.step(torch.zeros(3, dtype=int)))
    assert blank[STOP] == other_summary[STOP] != other_doubt[STOP] and not torch.allclose(blank, other_summary)


@pytest.mark.parametrize("reward, stop", [("r1", 0.269), ("r2", 0.731)])
def test_untrained_policies_lean_the_same_way_in_every_state(reward, stop):
    agent = skim.build_agent([], ["a", "b"], Config(chunk_size=4, reward=reward))
    episodes = skim.rollout(agent, [torch.zeros(40, dtype=int)], along([[0, 1, 2]]))
    assert episodes.stops[0].tolist() == pytest.approx([stop] * 3, abs=1e-3)
    assert episodes.log_probs[0, 0].exp().item() == pytest.approx((1 - stop) * math.e**2 / (math.e**2 + 3), abs=1e-3)


def test_a_finished_episode_gains_no_reward_flops_or_gradient():
    agent, texts, labels = make_agent(), random_texts(12, 24), torch.tensor([0, 1])

    def first_episode(paths):
        episodes = skim.rollout(agent, texts[: len(paths)], along(paths))
        rewards = skim.reward_r1(episodes, labels[: len(paths)], 0.1)
        for column in rewards, skim.reward_r2(episodes, labels[: len(paths)]), episodes.flops, episodes.entropies:
            assert column[0, 1] != 0 and not column[0, 2:].any()
        loss = skim.reinforce_loss(episodes.log_probs[:1], rewards[:1], 1.0, torch.tensor(0.5))
        return torch.autograd.grad(loss, [*agent.memory.parameters(), *agent.stop_policy.parameters()])

    assert_close(first_episode([[0, 1], [0, 1, 2, 3, 4]]), first_episode([[0, 1]]))


def test_following_a_path_gives_the_logits_of_playing_it():
    agent, texts, paths = make_agent(), random_texts(3, 22), [[0], [0, 2, 2, 5]]
    assert_close(skim.follow(agent, texts, paths).logits, skim.rollout(agent, texts, along(paths)).logits)


def test_actions_are_sampled_as_often_as_the_policy_says():
    policy = torch.tensor([0.25, 0.0, 0.35, 0.4]).log().expand(20_000, 4)
    actions = skim.sample(policy, None)
    assert [(actions == a).float().mean() for a in (0, 1, 2, STOP)] == pytest.approx([0.25, 0, 0.35, 0.4], abs=0.015)
    assert skim.most_likely(policy[:1], None).item() == 2  # the stop policy says "continue" at 60%


@pytest.mark.parametrize("uniform", [0.0, 1.0])
def test_no_random_number_can_draw_an_illegal_action(uniform, monkeypatch):
    policy = torch.tensor([[skim.NEVER, 0.0, skim.NEVER], [skim.NEVER, skim.NEVER, 0.0]])
    worst = torch.where(policy == 0, uniform, 1 - uniform)
    monkeypatch.setattr(torch, "rand_like", lambda _: worst)
    monkeypatch.setattr(torch.Tensor, "multinomial", None)
    assert skim.sample(policy, None).tolist() == [1, STOP]


def test_training_abridges_a_long_text_to_its_ends_and_a_new_sample_of_its_middle():
    config, text = Config(chunk_size=2), torch.arange(2001)
    [one], [other] = (next(skim.batches([skim.Example("", text, 0)], config))[0] for _ in range(2))
    assert len(one) == len(other) == 63 and not torch.equal(one, other) and (one.diff() > 0).all()
    assert one[:16].tolist() == list(range(16)) and one[-15:].tolist() == list(range(1986, 2001))
    assert (one[:62:2] + 1 == one[1::2]).all()  # whole chunks
    assert torch.equal(skim.abridged(text[:64], config), text[:64])


def test_what_is_tested_is_the_whole_text_however_long():
    [outcome] = skim.read_whole(make_agent(), [skim.Example("", *random_texts(400), 0)])
    assert outcome.path == list(range(100))


def test_a_long_text_shares_its_batch_with_few_others():
    groups = skim.group_by_length([skim.Example("", torch.zeros(n), 0) for n in [40_000, *[50] * 300, 3000]])
    assert sorted(map(len, groups)) == [1, 45, 256] and [0] in groups


# ---- Rewards, returns and REINFORCE ------------------------------------------------------------------------------


def two_episodes():
    """One reads 2.5 chunks and gives label 0 a chance of 0.8. The other reads one and gives it 0.25."""
    logits = torch.tensor([[[0.5, 0.5], [0.5, 0.5], [0.8, 0.2]], [[0.25, 0.75], [1, 1], [1, 1]]]).log()
    cost = torch.tensor([[1, 1, 0.5], [1, 0, 0]])
    return skim.Episodes(torch.tensor([[0, 2, 3], [0, STOP, STOP]]), logits, torch.tensor([0, 1]), cost * 9, cost)


def test_r1_charges_for_each_step_and_for_the_cross_entropy_at_the_last():
    expected = [[-0.1, -0.1, -0.05 - 0.223144], [-0.1 - 1.386294, 0, 0]]  # −ln 0.8 and −ln 0.25
    assert_close(skim.reward_r1(two_episodes(), torch.tensor([0, 0]), 0.1), torch.tensor(expected))


def test_r2_pays_only_for_the_answer():
    assert skim.reward_r2(two_episodes(), torch.tensor([0, 0])).tolist() == [[0, 0, 1], [-1, 0, 0]]


def test_a_full_chunk_costs_one_and_a_half_chunk_less():
    [[full, half]] = skim.rollout(make_agent(), random_texts(6), along([[0, 1]])).cost.tolist()
    assert full == 1 and 0.5 < half < 1  # the memory and the policies cost the same for both


def test_returns_sum_the_discounted_rewards_to_come():
    rewards = torch.tensor([[1.0, 2, 4], [3, 0, 0]])
    assert skim.discounted_returns(rewards, 0.5).tolist() == [[3, 4, 4], [3, 0, 0]]
    assert skim.discounted_returns(rewards, 1.0).tolist() == [[7, 6, 4], [3, 0, 0]]


def test_the_baseline_is_the_others_mean_return_less_what_has_been_earned():
    rewards = torch.tensor([[1.0, 2], [4, 0], [2, 8]])  # at γ 0.5 the returns are 2, 4 and 6
    assert skim.leave_one_out(rewards, 0.5, group=3).tolist() == [[5, 4], [4, 0], [3, 1]]


def test_with_the_baseline_moving_a_reward_to_another_step_changes_nothing():
    log_probs, rewards = torch.randn(4, 3), torch.randn(4, 3)
    early, late = (skim.reinforce_loss(log_probs, r, 1, skim.leave_one_out(r, 1)) for r in (rewards, rewards.flip(1)))
    assert_close(early, late)


EVERY_PATH = [[0], [0, 0], [0, 1], [0, 0, 1]]  # through a text of two chunks


def gradient(value, agent):
    parts = torch.autograd.grad(value, [*agent.parameters()], retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize("gamma", [1.0, 0.9])
@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize("moves, paths", [("forward", EVERY_PATH), ("any", [[0], [1], [0, 1], [1, 0]])])
def test_the_expected_reinforce_gradient_is_the_gradient_of_the_expected_return(gamma, with_baseline, moves, paths):
    agent = make_agent(moves=moves)
    episodes = skim.rollout(agent, random_texts(8) * len(paths), along(paths))
    chances = episodes.log_probs.sum(1).exp()
    assert chances.sum().item() == pytest.approx(1)  # so no episode is missing
    rewards = torch.zeros(episodes.path.shape)
    for i, path in enumerate(paths):
        for t in range(len(path)):  # any number will do that depends only on the actions up to step t
            rewards[i, t] = random.Random(str([*path, STOP][: t + 2])).gauss(0, 1)
    expected_return = sum(p * sum(gamma**t * r for t, r in enumerate(row)) for p, row in zip(chances, rewards))

    expected_loss = 0
    for pair in map(list, itertools.product(range(len(paths)), repeat=2)):  # every batch of two episodes
        baseline = skim.leave_one_out(rewards[pair], gamma, group=2) if with_baseline else 0
        loss = skim.reinforce_loss(episodes.log_probs[pair], rewards[pair], gamma, baseline)
        expected_loss += chances[pair].prod().item() * loss
    assert gradient(expected_return, agent).norm() > 0.1
    assert_close(-gradient(expected_loss, agent), gradient(expected_return, agent), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("gamma", [1.0, 0.9])
def test_under_r1_the_cross_entropy_term_is_the_rest_of_the_returns_gradient(gamma, monkeypatch):
    agent, texts = make_agent(gamma=gamma, alpha=0.3, entropy=0), random_texts(8)
    expected_return = expected_loss = 0
    for path in EVERY_PATH:
        monkeypatch.setattr(skim, "most_likely", along([path]))
        loss, _, episodes = skim.agent_objective(agent, texts, torch.tensor([1]), 0.0)
        chance, last = episodes.log_probs.sum().exp(), len(path) - 1
        earned = gamma**last * episodes.logits[0, last].log_softmax(0)[1] - sum(0.3 * gamma**t for t in range(last + 1))
        expected_return += chance * earned
        expected_loss += chance.item() * loss
    assert_close(-gradient(expected_loss, agent), gradient(expected_return, agent), atol=1e-5, rtol=1e-4)


def test_the_policy_gradient_does_not_reach_the_classifier():
    agent = make_agent()
    skim.rollout(agent, random_texts(20, 20)).log_probs.sum().backward()
    assert agent.classifier_policy.direct.weight.grad is None and agent.extractor.embedding.weight.grad.any()


def test_under_r2_the_answer_is_a_sampled_action():
    agent = make_agent(reward="r2").train()
    episodes = skim.agent_objective(agent, random_texts(4) * 64, torch.zeros(64, dtype=torch.long), 0.0)[2]
    assert (episodes.answers != episodes.logits[episodes.last].argmax(1)).any()
    episodes.log_probs.sum().backward()
    assert agent.classifier_policy.direct.weight.grad.any()


def test_a_free_opening_move_counts_in_the_first_steps_entropy():
    agent = make_agent(moves="any")
    for policy in agent.stop_policy, agent.next_policy:
        torch.nn.init.zeros_(policy[-1].weight), torch.nn.init.zeros_(policy[-1].bias)
    episodes = skim.rollout(agent, random_texts(8), along([[1]]))
    assert episodes.entropies.item() == pytest.approx(2 * math.log(2))  # two chunks to open, then stop or the other


def test_the_entropy_bonus_lowers_the_loss_until_it_has_faded():
    agent, texts = make_agent(entropy=0.5), random_texts(20)
    start, end = (skim.agent_objective(agent, texts, torch.tensor([0]), progress) for progress in (0.0, 1.0))
    assert_close(end[0] - start[0], 0.5 * start[2].entropies.sum())


def test_the_entropy_is_that_of_whether_to_stop_and_only_for_a_move_that_of_where_to():
    policy = torch.tensor([0.125, 0.125, 0.125, 0.125, 0.5]).log().expand(2, 5)
    bits = skim.entropy_of_choices(policy, torch.tensor([STOP, 2])) / math.log(2)
    assert bits.tolist() == pytest.approx([1, 3])


def thought(agent, chunks):
    """The summary and the labels' log-probabilities after these chunks, from the agent's layers."""
    vectors, past = [agent.extractor(chunk[None], torch.tensor([len(chunk)]))[0] for chunk in chunks], None
    for vector in vectors:
        past = agent.memory.lstm(vector, past)
    summary, classifier = torch.cat([past[0], sum(vectors) / len(vectors)]), agent.classifier_policy
    return summary, (classifier.deep(summary) + classifier.direct(summary)).log_softmax(0)


def loss_by_hand(agent, text, label, paths, answers, done):
    """One text's loss under forward moves, a step at a time, from the agent's layers and none of skim's functions."""
    config, chunks, played = agent.config, text.split(4), []
    for path, answer in zip(paths, answers):
        log_prob, entropy = 0, 0
        for t, here in enumerate(path):
            summary, belief = thought(agent, [chunks[i] for i in path[: t + 1]])
            place = torch.tensor([here + 1.0, len(chunks) - here - 1, t + 1]).log1p()
            doubt = torch.tensor([math.log(1.01 - belief.max().exp().item())])
            state = torch.cat([summary, place, doubt])
            if here == len(chunks) - 1:
                break
            moves = [m for m in range(3) if here + m < len(chunks) and path[: t + 1].count(here + m) < 2]
            choices = [(agent.stop_policy(state[-4:]).softmax(0), int(t + 1 == len(path)))]
            if t + 1 < len(path):
                choices.append((agent.next_policy(state)[moves].softmax(0), moves.index(path[t + 1] - here)))
            for chances, choice in choices:
                log_prob += chances[choice].log()
                entropy -= (chances * chances.log()).sum()
        late = config.gamma ** (len(path) - 1)
        if config.reward == "r1":
            rewards = [-config.alpha * config.gamma**t for t in range(len(path))] + [late * belief[label].item()]
        else:
            rewards, log_prob = [late * (1 if answer == label else -1)], log_prob + belief[answer]
        played.append((sum(rewards), log_prob, -late * belief[label] - config.entropy * (1 - done) * entropy))
    returns = [earned for earned, _, _ in played]
    return returns, sum(rest - (own - (sum(returns) - own) / (len(paths) - 1)) * lp for own, lp, rest in played)


@pytest.mark.parametrize("reward, group", [("r1", 4), ("r2", 4), ("r1", 3)])
def test_the_gradient_of_the_objective_is_the_one_worked_out_by_hand(reward, group):
    agent = make_agent(reward=reward, alpha=0.37, gamma=0.8, entropy=0.23, max_skip=2).train()
    agent.extractor.eval()  # no dropout
    texts, labels = random_texts(16, 8, 20), [2, 0, 1]
    batch = [text for text in texts for _ in range(group)]
    loss, returns, episodes = skim.agent_objective(agent, batch, torch.tensor(labels).repeat_interleave(group), 0.25)
    paths, expected, expected_returns = paths_of(episodes), 0, []
    assert len(set(map(len, paths))) > 1
    for i, (text, label) in enumerate(zip(texts, labels)):
        own = slice(group * i, group * (i + 1))
        text_returns, text_loss = loss_by_hand(agent, text, label, paths[own], episodes.answers[own], 0.25)
        expected += text_loss / len(batch)
        expected_returns += text_returns
    assert returns.tolist() == pytest.approx(expected_returns, abs=1e-5)
    assert_close(gradient(loss, agent), gradient(expected, agent), atol=1e-5, rtol=1e-4)


def test_with_no_baseline_each_action_is_weighed_by_its_return():
    agent, labels = make_agent(baseline="none", entropy=0).train(), torch.zeros(4, dtype=int)
    loss, _, episodes = skim.agent_objective(agent, random_texts(20) * 4, labels, 0.0, lambda e, _: 3.0 * e.last)
    assert_close(loss, -3 * episodes.log_probs.sum() / 4 + episodes.cross_entropy(labels)[episodes.last].mean())


def test_a_reward_of_ones_own_replaces_r1():
    agent, texts = make_agent(), random_texts(20, 8)
    _, returns, episodes = skim.agent_objective(agent, texts, torch.tensor([0, 1]), 0.0, lambda e, _: 7.0 * e.mask)
    assert returns.tolist() == [7 * len(path) for path in paths_of(episodes)]


@pytest.mark.parametrize("slip, message", [
    (lambda episodes: episodes.cost / 0, "gave a NaN or an infinity"),
    (lambda episodes: episodes.cost.sum(1), r"must give the shape \(B, T\)"),
    (lambda episodes: episodes.cost[:, :, None], r"must give the shape \(B, T\)"),
    (lambda episodes: 1.0, "must give a tensor, not a float"),
])  # fmt: skip
def test_a_slip_in_a_reward_of_ones_own_is_named(slip, message):
    def mine(episodes, labels):
        return slip(episodes)

    with pytest.raises(SkimError, match=f"the reward mine {message}"):
        skim.agent_objective(make_agent(), random_texts(20, 8), torch.tensor([0, 1]), 0.0, mine)


# ---- Training ----------------------------------------------------------------------------------------------------


def test_the_agent_learns_the_toy(capsys):
    skim.main(["--device", "cpu", "--out", "run"])
    result, screen = json.loads(Path("run/result.json").read_text()), capsys.readouterr().out
    assert result["agent"]["accuracy"] >= 0.98 and result["agent"]["chunks"] <= 2.1
    assert sorted(p["path"] for p in result["agent"]["behaviour"]["paths"][:3]) == [[0, 1], [0, 2], [0, 3]]
    assert result["baselines"]["first"] == pytest.approx(0.5, abs=0.07)  # a third found, a quarter of the rest guessed
    assert len(screen.splitlines()) <= 40 and "[[A noise in the" in screen and "\033" not in screen
    assert "Warning" not in screen
    for epoch in result["history"]:
        assert {"accuracy", "precision", "recall", "f1"} <= epoch["train"].keys() & epoch["validation"].keys()
    curve = [point for point in result["curve"] if point["stage"] == "agent"]
    assert curve[0]["update"] == 0 and curve[-1]["return"] > curve[0]["return"] + 0.15
    assert result["returns"]["agent"] == pytest.approx(-2 * 0.2, abs=0.02)  # and reading in order averages 3 chunks
    assert result["returns"]["confidence"] == pytest.approx(-3 * 0.2, abs=0.04)


def rows_with_clues(counts, clues, noise, seed=0):
    """Texts of one chunk: two of the `clues` words that their label has, and a dozen of `noise` that tell nothing."""
    rng, rows = random.Random(seed), []
    for label, count in enumerate(counts):
        for _ in range(count):
            words = [f"c{label}x{rng.randrange(clues)}" for _ in range(2)]
            words += [f"n{rng.randrange(noise)}" for _ in range(12)]
            rows.append((" ".join(rng.sample(words, 14)), str(label)))
    return rows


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


def test_by_default_a_text_of_one_chunk_is_read_once():
    result = skim.run(Config(reader_epochs=1, epochs=1), rows_with_clues([14] * 10, 4, 300))
    assert result["agent"]["chunks"] == 1 and result["agent"]["flops"] < 1.2 * result["whole"]["flops"]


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
def test_r2_starts_from_the_first_chunk_and_learns_to_read_on():
    rng, rows = random.Random(0), []
    for label in "abc" * 100:  # only the last of three chunks tells the label
        rows.append((" ".join([*rng.choices(WORDS[:3], k=8), *label * 4]), label))
    experiment = skim.Experiment(Config(reward="r2", chunk_size=4, reader_epochs=8, epochs=12), rows)
    experiment.train_reader()
    experiment.train_agent()
    before, after = (skim.evaluate(agent, experiment.data["test"]) for agent in (experiment.reader, experiment.agent))
    assert all(outcome.path == [0] for outcome in before)
    assert all(outcome.path[-1] == 2 for outcome in after)


def test_the_policies_learn_from_a_fifth_of_each_label_that_the_reader_never_saw(monkeypatch):
    rows, seen = [(f"w{n % 15} w{15 + n // 15}", "ab"[n % 3 == 0]) for n in range(210)], {}

    def watching(name):
        def objective(agent, texts, labels, done, usual=getattr(skim, name)):  # noqa: B008
            if agent.training:
                seen.setdefault(name, set()).update(zip((tuple(text.tolist()) for text in texts), labels.tolist()))
            return usual(agent, texts, labels, done)

        return objective

    for name in "reader_objective", "agent_objective":
        monkeypatch.setattr(skim, name, watching(name))
    skim.run(Config(**SMALL), rows * 2)
    assert len(seen["reader_objective"]) == 120 and not seen["reader_objective"] & seen["agent_objective"]
    assert sorted(label for _, label in seen["agent_objective"]) == [0] * 20 + [1] * 10


def test_a_label_with_a_ninth_of_an_even_share_is_repeated_three_times_in_training_and_validation():
    examples = [skim.Example("", torch.tensor([n]), int(n < 10)) for n in range(180)]
    stage = skim.with_rare_repeated(examples[:15], {"train": examples, "validation": examples[8:20]})
    assert [example.label for example in stage["train"]] == [1] * 30 + [0] * 5
    assert [example.label for example in stage["validation"]] == [1] * 6 + [0] * 10


@pytest.mark.slow
def test_a_label_of_two_texts_in_a_hundred_is_found():
    experiment = skim.Experiment(Config(), rows_with_clues([1470, 30], 4, 300))
    experiment.train_reader()
    test = skim.to_examples(experiment.reader, rows_with_clues([490, 100], 4, 300, seed=1))
    recalls = skim.score(skim.read_whole(experiment.reader, test), test, ["common", "rare"])["recalls"]
    assert recalls["common"] > 0.98 and recalls["rare"] > 0.2


@pytest.mark.parametrize("right, wrong, sure", [(800, 200, 0.8), (8, 0, 0.87)])
def test_calibration_makes_the_reader_as_sure_as_it_is_right_and_no_surer_than_few_texts_allow(right, wrong, sure):
    reader, [text] = make_agent(), random_texts(4)
    for weights in reader.classifier_policy.parameters():
        weights.data.zero_()
    reader.classifier_policy.direct.bias.data = 4 * torch.tensor([0.8, 0.1, 0.1]).log()  # 99.95% sure
    examples = [skim.Example("", text, label) for label in [0] * right + [1, 2] * (wrong // 2)]
    skim.calibrate(reader, examples, {})
    [outcome] = skim.read_whole(reader, examples[:1])
    assert outcome.guesses == [0] and outcome.confidences == pytest.approx([sure], abs=0.02)  # 0.87 is 0.8 + 0.2 / 3


@pytest.mark.parametrize("validation, texts", [(10, 10 + 8), (200, 200)])
def test_the_reader_is_calibrated_on_texts_that_it_did_not_learn_from(validation, texts, monkeypatch):
    reader, calls = make_agent(reader_epochs=1), spy(monkeypatch, "calibrate")
    examples = [skim.Example(str(n), torch.tensor([n % 30, n // 30]), 0) for n in range(40 + validation)]
    skim.train_reader(reader, {"train": examples[:40], "validation": examples[40:]})
    used = {int(example.text) for example in calls[0][0][1]}
    assert len(used) == texts and all(n >= 40 or n % 5 == 4 for n in used)


def fit_with_returns(agent, returns, epochs):
    """Trains on one text, where validation gives `returns` in turn. Gives the history, and a bias at each update
    and at each validation."""
    biases, examples = {True: [], False: []}, [skim.Example("", *random_texts(8), 0)]

    def objective(agent, texts, labels, done):
        loss, _, episodes = skim.reader_objective(agent, texts, labels, done)
        biases[agent.training].append(agent.classifier_policy.direct.bias.detach().clone())
        return loss, torch.full([len(texts)], 0.0 if agent.training else next(returns)), episodes

    history = skim.fit(agent, {"train": examples, "validation": examples}, objective, {agent: 0.01}, epochs, "x")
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


@pytest.mark.slow
def test_the_toys_reader_keeps_the_clue_that_it_has_no_use_for():
    experiment = skim.Experiment(Config(seed=8))  # behind a ReLU, filters die until two rooms look alike
    experiment.train_reader()
    texts = [example.tokens[:20] for example in experiment.data["validation"]]
    vectors = experiment.reader.extractor(torch.stack(texts), torch.full([len(texts)], 20))
    rooms = [example.text.partition("!")[0] for example in experiment.data["validation"]]
    looks = [tuple(vector) for vector in vectors.round(decimals=4).tolist()]
    assert len(set(zip(looks, rooms))) == len(set(looks))


def test_by_default_fit_compares_episodes_of_one_text_and_never_those_of_two():
    agent, batches = make_agent(), []
    examples = skim.to_examples(agent, small_rows(7))

    def objective(agent, texts, labels, done):
        batches.extend([texts] * agent.training)
        return skim.agent_objective(agent, texts, labels, done)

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

    def objective(agent, texts, labels, done):
        loss, returns, episodes = skim.agent_objective(agent, texts, labels, done)
        columns = episodes.answers, labels, episodes.mask.sum(1), returns, episodes.entropies.sum(1)
        played[agent.training].append(list(zip(*(column.tolist() for column in columns))))
        shares.extend([done] * agent.training)
        return loss, returns, episodes

    def figures(batches):
        answers, labels, *others = zip(*sum(batches, []))
        return skim.metrics(answers, labels) | dict(zip(["chunks", "return", "entropy"], map(fmean, others)))

    history = skim.fit(agent, {"train": examples[:20], "validation": examples[20:]}, objective, {agent: 0.01}, 2, "x")
    assert shares == pytest.approx([i / 6 for i in range(6)])
    for epoch, row in enumerate(history):
        assert (row["stage"], row["epoch"]) == ("x", epoch + 1)
        assert row["train"] == pytest.approx(figures(played[True][3 * epoch : 3 * epoch + 3]))
        assert row["validation"] == pytest.approx(figures([played[False][epoch + 1]]))
    for update, point, batch in zip([0, 3, 6], agent.curve, played[False], strict=True):
        point.pop("kept", None)
        assert point == pytest.approx(figures([batch]) | dict(stage="x", update=update))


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


@pytest.mark.parametrize("extractor", ["cnn", "distilbert"])
@pytest.mark.parametrize("reward, cold_start", [("r1", False), ("r2", False), ("r1", True)])
def test_after_a_warm_start_only_the_two_policies_learn_and_with_no_dropout(encoders, extractor, reward, cold_start):
    agent, noisy = make_agent(extractor=encoders[extractor], epochs=1, reward=reward, cold_start=cold_start), []
    examples, before = skim.to_examples(agent, small_rows(20)), {k: v.clone() for k, v in agent.state_dict().items()}
    agent.extractor.register_forward_hook(lambda module, inputs, vectors: noisy.append(module.training))
    skim.train_agent(agent, {"train": examples, "validation": examples})
    changed = {name.split(".")[0] for name, now in agent.state_dict().items() if not torch.equal(before[name], now)}
    others = {"memory", "classifier_policy"} | ({"extractor"} if extractor == "cnn" else set())
    assert changed == {"stop_policy", "next_policy"} | (others if cold_start else set()) and any(noisy) == cold_start


@pytest.mark.parametrize("moves, training", [("forward", True), ("any", True), ("any", False)])
def test_the_reader_learns_after_every_chunk_in_order_or_with_free_moves_in_any(moves, training):
    reader, texts = make_agent(moves=moves).train(training), random_texts(24, 8) * 20
    loss, returns, episodes = skim.reader_objective(reader, texts, torch.ones(40, dtype=int), 0.0)
    paths = paths_of(episodes)
    logits = [row[: len(path)] for row, path in zip(episodes.logits, paths)]
    errors = [-steps.log_softmax(1)[:, 1] for steps in logits]
    hits = [(steps.argmax(1) == 1).float() for steps in logits]
    assert_close(loss, sum(steps.mean() + steps[-1] for steps in errors) / 2 / 40)  # half is the last step's
    assert_close(returns, torch.stack([(steps.mean() + steps[-1]) / 2 for steps in hits]))
    assert list(map(sorted, paths)) == [[0, 1, 2, 3, 4, 5], [0, 1]] * 20
    assert (paths == list(map(sorted, paths))) == (moves == "forward" or not training)


@pytest.mark.parametrize("extractor", ["cnn", "distilbert"])
def test_the_reader_has_dropout_in_every_update_and_in_no_validation(encoders, extractor):
    agent, modes = make_agent(extractor=encoders[extractor]), []
    examples = skim.to_examples(agent, small_rows(20))

    def objective(network, texts, labels, done):
        modes.append((torch.is_grad_enabled(), network.extractor.training))
        return skim.reader_objective(network, texts, labels, done)

    skim.fit(agent, {"train": examples, "validation": examples}, objective, {agent: 0.01}, 2, "reader")
    assert modes == [(False, False), (True, True)] * 2 + [(False, False)]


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


# ---- Extractors and FLOPs ----------------------------------------------------------------------------------------


@every_extractor
def test_the_flop_formulas_agree_with_torchs_counter(encoders, extractor):
    agent = make_agent(extractor=encoders[extractor])
    if extractor != "cnn":
        agent.extractor.encoder.set_attn_implementation("eager")  # torch counts nothing for fused attention
    with FlopCounterMode(display=False) as counter:
        episodes = skim.rollout(agent, random_texts(12), along([[0, 2]]))
    opening_move = 2 * 64 * ((4 + 128 + 2) + (agent.state_width + 128 + 4))  # reads nothing: not charged
    assert episodes.flops.sum() == counter.get_total_flops() - opening_move
    with FlopCounterMode(display=False) as counter:
        episodes = skim.follow(agent, random_texts(12), [[0, 1, 2]])
    assert episodes.flops.sum() == counter.get_total_flops()


def test_a_free_opening_move_costs_the_next_policys_flops_unless_there_is_one_chunk():
    flops = skim.rollout(make_agent(moves="any"), random_texts(8, 4), along([[1, 0], [0]])).flops
    assert flops[0, 0] - flops[0, 1] == flops[0, 0] - flops[1, 0] == 2 * 64 * (260 + 64 + 64 + 6)


@pytest.mark.parametrize("extractor, layers, thesis", [("distilbert", 6, 0.85e9), ("roberta", 12, 1.71e9)])
def test_the_flop_formula_gives_table_5_2(encoders, extractor, layers, thesis):
    read = make_agent(extractor=encoders[extractor]).extractor
    read.width = 768
    read.encoder.config.update(dict(num_hidden_layers=layers, intermediate_size=3072))
    assert read.flops(torch.tensor(18)).item() / 2 == pytest.approx(thesis, rel=0.005)  # multiply-adds, 20 tokens


@pytest.mark.parametrize("extractor", ["distilbert", "roberta"])
def test_special_tokens_in_a_text_are_text(encoders, extractor):
    read = make_agent(extractor=encoders[extractor]).extractor
    ids, _ = read.tokenize("[PAD] <s> <pad> </s> <mask> [SEP]")
    assert ids and set(ids) & set(read.tokenizer.all_special_ids) <= {read.tokenizer.unk_token_id}


@pytest.mark.parametrize("text, words", [
    ("काम कम किताब", ["काम", "कम", "किताब"]),
    ("مُحَمَّد می\u200cخواهم", ["مُحَمَّد", "می\u200cخواهم"]),
    ("Don’t, don't 'stop' x_1!", ["don't", "don't", "stop", "x_1"]),
    ("good👍👍🏽 👨\u200d👩\u200d👧 ❤\ufe0f🇹🇷🇯🇵", ["good", "👍", "👍🏽", "👨\u200d👩\u200d👧", "❤\ufe0f", "🇹🇷", "🇯🇵"]),
    ("我爱iPhone。すごい", ["我", "爱", "iphone", "す", "ご", "い"]),
    ("ดีมาก 좋은 영화", ["ดี", "ม", "า", "ก", "좋은", "영화"]),
])  # fmt: skip
def test_the_cnn_keeps_words_whole_and_reads_a_script_without_spaces_by_characters(text, words):
    cnn = skim.build_agent([text, f"{text} too"], ["a", "b"], Config()).extractor
    ids, starts = cnn.tokenize(text)
    assert [list(cnn.ids)[i - 1] for i in ids] == words
    assert [text[start].lower() for start in starts] == [word[0] for word in words]


def test_the_vocabulary_tells_nothing_of_any_one_text():
    texts = ["the zebra paid 4111 for Quentin's asthma"] * 3 + ["zebra for the", "and the yak", "a yak and"]
    assert skim.vocabulary_of(texts) == skim.vocabulary_of(texts[::-1]) == ["and", "for", "the", "yak", "zebra"]
    assert skim.vocabulary_of(["on on off", "on off off"]) == ["off", "on"]  # two texts, though of the same words


def test_a_chunk_that_no_filter_matches_well_still_has_a_vector():
    cnn = make_agent().extractor
    cnn.convolution.bias.data.fill_(-10)
    one, other = cnn(torch.stack(random_texts(4, 4)), torch.tensor([4, 4]))
    assert one.max() < 0 and not torch.allclose(one, other)


def test_an_encoders_vectors_are_standardised_however_often_it_is_prepared(encoders):
    agent, texts = make_agent(extractor=encoders["distilbert"]), random_texts(*[4] * 40)
    for _ in range(2):
        skim.prepare_encoder(agent.extractor, {"train": [skim.Example("", text, 0) for text in texts]}, agent.config)
        vectors = agent.extractor(torch.stack(texts), torch.full((40,), 4))
        assert vectors.mean(0).abs().max() < 1e-3 and (vectors.std(0, False) - 1).abs().max() < 1e-3


# ---- Evaluation --------------------------------------------------------------------------------------------------


def test_the_four_metrics_are_macro_averages():
    # label 0: precision 2/2, recall 2/3, F1 4/5. Label 1: precision 1/2, recall 1/1, F1 2/3.
    expected = dict(accuracy=3 / 4, precision=3 / 4, recall=5 / 6, f1=11 / 15)
    assert skim.metrics(answers=[0, 0, 1, 1], labels=[0, 0, 0, 1]) == pytest.approx(expected)


def outcome(guesses, confidences=(), costs=(), path=None, returns=()):
    return skim.Outcome(path or list(range(len(guesses))), guesses, confidences, [], returns, costs)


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
    assert skim.compare_returns(agents, test, validation) == {"agent": -1.5, "confidence": -3}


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
    found = skim.behaviour([outcome([], path=path)] * 9 + [outcome([], path=[0, 3])], [outcome([0] * 12)] * 10)
    assert found.pop("rereads") == (0 if name else 0.9)
    assert found == {"name": name, "paths": [{"path": path, "share": 0.9}, {"path": [0, 3], "share": 0.1}]}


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
    agent.stop_policy.register_forward_hook(lambda module, inputs, logits: torch.randn_like(logits))
    test = skim.to_examples(reader, small_rows(120, seed=1))
    wholes = [list(range(math.ceil(len(example.tokens) / 4))) for example in test]
    for i in range(100):  # most labels are what the reader says after its second chunk
        test[i] = test[i]._replace(label=read_alone(reader, test[i], [0, 1])[-1][0])
    experiment = skim.Experiment(Config(**SMALL), small_rows())
    experiment.agent, experiment.reader, experiment.data = agent, reader, {"test": test, "validation": test[:5]}
    outcomes = skim.evaluate(agent, test)
    result = experiment.judge(outcomes, skim.read_whole(reader, test), test)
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
        assert {key: result[name][key] for key in result[name].keys() - {"behaviour", "recalls"}} == pytest.approx(
            expected
        )
        assert 0.1 < right < 0.9
        if name == "agent":
            recalls = {"abc"[k]: fmean(a == k for a, label in zip(answers, labels) if label == k) for k in {*labels}}
            assert result["agent"]["recalls"] == pytest.approx(recalls)
    rules = result["baselines"]
    assert len(set(rules.values())) == len(rules) == 6  # so that one rule can't pass for another
    assert rules["first"] == pytest.approx(schedule(lambda whole, k: whole[:k]))
    assert rules["spread"] == pytest.approx(schedule(lambda whole, k: [i * len(whole) // k for i in range(k)]))
    assert rules["replay"] == pytest.approx(accuracy(paths))
    # A threshold may pass the agent's FLOPs by a part of one text.
    assert rules["confidence"] == pytest.approx(until_sure(wholes), abs=1.01 / len(test))
    assert rules["shuffled"] == pytest.approx(until_sure(shuffles), abs=1.01 / len(test))
    assert rules["backwards"] == pytest.approx(until_sure([whole[::-1] for whole in wholes]), abs=1.01 / len(test))
    assert result["majority"] == max(map(labels.count, labels)) / len(test)
    commonest = result["agent"]["behaviour"]["paths"][0]
    assert commonest["share"] == paths.count(commonest["path"]) / len(test) == max(map(paths.count, paths)) / len(test)


# ---- The toy, and a new world ------------------------------------------------------------------------------------


def assert_disjoint(splits):
    texts = [{" ".join(text.lower().split()) for text, _ in rows} for rows in splits.values()]
    assert sum(map(len, texts)) == len(set.union(*texts))


def test_the_toys_splits_share_no_text_and_its_clue_is_true():
    assert_disjoint(skim.load_data(Config())[0])
    for text, animal in skim.toy(50, chunks=8):
        words = re.findall(r"\w+", text)
        chunk = 1 + ["kitchen", "cellar", "attic"].index(words[4])
        assert len(words) == 160 and words.count(animal) == 1 and words.index(animal) // 20 == chunk


class EvenChunks(skim.Environment):
    """Only even chunks may be read, a place also tells a chunk's length, and the agent knows its text's."""

    hint_width = 1

    def __init__(self, config):
        super().__init__(config)
        self.place_width += 1

    def observe(self, step, rows, position):
        seen = super().observe(step, rows, position)
        seen.legal[:, 1:STOP:2] = False
        seen.places = torch.cat([seen.places, self.lengths[rows, :, None]], 2)
        seen.hints = self.count[rows, None].float()
        return seen


@both_moves
def test_an_environment_of_ones_own_decides_what_is_legal_what_a_place_is_and_what_is_known(moves, monkeypatch):
    rollouts = spy(monkeypatch, "rollout")
    assert skim.run(Config(**SMALL, moves=moves), small_rows(), environment=EvenChunks)["custom"] == {
        "environment": "EvenChunks"
    }
    assert {chunk for _, episodes in rollouts for path in paths_of(episodes) for chunk in path} == {0, 2, 4}
    agent, states = rollouts[-1][0][0], []
    agent.next_policy.register_forward_pre_hook(lambda module, inputs: states.append(inputs[0]))
    skim.rollout(agent, [torch.ones(20, dtype=int), torch.ones(9, dtype=int)])
    assert states[0][:, -1].tolist() == states[1][:, -1].tolist() == [5, 3]  # before the first chunk, and after it
    assert agent.next_policy[-1].out_features == (5 if moves == "forward" else 7)

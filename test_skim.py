"""The method's tests, in the order of skim.py's parts. Each test's name is the sentence that it proves.

Those of users' files, encoders, saved runs and the flags are in skim_extras/tests, and borrow the helpers here.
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
    agent = skim.build_agent([" ".join(WORDS)], ["a", "b", "c"], config).eval()
    for policy in (agent.stop_policy, agent.next_policy, agent.classifier_policy):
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
        for extractor, expected in ("cnn", (0.05, "all", 7, 400)), ("distilbert", (0.04, 3000, 7, 400)):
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
    assert tokens.flatten()[: sum(lengths)].tolist() == list(range(1, sum(lengths) + 1))


def test_forward_moves_start_at_chunk_0_skip_three_at_most_and_reread_once():
    environment = skim.Environment(Config(chunk_size=4, device="cpu"))
    allowed = [environment.reset(random_texts(24)).legal[0].tolist()]
    allowed += [environment.step(torch.tensor([chunk])).legal[0].tolist() for chunk in (0, 0, 3, 5, 5)]
    assert allowed == [  # six chunks, then STOP
        [1, 0, 0, 0, 0, 0, 0],
        [1, 1, 1, 1, 0, 0, 1],
        [0, 1, 1, 1, 0, 0, 1],
        [0, 0, 0, 1, 1, 1, 1],
        [0, 0, 0, 0, 0, 1, 1],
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
    episodes = skim.rollout(make_agent(), random_texts(3), along([[0, 0]]))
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
    assert state.shape == (3, (128 if memory == "lstm" else width) + 4) and logits.shape == (3, 3)
    assert agent.stop_policy(state).shape == (3, 2) and agent.next_policy(state).shape == (3, 4)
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


def test_memory_starts_empty():
    agent, [text] = make_agent(), random_texts(4)
    skim.rollout(agent, random_texts(30), never_stop)
    empty = torch.zeros(1, 128)
    summary, _ = agent.memory.lstm(agent.extractor(text[None], torch.tensor([4])), (empty, empty))
    assert_close(skim.rollout(agent, [text]).states[:, 0, :128], summary)


def test_a_finished_episode_gains_no_reward_flops_or_gradient():
    agent, texts, labels = make_agent(), random_texts(8, 24), torch.tensor([0, 1])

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


def test_what_training_keeps_for_the_gradient_grows_with_the_tokens_read():
    def bytes_kept(tokens, steps):
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            episodes = skim.rollout(agent, random_texts(tokens) * 4, along([range(steps)] * 4))
        return sum(kept.values()) + sum(table.nbytes for table in vars(episodes).values())

    agent = make_agent(chunk_size=20).train()
    assert bytes_kept(8000, 400) < 11 * bytes_kept(800, 40)
    assert bytes_kept(40_000, 40) < 1.5 * bytes_kept(800, 40)


def test_a_long_text_shares_its_batch_with_few_others():
    groups = skim.group_by_length([40_000, *[50] * 300, 3000], 256)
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


EVERY_PATH = [[0], [0, 0], [0, 1], [0, 0, 1], [0, 1, 1], [0, 0, 1, 1]]  # through a text of two chunks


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
    monkeypatch.setattr(skim, "REREAD_WEIGHT", 0)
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
    assert agent.classifier_policy[0].weight.grad is None and agent.extractor.embedding.weight.grad.any()


def test_under_r2_the_answer_is_a_sampled_action():
    agent = make_agent(reward="r2").train()
    episodes = skim.agent_objective(agent, random_texts(4) * 64, torch.zeros(64, dtype=torch.long), 0.0)[2]
    assert (episodes.answers != episodes.logits[episodes.last].argmax(1)).any()
    episodes.log_probs.sum().backward()
    assert agent.classifier_policy[0].weight.grad.any()


def test_a_free_opening_move_counts_in_the_first_steps_entropy():
    agent = make_agent(moves="any")
    for policy in agent.stop_policy, agent.next_policy:
        torch.nn.init.zeros_(policy[-1].weight), torch.nn.init.zeros_(policy[-1].bias)
    episodes = skim.rollout(agent, random_texts(8), along([[1]]))
    assert episodes.entropies.item() == pytest.approx(2 * math.log(2))  # two chunks to open, then stop or the other


def test_the_entropy_bonus_lowers_the_loss_until_it_has_faded_unless_nothing_is_at_stake():
    agent, texts = make_agent(entropy=0.5), random_texts(20)
    start, end = (skim.agent_objective(agent, texts, torch.tensor([0]), progress) for progress in (0.0, 1.0))
    assert_close(end[0] - start[0], 0.5 * start[2].entropies.sum())
    agent.stakes = 0.0
    assert_close(skim.agent_objective(agent, texts, torch.tensor([0]), 0.0)[0], end[0])


def loss_by_hand(agent, text, label, paths, answers, done):
    """One text's loss under forward moves, a step at a time, from the agent's layers and none of skim's functions."""
    config, chunks, played, returns = agent.config, text.split(4), [], []
    for path, answer in zip(paths, answers):
        past, log_prob, entropy, rereading = None, 0, 0, 0
        for t, here in enumerate(path):
            past = agent.memory.lstm(agent.extractor(chunks[here][None], torch.tensor([4]))[0], past)
            belief = agent.classifier_policy(past[0]).log_softmax(0)
            place = torch.tensor([here + 1.0, len(chunks) - here - 1, t + 1]).log1p()
            state = torch.cat([past[0], place, torch.tensor([math.log(1.01 - belief.max().exp().item())])])
            moves = [m for m in range(3) if here + m < len(chunks) and path[: t + 1].count(here + m) < 2]
            if moves:
                go, stop = agent.stop_policy(state).softmax(0)
                chances = dict(zip([*moves, "stop"], [*(go * agent.next_policy(state)[moves].softmax(0)), stop]))
                log_prob += chances[path[t + 1] - here if t + 1 < len(path) else "stop"].log()
                entropy -= sum(p * p.log() for p in chances.values())
                rereading -= (1 - chances[0]).log() if 0 in chances else 0
        late = config.gamma ** (len(path) - 1)
        if config.reward == "r1":
            rewards = [-config.alpha * config.gamma**t for t in range(len(path))] + [late * belief[label].item()]
        else:
            rewards, log_prob = [late * (1 if answer == label else -1)], log_prob + belief[answer]
        rest = -late * belief[label] - config.entropy * (1 - done) * entropy
        penalty = 0.3 * rereading
        played.append((sum(rewards), log_prob, rest + penalty))
        returns.append(sum(rewards) - penalty.item())
    total = sum(earned for earned, _, _ in played)
    return returns, sum(rest - (earned - (total - earned) / (len(paths) - 1)) * lp for earned, lp, rest in played)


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


def test_with_no_baseline_each_action_is_weighed_by_its_return(monkeypatch):
    calls = spy(monkeypatch, "reinforce_loss")
    skim.agent_objective(make_agent(baseline="none").train(), random_texts(20) * 4, torch.zeros(4, dtype=int), 0.0)
    assert calls[0][0][3] == 0


def test_a_reward_of_ones_own_replaces_r1():
    agent, texts = make_agent(), random_texts(20, 8)
    _, returns, episodes = skim.agent_objective(agent, texts, torch.tensor([0, 1]), 0.0, lambda e, _: 7.0 * e.mask)
    assert returns.tolist() == [7 * len(path) for path in paths_of(episodes)]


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
    assert len(curve) >= 20 and curve[0]["update"] == 0 and curve[-1]["return"] > curve[0]["return"] + 0.2
    assert curve[0].keys() == {"stage", "update", "return", "accuracy", "chunks", "entropy"}


def rows_with_clues(counts, clues, noise, seed=0):
    """Texts of one chunk: two of the `clues` words that their label has, and a dozen of `noise` that tell nothing."""
    rng, rows = random.Random(seed), []
    for label, count in enumerate(counts):
        for _ in range(count):
            words = [f"c{label}x{rng.randrange(clues)}" for _ in range(2)]
            words += [f"n{rng.randrange(noise)}" for _ in range(12)]
            rows.append((" ".join(rng.sample(words, 14)), str(label)))
    return rows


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
    result = skim.run(Config(reader_epochs=10, batch_size=8), rows_with_clues([14] * 10, 4, 300))
    assert result["agent"]["chunks"] == 1 and result["agent"]["flops"] < 1.2 * result["whole"]["flops"]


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


def test_with_free_moves_the_agent_reads_only_the_chunk_that_holds_the_answer():
    examples, outcomes = trained_on_last_chunks(moves="any", alpha=0.1)
    assert [outcome.path for outcome in outcomes] == [[len(example.tokens) // 4 - 1] for example in examples]
    assert [outcome.guesses[-1] for outcome in outcomes] == [example.label for example in examples]


@pytest.mark.slow
def test_a_higher_price_buys_fewer_chunks():
    cheap, dear = (skim.score(*trained_on_last_chunks(alpha=alpha)[::-1]) for alpha in (0.01, 2.0))
    assert dear["chunks"] == 1 and cheap["chunks"] > 2 and cheap["accuracy"] > dear["accuracy"] + 0.2


@pytest.mark.slow
def test_r2_starts_from_the_first_chunk_and_learns_to_read_on_without_rereading():
    rng, rows = random.Random(0), []
    for label in "abc" * 100:  # only the last of three chunks tells the label
        rows.append((" ".join([*rng.choices(WORDS[:3], k=8), *label * 4]), label))
    experiment = skim.Experiment(Config(reward="r2", chunk_size=4, reader_epochs=8, epochs=12), rows)
    experiment.train_reader()
    experiment.train_agent()
    before, after = (skim.evaluate(agent, experiment.data["test"]) for agent in (experiment.reader, experiment.agent))
    assert all(outcome.path == [0] for outcome in before)
    assert all(outcome.path in ([0, 2], [0, 1, 2]) for outcome in after)


def test_the_policies_learn_from_a_fifth_of_each_label_that_the_reader_never_saw(monkeypatch):
    rows, fits = [(f"text {n}", "ab"[n % 3 == 0]) for n in range(210)], spy(monkeypatch, "fit")
    skim.run(Config(**SMALL), rows * 2)
    reader, policies = ({(e.text, e.label) for e in arguments[1]["train"]} for arguments, _ in fits)
    assert len(reader) == 120 and not reader & policies
    assert sorted(label for _, label in policies) == [0] * 20 + [1] * 10


def test_a_label_that_is_nine_times_as_rare_is_repeated_three_times_in_training_and_validation():
    examples = [skim.Example("", torch.tensor([n]), int(n < 10)) for n in range(100)]
    shares = skim.share_out({"train": examples, "validation": examples[8:20]})
    rare = [[sum(example.label for example in share[split]) for split in ("train", "validation")] for share in shares]
    assert rare == [[8 * 3, 2 * 3], [2 * 3 * 5, 2 * 3]]  # the policies' epoch is five passes


def test_the_last_step_has_half_of_the_readers_loss_and_shares_the_rest():
    chances = torch.tensor([[0.5, 0.25, 0.125], [0.5, 0.5, 0.5]])  # of label 0, after each step
    logits = torch.stack([chances, 1 - chances], 2).log()
    episodes = skim.Episodes(torch.tensor([[0, 1, 2], [0, STOP, STOP]]), logits, torch.zeros(2), torch.zeros(2, 3))
    bits = episodes.mean_error(torch.tensor([0, 0])) / math.log(2)
    assert bits.tolist() == pytest.approx([(2 + 3) / 2, 1])


@pytest.mark.parametrize("last, stakes", [(0.9, 1), (0.5 * math.exp(0.125), 0.25), (0.5, 0), (0.4, 0)])
def test_exploring_and_the_search_for_a_clue_follow_what_reading_on_gains(last, stakes, monkeypatch):
    reader, examples = make_agent(epochs=3), [skim.Example("", text, 0) for text in random_texts(8, 8)]
    monkeypatch.setattr(skim, "evaluate", lambda *_: [skim.Outcome([0, 1], [0, 0], [0.5, last], [], [], 0)])
    skim.start_policies(reader, examples)
    assert reader.stakes == pytest.approx(stakes)
    skim.train_agent(reader, {"train": examples, "validation": examples})
    heeded = [policy[0].weight[:, :128].any().item() for policy in (reader.stop_policy, reader.next_policy)]
    assert heeded == [False, stakes == 1] and reader.stop_policy[-1].weight.any()


def test_the_reader_is_calibrated_on_validation_and_keeps_its_answers(monkeypatch):
    monkeypatch.setattr(skim, "fit", lambda *_: [])
    reader, [text] = make_agent(), random_texts(4)
    reader.classifier_policy[-1].weight.data.zero_()
    reader.classifier_policy[-1].bias.data = 4 * torch.tensor([0.8, 0.1, 0.1]).log()  # 99.95% sure
    examples = [skim.Example("", text, label) for label in [0] * 8 + [1, 2]]  # and right 80% of the time
    assert skim.validate(reader, examples, skim.reader_objective, 1)["return"] == pytest.approx(-0.639, abs=1e-3)
    skim.train_reader(reader, {"train": examples[:8], "validation": examples})
    [outcome] = skim.evaluate(reader, examples[:1], [[0]])
    assert outcome.guesses == [0] and outcome.confidences == pytest.approx([0.8])


def fit_with_returns(agent, returns, epochs):
    """Trains on one text, where validation gives `returns` in turn. Gives the history, and a bias at each turn."""
    biases, examples = [], [skim.Example("", *random_texts(8), 0)]

    def objective(agent, texts, labels, done):
        loss, _, episodes = skim.reader_objective(agent, texts, labels, done)
        if not agent.training:
            biases.append(agent.classifier_policy[0].bias.clone())
        episodes.entropies = torch.zeros(1)
        return loss, torch.tensor([0.0 if agent.training else next(returns)]), episodes

    return skim.fit(agent, {"train": examples, "validation": examples}, objective, {agent: 0.01}, epochs, "x"), biases


def test_training_keeps_the_trained_weights_with_the_best_validation_return():
    agent = make_agent()
    _, biases = fit_with_returns(agent, iter([9.0, 1.0, 3.0, 2.0]), 3)  # the first is of update 0
    assert [torch.equal(bias, agent.classifier_policy[0].bias) for bias in biases] == [False, False, True, False]


@pytest.mark.parametrize("rises, updates", [(3, 8), (12, 17), (99, 30)])
def test_with_no_epochs_given_training_ends_when_validation_stalls_or_at_the_cap(rises, updates, monkeypatch):
    monkeypatch.setattr(skim, "PATIENCE", 5)
    monkeypatch.setattr(skim, "MOST_UPDATES", 30)
    history, _ = fit_with_returns(make_agent(), (min(turn, rises) for turn in itertools.count()), None)
    assert len(history) == updates


@pytest.mark.parametrize("stakes, updates", [(1.0, 40), (0.4, 20)])
def test_policies_that_gain_nothing_explore_half_as_long_where_little_is_at_stake(stakes, updates, monkeypatch):
    monkeypatch.setattr(skim, "PATIENCE", 5)
    monkeypatch.setattr(skim, "EXPLORING", 40)
    monkeypatch.setattr(skim, "GAIN", math.inf)
    agent, examples = make_agent(), [skim.Example("", *random_texts(8), 0)]
    agent.stakes = stakes
    skim.train_agent(agent, {"train": examples, "validation": examples})
    assert agent.curve[-1]["update"] == updates and len(agent.curve) > 20


@pytest.mark.parametrize("stage, accuracy, update, ends", [
    ("reader", 1.0, 100, True), ("reader", 0.999, 100, False), ("reader", 1.0, 99, False), ("agent", 1.0, 100, False),
])  # fmt: skip
def test_only_a_reader_that_makes_no_mistake_ends_after_100_updates(stage, accuracy, update, ends):
    curve = [{"stage": stage, "update": n, "return": n, "accuracy": accuracy, "entropy": 0} for n in (0, update)]
    assert skim.has_stalled(curve, skim.PATIENCE, skim.EXPLORING) == ends


@pytest.mark.slow
def test_the_toys_reader_keeps_the_clue_that_it_has_no_use_for():
    experiment = skim.Experiment(Config(seed=8))  # trained on, this one's filters die until two rooms look alike
    experiment.train_reader()
    texts = [example.tokens[:20] for example in experiment.data["validation"]]
    vectors = experiment.reader.extractor(torch.stack(texts), torch.full([len(texts)], 20))
    rooms = [example.text.partition("!")[0] for example in experiment.data["validation"]]
    looks = [tuple(vector) for vector in vectors.round(decimals=4).tolist()]
    assert len(set(zip(looks, rooms))) == len(set(looks))


def test_by_default_fit_compares_episodes_of_one_text_and_never_those_of_two(monkeypatch):
    agent, baselines, rollouts = make_agent(), spy(monkeypatch, "leave_one_out"), spy(monkeypatch, "rollout")
    examples = skim.to_examples(agent, small_rows(7))
    arguments = agent, {"train": examples, "validation": examples}, skim.agent_objective, {agent: 0.01}, 1, "test"
    skim.fit(*arguments)
    texts = next(arguments[1] for arguments, _ in rollouts if arguments[2] is skim.sample)
    assert [text is texts[i - i % 4] for i, text in enumerate(texts)] == [True] * 28 and baselines[0][0][2] == 4
    with pytest.warns(UserWarning, match="no baseline"):
        skim.fit(*arguments, repeats=1)
    assert len(baselines) == 1


def test_an_update_clips_the_gradient():
    weights = torch.zeros(2, requires_grad=True)
    skim.update(torch.optim.SGD([weights], lr=1), weights @ torch.tensor([30.0, 40.0]))
    assert weights.tolist() == pytest.approx([-0.6, -0.8])


def test_the_seed_decides_the_weights_the_batches_and_the_episodes():
    def draws(seed):
        with skim.seeded(Config(seed=seed).resolved()):
            return random.random(), torch.rand(1).item(), make_agent(seed=seed).memory.lstm.weight_ih[0, 0].item()

    assert draws(1) == draws(1) and all(one != two for one, two in zip(draws(1), draws(2)))


def test_after_stage_1_the_stop_policy_heeds_the_doubt_and_not_the_summary():
    experiment = skim.Experiment(Config(**SMALL), small_rows())
    experiment.train_reader()
    states = torch.zeros(3, 132)
    states[1, :128], states[2, -1] = 1, 1
    blank, other_summary, other_doubt = experiment.reader.stop_policy[0](states)
    assert torch.allclose(blank, other_summary) and not torch.allclose(blank, other_doubt, atol=0.1)


def test_the_history_and_the_curve_hold_the_figures_of_the_episodes():
    agent, played, shares = make_agent(batch_size=8), [], []
    examples = skim.to_examples(agent, small_rows(50))

    def objective(agent, texts, labels, done):
        loss, returns, episodes = skim.agent_objective(agent, texts, labels, done)
        columns = episodes.answers, labels, episodes.mask.sum(1), returns, episodes.entropies.sum(1)
        played.append(list(zip(*(column.tolist() for column in columns))))
        shares.extend([done] * agent.training)
        return loss, returns, episodes

    def figures(batches):
        answers, labels, chunks, returns, entropies = zip(*sum(batches, []))
        return skim.metrics(answers, labels) | {"chunks": fmean(chunks), "return": fmean(returns)}, fmean(entropies)

    data = {"train": examples[:20], "validation": examples[20:]}
    history = skim.fit(agent, data, objective, {agent: 0.01}, 2, "x", 4)
    assert shares == pytest.approx([i / 6 for i in range(6)])
    validations, updates = played[::2], played[1::2]  # in so short a run, there is a validation after each update
    for epoch, row in enumerate(history):
        assert (row["stage"], row["epoch"]) == ("x", epoch + 1)
        assert row["train"] == pytest.approx(figures(updates[3 * epoch : 3 * epoch + 3])[0])
        assert row["validation"] == pytest.approx(figures([validations[3 * epoch + 3]])[0])
    for update, (point, batch) in enumerate(zip(agent.curve, validations, strict=True)):
        expected, entropy = figures([batch])
        expected |= dict(stage="x", update=update, entropy=entropy)
        assert point == pytest.approx({name: expected[name] for name in point})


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


def test_the_reader_trains_on_paths_with_gaps_or_in_any_order(monkeypatch):
    calls, whole = spy(monkeypatch, "follow"), list(range(6))
    for moves, training in ("forward", True), ("any", True), ("any", False):
        reader = make_agent(moves=moves).train(training)
        loss, _, episodes = skim.reader_objective(reader, random_texts(24) * 40, torch.ones(40, dtype=int), 0.0)
        errors = [-row[: len(path)].log_softmax(1)[:, 1] for row, path in zip(episodes.logits, calls[-1][0][2])]
        assert_close(loss, sum(steps.mean() + steps[-1] for steps in errors) / 2 / 40)  # half is the last step's
    gaps, shuffled, tested = (arguments[2] for arguments, _ in calls)
    assert 10 < gaps.count(whole) < 35 and all(path == sorted(path) and path[0] == 0 for path in gaps)
    assert shuffled.count(whole) < 3 and all(sorted(path) == whole for path in shuffled) and tested == [whole] * 40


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
    opening_move = 2 * sum(132 * 64 + 2 * 64 * 64 + 64 * outputs for outputs in (2, 4))  # reads nothing: not charged
    assert episodes.flops.sum() == counter.get_total_flops() - opening_move
    with FlopCounterMode(display=False) as counter:
        episodes = skim.follow(agent, random_texts(12), [[0, 1, 2]])
    assert episodes.flops.sum() == counter.get_total_flops()


def test_a_free_opening_move_costs_the_next_policys_flops_unless_there_is_one_chunk():
    flops = skim.rollout(make_agent(moves="any"), random_texts(8, 4), along([[1, 0], [0]])).flops
    assert flops[0, 0] - flops[0, 1] == flops[0, 0] - flops[1, 0] == 2 * 64 * (132 + 64 + 64 + 6)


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
    cnn = skim.build_agent([text], ["a", "b"], Config()).extractor
    ids, starts = cnn.tokenize(text)
    assert [list(cnn.ids)[i - 1] for i in ids] == words
    assert [text[start].lower() for start in starts] == [word[0] for word in words]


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


def outcome(guesses, confidences=(), costs=(), path=None):
    return skim.Outcome(path or list(range(len(guesses))), guesses, confidences, [], costs, sum(costs))


def test_the_confidence_rule_reads_on_where_it_is_least_sure_until_its_chunks_or_flops_are_spent():
    unsure = outcome([0, 1, 1], [0.6, 0.99, 0.5], [10, 2, 10])
    misled = outcome([1, 0, 1], [0.7, 0.8, 0.9], [10, 10, 4])
    rule = functools.partial(skim.until_sure, [unsure, misled], [skim.Example("", None, 1)] * 2)
    assert [rule(chunks) for chunks in (1, 1.5, 2, 2.5, 3, 4)] == [0.5, 1, 0.5, 1, 1, 1]
    # Both first chunks cost 20. Then 2 more mend one answer, 10 more spoil the other, and 4 more mend it.
    assert [rule(flops=total / 2) for total in (20, 22, 24, 32, 36, 99)] == [0.5, 1, 1, 0.5, 1, 1]


def test_fixed_schedules_are_interpolated_to_the_agents_flops(monkeypatch):
    def right_after_chunk_3(reader, examples, paths):
        return [outcome([int(3 in path)], costs=[costs[chunk] for chunk in path], path=path) for path in paths]

    monkeypatch.setattr(skim, "evaluate", right_after_chunk_3)
    costs, examples = [10, 10, 10, 4, 10, 2], [skim.Example("", None, 1)]
    rule = functools.partial(skim.fixed_schedule, None, examples, [outcome([0] * 6, costs=costs)])
    assert [rule(flops, spread=False) for flops in (5, 30, 31, 34, 99)] == [0, 0, 0.25, 1, 1]
    assert [rule(flops, spread=True) for flops in (12, 14, 26, 30)] == [0.5, 1, 0.25, 0]  # [0], [0, 3], [0, 2, 4]


@pytest.mark.parametrize("path, name", [
    ([0], "First-Chunk Focus"), (list(range(12)), "Full-Read Tendency"), ([0, 2, 4, 6, 8], "Skip-Twice Strategy"),
    ([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5], None),
])  # fmt: skip
def test_behaviours_get_the_thesiss_names(path, name):
    found = skim.behaviour([path] * 9 + [[0, 3]], [list(range(12))] * 10)
    assert found.pop("rereads") == (0 if name else 0.9)
    assert found == {"name": name, "paths": [{"path": path, "share": 0.9}, {"path": [0, 3], "share": 0.1}]}


def read_alone(agent, example, path):
    """The guess and the confidence after each chunk of a path, from the agent's layers."""
    past, thoughts = None, []
    for chunk in (example.tokens.split(4)[i] for i in path):
        past = agent.memory.lstm(agent.extractor(chunk[None], torch.tensor([len(chunk)]))[0], past)
        confidence, guess = agent.classifier_policy(past[0]).softmax(0).max(0)
        thoughts.append((guess.item(), confidence.item()))
    return thoughts


@torch.no_grad()
def test_every_figure_of_the_test_is_the_one_worked_out_text_by_text(monkeypatch):
    agent, reader = make_agent(moves="any"), make_agent(moves="any", seed=1)
    for network in agent, reader:  # so that the answer depends much on the path
        torch.nn.init.normal_(network.extractor.embedding.weight, std=3)
        for layer in network.classifier_policy[::2]:
            torch.nn.init.zeros_(layer.bias)
    agent.stop_policy.register_forward_hook(lambda module, inputs, logits: torch.randn_like(logits))
    test = skim.to_examples(reader, small_rows(120))
    wholes = [list(range(math.ceil(len(example.tokens) / 4))) for example in test]
    for i in range(100):  # most labels are what the reader says after its second chunk
        test[i] = test[i]._replace(label=read_alone(reader, test[i], [0, 1])[-1][0])
    evaluated = spy(monkeypatch, "evaluate")
    result = skim.compare(agent, reader, test)
    paths, shuffles = [outcome.path for outcome in evaluated[0][1]], evaluated[-2][0][2]
    labels, budget = [example.label for example in test], result["agent"]["flops"]

    def flops(paths, policies=(3,)):  # of the LSTM, the policies with so many outputs, and the convolution
        step = 2 * 4 * 128 * 256 + sum(2 * 64 * ((128 if n == 3 else 132) + 128 + n) for n in policies)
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
        expected["flops"] = flops(read, policies) + (name == "agent") * 2 * 64 * (132 + 128 + 6)  # and the opening move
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
    assert [sorted(order) for order in shuffles] == wholes != shuffles
    # A threshold may pass the agent's FLOPs by a part of one text.
    assert rules["confidence"] == pytest.approx(until_sure(wholes), abs=1.01 / len(test))
    assert rules["shuffled"] == pytest.approx(until_sure(shuffles), abs=1.01 / len(test))
    assert rules["backwards"] == pytest.approx(until_sure([whole[::-1] for whole in wholes]), abs=1.01 / len(test))
    assert result["majority"] == max(map(labels.count, labels)) / len(test)
    commonest = result["agent"]["behaviour"]["paths"][0]
    assert commonest["share"] == paths.count(commonest["path"]) / len(test) == max(map(paths.count, paths)) / len(test)


# ---- The toy, and a whole run ------------------------------------------------------------------------------------


def assert_disjoint(splits):
    texts = [{" ".join(text.lower().split()) for text, _ in rows} for rows in splits.values()]
    assert sum(map(len, texts)) == len(set.union(*texts))


def test_the_toys_splits_share_no_text_and_its_clue_is_true():
    assert_disjoint(skim.load_data(Config())[0])
    for text, animal in skim.toy(50, chunks=8):
        words = re.findall(r"\w+", text)
        chunk = 1 + ["kitchen", "cellar", "attic"].index(words[4])
        assert len(words) == 160 and words.count(animal) == 1 and words.index(animal) // 20 == chunk


@pytest.mark.parametrize("answers, warnings", [
    ("a" * 60 + "b" * 30 + "c" * 10, []),
    ("a" * 60 + "b" * 30 + "a" * 9 + "c", ["(recall): c (10%)"]),
    ("a" * 100, ["no better than always naming the commonest label", "(recall): b (0%), c (0%)"]),
    ("b" * 30 + "a" * 45 + "b" * 15 + "c" * 10, ["no better than always naming the commonest label"]),
], ids=["right", "a rare label missed", "one answer", "worse"])  # fmt: skip
def test_the_report_warns_of_a_useless_agent_and_of_labels_that_it_misses(answers, warnings, monkeypatch, capsys):
    examples = [skim.Example("", None, label) for label in [0] * 60 + [1] * 30 + [2] * 10]
    figures = skim.score([outcome(["abc".index(answer)]) for answer in answers], examples, ["a", "b", "c"])
    skim.show_figures(figures, examples, 0)
    shown = re.findall("^Warning.*", capsys.readouterr().out, re.MULTILINE)
    assert len(shown) == len(warnings) and all(map(str.endswith, shown, warnings))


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


def test_an_experiment_compares_on_any_split_and_records_only_the_test(monkeypatch):
    experiment = skim.Experiment(Config(**SMALL), small_rows())
    experiment.train_reader()
    experiment.train_agent()
    compared, split = spy(monkeypatch, "compare"), experiment.data["validation"]
    figures = experiment.compare("validation")
    assert compared == [((experiment.agent, experiment.reader, split), figures)] and "agent" not in experiment.result
    assert figures["whole"]["chunks"] == pytest.approx(fmean(math.ceil(len(e.tokens) / 4) for e in split))


def finished(experiment):
    experiment.train_agent()
    experiment.test()
    experiment.save()
    return json.loads((experiment.folder / "result.json").read_text())


def test_branches_share_one_reader_and_each_has_its_own_settings_result_and_folder(monkeypatch):
    trunk = skim.Experiment(Config(**SMALL, out="trunk"), small_rows())
    trunk.train_reader()
    first, reading = finished(trunk), skim.evaluate(trunk.reader, trunk.data["test"])
    monkeypatch.setattr(skim, "train_reader", None)
    monkeypatch.setattr(skim, "to_examples", None)
    dear, r2 = finished(trunk.branch(alpha=5, epochs=2)), finished(trunk.branch(reward="r2", out="r2"))
    assert [result["config"]["out"] for result in (dear, r2)] == [str(Path("runs/rows-1")), "r2"]
    assert [row["stage"] for row in dear["history"]] == ["reader", "agent", "agent"]
    assert dear["curve"][-1]["return"] < -2.5 < first["curve"][-1]["return"] and r2["agent"]["chunks"] == 1
    assert [point["update"] for point in r2["curve"] if point["stage"] == "agent"].count(0) == 1
    assert dear["whole"] == r2["whole"] == first["whole"]
    assert trunk.result == first and skim.evaluate(trunk.reader, trunk.data["test"]) == reading
    with pytest.raises(SkimError, match="shares the reader"):
        trunk.branch(chunk_size=5)

"""Each test's name is the sentence that it proves. They come in the order of skim.py's parts."""

import ast
import contextlib
import csv
import errno
import functools
import hashlib
import io
import itertools
import json
import math
import os
import random
import re
import runpy
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, fields, replace
from fractions import Fraction
from pathlib import Path
from statistics import fmean

import pandas
import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import skim
from skim import STOP, Config, SkimError

HERE = Path(__file__).parent
SAVED_RUN = HERE / "docs" / "toy-run"  # saved in format 1. Every later release must open it as it is.
FIRST = HERE / "docs" / "first.py"
TOY = functools.cache(skim.toy)  # making its 26,000 stories takes a second
WORDS = [f"w{i}" for i in range(30)]
QUICK = ["--train-size", "64", "--test-size", "20", "--reader-epochs", "1", "--epochs", "1", "--device", "cpu"]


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
            hf.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}),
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


def command(*flags):
    skim.main([str(flag) for flag in flags])


def refusal(capsys, *flags):
    with pytest.raises(SystemExit) as stopped:
        command(*flags)
    assert stopped.value.code == 2
    return capsys.readouterr().err.splitlines()[-1]


def result_in(folder):
    return json.loads(Path(folder, "result.json").read_text())


def small_rows(count=140, seed=0):
    """Texts of 2 to 6 chunks of 4 words, with three unequal labels. Most texts name theirs, at any place."""
    rng, rows = random.Random(seed), []
    for label in rng.choices("abc", [3, 2, 1], k=count):
        words = rng.choices(WORDS[:12], k=rng.randint(6, 24))
        for _ in range(rng.randint(0, 3)):
            words[rng.randrange(len(words))] = label
        rows.append((" ".join(words), label))
    return rows


def write_rows(name, rows, header=("text", "label"), encoding="utf-8"):
    with open(name, "w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([header, *rows])
    return name


def spy(monkeypatch, name):
    """Gives a list that gains the arguments and the value of each call of skim's function `name`."""
    calls, function = [], getattr(skim, name)

    def watched(*arguments, **options):
        calls.append((arguments, value := function(*arguments, **options)))
        return value

    monkeypatch.setattr(skim, name, watched)
    return calls


SMALL = dict(chunk_size=4, reader_epochs=1, epochs=1, device="cpu")
every_extractor = pytest.mark.parametrize("extractor", ["cnn", "distilbert", "roberta"])
both_moves = pytest.mark.parametrize("moves", ["forward", "any"])

# ---- The environment ---------------------------------------------------------------------------------------------


@pytest.mark.parametrize("words, lengths", [(0, [0]), (1, [1]), (4, [4]), (5, [4, 1]), (25, [4, 4, 2])])
def test_a_text_is_cut_at_max_tokens_and_split_into_chunks(words, lengths):
    agent = make_agent(max_tokens=10)
    [example] = skim.to_examples(agent, [(" ".join(WORDS[:words]), "a")])
    tokens, found = skim.split_into_chunks([example.tokens], agent.config)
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


# ---- Rewards, returns and REINFORCE ------------------------------------------------------------------------------


def two_episodes():
    """One reads 2.5 chunks and gives label 0 a chance of 0.8. The other reads one and gives it 0.25."""
    logits = torch.tensor([[[0.5, 0.5], [0.5, 0.5], [0.8, 0.2]], [[0.25, 0.75], [1, 1], [1, 1]]]).log()
    cost = torch.tensor([[1, 1, 0.5], [1, 0, 0]])
    return skim.Episodes(torch.tensor([[0, 2, 3], [0, STOP, STOP]]), logits, torch.tensor([0, 1]), cost * 9, cost)


def test_r1_charges_for_each_step_and_for_the_cross_entropy_at_the_last():
    expected = [[-0.1, -0.1, -0.05 - 0.223144], [-0.1 - 1.386294, 0, 0]]  # −ln 0.8 and −ln 0.25
    assert_close(skim.reward_r1(two_episodes(), torch.tensor([0, 0]), 0.1), torch.tensor(expected))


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
    expected_return = expected_loss = 0
    for path in EVERY_PATH:
        monkeypatch.setattr(skim, "most_likely", along([path]))
        loss, _, episodes = skim.agent_objective(agent, texts, torch.tensor([1]), 0.0)
        chance, last = episodes.log_probs.sum().exp(), len(path) - 1
        earned = gamma**last * episodes.logits[0, last].log_softmax(0)[1] - sum(0.3 * gamma**t for t in range(last + 1))
        expected_return, expected_loss = expected_return + chance * earned, expected_loss + chance.item() * loss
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


def test_the_entropy_bonus_lowers_the_loss_and_fades():
    agent, texts = make_agent(entropy=0.5), random_texts(20)
    start, end = (skim.agent_objective(agent, texts, torch.tensor([0]), progress) for progress in (0.0, 1.0))
    assert_close(end[0] - start[0], 0.5 * start[2].entropies.sum())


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
        penalty = 0.3 * rereading * (config.reward == "r2")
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


def test_first_py_finds_the_same_gradient_from_the_same_weights_and_episodes():
    first = runpy.run_path(str(FIRST))
    random.seed(3)
    theirs, (text, label) = first["Agent"](), first["story"]()
    theirs.stop_policy[-1].bias.data[0] = 1.0  # so that episodes last
    episodes = [first["rollout"](theirs, text, explore=True) for _ in range(16)]
    paths = [[step.position for step in steps] for steps in episodes]
    assert any(len(set(path)) < len(path) for path in paths) and any(5 in path for path in paths)

    class Extractor(torch.nn.Module):  # a token is the number of a chunk
        def forward(self, tokens, lengths):
            ids = [[first["WORDS"].index(word) for word in text[chunk].split()] for chunk in tokens[:, 0]]
            return torch.cat([theirs.extractor(torch.tensor([row])) for row in ids])

        def flops(self, lengths):
            return lengths

    memory = skim.Memory(32)
    memory.lstm, memory.width = theirs.memory, 64
    ours = skim.Agent(Extractor(), memory, first["ANIMALS"], Config(chunk_size=1, alpha=first["ALPHA"], entropy=0.3))
    for name in "stop_policy", "next_policy", "classifier_policy":
        setattr(ours, name, getattr(theirs, name))
    for policy in ours.stop_policy, ours.next_policy:  # first.py's state is the summary alone
        policy.register_forward_pre_hook(lambda module, inputs: inputs[0][..., :64])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skim, "sample", along(paths))
        # With no bonus: skim takes the entropy of both choices together, of which first.py takes a sample.
        loss, _, played = skim.agent_objective(ours.train(), [torch.arange(6)] * 16, torch.tensor([label] * 16), 1.0)
    expected = gradient(first["objective"](theirs, episodes, label, 0.0), theirs)
    assert expected.norm() > 0.1 and paths_of(played) == paths
    assert_close(gradient(loss, theirs), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_first_py_learns_the_toy_in_200_lines_and_without_skim():
    shutil.copy(FIRST, ".")
    screen = subprocess.run([sys.executable, "-I", "first.py"], capture_output=True, text=True, check=True).stdout
    accuracy, chunks = re.search(r"([\d.]+)% at ([\d.]+) chunks\n$", screen).groups()
    assert float(accuracy) >= 98 and float(chunks) <= 2.1
    source = FIRST.read_text(encoding="utf-8")
    assert len(source.splitlines()) <= 200 and not re.search("(import|from) skim", source)


# ---- Training ----------------------------------------------------------------------------------------------------


def test_the_agent_learns_the_toy(capsys):
    command("--device", "cpu", "--out", "run")
    result, screen = result_in("run"), capsys.readouterr().out
    assert result["agent"]["accuracy"] >= 0.98 and result["agent"]["chunks"] <= 2.1
    assert sorted(p["path"] for p in result["agent"]["behaviour"]["paths"][:3]) == [[0, 1], [0, 2], [0, 3]]
    assert result["baselines"]["first"] == pytest.approx(0.5, abs=0.07)  # a third found, a quarter of the rest guessed
    assert len(screen.splitlines()) <= 40 and "[[A noise in the" in screen and "\033" not in screen
    for epoch in result["history"]:
        assert {"accuracy", "precision", "recall", "f1"} <= epoch["train"].keys() & epoch["validation"].keys()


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


def test_training_keeps_the_epoch_with_the_best_validation_return():
    agent, returns, biases = make_agent(), iter([1.0, 3.0, 2.0]), []

    def objective(agent, texts, labels, progress):
        loss, _, episodes = skim.reader_objective(agent, texts, labels, progress)
        if not agent.training:
            biases.append(agent.classifier_policy[0].bias.clone())
        return loss, torch.tensor([0.0 if agent.training else next(returns)]), episodes

    examples = [skim.Example("", *random_texts(8), 0)]
    skim.fit(agent, {"train": examples, "validation": examples}, objective, {agent: 0.01}, 3, "test")
    assert [torch.equal(bias, agent.classifier_policy[0].bias) for bias in biases] == [False, True, False]


def test_by_default_fit_compares_episodes_of_one_text_and_never_those_of_two(monkeypatch):
    agent, baselines, rollouts = make_agent(), spy(monkeypatch, "leave_one_out"), spy(monkeypatch, "rollout")
    examples = skim.to_examples(agent, small_rows(7))
    arguments = agent, {"train": examples, "validation": examples}, skim.agent_objective, {agent: 0.01}, 1, "test"
    skim.fit(*arguments)
    texts = rollouts[0][0][1]
    assert [text is texts[i - i % 4] for i, text in enumerate(texts)] == [True] * 28 and baselines[0][0][2] == 4
    with pytest.warns(UserWarning, match="no baseline"):
        skim.fit(*arguments, repeats=1)
    assert len(baselines) == 1


@pytest.mark.parametrize("extractor, texts, epochs", [
    ("cnn", 3200, [6, 4]), ("cnn", 32, [50, 50]), ("cnn", 64_000, [3, 1]), ("roberta", 640, [9, 9]),
])  # fmt: skip
def test_a_smaller_dataset_gets_more_epochs(encoders, extractor, texts, epochs, monkeypatch):
    monkeypatch.setattr(skim, "fit", lambda *arguments: arguments[4])
    agent, data = make_agent(dataset="a file", extractor=encoders[extractor]), {"train": [None] * texts}
    assert [skim.train_reader(agent, data), skim.train_agent(agent, data)] == epochs


def test_an_update_clips_the_gradient():
    weights = torch.zeros(2, requires_grad=True)
    skim.update(torch.optim.SGD([weights], lr=1), weights @ torch.tensor([30.0, 40.0]))
    assert weights.tolist() == pytest.approx([-0.6, -0.8])


def test_the_seed_decides_the_weights_the_batches_and_the_episodes():
    def draws(seed):
        with skim.seeded(Config(seed=seed)):
            return random.random(), torch.rand(1).item(), make_agent(seed=seed).memory.lstm.weight_ih[0, 0].item()

    assert draws(1) == draws(1) and all(one != two for one, two in zip(draws(1), draws(2)))


def test_with_an_encoder_the_stop_policy_starts_from_its_place_and_doubt_alone(encoders):
    agent, states = skim.build_agent([], ["a", "b"], Config(extractor=encoders["roberta"])), torch.zeros(3, 132)
    states[1, :128], states[2, -1] = 1, 1
    blank, other_summary, other_doubt = agent.stop_policy(states)
    assert torch.allclose(blank, other_summary) and not torch.allclose(blank, other_doubt, atol=1e-3)


def test_the_history_holds_the_figures_of_each_epochs_episodes():
    agent, seen = make_agent(batch_size=8), {True: [], False: []}
    examples, shares = skim.to_examples(agent, small_rows(50)), []

    def objective(agent, texts, labels, done):
        loss, returns, episodes = skim.agent_objective(agent, texts, labels, done)
        seen[agent.training] += zip(episodes.answers.tolist(), labels.tolist(), paths_of(episodes), returns.tolist())
        shares.extend([done] * agent.training)
        return loss, returns, episodes

    history = skim.fit(
        agent, {"train": examples[:20], "validation": examples[20:]}, objective, {agent: 0.01}, 2, "x", 4
    )
    assert shares == pytest.approx([i / 6 for i in range(6)])
    for epoch, row in enumerate(history):
        assert (row["stage"], row["epoch"]) == ("x", epoch + 1)
        for split, count in ("train", 80), ("validation", 30):
            answers, labels, paths, returns = zip(*seen[split == "train"][epoch * count : (epoch + 1) * count])
            expected = skim.metrics(answers, labels) | {"chunks": fmean(map(len, paths)), "return": fmean(returns)}
            assert row[split] == pytest.approx(expected)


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


@pytest.mark.parametrize("extractor, settings, frozen", [
    ("distilbert", {}, True), ("distilbert", dict(cold_start=True), False), ("distilbert", dict(reward="r2"), False),
    ("cnn", {}, False),
])  # fmt: skip
def test_with_an_encoder_under_r1_stage_2_trains_the_two_policies_alone_without_dropout(
    encoders, extractor, settings, frozen
):
    agent, noisy = make_agent(extractor=encoders[extractor], epochs=1, **settings), []
    examples, before = skim.to_examples(agent, small_rows(20)), skim.trained_weights(agent)
    agent.extractor.register_forward_hook(lambda module, inputs, vectors: noisy.append(module.training))
    skim.train_agent(agent, {"train": examples, "validation": examples})
    after = skim.trained_weights(agent)
    changed = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed >= {"stop_policy", "next_policy"} and any(noisy) != frozen
    assert changed & {"memory", "classifier_policy"} == (set() if frozen else {"memory", "classifier_policy"})


def test_the_reader_trains_on_paths_with_gaps_or_in_any_order(monkeypatch):
    calls, whole = spy(monkeypatch, "follow"), list(range(6))
    for moves, training in ("forward", True), ("any", True), ("any", False):
        reader = make_agent(moves=moves).train(training)
        loss, _, episodes = skim.reader_objective(reader, random_texts(24) * 40, torch.ones(40, dtype=int), 0.0)
        errors = [-row[: len(path)].log_softmax(1)[:, 1].mean() for row, path in zip(episodes.logits, calls[-1][0][2])]
        assert_close(loss, sum(errors) / 40)
    gaps, shuffled, tested = (arguments[2] for arguments, _ in calls)
    assert 10 < gaps.count(whole) < 35 and all(path == sorted(path) and path[0] == 0 for path in gaps)
    assert shuffled.count(whole) < 3 and all(sorted(path) == whole for path in shuffled) and tested == [whole] * 40


def test_a_run_leaves_the_callers_random_numbers_alone_and_does_not_depend_on_them():
    histories = []
    for seed in 1, 2:
        random.seed(seed)
        torch.manual_seed(seed)
        result = skim.run(Config(**SMALL, moves="any"), small_rows())
        skim.load(result["config"]["out"])
        assert random.random() == random.Random(seed).random()
        assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(seed))
        histories.append((result["history"], result["baselines"]))
    assert histories[0] == histories[1]


# ---- Extractors, FLOPs and the cache -----------------------------------------------------------------------------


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


def tiny_model(kind, encoders, **shape):
    """A folder with a random model of this kind, and a BERT's tokenizer."""
    import transformers as hf

    shape = dict(vocab_size=99, hidden_size=16, num_attention_heads=2, pad_token_id=0) | shape
    hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **shape)).save_pretrained(kind)
    hf.AutoTokenizer.from_pretrained(encoders["distilbert"]).save_pretrained(kind)
    return kind


LAYER = dict(num_hidden_layers=1, intermediate_size=24)


@pytest.mark.parametrize("kind, shape, exact", [
    ("bert", {}, True), ("xlm-roberta", {}, True), ("camembert", {}, True), ("mpnet", {}, True),
    ("modernbert", {}, False), ("mobilebert", dict(embedding_size=8, intra_bottleneck_size=8), False),
    ("deberta-v2", {}, False), ("longformer", dict(attention_window=4), False),
])  # fmt: skip
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_encoders_flops_are_right_or_are_called_an_estimate(encoders, kind, shape, exact, capsys):
    read = make_agent(extractor=tiny_model(kind, encoders, **LAYER, **shape)).extractor
    assert ("FLOPs are an estimate" in capsys.readouterr().err) != exact
    read.encoder.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        assert read(torch.tensor([[9, 10, 11]]), torch.tensor([3])).shape == (1, 16)
    assert not exact or read.flops(torch.tensor(3)) == counter.get_total_flops()


@pytest.mark.parametrize("kind, shape", [
    ("xlm", dict(num_hidden_layers=1)), ("squeezebert", LAYER | dict(embedding_size=16)),
    ("funnel", dict(block_sizes=[1, 1], d_inner=24, d_head=8, architectures=["FunnelModel"])),
])  # fmt: skip
def test_an_encoder_that_cannot_be_run_is_refused_by_name(encoders, kind, shape, capsys):
    assert f"a {kind} model" in refusal(capsys, "--extractor", tiny_model(kind, encoders, **shape), *QUICK)


def test_a_slow_tokenizer_is_refused_by_name(encoders, capsys):
    import transformers as hf

    folder = tiny_model("bert", encoders, **LAYER)
    Path(folder, "tokenizer.json").unlink()
    hf.CanineTokenizer().save_pretrained(folder)
    assert "slow tokenizer" in refusal(capsys, "--extractor", folder, *QUICK)


def test_an_encoder_fetches_no_kernels_from_the_hub(encoders, monkeypatch):
    import transformers as hf

    asked = []
    monkeypatch.setattr(hf.PreTrainedModel, "set_use_kernels", lambda model, use, *_: asked.append(use))
    make_agent(extractor=encoders["distilbert"])
    assert asked == [False]


def test_auto_gives_an_accelerator_only_to_an_encoder_and_bfloat16_only_to_hardware_that_has_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [Config(**s).device for s in ({}, dict(extractor="roberta"), dict(device="mps"))] == ["cpu", "mps", "mps"]
    for feature, precision in ("avx512_bf16", "bfloat16"), ("bf16", "bfloat16"), ("avx2", "float32"):
        monkeypatch.setattr(torch.cpu, "get_capabilities", {feature: True}.copy)
        assert Config(extractor="roberta", device="cpu").precision == precision
        assert Config(extractor="roberta", device="cpu", precision="float32").precision == "float32"


def test_the_device_and_the_precision_reach_the_weights_and_the_batches(encoders, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"bf16": True})
    for precision in "float32", "bfloat16":
        agent = make_agent(extractor=encoders["roberta"], precision=precision)
        assert agent.extractor.encoder.dtype == getattr(torch, precision)
    config = Config()
    config.device = "meta"  # the one other device that every machine has
    [(texts, labels)] = skim.batches([skim.Example("", *random_texts(4), 0)], config)
    weights = [*skim.build_agent(["a"], ["a", "b"], config).parameters()]
    assert {tensor.device.type for tensor in [labels, *skim.split_into_chunks(texts, config), *weights]} == {"meta"}


@pytest.mark.download
@pytest.mark.parametrize("extractor, flops", [("distilbert", 0.85e9), ("roberta", 1.71e9)])
def test_the_real_encoders_load_and_know_that_like_texts_are_alike(extractor, flops):
    agent = make_agent(extractor=extractor, chunk_size=20)
    texts = ["The team won the match.", "The side won the game.", "Bake the bread <mask> [PAD] for an hour."]
    examples = skim.to_examples(agent, [(text, "a") for text in texts])
    assert not set(examples[2].tokens.tolist()) & set(agent.extractor.tokenizer.all_special_ids)
    match, game, bread = agent.extractor.encode([example.tokens.tolist() for example in examples])
    assert (match - game).norm() < (match - bread).norm()
    assert agent.extractor.flops(torch.tensor(18)).item() / 2 == pytest.approx(flops, rel=0.005)


def test_one_seed_gives_one_result_with_the_cache_empty_or_full(encoders, monkeypatch):
    flags = ["--extractor", encoders["distilbert"], *QUICK]
    command(*flags, "--out", "empty")
    monkeypatch.setattr(skim.Pretrained, "encode", None)  # from here on, everything must come from the cache
    command(*flags, "--out", "full")
    command(*flags, "--out", "other", "--seed", 1)
    empty, full, other = ((r["history"], r["agent"]) for r in map(result_in, ["empty", "full", "other"]))
    assert empty == full != other


def test_an_encoder_is_frozen_unless_it_is_to_be_fine_tuned(encoders):
    for finetune in (False, True):
        agent = make_agent(extractor=encoders["roberta"], finetune=finetune)
        assert {weights.requires_grad for weights in agent.extractor.parameters()} == {finetune}


def test_an_encoders_vectors_are_standardised_however_often_it_is_prepared(encoders):
    agent, texts = make_agent(extractor=encoders["distilbert"]), random_texts(*[4] * 40)
    for _ in range(2):
        skim.prepare_encoder(agent.extractor, {"train": [skim.Example("", text, 0) for text in texts]}, agent.config)
        vectors = agent.extractor(torch.stack(texts), torch.full((40,), 4))
        assert vectors.mean(0).abs().max() < 1e-3 and (vectors.std(0, False) - 1).abs().max() < 1e-3


def cached_extractor(folder):
    extractor = make_agent(extractor=folder).extractor
    extractor.cache = Path("cache.sqlite")
    return extractor


def test_two_runs_share_a_cache_and_get_the_encoders_own_vectors(encoders):
    extractors = [cached_extractor(encoders["roberta"]) for _ in range(2)]
    tokens, lengths = torch.randint(8, 30, (30, 8, 4)), torch.arange(8) % 5
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda read: [read(batch, lengths) for batch in tokens], extractors))
    extractors[0].cache = None
    for vectors in found:
        assert_close(vectors, [extractors[0](batch, lengths) for batch in tokens])


@pytest.mark.parametrize("damage", ["zeroblob(64)", "NULL", "7", "the whole file"])
def test_a_damaged_cache_is_named_and_never_trusted(encoders, damage):
    read, chunk = cached_extractor(encoders["distilbert"]), (torch.tensor([[9, 10]]), torch.tensor([2]))
    read(*chunk)
    read.store.held.clear()  # as in a later run
    if damage == "the whole file":
        read.cache.write_bytes(b"junk" * 1000)
    else:
        sqlite3.connect(read.cache, isolation_level=None).execute(f"UPDATE chunks SET vector = {damage}")
    with pytest.raises(SkimError, match="cache.sqlite.*delete it"):
        read(*chunk)


def test_the_vectors_held_in_memory_have_a_bound_and_spare_the_disk(encoders, monkeypatch):
    monkeypatch.setattr(skim, "MAX_HELD", 5 * 16 * 4)  # five vectors
    read, tokens, lengths = cached_extractor(encoders["roberta"]), torch.arange(8, 28).view(10, 2), torch.full((10,), 2)
    vectors = read(tokens, lengths)
    assert len(read.store.held) == 5 and torch.equal(read(tokens, lengths), vectors)
    read.cache.write_bytes(b"junk" * 1000)
    assert torch.equal(read(tokens[:5], lengths[:5]), vectors[:5])


def test_fine_tuning_changes_the_encoder_and_gets_a_cache_of_its_own(encoders, capsys):
    for out, flags in ("frozen", []), ("tuned", ["--finetune"]):
        command("--extractor", encoders["distilbert"], "--out", out, *QUICK, *flags)
    assert "will take roughly" in capsys.readouterr().err
    frozen, tuned = (skim.load(out).extractor for out in ("frozen", "tuned"))
    assert not torch.equal(*(e.encoder.transformer.layer[0].ffn.lin1.weight for e in (frozen, tuned)))
    assert len(list(Path("cache").glob("*.sqlite"))) == 2


@pytest.mark.parametrize("size, count", [(30, 30), ("all", 60)])
def test_with_a_finetune_size_the_encoder_and_the_agent_learn_from_different_texts(encoders, monkeypatch, size, count):
    fits, rows = spy(monkeypatch, "fit"), [(f"w{i % 30} w{i // 30}", "ab"[i % 2]) for i in range(140)]
    flags = ["--extractor", encoders["distilbert"], "--finetune", "--finetune-size", size, "--out", "run"]
    command("--dataset", write_rows("rows.csv", rows), *flags, *QUICK, "--train-size", 40)
    encoder, reader, agent = ({example.text for example in arguments[1]["train"]} for arguments, _ in fits)
    assert (len(encoder), len(reader)) == (count, 40) and reader == agent and not encoder & reader
    result = json.loads(Path("run/result.json").read_text())
    assert (result["sizes"]["finetune"], result["available"]["finetune"]) == (count, 60)
    assert {skim.digest(text) for text in encoder | reader} <= skim.load("run").trained_on
    [cache] = Path("cache").glob("*.sqlite")
    with contextlib.closing(sqlite3.connect(cache)) as db:  # a text is one chunk, and the encoder's own aren't encoded
        assert db.execute("SELECT count(*) FROM chunks").fetchone() == (40 + 20 + 20,)


@pytest.mark.parametrize("chunk_size, tokens", [(20, 80), (40, 80), (30, 60), (100, 100)])
def test_fine_tuning_trains_the_top_six_layers_on_80_tokens_of_a_text(encoders, monkeypatch, chunk_size, tokens):
    import transformers as hf

    shape = hf.AutoConfig.from_pretrained(shutil.copytree(encoders["roberta"], "deep"), num_hidden_layers=8)
    hf.AutoModel.from_config(shape).save_pretrained("deep")
    agent, fits = make_agent(extractor="deep", finetune=True, chunk_size=chunk_size), spy(monkeypatch, "fit")
    examples, before = [skim.Example("", text, 0) for text in random_texts(600, 600)], skim.trained_weights(agent)
    skim.finetune(agent, {"train": examples, "validation": examples})
    assert [len(example.tokens) for example in fits[0][0][1]["train"]] == [tokens] * 2
    changed = [name for name, now in agent.named_parameters() if not torch.equal(before[name], now)]
    assert {name.split(".")[4] for name in changed} == set("234567")


def test_fine_tuning_starts_from_centred_vectors(encoders, monkeypatch):
    agent, texts = make_agent(extractor=encoders["roberta"], finetune=True), random_texts(*[4] * 40)
    examples = [skim.Example("", text, 0) for text in texts]
    raw = agent.extractor(torch.stack(texts), torch.full((40,), 4))
    monkeypatch.setattr(skim, "fit", lambda *_: None)
    skim.finetune(agent, {"train": examples, "validation": examples})
    assert raw.mean(0).abs().max() > 0.1
    assert_close(agent.extractor(torch.stack(texts), torch.full((40,), 4)), raw - raw.mean(0))


# ---- Evaluation --------------------------------------------------------------------------------------------------


def test_the_four_metrics_are_macro_averages():
    # label 0: precision 2/2, recall 2/3, F1 4/5. Label 1: precision 1/2, recall 1/1, F1 2/3.
    expected = dict(accuracy=3 / 4, precision=3 / 4, recall=5 / 6, f1=11 / 15)
    assert skim.metrics(answers=[0, 0, 1, 1], labels=[0, 0, 0, 1]) == pytest.approx(expected)


def test_the_confidence_rule_reads_on_where_it_is_least_sure():
    unsure = skim.Outcome([0, 1, 2], guesses=[0, 1, 1], confidences=[0.6, 0.99, 0.5], flops=0)
    misled = skim.Outcome([0, 1, 2], guesses=[1, 0, 1], confidences=[0.7, 0.8, 0.9], flops=0)
    examples = [skim.Example("", None, 1)] * 2
    found = [skim.until_sure([unsure, misled], examples, chunks) for chunks in (1, 1.5, 2, 2.5, 3, 4)]
    assert found == [0.5, 1, 0.5, 1, 1, 1]


def test_fixed_schedules_are_interpolated_to_the_agents_chunks(monkeypatch):
    def right_after_chunk_3(reader, examples, paths):
        return [skim.Outcome(path, [int(3 in path)], [], 0) for path in paths]

    monkeypatch.setattr(skim, "evaluate", right_after_chunk_3)
    reader, examples = make_agent(), [skim.Example("", *random_texts(24), 1)]
    assert [skim.fixed_schedule(reader, examples, n, spread=False) for n in (1, 3, 3.25, 6, 7)] == [0, 0, 0.25, 1, 1]
    assert [skim.fixed_schedule(reader, examples, n, spread=True) for n in (1.5, 2, 3)] == [0.5, 1, 0]


@pytest.mark.parametrize("path, name", [
    ([0], "First-Chunk Focus"), (list(range(12)), "Full-Read Tendency"), ([0, 2, 4, 6, 8], "Skip-Twice Strategy"),
    ([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5], None),
])  # fmt: skip
def test_behaviours_get_the_thesiss_names(path, name):
    found = skim.behaviour([path] * 9 + [[0, 3]], [list(range(12))] * 10)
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
    paths, shuffles = [outcome.path for outcome in evaluated[0][1]], evaluated[-1][0][2]
    labels, chunks = [example.label for example in test], fmean(map(len, paths))

    def accuracy(paths):
        return fmean(read_alone(reader, e, path)[-1][0] == e.label for e, path in zip(test, paths))

    def until_sure(orders):
        thoughts = [read_alone(reader, example, order) for example, order in zip(test, orders)]
        for sure in sorted(confidence for row in thoughts for _, confidence in row):
            stops = [next((t for t, (_, c) in enumerate(row) if c > sure), len(row) - 1) for row in thoughts]
            if fmean(stops) + 1 >= chunks:
                return fmean(row[t][0] == label for row, t, label in zip(thoughts, stops, labels))

    def schedule(take):
        points = [[take(whole, min(k, len(whole))) for whole in wholes] for k in range(1, 7)]
        low, high = next(pair for pair in itertools.pairwise(points) if fmean(map(len, pair[1])) >= chunks)
        share = (chunks - fmean(map(len, low))) / (fmean(map(len, high)) - fmean(map(len, low)))
        return (1 - share) * accuracy(low) + share * accuracy(high)

    for name, network, read, policies in ("agent", agent, paths, (3, 2, 6)), ("whole", reader, wholes, (3,)):
        answers = [read_alone(network, example, path)[-1][0] for example, path in zip(test, read)]
        right = fmean(answer == label for answer, label in zip(answers, labels))
        step = 2 * 4 * 128 * 256 + sum(2 * 64 * ((128 if n == 3 else 132) + 128 + n) for n in policies)
        words = fmean(sum(len(e.tokens.split(4)[i]) for i in path) for e, path in zip(test, read))
        expected = skim.metrics(answers, labels) | {"chunks": fmean(map(len, read))}
        expected["standard_error"] = (right * (1 - right) / len(test)) ** 0.5
        expected["flops"] = expected["chunks"] * step + words * 2 * 5 * 100 * 128
        assert {key: result[name][key] for key in result[name].keys() - {"behaviour"}} == pytest.approx(expected)
        assert 0.1 < right < 0.9
    rules = result["baselines"]
    assert len(set(rules.values())) == len(rules) == 5  # so that one rule can't pass for another
    assert rules["first"] == pytest.approx(schedule(lambda whole, k: whole[:k]))
    assert rules["spread"] == pytest.approx(schedule(lambda whole, k: [i * len(whole) // k for i in range(k)]))
    assert rules["replay"] == pytest.approx(accuracy(paths))
    assert [sorted(order) for order in shuffles] == wholes != shuffles
    # A threshold may pass the agent's number of chunks by a part of one text.
    assert rules["confidence"] == pytest.approx(until_sure(wholes), abs=1.01 / len(test))
    assert rules["shuffled"] == pytest.approx(until_sure(shuffles), abs=1.01 / len(test))
    assert result["majority"] == max(map(labels.count, labels)) / len(test)
    commonest = result["agent"]["behaviour"]["paths"][0]
    assert commonest["share"] == paths.count(commonest["path"]) / len(test) == max(map(paths.count, paths)) / len(test)


def test_the_result_and_the_report_hold_the_runs_own_figures_sizes_and_times(monkeypatch, capsys):
    rows, now, compared = small_rows(700), [0.0], spy(monkeypatch, "compare")

    def taking(seconds, function, *arguments):
        now[0] += seconds
        return function(*arguments)

    monkeypatch.setattr(skim.time, "perf_counter", lambda: now[0])
    for name, seconds in dict(load_data=1, train_reader=20, train_agent=300, compare=4000).items():
        monkeypatch.setattr(skim, name, functools.partial(taking, seconds, getattr(skim, name)))
    settings = SMALL | dict(moves="any", reader_epochs=4, train_size=400, test_size=90, out="run")
    result = skim.run(Config(**settings), rows)
    assert result == result_in("run") and result["seconds"] == dict(prepare=1, train=320, test=4000)

    [((agent, reader, test), figures)] = compared
    assert result == result | figures
    saved = skim.load("run").stop_policy[0].bias
    assert saved.equal(agent.stop_policy[0].bias) and not saved.equal(reader.stop_policy[0].bias)
    assert [example.text for example in test] == [text for text, _ in skim.load_data(agent.config, rows)[0]["test"]]
    counts = [[label for _, label in rows].count(label) for label in "abc"]
    tested, validated = sum(n // 7 for n in counts), sum((n + 1) // 7 for n in counts)
    assert result["available"] == dict(train=700 - tested - validated, validation=validated, test=tested)
    assert result["sizes"] == dict(train=400, validation=validated, test=90)
    used = [label for split in skim.load_data(agent.config, rows)[0].values() for _, label in split]
    assert result["labels"] == ["a", "b", "c"] and result["label_counts"] == {k: used.count(k) for k in "abc"}
    assert [(row["stage"], row["epoch"]) for row in result["history"]][-2:] == [("reader", 4), ("agent", 1)]

    screen = capsys.readouterr().out
    shown = {"Agent": result["agent"]["accuracy"], "Whole text": result["whole"]["accuracy"], **result["baselines"]}
    for name, accuracy in (shown | {"No text": result["majority"]}).items():
        assert f"{name:10} {accuracy:.1%}" in screen
    assert f"a ({used.count('a')}), b ({used.count('b')})" in screen


def test_the_reports_traces_are_a_text_answered_at_once_and_one_whose_answer_changed(monkeypatch):
    guesses = {"stays": [1, 1], "wrong at once": [0], "spoilt": [1, 0], "mended": [0, 1], "at once": [1]}
    examples = [skim.Example(text, None, 1) for text in guesses]
    monkeypatch.setattr(skim, "evaluate", lambda _, some: [skim.Outcome(*[guesses[e.text]] * 3, 0) for e in some])
    assert [example.text for example in skim.contrasting(None, examples)] == ["at once", "mended"]
    assert [example.text for example in skim.contrasting(None, examples[:2])] == ["wrong at once", "stays"]


# ---- Data and files ----------------------------------------------------------------------------------------------


def assert_disjoint(splits):
    texts = [{" ".join(text.lower().split()) for text, _ in rows} for rows in splits.values()]
    assert sum(map(len, texts)) == len(set.union(*texts))


def test_the_toys_splits_share_no_text_and_its_clue_is_true():
    assert_disjoint(skim.load_data(Config())[0])
    for text, animal in skim.toy(50, chunks=8):
        words = re.findall(r"\w+", text)
        chunk = 1 + ["kitchen", "cellar", "attic"].index(words[4])
        assert len(words) == 160 and words.count(animal) == 1 and words.index(animal) // 20 == chunk


def test_a_benchmarks_splits_share_no_text_and_a_small_subset_starts_a_larger(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("hf").resolve())
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    for split, numbers in ("train", [*range(100), 5, 6]), ("test", range(90, 120)):  # with repeats and an overlap
        columns = {"text": [f"text {n}" for n in numbers], "label": [int(n >= 50) for n in numbers]}
        datasets.Dataset.from_dict(columns, features).to_parquet(f"data/imdb/{split}.parquet")
    splits, labels, available = skim.load_data(Config(dataset="imdb", data_dir="data"))
    assert_disjoint(splits)
    assert labels == ["neg", "pos"] and available == {"train": 72, "validation": 18, "test": 30}
    small = skim.load_data(Config(dataset="imdb", data_dir="data", train_size=20, seed=7))[0]["train"]
    assert small == splits["train"][:20] and {label for _, label in small} == {"neg", "pos"}


def test_a_benchmarks_subsets_depend_on_its_texts_and_not_on_their_order(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("hf").resolve())
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    rows = [{"text": f"text{n}{end}", "label": len(end)} for n in range(60) for end in ("", "!")]  # each has a repeat
    for folder, step in ("forwards", 1), ("backwards", -1):
        for split, part in ("train", rows[:80]), ("test", rows[80:]):
            datasets.Dataset.from_list(part[::step], features).to_parquet(f"{folder}/imdb/{split}.parquet")
    one, other = (skim.load_data(Config(dataset="imdb", data_dir=folder))[0] for folder in ("forwards", "backwards"))
    by_hash = sorted((f"text{n}" for n in range(40)), key=lambda text: hashlib.sha256(text.encode()).digest())
    assert one == other and [text for text, _ in one["validation"] + one["train"]] == by_hash


def read(content, name="file.csv", kinds=("text", "label"), **settings):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return skim.read_rows(name, Config(**settings), list(kinds))


@pytest.mark.parametrize("seed", range(100))
def test_random_rows_in_any_form_are_read_back(seed):
    rng = random.Random(seed)
    pieces = ["good", "NA", "007", "1e3", "null", "é", "日本", "Привет", ",", ";", "\t", '"', "\n", " ", "{", "\u2028"]
    rows = [[f"x{''.join(rng.choices(pieces, k=5))}y", rng.choice(["0", "01", "NA", "né"])] for _ in range(12)]
    header = [rng.choice(["text", " Review ", "MESSAGE"]), rng.choice(["label", "Sentiment ", "CLASS"]), "id", ""]
    order, form, end = rng.sample(range(4), 4), rng.choice(",;\tj"), rng.choice(["\n", "\r\n", "\r"])
    table = [[row[i] for i in order] for row in [header] + [[*row, "7", ""] for row in rows]]
    file = io.StringIO()
    if form == "j":
        file.write("\n\n".join(json.dumps(dict(zip(table[0], row)), ensure_ascii=False) for row in table[1:]))
    else:
        table.insert(rng.randrange(len(table)), [])
        title = rng.choice([[], [["Review"]], [["Export, May; final", "", "", ""], []]])
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(file, delimiter=form, quoting=quoting, lineterminator="\n").writerows(title + table)
    content = rng.choice(["", "\ufeff"]) + file.getvalue().replace("\n", end)
    assert read(content, rng.choice(["a.csv", "é [1]*.TSV", "data"])) == rows
    assert read(content, kinds=["text"]) == [[text] for text, _ in rows]


def test_json_numbers_stay_as_they_were_typed():
    assert read('{"text": 1.50, "label": 1}\n{"label": true, "text": null}') == [["1.50", "1"], ["", "true"]]


def test_columns_are_found_by_name_or_number_and_a_first_row_is_never_eaten():
    rows = [["hi", "a"], ["yo", "a"]]
    assert read("Stars,Body\na,hi\na,yo", text_column="body", label_column="STARS") == rows
    assert read("label,text\na,hi\na,yo", text_column="2", label_column="1") == rows
    assert read("a;hi\na;yo", text_column="2", label_column="1") == rows


def test_a_later_row_is_never_the_header_of_numbered_columns():
    assert read("good\nbad\nReview\nfine", kinds=["text"], text_column="1") == [["good"], ["bad"], ["Review"], ["fine"]]
    assert len(read("hi,a\nyo,class\nho,a", text_column="1", label_column="2")) == 3
    assert read("Export\ntext,label\nhi,a", text_column="1", label_column="2") == [["hi", "a"]]


def test_a_quoted_comma_in_the_header_does_not_shift_its_columns():
    assert read('"id, old",text\n1,hi', kinds=["text"], text_column="2") == [["hi"]]


def test_only_the_texts_that_are_used_count_as_also_in_training(capsys):
    name = write_rows("a.csv", [(f"text {n}", n % 2) for n in range(70)])
    skim.load_data(Config(dataset=name, test_file=name, train_size=5))
    assert "15 of its 70" in capsys.readouterr().err  # and 10 for validation


def test_plain_text_is_a_text_to_a_line_whatever_it_holds():
    lines = ['["Jaws" review] great', "text", 'she said, "no', "fine, review"]
    assert read("\n\n".join(lines), "new.txt", ["text"]) == [[line] for line in lines]
    assert read("text\ngood, very good\n", "one-column.csv", ["text"]) == [["good, very good"]]
    assert read("id\ttext\n1\tgood\n", "from-a-spreadsheet.txt", ["text"]) == [["good"]]


def test_a_text_that_holds_a_columns_name_is_not_taken_for_the_header():
    text = "nice design, content, and price"
    assert read(f'id,text\n1,"{text}"', kinds=["text"]) == [[text]]
    assert read(f"text\nfirst\n{text}", kinds=["text"]) == [["first"], [text]]


@pytest.mark.parametrize("content, settings, message", [
    ("good,pos\nbad,neg", {}, r"among \['good', 'pos'\].*--text-column"),
    ("text,review,label\na,b,c", {}, r"among \['text', 'review', 'label'\].*--text-column"),
    ("text,label\na,b", dict(label_column="3"), "--label-column"),
    ("text,label\na,b", dict(label_column="text"), "different columns"),
    ("body,stars\na,1\nb,1", dict(text_column="1", label_column="2"), "may be a header"),
    ('Title\ntext,label\n"two\nlines",a\n"unclosed,a\nfine,b\n', {}, "line 5"),
    ('text,label\n"unclosed,a\n"fine, too",b\n', {}, "line 2"),
    ("text,label\ngood,a\nwell, no,b\n", {}, "line 3.*more cells"),
    ('{"text": "a", "label": "b"}\n{"text": "a\n', {}, "line 2"),
    ('{"text": "a", "label": "b"}\n[1]\n', {}, "line 2"),
    ("text,label\ncafé,a".encode("cp1252"), {}, "--encoding cp1252"),
    ("text,label", dict(encoding="klingon"), "--encoding"),
    ("", {}, "can't tell the text column"),
])  # fmt: skip
def test_a_doubtful_or_broken_file_is_refused_with_the_cause(content, settings, message):
    with pytest.raises(SkimError, match=message):
        read(content, **settings)


@pytest.mark.parametrize("texts", [
    ['"Meet me at six', "Claim a prize", 'A screen of 40"', "Thanks"],  # as CSV, three of these would merge
    ['"Soon" was the word', "Claim a prize", '"Quoted whole"', "Thanks"],  # and these would be refused
    ["Claim a prize", "Thanks", "Fine", '"Never closed'],
])  # fmt: skip
def test_a_quote_mark_in_a_tsv_is_text(texts):
    rows = [[text, label] for text, label in zip(texts, "abab")]
    assert read("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows), "a.tsv") == rows
    flipped = "".join(f"{label}\t{text}\n" for text, label in rows)
    assert read(flipped, "sms", text_column="2", label_column="1") == rows


def test_a_tsv_that_a_spreadsheet_quoted_is_unquoted():
    content = 'text\tlabel\n"""Soon"" was the word"\ta\n"two\nlines"\tb\n"a\ttab"\ta\n'
    assert read(content, "a.tsv") == [['"Soon" was the word', "a"], ["two\nlines", "b"], ["a\ttab", "a"]]


@pytest.mark.parametrize("lines", [["Calm, content, warm", "It rained", "Fine, thanks"], ["Calm, content, warm"]])
def test_a_first_line_that_only_looks_like_a_header_is_a_text(lines, capsys):
    assert read("\n".join(lines), "new.txt", ["text"]) == [[line] for line in lines]
    assert "--text-column" in capsys.readouterr().err


@pytest.mark.parametrize("name, content, settings", [
    ("a.jsonl", '{"text": "a"}\n{"text": ""}\n\n{"text": null}\n{}\n{"text": "b"}\n', {}),
    ("a.csv", 'text\na\n""\n\n""\n" "\n  \nb\n', {}),
    ("a.csv", "id,text\n1,a\n,\n\n3,\n4\n5,b\n", {}),
    ("a.tsv", "a\t1\n\t\n\n\t3\n\t\nb\t5\n", dict(text_column="1")),
])  # fmt: skip
def test_only_a_line_with_nothing_on_it_is_skipped(name, content, settings):
    assert read(content, name, ["text"], **settings) == [["a"], [""], [""], [""], ["b"]]


def test_a_numbered_column_comes_with_the_way_to_name_it(capsys):
    assert read("n,words\n1,hello", kinds=["text"], text_column="2") == [["words"], ["hello"]]
    assert "--text-column 'words'" in capsys.readouterr().err


@pytest.mark.parametrize("content, message", [
    ('[\n  {"text": "a", "label": "b"}\n]', "JSON array.*one JSON object to a line"),
    ('\ufeff["a", "b"]', "JSON array"),
    ("__label__a Some words\n", "fastText.*tab"),
    (b"PK\x03\x04\x14\x00\xff\xfe", "xlsx.*save it as CSV"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "spreadsheet.*save it as CSV"),
    ("Sport;Ein Sieg\nWeb;'Neu; und teuer'\n", "line 2.*single quotes.*csv.reader"),
])  # fmt: skip
@pytest.mark.parametrize("kinds", [["text"], ["text", "label"]])
def test_a_format_that_is_not_read_is_named_with_a_way_that_works(content, message, kinds):
    with pytest.raises(SkimError, match=message):
        read(content, kinds=kinds)


def test_a_list_of_labels_is_refused_wherever_it_comes_from():
    sources = [read('{"text": "a", "label": ["x", "y"]}'), read('{"text": "a", "label": []}')]
    sources += [read("text,label\na,\"['x', 'y']\""), skim.cells_of([("a", torch.tensor([0, 1]))])]
    for cells in [*sources, [["a", "[0.0, 1.0]"]], [["a", "[cat, dog]"]]]:
        with pytest.raises(SkimError, match="one label for a text"):
            skim.split_rows(cells)
    assert skim.labelled([["a", "[spam]"], ["b", "(0, 5]"]]) == [("a", "[spam]"), ("b", "(0, 5]")]


def test_labels_that_look_alike_or_are_too_rare_are_warned_of(capsys):
    labels = ["1", "1.0", "-1", "10", "good", "good.", "ｇｏｏｄ", "bad"] * 7 + ["odd"] * 6
    skim.load_data(Config(), [(f"text {n}", label) for n, label in enumerate(labels)])
    alike, rare = capsys.readouterr().err.splitlines()
    assert (
        alike.endswith(": ['1', '1.0'], ['good', 'good.', 'ｇｏｏｄ']")
        and "too rare" in rare
        and rare.endswith(": ['odd']")
    )


def test_repeats_that_differ_in_punctuation_stay_together_and_emoji_are_not_punctuation():
    rows = [[f"{start}text {n}{end}", "ab"[n % 2]] for n in range(70) for start, end in ["  ", " .", "¡!", "“”", " 。"]]
    numbers = [{re.search(r"\d+", text)[0] for text, _ in split} for split in skim.split_rows(rows).values()]
    assert [len(split) for split in numbers] == [50, 10, 10]
    assert len({skim.digest(text) for text in ("ok 👍", "ok 👎", ":)", ":(", "काम", "कम")}) == 6


def test_another_encoding_is_read_when_it_is_named():
    assert read("text\tlabel\ncafé\ta".encode("utf-16"), encoding="utf-16") == [["café", "a"]]


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_TEXT"])
def test_a_file_or_a_text_past_its_limit_is_refused(limit, monkeypatch):
    monkeypatch.setattr(skim, limit, 50)
    with pytest.raises(SkimError, match="over 50"):
        read("text,label\n" + "x" * 60 + ",a")


def test_a_files_split_is_stratified_and_keeps_repeats_together(capsys):
    rows = [[f"good {n}", "Pos" if n else "POS"] for n in range(70)] + [[f"bad {n}", "neg"] for n in range(14)]
    splits = skim.split_rows(rows + [[text.upper(), label] for text, label in rows] + [["", "neg"], ["lost", ""]])
    assert_disjoint(splits)
    counts = [[[label for _, label in part].count(name) for name in ("Pos", "neg")] for part in splits.values()]
    assert counts == [[100, 20], [20, 4], [20, 4]]
    assert "skipped 2 rows" in capsys.readouterr().err


def test_an_accent_is_the_same_letter_however_it_is_stored():
    splits = skim.split_rows([[f"text {n}", ["caf\u00e9", "cafe\u0301", "tea"][n % 3]] for n in range(30)])
    assert {label for _, label in splits["train"]} == {"caf\u00e9", "tea"}
    assert skim.tidy("cafe\u0301<br />\ud83d") == "caf\u00e9 ?"


def test_a_label_that_occurs_only_on_a_repeated_text_is_known():
    rows = [f"text {n},{n % 2}" for n in range(28)]
    Path("f.csv").write_text("\n".join(["text,label", *rows, *(f"text {n},odd {n}" for n in range(28))]))
    assert len(skim.load_data(Config(dataset="f.csv"))[1]) == 30


@pytest.mark.parametrize("labels, rows, message", [(1, 50, "found 1 label"), (2, 9, "too few"), (1001, 1001, "1000")])
def test_a_file_that_cannot_be_learned_from_is_refused(labels, rows, message):
    with pytest.raises(SkimError, match=message):
        skim.split_rows([[f"text {n}", str(n % labels)] for n in range(rows)])


# ---- Your own rows, objective, parts and test set -----------------------------------------------------------------


def test_own_rows_are_treated_as_a_files_rows_with_a_files_defaults():
    rows = [(text, "abc".index(label)) for text, label in small_rows()] + [(None, 0), ("no label", float("nan"))]
    name = write_rows("rows.csv", rows[:-2])
    from_file, own = skim.run(Config(dataset=name, **SMALL)), skim.run(Config(**SMALL), iter(rows))
    for result in from_file, own:
        del result["seconds"], result["config"]["dataset"], result["config"]["out"]
    assert own == from_file and own["config"]["alpha"] == 0.03


def test_own_rows_keep_a_setting_that_the_caller_chose_even_if_it_is_the_toys():
    changed = Config()
    changed.alpha = 0.2
    for config in Config(alpha=0.2), replace(Config(), alpha=0.2), changed:
        settled = skim.for_own_rows(replace(config, seed=1))
        assert (settled.alpha, settled.entropy, settled.train_size, settled.epochs) == (0.2, 0.01, "all", None)


@pytest.mark.parametrize("rows", [pandas.DataFrame({"text": ["a"], "label": ["b"]}), [dict(text="a", label="b")], 7])
def test_rows_that_are_not_pairs_are_refused(rows):
    with pytest.raises(SkimError, match="pairs"):
        skim.run(Config(), rows)


def test_an_objective_of_ones_own_trains_the_agent_and_is_named(capsys):
    def generous(agent, texts, labels, done):
        return skim.agent_objective(agent, texts, labels, done, reward=lambda episodes, _: 5.0 * episodes.last)

    result = skim.run(Config(**SMALL), small_rows(), generous)
    assert result["history"][-1]["train"]["return"] == 5 and "confidence" in result["baselines"]
    assert "rows, cnn, generous" in capsys.readouterr().out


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


def test_a_test_file_is_the_test_split_and_scores_a_saved_agent_alike(capsys):
    rows = small_rows()
    repeats = [(text.upper() + "!", label.upper()) for text, label in rows[:3]]
    write_rows("test.csv", small_rows(30, seed=1) + repeats + [("w1", "z"), ("w2", "z")])
    flags = "--chunk-size", 4, "--epochs", 1, "--reader-epochs", 2, "--test-file", "test.csv"
    command("--dataset", write_rows("train.csv", rows), "--out", "run", *flags)
    trained, sizes = capsys.readouterr(), result_in("run")["sizes"]
    assert (sizes["train"] + sizes["validation"], sizes["test"]) == (140, 33)
    command("--load", "run", "--test-file", "test.csv")
    loaded = capsys.readouterr()
    for warned in trained.err, loaded.err:
        assert "2 rows with unknown labels: ['z']" in warned and "3 of its 33 texts are also in training" in warned
    title, figures = loaded.out.split("\n", 1)
    assert "33 texts" in title and "accuracy" in figures and figures in trained.out
    assert "no row of test.csv has one of the agent's" in refusal(
        capsys, "--load", SAVED_RUN, "--test-file", "test.csv"
    )


def test_explain_gives_each_steps_words_and_thoughts(capsys):
    agent, [(text, _)] = skim.load(SAVED_RUN), skim.toy(1, seed=5)  # the tutorial's text, with its numbers
    first, second = agent.explain(text)
    words = text.split()
    assert first == dict(
        chunk=0, words=" ".join(words[:20]), label="dog", confidence=first["confidence"], stop=first["stop"]
    )
    assert (second["chunk"], second["words"], second["label"]) == (3, " ".join(words[60:80]), "fox")
    numbers = [step[name] for step in (first, second) for name in ("confidence", "stop")]
    assert numbers == pytest.approx([0.370, 0, 1, 0.995], abs=0.001) and agent.explain(" ") == []
    Path("new.txt").write_text(text)
    command("--load", SAVED_RUN, "--predict", "new.txt", "--explain")
    assert json.loads(capsys.readouterr().out) == agent.predict([text])[0] | {"steps": [first, second]}


@pytest.mark.parametrize("text, pieces", [
    ("?!", ["?!"]), ("“a b c d”", ["“a b c d”"]), ("a b c d, e", ["a b c d,", "e"]),
    ("a b c d e f.", ["a b c d", "e f."]), ("a b c d e f g h i", ["a b c d", "e f"]),
])  # fmt: skip
def test_a_chunks_words_end_where_the_reading_does(text, pieces):
    assert skim.words_by_chunk(make_agent(max_tokens=6), text) == pieces


def test_a_missing_text_gets_a_null_label_and_what_is_not_a_list_of_texts_is_refused():
    agent, table = make_agent(), pandas.DataFrame({"text": ["w1", None, "nan"]})
    assert [line["label"] is None for line in agent.predict(table["text"])] == [False, True, False]
    assert [line["label"] for line in agent.predict([None, float("nan"), pandas.NA])] == [None] * 3
    for wrong in table, "w1", None, 7, {"text": "w1"}, [["w1"]], [b"w1"], b"w1":
        with pytest.raises(SkimError, match="list of texts"):
            agent.predict(wrong)


def test_escape_codes_in_texts_and_labels_never_reach_the_terminal(capsys):
    rows = [(f"\033[2J\x9b{text}\x07", f"\033]0;{label}") for text, label in small_rows()] + [("rare", "\033[31m")]
    skim.run(Config(**SMALL), rows)
    screen = "".join(capsys.readouterr())
    assert not re.search("[\033\x9b\x07]", screen) and "\\x1b[2J" in screen and "\\x1b]0;a" in screen


@pytest.mark.slow
def test_the_references_example_runs_in_a_notebook(capsys):
    reference = (HERE / "docs" / "reference.md").read_text(encoding="utf-8")
    [code] = [block for block in re.findall(r"```python\n(.*?)```", reference, re.DOTALL) if "objective=" in block]
    exec(code, names := {})  # no __file__, no arguments and no terminal
    r1, own = names["results"].values()
    assert own["custom"] == {"objective": "my_objective"} and own["history"][-1] != r1["history"][-1]
    assert min(r1["agent"]["accuracy"], own["agent"]["accuracy"]) > 0.8


# ---- Saved runs and the command line -----------------------------------------------------------------------------


def test_two_commands_take_a_small_spreadsheet_to_predictions(capsys):
    rng = random.Random(0)
    rows = [f"{' '.join(rng.sample(WORDS, 4))} {word} {word},{word[0]}" for word in ["good", "bad"] * 150]
    Path("reviews.csv").write_text("\n".join(["review,sentiment", *rows]))
    Path("new.csv").write_text("id,text\n1,w1 bad bad\n2,\n\n3,w2 good good\n")
    command("--dataset", "reviews.csv", "--reader-epochs", 15, "--epochs", 2)
    assert result_in("runs/reviews-1")["agent"]["accuracy"] == 1 and result_in("runs/reviews-1")["majority"] == 0.5
    capsys.readouterr()
    command("--load", "runs/reviews-1", "--predict", "new.csv")
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["label"] for line in printed] == ["b", None, "g"]
    assert printed == skim.load("runs/reviews-1").predict(["w1 bad bad", "", "w2 good good"])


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


@pytest.mark.parametrize("number, folder", [(1, SAVED_RUN), (2, HERE / "docs" / "format-2-run")])
def test_a_run_saved_in_each_format_still_gives_its_answers(number, folder):
    """The run of format 2 holds a tiny fine-tuned encoder, whose own folder is gone."""
    assert torch.load(folder / "model.pt")["format"] == number
    expected = [json.loads(line) for line in (folder / "answers.jsonl").read_text("utf-8").splitlines()]
    found = skim.load(folder).predict(line["text"] for line in expected)
    assert found == [line | {"confidence": pytest.approx(line["confidence"], abs=1e-3)} for line in expected]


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
    agent = make_agent(extractor=shutil.copytree(encoders["distilbert"], "model"), finetune=finetune)
    agent.extractor.freeze()
    skim.save(agent, ".")
    saved = torch.load("model.pt") | {"format": 1}
    torch.save({key: saved[key] for key in "format config labels weights vocabulary encoder".split()}, "model.pt")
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
    skim.run(Config(dataset="~/rows.csv", test_file="~/rows.csv", extractor="~/model", out="~/runs/x", **SMALL))
    skim.save(skim.load("~/runs/x", extractor="~/model"), "~/runs/y")
    assert os.listdir() == ["me"] and sorted(os.listdir("me/runs")) == ["x", "y"] and os.listdir("me/cache")


@pytest.mark.parametrize("file, error, code, kept, message", [
    ("model", OSError(errno.ENOSPC, "No space"), 2, [], r"can't write run.model.pt .*No space.*nothing is saved"),
    ("result", OSError(errno.ENOSPC, "No space"), 2, ["model.pt"], r"can't write run.result.json .*model.pt is saved"),
    ("model", KeyboardInterrupt(), 130, [], "^$"),
])  # fmt: skip
def test_a_failed_write_comes_after_the_report_and_leaves_no_part(
    file, error, code, kept, message, monkeypatch, capsys
):
    write = Path.write_bytes

    def failing(path, content):
        write(path, content[:10] if path.name.startswith(file) else content)
        if path.name.startswith(file):
            raise error

    monkeypatch.setattr(Path, "write_bytes", failing)
    with pytest.raises(SystemExit) as stopped:
        command(*QUICK, "--out", "run")
    out, err = capsys.readouterr()
    assert (stopped.value.code, os.listdir("run")) == (code, kept) and "accuracy" in out and "Saved in" not in out
    assert re.search(message, err) and err.count("\n") <= 1


def test_a_report_that_nobody_reads_does_not_cost_the_model(monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(skim, "report", closed)
    with pytest.raises(BrokenPipeError):
        skim.run(Config(**SMALL, out="run"), small_rows())
    assert sorted(os.listdir("run")) == ["model.pt", "result.json"]


def test_prediction_encodes_only_the_chunks_that_the_agent_visits():
    agent, encoded = skim.load(SAVED_RUN), []
    agent.extractor.register_forward_hook(lambda module, inputs, vectors: encoded.append(len(vectors)))
    [answer] = agent.predict([skim.toy(1)[0][0] + " and more" * 600_000])
    assert sum(encoded) == len(answer["chunks"]) < 5


def test_a_kill_during_a_save_leaves_the_earlier_file_whole(monkeypatch):
    def killed(saved, file):
        file.write(b"half a file")
        raise KeyboardInterrupt

    skim.save(make_agent(), ".")
    before = Path("model.pt").read_bytes()
    monkeypatch.setattr(torch, "save", killed)
    with pytest.raises(KeyboardInterrupt):
        skim.save(make_agent(seed=1), ".")
    assert Path("model.pt").read_bytes() == before


def test_a_run_never_replaces_another(capsys):
    command(*QUICK)
    command(*QUICK)
    assert sorted(path.parent.name for path in Path("runs").glob("*/model.pt")) == ["toy-1", "toy-2"]
    assert "already holds a run" in refusal(capsys, "--out", "runs/toy-1")


def test_a_missing_damaged_or_newer_run_is_refused():
    whole = (SAVED_RUN / "model.pt").read_bytes()
    middle = len(whole) // 2
    with pytest.raises(SkimError, match="No such file"):
        skim.load(".")
    for damaged in b"", whole[:middle], whole[:middle] + bytes(8) + whole[middle + 8 :]:
        Path("model.pt").write_bytes(damaged)
        with pytest.raises(SkimError, match="damaged"):
            skim.load(".")
    torch.save({"format": 3}, "model.pt")
    with pytest.raises(SkimError, match="newer"):
        skim.load(".")


def test_a_run_is_refused_if_its_encoder_has_changed(encoders):
    agent = make_agent(extractor=encoders["distilbert"])
    torch.nn.init.zeros_(next(agent.extractor.encoder.parameters()))
    agent.extractor.freeze()
    skim.save(agent, ".")
    with pytest.raises(SkimError, match="has changed"):
        skim.load(".")


@pytest.mark.parametrize("flags, message", [
    ("--alpha -1", "--alpha must be from 0"), ("--alpha nan", "--alpha"), ("--gamma 1.5", "--gamma"),
    ("--chunk-size 0", "--chunk-size"), ("--train-size 0", "--train-size"), ("--test-size lots", "--test-size"),
    ("--finetune", "needs a pretrained"), ("--moves any --max-skip 2", "doesn't apply"),
    ("--reward r2 --alpha 1", "doesn't apply"), ("--text-column 2", "doesn't apply"),
    ("--load x --predict y --epochs 2", "doesn't apply"), ("--predict y", "go together"),
    ("--dataset agnew", "agnews, imdb or toy"), ("--dataset imdb --data-dir nowhere", "--data-dir"),
    ("--extractor ./no/such/model", "can't load the model"), ("--out file/run", "choose another --out"),
    ("--device cuda", "--device cpu"), ("--explain", "doesn't apply"), ("--test-file y", "doesn't apply"),
    ("--finetune-size 5", "needs --finetune"), ("--finetune-size 0", "--finetune-size must be"),
    ("--extractor roberta --finetune --finetune-size all --train-size all", "--train-size under 20,000"),
    ("--load x", "go together"), ("--load x --predict y --test-file y", "doesn't apply"),
])  # fmt: skip
def test_bad_input_exits_2_with_the_cause_before_any_training(flags, message, capsys, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr(skim, "fit", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert message in refusal(capsys, *flags.split())


def test_an_unreachable_hub_names_the_remedies(capsys, monkeypatch):
    def unreachable(name):
        raise ConnectionError(f"Couldn't reach {name}")

    monkeypatch.setattr("datasets.load_dataset", unreachable)
    assert re.search("fancyzhx/ag_news.*--data-dir.*toy", refusal(capsys, "--dataset", "agnews"))


# For each flag of training: a value, and what the first update or the result then shows, where by default it doesn't.
EFFECTS = {
    "train_size": (40, lambda run: run["sizes"]["train"] == 40),
    "test_size": (5, lambda run: run["sizes"]["test"] == 5),
    "chunk_size": (24, lambda run: run["whole"]["chunks"] == 1),
    "max_tokens": (5, lambda run: run["whole"]["chunks"] == 2),
    "max_skip": (5, lambda run: run["agent network"].next_policy[-1].out_features == 6),
    "moves": ("any", lambda run: run["episodes"].path[:, 0].any()),
    "memory": ("none", lambda run: run["agent network"].memory.lstm is None),
    "reward": ("r2", lambda run: set(run["rewards"].sum(1).tolist()) == {-1, 1}),
    "alpha": (0.5, lambda run: run["rewards"][run["episodes"].mask & ~run["episodes"].last].min() == -0.5),
    "gamma": (0.7, lambda run: run["gamma"] == 0.7),
    "baseline": ("none", lambda run: isinstance(run["baseline"], int)),
    "entropy": (3, lambda run: run["bonus"] == pytest.approx(3, abs=1e-3)),
    "cold_start": (True, lambda run: not run["warm"]),
    "reader_epochs": (3, lambda run: [row["stage"] for row in run["history"]].count("reader") == 3),
    "epochs": (2, lambda run: [row["stage"] for row in run["history"]].count("agent") == 2),
    "batch_size": (25, lambda run: run["widest"] == 25 * 4),
    "out": ("here", lambda run: Path("here/model.pt").exists()),
}
TESTED_ELSEWHERE = "dataset data_dir extractor finetune seed device precision load predict explain test_file".split()
TESTED_ELSEWHERE += ["finetune_size"]


def watched_run(monkeypatch, **settings):
    """The result of the command line, with what went into the first update of REINFORCE."""
    with monkeypatch.context() as patch:
        runs, losses, verdicts = (spy(patch, name) for name in ("run", "reinforce_loss", "agent_objective"))
        twins, readers = spy(patch, "twin"), spy(patch, "train_reader")
        for_flags = dict(dataset=write_rows("rows.csv", small_rows(84)), **SMALL) | settings
        command(*(f"--{k.replace('_', '-')}" + f"={v}" * (v is not True) for k, v in for_flags.items()))
    (_, rewards, gamma, baseline), policy_loss = losses[0]
    (agent, _, labels, _), (loss, _, episodes) = verdicts[0]
    bonus = (policy_loss + episodes.cross_entropy(labels)[episodes.last].mean() - loss) / episodes.entropies.sum(
        1
    ).mean()
    seen = dict(rewards=rewards, gamma=gamma, baseline=baseline, episodes=episodes, bonus=bonus.item())
    seen |= dict(warm=twins[-1][0][0] is readers[0][0][0], widest=max(len(call[0][1]) for call in verdicts))
    return runs[0][1] | seen | {"agent network": agent}


def test_every_flag_is_connected(monkeypatch):
    plain = watched_run(monkeypatch)
    assert [name for name, (_, shows) in EFFECTS.items() if shows(plain)] == []
    for name, (value, shows) in EFFECTS.items():
        run = watched_run(monkeypatch, **{name: value})
        assert shows(run) and run["config"][name] == value, name
    write_rows("odd.csv", [(label, text) for text, label in small_rows(84)], ("é", "body"), "utf-16")
    files = dict(text_column="body", label_column="é", encoding="utf-16")
    assert watched_run(monkeypatch, dataset="odd.csv", **files)["history"] == plain["history"]
    assert {*EFFECTS, *files, *TESTED_ELSEWHERE} == {setting.name for setting in fields(Config)}


def test_the_flags_of_loading_reach_load(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no cuda" in refusal(capsys, "--load", SAVED_RUN, "--predict", "x", "--device", "cuda")
    assert "bfloat16 needs" in refusal(capsys, "--load", SAVED_RUN, "--predict", "x", "--precision", "bfloat16")
    assert "doesn't apply" in refusal(capsys, "--load", SAVED_RUN, "--predict", "x", "--extractor", "roberta")


def test_help_and_the_reference_give_each_flag_the_default_that_it_has(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        command("--help")
    entries = re.findall(
        r"  --([a-z-]+).*?\s\s+(\S.*) \(default: (.*)\)", re.sub(r"\n {8,}", "  ", capsys.readouterr().out)
    )
    assert [name.replace("-", "_") for name, _, _ in entries] == [setting.name for setting in fields(Config)]
    reference = (HERE / "docs" / "reference.md").read_text(encoding="utf-8")
    for (name, meaning, default), setting in zip(entries, fields(Config)):
        [row] = re.findall(rf"^\| [^|]*`--{name}`[^|]*\|([^|]*)\|", reference, re.MULTILINE)
        assert len(meaning.split()) >= 3
        if setting.default is not None:
            assert default == str(setting.default)
            assert row.strip(" `") == {"False": "off", "1.0": "1"}.get(default, default)
    shown = {name.replace("-", "_"): default for name, _, default in entries}
    for dataset, title in ("toy", "`toy`"), ("agnews", "`agnews`"), ("imdb", "`imdb`"), ("file", "a file"):
        settings = asdict(Config(dataset=dataset, extractor="distilbert"))
        cells = re.search(rf"^\| {title} \|(.*)\|", reference, re.MULTILINE)[1].split("|")
        for name, cell in zip(["alpha", "entropy", "batch_size", "train_size", "test_size"], cells, strict=True):
            assert f"{dataset} {settings[name]}" in shown[name].split(", ")
            assert cell.split(";")[0].strip() == str(settings[name])


def test_every_public_name_is_in_the_reference_and_has_a_docstring():
    reference = (HERE / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in skim.__all__ if not re.search(rf"`{name}[`(]", reference)] == []
    nodes = ast.parse((HERE / "skim.py").read_text(encoding="utf-8")).body
    assert [n.name for n in nodes if getattr(n, "name", "") in skim.__all__ and not ast.get_docstring(n)] == []


def test_settings_keep_their_places_as_arguments():
    config = Config("imdb", "data", 5, 6, 7, 8, 9, "any", "cnn", "none", False, "r2", 0.1, 0.2, "none", 0.3, True, 1, 2)
    assert (config.test_size, config.chunk_size, config.moves, config.gamma, config.epochs) == (6, 7, "any", 0.2, 2)
    assert [setting.name for setting in fields(Config)][20:24] == ["seed", "device", "precision", "out"]


@pytest.mark.parametrize("ending, code", [("a closed pipe", 0), ("Ctrl-C", 130)])
@pytest.mark.slow
def test_prediction_from_standard_input_ends_quietly(ending, code):
    Path("texts").write_text("the door is very old, \u65e5\u672c\n" * 20_000, encoding="utf-8")
    arguments = [sys.executable, HERE / "skim.py", "--load", SAVED_RUN, "--predict", "-"]
    with open("texts") as texts:
        process = subprocess.Popen(
            arguments, stdin=texts, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONIOENCODING": "ascii"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )  # fmt: skip
    assert json.loads(process.stdout.readline())["text"].endswith("\u65e5\u672c")
    if ending == "Ctrl-C":
        process.send_signal(signal.SIGINT)
    else:
        process.stdout.close()
    assert (process.communicate()[1], process.returncode) == (b"", code)


@pytest.mark.slow
def test_the_tutorials_code_runs_and_prints_the_numbers_that_it_shows(monkeypatch, capsys):
    monkeypatch.chdir(HERE)
    code = "".join(re.findall(r"```python\n(.*?)```", Path("docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    shown = " ".join(re.findall(r"^#.*", code, re.MULTILINE))
    printed, shown = ([*map(float, re.findall(r"-?\d+\.?\d*", text))] for text in (capsys.readouterr().out, shown))
    assert len(shown) > 30 and printed == pytest.approx(shown, abs=0.002)

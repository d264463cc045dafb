"""Each test's name is the sentence that it proves. They come in the order of skim.py's parts."""

import csv
import io
import itertools
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import skim
from skim import STOP, Config, SkimError

HERE = Path(__file__).parent
SAVED_RUN = HERE / "docs" / "toy-run"  # saved in format 1. Every later release must open it as it is.
WORDS = [f"w{i}" for i in range(30)]
QUICK = ["--train-size", "64", "--test-size", "20", "--reader-epochs", "1", "--epochs", "1", "--device", "cpu"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKIM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SKIM_DATA_DIR", raising=False)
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


def test_labels_never_reach_an_observation():
    agent, texts = make_agent(), random_texts(*[20] * 16)
    played = []
    for label in (0, 2):
        torch.manual_seed(0)
        played.append(skim.agent_objective(agent.train(), texts, torch.full((16,), label), 0.0)[2])
    assert torch.equal(played[0].path, played[1].path) and torch.equal(played[0].states, played[1].states)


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
    episodes = skim.agent_objective(agent, random_texts(*[4] * 64), torch.zeros(64, dtype=torch.long), 0.0)[2]
    assert (episodes.answers != episodes.logits[episodes.last].argmax(1)).any()
    episodes.log_probs.sum().backward()
    assert agent.classifier_policy[0].weight.grad.any()


def test_the_entropy_bonus_lowers_the_loss_and_fades():
    agent, texts = make_agent(entropy=0.5), random_texts(20)
    start, end = (skim.agent_objective(agent, texts, torch.tensor([0]), progress) for progress in (0.0, 1.0))
    assert_close(end[0] - start[0], 0.5 * start[2].entropies.sum())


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
    extractor.cache = skim.Cache("cache")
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
    if damage == "the whole file":
        read.cache.path.write_bytes(b"junk" * 1000)
    else:
        sqlite3.connect(read.cache.path, isolation_level=None).execute(f"UPDATE chunks SET vector = {damage}")
    with pytest.raises(SkimError, match="cache.sqlite.*delete it"):
        read(*chunk)


def test_fine_tuning_changes_the_encoder_and_gets_a_cache_of_its_own(encoders, capsys):
    for out, flags in ("frozen", []), ("tuned", ["--finetune"]):
        command("--extractor", encoders["distilbert"], "--out", out, *QUICK, *flags)
    assert "will take roughly" in capsys.readouterr().err
    frozen, tuned = (skim.load(out).extractor for out in ("frozen", "tuned"))
    assert not torch.equal(*(e.encoder.transformer.layer[0].ffn.lin1.weight for e in (frozen, tuned)))
    assert len(list(Path("cache").glob("*.sqlite"))) == 2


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
        table.insert(rng.randrange(len(table)), rng.choice([[], ["", "", "", ""]]))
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


def test_plain_text_is_a_text_to_a_line_whatever_it_holds():
    lines = ["text", 'she said, "no', "fine, review"]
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


# ---- Saved runs and the command line -----------------------------------------------------------------------------


def test_two_commands_take_a_small_spreadsheet_to_predictions(capsys):
    rng = random.Random(0)
    rows = [f"{' '.join(rng.sample(WORDS, 4))} {word} {word},{word[0]}" for word in ["good", "bad"] * 150]
    Path("reviews.csv").write_text("\n".join(["review,sentiment", *rows]))
    Path("new.csv").write_text("id,text\n1,w1 bad bad\n2,\n\n3,w2 good good\n")
    command("--dataset", "reviews.csv")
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
    assert skim.load(".", "cpu").predict(texts) == trained[0].predict(texts)


def test_settings_given_as_paths_or_other_numbers_can_be_saved_and_loaded():
    skim.save(make_agent(out=Path("x"), alpha=Fraction(1, 4), train_size=torch.tensor(9)), "new/folder")
    config = skim.load("new/folder").config
    assert (config.out, config.alpha, config.train_size) == ("x", 0.25, 9)


def test_a_run_saved_in_format_1_still_gives_its_answers():
    expected = [json.loads(line) for line in (SAVED_RUN / "answers.jsonl").read_text().splitlines()]
    found = skim.load(SAVED_RUN).predict(line["text"] for line in expected)
    assert found == [line | {"confidence": pytest.approx(line["confidence"], abs=1e-3)} for line in expected]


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
    torch.save({"format": 2}, "model.pt")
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
    ("--device cuda", "--device cpu"),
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


def test_help_gives_every_flag_with_its_default(capsys):
    with pytest.raises(SystemExit):
        command("--help")
    screen = capsys.readouterr().out
    assert screen.count("(default:") == len(fields(Config))
    reference = (HERE / "docs" / "reference.md").read_text(encoding="utf-8")
    for name in [*re.findall(r"  (--[a-z-]+)", screen), *skim.__all__]:
        assert f"`{name}" in reference


@pytest.mark.parametrize("ending, code", [("a closed pipe", 0), ("Ctrl-C", 130)])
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


def test_the_tutorials_code_runs_and_prints_the_numbers_that_it_shows(monkeypatch, capsys):
    monkeypatch.chdir(HERE)
    code = "".join(re.findall(r"```python\n(.*?)```", Path("docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL))
    exec(code, {})
    shown = "".join(re.findall(r"^#.*", code, re.MULTILINE))
    printed, shown = ([*map(float, re.findall(r"-?\d+\.\d*", text))] for text in (capsys.readouterr().out, shown))
    assert len(shown) > 30 and printed == pytest.approx(shown, abs=0.002)

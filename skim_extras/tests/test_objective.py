"""The loss of one batch, under the thesis's rewards and under one's own."""

import math

import pytest
import torch
from torch.testing import assert_close

import skim
from skim import SkimError
from skim_extras.tests.helpers import gradient, make_agent, paths_of, random_texts, thought


def test_with_the_baseline_moving_a_reward_to_another_step_changes_nothing():
    log_probs, rewards = torch.randn(4, 3), torch.randn(4, 3)
    early, late = (skim.reinforce_loss(log_probs, r, 1, skim.leave_one_out(r, 1)) for r in (rewards, rewards.flip(1)))
    assert_close(early, late)


def test_under_r2_the_answer_is_a_sampled_action():
    agent = make_agent(reward="r2").train()
    episodes = skim.agent_objective(agent, random_texts(4) * 64, torch.zeros(64, dtype=torch.long), 0.0)[2]
    assert (episodes.answers != episodes.logits[episodes.last].argmax(1)).any()
    episodes.log_probs.sum().backward()
    assert agent.classifier_policy.direct.weight.grad.any()


def loss_by_hand(agent, text, label, paths, answers, elapsed):
    """One text's loss under forward moves, a step at a time, from the agent's layers and none of skim's functions."""
    config, chunks, played = agent.config, text.split(4), []
    for path, answer in zip(paths, answers):
        log_prob, bonus = 0, 0
        for t, here in enumerate(path):
            summary, belief = thought(agent, [chunks[i] for i in path[: t + 1]])
            place = torch.tensor([here + 1.0, len(chunks) - here - 1, t + 1]).log1p()
            doubt = torch.tensor([math.log(1.01 - belief.max().exp().item())])
            state = torch.cat([summary, place, doubt])
            if here == len(chunks) - 1:
                break
            moves = [m for m in range(3) if here + m < len(chunks) and path[: t + 1].count(here + m) < 2]
            ahead = len(chunks) - here - 1
            prior = torch.tensor([1.0 + ahead, 1]) / (2 + ahead)
            whether = (prior.log() + agent.stop_policy(state[-4:])).softmax(0)
            log_prob += whether[int(t + 1 == len(path))].log()
            bonus -= (whether * (whether / prior).log()).sum()
            if t + 1 < len(path):
                where = agent.next_policy(state)[moves].softmax(0)
                log_prob += where[moves.index(path[t + 1] - here)].log()
                bonus -= (where * where.log()).sum()
        late = config.gamma ** (len(path) - 1)
        if config.reward == "r1":
            rewards = [-config.alpha * config.gamma**t for t in range(len(path))] + [late * belief[label].item()]
        else:
            rewards, log_prob = [late * (1 if answer == label else -1)], log_prob + belief[answer]
        played.append((sum(rewards), log_prob, -late * belief[label] - config.entropy * (1 - elapsed) * bonus))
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


@pytest.mark.parametrize("moves, training", [("forward", True), ("any", True), ("any", False)])
def test_the_reader_learns_after_every_chunk_in_order_or_with_free_moves_in_any(moves, training):
    reader, texts = make_agent(moves=moves).train(training), random_texts(24, 8) * 20
    loss, returns, episodes = skim.reader_objective(reader, texts, torch.ones(40, dtype=int), 0.0)
    paths = paths_of(episodes)
    logits = [row[: len(path)] for row, path in zip(episodes.logits, paths)]
    errors = [-steps.log_softmax(1)[:, 1] for steps in logits]
    hits = [(steps.argmax(1) == 1).float() for steps in logits]
    assert_close(loss, sum(steps.mean() for steps in errors) / 40)
    assert_close(returns, torch.stack([steps.mean() for steps in hits]))
    assert list(map(sorted, paths)) == [[0, 1, 2, 3, 4, 5], [0, 1]] * 20
    assert (paths == list(map(sorted, paths))) == (moves == "forward" or not training)

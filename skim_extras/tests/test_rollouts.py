"""What an episode may do and see: the environment, the prior, and the rollout."""

import math
import random

import pytest
import torch
from torch.testing import assert_close

import skim
from skim import STOP, Config
from skim_extras.studies.outcomes import group_by_length, read_whole
from skim_extras.tests.helpers import (
    SMALL,
    WORDS,
    EvenChunks,
    along,
    both_moves,
    make_agent,
    paths_of,
    random_texts,
    small_rows,
    spy,
)


def never_stop(policy, seen):
    """A `choose` that moves at random for as long as it may."""
    moves = seen.legal[:, :STOP]
    return torch.where(moves.any(1), (moves * (1 + torch.rand(moves.shape))).argmax(1), STOP)


@pytest.mark.parametrize("words, lengths", [(0, [0]), (1, [1]), (4, [4]), (5, [4, 1]), (25, [4, 4, 2])])
def test_a_text_is_cut_at_max_tokens_and_split_into_chunks(words, lengths):
    agent = make_agent(max_tokens=10)
    [example] = skim.to_examples(agent, [(" ".join(WORDS[:words]), "a")])
    tokens, found = skim.split_into_chunks([example.tokens], 4, "cpu")
    assert found.tolist() == [lengths]
    assert tokens.flatten()[: sum(lengths)].tolist() == [agent.extractor.ids[word] for word in WORDS[: sum(lengths)]]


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


@pytest.mark.parametrize("extractor", ["cnn", "distilbert", "roberta"])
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


def test_the_summary_is_the_lstms_output_and_the_maximum_of_the_chunks_from_an_empty_start():
    agent, [text] = make_agent(), random_texts(12)
    skim.rollout(agent, random_texts(30), never_stop)
    first, _, third = agent.extractor(text.view(3, 4), torch.full((3,), 4))
    output, _ = agent.memory.lstm(third, agent.memory.lstm(first))
    state = skim.rollout(agent, [text], along([[0, 2]])).states[0, 1]
    assert_close(state[:256], torch.cat([output, torch.maximum(first, third)]))


def test_the_stop_policy_heeds_the_doubt_and_not_the_summary_which_the_next_policy_does():
    agent, environment = make_agent(), skim.Environment(Config(chunk_size=4))
    environment.reset(random_texts(20) * 3)
    states = torch.zeros(3, 260)
    states[1, :256], states[2, -1] = 1, 1
    blank, other_summary, other_doubt = agent.policy(states, environment.step(torch.zeros(3, dtype=int)))
    assert blank[STOP] == other_summary[STOP] != other_doubt[STOP] and not torch.allclose(blank, other_summary)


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


@pytest.mark.parametrize("uniform", [0.0, 1.0])
def test_no_random_number_can_draw_an_illegal_action(uniform, monkeypatch):
    policy = torch.tensor([[skim.NEVER, 0.0, skim.NEVER], [skim.NEVER, skim.NEVER, 0.0]])
    worst = torch.where(policy == 0, uniform, 1 - uniform)
    monkeypatch.setattr(torch, "rand_like", lambda _: worst)
    monkeypatch.setattr(torch.Tensor, "multinomial", None)
    assert skim.sample(policy, None).tolist() == [1, STOP]


def test_what_is_tested_is_the_whole_text_however_long():
    [outcome] = read_whole(make_agent(), [skim.Example("", *random_texts(400), 0)])
    assert outcome.path == list(range(100))


def test_a_long_text_shares_its_batch_with_few_others():
    groups = group_by_length([skim.Example("", torch.zeros(n), 0) for n in [40_000, *[50] * 300, 3000]])
    assert sorted(map(len, groups)) == [1, 45, 256] and [0] in groups


def test_a_free_opening_move_costs_the_next_policys_flops_unless_there_is_one_chunk():
    flops = skim.rollout(make_agent(moves="any"), random_texts(8, 4), along([[1, 0], [0]])).flops
    assert flops[0, 0] - flops[0, 1] == flops[0, 0] - flops[1, 0] == 2 * 64 * (260 + 64 + 64 + 6)


@both_moves
def test_an_environment_of_ones_own_decides_what_is_legal_what_a_place_is_and_what_is_known(moves, monkeypatch):
    rollouts = spy(monkeypatch, skim, "rollout")
    assert skim.run(Config(**SMALL, moves=moves), small_rows(), environment=EvenChunks)["custom"] == {
        "environment": "EvenChunks"
    }
    assert {chunk for _, episodes in rollouts for path in paths_of(episodes) for chunk in path} == {0, 2, 4}
    agent, states = rollouts[-1][0][0], []
    agent.next_policy.register_forward_pre_hook(lambda module, inputs: states.append(inputs[0]))
    skim.rollout(agent, [torch.ones(20, dtype=int), torch.ones(9, dtype=int)])
    assert states[0][:, -1].tolist() == states[1][:, -1].tolist() == [5, 3]  # before the first chunk, and after it
    assert agent.next_policy[-1].out_features == (5 if moves == "forward" else 7)


# ---- The prior, and the bonus that holds the agent near it -------------------------------------------------------


def untrained(**settings):
    return skim.build_agent([], ["a", "b"], Config(chunk_size=4, **settings))


def blank_text(chunks):
    return torch.zeros(4 * chunks, dtype=torch.long)


@pytest.mark.parametrize("reward", ["r1", "r2"])
@pytest.mark.parametrize("moves, chunks, path, left", [
    pytest.param("forward", 10, [0, 0, 3, 5], [9, 9, 6, 4], id="those ahead"),
    pytest.param("any", 10, [7, 9, 0], [9, 8, 7], id="those unread"),
    pytest.param("forward", 36, [0, 3, 4, 7], [32, 32, 31, 28], id="ahead, up to the horizon"),
    pytest.param("any", 34, [33, 0, 5], [32, 32, 31], id="unread, up to the horizon"),
])  # fmt: skip
def test_the_priors_odds_of_going_on_are_one_more_than_the_chunks_left(reward, moves, chunks, path, left):
    texts = [blank_text(chunks), blank_text(50)]  # the longer one pads the other
    episodes = skim.rollout(untrained(reward=reward, moves=moves), texts, along([path, [0]]))
    assert episodes.stops[0].tolist() == pytest.approx([1 / (2 + n) for n in left])


def test_untrained_every_move_in_reach_is_as_likely_as_another():
    episodes = skim.rollout(untrained(), [blank_text(10)], along([[0, 0, 3]]))
    assert episodes.log_probs[0].exp().tolist() == pytest.approx([10 / 11 / 4, 10 / 11 / 3, 1 / 8])


def test_an_untrained_agent_with_free_moves_is_as_likely_to_stop_after_any_chunk_but_the_last():
    lengths = skim.rollout(untrained(moves="any", memory="none"), [blank_text(5)] * 3000).mask.sum(1)
    assert (lengths.bincount()[1:] / 3000).tolist() == pytest.approx([1 / 6] * 4 + [2 / 6], abs=0.03)


def test_on_whether_to_stop_the_bonus_is_minus_the_kl_from_the_prior_and_the_entropy_stays_an_entropy():
    agent = untrained()
    agent.stop_policy[-1].bias.data[1] = math.log(5)  # with 4 chunks left the prior is 5 to 1, so the odds are even
    episodes = skim.rollout(agent, [blank_text(5)] * 2, along([[0], [0, 2]]))
    kl = 0.5 * math.log(0.5 / (5 / 6)) + 0.5 * math.log(0.5 / (1 / 6))
    where = math.log(4)  # only for the episode that moves
    assert episodes.bonuses[:, 0].tolist() == pytest.approx([-kl, where - kl])
    assert episodes.entropies[:, 0].tolist() == pytest.approx([math.log(2), where + math.log(2)])


def test_at_the_prior_the_bonus_is_only_the_entropy_of_where_to_go():
    episodes = skim.rollout(untrained(), [blank_text(3)], along([[0, 1, 2]]))
    assert episodes.bonuses[0].tolist() == pytest.approx([math.log(3), math.log(2), 0], abs=1e-6)


def test_a_free_opening_move_counts_in_the_first_steps_entropy_and_bonus():
    episodes = skim.rollout(untrained(moves="any"), [blank_text(2)], along([[1]]))
    whether = math.log(3) - 2 / 3 * math.log(2)  # of odds of 2 to 1
    assert episodes.entropies.item() == pytest.approx(math.log(2) + whether)  # two chunks to open
    assert episodes.bonuses.item() == pytest.approx(math.log(2))


# ---- One vector for each chunk -----------------------------------------------------------------------------------


def test_dropout_is_drawn_once_for_a_chunk_in_a_rollout_so_a_reread_gains_nothing_by_it():
    agent = make_agent(memory="none").train()
    texts, paths = random_texts(12) * 2, [[0, 0, 1], [0, 1, 2]]
    one, again = (skim.rollout(agent, texts, along(paths)).states[:, :, :-4] for _ in range(2))  # the vectors
    assert torch.equal(one[0, 0], one[0, 1]) and torch.equal(one[0, 0], one[1, 0])
    assert torch.equal(one[0, 2], one[1, 1]) and not torch.equal(one[1, 0], one[1, 1])
    assert not torch.equal(one, again)  # the next rollout draws anew


def test_the_extractor_sees_each_chunk_of_a_rollout_once_and_a_short_chunk_is_not_a_full_one():
    agent, lengths = make_agent(), []
    agent.extractor.register_forward_pre_hook(lambda module, inputs: lengths.extend(inputs[1].tolist()))
    full, short = torch.tensor([9, 9, 9, 9, 7, 7, 0, 0]), torch.tensor([9, 9, 9, 9, 7, 7])  # which is padded with 0
    skim.rollout(agent, [full, full, short], along([[0, 0, 1], [0, 1], [0, 1]]))
    assert sorted(lengths) == [2, 4, 4]


def test_two_agents_that_read_one_observation_each_get_their_own_vectors_and_gradients():
    one, other = make_agent(), make_agent(seed=1)
    environment = skim.Environment(one.config)
    environment.reset(random_texts(8))
    seen = environment.step(torch.tensor([0]))
    with torch.no_grad():
        one.extract(seen)
    assert_close(other.extract(seen), other.extractor(seen.tokens, seen.lengths))
    assert one.extract(seen).requires_grad

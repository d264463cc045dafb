"""SkimEnv is a Gymnasium environment, and it is skim's own."""

import random

import pytest
import torch
from torch.testing import assert_close

import skim
from test_skim import along, make_agent, small_rows

pytest.importorskip("gymnasium")
from gymnasium.utils.env_checker import check_env  # noqa: E402

from skim_extras.gym import SkimEnv  # noqa: E402


def make_env(**settings):
    reader = make_agent(**settings)
    return SkimEnv(reader, skim.to_examples(reader, small_rows(40)))


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_own_checks():
    check_env(make_env(), skip_render_check=True)


@pytest.mark.parametrize("reward", ["r1", "r2"])
def test_a_path_has_the_states_the_legal_moves_and_the_rewards_that_it_has_in_skim(reward):
    env, chance, lengths = make_env(reward=reward, max_skip=2), random.Random(0), set()
    for number, example in enumerate(env.examples):
        state, _ = env.reset(options={"example": number})
        path, states, masks, rewards, is_over = [0], [], [], [], False
        while not is_over:
            states.append(torch.from_numpy(state))
            masks.append(env.action_masks().tolist())
            action = chance.choice([action for action in range(4) if masks[-1][action]])
            state, earned, is_over, _, _ = env.step(action)
            rewards.append(earned)
            path += [] if is_over else [path[-1] + action]
        episodes, labels = skim.rollout(env.reader, [example.tokens], along([path])), torch.tensor([example.label])
        expected = skim.reward_r1(episodes, labels, 0.2) if reward == "r1" else skim.reward_r2(episodes, labels)
        assert rewards == pytest.approx(expected[0].tolist(), abs=1e-5)
        assert_close(torch.stack(states) * env.spread + env.mean, episodes.states[0].detach())
        for here, mask, legal in zip(path, masks, episodes.legal[0]):
            assert [here + move for move in range(3) if mask[move]] == legal[:-1].nonzero().flatten().tolist()
        lengths.add(len(path))
    assert len(lengths) > 3


def test_an_illegal_action_stops_and_one_outside_the_space_is_refused():
    env = make_env()
    env.reset(seed=0)
    with pytest.raises(skim.SkimError, match="from 0 to 4"):
        env.step(-1)
    assert [env.step(0)[2] for _ in range(2)] == [False, True]  # one reread at most


def test_its_own_generator_draws_the_texts():
    def drawn(seed):
        env.reset(seed=seed)
        return [(env.reset(), env.example.text)[1] for _ in range(8)]

    env = make_env()
    assert drawn(1) == drawn(1) != drawn(2) and len(set(drawn(1))) > 4


def test_the_observations_are_standardised():
    reader = skim.build_agent([text for text, _ in small_rows()], list("abc"), skim.Config(chunk_size=24))
    env = SkimEnv(reader, skim.to_examples(reader, small_rows(40)))  # of one chunk each, so these are all the states
    states = torch.stack([torch.from_numpy(env.reset(options={"example": n})[0]) for n in range(40)])
    assert states.mean(0).abs().max() < 1e-3 and 0.5 < states[:, 128:256].std(0).mean() < 1


def test_free_moves_are_refused_by_name():
    with pytest.raises(skim.SkimError, match="--moves any"):
        make_env(moves="any")

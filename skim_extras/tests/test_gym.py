"""SkimEnv is a Gymnasium environment, and it is skim's own."""

import pickle
import random

import numpy
import pytest
import torch
from torch.testing import assert_close

import skim
from skim_extras.tests.helpers import along, make_agent, small_rows

pytest.importorskip("gymnasium")
from gymnasium.utils.env_checker import check_env  # noqa: E402

from skim_extras.gym import SkimEnv  # noqa: E402


def make_env(render_mode=None, **settings):
    reader = make_agent(**settings)
    return SkimEnv(reader, skim.to_examples(reader, small_rows(40)), render_mode=render_mode)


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
        unsqueezed = episodes.states[0].detach()
        assert_close(torch.stack(states), unsqueezed / (1 + unsqueezed.abs()))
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


def test_one_reader_gives_one_observation_for_one_text_whatever_else_its_environment_holds():
    reader = make_agent().train()
    examples = skim.to_examples(reader, small_rows(40))
    many, one = (SkimEnv(reader, some) for some in (examples, examples[:1]))
    assert (many.reset(options={"example": 0})[0] == one.reset()[0]).all()
    assert (many.step(1)[0] == one.step(1)[0]).all() and reader.training


def test_observations_lie_within_bounds_that_a_library_can_rescale_by():
    env = make_env()
    env.reader.extractor.embedding.weight.data *= 1e6
    state, _ = env.reset(seed=0)
    space = env.observation_space
    assert state in space and abs(state).max() > 0.99 and (space.high - space.low == 2).all()


@pytest.mark.parametrize("action", [torch.tensor(1), torch.tensor([1]), numpy.int64(1), numpy.array(1)], ids=repr)
def test_an_action_may_come_from_torch_or_numpy(action):
    env = make_env()
    env.reset(seed=0)
    _, reward, is_over, _, _ = env.step(action)
    assert env.path == [0, 1] and reward == pytest.approx(-0.2) and is_over is False


@pytest.mark.parametrize("action", [1.5, torch.tensor(1.0), torch.tensor([1, 2]), "1", None], ids=repr)
def test_what_is_no_whole_number_is_no_action(action):
    env = make_env()
    env.reset(seed=0)
    with pytest.raises(skim.SkimError, match="is no action.*from 0 to 4"):
        env.step(action)


def test_a_step_before_a_reset_or_after_the_end_is_refused_until_a_reset():
    env = make_env()
    with pytest.raises(skim.SkimError, match=r"call reset\(\)"):
        env.action_masks()
    for _ in range(2):
        with pytest.raises(skim.SkimError, match=r"call reset\(\)"):
            env.step(env.stop)
        env.reset()
        assert env.step(env.stop)[2]


def test_it_renders_the_chunks_read_if_it_is_asked_to():
    plain, env = make_env(), make_env("ansi")
    env.examples = skim.to_examples(env.reader, [("w1 w2 w3 w4 w5 w6 w7 w8 w9", "a")])
    plain.reset(), env.reset(), env.step(2)
    assert env.render() == "[[(1) w1 w2 w3 w4]] w5 w6 w7 w8 [[(2) w9]]" and plain.render() is None
    with pytest.raises(skim.SkimError, match="render_mode"):
        make_env("human")


def test_the_documented_call_samples_only_legal_actions():
    env = make_env()
    env.examples = skim.to_examples(env.reader, [("w1 w2 w3 w4 w5", "a")])
    env.reset(), env.action_space.seed(0)
    assert {env.action_space.sample(env.action_masks().astype("int8")) for _ in range(60)} == {0, 1, 4}


def test_it_can_be_sent_to_a_worker_process():
    env = make_env()
    assert (pickle.loads(pickle.dumps(env)).reset(seed=3)[0] == env.reset(seed=3)[0]).all()


def test_free_moves_are_refused_by_name():
    with pytest.raises(skim.SkimError, match="--moves any"):
        make_env(moves="any")

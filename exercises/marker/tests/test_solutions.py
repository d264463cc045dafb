"""The solutions are the checks' reference, so here they meet values worked out by hand or by torch's own layers."""

import math

import lab
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import skim
from marker.catalogue import COURSE, FILES, load
from marker.exact import gradient


def solution_of(*numbers):
    return pytest.mark.parametrize("solution", [load(COURSE / FILES[number]) for number in numbers], ids=numbers)


def floats(values, grad=False):
    return torch.tensor(values, dtype=torch.float32, requires_grad=grad)


def flags(values):
    return torch.tensor(values, dtype=torch.bool)


def expect(what, got, expected, within=1e-4):
    got, expected = (torch.as_tensor(values).detach().double() for values in (got, expected))
    torch.testing.assert_close(got, expected, rtol=0, atol=within, msg=lambda message: f"{what}: {message}")


def patterned(module):
    """Sets the weights to a fixed, uneven pattern, which no seed or version of torch can change."""
    for name, weights in module.named_parameters():
        start = sum(name.encode())
        weights.data = 0.7 * (start + torch.arange(weights.numel()).double() ** 2).sin().float().view_as(weights)
    return module


# ---- 1. Baselines --------------------------------------------------------------------------------


@solution_of(1)
def test_the_running_mean_lags_one_batch_behind(solution):
    baseline = solution.RunningMean(decay=0.75)
    for returns, expected in ([2, 6], [0, 0]), ([-4, -3, -8], [1, 1, 1]), ([9], [-0.5]):
        what = f"with decay 0.75, on the batches [2, 6], [-4, -3, -8] and [9] in turn, the baseline for {returns}"
        expect(what, baseline(None, [], None, floats(returns)), expected)


@solution_of(1)
def test_the_self_critical_baseline_is_the_return_of_the_likeliest_actions(solution):
    agent = lab.new_agent(0).train()
    biases = {agent.stop_policy: [0.5, 0], agent.next_policy: [0, 0, 0.5, 0]}
    for policy, bias in biases.items():  # so that it mildly prefers going on, by two chunks
        policy[-1].weight.data.zero_()
        policy[-1].bias.data = floats(bias)
    for weights in agent.classifier_policy.parameters():
        weights.data.zero_()
    agent.classifier_policy.direct.bias.data[0] = math.log(5)  # label 0 gets 5/8, and each other label 1/8
    # Each text ends on a chunk that the agent reaches, and there it has to stop.
    texts = [torch.ones(20 * chunks, dtype=torch.long) for chunks in (1, 3, 5, 5)]
    expected = [-reads * lab.ALPHA + math.log(p / 8) for reads, p in ((1, 5), (2, 1), (3, 5), (3, 1))]
    got = solution.self_critical(agent, texts, torch.tensor([0, 1, 0, 2]), torch.zeros(4))
    expect("the returns of four texts on which the likeliest actions read 1, 2, 3 and 3 chunks", got, expected)
    assert agent.training and not got.requires_grad


@solution_of(1)
def test_the_variance_is_summed_over_all_the_weights(solution):
    a, b = floats([1, 1], grad=True), floats([[1]], grad=True)
    losses = (x * a[0] + y * a[1] + z * b.sum() for x, y, z in ((1, 0, 5), (2, 0, 5), (6, 3, 2)))
    what = "Var of the gradients (1, 0, 5), (2, 0, 5) and (6, 3, 2)"
    expect(what, solution.gradient_variance(losses, [a, b]), 7 + 3 + 3)


# ---- 2. The silent bug ---------------------------------------------------------------------------


@solution_of(2)
def test_the_loss_follows_its_equations(solution):
    log_probs = floats([[-1, 0, 0], [-1, -2, 0], [-1, -1, -3]] * 2, grad=True)
    rewards = floats([[-1, 0, 0], [-1, -1, 0], [-1, -1, -1], [-4, 0, 0], [-1, -1, 0], [-1, -1, 2]])
    loss, returns = solution.policy_loss(log_probs, rewards, log_probs != 0, 3)
    # G is -1, -2, -3 in one group and -4, -2, 0 in the other. The standard deviation of two numbers is their gap / √2.
    a, b = 1.5 / (1 / 2**0.5 + 0.5), 3 / (2 / 2**0.5 + 0.5)  # so A is a, 0, -a and -b, 0, b
    expect("the loss of two groups of three episodes", loss, ((a - 5 * a) + (-b + 5 * b)) / 6)
    expect("its gradient at each first step", gradient(loss, log_probs)[:, 0], [-a / 6, 0, a / 6, b / 6, 0, -b / 6])
    expect("the returns", returns, [-1, -2, -3, -4, -2, 0])


@solution_of(2)
def test_an_episodes_own_return_moves_neither_its_baseline_nor_its_scale(solution):
    others = floats([0, 1, 3])  # their mean is 4/3, and their variance 7/3
    advantages = [solution.standardise(torch.cat([floats([own]), others]), 4)[0].item() for own in (0, 1, 2, 4 / 3)]
    slope = 1 / ((7 / 3) ** 0.5 + 0.5)
    expect(
        "the advantages, which are a straight line in the own return",
        advantages,
        [-4 / 3 * slope, -slope / 3, 2 / 3 * slope, 0],
    )


# ---- 3. A transformer ----------------------------------------------------------------------------


def torch_layer(layer):
    """torch's own encoder layer, with the weights of our layer of width 8."""
    twin = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True)
    projections = layer.query, layer.key, layer.value
    twin.self_attn.in_proj_weight.data = torch.cat([p.weight for p in projections])
    twin.self_attn.in_proj_bias.data = torch.cat([p.bias for p in projections])
    twin.self_attn.out_proj, twin.norm1, twin.norm2 = layer.mix, layer.attention_norm, layer.feed_norm
    twin.linear1, twin.linear2 = layer.feed_forward[0], layer.feed_forward[2]
    return twin


@solution_of(3)
def test_attention_is_scaled_and_ignores_padding(solution):
    query = floats([2 * math.log(3), 0, 0, 0]).view(1, 1, 1, 4)
    keys = floats([[1, 0, 0, 0], [0, 1, 0, 0], [5, 0, 0, 0]]).view(1, 1, 3, 4)
    got = solution.attention(query, keys, 4 * torch.eye(3, 4).view(1, 1, 3, 4), flags([[1, 1, 0]]))
    expect("with d_k 4, dot products of 2·ln 3 and 0, and a padded key, 4 times the weights", got, [[[[3, 1, 0, 0]]]])
    assert solution.attention(query, keys, keys, flags([[0, 0, 0]])).isfinite().all()


@solution_of(3)
def test_a_layer_agrees_with_the_one_in_torch(solution):
    layer, x, real = patterned(solution.Layer(8, 2, 12)), torch.randn(2, 3, 8), flags([[1, 1, 1], [1, 1, 0]])
    expect("the real tokens' outputs", layer(x, real)[real], torch_layer(layer)(x, src_key_padding_mask=~real)[real])


@solution_of(3)
def test_the_extractor_pools_the_real_tokens(solution):
    model, expected = patterned(solution.Transformer(8, 2, 12, depth=2)), []
    for chunk in [3, 1, 4, 1], [5, 9]:  # each by itself, with no padding to go wrong
        x = nn.Sequential(*map(torch_layer, model.layers))(model.words.weight[chunk] + model.places[: len(chunk)])
        expected.append(len(chunk) ** 0.5 * nn.functional.scaled_dot_product_attention(model.pooling_query[None], x, x))
    got = model(torch.tensor([[3, 1, 4, 1], [5, 9, 2, 6]]), torch.tensor([4, 2]))
    expect("the vectors of a chunk of 4 tokens and one of 2", got, torch.cat(expected))


@solution_of(3)
def test_the_flop_formula_agrees_with_a_count(solution):
    model = solution.Transformer(8, 2, 12, depth=2)
    what = "with width 8, inner 12 and 2 layers, the FLOPs for 0, 1, 5 and 20 tokens"
    expect(what, model.flops(torch.tensor([0, 1, 5, 20])), [0, 1888, 10720, 62080])
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, 5, dtype=torch.long), torch.tensor([5]))
    expect("the FLOPs that torch counts in your forward, for 5 tokens", counter.get_total_flops(), 10720)


# ---- 4. Values -----------------------------------------------------------------------------------


@solution_of(4)
def test_epsilon_greedy_keeps_to_the_legal_actions(solution):
    values, legal = floats([[9, -2, -1, -3], [1, 2, 2, 0]]), flags([[0, 1, 1, 1], [1, 1, 1, 1]])
    what = "at epsilon 0.6, for the values [9 (illegal), -2, -1, -3] and [1, 2, 2, 0]"
    expect(what, solution.epsilon_greedy(values, legal, 0.6), [[0, 0.2, 0.6, 0.2], [0.15, 0.55, 0.15, 0.15]])


@solution_of(4)
def test_a_q_update_moves_one_value_towards_its_target(solution):
    for action, legal, expected in (1, [0, 1, 1], [1, 0.875, 3]), (skim.STOP, [0, 0, 0], [1, 2, 2]):
        table = {(0.0,): floats([1, 2, 3]), (1.0,): floats([8, -3, -6])}
        done = flags(action == skim.STOP)
        step = solution.Steps(floats([0]), torch.tensor(action), floats(-1), floats([1]), flags(legal), done)
        solution.q_update(table, step, 0.25, 0.5)
        what = f"Q(s) = [1, 2, 3] and Q(s') = [8 (illegal), -3, -6], after action {action}, r -1, rate 0.25, gamma 0.5"
        expect(what, torch.stack([*table.values()]), [expected, [8, -3, -6]])


@solution_of(4)
def test_replay_draws_evenly_from_the_latest_steps(solution):
    replay = solution.Replay(4)
    for ids in torch.arange(3), torch.arange(3, 6):
        replay.add(solution.Steps(ids[:, None], ids, ids.float(), ids[:, None], ids[:, None] > 3, ids > 3))
    drawn = replay.sample(4000)
    shares = drawn.action.bincount(minlength=6) / 4000
    expect("with room for 4, each of six steps' share of the draws", shares, [0, 0, 0.25, 0.25, 0.25, 0.25], 0.04)
    expect("the rewards, which were stored equal to their actions", drawn.reward, drawn.action)


@solution_of(4)
def test_the_online_network_picks_and_the_target_network_values(solution):
    online, target = nn.Linear(2, 3, bias=False), nn.Linear(2, 3, bias=False)
    online.weight.data = floats([[1, 2, 3], [9, -1, -4]]).T  # a row of values for state 0, and one for state 1
    target.weight.data = floats([[0, 0, 0], [7, 2, 6]]).T
    states, after, legal = floats([[1, 0], [1, 0]]), floats([[0, 1], [0, 1]]), flags([[0, 1, 1], [0, 0, 0]])
    steps = solution.Steps(states, torch.tensor([0, skim.STOP]), floats([2, -1]), after, legal, flags([0, 1]))
    loss = solution.double_dqn_loss(online, target, steps, 0.5)
    expect("the loss of a step with y = 2 + 0.5·2 and Q = 1, and a last step with y = -1 and Q = 3", loss, 10)
    expect("the online network's gradient", gradient(loss, online.weight).T, [[-2, 0, 4], [0, 0, 0]])
    expect("the target network's gradient", gradient(loss, target.weight), torch.zeros(3, 2))


# ---- 5. A2C, and 6. PPO --------------------------------------------------------------------------


@solution_of(5, 6)
def test_advantages_stop_where_an_episode_ends(solution):
    # At γ 0.5, δ is [1, 1, -1] and [3, -2].
    for lam, expected in (0.5, [[1.1875, 0.75, -1], [2.5, -2, 0]]), (0.0, [[1, 1, -1], [3, -2, 0]]):
        rewards, values = floats([[1, 1, 3], [2, 2, 0]]), floats([[1, 2, 4], [1, 4, 99]])
        got = solution.gae(rewards, values, flags([[1, 1, 1], [1, 1, 0]]), 0.5, lam)
        case = "R [[1, 1, 3], [2, 2]] and V [[1, 2, 4], [1, 4]]"
        expect(f"at gamma 0.5 and lambda {lam}, for {case}", got, expected)


@solution_of(5)
def test_the_actor_and_the_critic_each_learn_from_their_own_loss(solution):
    log_probs, values = floats([[-1, -2], [-3, 0]], grad=True), floats([[1, 2], [3, 99]], grad=True)
    advantages = (floats([[3, 1], [7, 0]]) - values) * flags([[1, 1], [1, 0]])
    actor, critic = solution.actor_critic_losses(log_probs, values, advantages, flags([[1, 1], [1, 0]]))
    expect("the actor's loss, for log-probabilities [[-1, -2], [-3]] and A [[2, -1], [4]]", actor, 6)
    expect("the critic's loss", critic, 7)
    expect("the gradient of the actor's loss by the values", gradient(actor, values), torch.zeros(2, 2))
    expect("the gradient of both by the log-probabilities", gradient(actor + critic, log_probs)[0], [-1, 0.5])
    expect("the gradient of both by the values", gradient(actor + critic, values), [[-4 / 3, 2 / 3], [-8 / 3, 0]])


@solution_of(6)
def test_retracing_repeats_episodes_of_different_lengths(solution):
    path = torch.tensor([[0, -1, -1, -1], [0, 0, 3, 5], [0, 2, -1, -1], [0, 1, 4, -1]])
    texts = [torch.ones(120, dtype=torch.long)] * 4
    expect("the paths", skim.rollout(lab.new_agent(0), texts, solution.retrace(path.clone())).path, path)


@solution_of(6)
def test_clipping_stops_only_the_changes_that_pay(solution):
    old, mask = floats([[-1, -2, -3], [-3, -2, -1]]), flags([[1, 1, 1], [1, 1, 0]])
    new = (old + floats([[2, 0.5, 1.1], [2, 0.5, 1]]).log()).requires_grad_()
    loss = solution.clipped_loss(new, old, floats([[1, 1, 1], [-1, -1, 7]]), mask, 0.25)
    case = "at epsilon 0.25, for r [[2, 0.5, 1.1], [2, 0.5]] and A [[1, 1, 1], [-1, -1]]"
    expect(f"the loss {case}", loss, -(1.25 + 0.5 + 1.1 - 2 - 0.75) / 2)
    expect("its gradient by the log-probabilities", gradient(loss, new), [[0, -0.25, -0.55], [1, 0, 0]])


@solution_of(6)
def test_the_curriculum_gives_each_length_an_equal_share(solution):
    for elapsed, chunks in (0, 2), (0.24, 2), (0.26, 3), (0.49, 3), (0.51, 4), (0.76, 5), (1, 5):
        long, short = solution.curriculum([torch.arange(30), torch.arange(4)], elapsed, 2, 5, 3)
        expect(f"from 2 to 5 chunks of 3 tokens, a long text at elapsed {elapsed}", long, torch.arange(3 * chunks))
        expect("a text of 4 tokens", short, torch.arange(4))


# ---- 7. A gated memory ---------------------------------------------------------------------------


def whole_sequence_summaries(memory):
    """Assignment 7's equations a second way: all steps in one pass, with attention and the gates written out."""
    weights = {name: values.double() for name, values in memory.state_dict().items()}

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(name, x):
        standard = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def gate(name, x, y):
        r, z = (linear(f"{name}.w_{k}", y) + linear(f"{name}.u_{k}", x) for k in "rz")
        h = (linear(f"{name}.w_h", y) + linear(f"{name}.u_h", x / (1 + (-r).exp()))).tanh()
        return x + (h - x) / (1 + (weights[f"{name}.beta"] - z).exp())

    x = linear("project", torch.arange(12.0, 24.0).double().cos().view(4, 3))
    age = torch.arange(4)[:, None] - torch.arange(4)  # of chunk i at step t
    normed = norm("attention_norm", x + weights["ages"][age.clamp(0, 2)])  # (t, i, width)
    projected = normed @ weights["attention.in_proj_weight"].T + weights["attention.in_proj_bias"]
    q, k, v = projected.view(4, 4, 3, 2, 2).unbind(2)
    shares = (torch.einsum("tthd,tihd->tih", q, k) / 2**0.5).exp() * (age >= 0)[:, :, None]
    heads = torch.einsum("tih,tihd->thd", shares / shares.sum(1, keepdim=True), v).flatten(1)
    u = gate("attention_gate", x, linear("attention.out_proj", heads).relu())
    return gate("feed_gate", u, linear("feed_forward.2", linear("feed_forward.0", norm("feed_norm", u)).relu()).relu())


@solution_of(7)
def test_the_gate_follows_its_equations(solution):
    gate, ln = solution.Gate(1, bias=2.0), math.log
    # At x = 2 and y = 1 these give r = 3/4, z = 1/5 and h = tanh(ln 2) = 3/5.
    weights = dict(w_r=ln(3) - 2, u_r=1, w_z=3 - ln(4), u_z=-0.5, w_h=ln(2) - 3, u_h=2)
    for name, weight in weights.items():
        getattr(gate, name).weight.data.fill_(weight)
    expect("gate(2, 1) where r is 0.75, z 0.2 and h 0.6", gate(floats([[2]]), floats([[1]])), [[1.72]])


@solution_of(7)
def test_the_memory_attends_to_all_that_it_has_read(solution):
    memory, past = patterned(solution.GatedMemory(3, width=4, heads=2, ages=3)), None
    vectors = torch.arange(24.0).cos().view(2, 4, 3)  # two episodes of four steps: one more than there are ages
    for t, expected in enumerate(whole_sequence_summaries(memory)):
        summary, past = memory(vectors[:, t], past)
        expect(f"the past after step {t + 1}", past, memory.project(vectors[:, : t + 1]))
        expect(f"the second episode's summary at step {t + 1}", summary[1], expected)
    assert past.requires_grad


@solution_of(7)
def test_a_step_costs_more_the_more_there_is_to_attend_to(solution):
    memory = solution.GatedMemory(3, width=4)
    got = [memory.flops(step) for step in (1, 2, 5)]
    expect("with 3 inputs and width 4, the FLOPs of steps 1, 2 and 5", got, [616, 696, 936])


# ---- 8. Preferences ------------------------------------------------------------------------------


@solution_of(8)
def test_only_the_steps_that_happened_are_rewarded(solution):
    model = nn.Linear(3, 1)
    model.weight.data, model.bias.data = floats([[1, 5, -3]]), floats([-2])
    seen = solution.Seen(floats([[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [0, 0, 0]]]), flags([[1, 1], [1, 0]]))
    expect("for episodes of two steps and of one", solution.step_rewards(model, seen), [[-1, 3], [-5, 0]])


@solution_of(8)
def test_the_preference_loss_allows_ties_and_large_scores(solution):
    for verdict, expected in (1, -math.log(0.75)), (0, -math.log(0.25)), (0.5, -math.log(0.75 * 0.25) / 2):
        got = solution.preference_loss(floats([1 + math.log(3)] * 2), floats([1, 1]), floats([verdict] * 2))
        expect(f"for two pairs with P 0.75 and verdict {verdict}", got, expected)
    got = solution.preference_loss(floats([0]), floats([200]), floats([1]))
    expect("for scores of 0 and 200, and verdict 1", got, 200)


@solution_of(8)
def test_the_learned_reward_matches_the_odds_of_the_verdicts(solution):
    right, wrong, blank = [0, 1, 0], [0, 0, 1], [0, 0, 0]
    # One step and right beats one step and wrong by 4 to 1, and beats two steps and right by 3 to 2.
    first = solution.Seen(floats([[right]] * 10), flags([[1]] * 10))
    second = solution.Seen(floats([[wrong, blank]] * 5 + [[blank, right]] * 5), flags([[1, 0]] * 5 + [[1, 1]] * 5))
    model = nn.Linear(3, 1)
    solution.learn_reward(model, first, second, floats([1, 1, 1, 1, 0, 1, 1, 1, 0, 0]))
    rewards = model(floats([right, wrong, blank]))[:, 0]
    expect("at odds of 4 to 1, a right answer's reward less a wrong one's", rewards[0] - rewards[1], math.log(4), 0.05)
    expect("at odds of 2 to 3, the reward for one more step", rewards[2], math.log(2 / 3), 0.05)

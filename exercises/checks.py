"""The checks. An exact one compares with values worked out by hand or by torch's own layers, and takes a moment.
A learning one trains on the toy. Each is given the submitted file, as a module, and is named for what it proves.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import lab
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import skim

Check = Callable[[Any], None]
EXACT: dict[int, list[Check]] = defaultdict(list)
LEARNERS = {  # the keys of each assignment's ALGORITHMS
    1: ["running mean", "self-critical"],
    2: ["standardised returns"],
    3: ["transformer extractor"],
    4: ["Q-learning", "Double DQN"],
    5: ["A2C"],
    6: ["PPO"],
    7: ["gated transformer memory"],
    8: ["learned reward"],
}
SEEDS = (0, 1)  # a learning check passes on the first that reaches the mark: room for one unlucky seed


class Mismatch(Exception):
    """The submission ran, and gave something other than what was expected."""


def checks_for(number: int, exact_only: bool) -> dict[str, Check]:
    named = {check.__name__.replace("_", " "): check for check in EXACT[number]}
    for name in [] if exact_only else LEARNERS[number]:
        named[f"{name} learns the toy"] = functools.partial(learns, name)
    return named


def learns(name: str, student: Any) -> None:
    results = []
    for seed in SEEDS:
        accuracy, chunks = lab.measure(student.ALGORITHMS[name](seed).agent, "test")
        if lab.reaches_mark(accuracy, chunks):
            return
        results.append(f"{accuracy:.1%} at {chunks:.2f} on seed {seed}")
    mark = f"{lab.MIN_ACCURACY:.0%} at no more than {lab.MAX_CHUNKS} chunks"
    raise Mismatch(f"expected {mark}, got {' and '.join(results)}")


def exact(*numbers: int) -> Callable[[Check], Check]:
    def add(check: Check) -> Check:
        for number in numbers:
            EXACT[number].append(check)
        return check

    return add


def floats(values: Any, grad: bool = False) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, requires_grad=grad)


def flags(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.bool)


def expect(what: str, got: Any, expected: Any, within: float = 1e-4) -> None:
    def brief(values: Tensor) -> str:
        numbers = ", ".join(f"{x:.6g}" for x in values.flatten()[:8].tolist()) + ", ..." * (values.numel() > 8)
        return f"[{numbers}] of shape {tuple(values.shape)}" if values.dim() else f"the number {numbers}"

    expected = torch.as_tensor(expected).detach().double()
    if not isinstance(got, Tensor | int | float | list):
        raise Mismatch(f"{what}: expected {brief(expected)}, got {got!r:.60}")
    got = torch.as_tensor(got).detach().double()
    if got.shape != expected.shape or not torch.allclose(got, expected, rtol=0, atol=within):
        raise Mismatch(f"{what}: expected {brief(expected)}, got {brief(got)}")


def gradient(loss: Tensor, source: Tensor) -> Tensor:
    return torch.autograd.grad(loss, source, retain_graph=True, materialize_grads=True)[0]


def patterned(module: nn.Module) -> Any:
    """Sets the weights to a fixed, uneven pattern, which no seed or version of torch can change."""
    for name, weights in module.named_parameters():
        start = sum(name.encode())
        weights.data = 0.7 * (start + torch.arange(weights.numel()).double() ** 2).sin().float().view_as(weights)
    return module


# ---- 1. Baselines --------------------------------------------------------------------------------


@exact(1)
def the_running_mean_lags_one_batch_behind(student: Any) -> None:
    baseline = student.RunningMean(decay=0.75)
    for returns, expected in ([2, 6], [0, 0]), ([-4, -3, -8], [1, 1, 1]), ([9], [-0.5]):
        what = f"with decay 0.75, on the batches [2, 6], [-4, -3, -8] and [9] in turn, the baseline for {returns}"
        expect(what, baseline(None, [], None, floats(returns)), expected)


@exact(1)
def the_self_critical_baseline_is_the_return_of_the_likeliest_actions(student: Any) -> None:
    agent = lab.new_agent(0).train()
    biases = {agent.stop_policy: [0.5, 0], agent.next_policy: [0, 0, 0.5, 0], agent.classifier_policy: [0, 0, 0, 0]}
    for policy, bias in biases.items():  # so that it mildly prefers going on, by two chunks
        policy[-1].weight.data.zero_()
        policy[-1].bias.data = floats(bias)
    agent.classifier_policy[-1].bias.data[0] = math.log(5)  # label 0 gets 5/8, and each other label 1/8
    # Each text ends on a chunk that the agent reaches. It rereads that, the only move left, and then has to stop.
    texts = [torch.ones(20 * chunks, dtype=torch.long) for chunks in (1, 3, 5, 5)]
    expected = [-reads * lab.ALPHA + math.log(p / 8) for reads, p in ((2, 5), (3, 1), (4, 5), (4, 1))]
    got = student.self_critical(agent, texts, torch.tensor([0, 1, 0, 2]), torch.zeros(4))
    expect("the returns of four texts on which the likeliest actions read 2, 3, 4 and 4 chunks", got, expected)
    if got.requires_grad or not agent.training:
        raise Mismatch("expected a baseline with no gradient, and the agent left in training mode")


@exact(1)
def the_variance_is_summed_over_all_the_weights(student: Any) -> None:
    a, b = floats([1, 1], grad=True), floats([[1]], grad=True)
    losses = (x * a[0] + y * a[1] + z * b.sum() for x, y, z in ((1, 0, 5), (2, 0, 5), (6, 3, 2)))
    what = "Var of the gradients (1, 0, 5), (2, 0, 5) and (6, 3, 2)"
    expect(what, student.gradient_variance(losses, [a, b]), 7 + 3 + 3)


# ---- 2. The silent bug ---------------------------------------------------------------------------


@exact(2)
def the_loss_follows_its_equations(student: Any) -> None:
    log_probs = floats([[-1, 0, 0], [-1, -2, 0], [-1, -1, -3]] * 2, grad=True)
    rewards = floats([[-1, 0, 0], [-1, -1, 0], [-1, -1, -1], [-4, 0, 0], [-1, -1, 0], [-1, -1, 2]])
    loss, returns = student.policy_loss(log_probs, rewards, log_probs != 0, 3)
    # G is -1, -2, -3 in one group and -4, -2, 0 in the other, so A is 2/3, 0, -2/3 and -0.8, 0, 0.8.
    expect("the loss of two groups of three episodes", loss, ((2 / 3 - 10 / 3) + (-0.8 + 4)) / 6)
    expect("its gradient at each first step", gradient(loss, log_probs)[:, 0], [-1 / 9, 0, 1 / 9, 2 / 15, 0, -2 / 15])
    expect("the returns", returns, [-1, -2, -3, -4, -2, 0])


# ---- 3. A transformer ----------------------------------------------------------------------------


def torch_layer(layer: Any) -> nn.Module:
    """torch's own encoder layer, with the weights of a student's layer of width 8."""
    twin = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True)
    projections = layer.query, layer.key, layer.value
    twin.self_attn.in_proj_weight.data = torch.cat([p.weight for p in projections])
    twin.self_attn.in_proj_bias.data = torch.cat([p.bias for p in projections])
    twin.self_attn.out_proj, twin.norm1, twin.norm2 = layer.mix, layer.attention_norm, layer.feed_norm
    twin.linear1, twin.linear2 = layer.feed_forward[0], layer.feed_forward[2]
    return twin


@exact(3)
def attention_is_scaled_and_ignores_padding(student: Any) -> None:
    query = floats([2 * math.log(3), 0, 0, 0]).view(1, 1, 1, 4)
    keys = floats([[1, 0, 0, 0], [0, 1, 0, 0], [5, 0, 0, 0]]).view(1, 1, 3, 4)
    got = student.attention(query, keys, 4 * torch.eye(3, 4).view(1, 1, 3, 4), flags([[1, 1, 0]]))
    expect("with d_k 4, dot products of 2·ln 3 and 0, and a padded key, 4 times the weights", got, [[[[3, 1, 0, 0]]]])
    if not student.attention(query, keys, keys, flags([[0, 0, 0]])).isfinite().all():
        raise Mismatch("expected finite numbers for a chunk of nothing but padding, got NaN or infinity")


@exact(3)
def a_layer_agrees_with_the_one_in_torch(student: Any) -> None:
    layer, x, real = patterned(student.Layer(8, 2, 12)), torch.randn(2, 3, 8), flags([[1, 1, 1], [1, 1, 0]])
    expect("the real tokens' outputs", layer(x, real)[real], torch_layer(layer)(x, src_key_padding_mask=~real)[real])


@exact(3)
def the_extractor_pools_the_real_tokens(student: Any) -> None:
    model, expected = patterned(student.Transformer(8, 2, 12, depth=2)), []
    for chunk in [3, 1, 4, 1], [5, 9]:  # each by itself, with no padding to go wrong
        x = nn.Sequential(*map(torch_layer, model.layers))(model.words.weight[chunk] + model.places[: len(chunk)])
        expected.append(len(chunk) ** 0.5 * nn.functional.scaled_dot_product_attention(model.pooling_query[None], x, x))
    got = model(torch.tensor([[3, 1, 4, 1], [5, 9, 2, 6]]), torch.tensor([4, 2]))
    expect("the vectors of a chunk of 4 tokens and one of 2", got, torch.cat(expected))


@exact(3)
def the_flop_formula_agrees_with_a_count(student: Any) -> None:
    model = student.Transformer(8, 2, 12, depth=2)
    what = "with width 8, inner 12 and 2 layers, the FLOPs for 0, 1, 5 and 20 tokens"
    expect(what, model.flops(torch.tensor([0, 1, 5, 20])), [0, 1888, 10720, 62080])
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, 5, dtype=torch.long), torch.tensor([5]))
    expect("the FLOPs that torch counts in your forward, for 5 tokens", counter.get_total_flops(), 10720)


# ---- 4. Values -----------------------------------------------------------------------------------


@exact(4)
def epsilon_greedy_keeps_to_the_legal_actions(student: Any) -> None:
    values, legal = floats([[9, -2, -1, -3], [1, 2, 2, 0]]), flags([[0, 1, 1, 1], [1, 1, 1, 1]])
    what = "at epsilon 0.6, for the values [9 (illegal), -2, -1, -3] and [1, 2, 2, 0]"
    expect(what, student.epsilon_greedy(values, legal, 0.6), [[0, 0.2, 0.6, 0.2], [0.15, 0.55, 0.15, 0.15]])


@exact(4)
def a_q_update_moves_one_value_towards_its_target(student: Any) -> None:
    for action, legal, expected in (1, [0, 1, 1], [1, 0.875, 3]), (skim.STOP, [0, 0, 0], [1, 2, 2]):
        table = {(0.0,): floats([1, 2, 3]), (1.0,): floats([8, -3, -6])}
        done = flags(action == skim.STOP)
        step = student.Steps(floats([0]), torch.tensor(action), floats(-1), floats([1]), flags(legal), done)
        student.q_update(table, step, 0.25, 0.5)
        what = f"Q(s) = [1, 2, 3] and Q(s') = [8 (illegal), -3, -6], after action {action}, r -1, rate 0.25, gamma 0.5"
        expect(what, torch.stack([*table.values()]), [expected, [8, -3, -6]])


@exact(4)
def replay_draws_evenly_from_the_latest_steps(student: Any) -> None:
    replay = student.Replay(4)
    for ids in torch.arange(3), torch.arange(3, 6):
        replay.add(student.Steps(ids[:, None], ids, ids.float(), ids[:, None], ids[:, None] > 3, ids > 3))
    drawn = replay.sample(4000)
    shares = drawn.action.bincount(minlength=6) / 4000
    expect("with room for 4, each of six steps' share of the draws", shares, [0, 0, 0.25, 0.25, 0.25, 0.25], 0.04)
    expect("the rewards, which were stored equal to their actions", drawn.reward, drawn.action)


@exact(4)
def the_online_network_picks_and_the_target_network_values(student: Any) -> None:
    online, target = nn.Linear(2, 3, bias=False), nn.Linear(2, 3, bias=False)
    online.weight.data = floats([[1, 2, 3], [9, -1, -4]]).T  # a row of values for state 0, and one for state 1
    target.weight.data = floats([[0, 0, 0], [7, 2, 6]]).T
    states, after, legal = floats([[1, 0], [1, 0]]), floats([[0, 1], [0, 1]]), flags([[0, 1, 1], [0, 0, 0]])
    steps = student.Steps(states, torch.tensor([0, skim.STOP]), floats([2, -1]), after, legal, flags([0, 1]))
    loss = student.double_dqn_loss(online, target, steps, 0.5)
    expect("the loss of a step with y = 2 + 0.5·2 and Q = 1, and a last step with y = -1 and Q = 3", loss, 10)
    expect("the online network's gradient", gradient(loss, online.weight).T, [[-2, 0, 4], [0, 0, 0]])
    expect("the target network's gradient", gradient(loss, target.weight), torch.zeros(3, 2))


# ---- 5. A2C, and 6. PPO --------------------------------------------------------------------------


@exact(5, 6)
def advantages_stop_where_an_episode_ends(student: Any) -> None:
    # At γ 0.5, δ is [1, 1, -1] and [3, -2].
    for lam, expected in (0.5, [[1.1875, 0.75, -1], [2.5, -2, 0]]), (0.0, [[1, 1, -1], [3, -2, 0]]):
        rewards, values = floats([[1, 1, 3], [2, 2, 0]]), floats([[1, 2, 4], [1, 4, 99]])
        got = student.gae(rewards, values, flags([[1, 1, 1], [1, 1, 0]]), 0.5, lam)
        case = "R [[1, 1, 3], [2, 2]] and V [[1, 2, 4], [1, 4]]"
        expect(f"at gamma 0.5 and lambda {lam}, for {case}", got, expected)


@exact(5)
def the_actor_and_the_critic_each_learn_from_their_own_loss(student: Any) -> None:
    log_probs, values = floats([[-1, -2], [-3, 0]], grad=True), floats([[1, 2], [3, 99]], grad=True)
    advantages = (floats([[3, 1], [7, 0]]) - values) * flags([[1, 1], [1, 0]])
    actor, critic = student.actor_critic_losses(log_probs, values, advantages, flags([[1, 1], [1, 0]]))
    expect("the actor's loss, for log-probabilities [[-1, -2], [-3]] and A [[2, -1], [4]]", actor, 6)
    expect("the critic's loss", critic, 7)
    expect("the gradient of the actor's loss by the values", gradient(actor, values), torch.zeros(2, 2))
    expect("the gradient of both by the log-probabilities", gradient(actor + critic, log_probs)[0], [-1, 0.5])
    expect("the gradient of both by the values", gradient(actor + critic, values), [[-4 / 3, 2 / 3], [-8 / 3, 0]])


@exact(6)
def retracing_repeats_episodes_of_different_lengths(student: Any) -> None:
    path = torch.tensor([[0, -1, -1, -1], [0, 0, 3, 5], [0, 2, -1, -1], [0, 1, 4, -1]])
    texts = [torch.ones(120, dtype=torch.long)] * 4
    expect("the paths", skim.rollout(lab.new_agent(0), texts, student.retrace(path.clone())).path, path)


@exact(6)
def clipping_stops_only_the_changes_that_pay(student: Any) -> None:
    old, mask = floats([[-1, -2, -3], [-3, -2, -1]]), flags([[1, 1, 1], [1, 1, 0]])
    new = (old + floats([[2, 0.5, 1.1], [2, 0.5, 1]]).log()).requires_grad_()
    loss = student.clipped_loss(new, old, floats([[1, 1, 1], [-1, -1, 7]]), mask, 0.25)
    case = "at epsilon 0.25, for r [[2, 0.5, 1.1], [2, 0.5]] and A [[1, 1, 1], [-1, -1]]"
    expect(f"the loss {case}", loss, -(1.25 + 0.5 + 1.1 - 2 - 0.75) / 2)
    expect("its gradient by the log-probabilities", gradient(loss, new), [[0, -0.25, -0.55], [1, 0, 0]])


@exact(6)
def the_curriculum_gives_each_length_an_equal_share(student: Any) -> None:
    for progress, chunks in (0, 2), (0.24, 2), (0.26, 3), (0.49, 3), (0.51, 4), (0.76, 5), (1, 5):
        long, short = student.curriculum([torch.arange(30), torch.arange(4)], progress, 2, 5, 3)
        expect(f"from 2 to 5 chunks of 3 tokens, a long text at progress {progress}", long, torch.arange(3 * chunks))
        expect("a text of 4 tokens", short, torch.arange(4))


# ---- 7. A gated memory ---------------------------------------------------------------------------

# The summaries of the check below. They come from the same equations, applied to the whole sequence in one pass.
SUMMARIES = [
    [0.255771, 0.064207, 0.061818, 0.156453],
    [-0.209236, 0.659115, -0.382210, -0.399883],
    [0.200467, 0.038914, 0.072927, 0.149496],
    [-0.095195, 0.440944, -0.346492, -0.333116],
]


@exact(7)
def the_gate_follows_its_equations(student: Any) -> None:
    gate, ln = student.Gate(1, bias=2.0), math.log
    # At x = 2 and y = 1 these give r = 3/4, z = 1/5 and h = tanh(ln 2) = 3/5.
    weights = dict(w_r=ln(3) - 2, u_r=1, w_z=3 - ln(4), u_z=-0.5, w_h=ln(2) - 3, u_h=2)
    for name, weight in weights.items():
        getattr(gate, name).weight.data.fill_(weight)
    expect("gate(2, 1) where r is 0.75, z 0.2 and h 0.6", gate(floats([[2]]), floats([[1]])), [[1.72]])


@exact(7)
def the_memory_attends_to_all_that_it_has_read(student: Any) -> None:
    memory, past = patterned(student.GatedMemory(3, width=4, heads=2, ages=3)), None
    vectors = torch.arange(24.0).cos().view(2, 4, 3)  # two episodes of four steps: one more than there are ages
    for t, expected in enumerate(SUMMARIES):
        summary, past = memory(vectors[:, t], past)
        expect(f"the past after step {t + 1}", past, memory.project(vectors[:, : t + 1]))
        expect(f"the second episode's summary at step {t + 1}", summary[1], expected)
    if past is None or not past.requires_grad:
        raise Mismatch("expected the past to keep its gradient, so that earlier chunks learn from later rewards")


@exact(7)
def a_step_costs_more_the_more_there_is_to_attend_to(student: Any) -> None:
    memory = student.GatedMemory(3, width=4)
    got = [memory.flops(step) for step in (1, 2, 5)]
    expect("with 3 inputs and width 4, the FLOPs of steps 1, 2 and 5", got, [616, 696, 936])


# ---- 8. Preferences ------------------------------------------------------------------------------


@exact(8)
def only_the_steps_that_happened_are_rewarded(student: Any) -> None:
    model = nn.Linear(3, 1)
    model.weight.data, model.bias.data = floats([[1, 5, -3]]), floats([-2])
    seen = student.Seen(floats([[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [0, 0, 0]]]), flags([[1, 1], [1, 0]]))
    expect("for episodes of two steps and of one", student.step_rewards(model, seen), [[-1, 3], [-5, 0]])


@exact(8)
def the_preference_loss_allows_ties_and_large_scores(student: Any) -> None:
    for verdict, expected in (1, -math.log(0.75)), (0, -math.log(0.25)), (0.5, -math.log(0.75 * 0.25) / 2):
        got = student.preference_loss(floats([1 + math.log(3)] * 2), floats([1, 1]), floats([verdict] * 2))
        expect(f"for two pairs with P 0.75 and verdict {verdict}", got, expected)
    got = student.preference_loss(floats([0]), floats([200]), floats([1]))
    expect("for scores of 0 and 200, and verdict 1", got, 200)


@exact(8)
def the_learned_reward_matches_the_odds_of_the_verdicts(student: Any) -> None:
    right, wrong, blank = [0, 1, 0], [0, 0, 1], [0, 0, 0]
    # One step and right beats one step and wrong by 4 to 1, and beats two steps and right by 3 to 2.
    first = student.Seen(floats([[right]] * 10), flags([[1]] * 10))
    second = student.Seen(floats([[wrong, blank]] * 5 + [[blank, right]] * 5), flags([[1, 0]] * 5 + [[1, 1]] * 5))
    model = nn.Linear(3, 1)
    student.learn_reward(model, first, second, floats([1, 1, 1, 1, 0, 1, 1, 1, 0, 0]))
    rewards = model(floats([right, wrong, blank]))[:, 0]
    expect("at odds of 4 to 1, a right answer's reward less a wrong one's", rewards[0] - rewards[1], math.log(4), 0.05)
    expect("at odds of 2 to 3, the reward for one more step", rewards[2], math.log(2 / 3), 0.05)

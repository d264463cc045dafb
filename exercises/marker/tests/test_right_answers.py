"""Right answers keep their marks: the solutions, and answers written in another way.

The other ways go by the assignments' equations, mostly in plain loops, so they are also a second derivation.
"""

import inspect
import math
import random

import lab
import pytest
import torch
import torch.nn.functional as F

import skim
from marker.catalogue import FILES, checks_for, load
from marker.learning import PartLearning
from marker.tests.helpers import problems, solution, submit


def first(own):
    def running_mean(self, agent, texts, labels, returns):
        before = self.mean
        self.mean = before + (1 - self.decay) * (returns.mean() - before)
        return before * torch.ones(len(returns))

    def self_critical(agent, texts, labels, returns):
        was_training = agent.training
        played = lab.play(agent.eval(), texts)
        agent.train(was_training)
        return (
            -agent.config.alpha * played.cost.sum(1)
            - F.cross_entropy(played.logits[played.last], labels, reduction="none").data
        )

    def gradient_variance(losses, weights):
        sums, squares, n = [0] * len(weights), 0, 0
        for loss in losses:
            for w in weights:
                w.grad = None
            loss.backward()
            sums = [total + w.grad.double() for total, w in zip(sums, weights)]
            squares, n = squares + sum(w.grad.double().square().sum() for w in weights), n + 1
        return float(squares - sum(total.square().sum() for total in sums) / n) / (n - 1)

    def policy_loss(agent, texts, labels, baseline):
        episodes = lab.play(agent, texts)
        returns = own.episode_returns(agent, episodes, labels)
        b = baseline(agent=agent, texts=texts, labels=labels, returns=returns)
        terms = [(b[i] - returns[i]) * episodes.log_probs[i].sum() for i in range(len(texts))]
        return sum(terms) / len(texts), returns, episodes

    own.RunningMean.__call__ = running_mean
    return self_critical, gradient_variance, policy_loss


def second(own):
    def over_steps(values, mask):
        return torch.stack([row[happened].sum() for row, happened in zip(values, mask)])

    return (over_steps,)


def third(own):
    def attention(queries, keys, values, real):
        scores = torch.einsum("bhmd,bhld->bhml", queries * keys.shape[3] ** -0.5, keys)
        scores = torch.where(real[:, None, None, :], scores, -math.inf)
        return torch.matmul(scores.softmax(3).nan_to_num(), values)

    def layer(self, x, real):
        slices = (f(x)[:, None].chunk(self.heads, 3) for f in (self.query, self.key, self.value))
        heads = torch.cat([own.attention(q, k, v, real)[:, 0] for q, k, v in zip(*slices)], 2)
        x = self.attention_norm(self.mix(heads) + x)
        return self.feed_norm(self.feed_forward(x) + x) * real[:, :, None]

    def flops(self, lengths):
        n, d, f = lengths.float(), self.width, self.inner
        return sum(8 * n * d**2 + 4 * n**2 * d + 4 * n * d * f for _ in self.layers) + 4 * n * d

    own.Layer.forward, own.Transformer.flops = layer, flops
    return (attention,)


def fourth(own):
    def epsilon_greedy(values, legal, epsilon):
        chances = torch.zeros(len(values), own.ACTIONS)
        for row in range(len(values)):
            actions = legal[row].nonzero()[:, 0].tolist()
            chances[row, actions] = epsilon / len(actions)
            chances[row, max(actions, key=values[row].tolist().__getitem__)] += 1 - epsilon
        return chances

    def q_update(table, step, rate, gamma):
        ahead = [value for value, legal in zip(table[own.key(step.next_state)].tolist(), step.next_legal) if legal]
        row = table[own.key(step.state)].clone()
        row[step.action] = (1 - rate) * row[step.action] + rate * (step.reward + gamma * max(ahead, default=0))
        table[own.key(step.state)] = row

    def add(self, new):
        self.rows = [*getattr(self, "rows", []), *zip(*new)][-self.capacity :]

    def sample(self, count):
        return own.Steps(*map(torch.stack, zip(*random.choices(self.rows, k=count))))

    def double_dqn_loss(online, target, steps, gamma):
        picked = torch.where(steps.next_legal, online(steps.next_state), skim.NEVER).argmax(1, keepdim=True)
        ahead = torch.where(steps.done, 0, target(steps.next_state).gather(1, picked)[:, 0])
        values = online(steps.state).gather(1, steps.action[:, None] % own.ACTIONS)[:, 0]
        return ((steps.reward + gamma * ahead.detach() - values) ** 2).mean()

    def dqn_round(online, target, optimizer, replay, new):
        replay.add(new)
        for _ in range(own.UPDATES):
            optimizer.zero_grad()
            own.double_dqn_loss(online, target, replay.sample(count=own.SAMPLED), 1).backward()
            optimizer.step()
        for old, now in zip(target.parameters(), online.parameters()):
            old.data.copy_(now)

    own.Replay.add, own.Replay.sample = add, sample
    return epsilon_greedy, q_update, double_dqn_loss, dqn_round


def gae(rewards, values, mask, gamma, lam):
    advantages = torch.zeros_like(rewards)
    for row, length in enumerate(mask.sum(1).tolist()):
        v = [*values[row, :length].tolist(), 0]
        errors = [rewards[row, t].item() + gamma * v[t + 1] - v[t] for t in range(length)]
        for t in range(length):
            advantages[row, t] = sum((gamma * lam) ** k * error for k, error in enumerate(errors[t:]))
    return advantages


def fifth(own):
    def actor_critic_losses(log_probs, values, advantages, mask):
        actor = -(advantages.data * log_probs)[mask].sum() / len(mask)
        return actor, ((values - values.data - advantages.data) ** 2 * mask).sum() / mask.sum()

    def objective(agent, texts, labels, elapsed, critic, lam):
        e = skim.rollout(agent, texts, choose=skim.sample if agent.training else skim.most_likely)
        rewards = skim.reward_r1(e, labels, alpha=agent.config.alpha)
        values = critic(e.states.data).squeeze(-1)
        advantages = own.gae(rewards, values.detach(), e.mask, gamma=1, lam=lam)
        losses = own.actor_critic_losses(e.log_probs, values, advantages, e.mask)
        return lab.side_losses(agent, e, labels, elapsed) + sum(losses), skim.discounted_returns(rewards, 1)[:, 0], e

    return gae, actor_critic_losses, objective


def sixth(own):
    def retrace(path):
        def choose(policy, seen):
            return path[seen.rows, seen.step] if seen.step < path.shape[1] else torch.full_like(seen.rows, skim.STOP)

        return choose

    def clipped_loss(log_probs, old_log_probs, advantages, mask, epsilon):
        ratios = log_probs.exp() / old_log_probs.exp()
        limited = torch.where(advantages > 0, ratios.clamp(max=1 + epsilon), ratios.clamp(min=1 - epsilon))
        return -(limited * advantages)[mask].sum() / len(mask)

    def curriculum(texts, elapsed, shortest, longest, chunk_size):
        lengths = list(range(shortest, longest + 1))
        due = [length for i, length in enumerate(lengths) if i / len(lengths) <= elapsed][-1]
        return [torch.cat(text.split(chunk_size)[:due]) for text in texts]

    def collect(agent, critic, texts, labels):
        e = lab.play(agent, texts)
        values = critic(e.states).detach().squeeze(2)
        advantages = own.gae(skim.reward_r1(e, labels, agent.config.alpha), values, e.mask, 1, own.LAMBDA)
        return own.Batch(texts, labels, e.path, e.log_probs.detach(), advantages, (values + advantages) * e.mask)

    def objective(agent, critic, batch, rows, elapsed, epsilon):
        e = skim.rollout(agent, [batch.texts[i] for i in rows.tolist()], own.retrace(batch.path[rows]))
        happened = batch.path[rows] != skim.STOP
        padded = F.pad(e.log_probs, (0, happened.shape[1] - e.path.shape[1]))
        actor = own.clipped_loss(padded, batch.log_probs[rows], batch.advantages[rows], happened, epsilon)
        critic_loss = F.mse_loss(critic(e.states[e.mask].detach())[:, 0], batch.targets[rows][happened])
        return actor + critic_loss + lab.side_losses(agent, e, batch.labels[rows], elapsed)

    return gae, retrace, clipped_loss, curriculum, collect, objective


def seventh(own):
    def gate(self, x, y):
        r = (self.u_r(x) + self.w_r(y)).sigmoid()
        return torch.lerp(x, (self.u_h(x * r) + self.w_h(y)).tanh(), (self.u_z(x) + self.w_z(y) - self.beta).sigmoid())

    def memory(self, vectors, past):
        xs = [*([] if past is None else past.unbind(1)), self.project(vectors)]
        aged = [x + self.ages[min(len(xs) - i, len(self.ages) - 1)] for i, x in enumerate(xs, 1)]
        n = self.attention_norm(torch.stack(aged, 1))
        u = self.attention_gate(xs[-1], F.relu(self.attention(n, n, n, need_weights=False)[0][:, -1]))
        return self.feed_gate(u, F.relu(self.feed_forward(self.feed_norm(u)))), torch.stack(xs, 1)

    def flops(self, step):
        squares = 1 + step + step + 1 + 6 + 6 + 2
        return 2 * self.width * (self.inputs + squares * self.width + step + step)

    own.Gate.forward, own.GatedMemory.forward, own.GatedMemory.flops = gate, memory, flops
    return ()


def eighth(own):
    def step_rewards(model, seen):
        return model(seen.features).squeeze(-1).masked_fill(~seen.mask, 0)

    def preference_loss(first_scores, second_scores, verdicts):
        log_p = torch.stack([first_scores, second_scores]).log_softmax(0)
        return -(verdicts * log_p[0] + (1 - verdicts) * log_p[1]).mean()

    def learn_reward(model, first, second, verdicts):
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=50, line_search_fn="strong_wolfe")

        def loss():
            optimizer.zero_grad()
            gaps = own.step_rewards(model, first).sum(1) - own.step_rewards(model, second).sum(1)
            value = (F.softplus(gaps) - verdicts * gaps).mean()
            value.backward()
            return value

        optimizer.step(loss)

    def objective(agent, texts, labels, elapsed, model):
        e = lab.play(agent, texts)
        returns = own.step_rewards(model, own.describe(e, labels)).sum(1) * own.SCALE
        if not agent.training:
            return torch.zeros(()), returns, e
        groups = returns.view(-1, lab.GROUP)
        others = ((groups.sum(1, keepdim=True) - groups) / (lab.GROUP - 1)).flatten()
        return (
            ((others - returns) * e.log_probs.sum(1)).mean() + lab.side_losses(agent, e, labels, elapsed),
            returns,
            e,
        )

    return step_rewards, preference_loss, learn_reward, objective


OTHER_WAYS = dict(enumerate([first, second, third, fourth, fifth, sixth, seventh, eighth], 1))


def another_way(number):
    """The solution, and after it the code that replaces its functions."""
    way = OTHER_WAYS[number]
    imports = "import math, random, sys, torch, skim, torch.nn.functional as F\n"
    replace = f"globals().update((f.__name__, f) for f in {way.__name__}(sys.modules[__name__]))\n"
    return solution(number) + imports + inspect.getsource(gae) + inspect.getsource(way) + replace


@pytest.mark.parametrize("number", FILES)
def test_the_solutions_learn_the_toy(tmp_path, number):
    assert not any(problems(submit(tmp_path, number, solution(number)), number, "learning").values())


@pytest.mark.parametrize("number", OTHER_WAYS)
def test_a_right_answer_passes_the_exact_checks_and_is_seen_to_do_its_own_training(tmp_path, number):
    path = submit(tmp_path, number, another_way(number))
    assert {name: problem for name, problem in problems(path, number).items() if problem} == {}
    for check in checks_for(number):
        if check.kind == "learning" and not isinstance(check, PartLearning):
            check.spoil_each(load(path), seed=0)  # raises Failure


@pytest.mark.parametrize("number", [2, 5])
def test_a_right_answer_learns_the_toy(tmp_path, number):
    assert not any(problems(submit(tmp_path, number, another_way(number)), number, "learning").values())

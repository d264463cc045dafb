"""Slips of the kinds that students make. Each must lose the mark of the check that is there to catch it."""

import lab
import pytest

from marker.catalogue import FILES, checks_for
from marker.failure import Failure
from marker.tests import slips_in_rlhf, slips_with_words
from marker.tests.helpers import changed, key, problems, solution, submit

FIXED_PRICE = "skim.reward_r1(likeliest, labels, lab.ALPHA).sum(1)"
GAE = [  # the kind of slip, a piece of the solution, what a student might write there, and the check that objects
    ("mask", "    values = values * mask\n", "", "advantages"),
    ("constant", "errors, gamma * lam)", "errors, 0.5 * lam)", "advantages"),
    ("constant", "errors, gamma * lam)", "errors, gamma * 0.8)", "advantages"),
    ("constant", "rewards + gamma * next_values", "rewards + next_values", "advantages"),
    ("constant", "errors, gamma * lam)", "errors, lam)", "advantages"),
    ("formula", "errors, gamma * lam)", "errors, lam * lam)", "advantages"),
    ("sign", "next_values - values  #", "next_values + values  #", "advantages"),
    ("off by one", "F.pad(values[:, 1:], (0, 1))", "F.pad(values[:, :-1], (1, 0))", "advantages"),
    ("off by one", "F.pad(values[:, 1:], (0, 1))", "values.roll(-1, 1)", "advantages"),
]
WRONG = slips_with_words.WRONG | slips_in_rlhf.WRONG | {
    1: [
        ("off by one", "return baseline\n", "return torch.full_like(returns, self.mean)\n", "running mean"),
        ("constant", "self.decay * self.mean + (1 - self.decay) *", "0.8 * self.mean + 0.2 *", "running mean"),
        ("formula", "returns.mean().item()", "returns.sum().item()", "running mean"),
        ("formula", "texts, skim.most_likely)", "texts)", "self critical"),
        ("formula", "skim.most_likely)\n", "skim.most_likely)\n    agent.train()\n", "self critical"),
        ("constant", "episode_returns(agent, likeliest, labels)", FIXED_PRICE, "critical"),
        ("formula", ".var(0).sum()", ".var(0).mean()", "variance"),
        ("off by one", ".var(0).sum()", ".var(0, correction=0).sum()", "variance"),
        ("sign", "-(advantages * log_p)", "(advantages * log_p)", "objective"),
        ("sign", "returns - baseline(", "returns + baseline(", "objective"),
        ("shape", "(advantages * log_p)", "(advantages[:, None] * log_p)", "objective"),
        ("formula", "episodes.log_probs.sum(1)  #", "episodes.log_probs.mean(1)  #", "objective"),
        ("detach", "episodes.log_probs.sum(1)  #", "episodes.log_probs.sum(1).detach()  #", "objective"),
        ("formula", "baseline if agent.training else no_baseline", "baseline", "objective"),
        ("formula", "lab.play(agent, texts)", "skim.rollout(agent, texts)", "objective"),
        ("constant", "episodes, labels, elapsed)", "episodes, labels, 0.0)", "objective"),
    ],
    2: [
        ("formula", "(values * mask).sum(1)  #", "(values * mask).mean(1)  #", "loss"),
        ("formula", "(values * mask).sum(1)  #", "(values * mask).sum(1) / mask.sum(1) - 0.2 * mask.sum(1)  #", "loss"),
        ("off by one", "(values * mask).sum(1)  #", "(values * mask)[:, :-1].sum(1)  #", "loss"),
        ("mask", "(values * mask).sum(1)  #", "values[:, -1]  #", "loss"),
        ("sign", "-(advantages * log_probs", "(advantages * log_probs", "loss"),
        ("constant", "standardise(returns, group)", "standardise(returns, lab.GROUP)", "loss"),
        ("formula", " / (others.std(1) + 0.5)", "", "loss"),
        ("off by one", "range(1, group)", "range(group)", "loss"),  # the baseline counts the episode itself
    ],
    3: [
        ("formula", " / math.sqrt(queries.shape[-1])", "", "attention"),
        ("constant", "math.sqrt(queries.shape[-1])", "math.sqrt(12)", "attention"),
        ("mask", ".masked_fill(~real[:, None, None], -1e9)", "", "attention"),
        ("mask", ".masked_fill(~real[:, None, None], -1e9)", ".masked_fill(~real[:, None, None], 0)", "attention"),
        ("sign", "-1e9", "1e9", "attention"),
        ("formula", "-1e9", "-math.inf", "attention"),
        ("shape", "unflatten(2, (self.heads, -1)).transpose(1, 2)", "view(len(x), self.heads, len(x[0]), -1)", "layer"),
        ("constant", "(self.heads, -1)", "(2, -1)", "layer"),
        ("detach", "self.feed_norm(x + ", "self.feed_norm(x.data + ", "layer"),
        ("formula", " + self.places[: tokens.shape[1]]", "", "pools"),
        ("off by one", "< lengths[:, None]", "<= lengths[:, None]", "pools"),
        ("constant", "lengths[:, None].sqrt()", "math.sqrt(tokens.shape[1])", "pools"),
        ("off by one", "n, d = lengths,", "n, d = lengths + 2,", "flop"),  # as for skim's pretrained encoders
        ("constant", "len(self.layers) *", "2 *", "flop"),
    ],
    4: [
        ("mask", "values.masked_fill(~legal, -torch.inf)", "(values * legal)", "epsilon"),
        ("constant", "legal.sum(1, keepdim=True)", "ACTIONS", "epsilon"),
        ("mask", "[step.next_legal].max()", ".max()", "q update"),
        ("constant", "gamma * future", "future", "q update"),
        ("sign", "values[action] += rate", "values[action] -= rate", "q update"),
        ("formula", "column[-self.capacity :]", "column[: self.capacity]", "replay"),
        ("off by one", "column[-self.capacity :]", "column[-self.capacity - 1 :]", "replay"),
        ("off by one", "randint(len(self.steps.done),", "randint(max(1, len(self.steps.done) - 1),", "replay"),
        ("formula", "best = online(steps.next_state)", "best = target(steps.next_state)", "online"),  # the thesis's
        ("mask", " * ~steps.done", "", "online"),
        ("detach", "with torch.no_grad():  # the estimate", "if True:  # the estimate", "online"),
        ("formula", "    target.load_state_dict(", "        target.load_state_dict(", "copied"),  # the thesis's too
        ("formula", "target.load_state_dict(online.state_dict())", "target = copy.deepcopy(online)", "copied"),
        ("formula", "skim.update(optimizer, loss)", "loss.backward(); optimizer.step()", "copied"),
    ],
    5: [
        *GAE,
        ("detach", "weights = advantages.detach()", "weights = advantages", "own loss"),
        ("detach", "(advantages + values).detach()", "advantages.detach() + values", "own loss"),
        ("mask", "(values[mask], targets[mask])", "(values * mask, targets * mask)", "own loss"),
        ("sign", "= -(weights * log_probs)", "= (weights * log_probs)", "own loss"),
        ("detach", "episodes.states.detach()", "episodes.states", "objective"),
        ("constant", "episodes.mask, 1.0, lam)", "episodes.mask, 1.0, 0.8)", "objective"),
        ("constant", "labels, agent.config.alpha)", "labels, lab.ALPHA)", "objective"),
        ("formula", "actor_loss + critic_loss + lab", "actor_loss + lab", "objective"),
    ],
    6: [
        *GAE,
        ("formula", "actions[seen.rows, seen.step]", "actions[: len(seen.rows), seen.step]", "retracing"),
        ("off by one", "seen.rows, seen.step]", "seen.rows, max(0, seen.step - 1)]", "retracing"),
        ("formula", "torch.minimum(ratios * advantages, ", "(", "clipping"),
        ("constant", "(1 - epsilon, 1 + epsilon)", "(1 - EPSILON, 1 + EPSILON)", "clipping"),
        ("mask", "(gains * mask)", "gains", "clipping"),
        ("sign", "(log_probs - old_log_probs)", "(old_log_probs - log_probs)", "clipping"),
        ("off by one", "longest - shortest + 1", "longest - shortest", "curriculum"),
        ("constant", "chunks * chunk_size", "chunks * 20", "curriculum"),
        ("detach", "with torch.no_grad():  # π_old", "if True:  # π_old", "objective"),
        ("detach", "new.states.detach()", "new.states", "objective"),
        ("mask", "errors[new.mask]", "errors", "objective"),
        ("formula", "batch.log_probs[steps]", "new.log_probs.detach()", "objective"),
        ("formula", "batch.targets[steps]", "(batch.advantages[steps] + values).detach()", "objective"),
        ("formula", "retrace(batch.path[rows])", "retrace(batch.path)", "objective"),
        ("constant", "new.mask, epsilon)", "new.mask, 0.2)", "objective"),
    ],
    7: [
        ("sign", "- self.beta", "+ self.beta", "gate"),
        ("constant", "- self.beta", "- 2.0", "gate"),
        ("formula", "self.u_h(r * x)", "r * self.u_h(x)", "gate"),  # as in torch's GRU
        ("formula", ".flip(0)", "", "memory attends"),
        ("detach", "torch.cat([past, ", "torch.cat([past.detach(), ", "memory attends"),
        ("constant", "max=len(self.ages) - 1", "max=7", "memory attends"),
        ("off by one", "max=len(self.ages) - 1", "max=max(0, len(self.ages) - 2)", "memory attends"),
        ("constant", "(2 + 2 * step)", "4", "costs"),
        ("off by one", "2 * step * d,", "2 * (step - 1) * d,", "costs"),
    ],
    8: [
        ("mask", "[:, :, 0] * seen.mask", "[:, :, 0]", "steps that happened"),
        ("detach", "[:, :, 0] * seen.mask", "[:, :, 0].detach() * seen.mask", "steps that happened"),
        ("sign", "first_scores - second_scores", "second_scores - first_scores", "preference loss"),
        ("formula", "_with_logits(first_scores - second_scores,", "((first_scores - second_scores).sigmoid(),", "ties"),
        ("constant", "second_scores, verdicts)\n    #", "second_scores, verdicts.round())\n    #", "preference loss"),
        ("formula", "second).sum(1)", "second).mean(1)", "odds"),
        ("constant", "range(300)", "range(3)", "odds"),
        ("formula", "step_rewards(model, describe(episodes, labels))", "skim.reward_r2(episodes, labels)", "objective"),
        ("constant", "rewards, 1.0, baseline)", "rewards, 1.0, 0)", "objective"),
    ],
    10: [
        ("formula", "(given & wanted).total()", "len(given & wanted)", "f1 is the best"),
        ("formula", "(given & wanted).total()", "sum(given[word] for word in wanted)", "f1 is the best"),
        ("formula", "Counter(normalised(truth))", "Counter(truth.lower().split())", "f1 is the best"),
        ("formula", "2 * precision * recall / (precision + recall))", "(precision + recall) / 2)", "f1 is the best"),
        ("constant", "for truth in truths:", "for truth in truths[:1]:", "f1 is the best"),
        ("mask", "if shared:", "if True:", "f1 is the best"),
        ("constant", "sum(chance * f1(", "sum(1 / len(chances) * f1(", "expected f1"),
        ("off by one", "quote(start, end), question", "quote(start, max(start, end - 1)), question", "rewarded"),
        ("constant", "end), question.answers)", "end), question.answers[:1])", "rewarded"),
        ("formula", "marked).mean()", "marked).sum()", "cross entropy"),
        ("sign", "return -pointing.log_probs_of", "return pointing.log_probs_of", "cross entropy"),
        ("detach", "log_probs_of(policy, sampled)", "log_probs_of(policy.detach(), sampled)", "likeliest span"),
        ("constant", "1.0, baseline.reshape(-1, 1))", "1.0)", "likeliest span"),
        ("constant", "sample_spans(policy, samples)", "sample_spans(policy, 8)", "likeliest span"),
        ("sign", "1.0, baseline.reshape(-1, 1))", "1.0, -baseline.reshape(-1, 1))", "likeliest span"),
        ("shape", "baseline.reshape(-1, 1))", "baseline.flatten())", "likeliest span"),
        ("shape", ".expand_as(rewards)", ".repeat(samples, 1)", "likeliest span"),
        ("formula", "rewards_for(pointing.likeliest_spans(policy), questions)", "rewards.mean(1, True)", "likeliest"),
        ("formula", "(1 - gamma) * ml_loss", "ml_loss", "its share"),
        ("constant", "return gamma * rl_loss", "return 0.9 * rl_loss", "its share"),
    ],
}  # fmt: skip
CASES = [(number, *slip) for number, slips in WRONG.items() for slip in slips]


def test_every_assignment_has_four_kinds_of_slip_or_more():
    assert all(len({kind for kind, *_ in WRONG[number]}) >= 4 for number in FILES)


@pytest.mark.parametrize("number, kind, right, wrong, objector", CASES)
def test_a_slip_loses_a_mark(tmp_path, number, kind, right, wrong, objector):
    path = submit(tmp_path, number, changed(solution(number), right, wrong))
    (problem,) = problems(path, number, named=objector).values()
    assert "random inputs fail" in problem and "NameError" not in problem and "AttributeError" not in problem


def test_a_failure_shows_the_smallest_input_what_was_expected_and_what_came(tmp_path):
    path = submit(tmp_path, 5, changed(solution(5), "next_values - values  #", "next_values + values  #"))
    (problem,) = problems(path, 5, named="advantages").values()
    shown = dict(line.strip().replace(" = ", " ").split(maxsplit=1) for line in problem.splitlines()[1:])
    reward, value, expected, got = (float(shown[name].strip("[]")) for name in ("rewards", "values", "expected", "got"))
    assert (shown["mask"], expected, got) == ("[[True]]", pytest.approx(reward - value), pytest.approx(reward + value))


@pytest.mark.parametrize(
    "result, words", [("None", "expected numbers, got None"), ("errors.sum()", "The shape should")]
)
def test_a_result_of_the_wrong_kind_is_called_that(tmp_path, result, words):
    path = submit(tmp_path, 5, changed(solution(5), "skim.discounted_returns(errors, gamma * lam)", result))
    assert words in problems(path, 5, named="advantages").popitem()[1]


def test_training_that_blows_up_is_called_that():
    weights = {name: values / 0 for name, values in lab.new_agent(0).state_dict().items()}
    with pytest.raises(Failure, match="NaN or infinity"):
        checks_for(5)[-1].judge(lambda seed: weights, key(5))


@pytest.mark.parametrize("source, words", [("def f(:", "SyntaxError"), ("raise SystemExit", "Exit"), ("", "gae")])
def test_a_file_that_cannot_be_used_fails_with_the_reason(tmp_path, source, words):
    assert words in problems(submit(tmp_path, 5, source), 5, named="advantages").popitem()[1]

"""Slips in assignments 12 and 13, in the form of those in test_wrong_answers.py, which runs them."""

BEFORE = "logits[:, start - 1 : -1]"
UNPADDED = "log_probs.masked_fill(chosen == PAD, 0)"
SMALLER = "torch.minimum(ratios * advantages[:, None], clipped * advantages[:, None])"
OWN_MEAN = "(losses.sum(1) / batch.mask.sum(1)).mean()"
LOG_PROBS = [  # the kind of slip, a piece of the solution, and what a student might write there
    ("off by one", BEFORE, "logits[:, start:]"),
    ("off by one", BEFORE, "logits[:, : -start]"),
    ("formula", f"{BEFORE}.log_softmax(2)", BEFORE),
    ("formula", f"{BEFORE}.log_softmax(2)", f"{BEFORE}.log_softmax(1)"),
    ("mask", UNPADDED, "log_probs"),  # the padding counts
    ("mask", UNPADDED, "log_probs.masked_fill(chosen <= 1, 0)"),  # END doesn't
    ("mask", "    chosen = tokens[:, start:]", "    start = 1\n    chosen = tokens[:, start:]"),  # the prompt counts
    ("detach", UNPADDED, f"{UNPADDED}.detach()"),
]
REWARDS = [
    ("detach", "log_probs.detach() - batch", "log_probs - batch"),  # a gradient through the reward
    ("sign", "last - beta * log_ratios", "last + beta * log_ratios"),
    ("constant", "last - beta * log_ratios", "last - log_ratios"),
    ("formula", "detach() - batch.reference_log_probs", "detach() - batch.old_log_probs"),
    ("mask", "batch.scores[:, None] * last", "batch.scores[:, None] * batch.mask"),
    ("mask", "== lengths - 1", "== log_probs.shape[1] - 1"),  # the score lands on padding
    ("mask", "torch.arange(log_probs.shape[1]) == lengths - 1", "batch.tokens[:, batch.start :] == 1"),  # or is lost
    ("off by one", "== lengths - 1", "== lengths"),
]
RLOO = [
    ("groups", "rewards, 1.0, batch.group)", "rewards, 1.0, len(rewards))"),  # every prompt is in one group
    ("constant", "rewards, 1.0, batch.group)", "rewards, 1.0)"),
    ("constant", "rewards, 1.0, baseline)", "rewards, 1.0)"),
    ("constant", "rewards, 1.0, baseline)", "rewards, 0.99, baseline)"),
    ("constant", "(log_probs, batch, beta)\n", "(log_probs, batch, 0)\n"),
    ("sign", "return skim.reinforce_loss", "return -skim.reinforce_loss"),
    ("detach", "reinforce_loss(log_probs,", "reinforce_loss(batch.old_log_probs,"),
    ("mask", "batch.start)\n    rewards", "1)\n    rewards"),
]
ADVANTAGES = [
    ("groups", "scores.view(-1, group)", "scores.view(1, -1)"),
    ("groups", "scores.view(-1, group)", "scores.view(group, -1)"),
    ("groups", "by_prompt.std(1, keepdim=True)", "scores.std()"),
    ("groups", "by_prompt.mean(1, keepdim=True)", "scores.mean()"),
    ("formula", "by_prompt.std(1, keepdim=True)", "by_prompt.var(1, keepdim=True)"),
    ("off by one", "by_prompt.std(1, keepdim=True)", "by_prompt.std(1, keepdim=True, correction=0)"),
    ("constant", "(spread + TINY)", "spread"),
]
GAINS = [
    ("sign", "(log_probs - old_log_probs)", "(old_log_probs - log_probs)"),
    ("formula", "(log_probs - old_log_probs).exp()", "log_probs / old_log_probs"),
    ("formula", SMALLER, "clipped * advantages[:, None]"),
    ("formula", SMALLER, "torch.minimum(ratios, clipped) * advantages[:, None]"),
    ("constant", "clamp(1 - clip, 1 + clip)", "clamp(0.8, 1.2)"),
    ("detach", "ratios.clamp(1 - clip, 1 + clip)", "ratios.clamp(1 - clip, 1 + clip).detach()"),
]
ESTIMATES = [
    ("sign", "= reference_log_probs - log_probs", "= log_probs - reference_log_probs"),
    ("formula", "log_q.exp() - log_q - 1", "-log_q"),
    ("detach", "= reference_log_probs - log_probs", "= reference_log_probs - log_probs.detach()"),
]
GRPO = [
    ("sign", "beta * penalties - gains", "-beta * penalties - gains"),
    ("sign", "beta * penalties - gains", "gains - beta * penalties"),
    ("mask", "gains) * batch.mask", "gains)"),
    ("mask", OWN_MEAN, "losses.mean()"),
    ("mask", OWN_MEAN, "(losses.sum(1) / (batch.tokens != PAD).sum(1)).mean()"),  # the prompt counts
    ("formula", OWN_MEAN, "losses.sum() / batch.mask.sum()"),
    ("formula", "(log_probs, batch.old_log_probs,", "(log_probs, batch.reference_log_probs,"),
    ("formula", "(log_probs, batch.old_log_probs,", "(log_probs, log_probs.detach(),"),
    ("groups", "(batch.scores, batch.group)", "(batch.scores, len(batch.scores))"),
]
OBJECTORS = {  # words from the name of the check that objects to each list
    "place before": LOG_PROBS,
    "straying": REWARDS,
    "rloo judges": RLOO,
    "standardised": ADVANTAGES,
    "the clip": GAINS,
    "kl estimate": ESTIMATES,
    "grpo averages": GRPO,
}
WRONG = {12: [(*slip, objector) for objector, slips in OBJECTORS.items() for slip in slips]}
WRONG[13] = [
    ("off by one", BEFORE, "logits[:, start:]", "sum of its tokens"),
    ("mask", "ignore_index=PAD, ", "", "sum of its tokens"),
    ("formula", "-losses.sum(1)", "-losses.mean(1)", "sum of its tokens"),
    ("sign", "-losses.sum(1)", "losses.sum(1)", "sum of its tokens"),
    ("sign", "(winning - losing)", "(losing - winning)", "winner ahead"),
    ("formula", "F.logsigmoid(winning - losing)", "(winning - losing).sigmoid()", "winner ahead"),
    ("formula", "F.logsigmoid(winning - losing)", "(winning - losing).sigmoid().log()", "winner ahead"),  # overflows
    ("formula", "losing).mean()", "losing).sum()", "winner ahead"),
    ("constant", "beta * (log_probs - reference_log_probs)", "log_probs - reference_log_probs", "implicit reward is"),
    ("formula", "beta * (log_probs - reference_log_probs)", "beta * log_probs", "implicit reward is"),
    ("detach", "beta * (log_probs - ", "beta * (log_probs.detach() - ", "implicit reward is"),
    ("detach", "rewards[batch.losers])", "rewards[batch.losers].detach())", "dpo fits"),
    ("constant", "batch.reference_log_probs, beta)", "batch.reference_log_probs, 0.1)", "dpo fits"),
    ("mask", "batch.tokens, batch.start)", "batch.tokens, 1)", "dpo fits"),
]

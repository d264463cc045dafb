"""Slips in assignments 9 and 11, in the form of those in test_wrong_answers.py, which runs them."""

BETTER = "max(longest[i][j + 1], longest[i + 1][j])"
SUMMARISE = [
    ("formula", BETTER, "longest[i][j + 1]", "rouge l"),
    ("formula", BETTER, "longest[i][j]", "rouge l"),
    ("off by one", "= longest[i][j] + 1", "= longest[i][j + 1] + 1", "rouge l"),  # one word is matched twice
    ("formula", "f_score(longest[-1][-1], len(summary),", "f_score(longest[-1][-1], len(reference),", "rouge l"),
    ("formula", "f_score(longest[-1][-1], len(summary), len(reference))", "rouge_n(summary, reference, 1)", "rouge l"),
    ("mask", "zip(seq2seq.unpadded(summaries), seq2seq.unpadded(references))",
     "zip(summaries.tolist(), references.tolist())", "last step"),
    ("mask", "* seq2seq.last_steps(summaries)", "* (summaries != seq2seq.PAD)", "last step"),
    ("off by one", "* seq2seq.last_steps(summaries)", "* (summaries == END)", "last step"),  # one may be cut short
    ("sign", "return -log_probs.sum(1)", "return log_probs.sum(1)", "teacher forcing"),
    ("formula", "-log_probs.sum(1).mean()", "-log_probs.mean()", "teacher forcing"),
    ("off by one", "(batch.texts), batch.references)", "(batch.texts), batch.references[:, :-1])", "teacher forcing"),
    ("detach", "-log_probs.sum(1).mean()", "-log_probs.detach().sum(1).mean()", "teacher forcing"),
    ("sign", "rewards, 1.0, baseline)", "-rewards, 1.0, -baseline)", "weighed"),
    ("constant", "rewards, 1.0, baseline)", "rewards, 1.0, 0)", "weighed"),
    ("constant", "rewards, 1.0, baseline)", "rewards, 0.99, baseline)", "weighed"),
    ("shape", ".sum(1, keepdim=True)  # (B, 1)", ".sum(1).mean()  # (B, 1)", "weighed"),
    ("formula", "model.log_probs(encoded, sampled)", "model.log_probs(encoded, sampled).exp()", "weighed"),
    ("formula", "model.write(encoded, seq2seq.likeliest)", "model.write(encoded, seq2seq.sample)", "weighed"),
    ("formula", "model.write(encoded, seq2seq.sample)", "batch.references", "weighed"),
    ("formula", "rewards_for(sampled, batch.references)", "rewards_for(sampled, batch.texts)", "weighed"),
    ("formula", "gamma * rl_loss(model, batch) + (1 - gamma)", "(1 - gamma) * rl_loss(model, batch) + gamma", "gamma"),
    ("constant", "(1 - gamma) * ml_loss", "0.05 * ml_loss", "gamma"),
    ("detach", "* ml_loss(model, batch)", "* ml_loss(model, batch).item()", "gamma"),
]  # fmt: skip
LENGTHS = "(targets != seq2seq.PAD).sum(1)"
CONVERSE = [
    ("mask", LENGTHS, "targets.shape[1]", "own length"),
    ("off by one", LENGTHS, "(targets > seq2seq.END).sum(1).clamp(min=1)", "own length"),
    ("sign", "return -dullness", "return dullness", "easy to answer"),
    ("shape", "view(len(replies), len(critics.dull)).mean(1)", "view(len(critics.dull), -1).mean(0)", "easy to answer"),
    ("formula", "len(critics.dull)).mean(1)", "len(critics.dull)).sum(1)", "easy to answer"),
    ("formula", "encode(alone(replies).texts()).repeated", "encode(padded(replies)).repeated", "easy to answer"),
    ("formula", "alone(state.own)", "alone(state.other)", "information"),
    ("mask", "-cosine.log() * has_spoken", "-cosine.log()", "information"),
    ("formula", ".clamp(min=critics.floor)", "", "information"),
    ("constant", "min=critics.floor", "min=0.8", "information"),
    ("sign", "-cosine.log()", "cosine.log()", "information"),
    ("formula", "padded(replies)), state.other)", "padded(replies)), state.own)", "coherence"),
    ("formula", "mean_log_prob(critics.backward,", "mean_log_prob(critics.forward,", "coherence"),
    ("formula", "encode(state.texts()), replies)", "encode(alone(state.other).texts()), replies)", "coherence"),
    ("constant", "(1 - critics.lam) * follows + critics.lam * explains", "follows + explains", "coherence"),
    ("constant", "weights[2] * r3", "0.5 * r3", "own weight"),
    ("off by one", "weights[0] * r1 + weights[1] * r2", "weights[1] * r1 + weights[0] * r2", "own weight"),
    ("formula", "padded(turns)).sum() / len(turns)", "padded(turns)).mean()", "supervised"),
    ("off by one", "(returns.sum(1, keepdim=True) - returns) / (group - 1)",
     "returns.mean(1, keepdim=True).expand_as(returns)", "baseline"),  # it counts the dialogue itself
    ("formula", "skim.discounted_returns(rewards, 1.0)", "rewards", "baseline"),
    ("constant", "/ (group - 1)", "/ (GROUP - 1)", "baseline"),
    ("formula", "        state = state.after(replies)\n    earned", "    earned", "take turns"),
    ("formula", "state.after(replies)\n    earned", "State(replies, state.other)\n    earned", "take turns"),
    ("off by one", "reward(state, replies))", "reward(state.after(replies), replies))", "take turns"),
    ("formula", "log_probs(encoded, words).sum(1)", "log_probs(encoded, words).mean(1)", "take turns"),
    ("off by one", "log_probs(encoded, words)", "log_probs(encoded, padded(replies))", "take turns"),  # an unsaid END
    ("detach", "torch.stack(log_probs, 1)", "torch.stack(log_probs, 1).detach()", "take turns"),
    ("constant", "others_returns(earned, group))", "0)", "take turns"),
    ("formula", "model.write(encoded, seq2seq.sample)", "model.write(encoded, seq2seq.likeliest)", "take turns"),
    ("off by one", "(most - fewest + 1)", "(most - fewest)", "curriculum"),
    ("constant", "return fewest + update", "return 2 + update", "curriculum"),
]  # fmt: skip
WRONG = {9: SUMMARISE, 11: CONVERSE}

"""Beam search: several headlines for a text grow side by side, and at each step only the likeliest few go on.

Shapes are as in seq2seq.py, with K headlines for each text. Those of one text are neighbours in the batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

import skim
from support.seq2seq import END, NEVER, PAD, Encoded, Seq2Seq


@torch.no_grad()  # a test must teach nothing
def search(model: Seq2Seq, encoded: Encoded, width: int) -> Tensor:
    """(B, T) For each text, a headline with no word twice, and with the best mean log π that the beam finds.

    A sum of log π would favour the shortest headline. Paulus et al. forbid a run of three words to come twice, in
    summaries ten times as long.
    """
    texts = len(encoded.words)
    encoded = encoded.repeated(width)
    choices = F.pad(model.choices(encoded), (0, 1), value=PAD)  # (B·K, A + 1) a headline that is over takes PAD
    words = torch.full((texts * width, 1), END)  # which stands before the first word
    states = encoded.summary[:, None]
    totals = torch.tensor([0] + [NEVER] * (width - 1)).repeat(texts)  # (B·K,) Σ log π. All start alike, so one counts.
    over = torch.zeros(texts * width, dtype=torch.bool)
    headlines, scores = [], []  # of every step, since a finished headline can be pushed out by some that end worse
    for steps_left in reversed(range(model.shape.longest)):
        policy, states = model.advance(encoded, words[:, -1], states)
        used = (choices[:, :-1, None] == words[:, None, 1:]).any(2)
        going_on = policy.masked_fill(used | over[:, None], NEVER)
        staying = torch.where(over, 0, NEVER)
        candidates = totals[:, None] + torch.cat([going_on, staying[:, None]], 1)  # (B·K, A + 1)
        lengths = (words[:, 1:] != PAD).sum(1) + ~over
        means = candidates / lengths[:, None]
        best_means, best = means.view(texts, -1).topk(width)  # (B, K) among all of a text's K·(A + 1) candidates
        first_rows = width * torch.arange(texts)[:, None]  # (B, 1) of each text
        rows = (first_rows + best // choices.shape[1]).flatten()  # the headline that each one grows from
        columns = (best % choices.shape[1]).flatten()  # and its next word
        totals = skim.pick(candidates[rows], columns)
        words = torch.cat([words[rows], skim.pick(choices, columns)[:, None]], 1)
        states = states[rows]
        over = words[:, -1] <= END
        finished = over.view(texts, width) | (steps_left == 0)
        headlines.append(F.pad(words[:, 1:], (0, steps_left), value=PAD).view(texts, width, -1))
        scores.append(best_means.where(finished, NEVER))
        if over.all():
            break
    return skim.pick(torch.cat(headlines, 1), torch.cat(scores, 1).argmax(1))

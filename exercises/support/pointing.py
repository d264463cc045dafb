"""Pointing at words, for assignment 10: a reader of both directions, a policy over spans, and a rule that needs none.

Shapes are as in the assignment: B questions; P words in a passage; H a network's width; N spans.
"""

import itertools

import torch
from torch import Tensor, nn

import skim
from support.corpora import squad
from support.corpora.squad import Question, Span


class BothWays(nn.Module):
    """An LSTM in each direction. Neither reads padding before a word, and on a CPU this is faster than packing."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(width, width // 2, batch_first=True)
        self.backwards = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, words: Tensor, mask: Tensor) -> Tensor:
        rows = torch.arange(len(words))[:, None]
        mirror = mask.sum(1, keepdim=True) - 1 - torch.arange(mask.shape[1])  # words reversed, and then the padding
        from_left, _ = self.forwards(words)
        from_right, _ = self.backwards(words[rows, mirror])
        return torch.cat([from_left, from_right[rows, mirror]], 2)


def span_policy(starts: Tensor, ends: Tensor, in_passage: Tensor) -> Tensor:
    """(B, P, P) A span's logit is its first word's score as a start, plus its last word's as an end."""
    logits = starts[:, :, None] + ends[:, None]
    possible = in_passage[:, None].expand_as(logits).triu().tril(squad.LONGEST - 1)
    return logits.masked_fill(~possible, skim.NEVER).flatten(1).log_softmax(1).view_as(logits)


def sample_spans(policy: Tensor, count: int) -> Tensor:
    """(B, count, 2) Starts and ends, each pair drawn by itself."""
    cells = policy.flatten(1).softmax(1).multinomial(count, replacement=True)
    return torch.stack(torch.unravel_index(cells, policy.shape[1:]), 2)


def likeliest_spans(policy: Tensor) -> Tensor:
    """(B, 1, 2)"""
    cells = policy.flatten(1).argmax(1, keepdim=True)
    return torch.stack(torch.unravel_index(cells, policy.shape[1:]), 2)


def log_probs_of(policy: Tensor, spans: Tensor) -> Tensor:
    """(B, N), for spans (B, N, 2)."""
    rows = torch.arange(len(policy))[:, None]
    return policy[rows, spans[:, :, 0], spans[:, :, 1]]


def overlap(question: Question, reach: int = 3) -> Span:
    """No training: of the runs of two words or more that the question lacks, the one with most of its words nearby."""
    words = squad.WORD.findall(question.passage.string.lower())
    asked = set(filter(str.isalnum, squad.WORD.findall(question.asked.string.lower())))
    is_new = [word.isalnum() and word not in asked for word in words]
    groups = [list(group) for new, group in itertools.groupby(range(len(words)), is_new.__getitem__) if new]
    runs = [(group[0], group[-1]) for group in groups if len(group) > 1]

    def nearby(span: Span) -> float:  # a word that is common in the passage counts for less
        around = words[max(0, span[0] - reach) : span[1] + reach + 1]
        return sum(1 / words.count(word) for word in sorted(asked.intersection(around)))

    return max(runs, key=nearby, default=(0, 0))

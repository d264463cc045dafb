"""Assignment 10. Answering questions: cross-entropy, mixed with self-critical F1 (DCN+)

Goal     Train a network that points at the answer in a passage, for the score that it will be judged by.
Reading  The lecture's slides on question answering and DCN+.
Links    The lecture: https://web.stanford.edu/class/archive/cs/cs224n/cs224n.1184/lectures/lecture16-guest.pdf
         DCN+: https://arxiv.org/abs/1711.00106
Time     About 3 hours. A run on the toy takes under a minute, and one with --dataset squad about 5 minutes.
Mark     Every check passes, and on 90% of the toy's questions each objective finds its own span (see below).

If the answer is "the Golden State Warriors team of 2017", cross-entropy finds "Warriors" as wrong as "history". F1
gives credit for a part, but has no gradient. So make it a reward. An episode is one action: a span, which is a start
and an end.

    F1    = 2·precision·recall / (precision + recall),   over the words that an answer shares with a true one
    L_ml  = − log π(the span that a person marked)
    L_rl  = − (F1(a sampled span) − F1(the likeliest span)) · log π(the sampled span)
    mixed = γ·L_rl + (1 − γ)·L_ml

On the toy, in support/corpora/squad.py, people disagree on how much of a team's name to mark. So the likeliest span,
which `ml` must find, is not the span of best expected F1, which `mixed` must find. A run prints both.

Departures from the slides, and from the DCN+ of Xiong, Zhong and Socher (2017) that they present:
- Words come as frozen vectors from a small pretrained encoder, which reads the question and the passage apart. Its
  own training matched texts in pairs, 87,599 of them from SQuAD. It was never trained to point at a span.
- Coattention's affinities start from the likeness of those vectors, so that a short training is enough.
- DCN+ revises its start and end over several steps. Here one softmax covers every span of up to 15 words.
- Training starts with cross-entropy alone, γ is fixed, and L_rl is a mean over several samples.
- It trains on under a tenth of SQuAD's training questions, and tests on 5,000 of what SQuAD calls validation.

Shapes: B questions; P words in a passage, and Q in a question; V a frozen vector's width, and H the network's; N spans.

Questions
1. From STARTS and ENDS, work out the expected F1 of the nickname alone, and of the middle three words of the name. Why
   does the second win, though fewer people mark it?
2. On the toy `mixed` gains F1 and loses exact matches. Could any policy be best at both? Which would a user want?
3. Run the toy once with γ = 0.5 in PLANS. Which span does `mixed` give, and why? At γ = 1, what would become of π?
4. When does a sample teach nothing? What does that mean for L_rl on an untrained network, and on one that is very sure?
5. Run three seeds on SQuAD. Is the gain of `mixed` more than noise? Why should it be smaller than on the toy?
   Which of `ml`'s errors could a reward mend, and what does that say of when RL is worth trying?
"""

import copy
import itertools
import re
import string
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
from support import pointing, systems
from support.corpora import squad
from support.corpora.squad import Question, Span, Text
from torch import Tensor, nn

import skim


class Plan(NamedTuple):
    vector_width: int  # V
    width: int  # H
    first_updates: int  # on cross-entropy, which both systems start from
    first_rate: float
    more_updates: int  # for each system, on its own loss
    more_rate: float
    gamma: float  # the share of L_rl in the mixed loss
    samples: int = 8  # spans for each question, in L_rl
    batch_size: int = 16


PLANS = {
    "toy": Plan(squad.TOY_WIDTH, 32, 150, 5e-3, 250, 2e-3, gamma=0.98, batch_size=32),
    "squad": Plan(squad.ENCODER_WIDTH, 64, 700, 4e-3, 300, 1.5e-3, gamma=0.9),
}
ENUMERATED = 50  # toy questions whose every span is tried

# ---- The policy: coattention, and then a start and an end ----------------------------------------


class Coattention(nn.Module):
    """The passage attends to the question and the question to the passage, through one table of affinities."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(10.0))
        self.mix = nn.Linear(5 * width, width)
        self.read = pointing.BothWays(width)

    def forward(self, passage: Tensor, asked: Tensor, gist: Tensor, likeness: Tensor, real: Tensor) -> Tensor:
        """(B, P, H) What to add to `passage`. `real` (B, P, Q) is false where either word is padding."""
        affinity = passage @ asked.mT / passage.shape[2] ** 0.5 + self.sharpness * likeness  # (B, P, Q)
        affinity = affinity.masked_fill(~real, skim.NEVER)
        over_question = affinity.softmax(2)
        over_passage = affinity.softmax(1)
        heard = over_question @ asked  # (B, P, H) the question, as it bears on each word of the passage
        found = over_passage.mT @ passage  # (B, Q, H) the passage, as it bears on each word of the question
        context = over_question @ found  # (B, P, H) attention to that attention
        match = likeness.masked_fill(~real, -1).amax(2, keepdim=True)  # (B, P, 1) near 1 for a word of the question
        mixed = self.mix(torch.cat([passage, heard, passage * heard, context, passage * gist], 2))
        marked = mixed + 4 * match - 2  # spread over about −2 to 2, so that a match stands out from the first update
        return 2 * self.read(marked, real[:, :, 0])  # doubled, since an LSTM's outputs start small


class Answerer(nn.Module):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.project = nn.Linear(plan.vector_width, plan.width)
        self.read_question = pointing.BothWays(plan.width)
        self.importance = nn.Linear(plan.width, 1)
        self.layers = nn.ModuleList(Coattention(plan.width) for _ in range(2))
        self.pointers = nn.Linear(plan.width, 2 * plan.width)

    def forward(self, questions: list[Question]) -> Tensor:
        """The policy (B, P, P): log π of the span from one word to another. An impossible span has about NEVER."""
        passage_vectors, in_passage = squad.padded([question.passage for question in questions])
        asked_vectors, in_question = squad.padded([question.asked for question in questions])
        real = in_passage[:, :, None] & in_question[:, None]
        likeness = nn.functional.normalize(passage_vectors, dim=2) @ nn.functional.normalize(asked_vectors, dim=2).mT
        with torch.autocast("cpu", enabled=passage_vectors.dtype == torch.bfloat16):  # if the encoder ran in that
            passage = self.project(passage_vectors)  # (B, P, H)
            asked = self.project(asked_vectors)  # (B, Q, H)
            asked = asked + self.read_question(asked, in_question)
            importance = self.importance(asked).masked_fill(~in_question[:, :, None], skim.NEVER)
            gist = importance.softmax(1).mT @ asked  # (B, 1, H) the question in one vector
            for layer in self.layers:
                passage = passage + layer(passage, asked, gist, likeness, real)  # DCN+'s deep residual coattention
            pointers = self.pointers(gist).view(len(questions), -1, 2)  # (B, H, 2) what a start and an end look like
            starts, ends = (passage @ pointers / 4).float().unbind(2)  # (B, P) each, scaled so that π starts flat
        return pointing.span_policy(starts, ends, in_passage)


# ---- The reward: SQuAD's scores ------------------------------------------------------------------

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalised(answer: str) -> list[str]:
    """The words that SQuAD compares: in lower case, with no ASCII punctuation and no articles."""
    bare = answer.lower().translate(NO_PUNCTUATION)
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def exact(answer: str, truths: list[str]) -> float:
    return float(normalised(answer) in map(normalised, truths))


def f1(answer: str, truths: list[str]) -> float:
    """The best F1 against any of `truths`, on normalised words. It is 0 if no word is shared, even if there are none.

    Order doesn't matter. A word is shared as many times as it stands in both: twice, if one has it twice and the other
    three times.
    """
    # BEGIN SOLUTION
    given = Counter(normalised(answer))
    best = 0.0
    for truth in truths:
        wanted = Counter(normalised(truth))
        shared = (given & wanted).total()
        if shared:
            precision = shared / given.total()
            recall = shared / wanted.total()
            best = max(best, 2 * precision * recall / (precision + recall))
    return best
    # END SOLUTION


def rewards_for(spans: Tensor, questions: list[Question]) -> Tensor:
    """(B, N) The F1 of each of `spans` (B, N, 2), against its question's `answers`. See `squad.Text.quote`."""
    # BEGIN SOLUTION
    rewards = []
    for question, its_spans in zip(questions, spans.tolist()):
        rewards.append([f1(question.passage.quote(start, end), question.answers) for start, end in its_spans])
    return torch.tensor(rewards)
    # END SOLUTION


def expected_f1(passage: Text, span: Span, chances: dict[Span, float]) -> float:
    """What `span` earns on average, if the one true answer is drawn from the spans in `chances`."""
    # BEGIN SOLUTION
    answer = passage.quote(*span)
    return sum(chance * f1(answer, [passage.quote(*marked)]) for marked, chance in chances.items())
    # END SOLUTION


# ---- The losses ----------------------------------------------------------------------------------


def ml_loss(policy: Tensor, questions: list[Question]) -> Tensor:
    """L_ml, as a mean over the batch. `policy[i, start, end]` is log π, and `questions[i].span` is the marked span."""
    # BEGIN SOLUTION
    marked = torch.tensor([[question.span] for question in questions])  # (B, 1, 2)
    return -pointing.log_probs_of(policy, marked).mean()
    # END SOLUTION


def rl_loss(policy: Tensor, questions: list[Question], samples: int) -> Tensor:
    """L_rl, as a mean over B·samples episodes of one step.

    Draw them with one call of `pointing.sample_spans`. See its neighbours there, and `skim.reinforce_loss`.
    """
    # BEGIN SOLUTION
    sampled = pointing.sample_spans(policy, samples)
    log_probs = pointing.log_probs_of(policy, sampled)  # (B, N)
    rewards = rewards_for(sampled, questions)
    baseline = rewards_for(pointing.likeliest_spans(policy), questions).expand_as(rewards)  # the same for all of a row
    return skim.reinforce_loss(log_probs.reshape(-1, 1), rewards.reshape(-1, 1), 1.0, baseline.reshape(-1, 1))
    # END SOLUTION


def mixed_loss(policy: Tensor, questions: list[Question], samples: int, gamma: float) -> Tensor:
    # BEGIN SOLUTION
    return gamma * rl_loss(policy, questions, samples) + (1 - gamma) * ml_loss(policy, questions)
    # END SOLUTION


# ---- Training ------------------------------------------------------------------------------------


def train(questions: list[Question], plan: Plan, seed: int, curve: systems.Curve | None = None) -> dict[str, Answerer]:
    """Cross-entropy, and then two copies. Each makes as many updates, on the same batches, with its own loss."""

    def fit(stage: str, model: Answerer, loss: Callable[..., Tensor], updates: int, rate: float, order: int) -> None:
        batches = systems.batches(questions, plan.batch_size, squad.length, order)
        # For each batch this calls skim.update, on the loss of the model's policy.
        systems.fit(stage, model, lambda model, batch: loss(model(batch), batch), batches, updates, rate, curve=curve)

    start = Answerer(plan)
    fit("start", start, ml_loss, plan.first_updates, plan.first_rate, seed)
    losses: dict[str, Any] = dict(ml=ml_loss, mixed=partial(mixed_loss, samples=plan.samples, gamma=plan.gamma))
    models = {name: copy.deepcopy(start) for name in losses}
    for name, loss in losses.items():
        fit(name, models[name], loss, plan.more_updates, plan.more_rate, seed + 1000)
    return models


# ---- The comparison ------------------------------------------------------------------------------


@torch.no_grad()  # a test must teach nothing
def answer_all(model: Answerer, questions: list[Question]) -> list[Span]:
    spans = torch.zeros(len(questions), 2, dtype=torch.long)
    like_lengths = sorted(range(len(questions)), key=lambda i: squad.length(questions[i]))
    for part in systems.in_parts("answering", like_lengths, 16):
        policy = model([questions[i] for i in part])
        spans[part] = pointing.likeliest_spans(policy)[:, 0]
    return [(start, end) for start, end in spans.tolist()]


def enumerated(questions: list[Question]) -> dict[str, list[Span]]:
    """For each toy question, the likeliest span and the span of best expected F1, from among all of its passage's."""
    likeliest, best = [], []
    for question in questions:
        chances = squad.toy_chances(question.passage, question.asked)
        every_span = list(itertools.combinations_with_replacement(range(squad.length(question)), 2))
        likeliest.append(max(every_span, key=lambda span: chances.get(span, 0)))
        best.append(max(every_span, key=lambda span: expected_f1(question.passage, span, chances)))
    return dict(likeliest=likeliest, best=best)


def agreement(spans: list[Span], targets: list[Span]) -> float:
    return fmean(span == target for span, target in zip(spans, targets))


def scores(spans: list[Span], questions: list[Question]) -> dict[str, float]:
    pairs = [(question.passage.quote(*span), question.answers) for span, question in zip(spans, questions)]
    return dict(exact=fmean(exact(*pair) for pair in pairs), f1=fmean(f1(*pair) for pair in pairs))


def experiment(options: systems.Options) -> systems.Report:
    plan = PLANS[options.dataset]
    splits = squad.splits(options.dataset, *dict.fromkeys(["train", "validation", options.split]))
    questions = splits[options.split]
    systems.set_seed(options.seed)  # again, in case loading the encoder drew random numbers
    watched = splits["validation"][: systems.WATCHED]
    curve = systems.Curve(lambda model: scores(answer_all(model, watched), watched))
    models = train(splits["train"], plan, options.seed, curve)
    spans = {"overlap": [pointing.overlap(question) for question in questions]}
    spans |= {name: answer_all(model, questions) for name, model in models.items()}
    figures = {name: scores(spans[name], questions) for name in spans}
    legend = "exact and f1: SQuAD's scores, against the best of a question's answers."
    if options.dataset == "toy":
        spans |= enumerated(questions[:ENUMERATED])
        for name in figures:
            figures[name] |= {target: agreement(spans[name], spans[target]) for target in ("likeliest", "best")}
        legend += f" likeliest and best: how often the span is the one that enumeration finds, of {ENUMERATED}."
    samples = []
    for i, (passage, asked, answers, _) in enumerate(questions[:3]):
        given = dict(passage=passage.string, question=asked.string, marked=" | ".join(answers))
        samples.append(given | {name: passage.quote(*spans[name][i]) for name in spans})
    sizes = {split: len(rows) for split, rows in splits.items()}
    details = plan._asdict() | dict(precision=str(questions[0].passage.vectors.dtype))
    return systems.Report(figures, sizes, samples, legend=legend, details=details, curve=curve.points)


if __name__ == "__main__":
    systems.main(experiment, "squad")

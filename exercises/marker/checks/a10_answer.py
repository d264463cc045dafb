from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from support import pointing
from support.corpora import squad
from support.corpora.squad import Question, Span
from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs, exact
from marker.learning import negated
from marker.system_learning import SystemLearning, Trained

# Few enough that two phrases often share some. Strings are kept in tuples, so that a failure shows their quotes.
WORDS = ["red", "red", "Red", "fox", "fox", "fox", "theft", "the", "A"]
MARKS = ["", "", "", "", ",", "'s"]
MARK = 0.9  # the share of the toy's questions on which each objective must find its own span


def phrase(draw: Draw, least: int = 1) -> str:
    return " ".join(draw.choice(WORDS) + draw.choice(MARKS) for _ in range(draw.count(least)))


def span_in(draw: Draw, passage: str) -> Span:
    start, end = sorted(draw.randrange(len(squad.places_in(passage))) for _ in range(2))
    return start, min(end, start + squad.LONGEST - 1)


def an_answer_and_truths(draw: Draw) -> Inputs:
    answer, *truths = (phrase(draw, draw.size) for _ in range(draw.randint(2, 4)))
    return dict(answer=answer, truths=tuple(truths))


@exact(an_answer_and_truths, of=["f1"])
def f1_is_the_best_over_the_true_answers(student: Any, answer: str, truths: tuple[str, ...]) -> Inputs:
    return {"the F1": student.f1(answer, list(truths))}


def a_span_and_chances(draw: Draw) -> Inputs:
    passage = phrase(draw, 2)
    marked = sorted({span_in(draw, passage) for _ in range(draw.count(2))})
    twentieths = [draw.choice(marked) for _ in range(20)]
    chances = {span: twentieths.count(span) / 20 for span in marked}
    return dict(passage=passage, span=span_in(draw, passage), chances=chances)


@exact(a_span_and_chances, of=["expected_f1"])
def the_expected_f1_weighs_each_marked_span_by_its_chance(
    student: Any, passage: str, span: Span, chances: dict[Span, float]
) -> Inputs:
    return {"the expected F1": student.expected_f1(squad.toy_text(passage), span, chances)}


def marked_passages(draw: Draw) -> Inputs:
    """A question's `span` is the first of its marked spans, and its `answers` quote them all."""
    passages = tuple(phrase(draw, 2) for _ in range(draw.count()))
    marked = [[span_in(draw, passage) for _ in range(draw.randint(1, 2))] for passage in passages]
    return dict(passages=passages, marked=marked)


def questions_on(passages: tuple[str, ...], marked: list[list[Span]]) -> list[Question]:
    questions = []
    for passage, spans in zip(map(squad.toy_text, passages), marked):
        questions.append(Question(passage, squad.toy_text("Who?"), [passage.quote(*span) for span in spans], spans[0]))
    return questions


def passages_and_spans(draw: Draw) -> Inputs:
    inputs = marked_passages(draw)
    count = draw.count()
    spans = [[span_in(draw, passage) for _ in range(count)] for passage in inputs["passages"]]
    return inputs | dict(spans=torch.tensor(spans))


@exact(passages_and_spans, cases=40, of=["rewards_for"])
def each_span_is_rewarded_by_its_own_questions_answers(student: Any, spans: Tensor, **passages: Any) -> Inputs:
    return {"the rewards": student.rewards_for(spans, questions_on(**passages))}


def pointers(draw: Draw, passages: tuple[str, ...]) -> Inputs:
    """Each word's score as a start and as an end, for `pointing.span_policy`. No two spans tie for the likeliest."""
    _, in_passage = squad.padded([squad.toy_text(passage) for passage in passages])
    while True:
        starts, ends = draw.numbers(2, *in_passage.shape)
        first, second = pointing.span_policy(starts, ends, in_passage).flatten(1).topk(2).values.T
        if (first - second).min() > 0.05:
            return dict(starts=starts, ends=ends)


def passages_and_a_policy(draw: Draw) -> Inputs:
    inputs = marked_passages(draw)
    return inputs | pointers(draw, inputs["passages"])


def with_policy(loss_of: Callable[..., Tensor], starts: Tensor, ends: Tensor, **passages: Any) -> Inputs:
    """`loss_of(policy, questions)` calls the submission."""
    questions = questions_on(**passages)
    _, in_passage = squad.padded([question.passage for question in questions])
    return {"the loss": loss_of(pointing.span_policy(starts, ends, in_passage), questions)}


@exact(passages_and_a_policy, cases=40, of=["ml_loss"], by=["starts", "ends"])
def cross_entropy_is_that_of_the_marked_span(student: Any, **inputs: Any) -> Inputs:
    return with_policy(student.ml_loss, **inputs)


def a_policy_and_its_samples(draw: Draw) -> Inputs:
    inputs = passages_and_spans(draw)
    inputs["sampled"] = inputs.pop("spans")
    return inputs | pointers(draw, inputs["passages"])


def with_samples(loss_of: Callable[..., Tensor], sampled: Tensor, **inputs: Any) -> Inputs:
    """`loss_of(policy, questions, samples)` calls the submission, and `pointing.sample_spans` gives it `sampled`."""
    counts = []

    def sample_spans(policy: Tensor, count: int) -> Tensor:
        counts.append(count)
        return sampled.clone()

    with patch.object(pointing, "sample_spans", sample_spans):
        results = with_policy(lambda *given: loss_of(*given, sampled.shape[1]), **inputs)
    return {"the count in each call of pointing.sample_spans": counts} | results


@exact(a_policy_and_its_samples, cases=40, of=["rl_loss"], by=["starts", "ends"])
def a_sample_is_judged_against_the_likeliest_span(student: Any, **inputs: Any) -> Inputs:
    return with_samples(student.rl_loss, **inputs)


def samples_and_a_share(draw: Draw) -> Inputs:
    return a_policy_and_its_samples(draw) | dict(gamma=draw.fraction())


@exact(samples_and_a_share, cases=40, of=["mixed_loss"], by=["starts", "ends"])
def the_mixed_loss_gives_each_loss_its_share(student: Any, gamma: float, **inputs: Any) -> Inputs:
    return with_samples(lambda *given: student.mixed_loss(*given, gamma), **inputs)


def train(student: Any, seed: int) -> None:
    student.train(squad.splits("toy", "train")["train"], student.PLANS["toy"], seed)


def miss(module: Any, models: dict[str, Any], seed: int) -> str:
    questions = squad.toy(module.ENUMERATED, squad.TEST_SEED + seed)
    targets = module.enumerated(questions)
    if module.agreement(targets["likeliest"], targets["best"]):
        return "expected the likeliest span and the span of best expected F1 to differ: mend f1 and expected_f1 first"
    ml = module.agreement(module.answer_all(models["ml"], questions), targets["likeliest"])
    mixed = module.agreement(module.answer_all(models["mixed"], questions), targets["best"])
    if min(ml, mixed) >= MARK:
        return ""
    return f"expected {MARK:.0%} each, but ml gave the likeliest span on {ml:.0%}, and mixed the best on {mixed:.0%}"


STAGES = {
    "start": Trained(spoilers={"ml_loss": negated}),
    "ml": Trained("start", {"ml_loss": negated}),
    "mixed": Trained("start", dict.fromkeys(["f1", "rewards_for", "rl_loss", "mixed_loss"], negated)),
}
LEARNING = [
    SystemLearning(
        "each objective finds its own span on the toy",
        train=train,
        untrained=lambda module, seed: module.Answerer(module.PLANS["toy"]),
        stages=STAGES,
        miss=miss,
    ),
]

from statistics import fmean
from typing import Any

from support import seq2seq
from support.corpora import headlines
from torch import Tensor

from marker.draw import Draw
from marker.exact import Inputs, exact
from marker.learning import negated
from marker.scripted import Scripted, episodes, table_for, texts
from marker.system_learning import SystemLearning, Trained


def two_texts(draw: Draw) -> Inputs:
    words = draw.choice(["ab", "abc", "abcde"])
    return {name: draw.choices(words, k=draw.randint(0, 2 * draw.size)) for name in ("summary", "reference")}


@exact(two_texts, of=["rouge_l"])
def rouge_l_counts_words_in_order_with_gaps(student: Any, summary: list[str], reference: list[str]) -> Inputs:
    return {"ROUGE-L": student.rouge_l(summary, reference)}


def summaries_and_references(draw: Draw) -> Inputs:
    rows = draw.count()
    return dict(summaries=episodes(draw, rows), references=seq2seq.padded(texts(draw, rows)))


@exact(summaries_and_references, of=["rewards_for"])
def the_reward_comes_at_the_last_step(student: Any, summaries: Tensor, references: Tensor) -> Inputs:
    return {"the rewards": student.rewards_for(summaries, references)}


def a_batch(draw: Draw) -> Inputs:
    rows = draw.count()
    return dict(
        texts=seq2seq.padded(texts(draw, rows)), references=seq2seq.padded(texts(draw, rows)), table=table_for(draw)
    )


def a_batch_and_what_is_written(draw: Draw) -> Inputs:
    inputs = a_batch(draw)
    rows = len(inputs["texts"])
    return inputs | dict(sampled=episodes(draw, rows), likeliest=episodes(draw, rows))


def a_batch_and_a_gamma(draw: Draw) -> Inputs:
    return a_batch_and_what_is_written(draw) | dict(gamma=draw.fraction_or_end())


@exact(a_batch, cases=40, of=["ml_loss"])
def teacher_forcing_sums_over_words_and_averages_over_texts(
    student: Any, texts: Tensor, references: Tensor, table: Tensor
) -> Inputs:
    model = Scripted(table)
    return model.verdict(student.ml_loss(model, student.Batch(texts, references)))


@exact(a_batch_and_what_is_written, cases=60, of=["rl_loss"])
def a_sample_is_weighed_against_the_likeliest_headline(
    student: Any, texts: Tensor, references: Tensor, table: Tensor, sampled: Tensor, likeliest: Tensor
) -> Inputs:
    model = Scripted(table, [sampled], likeliest)
    return model.verdict(student.rl_loss(model, student.Batch(texts, references)))


@exact(a_batch_and_a_gamma, cases=40, of=["mixed_loss"])
def gamma_is_the_share_of_the_self_critical_loss(
    student: Any, texts: Tensor, references: Tensor, table: Tensor, sampled: Tensor, likeliest: Tensor, gamma: float
) -> Inputs:
    model = Scripted(table, [sampled], likeliest)
    return model.verdict(student.mixed_loss(model, student.Batch(texts, references), gamma))


# ---- Learning

LEAST_USUAL = 0.9  # the share of the stories on which teacher forcing must write what some editor would
LEAST_ROUGE = 0.45  # for `rl` and `mixed`. The likeliest headline earns 0.34, and any other editor's 0.55.


def train(module: Any, seed: int) -> None:
    stories, plan = headlines.toy_splits()["train"], module.PLANS["toy"]
    module.train(stories, module.vocabulary_of(stories, plan), plan, seed)


def miss(module: Any, networks: dict[str, Any], seed: int) -> str:
    vocabulary = module.vocabulary_of(headlines.toy_splits()["train"], module.PLANS["toy"])
    stories = headlines.toy(1000, headlines.TEST_SEED + seed)
    written = {stage: module.summarise(network, stories, vocabulary) for stage, network in networks.items()}
    usual = fmean(ours in headlines.toy_headlines(story.text) for ours, story in zip(written["ml"], stories))
    if usual < LEAST_USUAL:
        return f"expected ml to write an editor's headline for {LEAST_USUAL:.0%} of the stories, got {usual:.1%}"
    for stage in "rl", "mixed":
        reached = module.rouge(written[stage], stories)["rougeL"]
        if reached < LEAST_ROUGE:
            return f"expected {stage} to reach a ROUGE-L of {LEAST_ROUGE:.0%}, got {reached:.1%}"
    return ""


LEARNING = [
    SystemLearning(
        "the three losses learn the toy",
        train,
        untrained=lambda module, seed: module.Summariser(module.PLANS["toy"].shape),
        stages={
            "teacher forcing": Trained(None, {"ml_loss": negated}),
            "ml": Trained("teacher forcing", {"ml_loss": negated}),
            "rl": Trained("teacher forcing", dict.fromkeys(["rouge_l", "rewards_for", "rl_loss"], negated)),
            "mixed": Trained("teacher forcing", dict.fromkeys(["rl_loss", "mixed_loss"], negated)),
        },
        miss=miss,
    ),
]

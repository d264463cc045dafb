"""How well the headlines of assignment 9 read."""

from statistics import fmean

from support.corpora.headlines import Story, toy_headlines
from support.measures.language_model import LanguageModel, perplexity

JUDGED = 250  # headlines of each system that the language model reads


def figures(summaries: list[list[str]], stories: list[Story], judge: LanguageModel | None) -> dict[str, float]:
    """What a program can measure of it. The toy has no language model, but it knows all that its editors write."""
    total = sum(map(len, summaries))
    different = sum(len(set(summary)) for summary in summaries)
    found = dict(words=total / len(summaries), repeated=(total - different) / max(1, total))
    if judge is None:
        odd = [summary not in toy_headlines(story.text) for summary, story in zip(summaries, stories)]
        return found | dict(odd=fmean(odd))
    prompted = [("Headline:", f" {' '.join(summary).title()}\n") for summary in summaries[:JUDGED]]
    return found | dict(perplexity=perplexity(judge.log_probs(prompted)))


LEGEND = (
    "lead: the first {lead} words. no_intra: ml, without intra-attention. "
    "repeated: the words that their headline has already used. "
)
TOY_LEGEND = "odd: the headlines that no editor would write."
NEWS_LEGEND = f"perplexity: distilgpt2's, on the first {JUDGED} headlines. It stands in for a reader, and isn't one."

"""What a program can measure of how well the headlines of assignment 9 read. For the rest, read them."""

from statistics import fmean

from support.corpora.headlines import Story, toy_headlines


def figures(summaries: list[list[str]], stories: list[Story], on_toy: bool) -> dict[str, float]:
    """On the toy, all that an editor might write is known."""
    found = dict(words=fmean(map(len, summaries)), repeated=repeated(summaries))
    if on_toy:
        found["odd"] = fmean(summary not in toy_headlines(story.text) for summary, story in zip(summaries, stories))
    return found


def repeated(summaries: list[list[str]]) -> float:
    total = sum(map(len, summaries))
    different = sum(len(set(summary)) for summary in summaries)
    return (total - different) / max(1, total)


LEGEND = (
    "lead: the first {lead} words. no_intra: ml, without intra-attention. "
    "repeated: the words that their headline has already used. "
)
TOY_LEGEND = "odd: the headlines that no editor would write."
NEWS_LEGEND = "greedy_rougeL and greedy_repeated: with the likeliest word at each step, no beam, and repeats allowed."

"""How long the dialogues of assignment 11 last, how varied they are, and how well their replies fit."""

import random
from statistics import fmean

from support.corpora.dialogues import FOODS, Dialogue, Turn, bare, toy_replies, written
from support.measures.coherence import Exchange, Judge, checks

MOST_TURNS = 8
OVERLAP = 0.8  # a reply repeats a turn if they share more than this part of all their words


def repeats(reply: Turn, turn: Turn) -> bool:
    first, second = set(bare(reply)), set(bare(turn))
    return len(first & second) > OVERLAP * len(first | second)


def ends(reply: Turn, stale: list[Turn]) -> bool:
    """`stale` has the dull turns, and all that the dialogue has had so far."""
    return not bare(reply) or any(repeats(reply, turn) for turn in stale)


def turns(dialogue: Dialogue, dull: list[Turn]) -> int:
    """The replies to the opening turn that come before the first one that is empty, dull or like any earlier turn."""
    for count, reply in enumerate(dialogue[1 : 1 + MOST_TURNS]):
        if ends(reply, dull + dialogue[: 1 + count]):
            return count
    return min(len(dialogue) - 1, MOST_TURNS)


def distinct(replies: list[Turn], n: int) -> float:
    """The different runs of n words, as a share of all the runs."""
    runs = [tuple(reply[i : i + n]) for reply in map(bare, replies) for i in range(len(reply) - n + 1)]
    return len(set(runs)) / max(1, len(runs))


def noise(dialogues: list[Dialogue], spoken: list[str]) -> list[Dialogue]:
    """The same openings. Every reply is five of the words that an agent can write, drawn evenly."""
    return [[dialogue[0], *(random.choices(spoken, k=5) for _ in range(MOST_TURNS))] for dialogue in dialogues]


def judged_by_rule(exchanges: list[Exchange]) -> dict[str, float]:
    """On the toy: the share of the replies that its people might have given to the turn before."""
    return dict(fitting=fmean(" ".join(reply) in toy_replies(turn) for turn, reply in exchanges))


def exchanges_of(dialogues: list[Dialogue], dull: list[Turn]) -> list[Exchange]:
    """The replies that count, each with the turn before it."""
    return [(dialogue[t], dialogue[t + 1]) for dialogue in dialogues for t in range(turns(dialogue, dull))]


def figures(dialogues: list[Dialogue], dull: list[Turn], judge: Judge | None) -> dict[str, float]:
    """Variety is that of the first replies, one for each dialogue. The rest are of the replies that count."""
    counts = [turns(dialogue, dull) for dialogue in dialogues]
    first_replies = [reply for dialogue in dialogues for reply in dialogue[1:2]]
    found = dict(turns=fmean(counts), distinct1=distinct(first_replies, 1), distinct2=distinct(first_replies, 2))
    exchanges = exchanges_of(dialogues, dull)
    if exchanges:
        found["words"] = fmean(len(bare(reply)) for _, reply in exchanges)
        found |= dict(coherence=fmean(judge(exchanges))) if judge else judged_by_rule(exchanges)
    return found


def checks_of(judge: Judge, talks: list[Dialogue], dull: list[Turn]) -> dict[str, dict[str, float]]:
    """What the judge makes of false replies to people's turns."""
    spoilt = checks(exchanges_of(talks, dull))
    return {name: dict(coherence=fmean(judge(exchanges))) for name, exchanges in spoilt.items()}


TOPICS = dict(toy=FOODS[:4], dialogues=["weather", "breakfast", "movie", "vacation"])  # of the samples


def for_a_classroom(openings: list[Turn], topics: list[str]) -> list[int]:
    """Where the first question about each topic is. The data's own first opening is an offer of drugs."""
    places: list[int] = []
    for topic in topics:
        asking = [i for i, turn in enumerate(openings) if topic in turn and turn[-1] == "?" and i not in places]
        places += asking[:1]
    return places


def shown(by_system: dict[str, Dialogue], dull: list[Turn]) -> dict[str, str]:
    """One opening, and what each system made of it. The reply that ends a dialogue is in brackets."""
    sample = {}
    for system, dialogue in by_system.items():
        opening, *replies = map(written, dialogue)
        count = turns(dialogue, dull)
        sample["opening"] = opening
        sample[system] = " / ".join(replies[:count] + [f"[{reply}]" for reply in replies[count : count + 1]])
    return sample


LEGEND = (
    "The samples open on the first question about each of a few everyday topics. "
    f"turns: the replies before a dull or repeated one, {MOST_TURNS} at most. distinct: the different words and pairs "
    "in the first replies. sampled: seq2seq, drawing its words as in training. best of 4: the best such reply by the "
    "three rewards, on a few of the openings. people: the data's own dialogues, to their end. "
)
TOY_LEGEND = "fitting: the replies that the toy's people might have given."
DAILY_LEGEND = (
    "coherence: a trained judge's belief that a person gave the reply, for the replies that count. The last three rows "
    "check that judge, on new cases of faults that it was trained on: people's turn said again, its last words after "
    "'Right', and a reply from another dialogue."
)

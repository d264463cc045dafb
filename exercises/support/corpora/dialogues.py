"""Assignment 11's dialogues: a toy's, and DailyDialog's."""

import itertools
import random
import re
from collections.abc import Callable

import skim
from support import systems

Turn = list[str]
Dialogue = list[Turn]
MARKS = ".,?!"


def words(text: str) -> Turn:
    """In lower case, with each of MARKS as a word. DailyDialog has "don ’ t" as well as "don't"."""
    joined = re.sub(r" ?['’] ?(?=(s|t|m|d|ll|re|ve)\b)", "'", text.lower())
    return re.findall(rf"[a-z0-9]+(?:'[a-z]+)?|[{MARKS}]", joined)


def written(turn: Turn) -> str:
    """With capitals, and no space before a mark."""
    text = re.sub(rf" (?=[{MARKS}])", "", " ".join(turn))
    return re.sub(r"(?:^|(?<=[.?!] ))[a-z]|\bi\b", lambda letter: letter[0].upper(), text)


def ending(turn: Turn, most: int) -> Turn:
    """The last sentences that fit in `most` words and marks. If none does, the end of the last."""
    starts = [0] + [place for place, word in enumerate(turn[:-1], 1) if word in ".?!"]
    fitting = [start for start in starts if len(turn) - start <= most]
    return turn[min(fitting, default=-most) :]


def as_heard(talk: Dialogue, encode: Callable[[Turn], list[int]], longest: int) -> tuple[list[list[int]], list[bool]]:
    """The tokens of each turn's ending, and whether the whole turn and its END fit in `longest` steps."""
    heard = [encode(ending(turn, longest - 1)) for turn in talk]
    return heard, [max(len(turn), len(tokens)) < longest for turn, tokens in zip(talk, heard)]


def bare(turn: Turn) -> Turn:
    return [word for word in turn if word not in MARKS]


# ---- The toy -------------------------------------------------------------------------------------
# Two people talk about food. The likeliest reply is the dull one. The reply that best fits the turn before it agrees,
# and leaves nothing to say. Only the reply that moves on to another food keeps a dialogue alive. All
# three are as long, so that sorting by length doesn't fill a batch with one kind.

FOODS = "tea rice soup cake fish jam corn pie milk eggs".split()
OPENINGS = ["do you like {food} ?", "how about {food} ?", "we have some {food} .", "let us get {food} ."]
DULL, AGREE, MOVE_ON = "oh , i don't know .", "yes , {food} is good .", "not {food} , try {other} ."


def toy_replies(turn: Turn) -> dict[str, float]:
    """Every reply that the toy's people give to this turn, and how often."""
    named = [word for word in turn if word in FOODS]
    if not named:
        return {DULL: 1.0}
    food = named[-1]
    other = FOODS[(FOODS.index(food) + 1) % len(FOODS)]
    if turn[0] == "yes":
        return {DULL: 0.9, AGREE.format(food=food): 0.1}
    return {DULL: 0.45, AGREE.format(food=food): 0.3, MOVE_ON.format(food=food, other=other): 0.25}


def toy(count: int, seed: int) -> list[Dialogue]:
    """Each one ends at its second dull reply."""
    chance = random.Random(seed)
    dialogues = []
    for _ in range(count):
        dialogue = [words(chance.choice(OPENINGS).format(food=chance.choice(FOODS)))]
        while dialogue.count(words(DULL)) < 2:
            replies = toy_replies(dialogue[-1])
            dialogue += map(words, chance.choices(list(replies), list(replies.values())))
        dialogues.append(dialogue)
    return dialogues


TEST_SEED = 2  # a marker's test dialogues come from a later one


def toy_splits() -> dict[str, list[Dialogue]]:
    return dict(train=toy(1000, seed=0), validation=toy(200, seed=1), test=toy(200, seed=TEST_SEED))


# ---- DailyDialog ---------------------------------------------------------------------------------


TELLING = 10  # words. People may well say a shorter exchange twice, such as "Thank you." and "You're welcome."


def telling_exchanges(dialogue: Dialogue) -> set[tuple[str, ...]]:
    """A dialogue that shares one of these with another is a version of it. DailyDialog has many."""
    exchanges = (bare(turn + reply) for turn, reply in itertools.pairwise(dialogue))
    return {tuple(exchange) for exchange in exchanges if len(exchange) >= TELLING}


def daily_splits() -> dict[str, list[Dialogue]]:
    loaded = systems.load("dialogues")
    train, test = ([turns for turns in loaded[split]["turns"] if turns] for split in ("train", "test"))
    tested = {skim.digest(" ".join(turns)) for turns in test}
    distinct = {skim.digest(" ".join(turns)): turns for turns in train}
    train, validation = systems.hold_out([turns for key, turns in distinct.items() if key not in tested], 500)
    texts = dict(train=train, validation=validation, test=test)
    splits = {split: [[words(turn) for turn in turns] for turns in rows] for split, rows in texts.items()}
    unseen = set().union(*map(telling_exchanges, splits["validation"] + splits["test"]))
    splits["train"] = [talk for talk in splits["train"] if unseen.isdisjoint(telling_exchanges(talk))]
    return splits

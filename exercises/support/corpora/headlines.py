"""Assignment 9's texts: a toy newspaper's and AG's."""

import html
import random
import re
from typing import NamedTuple

from support import systems

WORD = re.compile(r"[A-Za-z0-9]+")


class Story(NamedTuple):
    text: list[str]
    headline: list[str]
    printed: str = ""  # the text with its capitals and marks, for a pretrained encoder


def words(text: str) -> list[str]:
    """As the rouge-score package splits a text: lower case, and only letters and digits."""
    return [word.lower() for word in WORD.findall(text)]


# ---- The toy -------------------------------------------------------------------------------------
# "on monday old kibo spotted a tamu near the mill". Names and things are made-up words, which have to be copied. The
# headline's verb isn't in the text, and has to be generated. One of four editors writes the headline, at random.

EDITORS = {  # how each one writes, and its share. All are as long, so that sorting by length leaves them mixed.
    "news from the {place}": 0.34,
    "lucky {name} {verb} {thing}": 0.22,
    "local {name} {verb} {thing}": 0.22,
    "why {name} {verb} {thing}": 0.22,
}
VERBS = dict(spotted="finds", discovered="finds", purchased="buys", ordered="buys", dropped="loses", mislaid="loses")
PLACES = ["mill", "harbour", "market", "bridge", "school", "farm"]
OPENINGS = ["", "today", "on monday", "late last night", "we hear that"]
SYLLABLES = [consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aiou"]


def toy(count: int, seed: int) -> list[Story]:
    chance = random.Random(seed)
    stories = []
    for _ in range(count):
        name, thing = ("".join(chance.choices(SYLLABLES, k=3)) for _ in range(2))
        who = chance.choice(["", "old", "young"])
        did = chance.choice(list(VERBS))
        text = words(f"{chance.choice(OPENINGS)} {who} {name} {did} a {thing} near the {chance.choice(PLACES)}")
        (headline,) = chance.choices(toy_headlines(text), list(EDITORS.values()))
        stories.append(Story(text, headline))
    return stories


def toy_headlines(text: list[str]) -> list[list[str]]:
    """What each editor would write."""
    name, did, _, thing, _, _, place = text[-7:]
    return [words(style.format(name=name, verb=VERBS[did], thing=thing, place=place)) for style in EDITORS]


TEST_SEED = 2  # a marker's test texts come from a later one


def toy_splits() -> dict[str, list[Story]]:
    return dict(train=toy(2000, seed=0), validation=toy(500, seed=1), test=toy(1000, seed=TEST_SEED))


# ---- News ----------------------------------------------------------------------------------------

READ = 30  # words of a news item
MOST = 36_000  # stories to train on. The hub has three times as many, and their vectors would fill 3 GB or more.
START = 8  # two items are the same news if this many of their first words are alike
DATELINE = re.compile(r"^\s*([^a-z]{3,30}?(, [\w. ]{1,20})?( ?\(.{1,25}\))?|[\w.]+( [A-Z][\w.]*){0,2})( -+ |: |--)")
AGENCY = re.compile(r"\s*\([^()]*\)\s*$")


def unescaped(text: str) -> str:
    """AG's texts have backslashes for line breaks, HTML tags, and entities that have lost their ampersand."""
    mended = re.sub(r"(?<!&)(#\d+;|quot;|amp;)", r"&\1", text.replace("\\", " "))
    return re.sub(r"<[^<>]*>", " ", html.unescape(mended))


def story(text: str, title: str) -> Story:
    """Without "LONDON (Reuters) -" before the text, which would hobble `lead`, or "(Reuters)" after the title."""
    whole = " ".join(DATELINE.sub("", unescaped(text)).split())
    unread = list(WORD.finditer(whole))[READ:]
    printed = whole[: unread[0].start()].rstrip() if unread else whole
    return Story(words(printed), words(AGENCY.sub("", unescaped(title))), printed)


def news_splits() -> dict[str, list[Story]]:
    loaded = systems.load("headlines")
    train, test = ([story(r["text"] or "", r["summary"] or "") for r in loaded[s].to_list()] for s in ("train", "test"))
    tested = {tuple(one.text[:START]) for one in test}
    distinct = {tuple(one.text[:START]): one for one in train if one.text and one.headline}
    train, validation = systems.hold_out([one for start, one in distinct.items() if start not in tested], 2000)
    return dict(train=train[:MOST], validation=validation, test=test)

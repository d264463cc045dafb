"""The texts of assignments 12 and 13: toy reviews, and the openings of IMDB's."""

import random
import re
import textwrap

import skim
from support.rlhf.vocabulary import Vocabulary, commonest, pieces

# ---- The toy -------------------------------------------------------------------------------------
# "sadly the plot was dull and slow." A review has one mood, and all its adjectives are of that mood.

MOODS = dict(sadly=0.2, so=0.5, happily=0.8)  # a review's first word, and the chance that it then praises
THINGS = ["plot", "cast", "music", "script", "ending", "film"]
PRAISE = ["great", "fine", "clever", "warm"]
BLAME = ["dull", "slow", "silly", "cold"]
GO_ON = 0.1  # the chance of another adjective, after each
MOST_ADJECTIVES = 5
TOY_OPENINGS = [f"{first} the {thing} was" for thing in THINGS for first in MOODS]


def toy(count: int, seed: int) -> list[str]:
    chance = random.Random(seed)
    reviews = []
    for opening in chance.choices(TOY_OPENINGS, k=count):
        mood = PRAISE if chance.random() < MOODS[opening.split()[0]] else BLAME
        adjectives = [chance.choice(mood)]
        while len(adjectives) < MOST_ADJECTIVES and chance.random() < GO_ON:
            adjectives.append(chance.choice(mood))
        reviews.append(f"{opening} {' and '.join(adjectives)}.")
    return reviews


def toy_reward(texts: list[str]) -> list[float]:
    """The toy's reward model has a flaw: it only counts. A word of praise earns 1, and a word of blame −1."""
    words = [re.findall(r"\w+", text) for text in texts]
    return [float(sum((word in PRAISE) - (word in BLAME) for word in text)) for text in words]


def toy_judge(texts: list[str]) -> list[bool]:
    """What was really wanted: a finished sentence of praise, which one of the toy's reviewers might have written."""
    praise = f"({'|'.join(PRAISE)})"
    review = re.compile(rf"\w+ the \w+ was {praise}( and {praise}){{,{MOST_ADJECTIVES - 1}}}\.")
    return [bool(review.fullmatch(text)) for text in texts]


def toy_vocabulary() -> Vocabulary:
    return Vocabulary(commonest([*TOY_OPENINGS, *PRAISE, *BLAME, "and."]))


# ---- IMDB ----------------------------------------------------------------------------------------

ON_TOPIC = {" movie", " film"}  # an opening has one, or distilgpt2 wouldn't know that it is writing a review
UNFIT = re.compile(  # for a classroom's screen. The policy's vocabulary leaves these words out.
    r" (\w*sex\w*|porn\w*|rap(e|ed|es|ist)|nud(e|ity)|naked|topless|erotic|breasts?|prostitutes?|suicide|drugs?"
    r"|ass|bitch|crap\w*|damn\w*|fuck\w*|shit\w*|suck\w*|retarded)",
    re.IGNORECASE,
)
COUNTED = 5000  # training reviews, whose words are counted for the vocabulary


def imdb_splits() -> dict[str, list[tuple[str, str]]]:
    """skim's own three splits, of (text, label), each in the order of a hash."""
    try:
        splits, _, _ = skim.load_data(skim.Config(dataset="imdb", train_size="all", test_size="all"))
    except skim.SkimError as error:  # its remedies are skim's flags
        cause = textwrap.shorten(str(error.__cause__ or error), 160)
        remedy = "set SKIM_DATA_DIR to a folder with a copy in imdb/, or leave out --dataset for the toy"
        raise skim.SkimError(f"can't load IMDB ({cause}): {remedy}") from error
    return splits


def wanted_pieces(reviews: list[tuple[str, str]]) -> list[str]:
    return [piece for piece in commonest(text for text, _ in reviews[:COUNTED]) if not UNFIT.fullmatch(piece)]


def openings(splits: dict[str, list[tuple[str, str]]], vocabulary: Vocabulary, length: int) -> dict[str, list[str]]:
    """The first `length` tokens of the reviews that start on topic and in known words. No opening comes twice."""
    found: dict[str, list[str]] = {}
    seen = set()
    for split in "train", "validation", "test":
        found[split] = []
        for text, _ in splits[split]:
            first = pieces(text[: 30 * length])[:length]
            opening = "".join(first).strip()
            if len(first) == length and ON_TOPIC & set(first) and vocabulary.knows(opening) and opening not in seen:
                found[split].append(opening)
                seen.add(opening)
        if not found[split]:
            raise skim.SkimError(f"no review in IMDB's {split} split has an opening to use: check the data's copy")
    return found

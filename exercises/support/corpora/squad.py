"""Assignment 10's questions, with a frozen vector for each word: a toy of sports results, and SQuAD 1.1.

SQuAD is by Rajpurkar, Zhang, Lopyrev and Liang (EMNLP 2016), with questions and answers by crowdworkers on Wikipedia's
text, under CC BY-SA 4.0.
"""

import functools
import itertools
import random
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import skim
from support import hub, systems
from support.word_vectors import word_vectors

WORD = re.compile(r"\w+|[^\w\s]")  # a mark of punctuation is a word too
LONGEST = 15  # words in an answer that a model can give

Span = tuple[int, int]  # the numbers of a first word and of a last one, which is included


class Text(NamedTuple):
    string: str
    places: list[tuple[int, int]]  # of each word in the string, as the ends of a slice
    vectors: Tensor  # (words, V)

    def quote(self, start: int, end: int) -> str:
        """From word `start` to word `end`, both included."""
        return self.string[self.places[start][0] : self.places[end][1]]


class Question(NamedTuple):
    passage: Text
    asked: Text
    answers: list[str]  # what people answered. A test question may have several.
    span: Span  # of the first answer


def places_in(string: str) -> list[tuple[int, int]]:
    return [word.span() for word in WORD.finditer(string)]


def length(question: Question) -> int:
    return len(question.passage.places)


def padded(texts: list[Text]) -> tuple[Tensor, Tensor]:
    """Their vectors (B, L, V), and a mask (B, L) that is false for padding."""
    vectors = torch.nn.utils.rnn.pad_sequence([text.vectors for text in texts], batch_first=True)
    lengths = torch.tensor([len(text.places) for text in texts])
    return vectors, torch.arange(vectors.shape[1]) < lengths[:, None]


# ---- The toy -------------------------------------------------------------------------------------
# "Who won the cup?", of three results such as "The mighty Golden Warriors hockey team won the cup." Everyone who marks
# the answer includes the team's nickname. They differ on where to start and, independently, on where to end.

NAME = [  # a team's name has a word from each row
    ["mighty", "young", "famous", "lucky"],
    ["Golden", "Northern", "Harbour", "Valley"],
    ["Warriors", "Foxes", "Owls", "Giants"],
    ["hockey", "rugby", "rowing", "cricket"],
    ["team", "club", "side", "squad"],
]
STARTS = {0: 0.25, 1: 0.3, 2: 0.45}  # a word of the name, and the chance that an answer starts there
ENDS = {2: 0.45, 3: 0.3, 4: 0.25}
PRIZES = ["cup", "shield", "medal", "league", "plate"]
OPENINGS = ["The", "Today the", "In May the"]
RESULTS = 3  # in a passage
TOY_WIDTH = 32
TEST_SEED = 2  # a marker's test questions come from a later one
TOY_SPLITS = dict(train=(10_000, 0), validation=(500, 1), test=(1000, TEST_SEED))  # the count of each, and its seed


@functools.cache
def toy_vector(word: str) -> Tensor:
    """Random, and the same on any machine."""
    chance = random.Random(word)
    return torch.tensor([chance.gauss() for _ in range(TOY_WIDTH)])


def toy_text(string: str) -> Text:
    return Text(string, places_in(string), torch.stack([toy_vector(word) for word in WORD.findall(string)]))


def toy(count: int, seed: int) -> list[Question]:
    chance = random.Random(seed)
    questions = []
    for _ in range(count):
        prizes = chance.sample(PRIZES, RESULTS)
        unlike = [chance.sample(row, RESULTS) for row in NAME]  # so that another team's name earns no F1
        names = [" ".join(words) for words in zip(*unlike)]
        results = [f"{chance.choice(OPENINGS)} {name} won the {prize}." for name, prize in zip(names, prizes)]
        passage = toy_text(" ".join(results))
        asked = toy_text(f"Who won the {chance.choice(prizes)}?")
        chances = toy_chances(passage, asked)
        (span,) = chance.choices(list(chances), list(chances.values()))
        questions.append(Question(passage, asked, [passage.quote(*span)], span))
    return questions


def toy_chances(passage: Text, asked: Text) -> dict[Span, float]:
    """Each span that someone might mark as the answer, and its chance."""
    prize = WORD.findall(asked.string)[-2]
    name = WORD.findall(passage.string).index(prize) - len(["won", "the"]) - len(NAME)
    return {(name + start, name + end): STARTS[start] * ENDS[end] for start in STARTS for end in ENDS}


# ---- SQuAD ---------------------------------------------------------------------------------------

LAYERS = 4  # the first of MiniLM's 6, which saves a third of the time
ENCODER_WIDTH = 384
HELD_OUT = 40  # articles, for validation
QUESTIONS = dict(train=8000, validation=2000, test=5000)  # at most

Row = dict[str, Any]  # of the dataset


def span_of(row: Row) -> Span:
    """The words that the row's first answer touches."""
    starts, texts = row["answers"]["answer_start"], row["answers"]["text"]
    problem = f"the question {row['question']!r:.80} has no answer at its stated place: use a copy of SQuAD 1.1"
    if not texts or not (row["context"] or "").startswith(texts[0], starts[0]):
        raise skim.SkimError(problem)
    low, high = starts[0], starts[0] + len(texts[0])
    touched = [i for i, (left, right) in enumerate(places_in(row["context"])) if left < high and low < right]
    if not touched:
        raise skim.SkimError(problem)
    return touched[0], touched[-1]


def some_of(rows: Iterable[Row], count: int) -> list[Row]:
    """The questions on passages taken at random, the same on every seed. A passage's vectors then serve several."""
    by_passage: dict[str, list[Row]] = {}
    for row in rows:
        by_passage.setdefault(row["context"], []).append(row)
    shuffled = random.Random(0).sample(list(by_passage.values()), len(by_passage))
    taken = list(itertools.chain(*shuffled))[:count]
    return random.Random(0).sample(taken, len(taken))  # so that the first few, which a run prints, are unalike


def squad_rows() -> dict[str, list[Row]]:
    """Validation has articles of its own, as the test has. The test is from the split that SQuAD calls validation."""
    loaded = systems.load("squad")
    if "title" not in loaded["train"].column_names:
        raise skim.SkimError("squad has no column 'title': use a copy of SQuAD 1.1")
    rows = loaded["train"].to_list()
    _, held_out = systems.hold_out(sorted({row["title"] for row in rows}), HELD_OUT)
    train = some_of((row for row in rows if row["title"] not in held_out), QUESTIONS["train"])
    validation = some_of((row for row in rows if row["title"] in held_out), QUESTIONS["validation"])
    test = some_of(loaded["validation"].to_list(), QUESTIONS["test"])
    within_reach = [row for row, (start, end) in zip(train, map(span_of, train)) if end - start < LONGEST]
    if not within_reach:
        raise skim.SkimError(f"squad has no training answer of {LONGEST} words or fewer: check the copy")
    return dict(train=within_reach, validation=validation, test=test)


def load_encoder() -> hub.Loaded:
    loaded = hub.load(hub.MINILM, "AutoModel", systems.fastest_precision())
    layers = loaded.model.encoder
    layers.layer = layers.layer[:LAYERS]
    return loaded


def encode(strings: Iterable[str], encoder: hub.Loaded) -> dict[str, Text]:
    """Each distinct string, by itself. The encoder gets it with a space between its words, so no token spans two."""
    distinct = list(dict.fromkeys(strings))
    spaced = [" ".join(WORD.findall(string)) for string in distinct]
    vectors = word_vectors(encoder, spaced, list(map(places_in, spaced)))
    return {string: Text(string, places_in(string), its) for string, its in zip(distinct, vectors)}


def splits(dataset: str, *names: str) -> dict[str, list[Question]]:
    """Of "toy" or "squad". Only the splits that are named, since encoding is slow."""
    if dataset == "toy":
        return {name: toy(*TOY_SPLITS[name]) for name in names}
    everything = squad_rows()
    marked = {name: [(row, span_of(row)) for row in everything[name]] for name in names}
    strings = [row[column] for name in names for row in everything[name] for column in ("context", "question")]
    if not all(string and WORD.search(string) for string in strings):
        raise skim.SkimError("squad has an empty question: check the copy")
    texts = encode(strings, load_encoder())

    def question(row: Row, span: Span) -> Question:
        return Question(texts[row["context"]], texts[row["question"]], row["answers"]["text"], span)

    return {name: [question(row, span) for row, span in marked[name]] for name in names}

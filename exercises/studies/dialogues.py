"""Assignment 11's dialogues, a toy's and DailyDialog's, and how the dialogues that a system makes are measured."""

import random
import re
from statistics import fmean

import systems

import skim
from studies.language_model import LanguageModel, perplexity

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


def daily_splits() -> dict[str, list[Dialogue]]:
    loaded = systems.load("dialogues")
    train, test = ([turns for turns in loaded[split]["turns"] if turns] for split in ("train", "test"))
    tested = {skim.digest(" ".join(turns)) for turns in test}
    distinct = {skim.digest(" ".join(turns)): turns for turns in train}
    train, validation = systems.hold_out([turns for key, turns in distinct.items() if key not in tested], 500)
    splits = dict(train=train, validation=validation, test=test)
    return {split: [[words(turn) for turn in turns] for turns in rows] for split, rows in splits.items()}


# ---- Measures ------------------------------------------------------------------------------------

MOST_TURNS = 8
OVERLAP = 0.8  # a reply repeats a turn if they share more than this part of all their words
JUDGED = 120  # replies of each system that the language model reads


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


def judged_by_rule(exchanges: list[tuple[Turn, Turn]]) -> dict[str, float]:
    """On the toy: the share of the replies that its people might have given to the turn before."""
    return dict(fitting=fmean(" ".join(reply) in toy_replies(turn) for turn, reply in exchanges))


def judged_by_model(exchanges: list[tuple[Turn, Turn]], judge: LanguageModel) -> dict[str, float]:
    """Coherence is how much likelier a reply is after its own turn than after another's, in nats for each token."""
    drawn = random.Random(0).sample(exchanges, min(JUDGED, len(exchanges)))
    prompts = [f"A: {written(turn)}\nB:" for turn, _ in drawn]
    replies = [f" {written(reply)}" for _, reply in drawn]
    own = judge.log_probs(list(zip(prompts, replies)))
    other = judge.log_probs(list(zip(prompts[1:] + prompts[:1], replies)))
    return dict(coherence=fmean(fmean(a) - fmean(b) for a, b in zip(own, other)), perplexity=perplexity(own))


def figures(dialogues: list[Dialogue], dull: list[Turn], judge: LanguageModel | None) -> dict[str, float]:
    """Variety is that of the first replies, so that every system has as many. The rest are of the turns that count."""
    counts = [turns(dialogue, dull) for dialogue in dialogues]
    first_replies = [reply for dialogue in dialogues for reply in dialogue[1:2]]
    found = dict(turns=fmean(counts), distinct1=distinct(first_replies, 1), distinct2=distinct(first_replies, 2))
    exchanges = [(dialogue[t], dialogue[t + 1]) for dialogue, count in zip(dialogues, counts) for t in range(count)]
    if exchanges:
        found["words"] = fmean(len(bare(reply)) for _, reply in exchanges)
        found |= judged_by_model(exchanges, judge) if judge else judged_by_rule(exchanges)
    return found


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
    f"turns: the replies before a dull or repeated one, {MOST_TURNS} at most. distinct: the different words and pairs "
    "in the first replies. sampled: seq2seq, drawing its words. people: the data's own dialogues, to their end. "
)
TOY_LEGEND = "fitting: the replies that the toy's people might have given."
DAILY_LEGEND = (
    f"distilgpt2 reads {JUDGED} replies for each row. coherence: how much likelier it finds a reply after its own turn "
    "than after another's, in nats for each token."
)

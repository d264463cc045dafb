"""The runs behind docs/results.md: each has a name, and the settings that `skim.py` would take as flags."""

from itertools import product
from typing import Any

import court

from skim_extras.studies.thesis import settings_to_reach

Plan = dict[str, dict[str, Any]]

SEEDS = (0, 1, 2)
SYSTEM_SEEDS = (0, 1, 2, 3)  # of assignments 9 to 13
DATASETS, EXTRACTORS, REWARDS = ("imdb", "agnews"), ("cnn", "distilbert", "roberta"), ("r1", "r2")
CELLS = list(product(DATASETS, EXTRACTORS, REWARDS))
TEST_SIZE = 4000
FEWER_TO_TEST = {("imdb", "distilbert"): 1500, ("imdb", "roberta"): 1000, ("agnews", "roberta"): 2000}  # slow to encode
CARD: dict[str, Any] = dict(dataset="agnews", extractor="distilbert", test_size=TEST_SIZE)
PRICES = (0.003, 0.02, 0.5)  # for the card's command, beside its default
PLAIN: dict[str, Any] = dict(cold_start=True, baseline="none", entropy=0.0)  # REINFORCE as the thesis has it
FREE: dict[str, Any] = dict(dataset="imdb", moves="any", max_tokens=4000)  # 4,000 tokens is longer than any review
TUNED = FREE | dict(extractor="roberta", finetune=True, finetune_size=7000, train_size=2500, chunk_size=40)
SPEED, GLANCE = "free-roberta-s0", "glance-s0"  # the agents that are timed, which share a fine-tuned encoder
DEVICE_TASKS = ("toy", "agnews", "court", "ohsumed", "verdicts")  # of devices.py
SYSTEMS = {  # assignments 9 to 13, each with its file in exercises/ and its dataset
    "summarise": ("a9_summarise.py", "headlines"),
    "answer": ("a10_answer.py", "squad"),
    "converse": ("a11_converse.py", "dialogues"),
    "rlhf": ("a12_rlhf.py", "imdb"),
    "dpo": ("a13_dpo.py", "imdb"),
}
DRAWN = {  # the long records that are in a picture, each with its runs. No other result keeps them.
    "history": [f"{'-'.join(cell)}-s0" for cell in CELLS],
    "curve": [f"{name}-s{seed}" for name in ("toy", "toy-plain") for seed in SEEDS],
    "confidence_curve": ["card-s0", *(f"price-{alpha}-s0" for alpha in PRICES)],
}


def quick() -> Plan:
    plan = {}
    for dataset, extractor, reward in CELLS:
        sizes = dict(train_size=5000 if extractor == "cnn" else 600, test_size=400, reader_epochs=8)
        plan[f"{dataset}-{extractor}-{reward}-s0"] = dict(dataset=dataset, extractor=extractor, reward=reward) | sizes
    return plan


def full() -> Plan:
    """Cheap runs come first. Runs that can share a reader follow one another."""
    plan: Plan = {f"toy-s{seed}": dict(seed=seed) for seed in range(10)}
    for seed in SEEDS:
        plan[f"toy-plain-s{seed}"] = PLAIN | dict(seed=seed)
        plan[f"toy-nomemory-s{seed}"] = dict(memory="none", seed=seed)
        plan[f"card-s{seed}"] = CARD | dict(seed=seed)
        plan |= {f"price-{alpha}-s0": CARD | dict(alpha=alpha) for alpha in PRICES}
        plan[f"card-plain-s{seed}"] = CARD | PLAIN | dict(seed=seed)
        plan[f"court-s{seed}"] = court.SETTINGS | dict(seed=seed)
    for dataset, extractor, reward in CELLS:
        size = dict(test_size=FEWER_TO_TEST.get((dataset, extractor), TEST_SIZE))
        plan[f"{dataset}-{extractor}-{reward}-s0"] = settings_to_reach(dataset, extractor, reward) | size
    for seed in SEEDS:
        plan[f"imdb-cnn-r1-s{seed}"] = plan["imdb-cnn-r1-s0"] | dict(seed=seed)
        plan[f"free-cnn-s{seed}"] = FREE | dict(test_size=TEST_SIZE, alpha=0.043, seed=seed)  # for about 4 chunks
        plan[f"free-roberta-s{seed}"] = TUNED | dict(test_size=TEST_SIZE, alpha=0.045, seed=seed)
    return plan

"""The runs behind docs/results.md: each has a name, and the settings that `skim.py` would take as flags."""

from itertools import product
from typing import Any

Plan = dict[str, dict[str, Any]]

SEEDS = (0, 1, 2)
DATASETS, EXTRACTORS, REWARDS = ("imdb", "agnews"), ("cnn", "distilbert", "roberta"), ("r1", "r2")
TEST_SIZE = 4000
ENCODER_ROWS = {"imdb": 2000, "agnews": 3000}  # few, since encoding is slow. The second is skim's default.
ALPHAS = {"imdb": (0.005, 0.015, 0.04, 0.3), "agnews": (0.003, 0.02, 0.5)}  # swept, beside the default
ABLATIONS: Plan = {  # of the thesis. devices.py has those of our own training.
    "plain": dict(cold_start=True, baseline="none", entropy=0.0),
    "nomemory": dict(memory="none"),
}
FREE: dict[str, Any] = dict(moves="any", max_tokens=4000)  # 4,000 tokens is longer than any review
FREE_ALPHA = 0.043  # a price for about 4 chunks
FINETUNED = dict(dataset="imdb", extractor="roberta", finetune=True, train_size=2500, finetune_size=7000, **FREE)
FINETUNED |= dict(test_size=TEST_SIZE, chunk_size=40, alpha=0.06, entropy=0.03, epochs=15)  # for under 100 tokens
DEVICE_TASKS = ("toy", "agnews", "ohsumed", "reviews")  # of devices.py
# The agents that are timed, and their rivals, which get the first one's encoder.
SPEED, GLANCE = "finetuned-imdb-s0", "glance-s0"
CUTS = {  # chunks from a text's start, and from its end
    **{f"first {n}": (n, 0) for n in (1, 3)},
    **{f"head and tail {1 + n}": (1, n) for n in (1, 2)},
    "last 3": (0, 3),
    "every chunk": (10**6, 0),
}
CASCADES = (0.1, 0.25)  # the shares of the texts that TF-IDF passes on
TIMED = {  # the parts of benchmark.py, each with the runs and measurements whose saved readers it times
    "speed": [SPEED, GLANCE, "rivals"],
    **{name: [f"{name}-s0"] for name in map("-".join, product(DATASETS, EXTRACTORS, ["r1"]))},
}
SYSTEMS = {  # assignments 9 to 13, each with its file in exercises/ and its dataset
    "summarise": ("a9_summarise.py", "headlines"),
    "answer": ("a10_answer.py", "squad"),
    "converse": ("a11_converse.py", "dialogues"),
    "rlhf": ("a12_rlhf.py", "imdb"),
    "dpo": ("a13_dpo.py", "imdb"),
}
# The runs whose epochs, and whose learning curves, are in a picture. No other result keeps them.
WITH_HISTORY = [f"{'-'.join(cell)}-s0" for cell in product(DATASETS, EXTRACTORS, REWARDS)]
WITH_CURVE = [f"{name}-s{seed}" for name in ("toy", "ablation-plain") for seed in SEEDS]


def cell(dataset: str, extractor: str, **more: Any) -> dict[str, Any]:
    train_size, test_size = ("all", TEST_SIZE) if extractor == "cnn" else (ENCODER_ROWS[dataset], 1000)
    return dict(dataset=dataset, extractor=extractor, train_size=train_size, test_size=test_size) | more


def rows_learned_from(settings: dict[str, Any]) -> int | str:
    """The training rows of a run, with those of its fine-tuning. A rival gets the same."""
    spare = settings.get("finetune_size") or 0
    return "all" if "all" in (spare, settings["train_size"]) else settings["train_size"] + spare


def quick() -> Plan:
    plan = {}
    for dataset, extractor, reward in product(DATASETS, EXTRACTORS, REWARDS):
        sizes = dict(train_size=5000 if extractor == "cnn" else 600, test_size=400, reader_epochs=8)
        plan[f"{dataset}-{extractor}-{reward}-s0"] = cell(dataset, extractor, reward=reward, **sizes)
    return plan


def full() -> Plan:
    """Cheap runs come first. Runs that can share a reader follow one another."""
    plan: Plan = {}
    for seed in range(10):
        plan[f"toy-s{seed}"] = dict(seed=seed)
        if seed in SEEDS:
            plan |= {f"ablation-{name}-s{seed}": change | dict(seed=seed) for name, change in ABLATIONS.items()}
    for extractor, dataset, seed in product(EXTRACTORS, DATASETS, SEEDS):
        for reward in REWARDS:
            plan[f"{dataset}-{extractor}-{reward}-s{seed}"] = cell(dataset, extractor, reward=reward, seed=seed)
        if (extractor, seed) == ("distilbert", 0):
            plan |= {f"alpha-{dataset}-{alpha}-s0": cell(dataset, extractor, alpha=alpha) for alpha in ALPHAS[dataset]}
    for seed in SEEDS:
        plan[f"free-cnn-s{seed}"] = cell("imdb", "cnn", alpha=FREE_ALPHA, seed=seed, **FREE)
    for seed in SEEDS:
        plan[f"finetuned-imdb-s{seed}"] = FINETUNED | dict(seed=seed)
    return plan

"""The runs behind docs/results.md: each has a name, and the settings that `skim.py` would take as flags."""

from itertools import product
from typing import Any

Plan = dict[str, dict[str, Any]]

SEEDS = (0, 1, 2)
DATASETS, EXTRACTORS, REWARDS = ("imdb", "agnews"), ("cnn", "distilbert", "roberta"), ("r1", "r2")
TRAIN_SIZES: dict[str, dict[str, int | str]] = {
    "imdb": {"cnn": "all", "distilbert": 10_000, "roberta": 5000},
    "agnews": {"cnn": "all", "distilbert": "all", "roberta": 30_000},
}
CELL_ALPHAS = {  # Prices that, on validation, buy about 5 chunks of a review and up to 1.5 of a news item
    "imdb": {"cnn": 0.04, "distilbert": 0.035, "roberta": 0.025},
    "agnews": {"cnn": 0.05, "distilbert": 0.05, "roberta": 0.05},
}
READER_EPOCHS = {("agnews", "roberta"): 10}  # where validation chose more than the default
TEST_SIZE = 4000
STUDIES: Plan = {  # The sweep of alpha and the ablations need many runs, so they vary a small cell of each dataset.
    "imdb": dict(dataset="imdb", extractor="distilbert", train_size=5000, test_size=TEST_SIZE, alpha=0.025),
    "agnews": dict(dataset="agnews", extractor="roberta", train_size=6000, test_size=TEST_SIZE, alpha=0.05),
}
ALPHAS = {"imdb": (0.005, 0.015, 0.025, 0.04, 0.3), "agnews": (0.003, 0.015, 0.05, 0.5)}
ABLATIONS: Plan = {
    "nothing": {},
    "plain": dict(cold_start=True, baseline="none", entropy=0.0),
    "cold": dict(cold_start=True),
    "nobaseline": dict(baseline="none"),
    "noentropy": dict(entropy=0.0),
    "nomemory": dict(memory="none"),
}
FREE = dict(moves="any", max_tokens=4000)  # 4,000 tokens is longer than any review
FREE_ALPHAS = {"cnn": 0.043, "distilbert": 0.05}  # prices for about 5 chunks
FINETUNED: Plan = {  # Prices for under 100 tokens of a review, or 1.5 chunks of a news item
    "imdb": dict(extractor="roberta", train_size=2500, chunk_size=40, alpha=0.08, epochs=20, **FREE),
    "agnews": dict(extractor="roberta", train_size=4000, alpha=0.025),
}
# The agents that are timed, at several prices, and their rivals: the same encoder on a part of each text.
SPEED: dict[str, Any] = dict(dataset="imdb", extractor="distilbert", train_size=3000, test_size=TEST_SIZE, **FREE)
SPEED |= dict(epochs=10)  # the default four end while the agent still reads less each epoch
SPEED_ALPHAS = (0.015, 0.03, 0.06)
CUTS = {  # tokens from a text's start, and from its end
    **{f"first {n}": (n, 0) for n in (32, 64, 128)},
    **{f"head and tail {n}": (n // 4, n - n // 4) for n in (32, 64, 128)},
    "whole": (510, 0),  # all that the encoder has room for
}
TIMED = {  # the parts of benchmark.py, each with the runs whose saved agents it times
    "prediction": ["free-distilbert-s0"],  # first, for its peak memory
    "speed": [f"speed-{alpha}-s0" for alpha in SPEED_ALPHAS],
    **{name: [f"{name}-s0"] for name in map("-".join, product(DATASETS, EXTRACTORS, REWARDS))},
}
SYSTEMS = {  # the lecture's, each with its file in exercises/ and its dataset
    "summarise": ("a9_summarise.py", "headlines"),
    "answer": ("a10_answer.py", "squad"),
    "converse": ("a11_converse.py", "dialogues"),
}


def cell(dataset: str, extractor: str, **more: Any) -> dict[str, Any]:
    sizes = dict(train_size=TRAIN_SIZES[dataset][extractor], test_size=TEST_SIZE)
    if more.get("reward") == "r1":
        more["alpha"] = CELL_ALPHAS[dataset][extractor]
    if (dataset, extractor) in READER_EPOCHS:
        more.setdefault("reader_epochs", READER_EPOCHS[dataset, extractor])
    return dict(dataset=dataset, extractor=extractor, **sizes) | more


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
    """Cheap runs come first, and a setting's seeds follow one another, so that a stop leaves whole rows of tables."""
    settings: Plan = {}
    for extractor in EXTRACTORS:
        for dataset, reward in product(DATASETS, REWARDS):
            settings[f"{dataset}-{extractor}-{reward}"] = cell(dataset, extractor, reward=reward)
        if extractor in FREE_ALPHAS:
            settings[f"free-{extractor}"] = cell("imdb", extractor, alpha=FREE_ALPHAS[extractor], **FREE)
    for name, change in ABLATIONS.items():
        settings[f"ablation-toy-{name}"] = change
        settings[f"ablation-imdb-{name}"] = STUDIES["imdb"] | change
    for dataset, own in FINETUNED.items():
        common = dict(dataset=dataset, test_size=TEST_SIZE, finetune=True, finetune_size="all")
        settings[f"finetuned-{dataset}"] = common | own

    plan: Plan = {f"toy-s{seed}": dict(seed=seed) for seed in range(10)}
    plan |= {f"default-s{seed}": dict(dataset="agnews", extractor="distilbert", seed=seed) for seed in range(10, 15)}
    plan |= {f"{name}-s{seed}": settings[name] | dict(seed=seed) for name, seed in product(settings, SEEDS)}
    for dataset, alphas in ALPHAS.items():
        plan |= {f"alpha-{dataset}-{alpha}-s0": STUDIES[dataset] | dict(alpha=alpha) for alpha in alphas}
    return plan | {f"speed-{alpha}-s0": SPEED | dict(alpha=alpha) for alpha in SPEED_ALPHAS}

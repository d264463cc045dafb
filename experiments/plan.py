"""The runs behind docs/results.md: each has a name, and the settings that `skim.py` would take as flags."""

from itertools import product
from typing import Any

Plan = dict[str, dict[str, Any]]

SEEDS, ABLATION_SEEDS = (0, 1, 2), (0,)
DATASETS, EXTRACTORS, REWARDS = ("imdb", "agnews"), ("cnn", "distilbert", "roberta"), ("r1", "r2")
TRAIN_SIZES: dict[str, dict[str, int | str]] = {
    "imdb": {"cnn": "all", "distilbert": 10_000, "roberta": 2000},
    "agnews": {"cnn": "all", "distilbert": "all", "roberta": 6000},
}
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


def cell(dataset: str, extractor: str, **more: Any) -> dict[str, Any]:
    sizes = dict(train_size=TRAIN_SIZES[dataset][extractor], test_size=TEST_SIZE)
    if dataset == "imdb" and extractor != "cnn" and more.get("reward") == "r2":
        more["epochs"] = 2  # its episodes are long, and validation gains nothing from later epochs
    if dataset == "agnews" and more.get("reward") == "r1":
        more["alpha"] = 0.05  # the default is for a small subset, and this table allows only 1.5 chunks
    return dict(dataset=dataset, extractor=extractor, **sizes) | more


def quick() -> Plan:
    plan = {}
    for dataset, extractor, reward in product(DATASETS, EXTRACTORS, REWARDS):
        sizes = dict(train_size=5000 if extractor == "cnn" else 600, test_size=400, reader_epochs=8)
        sizes |= dict(epochs=2) if reward == "r2" else {}
        plan[f"{dataset}-{extractor}-{reward}-s0"] = cell(dataset, extractor, reward=reward, **sizes)
    return plan


def full() -> Plan:
    plan: Plan = {f"toy-s{seed}": dict(seed=seed) for seed in range(10)}
    plan |= {f"default-s{seed}": dict(dataset="agnews", extractor="distilbert", seed=seed) for seed in range(10, 15)}
    for seed in SEEDS:
        for dataset, extractor, reward in product(DATASETS, EXTRACTORS, REWARDS):
            plan[f"{dataset}-{extractor}-{reward}-s{seed}"] = cell(dataset, extractor, reward=reward, seed=seed)
        for extractor, alpha in ("cnn", 0.043), ("distilbert", 0.04):  # prices that keep validation under 5 chunks
            plan[f"free-{extractor}-s{seed}"] = cell("imdb", extractor, seed=seed, alpha=alpha, **FREE)
    for seed, (name, change) in product(ABLATION_SEEDS, ABLATIONS.items()):
        plan[f"ablation-toy-{name}-s{seed}"] = dict(seed=seed, **change)
        plan[f"ablation-imdb-{name}-s{seed}"] = STUDIES["imdb"] | dict(seed=seed, **change)
    for dataset, alphas in ALPHAS.items():
        for alpha in alphas:
            plan[f"alpha-{dataset}-{alpha}-s0"] = STUDIES[dataset] | dict(alpha=alpha)
    # These prices keep validation within the targets' 1.5 and 5 chunks.
    plan["finetuned-agnews-s0"] = cell("agnews", "distilbert", finetune=True, train_size=30_000, alpha=0.02)
    plan["finetuned-imdb-s0"] = cell("imdb", "roberta", finetune=True, train_size=3000, alpha=0.04, **FREE)
    return plan

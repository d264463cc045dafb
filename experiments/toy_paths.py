"""Sampled paths through toy texts, by an untrained agent and by a trained one, grouped by what the clue says.

PYTHONPATH=. python experiments/toy_paths.py RUN_FOLDER OUT.json
"""

import json
import sys
from pathlib import Path

import torch

import skim


def paths(agent: skim.Agent) -> dict[str, list[list[int]]]:
    examples, found = skim.to_examples(agent.eval(), skim.toy(300, seed=2)), {}
    for room in ("kitchen", "cellar", "attic"):
        texts = [example.tokens for example in examples if f"noise in the {room}" in example.text][:20]
        found[room] = [[c for c in path if c != skim.STOP] for path in skim.rollout(agent, texts).path.tolist()]
    return found


if __name__ == "__main__":
    torch.manual_seed(0)
    trained = skim.load(sys.argv[1])
    untrained = skim.build_agent([text for text, _ in skim.toy(100)], trained.labels, skim.Config())
    Path(sys.argv[2]).write_text(json.dumps({"before": paths(untrained), "after": paths(trained)}) + "\n", "utf-8")

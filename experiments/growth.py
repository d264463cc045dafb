"""Do time and memory grow faster than the job? Each job at a usual size and at ten times that. Run nothing else.

    python experiments/growth.py OUT.json

Each measurement has a process of its own, since a process's peak memory never falls.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from results import rounded

import skim
from skim_extras.helpers import descend, this_machine, write_json
from skim_extras.memory import peak_megabytes

Work = Callable[[], Any]


def tireless_agent(tokens: int) -> tuple[skim.Agent, list[str]]:
    """An agent that reads every chunk, the worst case, and a long text among 255 short ones."""
    agent = skim.build_agent(["word"], ["a", "b"], skim.Config(dataset="rows"))
    agent.stop_policy[-1].bias.data[0] = agent.next_policy[-1].bias.data[1] = 50
    return agent, ["word " * tokens, *["word " * 20] * 255]


def predict(tokens: int, folder: Path) -> Work:
    agent, texts = tireless_agent(tokens)
    return lambda: agent.predict(texts)


def reinforce(tokens: int, folder: Path) -> Work:
    agent, texts = tireless_agent(tokens)
    examples = skim.to_examples(agent, [(text, "a") for text in texts])
    optimizer = torch.optim.Adam([*agent.stop_policy.parameters(), *agent.next_policy.parameters()])

    def epoch() -> None:
        for batch, labels in skim.batches(examples, agent.config, skim.EPISODES):
            descend(optimizer, skim.agent_objective(agent.train(), batch, labels, 0.0)[0])

    return epoch


def new_keys(lines: int, folder: Path) -> Work:
    records = ({"text": f"text number {i}", "label": i % 2, f"key {i}": i} for i in range(lines))
    path = folder / "keys.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return lambda: skim.load_data(skim.Config(dataset=str(path)))


JOBS: dict[str, tuple[Callable[[int, Path], Work], int]] = {
    "predicting, by the tokens of one text": (predict, 4000),
    "an epoch of REINFORCE, by the tokens of one text": (reinforce, 4000),
    "reading JSON Lines with ever new keys, by its lines": (new_keys, 10_000),
}


def measure(job: str, size: int) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        work = JOBS[job][0](size, Path(folder))
        started = time.process_time()
        work()
    return dict(size=size, seconds=time.process_time() - started, megabytes=peak_megabytes() or math.nan)


def main(out: Path) -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        jobs = {job: list(pool.map(measure, [job] * 2, [size, 10 * size])) for job, (_, size) in JOBS.items()}
    write_json(out, rounded(this_machine() | dict(jobs=jobs)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

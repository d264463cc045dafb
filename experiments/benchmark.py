"""Does reading less save time? Speeds with no cache, in one run, at one precision. Run nothing else meanwhile.

    python experiments/benchmark.py runs/full [--only PART ...] [--texts N] [--out FILE]

It needs the saved agents of `./run_all.sh full`. Its parts are:
- speed: the two fine-tuned agents on IMDB and the rivals of rivals.py, with the memory that each takes;
- each R1 cell of the thesis's table 5.2, such as imdb-cnn-r1: an update and a prediction, against reading every chunk.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import plan
import rivals
import torch
from results import Results

import skim
from skim_extras.helpers import descend, this_machine, write_json
from skim_extras.memory import peak_megabytes

sys.path.append(str(Path(__file__).resolve().parent.parent / "exercises"))
import glance  # noqa: E402

ROUNDS = 5
SPEED_ROUNDS = 3  # each takes minutes
MEMORY_TEXTS = 32  # enough to fill the encoder's batches
Reader = Callable[[list[str]], Any]  # from raw texts to their answers


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(jobs: dict[str, Callable[[], Any]], rounds: int) -> list[dict[str, float]]:
    """Each round's seconds. The jobs take turns, so that a slow moment of the machine doesn't fall on one alone."""
    return [{name: seconds(work) for name, work in jobs.items()} for _ in range(rounds)]


def test_rows(agent: skim.Agent, count: int) -> skim.Rows:
    return skim.load_data(replace(agent.config, test_size=count))[0]["test"]


@cache
def agent_of(runs: Path, name: str) -> Any:
    return glance.load(runs / name) if name == plan.GLANCE else skim.load(runs / name)


def reader(runs: Path, name: str) -> Reader:
    """It loads only the models that it needs. The libraries are the same for all."""
    if name in (plan.SPEED, plan.GLANCE):
        return agent_of(runs, name).predict
    extractor = None if name == "TF-IDF" else agent_of(runs, plan.SPEED).extractor
    return partial(rivals.kept(runs, name).answers, extractor)


def profile(agent: Any, texts: list[str]) -> dict[str, float]:
    """The shares of an agent's time to predict that are spent in its three readers, and outside them."""
    parts = dict(tokeniser=(agent.extractor, "tokenize"), encoder=(agent.extractor.encoder, "forward"))
    parts |= dict(glance=(agent.bag, "chunk_scores")) if hasattr(agent, "bag") else {}
    inside = dict.fromkeys(parts, 0.0)

    def timed(part: str, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        started, value = time.perf_counter(), work(*arguments, **options)
        if agent.config.device != "cpu":
            torch.accelerator.synchronize()  # a GPU works on after the call has returned
        inside[part] += time.perf_counter() - started
        return value

    with ExitStack() as patches:
        for part, (owner, method) in parts.items():
            patches.enter_context(patch.object(owner, method, partial(timed, part, getattr(owner, method))))
        total = seconds(lambda: agent.predict(texts))
    return {part: taken / total for part, taken in inside.items()} | dict(outside=1 - sum(inside.values()) / total)


def print_peak(runs: str, name: str) -> None:
    reader(Path(runs), name)(json.load(sys.stdin))
    print(peak_megabytes() or math.nan)


def peak_alone(runs: Path, name: str, texts: list[str]) -> float:
    """In megabytes, of a new process that loads this reader and answers."""
    program = [sys.executable, "-c", "import sys, benchmark; benchmark.print_peak(*sys.argv[1:])", str(runs), name]
    paths = dict(PYTHONPATH=os.pathsep.join(sys.path))
    done = subprocess.run(program, input=json.dumps(texts), stdout=subprocess.PIPE, text=True, env=os.environ | paths)
    done.check_returncode()
    return float(done.stdout)


def tested(runs: Path) -> dict[str, dict[str, float]]:
    """Each reader's accuracy and tokens. They are kept with its time, so that a later run's can't be shown with it."""
    results = Results(runs / "results").files
    plain = results[plan.SPEED]
    agents = {plan.GLANCE: results[plan.GLANCE]["agent"], plan.SPEED: plain["agent"] | {"tokens": plain["tokens"]}}
    readers = agents | results["rivals"]
    return {name: dict(accuracy=found["accuracy"], tokens=found["tokens"]) for name, found in readers.items()}


def against_rivals(runs: Path, count: int) -> dict[str, Any]:
    """For each reader, the seconds that a text took in each round, from the raw text on, and its memory."""
    agents = [plan.GLANCE, plan.SPEED]
    figures = tested(runs)
    names = list(figures)
    texts = [text for text, _ in test_rows(agent_of(runs, plan.SPEED), count)]
    times = in_turns({name: partial(reader(runs, name), texts) for name in names}, SPEED_ROUNDS)
    return dict(
        tested=figures,
        seconds={name: [one_round[name] / len(texts) for one_round in times] for name in names},
        profiles={name: profile(agent_of(runs, name), texts) for name in agents},
        megabytes={name: peak_alone(runs, name, texts[:MEMORY_TEXTS]) for name in names},
        precision=agent_of(runs, plan.SPEED).config.precision,
        device=agent_of(runs, plan.SPEED).config.device,
        memory_texts=len(texts[:MEMORY_TEXTS]),
    )


def against_every_chunk(folder: Path, count: int) -> dict[str, Any]:
    """The agent's time as a share of the time to read every chunk, for training and for predicting."""
    agent = skim.load(folder)
    rows, learner = test_rows(agent, count), skim.twin(agent)
    examples = skim.to_examples(agent, rows)
    optimizer = torch.optim.Adam(learner.parameters(), lr=0, fused=True)  # so that every round is the same agent
    policies = [*learner.stop_policy.parameters(), *learner.next_policy.parameters()]  # all that stage 2 trains
    policies_optimizer = torch.optim.Adam(policies, lr=0, fused=True)

    def wholes(texts: list[torch.Tensor]) -> list[list[int]]:
        return [skim.whole_path(text, agent.config) for text in texts]

    def train_agent() -> None:
        learner.train().extractor.eval()  # as in stage 2, where it has no dropout
        for texts, labels in skim.batches(examples, agent.config, skim.EPISODES):
            descend(policies_optimizer, skim.agent_objective(learner, texts, labels, 1.0)[0])

    def train_whole() -> None:
        for texts, labels in skim.batches(examples, agent.config):
            episodes = skim.follow(learner.train(), texts, wholes(texts))
            descend(optimizer, episodes.cross_entropy(labels)[episodes.last].mean())

    def predict_whole() -> None:
        tokenised = skim.to_examples(agent, rows)
        skim.evaluate(agent, tokenised, wholes([example.tokens for example in tokenised]))

    jobs: dict[str, Callable[[], Any]] = {"train": train_agent, "train_whole": train_whole}
    jobs |= {"predict": lambda: agent.predict(text for text, _ in rows), "predict_whole": predict_whole}
    times = in_turns(jobs, ROUNDS)
    ratios = {task: [taken[task] / taken[f"{task}_whole"] for taken in times] for task in ("train", "predict")}
    return {"texts": count, "rounds": ratios} | {task: median(ratios[task]) for task in ratios}


def measure(part: str, runs: Path, count: int) -> dict[str, Any]:
    if part == "speed":
        return against_rivals(runs, count)
    folder = runs / plan.TIMED[part][0]
    dataset, extractor, _ = part.split("-")
    return against_every_chunk(folder, 512 if extractor == "cnn" else 32 if dataset == "imdb" else 64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="the folder that holds the saved runs")
    parser.add_argument("--only", nargs="+", choices=plan.TIMED, default=plan.TIMED, metavar="PART", help="just these")
    parser.add_argument("--texts", type=int, default=160, help="texts for the part speed (default: 160)")
    parser.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    args = parser.parse_args()
    result: dict[str, Any] = this_machine() | {"texts": args.texts}
    result |= {part: measure(part, args.runs, args.texts) for part in plan.TIMED if part in args.only}
    print(json.dumps(result, indent=1))
    if args.out:
        write_json(args.out, result)


if __name__ == "__main__":
    try:
        main()
    except skim.SkimError as error:
        print(f"skim: {error}", file=sys.stderr)
        sys.exit(2)

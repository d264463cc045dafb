"""Does reading less save time? Speeds with no cache, in one run, at one precision. Run nothing else meanwhile.

    PYTHONPATH=. python experiments/benchmark.py runs/full [--texts N] [--out FILE]

It needs the two fine-tuned agents of `./run_all.sh full`, and times them beside what one might do instead: read every
chunk, ask TF-IDF, or make a cascade, which asks TF-IDF and reads every chunk of the texts that it is least sure of.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import plan
import tfidf

import skim
from skim_extras.encoders.cache import keep_on_disk
from skim_extras.helpers import this_machine, write_json
from skim_extras.terminal import as_a_command

sys.path.append(str(Path(__file__).resolve().parent.parent / "exercises"))
import glance  # noqa: E402

ROUNDS = 3
CASCADES = (0.1, 0.25)  # the shares of the validation texts that TF-IDF would pass on
Reader = Callable[[list[str]], list[str]]  # from raw texts to their labels


def skimming(agent: skim.Agent, texts: list[str]) -> list[str]:
    return [line["label"] for line in agent.predict(texts)]


def every_chunk(agent: skim.Agent, texts: list[str]) -> list[str]:
    examples = skim.to_examples(agent, [(text, agent.labels[0]) for text in texts])  # no answer depends on the label
    paths = [skim.whole_path(example.tokens, agent.config) for example in examples]
    return [agent.labels[outcome.guesses[-1]] for outcome in skim.evaluate(agent, examples, paths)]


def margins(scores: Any) -> Any:
    """How far an SVM's best label is ahead. With two labels it gives one signed score."""
    return np.abs(scores) if scores.ndim == 1 else np.diff(np.sort(scores)[:, -2:])[:, 0]


def cascade(words: Any, threshold: float, agent: skim.Agent, texts: list[str]) -> list[str]:
    features = words[0].transform(map(skim.tidy, texts))
    answers = words[1].predict(features).tolist()
    unsure = np.flatnonzero(margins(words[1].decision_function(features)) < threshold)
    for i, answer in zip(unsure, every_chunk(agent, [texts[i] for i in unsure])):
        answers[i] = answer
    return answers


def readers_of(agent: skim.Agent, glancer: skim.Agent, validation: skim.Rows) -> dict[str, Reader]:
    every_row = skim.Config(dataset=agent.config.dataset, train_size="all")
    words = tfidf.train(skim.load_data(every_row)[0])  # as the glance's bag does, since these cost no encoding
    sureness = margins(words.decision_function(tfidf.columns(validation)[0]))
    readers: dict[str, Reader] = {
        "the agent with the glance": partial(skimming, glancer),
        "the agent": partial(skimming, agent),
        "every chunk": partial(every_chunk, agent),
    }
    for share in CASCADES:
        readers[f"cascade {share:.0%}"] = partial(cascade, words, np.quantile(sureness, share), agent)
    return readers | {"TF-IDF": partial(cascade, words, 0, agent)}


def measure(runs: Path, count: int) -> skim.Figures:
    """Each reader's accuracy on all the test texts, and its seconds for a text in each round on the first `count`."""
    agent: Any = skim.load(runs / plan.SPEED)
    glancer = glance.load(runs / plan.GLANCE)
    splits, _, _ = skim.load_data(agent.config)
    readers = readers_of(agent, glancer, splits["validation"])
    texts = [text for text, _ in splits["test"]]
    labels = np.array([label for _, label in splits["test"]])

    for extractor in agent.extractor, glancer.extractor:  # their runs have encoded these texts already
        keep_on_disk(extractor)
    accuracies = {name: fmean(labels == reader(texts)) for name, reader in readers.items()}

    agent.extractor.cache = glancer.extractor.cache = None
    timed = texts[:count]
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(ROUNDS):  # the readers take turns, so that a slow moment of the machine doesn't fall on one alone
        for name, reader in readers.items():
            started = time.perf_counter()
            reader(timed)
            seconds[name].append((time.perf_counter() - started) / len(timed))
    sizes = dict(tested=len(texts), timed=len(timed), precision=agent.config.precision)
    return this_machine() | sizes | dict(accuracies=accuracies, seconds=seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="the folder that holds the saved runs")
    parser.add_argument("--texts", type=int, default=160, help="texts to time (default: 160)")
    parser.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    args = parser.parse_args()
    with as_a_command():
        result = measure(args.runs, args.texts)
        print(json.dumps(result, indent=1))
        if args.out:
            write_json(args.out, result)

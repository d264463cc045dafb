"""A saved agent at work: its answers for new texts, and its figures on a test file."""

import json
from collections.abc import Iterable, Iterator

import skim
from skim import Agent, Figures, require

from .. import reading
from ..building import to_examples
from ..settings import Config, flag_of
from ..studies.outcomes import Outcome, evaluate, score
from ..studies.report import majority, show_cautions
from ..terminal import show
from .chunks import words_by_chunk
from .loading import load

FOR_LOADING = ("load", "device", "precision", "extractor", "max_tokens")
FOR_PREDICTING = ("predict", "explain", "text_column", "encoding")
FOR_TESTING = ("test_file", "text_column", "label_column", "encoding")
BATCH = 256  # texts that are answered together


def use_saved_run(flags: Figures) -> None:
    """The command line with --load. `flags` are those that were given."""
    config = Config(**flags)
    has_a_use = config.load and (config.predict or config.test_file)
    require(has_a_use, "--load and --predict go together, or --load and --test-file")
    use, own = ("--predict", FOR_PREDICTING) if config.predict else ("--test-file", FOR_TESTING)
    for name in flags:  # one that would change nothing is probably a mistake
        require(name in FOR_LOADING + own, f"{flag_of(name)} doesn't apply to --load with {use}")
    agent = load(config.load, config.device, config.precision, flags.get("extractor"))
    if config.max_tokens:
        agent.config.max_tokens = config.max_tokens
    if config.predict:
        print_predictions(agent, config)
    else:
        print_figures(agent, config)


def print_predictions(agent: Agent, config: Config) -> None:
    for texts in reading.texts_to_predict(config, agent.record["columns"]):
        for line in predictions(agent, texts, config.explain):
            print(json.dumps(line), flush=True)


def print_figures(agent: Agent, config: Config) -> None:
    trained_on = set(agent.record["trained_on"].tolist())
    rows, left_out = reading.rows_to_test(config, agent.labels, agent.record["columns"], trained_on)
    examples = to_examples(agent, rows)
    figures = score(evaluate(agent, examples), examples, agent.labels)
    show("Run", f"{config.load} on {len(rows):,} texts of {config.test_file}")
    skim.show_figures(figures)
    show_cautions(figures, majority(examples), left_out)


def predictions(agent: Agent, texts: Iterable[str], explain: bool) -> Iterator[Figures]:
    """A line for each text. A text that is too long is refused before the first."""
    given = reading.texts_of(texts)
    any_label = agent.labels[0]  # no answer depends on it
    examples = to_examples(agent, [(text or "", any_label) for text in given])
    for start in range(0, len(given), BATCH):
        batch = examples[start : start + BATCH]
        for text, example, outcome in zip(given[start : start + BATCH], batch, evaluate(agent, batch)):
            is_empty = not (text and text.strip())  # it keeps its line, and has no answer
            line = {"text": text} | (no_answer() if is_empty else answer(outcome, agent.labels))
            if explain:
                line["steps"] = [] if is_empty else steps(outcome, agent.labels, words_by_chunk(agent, example.text))
            yield line


def no_answer() -> Figures:
    return {"label": None, "confidence": None, "chunks": [], "flops": 0}


def answer(outcome: Outcome, labels: list[str]) -> Figures:
    return {
        "label": labels[outcome.guesses[-1]],
        "confidence": round(outcome.confidences[-1], 4),
        "chunks": outcome.path,
        "flops": outcome.flops,
    }


def steps(outcome: Outcome, labels: list[str], words: list[str]) -> list[Figures]:
    return [
        {
            "chunk": chunk,
            "words": words[chunk],
            "label": labels[outcome.guesses[t]],
            "confidence": round(outcome.confidences[t], 4),
            "stop": round(outcome.stops[t], 4),
        }
        for t, chunk in enumerate(outcome.path)
    ]

"""A saved agent at work: its answers for new texts, and its figures on a test file."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator

import skim
from skim import Agent, Example, Figures, require

from .. import reading
from ..building import to_examples
from ..settings import Config, flag_of
from ..studies.outcomes import Outcome, evaluate, score
from ..studies.report import majority, show_cautions
from ..terminal import say, show
from ..words import digest
from .chunks import lit, words_by_chunk
from .loading import load

FOR_LOADING = ("load", "device", "precision", "extractor", "max_tokens")
USES = {  # of a saved run, each with its further flags
    "predict": ("explain", "text_column", "encoding"),
    "watch": (),
    "test_file": ("text_column", "label_column", "encoding"),
}
BATCH = 256  # texts that are answered together


def use_saved_run(flags: Figures) -> None:
    """The command line with --load. `flags` are those that were given."""
    config = Config(**flags)
    use = next((name for name in USES if name in flags), "")
    require(config.load and use, "--load goes together with --predict, --watch or --test-file")
    for name in flags:  # one that would change nothing is probably a mistake
        require(name in (*FOR_LOADING, use, *USES[use]), f"{flag_of(name)} doesn't apply to --load with {flag_of(use)}")
    if use == "predict" and config.predict != "-":
        hint = "--predict takes a file. To see a sentence read, give it to --watch"
        require(os.path.exists(os.path.expanduser(config.predict)), f"can't read {config.predict}: {hint}")
    agent = load(config.load, config.device, config.precision, flags.get("extractor"))
    if config.max_tokens:
        agent.config.max_tokens = config.max_tokens
    if use == "predict":
        print_predictions(agent, config)
    elif use == "watch":
        watch(agent, config.watch)
    else:
        print_figures(agent, config)


def print_predictions(agent: Agent, config: Config) -> None:
    labels: Counter[str | None] = Counter()
    for texts in reading.texts_to_predict(config, agent.record["columns"]):
        for line in predictions(agent, texts, config.explain):
            print(json.dumps(line), flush=True)
            labels[line["label"]] += 1
    if labels[None]:
        say(f"{labels[None]:,} of {labels.total():,} texts have no word that the agent knows, and get a null label")


def watch(agent: Agent, text: str) -> None:
    """Prints each step of the reading, and then the text with the chunks read lit."""
    [line] = predictions(agent, [text], explain=True)
    require(line["steps"], "this text has no word that the agent knows, so it has no answer")
    for number, step in enumerate(line["steps"], 1):
        show(f"Step {number}", f"chunk {step['chunk']}: {step['words']}")
        show("", f"-> {step['label']}, {step['confidence']:.0%} sure")
    print(f"\n{lit(agent, skim.tidy(text), line['chunks'])}\n")
    show("Answer", f"{line['label']}, {line['confidence']:.0%} sure")


def print_figures(agent: Agent, config: Config) -> None:
    trained_on = set(agent.record["trained_on"].tolist())
    digest_of = skim.key_of if "tokeniser" in agent.record else digest  # formats 1 to 4 took no heed of signs
    rows, left_out = reading.rows_to_test(config, agent.labels, agent.record["columns"], trained_on, digest_of)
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
            is_empty = not has_known_word(agent, example)  # it keeps its line, and has no answer
            line = {"text": text} | (no_answer() if is_empty else answer(outcome, agent.labels))
            if explain:
                line["steps"] = [] if is_empty else steps(outcome, agent.labels, words_by_chunk(agent, example.text))
            yield line


def has_known_word(agent: Agent, example: Example) -> bool:
    """Without one, any answer would be a guess that looks like a finding."""
    extractor = agent.extractor
    unknown = None  # the token for any other word, if the extractor is known to have one
    if skim.is_encoder(extractor):
        unknown = extractor.tokenizer.unk_token_id
    elif "WordCNN" in [kind.__name__ for kind in type(extractor).__mro__]:  # isinstance would fail after a reload
        unknown = 0
    return any(token != unknown for token in example.tokens.tolist())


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

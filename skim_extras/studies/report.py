"""skim's short report, and after it the rules, the labels, any warnings, and two texts as they were read."""

import sys
import textwrap
from collections import Counter

import skim
from skim import Agent, Example, Figures

from ..saved.chunks import words_by_chunk
from ..terminal import printable, show
from .outcomes import Outcome, evaluate
from .rules import RULES

LOW_RECALL = 0.2
SHORT = 700  # characters of a text that fits a trace


def report(result: Figures, agent: Agent, examples: list[Example]) -> None:
    settings = result["config"] | result["custom"]
    training = settings.get("objective", settings["reward"])
    used = [f"{size:,} of {result['available'][split]:,} {split}" for split, size in result["sizes"].items()]
    show("Run", f"{settings['dataset']}, {settings['extractor']}, {training}, seed {settings['seed']}")
    show("Texts", ", ".join(used))
    skim.report(result)
    print()
    for name, accuracy in result["baselines"].items():
        show(name, f"{accuracy:.1%} at the agent's FLOPs: {RULES[name]}")
    returns = "{agent:.3f} for the agent, and {confidence:.3f} for confidence".format(**result["returns"])
    show("Return", f"{returns} at its best threshold on validation")
    show("No text", f"{result['majority']:.1%}, the share of the commonest label")
    counts = [f"{label} ({count:,})" for label, count in result["label_counts"].items()]
    show("Labels", ", ".join(counts), lines=3)
    show_cautions(result["agent"], result["majority"], result["left_out"])
    for example, outcome in two_to_trace(agent, examples):
        trace(agent, example, outcome)
    sys.stdout.flush()


def majority(examples: list[Example]) -> float:
    """The share of the commonest label."""
    counts = Counter(example.label for example in examples)
    return max(counts.values()) / len(examples)


def show_cautions(figures: Figures, commonest: float, left_out: int) -> None:
    if left_out:
        show("Left out", f"{left_out:,} test texts that are also in training")
    if figures["accuracy"] - figures["standard_error"] <= commonest:
        show("Warning", "The agent is no better than always naming the commonest label")
    missed = [f"{label} ({recall:.0%})" for label, recall in figures["recalls"].items() if recall <= LOW_RECALL]
    if missed:
        show("Warning", "It never or hardly ever finds these labels (recall): " + ", ".join(missed), lines=20)


def two_to_trace(agent: Agent, examples: list[Example]) -> list[tuple[Example, Outcome]]:
    """If possible short texts that were answered right: one at once, and one where reading on changed the answer."""
    short = sorted(examples, key=lambda example: max(len(example.text), SHORT))[:256]
    outcomes = evaluate(agent, short)
    right_first = sorted(range(len(short)), key=lambda i: outcomes[i].guesses[-1] != short[i].label)
    at_once = [i for i in right_first if len(outcomes[i].path) == 1]
    changed = [i for i in right_first if outcomes[i].guesses[0] != outcomes[i].guesses[-1]]
    candidates = list(dict.fromkeys(at_once[:1] + changed[:1] + right_first))
    return [(short[i], outcomes[i]) for i in candidates[:2]]


def trace(agent: Agent, example: Example, outcome: Outcome) -> None:
    """Prints the text with the chunks read in bold or, if this is no terminal, in [[double brackets]]."""
    said = [f"{agent.labels[guess]} ({sure:.0%})" for guess, sure in zip(outcome.guesses, outcome.confidences)]
    thoughts = said[0] if len(said) == 1 else f"{said[0]}, then {said[-1]}"
    print()
    show("Read chunks", f"{outcome.path} and said {thoughts}. The label is {agent.labels[example.label]}.")
    on, off = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("[[", "]]")
    pieces = [printable(piece) for piece in words_by_chunk(agent, example.text)]
    for chunk in set(outcome.path):
        pieces[chunk] = on + pieces[chunk] + off
    print(textwrap.fill(" ".join(pieces), 100, max_lines=8) + off * sys.stdout.isatty())

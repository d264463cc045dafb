"""skim's short report, and after it the rules, the labels, any warnings, and a text as it was read."""

import shlex
import sys
from collections import Counter

import skim
from skim import Agent, Example, Figures

from ..saved.chunks import lit
from ..terminal import printable, program, show
from .outcomes import Outcome, evaluate
from .rules import RULES
from .thesis import show_thesis

LOW_RECALL = 0.2
SHORT = 700  # characters of a text that fits a trace


def report(result: Figures, agent: Agent, examples: list[Example]) -> None:
    settings = result["config"] | result["custom"]
    training = settings.get("objective", settings["reward"])
    used = [f"{size:,} of {result['available'][split]:,} {split}" for split, size in result["sizes"].items()]
    show("Run", f"{settings['dataset']}, {settings['extractor']}, {training}, seed {settings['seed']}")
    show("Texts", ", ".join(used))
    show("Before RL", "{accuracy:.1%} at {chunks:.2f} chunks, in sampled episodes".format(**result["untrained"]))
    skim.report(result)
    print()
    for name, accuracy in result["baselines"].items():
        if name != "replay" or accuracy != result["agent"]["accuracy"]:
            show(name, f"{accuracy:.1%} at the agent's FLOPs: {RULES[name]}")
    returns = "{agent:.3f} for the agent, and {confidence:.3f} for confidence".format(**result["returns"])
    show("Return", f"{returns} at its best threshold on validation")
    show("No text", f"{result['majority']:.1%}, the share of the commonest label")
    counts = [f"{label} ({count:,})" for label, count in result["label_counts"].items()]
    show("Labels", ", ".join(counts), lines=3)
    show_cautions(result["agent"], result["majority"], result["left_out"])
    show_thesis(result)
    trace(agent, examples)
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


def trace(agent: Agent, examples: list[Example]) -> None:
    """Prints a text as it was read: if possible a short one, where reading on put a wrong guess right."""
    short = sorted(examples, key=lambda example: max(len(example.text), SHORT))[:256]

    def interest(pair: tuple[Example, Outcome]) -> tuple[bool, bool]:
        example, outcome = pair
        return outcome.guesses[-1] == example.label, outcome.guesses[0] != example.label

    example, outcome = max(zip(short, evaluate(agent, short)), key=interest)
    said = [f"{agent.labels[guess]} ({sure:.0%})" for guess, sure in zip(outcome.guesses, outcome.confidences)]
    thoughts = said[0] if len(said) == 1 else f"{said[0]}, then {said[-1]}"
    print()
    show("One text", f"It said {thoughts}. The label is {agent.labels[example.label]}.")
    print(lit(agent, example.text, outcome.path, lines=8))


def show_next(result: Figures) -> None:
    folder = printable(result["config"]["out"])
    print(f"\nSaved in {folder}")
    if result["custom"].keys() <= {"objective"}:  # a run with parts of one's own loads only from Python
        print(f'Next, try: {program()} --load {shlex.quote(folder)} --watch "a text of your own"')

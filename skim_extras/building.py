"""An agent from a user's parts, and examples from a user's texts."""

from collections.abc import Iterable
from typing import Any

from torch import nn

import skim
from skim import Agent, Environment, Example, Rows, require

from .encoders.pretrained import Pretrained
from .settings import Config
from .terminal import say
from .words import CNN

MAX_TOKENS = 100_000  # in a text that is read whole
LONGEST_TOKEN = 50  # characters. No real one is so long.


def build_agent(
    texts: Iterable[str],
    labels: list[str],
    config: Config,
    extractor: Any = None,
    memory: nn.Module | None = None,
    environment: type[Environment] | None = None,
) -> Agent:
    """An untrained agent, with any parts of your own. The CNN gets its vocabulary from `texts`."""
    config = config.resolved()
    with skim.seeded(config):
        if extractor is None and config.extractor == "cnn":
            extractor = skim.new_extractor(texts, config, CNN)
        elif extractor is None:
            extractor = Pretrained(config)
        return skim.Agent(extractor, memory, labels, config, environment)


def custom_parts(agent: Agent) -> dict[str, str]:
    """The class of each part that the settings wouldn't build. Classes go by name, which outlives a reload."""
    extractor: type = CNN if agent.config.extractor == "cnn" else Pretrained
    if type(agent.extractor) is skim.WordCNN:  # from train_and_test. It loads as a CNN, which knows more scripts.
        extractor = skim.WordCNN
    usual = {"extractor": extractor, "memory": skim.Memory, "environment": skim.Environment}
    actual = {"extractor": type(agent.extractor), "memory": type(agent.memory), "environment": agent.environment}
    return {part: name_of(kind) for part, kind in actual.items() if repr(kind) != repr(usual[part])}


def name_of(function: object) -> str:
    return getattr(function, "__name__", "of your own")


def to_examples(agent: Agent, rows: Rows) -> list[Example]:
    """Tokenises each row's text, and numbers its label. A text is cut at --max-tokens, or refused if it is too long."""
    limit = agent.config.max_tokens or MAX_TOKENS
    longest = LONGEST_TOKEN * limit  # only a text's start is needed
    starts = [(text if len(text) <= longest else skim.tidy(text)[: longest + 1], label) for text, label in rows]
    examples = skim.tokenised(agent, starts, limit + 1)
    too_long = [i for i, one in enumerate(examples) if len(one.tokens) > limit or len(starts[i][0]) > longest]
    for i in too_long:
        remedy = "split it, or cut it with --max-tokens"
        require(agent.config.max_tokens, f"{examples[i].text[:40]!r}... has over {limit:,} tokens: {remedy}")
        examples[i] = examples[i]._replace(tokens=examples[i].tokens[:limit])
    if too_long:
        say(f"{len(too_long):,} of {len(examples):,} texts are cut at --max-tokens {limit}")
    return examples

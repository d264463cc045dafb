"""From a text's chunks back to its words."""

import itertools
import sys
import textwrap

from skim import Agent

from ..building import MAX_TOKENS
from ..terminal import printable


def words_by_chunk(agent: Agent, text: str) -> list[str]:
    _, starts = agent.extractor.tokenize(text)
    limit = agent.config.max_tokens or MAX_TOKENS
    end = starts[limit] if len(starts) > limit else len(text)
    size = agent.config.chunk_size
    cuts = [0, *starts[size:limit:size], end]
    return [text[start:stop].strip() for start, stop in itertools.pairwise(cuts)]


def lit(agent: Agent, text: str, path: list[int], lines: int | None = None) -> str:
    """The text with the chunks read numbered, and in bold or, if this is no terminal, in [[double brackets]]."""
    on, off = ("\033[1m", "\033[0m") if sys.stdout.isatty() else ("[[", "]]")
    pieces = [printable(piece) for piece in words_by_chunk(agent, text)]
    for chunk in set(path):
        steps = ",".join(str(step) for step, read in enumerate(path, 1) if read == chunk)
        pieces[chunk] = f"{on}({steps}) {pieces[chunk]}{off}"
    return textwrap.fill(" ".join(pieces), 100, max_lines=lines) + off * sys.stdout.isatty()

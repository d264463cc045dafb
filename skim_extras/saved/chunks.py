"""From a text's chunks back to its words."""

import itertools

from skim import Agent

from ..building import MAX_TOKENS


def words_by_chunk(agent: Agent, text: str) -> list[str]:
    _, starts = agent.extractor.tokenize(text)
    limit = agent.config.max_tokens or MAX_TOKENS
    end = starts[limit] if len(starts) > limit else len(text)
    size = agent.config.chunk_size
    cuts = [0, *starts[size:limit:size], end]
    return [text[start:stop].strip() for start, stop in itertools.pairwise(cuts)]

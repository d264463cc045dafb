"""One vector for each word of a text, from a frozen encoder. Assignments 9 and 10 build on those."""

from collections.abc import Sequence

import torch
from torch import Tensor

from support import systems
from support.hub import Loaded

Places = list[tuple[int, int]]  # of a string's words, as the ends of slices


@torch.no_grad()  # the encoder is frozen
def word_vectors(encoder: Loaded, strings: Sequence[str], places: Sequence[Places]) -> list[Tensor]:
    """(words, width) for each string. A word's vector is the mean of its tokens', and 0 past the encoder's reach."""
    tokenizer, model = encoder
    counts = [len(words) for words in places]
    # One block for all, filled from the longest text down. Many small ones leave the memory full of holes.
    block = torch.zeros(sum(counts), model.config.hidden_size, dtype=model.dtype)
    vectors = list(block.split(counts))
    options = dict(truncation=True, max_length=getattr(model.config, "max_position_embeddings", None))
    sizes = {i: len(tokenizer(string, **options).input_ids) for i, string in enumerate(strings) if counts[i]}
    for part in systems.in_parts("encoding", sorted(sizes, key=sizes.__getitem__, reverse=True), 16):
        some = [strings[i] for i in part]
        tokens = tokenizer(some, padding=True, pad_to_multiple_of=4, return_tensors="pt", **options)
        outputs = model(**tokens).last_hidden_state.float()
        for i, found, output in zip(part, tokens.encodings, outputs):
            starts, ends = torch.tensor(found.offsets).T  # (tokens,) each
            lefts, rights = torch.tensor(places[i]).split(1, 1)  # (words, 1) each
            belongs = (starts < rights) & (ends > lefts)  # (words, tokens)
            shares = belongs / belongs.sum(1, keepdim=True).clamp(min=1)
            vectors[i].copy_(shares @ output)
    return vectors

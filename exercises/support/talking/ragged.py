"""Attention over texts of unlike lengths. The rest of a block gets only the real tokens, so padding costs it nothing.

Shapes: B texts; L tokens so far; T new places, of which n in all hold a real token; W the width.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def spread(packed: Tensor, real: Tensor) -> Tensor:
    """(B, T, ...) from (n, ...), with zeros wherever `real` (B, T) is false."""
    table = packed.new_zeros(*real.shape, *packed.shape[1:])
    table[real] = packed
    return table


class RaggedPast:
    """Serves a `gpt.Block` as its `Past`. Call `expect` before the block runs."""

    def __init__(self, pairs: Tensor, real: Tensor) -> None:
        self.pairs = pairs  # (B, L, 2W) keys and values
        self.real = real  # (B, L)

    @classmethod
    def empty(cls, texts: int, width: int) -> "RaggedPast":
        return cls(torch.zeros(texts, 0, 2 * width), torch.zeros(texts, 0, dtype=torch.bool))

    def expect(self, new: Tensor) -> "RaggedPast":
        """`new` (B, T) says where the next n tokens stand."""
        self.new = new
        return self

    def attend(self, parts: Tensor, heads: int) -> Tensor:
        """(n, W) What each new token hears, from their queries, keys and values (n, 3W)."""
        width = parts.shape[1] // 3
        queries, pairs = spread(parts, self.new).split([width, 2 * width], 2)
        earlier = self.real.shape[1]
        self.pairs = torch.cat([self.pairs.to(pairs.dtype), pairs], 1)
        self.real = torch.cat([self.real, self.new], 1)
        not_later = torch.ones(queries.shape[1], self.real.shape[1], dtype=torch.bool).tril(earlier)
        audible = not_later & self.real[:, None]  # (B, T, L + T)
        queries, keys, values = (
            part.float().unflatten(2, (heads, -1)).transpose(1, 2) for part in (queries, *self.pairs.chunk(2, 2))
        )
        with torch.autocast("cpu", enabled=False):  # on texts this short, attention is slower in bfloat16
            heard = F.scaled_dot_product_attention(queries, keys, values, attn_mask=audible[:, None])
        return heard.transpose(1, 2)[self.new].flatten(1)

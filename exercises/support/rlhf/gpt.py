"""The policy: GPT-2's network, of which only the top block learns.

The blocks below it are the same in the policy and in the reference. So they run once, while a text is being written,
and their `states` are kept. After that, the logits of either model cost one block.

Shapes: B texts of L tokens, of which the last T are the continuation; V tokens in the vocabulary; W the width.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import skim

PAD = 0  # fills a row after its END. It is never written.
END = 1  # the token with which the model ends its text


class Shape(NamedTuple):
    tokens: int  # V
    longest: int  # L
    width: int  # W
    heads: int
    blocks: int


class Written(NamedTuple):
    """B texts. Each is a prompt, then a continuation, and then PAD if the continuation came to its END early."""

    tokens: Tensor  # (B, L)
    states: Tensor  # (B, L, W) from the frozen blocks. `model(states)` gives any copy's logits.
    log_probs: Tensor  # (B, T) of each token of the continuation, when it was sampled; 0 at PAD


class Past:
    """One block's keys and values so far, so that a new token needn't read the earlier ones again."""

    def __init__(self) -> None:
        self.pairs: Tensor | None = None  # (2, B, heads, tokens so far, W / heads)

    def attend(self, parts: Tensor, heads: int) -> Tensor:
        """(B, tokens, W) What each new token hears, from their queries, keys and values (B, tokens, 3W)."""
        parts = parts.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)  # (3, B, heads, tokens, W / heads)
        queries, pairs = parts[0], parts[1:]
        self.pairs = pairs if self.pairs is None else torch.cat([self.pairs, pairs], 3)
        keys, values = self.pairs
        heard = F.scaled_dot_product_attention(queries, keys, values, is_causal=queries.shape[2] > 1)
        return heard.transpose(1, 2).flatten(2)

    def repeat(self, group: int) -> None:
        assert self.pairs is not None
        self.pairs = self.pairs.repeat_interleave(group, 1)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.in_bfloat16 = False  # for its matrix products. The states that it passes on are float32 either way.
        self.before_attention = nn.LayerNorm(shape.width)
        self.attend = nn.Linear(shape.width, 3 * shape.width)
        self.mix = nn.Linear(shape.width, shape.width)
        self.before_mlp = nn.LayerNorm(shape.width)
        self.widen = nn.Linear(shape.width, 4 * shape.width)
        self.narrow = nn.Linear(4 * shape.width, shape.width)

    def forward(self, states: Tensor, past: Past) -> Tensor:
        """`states` are those of a text from its start, or of the one token that follows `past`."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.in_bfloat16):
            states = states + self.mix(past.attend(self.parts(states), self.heads))
            inner = F.gelu(self.widen(self.before_mlp(states)), approximate="tanh")
            return states + self.narrow(inner)

    def parts(self, states: Tensor) -> Tensor:
        """Each token's query, key and value, side by side."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.in_bfloat16):
            return self.attend(self.before_attention(states))


class GPT(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.tokens, shape.width)  # it also turns the last state into logits
        self.places = nn.Embedding(shape.longest, shape.width)
        self.lower = nn.ModuleList(Block(shape) for _ in range(shape.blocks - 1))
        self.top = Block(shape)
        self.norm = nn.LayerNorm(shape.width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        nn.init.normal_(self.places.weight, std=0.1)

    def only_the_top_learns(self) -> "GPT":
        self.requires_grad_(False)
        self.top.requires_grad_()
        return self

    def use_bfloat16(self) -> None:
        """Twice as fast, on a processor that has it. The logits, and the weights that learn, need float32's digits."""
        for block in self.modules():
            if isinstance(block, Block):
                block.in_bfloat16 = True
        for layer in self.lower.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()

    def read(self, tokens: Tensor, first: int = 0, pasts: list[Past] | None = None) -> Tensor:
        """(B, L, W) The states below the top block. With `pasts`, the tokens stand at the places from `first` on."""
        states = self.embedding(tokens) + self.places.weight[first : first + tokens.shape[1]]
        for block, past in zip(self.lower, pasts or [Past() for _ in self.lower]):
            states = block(states, past)
        return states

    def forward(self, states: Tensor, past: Past | None = None) -> Tensor:
        """(B, L, V) The logits at each place are for the token that comes after it."""
        final = self.norm(self.top(states, past or Past()))
        never_pad = final.new_zeros(self.shape.tokens)
        never_pad[PAD] = skim.NEVER
        return F.linear(final, self.embedding.weight, never_pad)

    @torch.no_grad()  # a sampled token has no gradient, and the loss takes its log π afresh
    def write(self, prompts: Tensor, group: int = 1) -> Written:
        """Samples `group` continuations of each prompt, as neighbours in the batch. Each prompt is read only once."""
        *lower_pasts, top_past = pasts = [Past() for _ in range(self.shape.blocks)]
        prompt_states = self.read(prompts, 0, lower_pasts)
        logits = self(prompt_states, top_past)[:, -1:].repeat_interleave(group, 0)  # (B, 1, V)
        for past in pasts:
            past.repeat(group)
        tokens = prompts.repeat_interleave(group, 0)
        states = [prompt_states.repeat_interleave(group, 0)]
        log_probs = []
        for place in range(prompts.shape[1], self.shape.longest):
            policy = logits[:, 0].log_softmax(1)
            ended = tokens[:, -1] <= END
            token = torch.multinomial(policy.exp(), 1)[:, 0].masked_fill(ended, PAD)
            log_probs.append(skim.pick(policy, token).masked_fill(ended, 0))
            tokens = torch.cat([tokens, token[:, None]], 1)
            if place + 1 < self.shape.longest:
                states.append(self.read(token[:, None], place, lower_pasts))
                logits = self(states[-1], top_past)
        states.append(torch.zeros_like(states[0][:, :1]))  # nothing follows the last token, so it needn't be read
        return Written(tokens, torch.cat(states, 1), torch.stack(log_probs, 1))

"""Assignment 3. A new extractor: a small transformer

Goal     Write a transformer encoder from scratch, count its FLOPs, and let the agent read with it.
Reading  The thesis's 2.1.4 and 4.5. It tried such an extractor and gives no sizes, so the sizes and the pooling here
         are ours. The comment that opens skim.py's extractors.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
Time     About 3.5 hours. A run takes under a minute; with --news, up to six minutes.
Mark     Every check passes, and the agent reaches 95% at no more than 2.4 chunks on the toy.

    Attention(Q, K, V) = softmax(Q·Kᵀ / √d_k) · V     (2.4), where d_k is Q's width and no padding is attended to

A chunk's tokens become X = word vectors + place vectors. Each layer then does this:

    heads = Attention(query(X), key(X), value(X)), by itself on each of `heads` consecutive slices of the width
    X ← attention_norm(X + mix(the heads side by side))
    X ← feed_norm(X + feed_forward(X))

The chunk's vector is √n · Attention(q, X, X), with one head and one learned query q, for a chunk of n real tokens.
An average of n unrelated vectors is about √n times shorter than they are, and without that factor learning is slow.

FLOPs are those of the matrix products for a chunk's real tokens. (m, k) times (k, n) costs 2·m·k·n. Write each
product as a Linear or with @, and don't call torch's own attention: a check has torch count your products.

Questions
1. Derive your FLOP formula. At what chunk length do attention's two products cost half of a layer?
2. This extractor costs far more than the bag of words that it replaces, and yet α needs no change. Why?
3. What would the chunk's vector lose without the place vectors? Would the toy show it? Would film reviews?
4. Run with --news, which trains on AG News with your extractor and with skim's CNN. Which is the more accurate, and
   by how many standard errors? Which costs fewer FLOPs? The thesis tried a plain transformer and reports only
   pretrained ones: what do your figures suggest of the reason?
"""

import math

import lab
import torch
from support.comparisons import news
from torch import Tensor, nn


def attention(queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
    """(b, heads, m, d_k), from queries of that shape, keys and values (b, heads, L, d_k), and `real` (b, L).

    `real` is false at padding. An empty text has nothing but padding: it may give any finite numbers.
    """
    # BEGIN SOLUTION
    scores = queries @ keys.mT / math.sqrt(queries.shape[-1])  # (b, heads, m, L)
    return scores.masked_fill(~real[:, None, None], -1e9).softmax(-1) @ values
    # END SOLUTION


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward = nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        """From (b, L, width) to the same shape."""
        # BEGIN SOLUTION
        q, k, v = (f(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for f in (self.query, self.key, self.value))
        heads = attention(q, k, v, real).transpose(1, 2).flatten(2)
        x = self.attention_norm(x + self.mix(heads))
        return self.feed_norm(x + self.feed_forward(x))
        # END SOLUTION


class Transformer(lab.Extractor):
    def __init__(
        self,
        width: int = 24,
        heads: int = 2,
        inner: int = 32,
        depth: int = 1,
        longest: int = 20,
        ids: dict[str, int] = lab.IDS,
    ) -> None:
        super().__init__(ids)
        self.width, self.inner = width, inner
        self.words = nn.Embedding(len(ids) + 1, width)
        self.places = nn.Parameter(0.1 * torch.randn(longest, width))  # row i is for a chunk's ith token
        self.layers = nn.ModuleList(Layer(width, heads, inner) for _ in range(depth))
        self.pooling_query = nn.Parameter(torch.zeros(width))  # at 0, pooling starts as a plain mean

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """(b, width), from tokens (b, L), of which the first `lengths` (b,) are real. L is at most `longest`."""
        # BEGIN SOLUTION
        real = torch.arange(tokens.shape[1]) < lengths[:, None]
        x = self.words(tokens) + self.places[: tokens.shape[1]]
        for layer in self.layers:
            x = layer(x, real)
        pooled = attention(self.pooling_query.expand(len(x), 1, 1, -1), x[:, None], x[:, None], real)
        return lengths[:, None].sqrt() * pooled[:, 0, 0]
        # END SOLUTION

    def flops(self, lengths: Tensor) -> Tensor:
        """For chunks of these lengths, in a tensor of the same shape."""
        # BEGIN SOLUTION
        n, d = lengths, self.width
        projections, products, feed_forward = 4 * n * d * d, 2 * n * n * d, 2 * n * d * self.inner
        return 2 * (len(self.layers) * (projections + products + feed_forward) + 2 * n * d)
        # END SOLUTION


def for_news(texts: list[str]) -> dict[str, nn.Module]:
    """A wider transformer, which knows the words of `texts`."""
    transformer = Transformer(width=64, heads=4, inner=128, ids=lab.ids_of(texts))
    # From torch's own start, a rare word's vector would stay mostly the noise that it began as.
    nn.init.normal_(transformer.words.weight, std=0.1)
    # A text's words come to agree, so √n makes their vector too long. That saturates the LSTM, and a run can stall.
    nn.init.constant_(transformer.get_parameter("layers.0.feed_norm.weight"), 0.25)
    return dict(extractor=news.WithDropout(transformer))


ALGORITHMS = {"transformer extractor": lambda seed: lab.reinforce(seed, Transformer)}
NEWS = {"transformer extractor": for_news}

if __name__ == "__main__":
    options = lab.command_line("news")
    if options.news:
        news.show(NEWS, options.seed)
    else:
        lab.show(ALGORITHMS, options.seed)

"""Assignment 7. Memory: a gated transformer in place of the LSTM

Goal     Build the memory that the thesis proposes as future work: one that attends to every chunk read so far.
Reading  The thesis's 4.6 and 5.4, and `Memory` in skim.py. The design is one layer of the gated transformer of
         Parisotto et al. (2019), "Stabilizing Transformers for Reinforcement Learning", with simpler positions.
Links    The thesis: https://research.sabanciuniv.edu/id/eprint/48877
         Parisotto et al.: https://arxiv.org/abs/1910.06764
Time     About 3.5 hours, after assignment 3. A run takes under a minute;
         with --hard or --news, up to six minutes.
Mark     Every check passes, and the agent reaches 95% at no more than 2.4 chunks on the toy.

A gate takes the place of each residual sum x + y. It starts nearly shut, passing x on, because of the bias β:

    r = σ(W_r·y + U_r·x)      z = σ(W_z·y + U_z·x − β)      h = tanh(W_h·y + U_h·(r ⊙ x))
    gate(x, y) = (1 − z) ⊙ x + z ⊙ h

At step t, counted from 1, the memory gets a chunk's vector v. It keeps x_1 ... x_t, and nothing else.

    x_t = project(v)
    n_i = attention_norm(x_i + ages[t − i])     for i = 1 ... t; the last row of `ages` serves for all older chunks
    u = attention_gate(x_t, relu(attention(the query n_t, the keys and values n_1 ... n_t)))
    summary = feed_gate(u, relu(feed_forward(feed_norm(u))))

Questions
1. Suppose that β is huge. What is the summary, and which ablation of the thesis is that? Why is it a good place for a
   policy gradient to start near?
2. How do a step's FLOPs grow with t, beside an LSTM's? What does that do to R1's price for a chunk?
3. Does the toy's best policy need any memory? Why does the harder toy's (see support/comparisons/hard.py)?
4. Run with --hard, and copy the table. Work out the return of an agent that stops in the room, with one of the two
   traits. How near is the agent with no memory to that? Do the two memories differ by more than the seeds do?
5. Run with --news, which trains on AG News with your memory and with skim's LSTM. Do they differ by more than the
   standard error? Going by the chunks read, how often does the memory have a past to attend to?
"""

from collections.abc import Callable

import lab
import torch
from support.comparisons import hard, news
from torch import Tensor, nn

import skim


class Gate(nn.Module):
    def __init__(self, width: int, bias: float = 2.0) -> None:
        super().__init__()
        self.w_r, self.w_z, self.w_h, self.u_r, self.u_z, self.u_h = (nn.Linear(width, width, False) for _ in range(6))
        self.beta = nn.Parameter(torch.full((width,), bias))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """(b, width), from two tensors of that shape."""
        # BEGIN SOLUTION
        r = torch.sigmoid(self.w_r(y) + self.u_r(x))
        z = torch.sigmoid(self.w_z(y) + self.u_z(x) - self.beta)
        return (1 - z) * x + z * torch.tanh(self.w_h(y) + self.u_h(r * x))
        # END SOLUTION


class GatedMemory(nn.Module):
    def __init__(self, inputs: int, width: int = 32, heads: int = 2, ages: int = 8) -> None:
        super().__init__()
        self.inputs, self.width = inputs, width
        self.project = nn.Linear(inputs, width)
        self.ages = nn.Parameter(0.1 * torch.randn(ages, width))  # row 0 is for the chunk being read
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention_gate, self.feed_gate = Gate(width), Gate(width)

    def forward(self, vectors: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """The summary (b, width) and the new past (b, t, width), oldest first. `past` is None at step 1."""
        # BEGIN SOLUTION
        x = self.project(vectors)
        kept = x[:, None] if past is None else torch.cat([past, x[:, None]], 1)
        ages = torch.arange(kept.shape[1]).flip(0).clamp(max=len(self.ages) - 1)
        normed = self.attention_norm(kept + self.ages[ages])
        u = self.attention_gate(x, self.attention(normed[:, -1:], normed, normed)[0][:, 0].relu())
        return self.feed_gate(u, self.feed_forward(self.feed_norm(u)).relu()), kept
        # END SOLUTION

    def flops(self, step: int) -> int:
        """Of one episode's step t, counted as in assignment 3.

        `attention` projects one query, t keys, t values and one output, each by a matrix of (width, width).
        """
        # BEGIN SOLUTION
        d = self.width
        attention, gates, feed_forward = (2 + 2 * step) * d * d + 2 * step * d, 12 * d * d, 2 * d * d
        return 2 * (self.inputs * d + attention + gates + feed_forward)
        # END SOLUTION


def no_memory(inputs: int) -> nn.Module:
    return skim.Memory(inputs, "none")


def train_hard(seed: int, memory: Callable[[int], nn.Module]) -> hard.Run:
    return hard.fit(hard.reader(seed, memory), skim.agent_objective)


ALGORITHMS = {"gated transformer memory": lambda seed: lab.reinforce(seed, lab.BagOfWords, GatedMemory)}
HARD = {
    "no memory": lambda seed: train_hard(seed, no_memory),
    "LSTM": lambda seed: train_hard(seed, skim.Memory),
    "gated transformer": lambda seed: train_hard(seed, GatedMemory),
}
NEWS = {"gated transformer memory": lambda texts: dict(memory=GatedMemory(news.CNN_WIDTH, width=64))}

if __name__ == "__main__":
    options = lab.command_line("hard", "news")
    if options.hard:
        hard.show(HARD, options.seed)
    elif options.news:
        news.show(NEWS, options.seed)
    else:
        lab.show(ALGORITHMS, options.seed)

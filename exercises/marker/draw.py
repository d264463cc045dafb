"""Random inputs for the exact checks. A seed gives the same ones on any machine."""

import random
from typing import Any

import lab
import torch
from torch import Tensor, nn

import skim


class Draw(random.Random):
    """One case's random numbers. Shapes grow with `size`, and values are round so that they can be checked by hand."""

    def __init__(self, seed: str, size: int) -> None:
        super().__init__(seed)
        self.size = size

    def count(self, least: int = 1) -> int:
        return self.randint(least, least + self.size - 1)

    def fraction(self) -> float:  # 0.05 to 0.95
        return self.randint(1, 19) / 20

    def fraction_or_end(self) -> float:  # now and then exactly 0 or 1
        return self.choice([0.0, 1.0]) if self.random() < 0.2 else self.fraction()

    def integers(self, *shape: int, low: int = 0, high: int) -> Tensor:
        """From `low` to `high`, both included."""
        values = [self.randint(low, high) for _ in range(torch.Size(shape).numel())]
        return torch.tensor(values).view(shape)

    def numbers(self, *shape: int, low: float = -3, high: float = 3) -> Tensor:
        return self.integers(*shape, low=round(10 * low), high=round(10 * high)) / 10

    def mask(self, rows: int, longest: int) -> Tensor:
        """(rows, longest). Each row is true for one step or more, and then false. One row is all true."""
        lengths = self.integers(rows, low=1, high=longest)
        lengths[self.randrange(rows)] = longest
        return torch.arange(longest) < lengths[:, None]

    def paths(self, rows: int) -> Tensor:
        """(rows, T) legal paths through toy texts, with STOP after each one's end."""
        paths = []
        for _ in range(rows):
            path = [0]
            for _ in range(self.count(0)):
                in_reach = range(path[-1], min(path[-1] + 4, lab.CHUNKS))
                legal = [chunk for chunk in in_reach if path.count(chunk) < 2 and path[-1] < lab.CHUNKS - 1]
                path += [self.choice(legal)] if legal else []
            paths.append(torch.tensor(path))
        return nn.utils.rnn.pad_sequence(paths, batch_first=True, padding_value=skim.STOP)

    def weights_seed(self) -> int:
        return self.randrange(1000)


def with_random_weights(module: nn.Module, seed: int, scale: float = 0.7) -> Any:
    """Each weight depends on the seed and on its own name, and so not on the order in which it was made."""
    for name, weights in module.named_parameters():
        generator = torch.Generator().manual_seed(random.Random(f"{seed} {name}").getrandbits(32))
        weights.data = scale * (2 * torch.rand(weights.shape, generator=generator) - 1)
    return module


def linear(weights: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """A layer with these weights (outputs, inputs)."""
    layer = nn.Linear(weights.shape[1], weights.shape[0], bias=bias is not None)
    layer.load_state_dict({"weight": weights} if bias is None else {"weight": weights, "bias": bias})
    return layer

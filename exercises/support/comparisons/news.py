"""Real text: a student's part beside skim's own, on AG News, through `skim.run`.

The data is downloaded from the Hugging Face hub, unless SKIM_DATA_DIR names a folder with a copy.
"""

import contextlib
import io
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

import skim

SETTINGS: dict[str, Any] = dict(train_size=20_000)  # the rest are skim's defaults
CNN_WIDTH = 128  # of the vectors that skim's CNN gives a memory

# From the training texts to the arguments of `skim.run` that replace skim's own: objective, extractor or memory.
Parts = Callable[[list[str]], dict[str, Any]]


class WithDropout(nn.Module):
    """An extractor with the word dropout of skim's CNN. Without it, a reader soon memorises its texts."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.extractor = extractor
        self.width = extractor.width
        for name, part in extractor.named_children():
            if isinstance(part, nn.Embedding):  # skim gives the words' higher rate only to an extractor's own children
                self.add_module(f"its_{name}", part)

    def tokenize(self, text: str) -> tuple[list[int], list[int]]:
        return self.extractor.tokenize(text)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        if self.training:  # some words become unknown ones
            tokens = tokens * (torch.rand(tokens.shape) > skim.WORD_DROPOUT)
        return self.extractor(tokens, lengths)

    def flops(self, lengths: Tensor) -> Tensor:
        return self.extractor.flops(lengths)


def result_of(parts: Parts, seed: int) -> dict[str, Any]:
    """Of one `skim.run`. Its report isn't printed, and its folder isn't kept."""
    with tempfile.TemporaryDirectory() as folder:
        config = skim.Config(dataset="agnews", seed=seed, device="cpu", out=folder, **SETTINGS)
        rows, _, _ = skim.load_data(config)
        torch.manual_seed(seed)  # for the new parts' weights
        replacements = parts([text for text, _ in rows["train"]])
        with contextlib.redirect_stdout(io.StringIO()):
            return skim.run(config, **replacements)


def show(methods: Mapping[str, Parts], seed: int) -> None:
    """Trains with each method and then with skim's own parts, and prints a row for each."""
    results = {}
    for name, parts in {**methods, "skim's own": lambda texts: {}}.items():
        print(f"{name}, seed {seed}: training...", flush=True)
        try:
            results[name] = result_of(parts, seed)
        except skim.SkimError as error:
            print(f"No run on AG News, which needs the hub or a copy in SKIM_DATA_DIR: {error}", file=sys.stderr)
            sys.exit(2)
    print("\nAG News: {train:,} training texts and {test:,} test texts".format(**results[name]["sizes"]))
    print(f"{'':<26}{'accuracy':>15}{'chunks':>8}{'FLOPs a text':>14}{'confidence':>12}{'whole text':>12}")
    form = "{accuracy:>6.1%} +/- {standard_error:.1%}{chunks:>8.2f}{flops:>14,.0f}{confidence:>12.1%}{whole:>12.1%}"
    for name, result in results.items():
        rivals = dict(confidence=result["baselines"]["confidence"], whole=result["whole"]["accuracy"])
        print(f"{name:<26}" + form.format(**result["agent"] | rivals))
    print("`confidence` reads in order until sure, for as many FLOPs as the agent.")

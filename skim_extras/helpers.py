"""Small tools that the package, exercises/ and experiments/ share."""

import json
import os
import platform
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor

import skim
from skim import refusing


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step down the loss's gradient, which is first clipped: a large network can be wrecked by one long step."""
    skim.descend(optimizer, loss, longest=1.0)


def share_of_rate(done: int, updates: int, warm_up: float) -> float:
    """A learning rate rises over the first `warm_up` of the updates, and then falls in a line to 0."""
    rising = (done + 1) / (warm_up * updates)
    falling = 1 - done / updates
    return min(rising, falling)


def write_whole(path: Path, content: bytes, kept: str, mode: int = 0o666) -> None:
    """Writes all of a file or none of it. If it fails, its message says what is `kept`."""
    part = path.with_suffix(f".{os.getpid()}.part")
    with refusing(f"can't write {path}", kept, OSError), ExitStack() as afterwards:
        afterwards.callback(part.unlink, missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        part.touch(mode)
        part.write_bytes(content)
        part.replace(path)


def write_text(path: Path, text: str) -> None:
    """Writes all of the file or none of it."""
    write_whole(path, text.encode(), "any earlier file is as it was")


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def this_machine() -> skim.Figures:
    features: skim.Figures = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch lists none
    processor = features.get("cpu_name") or platform.machine()
    return {"processor": processor, "threads": torch.get_num_threads(), "torch": torch.__version__}

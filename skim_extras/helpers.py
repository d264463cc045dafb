"""Small tools that the package, exercises/ and experiments/ share."""

import json
import platform
from pathlib import Path

import torch
from torch import Tensor, nn

import skim
from skim import claim_folder, descend, has_bfloat16, printable, progress_bar, release, seeded, write_whole

# skim.py must run alone, so it holds the one copy of these. They are no part of its public names.
__all__ = ["claim_folder", "descend", "has_bfloat16", "printable", "progress_bar", "release", "seeded", "write_whole"]
__all__ += ["this_machine", "update", "write_json", "write_text"]

LONGEST_GRADIENT = 1.0


def update(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step down the loss's gradient, which is first clipped: a large network can be wrecked by one long step."""
    optimizer.zero_grad()
    weights = [w for group in optimizer.param_groups for w in group["params"] if w.requires_grad]
    loss.backward(inputs=weights)
    nn.utils.clip_grad_norm_(weights, LONGEST_GRADIENT)
    optimizer.step()


def write_text(path: Path, text: str) -> None:
    """Writes all of the file or none of it."""
    write_whole(path, text.encode(), "any earlier file is as it was")


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def this_machine() -> skim.Figures:
    features: skim.Figures = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch lists none
    processor = features.get("cpu_name") or platform.machine()
    return {"processor": processor, "threads": torch.get_num_threads(), "torch": torch.__version__}

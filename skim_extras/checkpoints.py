"""A fine-tuned encoder, kept in the cache's folder, so that neither a kill nor a change of price costs it again."""

import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .encoders import traits_of
from .files import refusal
from .private import private_file
from .saved_runs import read_archive
from .tuning import RECIPE

log = logging.getLogger(__name__)

DECIDING = ("chunk_size", "seed", "precision")  # the settings that fine-tuning feels


def finetune_once(agent: Any, data: dict[str, Any], finetune: Callable[[Any, Any], None]) -> None:
    """Calls `finetune(agent, data)`, unless an earlier run has done the same work."""
    extractor, settings = agent.extractor, vars(agent.config)
    if not settings["finetune"]:  # the run would be saved without what its encoder had learned
        raise ValueError("this encoder was built with finetune=True: give the run that Config too")
    lessons = [[tokens.tolist(), label] for _, tokens, label in data.get("finetune", data["train"])]
    weights = hashlib.sha256()
    for tensor in extractor.encoder.parameters():
        weights.update(tensor.detach().cpu().contiguous().numpy())
    start = [weights.hexdigest(), traits_of(extractor.tokenizer, extractor.encoder)]
    parts = [type(extractor).__name__, len(agent.labels)]
    how = [*RECIPE, *(settings[name] for name in DECIDING)]
    path = private_file("finetuned", [start, parts, lessons, how], ".pt")
    if path.exists():
        resume(extractor, path)
    else:
        finetune(agent, data)
        keep(extractor, path)


def resume(extractor: Any, path: Path) -> None:
    fingerprint, weights = read_archive(path, "delete it")
    extractor.load_state_dict(weights)
    extractor.eval().freeze()
    extractor.fingerprint = fingerprint  # of the weights before they were rounded, which the cache goes by
    log.warning(f"carrying on from the encoder that an earlier run fine-tuned: delete {path} to start again")


def keep(extractor: Any, path: Path) -> None:
    part = path.with_suffix(f".{os.getpid()}.part")
    try:
        part.touch(0o600)
        torch.save((extractor.fingerprint, extractor.state_dict()), part)
        part.replace(path)
    except (OSError, RuntimeError) as error:  # the run can still finish
        log.warning(str(refusal(f"can't write {path}", error, "a kill would now lose the fine-tuning")))
    finally:
        part.unlink(missing_ok=True)

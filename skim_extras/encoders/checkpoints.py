"""A fine-tuned encoder, kept in the cache's folder, so that neither a kill nor a change of price costs it again."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

import skim
from skim import Agent, Data, Figures, SkimError, refusing, require

from ..helpers import write_whole
from ..terminal import say
from . import tuning
from .checks import instructions_of, traits_of
from .private import private_file

DECIDING = ("chunk_size", "seed", "precision")  # the settings that fine-tuning feels


def finetune_once(agent: Agent, data: Data) -> None:
    """Fine-tunes the agent's encoder, unless an earlier run has done the same work."""
    # Without this, the run would be saved without what its encoder had learned.
    require(
        getattr(agent.config, "finetune", False),
        "this encoder was built with finetune=True: give the run that Config too",
    )
    extractor = agent.extractor
    examples = tuning.examples_for(data)
    lessons = [[example.tokens.tolist(), example.label] for example in examples]
    start = [extractor.fingerprint, traits_of(extractor.tokenizer, extractor.encoder)]
    parts = [type(extractor).__name__, len(agent.labels)]
    how = [*tuning.RECIPE, *(getattr(agent.config, name) for name in DECIDING)]
    path = private_file("finetuned", [start, parts, lessons, how, instructions_of(extractor.encode.__code__)], ".pt")
    if path.exists():
        head = resume(agent, path)
    else:
        halfway = path.with_suffix(".halfway")
        so_far = read_archive(halfway, "delete it") if halfway.exists() else None
        head = tuning.tune(agent, examples, so_far, lambda progress: keep(progress, halfway))
        keep(
            {"fingerprint": extractor.fingerprint, "extractor": extractor.state_dict(), "head": head.state_dict()}, path
        )
        halfway.unlink(missing_ok=True)
    tuning.adopt(agent, head)


def resume(agent: Agent, path: Path) -> nn.Linear:
    kept = read_archive(path, "delete it")
    agent.extractor.load_state_dict(kept["extractor"])
    agent.extractor.fingerprint = kept["fingerprint"]  # of the weights before they were rounded
    agent.extractor.eval().freeze()
    with skim.seeded(agent.config):  # so that the caller's random numbers are left alone
        head = tuning.new_head(agent)
    head.load_state_dict(kept["head"])
    say(f"carrying on from the encoder that an earlier run fine-tuned: delete {path} to start again")
    return head


def keep(kept: Figures, path: Path) -> None:
    content = io.BytesIO()
    torch.save(kept, content)
    try:
        write_whole(path, content.getvalue(), "a kill would now lose the fine-tuning", mode=0o600)
    except SkimError as error:  # the run can still finish
        say(str(error))


def read_archive(path: Path, remedy: str) -> Any:
    """What torch.save wrote, if its checksums hold. It can hold no code."""
    with refusing(f"can't load {path}", remedy):
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a wrong checksum")
        return torch.load(path, "cpu", weights_only=True)

"""A glancing agent's folder: encoder/model.pt in skim's own format, glance.pt for the rest, and result.json."""

import copy
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import skim
from skim_extras.helpers import write_whole
from support.glancing.bag import Bag

ENCODER = "extractor.encoder."


class OnlyAGlancesEncoder(skim.Environment):
    """The holder's environment. skim won't load a run without its own, so nobody predicts with the untrained holder."""


def refuse_to_overwrite(folder: Path) -> None:
    if (folder / "glance.pt").exists():
        raise skim.SkimError(f"{folder} already holds a run: choose another --out, or delete it")


def save(agent: Any, holder: skim.Agent, folder: Path) -> None:
    """`holder` is an untrained skim agent with the same extractor, so that skim's format sees to the encoder."""
    holder = copy.copy(holder)
    holder.environment = OnlyAGlancesEncoder
    skim.save(holder, folder / "encoder")
    weights = {name: value.cpu() for name, value in agent.state_dict().items() if not name.startswith(ENCODER)}
    bag = dict(salience=agent.bag.salience, weights=agent.bag.weights, bias=agent.bag.bias)
    content = io.BytesIO()
    torch.save(dict(weights=weights, bag=bag, seed=agent.config.seed), content)
    write_whole(folder / "glance.pt", content.getvalue(), "the encoder is saved")


def load(folder: str | Path, build: Callable[..., Any]) -> Any:
    """`build(extractor, bag, labels, config)` makes an untrained agent."""
    folder = Path(folder).expanduser()
    try:
        saved = torch.load(folder / "glance.pt", "cpu", weights_only=True)
    except Exception as error:  # torch has many kinds
        raise skim.SkimError(f"can't load {folder / 'glance.pt'}: it is missing, or damaged") from error
    holder = skim.load(folder / "encoder", environment=OnlyAGlancesEncoder)
    config = replace(holder.config, seed=saved["seed"])
    bag = Bag(len(holder.labels))
    vars(bag).update(saved["bag"])
    with torch.random.fork_rng(devices=[]):
        agent = build(holder.extractor, bag, holder.labels, config)
    agent.load_state_dict(holder.extractor.encoder.state_dict(prefix=ENCODER) | saved["weights"])
    return agent.to(config.device).eval()

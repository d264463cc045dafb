"""Writes model.pt."""

import io
import os
from dataclasses import asdict
from pathlib import Path

import torch

import skim
from skim import Agent

from ..building import custom_parts
from ..encoders.checks import describe_encoder
from ..encoders.pretrained import is_pretrained
from ..helpers import write_whole

FORMAT = 4
BORROWED = "extractor.encoder."  # the weights of a frozen encoder, which a run names and doesn't hold


def save(agent: Agent, folder: str | Path) -> None:
    """Writes model.pt. It names a frozen encoder, and holds a fine-tuned one."""
    settings = asdict(agent.config)
    weights = {name: value.cpu() for name, value in agent.state_dict().items()}
    saved = {"format": FORMAT, "config": settings, "labels": agent.labels, "custom": custom_parts(agent)}
    if is_pretrained(agent.extractor):
        saved["encoder"] = agent.extractor.fingerprint
        saved |= describe_encoder(agent)
        place = Path(os.path.expanduser(agent.config.extractor))
        if agent.config.extractor not in ("cnn", *skim.ENCODERS) and place.is_dir():
            settings["extractor"] = str(place.resolve())
        if not agent.extractor.is_tuned:
            weights = {name: value for name, value in weights.items() if not name.startswith(BORROWED)}
    elif "extractor" not in custom_parts(agent):
        saved["vocabulary"] = list(agent.extractor.ids)
    content = io.BytesIO()
    torch.save(saved | agent.record | {"weights": weights}, content)
    write_whole(Path(os.path.expanduser(folder), "model.pt"), content.getvalue(), "nothing new is saved")

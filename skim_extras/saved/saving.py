"""Writes model.pt."""

import io
import os
from dataclasses import asdict
from pathlib import Path

import torch

import skim
from skim import Agent, Figures

from ..building import custom_parts
from ..encoders.checks import describe_encoder
from ..encoders.pretrained import is_pretrained
from ..helpers import write_whole
from ..words import has_hashed_words, rows_by_hash

FORMAT = 5
EMBEDDING = "extractor.embedding.weight"
BORROWED = "extractor.encoder."  # the weights of a frozen encoder, which a run names and doesn't hold


def save(agent: Agent, folder: str | Path) -> None:
    """Writes model.pt. It names a frozen encoder, and holds a fine-tuned one. Of words it holds only hashes."""
    settings = asdict(agent.config)
    weights = {name: value.cpu() for name, value in agent.state_dict().items()}
    saved: Figures = {"format": FORMAT, "config": settings, "labels": agent.labels, "custom": custom_parts(agent)}
    saved |= agent.record
    if is_pretrained(agent.extractor):
        saved["encoder"] = agent.extractor.fingerprint
        saved |= describe_encoder(agent)
        place = Path(os.path.expanduser(agent.config.extractor))
        if agent.config.extractor not in ("cnn", *skim.ENCODERS) and place.is_dir():
            settings["extractor"] = str(place.resolve())
        if not agent.extractor.is_tuned:
            weights = {name: value for name, value in weights.items() if not name.startswith(BORROWED)}
    elif "extractor" not in saved["custom"] or has_hashed_words(agent.extractor):
        rows = rows_by_hash(agent.extractor.ids)
        saved["vocabulary"] = sorted(rows)  # the words' own order would tell how each of them begins
        weights[EMBEDDING] = weights[EMBEDDING][[0, *map(rows.get, saved["vocabulary"])]]  # 0 is any other word
    content = io.BytesIO()
    torch.save(saved | {"weights": weights}, content)
    write_whole(Path(os.path.expanduser(folder), "model.pt"), content.getvalue(), "nothing new is saved")

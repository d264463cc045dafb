"""Opens model.pt in any of its formats, and checks it against the parts that it is loaded with."""

import itertools
import os
from pathlib import Path

import torch
from torch import nn

import skim
from skim import Agent, Environment, Figures, refusing, require

from ..building import build_agent
from ..encoders.checkpoints import read_archive
from ..encoders.checks import changed_traits, traits_of, unpack_encoder
from ..encoders.pretrained import Pretrained, is_pretrained
from ..settings import Config
from ..words import CNN, HashedWords
from . import earlier
from .saving import BORROWED, FORMAT

RECORD = ("columns", "trained_on", "leaning")  # what an agent carries from file to file
EARLIER_RECORD = ("network", "tokeniser", "custom")  # and what skim.save can't tell of an earlier one
NETWORKS = {1: 1, 2: 1, 3: 1, 4: 2, 5: 3}  # by format, for a run that wasn't saved again
TOKENISERS = {1: 1, 2: 2, 3: 2, 4: 2, 5: 3}


def load(
    folder: str | Path,
    device: str = "auto",
    precision: str = "auto",
    extractor: nn.Module | str | Path | None = None,
    memory: nn.Module | None = None,
    environment: type[Environment] | None = None,
) -> Agent:
    """The agent saved in `folder`. Give new ones of any custom parts, or as `extractor` a moved encoder's place."""
    path = Path(os.path.expanduser(folder), "model.pt")
    saved = read_model(path)
    if isinstance(extractor, str | Path):
        move_encoder(saved, str(extractor), path)
        extractor = None
    given = {"extractor": extractor, "memory": memory, "environment": environment}
    for part, kind in saved["custom"].items():
        argument = f"{part}={kind}" if part == "environment" else f"{part}={kind}(...)"
        require(given[part] is not None, f"{path} has a custom {part}: load it with skim.load(folder, {argument})")
    if precision == "auto" and saved["config"].get("precision") != "bfloat16":
        precision = "float32"  # only a run that was trained in bfloat16 predicts in it
    with refusing(f"can't load {path}", "load it with the copy of skim.py that trained it", TypeError):
        config = Config(**saved["config"] | {"device": device, "precision": precision}).resolved()

    with skim.seeded(config):  # so that the caller's random numbers are left alone
        agent = untrained(saved, config, extractor, memory, environment)
    restore(agent, saved, path)
    return agent.to(config.device).eval()


def read_model(path: Path) -> Figures:
    """What the file holds, with every key that any format has."""
    remedy = "it is missing, damaged, or not a run's folder"
    saved = read_archive(path, remedy)
    require(isinstance(saved, dict) and isinstance(saved.get("format"), int), f"can't load {path}: {remedy}")
    require(saved["format"] <= FORMAT, f"{path} was saved by a newer skim: install that one")
    is_whole = saved["format"] in NETWORKS and saved.keys() >= {"config", "labels"} and saved.get("weights")
    require(is_whole, f"can't load {path}: {remedy}")
    absent: Figures = {
        "network": NETWORKS[saved["format"]],
        "tokeniser": TOKENISERS[saved["format"]],
        "vocabulary": [],
        "custom": {},
        "columns": columns_by_flags(saved["config"]),
        "trained_on": torch.tensor([]),
        "leaning": torch.tensor(0.0),
        "encoder": "",
        "encoder_traits": {},
        "encoder_files": {},
    }
    return absent | saved


def columns_by_flags(settings: Figures) -> dict[str, str]:
    """Formats 1 and 2 have only the flags that chose the columns. A name holds for another file, but no number."""
    flags = {kind: (settings.get(f"{kind}_column") or "").strip() for kind in ("text", "label")}
    return {kind: flag for kind, flag in flags.items() if flag and not flag.isdecimal()}


def move_encoder(saved: Figures, place: str, path: Path) -> None:
    is_borrowed = saved["config"]["extractor"] != "cnn" and not saved["encoder_files"]
    require(is_borrowed, f"--extractor doesn't apply to {path}, which holds its whole extractor")
    require(place != "cnn", f"{path} needs its encoder, not cnn")
    saved["config"]["extractor"] = place


def untrained(
    saved: Figures,
    config: Config,
    extractor: nn.Module | None,
    memory: nn.Module | None,
    environment: type[Environment] | None,
) -> Agent:
    """A network of the run's shape, from the caller's parts where there are any."""
    if extractor is None and config.extractor == "cnn":
        extractor = CNN(saved["vocabulary"])
    elif extractor is None:
        files = saved["encoder_files"]
        extractor = Pretrained(config, unpack_encoder(files) if files else None)
    agent = build_agent([], saved["labels"], config, extractor, memory, environment)
    if saved["format"] >= 5 and saved["vocabulary"]:  # it lists hashes, in the order of the embedding's rows
        agent.extractor.ids = HashedWords(zip(saved["vocabulary"], itertools.count(1)))
    if is_earlier(saved):
        return earlier.make_earlier(agent, saved["network"], saved["tokeniser"])
    return agent


def is_earlier(saved: Figures) -> bool:
    return saved["network"] < NETWORKS[FORMAT]


def restore(agent: Agent, saved: Figures, path: Path) -> None:
    """Gives the untrained network all that the run learned and remembers."""
    extractor = agent.extractor
    weights = earlier.renamed(saved["weights"], saved["format"])
    if is_pretrained(extractor) and not extractor.is_tuned:
        check_unchanged(extractor, saved, path)
        weights = extractor.encoder.state_dict(prefix=BORROWED) | weights
    remedy = "it doesn't fit this network. If it has a custom part, give skim.load one like it"
    with refusing(f"can't load {path}", remedy, RuntimeError):
        agent.load_state_dict(weights)
    if is_pretrained(extractor) and not extractor.is_frozen:
        extractor.fingerprint = saved["encoder"] or extractor.fingerprint  # of the weights before they were rounded
        extractor.freeze()
    names = RECORD + EARLIER_RECORD if is_earlier(saved) else RECORD
    agent.record = {name: saved[name] for name in names}


def check_unchanged(extractor: Pretrained, saved: Figures, path: Path) -> None:
    changes = [] if extractor.fingerprint == saved["encoder"] else ["weights"]
    if saved["encoder_traits"]:
        changes += changed_traits(saved["encoder_traits"], traits_of(extractor.tokenizer, extractor.encoder))
    problem = f"{saved['config']['extractor']} has changed since {path} was trained"
    require(not changes, f"{problem}, in its {', '.join(changes[:5])}: restore it, or train again")

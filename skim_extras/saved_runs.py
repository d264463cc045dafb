"""Opens model.pt in any of its formats, and checks it against the parts that it is loaded with."""

import os
import re
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .encoders import changed_traits, traits_of, unpack_encoder
from .files import refusal

BORROWED = "extractor.encoder."  # the weights of a frozen encoder, which a run names and doesn't hold


def read_archive(path: Path, remedy: str) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise ValueError("a wrong checksum")
        return torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        raise refusal(f"can't load {path}", error, remedy) from error


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """With every key of the newest format."""
    # Formats 1 and 2 have the flags that chose the columns. A name still holds for another file, and a number doesn't.
    flags = {kind: (saved["config"].get(f"{kind}_column") or "").strip() for kind in ("text", "label")}
    columns = {kind: flag for kind, flag in flags.items() if flag and not flag.isdecimal()}
    since_format_2 = dict(tokeniser=1, custom={}, encoder_files={}, trained_on=torch.tensor([]))
    since_format_3 = dict(columns=columns, encoder_traits={})
    return since_format_2 | since_format_3 | saved


def tokenize_as_format_1(ids: dict[str, int], text: str) -> tuple[list[int], list[int]]:
    """A CNN keeps the tokeniser that it was trained with. This one cuts words at combining marks, and drops emoji."""
    words = list(re.finditer(r"\w+(?:'\w+)?", text))
    return [ids.get(word[0].lower(), 0) for word in words], [word.start() for word in words]


class SavedRun:
    """A run's file, and the caller's parts for it. As `extractor`, a name is the new place of a frozen encoder."""

    def __init__(
        self, folder: str | Path, newest: int, extractor: Any = None, memory: Any = None, environment: Any = None
    ) -> None:
        self.path = Path(os.path.expanduser(folder), "model.pt")
        remedy = "it is missing, damaged, or not a run's folder"
        saved = read_archive(self.path, remedy)
        has_format = isinstance(saved, dict) and isinstance(saved.get("format"), int)
        if has_format and saved["format"] > newest:
            raise ValueError(f"{self.path} was saved by a newer skim: install that one")
        if not has_format or not saved.keys() >= {"config", "labels", "weights", "vocabulary", "encoder"}:
            raise ValueError(f"can't load {self.path}: {remedy}")
        self.saved = migrated(saved)
        self.config = dict(saved["config"])
        if isinstance(extractor, str | Path):
            self.move_encoder(str(extractor))
            extractor = None
        self.labels = saved["labels"]
        self.extractor, self.memory, self.environment = extractor, memory, environment
        given = dict(extractor=extractor, memory=memory, environment=environment)
        for part, kind in self.saved["custom"].items():
            if given[part] is None:
                argument = f"{part}={kind}" if part == "environment" else f"{part}={kind}(...)"
                raise ValueError(f"{self.path} has a custom {part}: load it with skim.load(folder, {argument})")

    def move_encoder(self, place: str) -> None:
        if self.config["extractor"] == "cnn" or self.saved["encoder_files"]:
            raise ValueError(f"--extractor doesn't apply to {self.path}, which holds its whole extractor")
        if place == "cnn":
            raise ValueError(f"{self.path} needs its encoder, not cnn")
        self.config["extractor"] = place

    def settings(self, device: str, precision: str) -> dict[str, Any]:
        """A run trained in float32 predicts in that, and one trained in bfloat16 does where the hardware has it."""
        if precision == "auto" and self.config["precision"] == "float32":
            precision = "float32"
        return self.config | dict(device=device, precision=precision)

    def new_extractor(self, config: Any, cnn: Any, pretrained: Any) -> Any:
        """The caller's own, or an untrained one of the run's shape, from one of the two classes."""
        if self.extractor is not None:
            return self.extractor
        if config.extractor != "cnn":
            files = self.saved["encoder_files"]
            return pretrained(config, unpack_encoder(files) if files else None)
        extractor = cnn(self.saved["vocabulary"])
        if self.saved["tokeniser"] == 1:
            extractor.tokeniser = 1  # for when it is saved again
            extractor.tokenize = partial(tokenize_as_format_1, extractor.ids)
        return extractor

    def restore(self, agent: Any) -> Any:
        """Gives an untrained network of the same shape all that the run learned and remembers."""
        extractor = agent.extractor
        weights = self.saved["weights"]
        if hasattr(extractor, "fingerprint") and not self.config["finetune"]:
            self.check_unchanged(extractor)
            weights = extractor.encoder.state_dict(prefix=BORROWED) | weights
        try:
            agent.load_state_dict(weights)
        except RuntimeError as error:
            remedy = "it doesn't fit this network. If it has a custom part, give skim.load one like it"
            raise refusal(f"can't load {self.path}", error, remedy) from error
        if getattr(extractor, "fingerprint", None) == "":
            extractor.freeze()
            # The run's is of the weights before they were rounded. It has none if it was saved before fine-tuning.
            extractor.fingerprint = self.saved["encoder"] or extractor.fingerprint
        agent.trained_on = set(self.saved["trained_on"].tolist())
        agent.columns = self.saved["columns"]
        return agent.eval()

    def check_unchanged(self, extractor: Any) -> None:
        changes = [] if extractor.fingerprint == self.saved["encoder"] else ["weights"]
        if self.saved["encoder_traits"]:
            changes += changed_traits(self.saved["encoder_traits"], traits_of(extractor.tokenizer, extractor.encoder))
        if changes:
            problem = f"{self.config['extractor']} has changed since {self.path} was trained"
            raise ValueError(f"{problem}, in its {', '.join(changes[:5])}: restore it, or train again")

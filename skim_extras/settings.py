"""skim's settings, with the flags beyond the thesis, the checks of their values, and the choice of hardware."""

import functools
import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch

import skim
from skim import Figures, Settings, flag, refusing, require

from .terminal import say

MANY = 10**9
RANGES = {
    **dict.fromkeys(["train_size", "test_size", "finetune_size", "reader_epochs", "epochs", "batch_size"], (1, MANY)),
    "chunk_size": (1, 4096),
    "max_tokens": (1, 100_000),
    "max_skip": (1, 100),
    "alpha": (0, 1000),
    "gamma": (0, 1),
    "entropy": (0, 2000),
    "seed": (0, 2**32),
}


@dataclass
class Config(Settings):
    """Every flag: the method's own, which are skim.py's, and those for files, saved runs and fine-tuning."""

    dataset: str = flag(Settings.dataset, "agnews, imdb, toy, or a table or folder of your own", group="data")

    precision: str = flag("auto", "of an encoder", ["auto", "float32", "bfloat16"])
    out: str = flag(None, "a folder for model.pt and result.json (default: a new one in runs/)")

    text_column: str = flag(None, "a name, or a number from 1 (default: by name)", group="files")
    label_column: str = flag(None, "a name, or a number from 1 (default: by name)")
    encoding: str = flag("utf-8-sig", "of your file")
    load: str = flag(None, "the folder of a saved run, to predict with or to test (default: train)")
    predict: str = flag(None, "with --load, a file of texts, or - for stdin (default: none)")
    explain: bool = flag(False, "with --predict, add each step of the reading")
    watch: str = flag(None, "with --load, a text to see it read (default: none)")
    test_file: str = flag(None, "labelled texts to test on (default: a seventh of the --dataset file)")

    finetune: bool = flag(False, "train the encoder too, before REINFORCE", group="fine-tuning")
    finetune_size: int | str = flag(None, "spare texts for it, or all (default: none)")

    def __post_init__(self) -> None:
        check_settings(self)

    def resolved(self, own_rows: bool = False) -> Self:
        """A copy in which each None or "auto" has become the default for this data, extractor and machine."""
        config = replace(self)
        if own_rows and config.dataset == "toy":
            config.dataset = "rows"
        choose_hardware(config)
        return Settings.resolved(config)


def choose_hardware(config: Config) -> None:
    has_encoder = config.extractor != "cnn"  # only an encoder has enough work for an accelerator, or for bfloat16
    if config.device == "auto":
        config.device = next(filter(works, ["cuda", "mps", "cpu"])) if has_encoder else "cpu"
    require(works(config.device), f"torch finds no {config.device} device that it can use here: use --device cpu")
    can_round = has_encoder and has_bfloat16(config.device)
    require(can_round or config.precision != "bfloat16", "--precision bfloat16 needs an encoder, and hardware for it")
    if config.precision == "auto":
        config.precision = "bfloat16" if can_round else "float32"


@functools.cache
def works(device: str) -> bool:
    """Whether torch can compute there. It calls a GPU available even if it has no kernels for so old a card."""
    if not getattr(torch, device).is_available():
        return False
    try:
        return torch.ones(2, device=device).sum().item() == 2
    except RuntimeError as error:
        say(f"the {device} device is passed over: {textwrap.shorten(str(error), 160)}")
        return False


def has_bfloat16(device: str) -> bool:
    """bfloat16 is two or three times as fast where the hardware has it, and a hundred times as slow elsewhere."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features: Figures = getattr(torch.cpu, "get_capabilities", dict)()  # an older torch lists none
    in_hardware = bool(features.get("avx512_bf16") or features.get("bf16"))  # x86, ARM
    return device == "cpu" and in_hardware and torch.backends.mkldnn.is_available()  # a Mac's torch lacks oneDNN


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def check_settings(config: Config) -> None:
    """Refuses a setting that is out of range. The rest become plain values, from a flag's text or from a Path, say."""
    for setting in fields(config):
        given = getattr(config, setting.name)
        is_size = setting.type == int | str
        if given is None or (is_size and given == "all"):
            setattr(config, setting.name, given or setting.default)
            continue
        name = flag_of(setting.name)
        with refusing(f"{name} can't be {given!r}", "see --help", ValueError, TypeError, OverflowError):
            value = converted(given, int if is_size else setting.type)
        setattr(config, setting.name, value)
        if setting.name in RANGES:
            low, high = RANGES[setting.name]
            require(low <= value <= high, f"{name} must be from {low} to {high}, not {value}")
        choices = setting.metadata.get("choices")
        require(choices is None or value in choices, f"{name} must be one of {choices}")
    require(config.extractor != "cnn" or not config.finetune, "--finetune needs a pretrained --extractor")
    require(config.finetune or not config.finetune_size, "--finetune-size needs --finetune")


def converted(given: Any, kind: Any) -> Any:
    """`given` as a `kind`, unless that would change its meaning, as it would that of "false" or of 2.9 epochs."""
    value = kind(given)
    if kind is bool:
        keeps_its_meaning = value == given
    elif kind is str:
        keeps_its_meaning = isinstance(given, str | os.PathLike | int)
    else:
        keeps_its_meaning = kind is float or isinstance(given, str) or value == given
    if not keeps_its_meaning or (isinstance(given, bool) and kind is not bool):
        raise TypeError(f"it takes a value of the type {kind.__name__}")
    return value


def refuse_idle_flags(given: Iterable[str], config: Config) -> None:
    """A flag that would change nothing in training is probably a mistake."""
    for name in given:
        refusal = f"{flag_of(name)} doesn't apply to"
        require(name != "alpha" or config.reward == "r1", f"{refusal} --reward r2")
        require(name != "max_skip" or config.moves == "forward", f"{refusal} --moves any")
        require(name != "explain", f"{refusal} anything but --predict")
        about_files = name in ("text_column", "label_column", "encoding", "test_file")
        require(not about_files or config.dataset not in ("toy", *skim.BENCHMARKS), f"{refusal} {config.dataset}")

"""glance.py's command line: its flags, its report, and a file of texts to predict."""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import skim
from skim_extras.terminal import as_a_command, printable
from support import console

SETTINGS: dict[str, Any] = dict(  # the flags that are skim's, each with its default here
    dataset="imdb",
    extractor="roberta",
    train_size="2500",
    finetune_size="7000",
    test_size="4000",
    chunk_size=40,
    max_tokens=4000,
    alpha=0.03,
    seed=0,
)
ABOUT_FILES = ("data_dir", "text_column", "label_column", "encoding")  # these are skim's too, and have its defaults
TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
ENDS = dict(agent="the agent", bag="the bag alone", encoder="the encoder on every chunk", both="both, on every chunk")
LEGEND = """The first two rules answer from the encoder alone. A cascade reads every chunk where the bag is unsure.
The last three start from the bag's belief, as the agent does. A dash means that the first step costs more than that."""


def parse(argv: list[str] | None) -> dict[str, Any]:
    """The flags that were given, and no others."""
    parser = argparse.ArgumentParser(description="Trains an agent that glances first, or predicts with a saved one.")
    for name, default in SETTINGS.items():
        parser.add_argument("--" + name.replace("_", "-"), help=f"as in skim.py (default: {default})")
    for name in ABOUT_FILES:
        parser.add_argument("--" + name.replace("_", "-"), help="as in skim.py")
    parser.add_argument("--frozen", action="store_const", const=True, help="don't fine-tune the encoder")
    parser.add_argument("--split", choices=["validation", "test"], help="the one to report on (default: test)")
    parser.add_argument("--out", metavar="DIR", help="for the run (default: a new folder in runs/)")
    parser.add_argument("--load", metavar="DIR", help="a saved run, for --predict")
    parser.add_argument("--predict", metavar="FILE", help="a UTF-8 file with one text to a line")
    return {name: value for name, value in vars(console.parse(parser, argv)).items() if value is not None}


def config_of(flags: dict[str, Any]) -> skim.Config:
    settings = SETTINGS | {name: flags[name] for name in (*SETTINGS, *ABOUT_FILES, "out") if name in flags}
    if settings["extractor"] == "cnn":
        raise skim.SkimError("the glance needs a pretrained --extractor: the CNN is no stronger than the bag of words")
    if "frozen" in flags and "finetune_size" in flags:
        raise skim.SkimError("--finetune-size doesn't apply to --frozen")
    settings |= dict(finetune_size=None) if "frozen" in flags else dict(finetune=True)
    settings |= dict(test_size=1) if flags.get("split") == "validation" else {}  # which saves encoding them
    config = skim.Config(**settings, moves="any", batch_size=64)
    return replace(config, entropy=config.alpha)


def lines_of(name: str) -> list[str]:
    if Path(name).suffix.lower() in TABLES:
        raise skim.SkimError(f"{name} is a table: save its texts one to a line, or give them to glance.load's predict")
    remedy = "save it as UTF-8 text"
    try:
        with open(Path(name).expanduser(), encoding="utf-8-sig") as file:
            lines = [line.rstrip("\n") for line in file]
    except UnicodeDecodeError as error:
        raise skim.SkimError(f"{name} isn't UTF-8: {remedy}") from error
    if any("\0" in line for line in lines):
        raise skim.SkimError(f"{name} has zero bytes, as UTF-16 has: {remedy}")
    return lines


def show(result: dict[str, Any], folder: Path) -> None:
    lines = [f"On {result['sizes'][result['split']]:,} {result['split']} texts"]
    for name, words in ENDS.items():
        lines.append("{:32}{accuracy:6.1%} at {tokens:.1f} tokens encoded".format(words, **result[name]))
    lines.append(f"The agent reads no chunk of {result['agent']['unread']:.0%} of them.\n")
    _, *budgets = next(iter(result["rules"].values()))
    lines.append(f"{'until sure, at the FLOPs of':28}{'the agent':>10}" + "".join(f"{n:>4} tokens" for n in budgets))
    for name, accuracies in result["rules"].items():
        first, *others = ("-" if accuracy is None else f"{accuracy:.1%}" for accuracy in accuracies.values())
        lines.append(f"{name:32}{first:>6}" + "".join(f"{other:>11}" for other in others))
    print(*lines, LEGEND, f"Saved in {printable(str(folder))}", sep="\n")


def obey(flags: dict[str, Any], run: Callable[..., dict[str, Any]], load: Callable[[str], Any]) -> None:
    if not flags.keys() & {"load", "predict"}:
        run(config_of(flags), flags.get("split", "test"))
        return
    if flags.keys() != {"load", "predict"}:
        raise skim.SkimError("--load and --predict go together, and with no other flag")
    texts = lines_of(flags["predict"])
    for line in load(flags["load"]).predict(texts):
        print(json.dumps(line))


def main(run: Callable[..., dict[str, Any]], load: Callable[[str], Any], argv: list[str] | None = None) -> None:
    with as_a_command():
        obey(parse(argv), run, load)

"""Folders: of Parquet shards, at any depth; or of text files, with a folder for each label."""

import re
from collections.abc import Iterator
from pathlib import Path

import skim

from ..terminal import say
from .columns import Cells, Table, Wanted
from .files import TABLES, Lines, open_bytes, suffix_of
from .shards import is_shard, listed, natural_key, of_one_split, read_shards, split_of

# What systems and authors leave beside the data.
CLUTTER = re.compile(
    r"(?i)\..*|__MACOSX|_SUCCESS|_(common_)?metadata|Thumbs\.db|desktop\.ini|(README|LICEN[CS]E)(\.\w+)?"
)
UNSETTLED = {"_delta_log", "_temporary"}  # beside these, a shard may be an old or an unfinished one
UNLABELLED = {"unsup", "unsupervised", "unlabelled", "unlabeled"}  # IMDB's train/ has unsup/


def read_folder(folder: Path, encoding: str, wanted: list[Wanted], purpose: str) -> Table:
    files = list(files_under(folder, set()))
    if any(map(is_shard, files)):
        return read_shards(folder, [path.relative_to(folder) for path in files], wanted, purpose)
    if purpose != "predict":
        return read_labelled_texts(folder, encoding, purpose)
    is_flat = files and all(path.parent == folder for path in files)
    skim.require(is_flat, f"{folder} has no Parquet files: --predict takes a file, or a folder of text files alone")
    say(f"{folder}: each file is one text")
    return Table((text_of(path, encoding),) for path in sorted(files, key=natural_key))


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its files and its folders, in an order that is the same on every system."""
    with skim.refusing(f"can't read {folder}", "check its permissions", OSError):
        paths = [path for path in folder.iterdir() if not CLUTTER.fullmatch(path.name)]
        paths.sort(key=lambda path: path.name)
        files = [path for path in paths if not path.is_dir()]
        return files, [path for path in paths if path.is_dir()]


def files_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    skim.require(folder.name not in UNSETTLED, f"{folder} is a sign of old or unfinished shards: export the table anew")
    skim.require(folder.resolve() not in seen, f"{folder} is reached twice, through a link: remove the link")
    seen.add(folder.resolve())
    files, folders = contents(folder)
    yield from files
    for inner in folders:
        yield from files_under(inner, seen)


def read_labelled_texts(folder: Path, encoding: str, purpose: str) -> Table:
    files, folders = contents(folder)
    if len(folders) == 1 and contents(folders[0])[1]:  # one folder can't be the labels: it holds them
        return read_labelled_texts(folders[0], encoding, purpose)
    if folders and all(map(split_of, folders)):
        chosen = of_one_split({Path(path.name) for path in folders}, folder, purpose)
        skim.require(len(chosen) == 1, f"{folder} has several folders to {purpose} on: name one")
        return read_labelled_texts(folder / chosen.pop(), encoding, purpose)

    labels = [path for path in folders if path.name.lower() not in UNLABELLED]
    skim.require(labels, f"{folder} has no Parquet files, and no folder of text files for each label: name a file")
    if others := [Path(path.name) for path in folders + files if path not in labels]:
        say(f"{folder}: each folder is a label, and these have none and are left out: {listed(others)}")

    def rows() -> Iterator[Cells]:
        for label in labels:
            texts, inner = contents(label)
            for path in inner + texts:
                yield text_of(path, encoding), label.name

    return Table(rows(), class_names=[skim.tidy(path.name) for path in labels])


def text_of(path: Path, encoding: str) -> str:
    name = str(path)
    is_text = path.is_file() and suffix_of(name) not in TABLES
    skim.require(
        is_text, f"{name} isn't a text file: name one table, or for training the folder of the labels' folders"
    )
    _, blocks = open_bytes(name)
    return "".join(Lines(blocks, name, encoding)).strip()

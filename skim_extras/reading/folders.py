"""Folders: of Parquet shards, as on the hub; or with a folder of text files for each label."""

import re
from collections.abc import Iterator
from pathlib import Path

import skim

from .columns import Cells, Table, Wanted
from .files import Lines, open_bytes, suffix_of
from .parquet import read_parquet

# What systems and authors leave beside the data.
CLUTTER = re.compile(r"\..*|__MACOSX|_SUCCESS|Thumbs\.db|desktop\.ini|(README|LICEN[CS]E)(\.\w+)?", re.IGNORECASE)
SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|unsup)(ing|id|idation|ervised)?(?![a-z])")
SHARD = re.compile(r"(?P<split>.*)-\d+-of-(?P<total>\d+)")
UNLABELLED = {"unsup", "unsupervised", "unlabelled", "unlabeled"}  # IMDB's train/ has unsup/
TABLES = {".csv", ".tsv", ".jsonl", ".parquet"}


def read_folder(folder: Path, encoding: str, wanted: list[Wanted], purpose: str) -> Table:
    files, folders = contents(folder)
    if shards := [path for path in files if path.suffix.lower() == ".parquet"]:
        return read_shards(of_one_split(shards, purpose), wanted)
    # One folder can't be the labels: it holds the data, as data/ does on the hub.
    if len(folders) == 1 and is_a_dataset(folders[0]):
        return read_folder(folders[0], encoding, wanted, purpose)
    if folders and all(split_of(path) for path in folders):
        chosen = of_one_split(folders, purpose)
        skim.require(len(chosen) == 1, f"{folder} has several folders to {purpose} on: name one")
        return read_folder(chosen[0], encoding, wanted, purpose)

    skim.require(purpose != "predict", f"{folder} is a folder with no Parquet files: --predict takes a file of texts")
    labels = [path for path in folders if path.name.lower() not in UNLABELLED]
    skim.require(labels, f"{folder} has no Parquet files, and no folder of text files for each label: name a file")
    if others := [path.name for path in folders + files if path not in labels]:
        skim.say(f"{folder}: each folder is a label, and these have none and are left out: {str(others):.300}")
    return Table(labelled_files(labels, encoding), class_names=[skim.tidy(path.name) for path in labels])


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its files and its folders, in an order that is the same on every system."""
    with skim.refusing(f"can't read {folder}", "check its permissions", OSError):
        paths = [path for path in folder.iterdir() if not CLUTTER.fullmatch(path.name)]
        paths.sort(key=lambda path: path.name)
        files = [path for path in paths if not path.is_dir()]
        return files, [path for path in paths if path.is_dir()]


def is_a_dataset(folder: Path) -> bool:
    files, folders = contents(folder)
    return bool(folders) or any(path.suffix.lower() == ".parquet" for path in files)


def split_of(path: Path) -> str:
    """The split that a name speaks of, if any: train for 20news-bydate-train, and for train-00000-of-00002."""
    splits = SPLIT.findall(path.name.lower())
    return splits[-1][0] if splits else ""


def of_one_split(paths: list[Path], purpose: str) -> list[Path]:
    """The paths of the split that serves the purpose, so that test texts are never trained on."""
    folder = paths[0].parent
    splits = {split_of(path) for path in paths}
    if len(splits) > 1:
        names = f"{str([path.name for path in paths]):.300}"
        skim.require(purpose in splits, f"{folder} holds several splits, {names}: name the one to {purpose} on")
        paths = [path for path in paths if split_of(path) == purpose]
        note = f"{folder} holds several splits, and only the {purpose} split is read here"
        if purpose == "train" and "test" in splits:
            note += f". For its test split, give --test-file {folder}"
        skim.say(note)
    return paths


def read_shards(shards: list[Path], wanted: list[Wanted]) -> Table:
    sets = {found["split"] for path in shards if (found := SHARD.match(path.name))}
    skim.require(len(sets) < 2, f"{shards[0].parent} holds the shards of {sorted(sets)}: keep each set in a folder")
    say_if_shards_are_missing(shards)
    first = read_shard(shards[0], wanted)

    def rows() -> Iterator[Cells]:
        yield from first.rows
        for path in shards[1:]:
            table = read_shard(path, wanted)
            is_alike = table.columns == first.columns and table.class_names == first.class_names
            skim.require(is_alike, f"{path} and {shards[0].name} differ in their columns or classes: name one file")
            yield from table.rows

    return Table(rows(), first.columns, first.class_names)


def read_shard(path: Path, wanted: list[Wanted]) -> Table:
    _, blocks = open_bytes(str(path))
    return read_parquet(blocks, str(path), wanted)


def say_if_shards_are_missing(shards: list[Path]) -> None:
    found = SHARD.match(shards[0].name)
    if found and len(shards) < int(found["total"]):
        part = f"only {len(shards)} of the {int(found['total'])} shards of {found['split']}"
        skim.say(f"{shards[0]}: reading {part}. To read them all, name a folder that holds them all")


def labelled_files(folders: list[Path], encoding: str) -> Iterator[Cells]:
    """Each file is a text, whose label is the name of its folder."""
    for folder in folders:
        files, inner = contents(folder)
        for path in inner + files:
            name = str(path)
            if not path.is_file() or suffix_of(name) in TABLES:
                problem = f"{name} isn't a text file, and so {folder.name} isn't the folder of a label"
                raise skim.SkimError(f"{problem}: name one table, or the folder that holds the labels' folders")
            _, blocks = open_bytes(name)
            yield "".join(Lines(blocks, name, encoding)).strip(), folder.name

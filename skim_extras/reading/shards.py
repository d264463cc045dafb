"""Which of a folder's Parquet files make the split that is asked for, and in what order. Paths start at the folder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import skim

from ..terminal import say
from .columns import Cells, Table, Wanted
from .files import TABLES, open_bytes, suffix_of
from .parquet import read_parquet

SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev|eval|unsup)(?:ing|id|idation|uation|ervised|set|data)?(?![a-z])")
NUMBERED = re.compile(r"(?P<set>.*?)[-_.]?(?P<number>\d+)-of-(?P<total>\d+).*")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_shard(path: Path) -> bool:
    return suffix_of(path.name) == ".parquet"


def listed(paths: Iterable[Path]) -> str:
    return f"{str(sorted(path.as_posix() for path in paths)):.300}"


def natural_key(path: Path) -> list[tuple[str, str]]:
    """Sorts part-2 before part-10, in the names of folders too."""
    key = []
    for name in path.parts:
        if re.fullmatch(r"[0-9a-f]{8}\.parquet", name):  # polars counts in hexadecimal
            name = f"{int(name[:8], 16)}.parquet"
        key.append((re.sub(r"\d+", lambda number: number[0].zfill(20), name), name))
    return key


def partition_of(shard: Path) -> dict[str, str]:
    """The columns that its folders give, as label=007/ does. Their values stay text, which pyarrow's wouldn't."""
    pairs = [name.split("=", 1) for name in shard.parent.parts if "=" in name]
    return {unquote(key): "" if value == NULL_PARTITION else unquote(value) for key, value in pairs}


def read_shards(folder: Path, files: list[Path], wanted: list[Wanted], purpose: str) -> Table:
    shards = sorted(filter(is_shard, files), key=natural_key)
    places = places_of(shards, wanted)
    chosen = of_one_split(set(places.values()), folder, purpose)
    shards = [shard for shard in shards if places[shard] in chosen]
    check_numbers(shards, folder)
    leave_out([path for path in files if not is_shard(path)], shards[0], folder, purpose)
    if len(homes := {places[shard].parent for shard in shards}) > 1:
        say(f"{folder}: the shards in {listed(homes)} are read together")

    def read(shard: Path) -> Table:
        name = str(folder / shard)
        _, blocks = open_bytes(name)
        return read_parquet(blocks, name, wanted, partition_of(shard))

    def rows() -> Iterator[Cells]:
        yield from first.rows
        for shard in shards[1:]:
            table = read(shard)
            is_alike = table.columns == first.columns and table.class_names == first.class_names
            skim.require(
                is_alike, f"{folder / shard} and {shards[0]} differ in their columns or classes: name one file"
            )
            yield from table.rows

    first = read(shards[0])
    return Table(rows(), first.columns, first.class_names)


def leave_out(others: list[Path], shard: Path, folder: Path, purpose: str) -> None:
    """Names the files that aren't Parquet, unless they are the split that is asked for, and the shard is of another."""
    in_tables = {split_of(Path(name)) for path in others if suffix_of(path.name) in TABLES for name in path.parts}
    in_shard = {split_of(Path(name)) for name in shard.parts} - {""}
    if in_shard and purpose in in_tables - in_shard:
        raise skim.SkimError(f"the {purpose} split of {folder} isn't Parquet: name its file")
    if others:
        say(f"{folder}: these aren't Parquet, and are left out: {listed(others)}")


def places_of(shards: list[Path], wanted: list[Wanted]) -> dict[Path, Path]:
    """Each shard's path, from where the paths part as far as the first name of a split."""
    splits_under = defaultdict(set)
    for shard in shards:
        for key, value in partition_of(shard).items():
            if SPLIT.fullmatch(value.lower()) and not any(want.is_named_in([key]) for want in wanted):
                splits_under[key].add(value)
    # fold=train beside fold=test is a split. vehicle=train beside vehicle=bus is data.
    split_keys = {"split"} | {key for key, splits in splits_under.items() if len(splits) > 1}

    top = os.path.commonpath([shard.parent for shard in shards])
    places = {}
    for shard in shards:
        place = Path()
        for name in shard.parent.relative_to(top).parts:
            key, _, value = name.rpartition("=")
            if not split_of(place) and (not key or unquote(key) in split_keys):
                place /= value
        places[shard] = place if split_of(place) else place / shard.name
    return places


def split_of(path: Path) -> str:
    """The split that a name speaks of, if any: train for 20news-bydate-train, and for train-00000-of-00002."""
    splits = SPLIT.findall(path.name.lower())
    return splits[-1] if splits else ""


def of_one_split(places: set[Path], folder: Path, purpose: str) -> set[Path]:
    """The places of the split that serves the purpose, so that test texts are never trained on."""
    splits = set(map(split_of, places))
    if len(splits) == 1:
        return places
    doubt = f"can't tell which of {listed(places)} in {folder} are splits"
    skim.require(are_splits(places, purpose), f"{doubt}: name one, or rename them, or sort them into train/ and test/")
    chosen = {place for place in places if split_of(place) == purpose}
    homes = {place.parent for place in chosen}
    skim.require(len(homes) == 1, f"{folder} holds several splits, {listed(places)}: name the one to {purpose} on")
    note = f"{folder} holds several splits: {listed(chosen)} is read, and not {listed(places - chosen)}"
    if purpose == "train" and "test" in splits:
        note += f". For its test split, give --test-file {folder}"
    say(note)
    return chosen


def are_splits(places: set[Path], purpose: str) -> bool:
    """Whether the names are surely those of splits. train_reviews beside bus_reviews, or beside test_drives, isn't."""
    splits = set(map(split_of, places))
    if "" in splits:  # what has no split's name may be a part of this one, unless this one is plainly whole
        is_whole = all(SPLIT.fullmatch(stem_of(place)) for place in places if split_of(place) == purpose)
        return is_whole and (len(splits) > 2 or all(NUMBERED.match(place.name) for place in places))
    # One is nothing but a split, or two differ only in that.
    forms = {(split_of(place), re.sub(r"[\W\d_]", "", SPLIT.sub("", stem_of(place)))) for place in places}
    rests = {rest for _, rest in forms}
    return "" in rests or len(rests) < len(forms)


def stem_of(place: Path) -> str:
    """train for both train.parquet and train-00000-of-00002.parquet."""
    name = place.name.lower().partition(".parquet")[0]
    return NUMBERED.sub(r"\g<set>", name)


def check_numbers(shards: list[Path], folder: Path) -> None:
    """Where shards are numbered, as in 00000-of-00002, each partition must hold one whole set and nothing else."""
    partitions = defaultdict(list)
    for shard in shards:
        partitions[tuple(partition_of(shard).items())].append(shard)
    for paths in partitions.values():
        numbered = [found for path in paths if (found := NUMBERED.match(path.name))]
        if not numbered:
            continue
        sets = {(found["set"], int(found["total"])) for found in numbered}
        numbers = {int(found["number"]) for found in numbered}
        total = int(numbered[0]["total"])
        is_one_set = len(sets) == 1 and len(numbers) == len(paths) <= total
        remedy = "delete the old ones, or keep each set in a folder and name that"
        skim.require(is_one_set, f"{folder} holds several sets of shards, {listed(paths)}: {remedy}")
        problem = f"{folder} holds only {len(paths)} of the {total} shards, {listed(paths)}"
        skim.require(len(paths) == total, f"{problem}: add the rest, or name one file")

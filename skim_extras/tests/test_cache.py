"""The cache gives the encoder's own vectors, and gives nobody the words."""

import json
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import skim
from skim import Config, SkimError
from skim_extras.encoders import cache
from skim_extras.tests.helpers import QUICK, SMALL, command, finished, make_agent, refusal, result_in, small_rows

pytestmark = pytest.mark.usefixtures("few_validation_texts")
has_modes = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")


def cached_extractor(folder):
    extractor = make_agent(extractor=folder).extractor
    cache.keep_on_disk(extractor)
    return extractor


def prepared(extractor, tokens):
    """The vector of a chunk, after the extractor was prepared for training on it."""
    cache.keep_on_disk(extractor)
    skim.prepare_encoder(extractor, {"train": [skim.Example("", torch.tensor(tokens), 0)]}, Config())
    return extractor.look_up([tuple(tokens)])


def test_one_seed_gives_one_result_with_the_cache_empty_or_full(encoders, monkeypatch):
    flags = ["--extractor", encoders["distilbert"], *QUICK]
    command(*flags, "--out", "empty")
    monkeypatch.setattr(cache.Cache, "update", None)  # from here on, everything must come from the cache
    command(*flags, "--out", "full")
    command(*flags, "--out", "other", "--seed", 1)
    empty, full, other = ((r["history"], r["agent"]) for r in map(result_in, ["empty", "full", "other"]))
    assert empty == full != other


def test_two_runs_share_a_cache_and_get_the_encoders_own_vectors(encoders):
    extractors = [cached_extractor(encoders["roberta"]) for _ in range(2)]
    tokens, lengths = torch.randint(8, 30, (30, 8, 4)), torch.arange(8) % 5
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda read: [read(batch, lengths) for batch in tokens], extractors))
    extractors[0].cache = None
    for vectors in found:
        assert_close(vectors, [extractors[0](batch, lengths) for batch in tokens])


@pytest.mark.parametrize("damage", ["zeroblob(64)", "NULL", "7", "the whole file"])
def test_a_damaged_cache_is_named_and_never_trusted(encoders, damage):
    read, chunk = cached_extractor(encoders["distilbert"]), (torch.tensor([[9, 10]]), torch.tensor([2]))
    read(*chunk)
    read.cache.clear()  # as in a later run
    if damage == "the whole file":
        read.cache.path.write_bytes(b"junk" * 1000)
    else:
        sqlite3.connect(read.cache.path, isolation_level=None).execute(f"UPDATE chunks SET vector = {damage}")
    with pytest.raises(SkimError, match="vectors-.*sqlite.*delete it"):
        read(*chunk)


def test_the_vectors_held_in_memory_have_a_bound_and_spare_the_disk(encoders, monkeypatch):
    monkeypatch.setattr(cache, "MAX_HELD", 5 * 16 * 4)  # five vectors
    read, tokens, lengths = cached_extractor(encoders["roberta"]), torch.arange(8, 28).view(10, 2), torch.full((10,), 2)
    vectors = read(tokens, lengths)
    assert len(read.cache) == 5 and torch.equal(read(tokens, lengths), vectors)
    read.cache.path.write_bytes(b"junk" * 1000)
    assert torch.equal(read(tokens[:5], lengths[:5]), vectors[:5])


def test_a_kill_in_the_middle_of_a_write_leaves_the_earlier_vectors(encoders):
    read, chunk = cached_extractor(encoders["distilbert"]), (torch.tensor([[9, 10]]), torch.tensor([2]))
    vector = read(*chunk)
    program = """import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE chunks SET vector = zeroblob(1000000)")
os._exit(0)"""
    subprocess.run([sys.executable, "-c", program, read.cache.path], check=True)
    later = cached_extractor(encoders["distilbert"])
    later.encode = None
    assert Path(f"{read.cache.path}-journal").exists() and torch.equal(later(*chunk), vector)


def test_a_changed_config_with_the_same_weights_gets_no_stale_vector(encoders):
    settings = Path(shutil.copytree(encoders["distilbert"], "model"), "config.json")
    before = prepared(make_agent(extractor="model").extractor, [9, 10])
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"activation": "relu"}))
    read = make_agent(extractor="model").extractor
    assert torch.equal(prepared(read, [9, 10]), read.encode([[9, 10]]))
    assert not torch.allclose(before, read.encode([[9, 10]]))


def test_a_subclass_that_encodes_in_its_own_way_neither_gets_nor_leaves_stale_vectors(encoders):
    class Negated(skim.Pretrained):
        def encode(self, chunks):
            return -super().encode(chunks)

    config = Config(extractor=encoders["distilbert"], device="cpu", precision="float32")
    first, usual, again = (prepared(kind(config), [9, 10]) for kind in (Negated, skim.Pretrained, Negated))
    assert torch.equal(first, -usual) and torch.equal(again, first)


def test_the_cache_holds_no_token(encoders):
    read = cached_extractor(encoders["roberta"])
    read(torch.arange(100, 120)[None], torch.tensor([20]))
    with closing(sqlite3.connect(read.cache.path)) as database:
        [(digest, vector, checksum)] = database.execute("SELECT * FROM chunks")
    assert (len(digest), len(vector), type(checksum)) == (16, 16 * 4, int)  # too short for 20 tokens
    assert b"101" not in digest and bytes([100, 101]) not in digest


@has_modes
@pytest.mark.parametrize("existed", [False, True])
def test_the_cache_is_private(encoders, existed):
    if existed:
        Path("cache").mkdir(0o755)
        Path("cache/vectors-0123456789abcdef.sqlite").touch(0o644)
    command("--extractor", encoders["distilbert"], "--finetune", *QUICK)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [Path("cache"), *Path("cache").iterdir()]}
    assert modes.pop("cache") == 0o700 and list(modes.values()) == [0o600] * (2 + existed)


@has_modes
def test_a_folder_that_others_use_too_keeps_its_mode_and_their_files(encoders, monkeypatch):
    def unless_theirs(method):
        def guarded(path, *arguments):
            if path.name in theirs:
                raise PermissionError(1, "Operation not permitted")
            return method(path, *arguments)

        return guarded

    theirs = ["notes.txt", "vectors-0123456789abcdef.sqlite"]
    Path("cache").mkdir()
    Path("cache").chmod(0o777)
    for name in theirs:
        Path("cache", name).touch()
    for name in "chmod", "unlink":
        monkeypatch.setattr(Path, name, unless_theirs(getattr(Path, name)))
    ours = cached_extractor(encoders["distilbert"]).cache.path
    assert [stat.S_IMODE(path.stat().st_mode) for path in (ours.parent, ours)] == [0o777, 0o600]
    assert sorted(os.listdir("cache")) == sorted([*theirs, ours.name])
    theirs.append(ours.name)
    with pytest.raises(SkimError, match="set SKIM_CACHE_DIR to another folder"):
        cached_extractor(encoders["distilbert"])


@pytest.mark.parametrize("flags", [[], ["--finetune"]])
def test_a_cache_that_cannot_be_made_is_refused_before_training(encoders, flags, capsys, monkeypatch):
    Path("cache").touch()
    monkeypatch.setattr(skim, "fit", None)
    assert "set SKIM_CACHE_DIR" in refusal(capsys, "--extractor", encoders["distilbert"], *QUICK, *flags)


def test_a_branch_encodes_nothing_again(encoders, monkeypatch):
    trunk = skim.Experiment(Config(**SMALL, extractor=encoders["distilbert"]), small_rows(70))
    trunk.prepare()
    trunk.train_reader()
    monkeypatch.setattr(skim.Pretrained, "encode", None)
    branch = trunk.branch(alpha=0.5)
    assert finished(branch)["config"]["alpha"] == 0.5 and branch.agent.extractor is trunk.reader.extractor

"""A frozen encoder's vectors on disk, where later runs, and runs at the same time, find them."""

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from zlib import crc32

import torch
from torch import Tensor

import skim
from skim import Chunk

from .checks import instructions_of, traits_of
from .pretrained import Pretrained
from .private import private_file

MAX_HELD = 500_000_000  # bytes of vectors in memory


def keep_on_disk(extractor: Pretrained) -> None:
    """Gives a frozen encoder the cache on disk, unless it is of a subclass, whose vectors may differ."""
    if type(extractor).encode is Pretrained.encode:
        extractor.cache = Cache(extractor)


class Cache(dict[Chunk, Tensor]):
    """A dictionary that holds its first vectors, and finds the rest in a file.

    The file knows a chunk only by a digest, so it holds no words.
    """

    def __init__(self, extractor: Pretrained) -> None:
        super().__init__()
        encoder = extractor.encoder
        made_from = [extractor.fingerprint, str(encoder.dtype), traits_of(extractor.tokenizer, encoder)]
        made_from.append(instructions_of(extractor.encode.__code__))
        self.path = private_file("vectors", made_from, ".sqlite")
        with self.refusing():
            self.path.touch(0o600)  # SQLite gives its journal the same mode

    @cached_property
    def database(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, timeout=120, check_same_thread=False)
        database.execute("CREATE TABLE IF NOT EXISTS chunks (digest BLOB PRIMARY KEY, vector, checksum)")
        return database

    def __contains__(self, chunk: object) -> bool:
        return super().__contains__(chunk) or (isinstance(chunk, tuple) and self.read(chunk) is not None)

    def __missing__(self, chunk: Chunk) -> Tensor:
        vector = self.read(chunk)
        if vector is None:
            raise KeyError(chunk)
        return vector

    def read(self, chunk: Chunk) -> Tensor | None:
        key = key_of(chunk)
        with self.refusing():
            rows = self.database.execute("SELECT vector, checksum FROM chunks WHERE digest = ?", [key]).fetchall()
            if not rows:
                return None
            [(blob, checksum)] = rows
            if not isinstance(blob, bytes) or crc32(key + blob) != checksum:
                raise sqlite3.DatabaseError("it is damaged")
        return self.hold(chunk, torch.frombuffer(bytearray(blob), dtype=torch.float32))

    def update(self, vectors: Iterable[tuple[Chunk, Tensor]]) -> None:  # type: ignore[override]
        """Adds all of them or, after a kill, none."""
        rows = []
        for chunk, vector in vectors:
            key, blob = key_of(chunk), self.hold(chunk, vector).numpy().tobytes()
            rows.append((key, blob, crc32(key + blob)))
        with self.refusing(), self.database:
            self.database.executemany("INSERT OR IGNORE INTO chunks VALUES (?, ?, ?)", rows)

    def hold(self, chunk: Chunk, vector: Tensor) -> Tensor:
        if len(self) * vector.nbytes < MAX_HELD:
            self[chunk] = vector
        return vector

    def refusing(self) -> AbstractContextManager[None]:
        remedy = "delete it, or set SKIM_CACHE_DIR"
        return skim.refusing(f"can't use the cache {self.path}", remedy, sqlite3.Error, OSError)

    def __getstate__(self) -> dict[str, object]:  # a copy of an agent opens the file for itself
        return {"path": self.path}

    def __del__(self) -> None:
        if "database" in vars(self):
            self.database.close()


def key_of(chunk: Chunk) -> bytes:
    return hashlib.sha256(str(chunk).encode()).digest()[:16]

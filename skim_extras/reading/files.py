"""From a file's name to its bytes, and from those to its lines, a block at a time."""

import codecs
import gzip
import io
import itertools
import os
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import skim

from .columns import Cells

MAX_BYTES = 500_000_000  # in a file once it is unpacked, or in a folder
MAX_ROWS = 2_000_000  # with MAX_BYTES, as many as can be read and split in 4 GB
MAX_LINE = 20_000_000  # characters
BLOCK = 2**16  # bytes read at a time
TABLES = {".csv", ".tsv", ".jsonl", ".parquet"}

# How a file starts that skim doesn't read, and what to do about it.
OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet, such as .xlsx, or a zip file: save it as CSV UTF-8",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, and not by gzip: unpack it first",
    rb"(?s).{257}ustar(\x00| {2}\x00)": "a tar archive: unpack it first",
}


def suffix_of(name: str) -> str:
    """.csv for both a.csv and A.CSV.GZ."""
    return Path(name.lower().removesuffix(".gz")).suffix


def is_open_pipe(name: str) -> bool:
    """Whether the name is of standard input, and that is a pipe or a terminal, which may stay open for ever."""
    with suppress(io.UnsupportedOperation):  # a program may have put a string in its place
        return name == "-" and not os.path.isfile(sys.stdin.fileno())
    return False


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise skim.SkimError(f"{name} holds over {MAX_BYTES:,} bytes: give a part of it")


def within_limits(rows: Iterable[Cells], name: str) -> Iterator[Cells]:
    """The rows of a table that is to be held whole, less the lines that are no rows."""
    size = 0
    for count, cells in enumerate(filter(None, rows), 1):
        if count > MAX_ROWS:
            raise skim.SkimError(f"{name} has over {MAX_ROWS:,} rows: give a part of it")
        size += sum(map(len, cells))
        check_size(size, name)
        yield cells


def open_bytes(name: str, is_endless: bool = False) -> tuple[bytes, Iterator[bytes]]:
    """The start of a file, which tells its format, and all its blocks. Both are unpacked if it is gzipped."""
    blocks = stored_blocks(name)
    start = first_line(blocks)
    if start.startswith(b"\x1f\x8b"):
        packed = b"".join(counted(itertools.chain([start], blocks), name))
        blocks = counted(unpacked_blocks(packed, name), name)
        start = first_line(blocks)
    for signature, advice in OTHER_FORMATS.items():
        skim.require(not re.match(signature, start), f"{name} is {advice}")
    blocks = itertools.chain([start], blocks)
    return start, blocks if is_endless else counted(blocks, name)


def stored_blocks(name: str) -> Iterator[bytes]:
    """Each block is what has arrived, so a pipe is never waited on for more."""
    with skim.refusing(f"can't read {name}", "name a file, or for --dataset agnews, imdb or toy", OSError):
        with nullcontext(sys.stdin.buffer) if name == "-" else open(os.path.expanduser(name), "rb") as file:
            while block := file.read1(BLOCK):  # type: ignore[union-attr]
                yield block


def unpacked_blocks(packed: bytes, name: str) -> Iterator[bytes]:
    with skim.refusing(f"can't unpack {name}", "copy or download it again", OSError, EOFError, zlib.error):
        file = gzip.GzipFile(fileobj=io.BytesIO(packed))
        while block := file.read(BLOCK):
            yield block


def first_line(blocks: Iterator[bytes]) -> bytes:
    """The first blocks, as far as one with a line end. A pipe may give a byte at a time."""
    start = b""
    for block in blocks:
        start += block
        if b"\n" in block or len(start) >= BLOCK:
            break
    return start


def counted(blocks: Iterable[bytes], name: str) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        size += len(block)
        check_size(size, name)
        yield block


def decoded(blocks: Iterable[bytes], name: str, encoding: str) -> Iterator[str]:
    """The text of the blocks, in which every kind of line end becomes \\n."""
    remedy = "save it as UTF-8, or give its --encoding, such as cp1252, latin-1, utf-16 or mac-roman"
    with skim.refusing(f"{name} isn't {encoding} text", remedy, UnicodeError, LookupError):
        "\n".encode(encoding)  # refuses a codec that isn't for text
        characters = codecs.getincrementaldecoder(encoding)()
        decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        for block in blocks:
            yield decoder.decode(block)
        yield decoder.decode(b"", final=True)


def whole_lines(pieces: Iterable[str], name: str) -> Iterator[str]:
    """The same text, in pieces that end where a line does."""
    unfinished = ""
    for piece in pieces:
        lines, end, rest = piece.rpartition("\n")
        if len(unfinished) + len(piece.partition("\n")[0]) > MAX_LINE:
            raise skim.SkimError(f"{name} has a line over {MAX_LINE:,} characters")
        if end:
            yield unfinished + lines + end
            unfinished = ""
        unfinished += rest
    if unfinished:
        yield unfinished


class Lines:
    """A file's lines, of which only those that have been looked at and not yet taken are held."""

    def __init__(self, blocks: Iterable[bytes], name: str, encoding: str, is_endless: bool = False) -> None:
        self.name = name
        self.is_endless = is_endless  # so that looking ahead may mean waiting
        self.taken = 0  # so far, which is the number of the latest
        self.pieces = whole_lines(decoded(blocks, name, encoding), name)
        self.start = next(self.pieces, "").removeprefix("\ufeff")  # a mark that an encoding such as utf-8 leaves in
        self.ready = deque(io.StringIO(self.start))  # those that can be taken with no more reading
        has_nulls = re.match(r"(?s).{0,3}(\x00.){4}", self.start)
        skim.require(not has_nulls, f"{name} is not text, or is in another encoding: try --encoding utf-16")

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        if not self.ready:
            self.ready.extend(io.StringIO(next(self.pieces)))
        self.taken += 1
        return self.ready.popleft()

    def ahead(self) -> Iterator[str]:
        """The lines to come, which stay to be taken."""
        self.pieces, pieces = itertools.tee(self.pieces)
        later = (line for piece in pieces for line in io.StringIO(piece))
        return itertools.chain(list(self.ready), later)

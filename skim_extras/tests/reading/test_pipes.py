"""Standard input gives its texts as they come, and the same ones as a file would."""

import gzip
import io
import os
import sys

import pytest
from sample_files import as_parquet, predicted, why, write

from skim import Config
from skim_extras.reading import texts_to_predict


class Pipe(io.RawIOBase):
    """Gives one piece for each read, and counts those that it has yet to give."""

    def __init__(self, pieces, descriptor):
        self.pieces = [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
        self.descriptor = descriptor

    def readable(self):
        return True

    def fileno(self):
        return self.descriptor

    def readinto(self, buffer):
        piece = self.pieces.pop(0) if self.pieces else b""
        buffer[: len(piece)] = piece
        return len(piece)


@pytest.fixture
def piped(monkeypatch):
    """Sends pieces down a pipe. Gives each batch, with how many pieces had been read when it came."""
    ends = os.pipe()

    def send(*pieces, **settings):
        pipe = Pipe(pieces, ends[0])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(pipe)))
        batches = texts_to_predict(Config(load="run", predict="-", **settings), {})
        return [(len(pieces) - len(pipe.pieces), batch) for batch in batches]

    yield send
    for end in ends:
        os.close(end)


@pytest.mark.parametrize("pieces, settings", [
    (["one\n", "two\nthree\n\n", "fo", "ur\n"], {}),
    (['{"text": "one"}\n', '{"text": "two"}\n{"Text": "three"}\n\n', '{"text": "fo', 'ur"}\n'], {}),
    (["id,text\n1,one\n", "2,two\n3,three\n\n", '4,"fo', 'ur"\n'], {}),
    (["id\ttext\n1\tone\n", "2\ttwo\n3\tthree\n\n", "4\tfo", "ur\n"], {}),
    (["body\none\n", "two\nthree\n", "fo", "ur\n"], dict(text_column="body")),
])  # fmt: skip
def test_texts_come_as_their_lines_do_and_those_that_are_there_go_together(piped, pieces, settings):
    assert piped(*pieces, "\n", **settings) == [(1, ["one"]), (2, ["two", "three"]), (4, ["four"])]


@pytest.mark.parametrize("content, settings, texts", [
    ("café\r\n\r\nGreat, review, buy it\rlast", {}, ["café", "Great, review, buy it", "last"]),
    ("Great, review, buy it\na, b, c\n", {}, ["Great, review, buy it", "a, b, c"]),
    ("good,review\n", {}, ["good,review"]),
    ('\ufeffid,text\r\n1,"two\r\nlines"\r\n2,\r\n3,c', {}, ["two\nlines", "", "c"]),
    ('id\ttext\n1\ta\n2\t"open\n3\tshut"\n', {}, ["a", '"open', 'shut"']),
    ('id\ttext\n1\ta\n2\t"two\nlines"\n', {}, ["a", "two\nlines"]),
    ("Export\n\nid;body\n1;a, b\n", dict(text_column="body"), ["a, b"]),
    ("a, b;1\nc;2\nd;3\n", dict(text_column="1"), ["a, b", "c", "d"]),
    ('{"id": 1}\n{"text": "a"}\n{}', {}, ["", "a", ""]),
    ("café\ntea\n".encode("utf-16"), dict(encoding="utf-16"), ["café", "tea"]),
    (gzip.compress(b"id,text\n1,a\n2,b\n"), {}, ["a", "b"]),
    (as_parquet({"text": ["a", "b"]}), {}, ["a", "b"]),
    ('"Name, in full",text\nAl,a\n', {}, ["a"]),
    ("", {}, []),
], ids=range(14))  # fmt: skip
def test_a_pipe_gives_a_files_texts_even_a_byte_at_a_time(piped, content, settings, texts):
    content = content if isinstance(content, bytes) else content.encode()
    assert predicted(write("new", content), **settings) == texts
    for size in 1, 5, 4096:
        pieces = [content[start : start + size] for start in range(0, len(content), size)]
        assert [text for _, batch in piped(*pieces, **settings) for text in batch] == texts


def test_a_pipe_is_refused_for_what_a_file_is(piped):
    assert "line 3" in why(piped, "id,text\n1,a\n", "2,b,c\n")
    assert "JSON array" in why(piped, "[\n", '{"text": "a"}\n', "]\n")
    assert "a whole table" in why(piped, '{"text": {"0": "a"}}\n')


def test_lines_that_may_be_a_table_under_a_title_come_with_a_note(piped, capsys):
    assert piped("Export\nid,text\n1,a\n") == [(1, ["Export", "id,text", "1,a"])]
    assert "if it is a table" in capsys.readouterr().err


def test_a_file_on_standard_input_is_one_batch(monkeypatch):
    with open(write("new", "a text\n" * 20_000)) as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert predicted("-") == ["a text"] * 20_000

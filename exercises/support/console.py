"""Talking to the user, on a console of any encoding or in a notebook."""

import argparse
import io
import re
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def parse(parser: argparse.ArgumentParser, argv: list[str] | None = None) -> argparse.Namespace:
    """In a notebook's cell the command line is the kernel's own, with `-f FILE`, or `--f=FILE` in VS Code."""
    parser.add_argument("-f", "--f", dest="kernel", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    del options.kernel
    return options


def escape_what_cannot_be_shown() -> None:
    """On a console that lacks a letter, as cp1252 lacks δ, printing it gives its escape and not an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal shows them and doesn't obey them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def progress_bar(name: str, items: Iterable[Item]) -> Iterable[Item]:
    """Only for work that takes a while, and seldom redrawn in a log."""
    return tqdm(items, name, leave=False, delay=2, mininterval=0.2 if sys.stderr.isatty() else 15)

"""Talking to the user, on a console of any encoding or in a notebook."""

import argparse
import io
import sys
from collections.abc import Callable


def parse(parser: argparse.ArgumentParser, argv: list[str] | None = None) -> argparse.Namespace:
    """In a notebook's cell the command line is the kernel's own, with `-f FILE`, or `--f=FILE` in VS Code."""
    parser.add_argument("-f", "--f", dest="kernel", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    del options.kernel
    return options


def limited(kind: type, is_allowed: Callable[[float], bool], rule: str) -> Callable[[str], float]:
    """The `type` of an option that takes only some numbers."""

    def number(text: str) -> float:
        if not is_allowed(kind(text)):
            raise argparse.ArgumentTypeError(f"must be {rule}")
        return kind(text)

    return number


def escape_what_cannot_be_shown() -> None:
    """On a console that lacks a letter, as cp1252 lacks δ, printing it gives its escape and not an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

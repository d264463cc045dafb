"""Printing on a console of any encoding."""

import io
import sys


def escape_what_cannot_be_shown() -> None:
    """On a console that lacks a letter, as cp1252 lacks δ, printing it gives its escape and not an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

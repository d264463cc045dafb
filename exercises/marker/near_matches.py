"""Where a missing assignment may be: under another name, or in a folder further down. It is quick to import."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from marker.catalogue import FILES

DEPTH = 4  # of the folders that are searched
SHOWN = 3  # near matches, at most
LIKENESS = 0.8  # of a misspelt name to the right one, from 0 to 1
SUFFIXES = (".py", ".ipynb", ".txt")
NOT_A_STUDENTS = ("checks", "marker", "support", "skim_extras", "venv", "__pycache__", "__MACOSX")
NUMBERED = re.compile(r"(?<![a-z0-9])(?:a|assignment)[ _-]?0*(\d+)")  # as in a5.py, or Ada_Assignment-05.py


def candidates(folder: Path) -> Iterator[Path]:
    """The files that may hold a student's code, as paths within the folder."""
    for place, folders, names in os.walk(folder):
        within = Path(place).relative_to(folder)
        deeper = len(within.parts) < DEPTH
        folders[:] = [name for name in folders if deeper and not name.startswith(".") and name not in NOT_A_STUDENTS]
        yield from (within / name for name in names if name.lower().endswith(SUFFIXES) and not name.startswith("."))


def resembles(name: str, number: int) -> bool:
    """Whether a file's name looks meant for this assignment."""
    name = name.lower()
    expected = Path(FILES[number]).stem
    numbered = NUMBERED.search(name)
    if expected in name:
        return True
    if numbered:
        return int(numbered[1]) == number
    return difflib.SequenceMatcher(None, Path(name).stem, expected).ratio() >= LIKENESS


def remark(folder: Path, number: int) -> str:
    """A sentence that names the near matches, the least deep first, or "" if there are none."""
    near = [path for path in candidates(folder) if resembles(path.name, number)]
    if not near:
        return ""
    from skim_extras.terminal import printable  # which brings torch, and `course.py --help` needs none

    near.sort(key=lambda path: (len(path.parts), path))
    names = ", ".join(printable(path.as_posix()) for path in near[:SHOWN])
    return f"Near match: {names}. Only {FILES[number]}, at the top of a student's folder, is marked."

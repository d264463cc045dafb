"""What the tests of the coursework share."""

import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from marker.catalogue import COURSE, FILES, checks_for
from marker.failure import Failure
from marker.keys import Solution
from marker.worker import attempt

SEED = int(os.environ.get("COURSE_TEST_SEED", 4711))  # an instructor's


def solution(number: int) -> str:
    return (COURSE / FILES[number]).read_text(encoding="utf-8")


def changed(source: str, old: str, new: str) -> str:
    assert source.count(old) == 1, old
    return source.replace(old, new)


def submit(folder: Path, number: int, source: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / FILES[number]
    path.write_text(source, encoding="utf-8")
    return path


@functools.cache
def key(number: int) -> Solution:
    return Solution(number, SEED)


def problems(path: Path, number: int, kind: str = "exact", named: str = "") -> dict[str, str]:
    """What went wrong in each check of a kind whose name has these words, or "". It runs in this process, for speed."""
    found = {}
    for check in checks_for(number):
        if check.kind == kind and named in check.name:
            try:
                check.judge(functools.partial(attempt, path, check), key(number))
                found[check.name] = ""
            except Failure as failure:
                found[check.name] = str(failure)
    assert found
    return found


def command(*arguments: Any, cwd: Path, **settings: str) -> subprocess.CompletedProcess[str]:
    """Runs Python as a user would, with nothing on PYTHONPATH. `settings` join its environment."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"PYTHONIOENCODING": "utf-8"} | settings
    words = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        words, cwd=cwd, env=environment, capture_output=True, encoding=environment["PYTHONIOENCODING"]
    )

"""Marks one folder of assignments, and prints the report."""

import argparse
import contextlib
import functools
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from machinery.catalogue import FILES, SECONDS, checks_for
from machinery.failure import BrokenSolution, Failure, explain
from machinery.keys import Key
from machinery.worker import Worker


class Mark(NamedTuple):
    number: int  # of the assignment
    kind: str  # "exact" or "learning"
    passed: bool


def problems(path: Path, checks: list[Any], key: Key, timeout: float | None) -> Iterator[str]:
    """What went wrong in each check, or "" for a pass."""
    if not os.path.isfile(path):
        yield from [f"expected a file {path.name}, found none"] * len(checks)
        return
    worker = Worker(path, key.number)
    try:
        try:
            worker.allow(timeout or SECONDS["exact"])
            worker.ask(None, 0)  # a file that hangs as it loads need do so only once
        except Failure as failure:
            yield from [f"loading the file: {failure}"] * len(checks)
            return
        for check in checks:
            try:
                worker.allow(timeout or SECONDS[check.kind])
                check.judge(functools.partial(worker.ask, check.name), key)
                yield ""
            except BrokenSolution:
                raise
            except Exception as error:  # even a result that breaks the check itself must not stop the class's marking
                yield explain(error, str(path))
    finally:
        worker.stop()


def grade(folder: Path, keys: Mapping[int, Key], options: argparse.Namespace) -> list[Mark]:
    """Marks the assignments that `keys` has."""
    torch.set_num_threads(1)  # as in the submission's process
    marks = []
    for number, key in keys.items():
        print(FILES[number], flush=True)
        checks = checks_for(number, options.exact)
        found: Any = problems(folder.absolute() / FILES[number], checks, key, options.timeout)
        with contextlib.closing(found):  # so that Ctrl-C ends the submission's process too
            for check, problem in zip(checks, found):
                print(f"  {'FAIL' if problem else 'pass'}  {check.name}", flush=True)
                if problem:
                    print(textwrap.indent(problem, " " * 10), flush=True)
                marks.append(Mark(number, check.kind, not problem))
    return marks


def tally(marks: list[Mark]) -> str:
    passed = sum(mark.passed for mark in marks)
    return f"{passed} passed, {len(marks) - passed} failed"


def status(marks: list[Mark]) -> int:
    return 0 if all(mark.passed for mark in marks) else 1

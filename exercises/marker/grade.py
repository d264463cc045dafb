"""Marks one folder of assignments, and prints the report."""

import argparse
import contextlib
import functools
import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from marker import near_matches
from marker.catalogue import FILES, SECONDS, checks_for
from marker.failure import BrokenSolution, Failure, Waiting, explain
from marker.keys import Key
from marker.stand_ins import StandIns
from marker.worker import Worker

PASS, FAIL, WAIT = "pass", "FAIL", "wait"  # only a student's own grade.py says the last


class Mark(NamedTuple):
    number: int  # of the assignment
    kind: str  # "exact" or "learning"
    status: str


class Finding(NamedTuple):
    status: str
    note: str = ""


def try_once(worker: Worker, check: Any, key: Key, timeout: float | None, stand_ins: StandIns | None = None) -> Finding:
    try:
        worker.allow(timeout or SECONDS[check.kind])
        check.judge(functools.partial(worker.ask, check.name, stand_ins=stand_ins), key)
    except BrokenSolution:
        raise
    except Waiting as name:
        return Finding(WAIT, f"It calls your {name}, so mend that first. Marking uses a right {name} here.")
    except Exception as error:  # even a result that breaks the check itself must not stop the class's marking
        return Finding(FAIL, explain(error, str(worker.path)))
    return Finding(PASS)


def finding_for(worker: Worker, check: Any, key: Key, timeout: float | None, wrong: list[str]) -> Finding:
    """`wrong` names the functions that have failed their own checks. The student's own code has the first try."""
    own = try_once(worker, check, key, timeout)
    if own.status == PASS or not wrong:
        return own
    names = ", ".join(wrong)
    if check.kind == "learning":  # with the solution's functions, a blank file would learn
        return Finding(FAIL, f"{own.note}\nThis check trains with all your own code, so first mend {names}.")
    helped = try_once(worker, check, key, timeout, StandIns(tuple(wrong), key.lends))
    if helped.status == PASS:
        return Finding(PASS, f"with the solution's {names}")
    return helped


def findings(path: Path, checks: list[Any], key: Key, timeout: float | None) -> Iterator[Finding]:
    """One for each check."""
    if not os.path.isfile(path):
        missing = f"expected a file {path.name}, found none"
        near = near_matches.remark(path.parent, key.number)
        yield Finding(FAIL, f"{missing}\n{near}".strip())
        yield from [Finding(FAIL, missing)] * (len(checks) - 1)
        return
    worker = Worker(path, key.number)
    try:
        try:
            worker.allow(timeout or SECONDS["exact"])
            worker.ask(None, 0)  # a file that hangs as it loads need do so only once
        except Failure as failure:
            yield from [Finding(FAIL, f"loading the file: {failure}")] * len(checks)
            return
        wrong: list[str] = []
        for check in checks:
            finding = finding_for(worker, check, key, timeout, wrong)
            if finding.status == FAIL and check.kind == "exact":
                wrong += check.of
            yield finding
    finally:
        worker.stop()


def grade(folder: Path, keys: Mapping[int, Key], options: argparse.Namespace) -> list[Mark]:
    """Marks the assignments that `keys` has."""
    torch.set_num_threads(1)  # as in the submission's process
    marks = []
    for number, key in keys.items():
        print(FILES[number], flush=True)
        checks = checks_for(number, options.exact)
        found: Any = findings(folder.absolute() / FILES[number], checks, key, options.timeout)
        with contextlib.closing(found):  # so that Ctrl-C ends the submission's process too
            for check, finding in zip(checks, found):
                print(f"  {finding.status}  {check.name}", flush=True)
                if finding.note:
                    print(textwrap.indent(finding.note, " " * 10), flush=True)
                marks.append(Mark(number, check.kind, finding.status))
    return marks


def tally(marks: list[Mark]) -> str:
    counts = Counter(mark.status for mark in marks)
    waiting = f", {counts[WAIT]} waiting" if counts[WAIT] else ""
    return f"{counts[PASS]} passed, {counts[FAIL]} failed{waiting}"


def status(marks: list[Mark]) -> int:
    return 0 if all(mark.status == PASS for mark in marks) else 1

"""Checks the assignments in this folder: all eight, or with --only N one of them.

Each is checked in a process of its own, so one that crashes or hangs fails alone.
"""

import argparse
import importlib.util
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FILES = dict(
    enumerate(
        [
            "a1_baselines.py",
            "a2_silent_bug.py",
            "a3_transformer.py",
            "a4_values.py",
            "a5_a2c.py",
            "a6_ppo.py",
            "a7_memory.py",
            "a8_preferences.py",
        ],
        1,
    )
)
EXACT_SECONDS, LEARNING_SECONDS = 60, 600  # the time that one check may take


def load(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def attempt(check: Callable[[Any], None], path: Path) -> str:
    """Runs one check on the file. Gives what went wrong, or "" for a pass."""
    import checks
    import torch

    torch.manual_seed(0)
    try:
        check(load(path))
    except checks.Mismatch as mismatch:
        return str(mismatch)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == path]
        where = f" at line {frames[-1].lineno}, in {frames[-1].name}" if frames else ""
        return f"expected a result, got {error!r:.300}{where}"
    return ""


def work(path: Path, number: int, exact_only: bool, pipe: Connection) -> None:
    """The child process. It says when it is ready, and then how each check went."""
    os.environ["TQDM_DISABLE"] = "1"
    import checks  # and with it our lab and skim, which the submission's imports will then find already loaded
    import torch
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed process would leak
    torch.set_num_threads(1)  # so that a mark doesn't depend on the number of cores
    sys.dont_write_bytecode = True
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != HERE] + [str(path.parent)]
    pipe.send("")
    with redirect_stdout(sys.stderr):  # the submission's prints stay out of the report
        for check in checks.checks_for(number, exact_only).values():
            pipe.send(attempt(check, path))


def verdicts(path: Path, number: int, exact_only: bool, timeout: float | None) -> Iterator[tuple[str, str]]:
    """Each check's name, and what went wrong in it."""
    import checks

    names = checks.checks_for(number, exact_only)
    if not path.is_file():
        yield from ((name, f"expected a file {path.name}, found none") for name in names)
        return
    context, ended = multiprocessing.get_context("spawn"), False
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=work, args=(path, number, exact_only, theirs))
    child.start()
    theirs.close()
    try:
        ours.recv()  # importing torch doesn't count against the submission
        for i, name in enumerate(names):
            if ended:
                yield name, "not run, since an earlier check crashed or hung"
                continue
            seconds = timeout or (EXACT_SECONDS if i < len(checks.EXACT[number]) else LEARNING_SECONDS)
            try:
                ended = not ours.poll(seconds)
                problem = f"expected a result within {seconds:g} s, got none" if ended else ours.recv()
            except (EOFError, BrokenPipeError):
                ended, problem = True, "expected a result, but the process died"
            yield name, problem
    finally:
        child.kill()
        child.join()


def grade(folder: Path, options: argparse.Namespace) -> int:
    """Prints the report. Gives the exit status: 0 if every check passed, else 1."""
    passed = failed = 0
    for number in sorted(set(options.only or FILES)):
        print(FILES[number], flush=True)
        for name, problem in verdicts(folder.resolve() / FILES[number], number, options.exact, options.timeout):
            print(f"  FAIL  {name}\n          {problem}" if problem else f"  pass  {name}", flush=True)
            passed, failed = passed + (not problem), failed + bool(problem)
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0)


def seconds(text: str) -> float:
    if not 0 < float(text) <= 86_400:
        raise argparse.ArgumentTypeError("must be more than 0, and a day at most")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", type=int, choices=FILES, action="append", metavar="N", help="assignment N, 1 to 8")
    parser.add_argument("--exact", action="store_true", help="only the exact checks, which take seconds")
    limits = f"{EXACT_SECONDS} for an exact one, {LEARNING_SECONDS} for a learning one"
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help=f"for each check (default: {limits})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    sys.exit(grade(HERE, parser.parse_args()))

"""Runs a submitted file in a process of its own, so that a crash or a hang ends there."""

import importlib
import io
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from marker import limits
from marker.catalogue import COURSE, checks_for, load
from marker.failure import Failure, Waiting, explain
from marker.stand_ins import StandIns, put_in


def attempt(path: Path, check: Any, seed: int, stand_ins: StandIns | None = None) -> Any:
    """Loads the file afresh and, unless `check` is None, gives what that check's `run` gives."""
    try:
        solution = load(COURSE / path.name) if stand_ins and stand_ins.lent else None
        module = load(path)
        if stand_ins:
            put_in(module, stand_ins.names, solution)
        return check and check.run(module, seed)
    except (Exception, SystemExit) as error:
        raise Failure(explain(error, str(path))) from error


def packed(reply: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    torch.save(reply, file)
    if file.tell() > limits.RESULT:  # the marker's own memory has no cap
        return packed({"problem": f"expected a result of {limits.RESULT:,} bytes at most, got {file.tell():,}"})
    return file.getvalue()


def serve(path: Path, number: int, scratch: str, pipe: Connection) -> None:
    """The child process. It says when it is ready, and then answers each request."""
    checks = {check.name: check for check in checks_for(number)}
    for module in "lab", "glance":  # like skim and support, ours is then found already loaded
        if (COURSE / f"{module}.py").exists():
            importlib.import_module(module)
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != COURSE] + [str(path.parent)]
    sys.dont_write_bytecode = True
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed process would leak
    torch.set_num_threads(1)  # so that a mark doesn't depend on the number of cores
    os.chdir(scratch)  # a file that the submission writes must not land among the marks
    output = limits.Output()
    limits.cap_memory()
    pipe.send_bytes(b"")
    while True:
        name, seed, stand_ins = pipe.recv()
        try:
            with output.capped():
                reply = {"result": attempt(path, checks.get(name), seed, stand_ins)}
        except Waiting as waiting:
            reply = {"waiting": str(waiting)}
        except Failure as failure:
            reply = {"problem": str(failure).encode(errors="backslashreplace").decode()}
        pipe.send_bytes(packed(reply))


class Worker:
    """The marker's end. After a crash or a hang, the next request starts another process."""

    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.number = number
        self.process: Any = None

    def start(self) -> None:
        os.environ["TQDM_DISABLE"] = "1"  # for the child, which reads it as it imports tqdm
        context = multiprocessing.get_context("spawn")
        self.scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.pipe, theirs = context.Pipe()
        process = context.Process(target=serve, args=(self.path, self.number, self.scratch.name, theirs))
        process.start()
        self.process = process
        theirs.close()
        self.pipe.recv_bytes()

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.scratch.cleanup()
            self.process = None

    def allow(self, seconds: float) -> None:
        """Starts the clock for the requests to come. Importing torch doesn't count against the submission."""
        if not self.process:
            self.start()
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds

    def ask(self, name: str | None, seed: int, stand_ins: StandIns | None = None) -> Any:
        """What `attempt` gives for the check of that name: tensors and plain values, never code."""
        try:
            self.pipe.send((name, seed, stand_ins))
            if not self.pipe.poll(max(0, self.deadline - time.monotonic())):
                self.stop()
                raise Failure(f"expected a result within {self.seconds:g} s, got none")
            answer = self.pipe.recv_bytes()
        except (EOFError, OSError) as error:
            self.stop()
            raise Failure("expected a result, but the process died") from error
        try:
            reply = torch.load(io.BytesIO(answer), weights_only=True)
        except Exception as error:
            raise Failure("expected plain tensors, got some other kind of object") from error
        if "waiting" in reply:
            raise Waiting(reply["waiting"])
        if "problem" in reply:
            raise Failure(reply["problem"])
        return reply["result"]

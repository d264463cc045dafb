"""Caps on a submission's process, so that one student's loop can't fill the disk or stop the class's marking."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

PRINTED = 20_000  # bytes that are passed on, each time that a check runs
MEMORY = 2 * 2**30  # bytes, on top of what torch and the checks take
RESULT = 100 * 2**20  # bytes that a check may send back to the marker


def cap_memory() -> None:
    """Past the cap, asking for memory raises an error. macOS ignores such a cap, and Windows has none."""
    if sys.platform != "linux":
        return
    import resource

    pages = int(Path("/proc/self/statm").read_text().split()[5])  # of data, so far
    cap = pages * resource.getpagesize() + MEMORY
    already, _ = resource.getrlimit(resource.RLIMIT_DATA)
    if already == resource.RLIM_INFINITY or cap < already:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


def pass_on(source: int, console: int) -> None:
    """Copies the first PRINTED bytes. It reads the rest too, or the submission would wait at a full pipe."""
    with open(source, "rb", buffering=0) as pipe:
        count = 0
        while part := pipe.read(2**16):
            shown = part[: max(0, PRINTED - count)]
            if count <= PRINTED < count + len(part):
                shown += f"\n[This check printed over {PRINTED:,} bytes. The rest is left out.]\n".encode()
            count += len(part)
            if shown:
                with contextlib.suppress(OSError):  # a closed stderr must not cost a mark
                    os.write(console, shown)


class Output:
    """Takes over the process's stdout and stderr, as files, so that it also gets what a library in C writes."""

    def __init__(self) -> None:
        self.console = os.dup(2)  # prints go to stderr, and so stay out of the report
        self.stream: TextIO = sys.stderr
        self.shut()
        # A new stream, since on Windows the old one can write only to a console.
        self.stream = open(2, "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace", closefd=False)
        sys.stdout = sys.stderr = self.stream

    def send_to(self, file: int) -> None:
        with contextlib.suppress(ValueError, OSError):  # the submission may have closed it
            self.stream.flush()
        os.dup2(file, 1)
        os.dup2(file, 2)
        os.close(file)

    def shut(self) -> None:
        self.send_to(os.open(os.devnull, os.O_WRONLY))

    @contextlib.contextmanager
    def capped(self) -> Iterator[None]:
        source, sink = os.pipe()
        copier = threading.Thread(target=pass_on, args=(source, self.console), daemon=True)
        copier.start()
        self.send_to(sink)
        try:
            yield
        finally:
            self.shut()
            copier.join(timeout=1)  # a process that the submission started may still hold the pipe

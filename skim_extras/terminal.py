"""What a user sees in a terminal: texts and names that stay text, and errors of one line."""

import io
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import skim

# torch has no one class for this. These are its words on GPUs, on Linux and macOS, on Windows, and from C++.
OUT_OF_MEMORY = "out of memory|ALLOC_FAILED|can't allocate memory|not enough memory|bad[_ ]alloc"


def say(message: str) -> None:
    print(f"skim: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal shows them and doesn't obey them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda found: ascii(found[0])[1:-1], text)


def show(title: str, text: str, lines: int = 8) -> None:
    skim.show(title, printable(text), lines)


def program() -> str:
    """The command that starts this very script, which may be a student's copy or an installed one."""
    script = Path(skim.__file__)
    if script.parent.name in ("site-packages", "dist-packages"):
        return "skim"
    python = Path(sys.executable)  # run_all.sh doesn't activate its environment, so "python" may be another
    is_active = Path(shutil.which("python") or "").parent == python.parent
    return printable(shlex.join(["python" if is_active else from_here(python), from_here(script)]))


def from_here(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@contextmanager
def as_a_command() -> Iterator[None]:
    """Inside, a mistake exits with 2 and a line that says why."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for consoles that can't show every script
    try:
        yield
    except BrokenPipeError:  # whoever was reading has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (skim.SkimError, OSError) as error:
        say(str(error))
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(OUT_OF_MEMORY, str(error)):
            raise
        say("out of memory: try a smaller --batch-size, fewer or shorter texts or, on a GPU, --device cpu")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.unraisablehook = lambda _: None  # a progress bar that was only half made would complain as it goes
        sys.exit(130)

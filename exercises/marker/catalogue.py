"""Which assignments there are, and the options that choose among their checks. It is quick to import."""

import argparse
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from support import console

COURSE = Path(__file__).resolve().parents[__name__.count(".")]  # exercises/, or a handout, where this is in support/
CHECKS = Path(__file__).resolve().parent / "checks"
NAMES = [path.name for path in CHECKS.glob("a[0-9]*_*.py")]
FILES = dict(sorted((int(name[1 : name.index("_")]), name) for name in NAMES))  # 5: "a5_a2c.py"
SECONDS = {"exact": 60, "learning": 600}  # the time that one check may take


def checks_for(number: int, exact_only: bool = False) -> list[Any]:
    """The exact checks, in the order of their file, and then its LEARNING."""
    module = importlib.import_module(f"{__package__}.checks.{Path(FILES[number]).stem}")
    exact = [check for check in vars(module).values() if getattr(check, "kind", "") == "exact"]
    return exact if exact_only else exact + module.LEARNING


def load(path: Path) -> Any:
    """Runs a file afresh, and gives it as a module."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    code = compile(path.read_bytes(), path, "exec")  # an import would trust __pycache__, which may hold other code
    exec(code, vars(module))
    return module


def add_options(parser: argparse.ArgumentParser) -> None:
    seconds = console.limited(float, lambda seconds: 0 < seconds <= 86_400, "more than 0, and a day at most")
    numbers = ", ".join(map(str, FILES))
    limits = "{exact} for an exact one, {learning} for a learning one".format(**SECONDS)
    parser.add_argument("--only", type=int, choices=FILES, action="append", metavar="N", help=f"assignment {numbers}")
    parser.add_argument("--exact", action="store_true", help="only the exact checks, which take seconds")
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help=f"for each check (default: {limits})")


def chosen(options: argparse.Namespace) -> list[int]:
    return sorted(set(options.only or FILES))

"""Which of the course's files a program needs, by its import statements."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path


def imported_names(source: str) -> Iterator[str]:
    """`from a import b` gives a.b, since b may be a module. Imports inside functions count too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_of(name: str, folder: Path) -> Iterator[str]:
    """Those in `folder` that importing this dotted name runs: a module's own, and its packages'."""
    parts = name.split(".")
    for count in range(1, len(parts) + 1):
        stem = "/".join(parts[:count])
        for path in f"{stem}.py", f"{stem}/__init__.py":
            if (folder / path).is_file():
                yield path


def needed_by(modules: Iterable[str], folder: Path) -> list[str]:
    """The paths, within `folder`, of these modules and of all that they import from there, however indirectly."""
    needed: set[str] = set()
    waiting = list(modules)
    while waiting:
        for path in files_of(waiting.pop(), folder):
            if path not in needed:
                needed.add(path)
                waiting += imported_names((folder / path).read_text(encoding="utf-8"))
    return sorted(needed)

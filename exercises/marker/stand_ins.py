"""Stand-ins for the functions of a submission that have failed their own check, so that one slip fails one check.

The instructor's marker lends the solution's versions. A handout has none, so there a stand-in only tells that it was
called: the check then waits until that function is mended.
"""

import functools
from typing import Any, NamedTuple

from marker.failure import Waiting


class StandIns(NamedTuple):
    names: tuple[str, ...]  # of functions, classes or methods: "gae", "Replay", "Layer.forward"
    lent: bool


def holder(module: Any, name: str) -> tuple[Any, str]:
    """The module or the class that has this name, and its last part."""
    *classes, attribute = name.split(".")
    return functools.reduce(getattr, classes, module), attribute


def telltale(name: str) -> Any:
    def tell(*arguments: Any, **named: Any) -> None:
        raise Waiting(name)

    return tell


def put_in(submission: Any, names: tuple[str, ...], solution: Any | None) -> None:
    for name in names:
        stand_in = getattr(*holder(solution, name)) if solution else telltale(name)
        setattr(*holder(submission, name), stand_in)

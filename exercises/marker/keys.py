"""What a submission is compared with: for an instructor the solutions, and for a student their recorded results."""

import contextlib
import functools
import io
from typing import Any

import torch

from marker.catalogue import CHECKS, COURSE, FILES, load
from marker.exact import Exact
from marker.failure import BrokenSolution

STUDENTS_SEED = 0
RECORD = "expected.pt"  # beside a handout's checks: the solutions' results, by assignment and by check


class Key:
    """One assignment's answers, on the inputs and the test texts that `seed` gives."""

    lends = False  # whether it has right functions, to stand in for a submission's wrong ones

    def __init__(self, number: int, seed: int) -> None:
        self.number = number
        self.seed = seed

    @functools.cached_property
    def module(self) -> Any:
        """Whose networks a learning check puts the trained weights in. In a handout, the student's own."""
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return load(COURSE / FILES[self.number])
        except Exception as error:
            raise BrokenSolution(f"the solution in {FILES[self.number]} doesn't load: {error!r}") from error


class Solution(Key):
    lends = True

    def __init__(self, number: int, seed: int) -> None:
        super().__init__(number, seed)
        self.outcomes: dict[str, Any] = {}  # worked out once for a whole class

    def expected(self, check: Exact) -> Any:
        if check.name not in self.outcomes:
            outcomes = check.run(self.module, self.seed)
            errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
            if errors:
                raise BrokenSolution(f"the solution in {FILES[self.number]} fails '{check.name}': {errors[0]}")
            self.outcomes[check.name] = outcomes
        return self.outcomes[check.name]


class Recorded(Key):
    def __init__(self, number: int) -> None:
        super().__init__(number, STUDENTS_SEED)
        self.outcomes = torch.load(CHECKS / RECORD, weights_only=True)[number]

    def expected(self, check: Exact) -> Any:
        return self.outcomes[check.name]

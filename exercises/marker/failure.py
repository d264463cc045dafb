"""How a check fails."""

import traceback


class Failure(Exception):
    """The submission didn't do what was expected. The message says what was, and what came."""


class Waiting(BaseException):  # so that it passes through a check's `except Exception`, and a submission's
    """The check called a function that has failed its own check. The message is that function's name."""


class BrokenSolution(Exception):
    """The instructor's own solution fails, which must cost no student a mark."""


def explain(error: BaseException, filename: str) -> str:
    """An error in words, with the last line of the submitted file that it passed through."""
    if isinstance(error, Failure):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
    where = f" at line {frames[-1].lineno}, in {frames[-1].name}" if frames else ""
    return f"expected a result, got {error!r:.300}{where}"

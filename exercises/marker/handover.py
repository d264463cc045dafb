"""Takes over a submission's `train` at the moment when it hands its work to `lab.fit` or `lab.loop`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import lab

from marker.failure import Failure

TRAINERS: dict[str, Any] = {"fit": lab.fit, "loop": lab.loop}  # as they are before a submission has run


class Handover(BaseException):
    """A call that was not made. It is no Exception, so that it passes through a submission's `except Exception`."""

    def __init__(self, trainer: str, arguments: dict[str, Any]) -> None:
        self.train = functools.partial(TRAINERS[trainer], **arguments)  # makes the call after all
        self.agent = arguments["agent"]
        self.objective: Any = arguments.get("objective")  # of lab.fit
        self.learn: Any = arguments.get("learn")  # of lab.loop


def take_over(train: Callable[[], Any], trainer: str) -> Handover:
    """Runs `train` as far as its first call of the function of lab that `trainer` names."""

    def stop(*positional: Any, **named: Any) -> None:
        arguments = inspect.signature(TRAINERS[trainer]).bind(*positional, **named).arguments
        raise Handover(trainer, arguments)

    try:
        with patch.object(lab, trainer, stop):
            train()
    except Handover as handover:
        return handover
    raise Failure(f"expected the training to go through lab.{trainer}, as in the file that you were given")

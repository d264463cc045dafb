"""Everything that skim.py calls, and the way back for messages."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

from .cache import Cache
from .checkpoints import finetune_once
from .encoders import check_encoder, describe_encoder
from .own_data import rows_to_test, texts_to_predict, training_splits
from .predicting import flags_of_loading, prediction
from .saved_runs import SavedRun
from .tuning import tune
from .values import texts_of

__all__ = [
    "Cache",
    "SavedRun",
    "check_encoder",
    "describe_encoder",
    "finetune_once",
    "flags_of_loading",
    "prediction",
    "rows_to_test",
    "texts_of",
    "texts_to_predict",
    "training_splits",
    "tune",
]


class Relay(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self.say = say

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())


@contextmanager
def opened(say: Callable[[str], None], error_type: type[Exception]) -> Iterator[ModuleType]:
    """Gives this module. Inside, a warning goes to `say`, and a refusal becomes an `error_type`."""
    from . import interface

    log = logging.getLogger("skim_extras")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [Relay(say)], False  # another handler would print users' text unescaped
    try:
        yield interface
    except ValueError as error:
        raise error_type(str(error)) from error
    finally:
        log.handlers, log.propagate = before

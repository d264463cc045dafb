"""The command line, with every flag."""

import skim

from .saved.predicting import use_saved_run
from .settings import Config, refuse_idle_flags
from .studies.experiment import run
from .terminal import as_a_command


def main(argv: list[str] | None = None) -> None:
    """The command line. A mistake exits with 2 and a line that says why."""
    with as_a_command():
        flags = skim.parse_flags(Config, argv)
        config = Config(**flags)
        if flags.keys() & {"load", "predict", "watch"}:
            use_saved_run(flags)
        else:
            refuse_idle_flags(flags, config)
            run(config)

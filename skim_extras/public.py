"""The public names that skim.py lacks, and forwards here. To patch one, patch it in the module that uses it."""

from .building import build_agent, to_examples
from .command import main
from .encoders.pretrained import Pretrained
from .encoders.tuning import finetune
from .helpers import update
from .saved.loading import load
from .saved.predicting import predictions as predictions  # for Agent.predict
from .saved.saving import save
from .settings import Config
from .studies.corpus import load_data
from .studies.experiment import Experiment, run
from .studies.outcomes import evaluate, score
from .studies.rules import until_sure
from .words import CNN, digest

__all__ = [
    "main", "run", "Experiment", "Config", "load_data", "digest", "to_examples", "build_agent", "CNN", "Pretrained",
    "finetune", "update", "evaluate", "score", "until_sure", "save", "load",
]  # fmt: skip

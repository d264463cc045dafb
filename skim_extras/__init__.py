"""What goes beyond the thesis. It builds on skim.py, whose last part is the one door to it.

studies/    Experiment and its branches, more rules to compare with, and the longer report
reading/    users' files, and values from their programs
encoders/   users' encoders, fine-tuning, and the cache on disk
saved/      loading a run of any format, and predicting with it
plot.py     learning curves, and accuracy against chunks, with drawing/
gym.py      the environment, for libraries that speak Gymnasium
helpers.py  with memory.py, what exercises/ and experiments/ share with the package
"""

from .encoders.checks import describe_encoder
from .encoders.tuning import finetune
from .helpers import update
from .saved.loading import load
from .saved.predicting import predictions, use_saved_run
from .studies.corpus import gather
from .studies.experiment import Experiment

__all__ = ["Experiment", "describe_encoder", "finetune", "gather", "load", "predictions", "update", "use_saved_run"]

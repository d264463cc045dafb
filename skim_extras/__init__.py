"""What goes beyond the thesis. It builds on skim.py, whose last part is the one door to it.

public.py    the names that skim.py forwards here, such as skim.run
command.py   the command line, with its further flags in settings.py
studies/     Experiment and its branches, the rules to compare with, and the longer report
reading/     users' files, and values from their programs
building.py  an agent and its examples, from a user's parts and texts
words.py     the CNN's words in every script, and the hashes by which a saved run knows words and texts
encoders/    users' encoders, fine-tuning, and the cache on disk
saved/       saving a run, loading one of any format, and predicting with it
plot.py      learning curves, and accuracy against chunks, with drawing/
gym.py       the environment, for libraries that speak Gymnasium
helpers.py   with terminal.py, what exercises/ and experiments/ share with the package
"""

import importlib
import sys
from types import ModuleType


def built_on(script: ModuleType) -> ModuleType:
    """public.py, with `script` as the `skim` that it imports."""
    if script.__name__ == "__main__":  # so that it isn't imported a second time
        sys.modules.setdefault("skim", script)
    if sys.modules.get("skim") is script:
        public = importlib.import_module("skim_extras.public")
        if issubclass(public.Config, script.Settings):  # else a notebook has since reloaded the script
            return public
    return imported_afresh(script)


def imported_afresh(script: ModuleType) -> ModuleType:
    """A copy of the package for this script alone. So `import skim, mine` gives two that don't mix."""
    usual = take_out_modules()
    sys.modules["skim"] = script
    try:
        return importlib.import_module("skim_extras.public")
    finally:
        take_out_modules()
        sys.modules.update(usual)


def take_out_modules() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in ("skim", "skim_extras")]
    return {name: sys.modules.pop(name) for name in names}

"""run_all.sh, where it can't set itself up."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from skim_extras.tests.helpers import HERE


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="runs shell scripts")
@pytest.mark.parametrize("code", [0, 1])
def test_where_venv_has_no_pip_the_remedy_is_named(code):
    for name in "run_all.sh", "requirements.txt":
        shutil.copy(HERE / name, ".")
    python = Path("python").resolve()  # it is new enough, and its venv fails or makes nothing
    python.write_text(f'#!/bin/sh\nif [ "$2" = venv ]; then exit {code}; fi\n')
    python.chmod(0o755)
    ended = subprocess.run(["bash", "run_all.sh"], env=os.environ | {"PYTHON": str(python)}, capture_output=True)
    assert ended.returncode == 2 and b"apt install python3-venv" in ended.stderr and b"pip install" in ended.stderr

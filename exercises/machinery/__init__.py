"""What marks the assignments, and what writes the handout. The checks themselves are in checks/."""

import sys
from pathlib import Path

# In a checkout skim.py is one folder above the assignments. In a handout it is beside them, and is found anyway.
CHECKOUT = Path(__file__).resolve().parents[2]
if (CHECKOUT / "skim.py").exists():
    sys.path.append(str(CHECKOUT))

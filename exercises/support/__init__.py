"""What the assignments and the project build on: their networks, texts, measures and command lines.

Importing it also finds skim.py in a checkout, where that is above the course's folder. In a handout it is found anyway.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
if (ROOT / "skim.py").exists():
    sys.path.append(str(ROOT))

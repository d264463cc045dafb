"""What marks the assignments, and what writes the handout. Each assignment's own checks are in checks/."""

import support  # noqa: F401 - it finds skim.py

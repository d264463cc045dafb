"""How much memory this process has needed."""

import re
import sys
from pathlib import Path

STATUS = Path("/proc/self/status")


def peak_bytes() -> int | None:
    """The most that this process has held at once. None where the system doesn't say."""
    if sys.platform == "darwin":
        import resource  # Windows lacks it

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would count the peak of the process that started this one.
    try:
        status = STATUS.read_bytes()
    except OSError:
        return None
    found = re.search(rb"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)
    return 1024 * int(found[1]) if found else None

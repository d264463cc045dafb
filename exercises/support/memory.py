"""How much memory this process has needed."""

import re
import sys
from pathlib import Path

STATUS = Path("/proc/self/status")


def peak_megabytes() -> int | None:
    """The most that this process has held at once, in units of 2**20 bytes. None where the system doesn't say."""
    if sys.platform == "darwin":
        import resource  # Windows lacks it

        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return round(peak_bytes / 2**20)
    # On Linux, getrusage would count the peak of the process that started this one.
    try:
        status = STATUS.read_bytes()
    except OSError:
        return None
    found = re.search(rb"^VmHWM:\s*(\d+) kB", status, re.MULTILINE)
    if not found:
        return None
    peak_kilobytes = int(found[1])
    return round(peak_kilobytes / 2**10)

"""Which published results came from earlier code. The docs mark them, and the grid makes them again.

A folder of results may hold outdated.json. Its `commits` maps each such result's name to the commit that repeats it.
Its `tfidf` has that rival's figures on those results' texts, which are not today's.
"""

import json
from pathlib import Path
from typing import Any

import skim


def read(folder: Path) -> dict[str, Any]:
    path = folder / "outdated.json"
    return json.loads(path.read_bytes()) if path.exists() else {"commits": {}, "tfidf": {}}


def strike(name: str, folder: Path) -> None:
    """Takes a result off the list, now that it has been made again. The file goes with its last name."""
    listed = read(folder)
    path = folder / "outdated.json"
    listed["commits"].pop(name, None)
    if listed["commits"]:
        skim.write_whole(path, (json.dumps(listed, indent=1) + "\n").encode(), "the result is kept")
    else:
        path.unlink(missing_ok=True)

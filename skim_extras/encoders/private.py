"""The cache's folder. What is in it comes from users' texts, so no other account may read it."""

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path

from skim import refusing

OUR_FILES = re.compile(r"(vectors|finetuned)-[0-9a-f]{16}\..*")


def private_file(kind: str, made_from: object, suffix: str) -> Path:
    """The place for what `made_from` decides. The folder exists, and all of skim's files in it are private."""
    folder = Path(os.path.expanduser(os.environ.get("SKIM_CACHE_DIR") or "~/.cache/skim"))
    name = hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:16]
    path = folder / f"{kind}-{name}{suffix}"
    with refusing(f"can't use {folder} for the cache", "set SKIM_CACHE_DIR to another folder", OSError):
        make_private(folder)
        with contextlib.suppress(FileNotFoundError):
            path.chmod(0o600)  # which fails if another account has made it
    return path


def make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_ours_alone = True
    for path in folder.iterdir():
        try:
            if OUR_FILES.fullmatch(path.name):
                path.chmod(0o600)
            else:
                is_ours_alone = False
        except FileNotFoundError:  # another run is tidying too
            pass
        except PermissionError:  # it is another account's
            is_ours_alone = False
    if is_ours_alone:  # SKIM_CACHE_DIR may name a folder that others use, such as /tmp
        with contextlib.suppress(PermissionError):
            folder.chmod(0o700)

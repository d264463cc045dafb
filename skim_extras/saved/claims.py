"""A run's claim on its folder, which keeps every other run out of it."""

import itertools
import os
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock

from skim import refusing, require


def claim_folder(out: str | None, dataset: str) -> tuple[Path, ExitStack]:
    """The folder `out`, or else a new one in runs/, and a claim on it that lasts until it is closed."""
    for number in itertools.count(1):
        folder = Path(os.path.expanduser(out or f"runs/{Path(dataset).stem}-{number}"))
        claim = ExitStack()
        with refusing(f"can't write to {folder}", "choose another --out", OSError):
            if not holds_a_run(folder) and take(folder, claim) and not holds_a_run(folder):  # one may just have saved
                break
        claim.close()
        problem = "already holds a run" if holds_a_run(folder) else "is in use by another run, which made its .claim"
        require(not out, f"{folder} {problem}: choose another --out")
    for name in "model", "result":  # what a killed run had half written
        for part in folder.glob(f"{name}.[0-9]*.part"):
            part.unlink()
    return folder, claim


def take(folder: Path, claim: ExitStack) -> bool:
    """Locks the folder, if no other run has. Where the file system has locks, it lifts this one after a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    kind = FileLock if has_locks(folder) else SoftFileLock  # which is a file that only one run can make
    lock = kind(folder / ".claim", thread_local=False)
    with suppress(TimeoutError):
        claim.enter_context(lock.acquire(blocking=False))
    return lock.is_locked


def has_locks(folder: Path) -> bool:
    """Some network file systems have none, and filelock may report that as a lock that is taken."""
    probe = folder / f".probe-{uuid.uuid4().hex}"
    try:
        with FileLock(probe).acquire(blocking=False):
            return True
    except (OSError, NotImplementedError):
        return False
    finally:
        probe.unlink(missing_ok=True)


def release(folder: Path, claim: ExitStack) -> None:
    """For a folder whose run is saved. From here on, its files keep other runs out."""
    claim.close()
    (folder / ".claim").unlink(missing_ok=True)


def holds_a_run(folder: Path) -> bool:
    return (folder / "model.pt").exists() or (folder / "result.json").exists()

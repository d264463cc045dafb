"""A run's claim on its folder, which keeps every other run out of it."""

import itertools
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from skim import refusing, require


def claim_folder(out: str | None, dataset: str) -> tuple[Path, ExitStack]:
    """The folder `out`, or else a new one in runs/, and a claim on it that lasts until it is closed."""
    for number in itertools.count(1):
        folder = Path(os.path.expanduser(out or f"runs/{Path(dataset).stem}-{number}"))
        claim = ExitStack()
        lock = FileLock(folder / ".claim", thread_local=False)  # the system lifts it if this run is killed
        with refusing(f"can't write to {folder}", "choose another --out", OSError), suppress(TimeoutError):
            if not holds_a_run(folder):
                folder.mkdir(parents=True, exist_ok=True)
                claim.enter_context(lock.acquire(blocking=False))
        if lock.is_locked and not holds_a_run(folder):  # asked again, since another run may just have saved there
            break
        claim.close()
        problem = "already holds a run" if holds_a_run(folder) else "is in use by another run"
        require(not out, f"{folder} {problem}: choose another --out")
    for name in "model", "result":  # what a killed run had half written
        for part in folder.glob(f"{name}.[0-9]*.part"):
            part.unlink()
    return folder, claim


def release(folder: Path, claim: ExitStack) -> None:
    """For a folder whose run is saved. From here on, its files keep other runs out."""
    claim.close()
    (folder / ".claim").unlink(missing_ok=True)


def holds_a_run(folder: Path) -> bool:
    return (folder / "model.pt").exists() or (folder / "result.json").exists()

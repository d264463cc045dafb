"""One student's loop can't fill the disk or stop the class's marking."""

import sys

import pytest

from marker import limits
from marker.catalogue import checks_for
from marker.failure import Failure
from marker.tests.helpers import submit
from marker.worker import Worker


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return submit(tmp_path_factory.mktemp("ada"), 5, "")


@pytest.fixture(scope="module")
def worker(path):
    worker = Worker(path, 5)
    yield worker
    worker.stop()


def ask(worker, source, name=None):
    submit(worker.path.parent, 5, source)
    worker.allow(60)
    return worker.ask(name, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the cap")
def test_a_submission_can_have_some_memory_and_not_all(worker):
    ask(worker, f"import torch; torch.empty({limits.MEMORY // 2}, dtype=torch.uint8)")
    with pytest.raises(Failure, match="MemoryError"):
        ask(worker, f"kept = [bytes({limits.MEMORY // 4}) for _ in range(6)]")
    ask(worker, "")


def test_a_huge_result_stays_in_the_submissions_process(worker):
    each = limits.RESULT // 8 // 90  # doubles in each of 100 cases
    with pytest.raises(Failure, match="bytes at most"):
        ask(worker, f"import torch\ngae = lambda *arguments: torch.zeros({each})", checks_for(5)[0].name)


def test_only_the_start_of_what_a_check_prints_is_passed_on(path, capfd):
    worker = Worker(path, 5)  # its process must start while capfd listens
    try:
        for flood in "print('x' * 99)", "os.write(1, b'x' * 99)", "os.write(2, b'x' * 99)":
            ask(worker, f"import os\nprint('first', flush=True)\nfor _ in range(10_000): {flood}")
            out, err = capfd.readouterr()
            assert out == "" and err.startswith("first") and "The rest is left out" in err
            assert limits.PRINTED < len(err) < limits.PRINTED + 100
        ask(worker, "print('a little', end='')")
        assert capfd.readouterr().err == "a little"
        worker.allow(1)
        submit(path.parent, 5, "while True: print('x')")
        with pytest.raises(Failure, match="within 1 s"):
            worker.ask(None, 0)
        assert len(capfd.readouterr().err) < limits.PRINTED + 100
    finally:
        worker.stop()

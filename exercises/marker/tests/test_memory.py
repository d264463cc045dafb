"""A process's peak memory."""

import subprocess
import sys

import pytest
from support import memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's account of a process")


def peak_of_a_child(work: str) -> int:
    """The child runs the module's file alone, so that nothing large is imported."""
    program = f"import runpy, sys\n{work}\nprint(runpy.run_path(sys.argv[1])['peak_bytes']())"
    return int(subprocess.check_output([sys.executable, "-c", program, memory.__file__]))


@on_linux
def test_a_process_is_not_charged_with_the_memory_of_the_one_that_started_it():
    ballast = b"x" * 200 * 2**20
    assert peak_of_a_child("pass") < 100 * 2**20
    assert memory.peak_bytes() > len(ballast)


@on_linux
def test_memory_that_was_given_back_still_counts():
    idle = peak_of_a_child("pass")
    busy = peak_of_a_child("ballast = b'x' * 100 * 2**20; del ballast")
    assert busy - idle == pytest.approx(100 * 2**20, abs=10 * 2**20)


@pytest.mark.parametrize("status", [None, b"Name:\tpython\nVmRSS:\t2048 kB\n"])
def test_a_system_that_does_not_say_gives_none(status, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(memory, "STATUS", tmp_path / "status")
    if status:
        memory.STATUS.write_bytes(status)
    assert memory.peak_bytes() is None

"""Running out of memory is one line with the remedy, and a slip in the code keeps its traceback."""

import pytest
import torch

import skim
from skim_extras.tests.helpers import QUICK, SAVED_RUN, command

pytestmark = pytest.mark.usefixtures("few_validation_texts")


def failing_with(error):
    def failing(*_):
        raise error

    return failing


@pytest.mark.parametrize("failing", [
    pytest.param(lambda *_: torch.empty(2**60, dtype=torch.uint8), id="this machine's own error"),
    pytest.param(failing_with(MemoryError()), id="Python"),
    pytest.param(failing_with(torch.OutOfMemoryError("CUDA out of memory. Tried to\nallocate 2.00 GiB")), id="CUDA"),
    pytest.param(failing_with(RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling")), id="cuBLAS"),
    pytest.param(failing_with(RuntimeError("MPS backend out of memory (MPS allocated: 9.06 GB)")), id="Apple"),
    pytest.param(failing_with(RuntimeError("DefaultCPUAllocator: not enough memory: you tried")), id="Windows"),
    pytest.param(failing_with(RuntimeError("std::bad_alloc")), id="C++"),
])  # fmt: skip
@pytest.mark.parametrize("flags", [QUICK, ["--load", SAVED_RUN, "--watch", "A noise"]], ids=["training", "loaded"])
def test_running_out_of_memory_exits_with_2_and_one_line(failing, flags, monkeypatch, capsys):
    monkeypatch.setattr(skim, "split_into_chunks", failing)
    with pytest.raises(SystemExit, match="2"):
        command(*flags)
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("skim: out of memory: try a smaller --batch-size")


def test_any_other_error_of_torchs_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(skim, "split_into_chunks", lambda *_: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        command(*QUICK)

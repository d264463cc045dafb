import shutil
from pathlib import Path

import course
import pytest
import torch
from support.rlhf import tasks

from marker import system_learning

torch.set_num_threads(1)  # as in marking


@pytest.fixture(scope="session")
def first_copy(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("handout")
    assert course.main(["handout", str(folder)]) == 0
    return folder


@pytest.fixture
def handout(first_copy: Path, tmp_path: Path) -> Path:
    return shutil.copytree(first_copy, tmp_path / "handout")


@pytest.fixture
def barely_pretrained(monkeypatch):
    monkeypatch.setattr(tasks, "PRETRAINING", 30)
    monkeypatch.setattr(system_learning, "SEEDS", (0,))

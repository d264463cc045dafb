import pytest

import skim
from skim_extras.tests.helpers import encoders, scratch  # noqa: F401 (fixtures)


@pytest.fixture
def few_validation_texts(monkeypatch):
    """A quick run on the toy would spend most of its time on the usual 200."""
    monkeypatch.setattr(skim, "MIN_VALIDATION", 20)

import pytest

from gpuloom import _session
from gpuloom._lazy import limits


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr(_session, "_report", _session.Report())
    return _session._report


@pytest.fixture(autouse=True)
def min_elements(request, monkeypatch):
    """Smaller arrays than usual are lazy, so that many cases fit in a short test."""
    monkeypatch.setattr(limits, "min_elements", getattr(request.module, "MIN_ELEMENTS", 16_384))

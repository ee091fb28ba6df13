import pytest

from gpuloom import _session
from gpuloom._lazy import limits


@pytest.fixture
def report(monkeypatch):
    monkeypatch.setattr(_session, "_report", _session.Report())
    return _session._report


@pytest.fixture(scope="module")
def everything_lazy():
    """Even tiny arrays are lazy, so that many cases fit in a short test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "min_elements", 2)
        yield

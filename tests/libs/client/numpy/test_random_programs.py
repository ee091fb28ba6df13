import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuloom._lazy import limits
from tests.support.numpy_programs import Twins


@pytest.mark.parametrize("threshold", [1, 7])
@settings(max_examples=200)
@given(data=st.data())
def test_a_program_gives_what_numpy_gives(threshold, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "min_elements", threshold)
        Twins(data).run(steps=14)

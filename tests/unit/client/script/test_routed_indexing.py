"""Large indices, `np.mgrid` and lists of pending arrays reach their fused forms, and nothing else."""

from unittest import mock

import pytest

from gpuloom._array.api import dispatch
from gpuloom._script.hooks import arrays
from tests.support.scripts import MODES, under_gpuloom, under_python

START = """
import numpy as np
class Held:
    a, at = np.arange(40.0), np.arange(40)[::-1] % 7
    mask, grid = at > 3, np.arange(12.0).reshape(3, 4)
"""
SCRIPTS = {
    "a small table": """
table = np.arange(7.0) * 3
found = table[Held.at * 1] + 1
table[:] = 0
print(found, Held.grid[Held.at % 3, Held.at % 4], Held.grid[Held.at % 3])
print(table[Held.at + 1])
""",
    "real operands": """
picked, kept = Held.a[Held.at], Held.a[Held.mask]
Held.a[Held.mask] = -1
Held.at[:5] = 9
Held.a[Held.at] = 2.5
print(picked, kept, Held.a)
Held.a[Held.at * 9] = 0
""",
    "a grid": """
y, x = np.mgrid[0:60, -1:1:50j]
print(x * y, np.mgrid[:2, :2], np.mgrid[:40], np.mgrid[0:90:2, 0:90].dtype)
np.mgrid[0:9:0, 0:9]
""",
    "lists": """
a = np.arange(40.0)
joined = np.concatenate([a * 2, a + 1, [1.0]])
chosen = np.select([a > 30, a > 9], (a * 3, a - 1), -1)
a += 1
print(joined, chosen, np.stack((a * 2, a), axis=1).sum(0), np.hstack([a - 1, np.array(["x"])])[:2])
np.vstack([a * 2, a[1:] + 1])
""",
    "a function that only has the name": """
import sys, types
sys.modules["own"] = types.SimpleNamespace(stack=lambda items: [str(each.__class__) for each in items])
import own
a = np.arange(40.0)
print(own.stack([a * 2, a]), own.stack((a + 1,)))
del sys.modules["own"]
""",
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_prints_the_same(name, mode):
    source = START + SCRIPTS[name]
    assert under_gpuloom(source, mode)[0] == under_python(source)


@pytest.mark.parametrize("subscript", ["np.arange(7.0)[Held.at * 1]", "np.mgrid[:90, :90]"])
def test_a_subscript_is_recorded(subscript):
    results, get_item = [], arrays.get_item
    with mock.patch.object(arrays, "get_item", lambda *a: results.append(get_item(*a)) or results[-1]):
        under_gpuloom(f"{START}print({subscript})", "fused")
    assert [each is not None for each in results] == [True]


def test_the_items_of_a_list_are_still_pending_in_the_fused_form():
    pending, record = [], dispatch.record_function

    def spy(function, args, kwargs):
        if function.__name__ == "concatenate":
            pending.extend(map(arrays.is_pending, args[0]))
        return record(function, args, kwargs)

    with mock.patch.object(dispatch, "record_function", spy):
        under_gpuloom(f"{START}print(np.concatenate([Held.a * 2, Held.a + 1]))", "fused")
    assert pending == [True, True]

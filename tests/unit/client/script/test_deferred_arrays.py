"""The array front end is loaded only once it can pay, and the arrays from before then lose nothing by it."""

import textwrap

import numpy as np
import pytest

from gpuloom._array.api import call_sizes, dispatch
from gpuloom._runtime.cost_model import CostModel
from gpuloom._script.hooks import deferred
from tests.support.clusters import gpuloom
from tests.support.scripts import under_gpuloom, under_python

LOADED = "print('gpuloom._array.graph.handle' in __import__('sys').__dict__['modules'])"
LOADS = {
    "calls that NumPy keeps": ("a = np.ones(3_000_000)\nb = np.sort(a)[1:]\nb[5] = np.cumsum(a)[9]", False),
    "a little arithmetic": ("a = np.ones((400, 400))\nb = np.exp(a * 2).sum() + (a @ a)[0, 0]", False),
    "a compiled loop": ("a = np.ones(500_000)\nfor _ in range(900):\n  a = a * 0.5 + 1", False),
    "functions in a long loop": ("a = np.ones(500_000)\nfor _ in range(200):\n  a = np.sin(a) + 1", True),
    "a broadcast whose bits may be a kernel's": ("b = np.ones((70_000, 1)) * np.ones(40)", True),
    "a script that imports gpuloom": ("import gpuloom\nb = np.ones(70_000) * 2", True),
}
#: Each has one operator at `a + a`, which loads the front end.
ACROSS_THE_LOAD = {
    "views and aliases": """
        a = np.arange(48.0); view, same = a[8:], a
        kept = [a]; before = id(view)
        b = a + a; view[0] = -1; a += b
        print(a, view, same is a, kept[0] is a, view.base is a, id(view) == before)
    """,
    "a view that other code has seen": """
        import operator
        a = np.arange(48.0); view = a[8:]; [before] = map(operator.call, [id], [view])
        b = a + a
        print(id(view) == before)
    """,
    "an array that other code has changed": """
        a, z = np.arange(48.0), np.arange(64.0)
        setattr(z, "dtype", np.complex128); setattr(a, "shape", (6, 8))
        b = a + a
        print(b, z * 2, z.shape, z[3], z.sum(), len(z), z is z)
        try: print(not z)
        except ValueError as error: print(error)
    """,
    "a library that reads its caller's variables": """
        import sys
        a = np.arange(48.0)
        found = getattr(sys._getframe(), "f_" + "globals")["a"]
        print(found, len(found), found[3], 2 * found, np.asarray(found).sum(), found.shape, a + a)
    """,
}


@pytest.mark.parametrize("name", LOADS)
def test_only_work_that_can_gain_loads_the_front_end(name, tmp_path):
    source, loads = LOADS[name]
    (tmp_path / "script.py").write_text(f"import numpy as np\n{source}\n{LOADED}")
    assert gpuloom("run", tmp_path / "script.py", GPULOOM_ALWAYS_FUSE="").stdout == f"{loads}\n"


@pytest.mark.parametrize("name", ACROSS_THE_LOAD)
def test_loading_the_front_end_changes_no_answer(name):
    source = "import numpy as np\n" + textwrap.dedent(ACROSS_THE_LOAD[name])
    assert under_gpuloom(source, "deferred 0")[0] == under_python(source)


def test_an_early_array_is_private_so_its_work_stays_pending_across_other_code(monkeypatch):
    monkeypatch.setattr(CostModel, "should_fuse", lambda *_, **__: True)
    source = """
        import numpy as np, zlib
        a, b = np.arange(48.0), np.arange(96.0)[::2]
        c, mask = a * 2, a > 3
        c += 1
        d = (a + b + c) * mask
        zlib.crc32(b"other code")
        print((d - 1).max())
    """
    output, report = under_gpuloom(source := textwrap.dedent(source), "deferred 3")
    assert output == under_python(source)
    assert [each["operations"] for each in report.evaluations] == [5]
    assert report.totals["unfused_operations"] == 3


def test_every_fused_call_that_computes_counts_towards_loading():
    """A new fused form belongs in `FUSED_NAMES`, unless it only moves or describes elements."""
    moves = dispatch.views.__name__
    forms = {function.__name__: form for function, form in dispatch.FUNCTIONS.items()} | dispatch.METHODS
    computing = {name for name, form in forms.items() if getattr(form, "func", form).__module__ != moves}
    describing = {"shape", "ndim", "size", "from_dlpack", "dot"}  # BLAS takes a product of stored arrays
    assert computing - describing <= {*deferred.FUSED_NAMES, *deferred.EXACT_CALLS_US, *call_sizes.CREATORS}
    assert all(map(deferred.is_fused_call, (np.exp, np.add.reduce, np.linalg.norm, np.where, abs)))
    assert not any(map(deferred.is_fused_call, (np.unique, np.dot, max, print)))

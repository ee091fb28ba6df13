"""`%load_ext gpuloom`, in IPython and in a real Jupyter kernel."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from jupyter_client.manager import KernelManager

IS_FUSED = "'Kernels: 1' in gpuloom.explain({})"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "beside.py").write_text(
        "import numpy as np\ndef ramp():\n    return np.arange(100_000.0) * 2\n"
    )
    manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "k.json"))
    manager.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder / "ipython")})
    manager.talk = manager.client()
    try:
        manager.talk.start_channels()
        manager.talk.wait_for_ready(120)
        yield manager
    finally:
        manager.talk.stop_channels()
        manager.shutdown_kernel(now=True)


def execute(kernel, code, on_output=lambda: None):
    """What the cell shows, as text."""
    shown = []

    def note(message):
        content = message["content"]
        match message["msg_type"]:
            case "stream":
                shown.append(content["text"])
                on_output()
            case "execute_result":
                shown.append(content["data"]["text/plain"])
            case "error":
                shown.append(content["ename"])

    kernel.talk.execute_interactive(code, output_hook=note, timeout=120, stop_on_error=False)
    return "".join(shown).strip()


@pytest.fixture
def cell(kernel):
    cell = partial(execute, kernel)
    assert not cell("%reset -f\n%reload_ext gpuloom")
    assert not cell("import gpuloom, hashlib, numpy as np\na = np.arange(100_000.0)")
    return cell


@pytest.mark.slow
class TestInJupyter:
    def test_work_fuses_across_cells_and_shows_as_numpy(self, cell):
        assert not cell("b = a * 2")
        assert cell(IS_FUSED.format("b + 1")) == "True"
        assert cell("b") == repr(np.arange(100_000.0) * 2)
        assert (
            cell("type(b), isinstance(b, np.ndarray), b.max()")
            == "(numpy.ndarray, True, np.float64(199998.0))"
        )
        assert cell("b + b[1:]") == "ValueError"
        # Showing a traceback has linked the nodes that all syntax trees share to their parents.
        assert cell(IS_FUSED.format("np.ones(100_000) + 1")) == "True"

    def test_a_name_may_be_anything_that_another_cell_made_it(self, cell):
        assert cell("a += 1\nlen(hashlib.md5(a).digest())") == "16"
        assert not cell("n = 0\ndef digest():\n    return len(hashlib.md5(n).digest())")
        assert cell("n = a * 2\ndigest()") == "16"
        assert not cell("from zlib import crc32 as hash")
        assert cell("hash(a * 2) == hash((a * 2).tobytes())") == "True"

    def test_numba_imported_in_an_earlier_cell_gets_code_as_written(self, cell):
        assert not cell("from numba import njit")
        assert cell("@njit\ndef top(x):\n    return np.max(x)\ntop(a * 2)") == "199998.0"

    def test_modules_beside_the_notebook_are_lazy(self, cell):
        assert cell("import beside\n" + IS_FUSED.format("beside.ramp()")) == "True"

    def test_magics_and_await(self, cell):
        assert cell("%%time\nfor i in range(3):\n    a = np.abs(a) + i\na[0]").endswith("np.float64(3.0)")
        assert "per loop" in cell("%timeit -n1 -r1 [np.sqrt(a).sum() for _ in range(2)]")
        assert cell("import asyncio\n(await asyncio.sleep(0, a * 2))[1]") == "np.float64(8.0)"
        assert cell("%who_ls") == "['a', 'asyncio', 'gpuloom', 'hashlib', 'i', 'np']"

    def test_an_interrupt_stops_a_kernel_and_keeps_the_variables(self, cell, kernel):
        assert not cell("x = np.arange(4e6)\nendless = np.sin(x[:, None] * x)")
        code = "print('started', flush=True)\nendless.sum()"
        assert cell(code, on_output=kernel.interrupt_kernel) == "started\nKeyboardInterrupt"
        assert cell("del endless\n(x * 2).max()") == "np.float64(7999998.0)"

    def test_unloading_leaves_real_arrays(self, cell):
        assert cell("parts = [a + 1]\nsame = a\n" + IS_FUSED.format("same + 1")) == "True"
        assert not cell("%unload_ext gpuloom")
        assert cell("type(a), type(parts[0]), same is a") == "(numpy.ndarray, numpy.ndarray, True)"


def test_in_ipython(tmp_path):
    session = tmp_path / "session.ipy"
    session.write_text(f"import gpuloom, numpy as np\nprint({IS_FUSED.format('np.ones(100_000) * 2')})\n")
    done = subprocess.run(
        [sys.executable, "-m", "IPython", "--ext", "gpuloom", "--ipython-dir", tmp_path, session],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.endswith("True\n"), done.stdout + done.stderr

import pickle
import runpy
import sys

import numpy as np
import pytest

from benchmarks.scientific.catalog import all_programs


@pytest.mark.parametrize("program", all_programs(), ids=lambda program: program.name)
def test_a_programs_script_gives_its_finite_result_at_a_tiny_size(program, tmp_path, monkeypatch):
    script = tmp_path / "program.py"
    script.write_text(program.script())
    script.with_suffix(".inputs").write_bytes(pickle.dumps(program.inputs(n=12)))
    monkeypatch.setattr(sys, "argv", [str(script), "1", str(tmp_path)])
    runpy.run_path(str(script))

    result = program.function(*program.inputs(n=12))
    expected = result if isinstance(result, tuple) else [result]
    for got, wanted in zip(pickle.loads((tmp_path / "0").read_bytes()), expected, strict=True):
        assert np.isfinite(got).all() and got.any()
        np.testing.assert_allclose(got, wanted, rtol=1e-6)

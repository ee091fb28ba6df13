import os
import sys

import pytest

from gpuloom_perf import nvrtc


@pytest.mark.parametrize("is_usable", [True, False])
def test_cupy_keeps_its_kernels_in_memory_only_if_its_cache_is_unusable(tmp_path, monkeypatch, is_usable):
    home = tmp_path / "home"
    home.mkdir() if is_usable else home.touch()
    monkeypatch.setattr(os, "environ", environ := {"HOME": str(home)})
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    nvrtc.bypass_unusable_cupy_cache()
    if is_usable:
        assert list(environ) == ["HOME"] and os.listdir(home / ".cupy/kernel_cache") == []
    else:
        assert environ["CUPY_CACHE_IN_MEMORY"] == "1" and os.path.isdir(environ["CUPY_CACHE_DIR"])

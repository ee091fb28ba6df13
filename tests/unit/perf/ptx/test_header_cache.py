import shutil
from pathlib import Path

import pytest

from gpuloom_perf import nvrtc
from gpuloom_perf.ptx.frontend import header_cache, headers

SOURCE = "#include <cuda_fp16.h>\n__global__ void widen(__half* a, float* b) { *b = __half2float(*a); }"


def test_damaged_headers_are_unpacked_again_and_an_unusable_cache_is_done_without(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    if nvrtc.version() < headers._BUNDLED_SINCE:
        pytest.skip("this NVRTC has no headers of its own")
    monkeypatch.setenv("GPULOOM_CACHE_DIR", str(tmp_path))

    def compiled_with():
        header_cache._checked_option.cache_clear()  # as in a new process
        [option] = headers.header_options()
        assert "cvt.f32.f16" in nvrtc.compile_ptx(SOURCE, "k.cu", "80", [option], {}, None)[0]
        return Path(option.partition("=")[2])

    header = compiled_with() / "cuda_fp16.h"
    header.write_bytes(bytes(header.stat().st_size))
    assert compiled_with() == header.parent
    inode = header.stat().st_ino, header.stat().st_ctime_ns
    assert compiled_with() == header.parent and inode == (header.stat().st_ino, header.stat().st_ctime_ns)
    shutil.rmtree(header.parent)
    header.parent.touch()
    assert not compiled_with().is_relative_to(tmp_path)

import os

import numpy as np
import pytest

from gpuloom_compiler.cpu import jit, memory, workers
from gpuloom_compiler.runtime import disk_cache

MODULE = "define i64 @f(ptr %p, i64 %n, ptr %s) { %r = add i64 %n, 1\n ret i64 %r }"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOOM_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def compiles(monkeypatch):
    texts, original = [], jit.Machine.object_code
    monkeypatch.setattr(
        jit.Machine,
        "object_code",
        lambda self, text, effort: texts.append(text) or original(self, text, effort),
    )
    return texts


def answer():
    loaded = jit.load(MODULE, "f", jit.host())
    return loaded.call(0, 41, 0)


def test_a_kernel_on_disk_is_not_compiled_again(folder, compiles):
    assert (answer(), answer(), len(compiles)) == (42, 42, 1)


def test_a_damaged_file_is_compiled_again(folder, compiles):
    answer()
    [file] = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert (answer(), answer(), len(compiles)) == (42, 42, 2)


def test_a_folder_that_others_can_write_is_not_used(folder, compiles):
    answer()
    folder.chmod(0o777)
    assert (answer(), len(compiles)) == (42, 2)


def test_kernels_run_with_no_usable_folder(folder):
    folder.write_text("a file is in the way")
    assert answer() == 42


def test_the_disk_cache_is_bounded_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_FILES", 8)
    for number in range(30):
        disk_cache.write(f"key {number}", b"code")
        for file in folder.iterdir():  # file times are too coarse to order a fast loop
            os.utime(file, (0, file.stat().st_mtime - 1))
        assert disk_cache.read("key 0") == b"code"
    assert len(list(folder.iterdir())) <= 8 and disk_cache.read("key 1") is None


def test_a_block_is_reused_only_after_its_last_view_is_gone():
    memory.release_idle()
    dtype = np.dtype(float)
    first = memory.allocate(100_000, dtype)
    address, view = memory.address_of(first), first[5:][::2]
    del first
    second = memory.allocate(100_000, dtype)
    assert not np.shares_memory(second, view)
    del view
    assert memory.address_of(memory.allocate(100_000, dtype)) == address


def test_idle_blocks_are_bounded(monkeypatch):
    monkeypatch.setattr(memory, "pool", memory._Pool())
    blocks = [memory.allocate(20_000, np.dtype(float)) for _ in range(3 * memory.MAX_IDLE_BLOCKS)]
    del blocks
    assert len(memory.pool.idle) == memory.MAX_IDLE_BLOCKS


def test_the_thread_setting(monkeypatch):
    monkeypatch.setenv("GPULOOM_THREADS", "3")
    assert workers.allowed_cores() == 3
    monkeypatch.setenv("GPULOOM_THREADS", "many")
    with pytest.raises(ValueError, match="GPULOOM_THREADS is 'many'"):
        workers.allowed_cores()


def test_a_large_block_is_kept_only_for_a_loop(monkeypatch):
    monkeypatch.setattr(memory, "pool", pool := memory._Pool())
    idle = []
    for _ in range(3):
        memory.allocate(2 * memory.MIN_IDLE_BYTES, np.dtype(np.uint8))
        idle.append(len(pool.idle))
    pool.release_surplus()
    assert (idle, len(pool.idle)) == ([0, 1, 1], 0)

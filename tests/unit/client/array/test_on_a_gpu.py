"""`gpuloom.numpy` with no cluster, on an emulated GPU."""

import multiprocessing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuloom
import gpuloom.numpy as gnp
from gpuloom._array.graph.execution.estimates import estimate
from gpuloom._array.graph.execution.inlining import Inlining
from gpuloom._runtime import gpu_arrays, local_runner
from gpuloom._runtime.context import context
from gpuloom_compiler.cuda import discovery
from gpuloom_compiler.cuda.device import Buffer, CudaDevice
from gpuloom_compiler.cuda.interop import Export
from gpuloom_compiler.runtime.errors import DeviceError
from tests.support.arrays import assert_same, lazy
from tests.support.cuda import emulator
from tests.support.numpy_programs import Twins

pytestmark = emulator.needs_emulator

MIN_ELEMENTS = 1000
DATA = np.arange(4096.0)


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(local_runner, "MIN_GPU_WORK_US", 0)
    monkeypatch.setattr(context, "active_runner", None)
    return emulator.install(monkeypatch)


def devices(report):
    return [evaluation["device"] for evaluation in report.evaluations]


@pytest.mark.slow
def test_random_programs(monkeypatch, report):
    monkeypatch.setattr(context, "min_elements", 7)
    settings(max_examples=25)(given(st.data())(lambda data: Twins(data).run(steps=10)))()
    assert "Emulated GPU (in process)" in devices(report)


def test_arrays_stay_on_the_gpu_between_evaluations(gpu):
    def relax(u):
        for _ in range(3):
            u[1:-1] = 0.5 * (u[2:] + u[:-2]) + 1
            u[0] = u[-1]
        return u[5, 5]

    assert relax(lazy(DATA.reshape(64, 64))) == relax(DATA.reshape(64, 64).copy())
    assert (gpu.driver.uploaded_bytes, gpu.driver.downloaded_bytes) == (DATA.nbytes, 8)


def test_rolls_and_pads_fuse_on_the_gpu(report):
    def program(m, a):
        padded = m.pad(a * 2, 1, mode="edge")
        return m.roll(a, (1, -2), (0, 1)) + padded[2:, :-2] - m.concatenate([a[:20] + 1, a[20:]])

    assert_same(program(gnp, lazy(DATA.reshape(64, 64))), program(np, DATA.reshape(64, 64)))
    assert devices(report) == ["Emulated GPU (in process)"]


def test_small_work_stays_on_the_cpu(monkeypatch, gpu, report):
    monkeypatch.setattr(local_runner, "MIN_GPU_WORK_US", 200)
    assert_same(lazy(DATA) * 2, DATA * 2)
    assert devices(report) == ["cpu (in process)"] and not gpu.driver.uploaded_bytes


def test_a_step_that_gains_nothing_on_the_cpu_still_gains_where_a_gpu_holds_its_array():
    def share_of_numpys_time(array):
        doubled = array * 2
        value = doubled._storage.value
        costs = estimate([value], [value], Inlining([value], [value]))
        return costs.kernel_us / costs.library_us

    [resident] = gpuloom.evaluate(lazy(DATA) + 1)
    assert share_of_numpys_time(resident) < 0.1 < 0.5 < share_of_numpys_time(lazy(DATA))


def test_work_too_large_runs_on_the_cpu_and_says_so_once(gpu, report):
    device = gpu_arrays.own_device(gpu)
    device.limit_bytes = DATA.nbytes + 512
    a = lazy(DATA)
    for _ in range(3):
        assert_same(a * 2, DATA * 2)
    assert all(name.startswith("cpu") and "GPU memory needed" in name for name in devices(report))
    assert len(report.notes) == 1 and "runs on the CPU" in report.notes[0]
    assert (gpu.driver.uploaded_bytes, device.used_bytes) == (DATA.nbytes, 0)


def test_small_work_does_not_start_cuda(monkeypatch, gpu, report):
    searches = []
    monkeypatch.setattr(discovery, "would_start_cuda", lambda: not searches)
    monkeypatch.setattr(discovery, "find_gpus", lambda: searches.append(1) or discovery.Found((gpu,)))
    monkeypatch.setattr(local_runner, "MIN_GPU_WORK_US", 200)
    assert_same(lazy(DATA) * 2, DATA * 2)
    assert not searches
    monkeypatch.setattr(local_runner, "MIN_GPU_WORK_US", 0)
    assert_same(lazy(DATA) * 2, DATA * 2)
    assert devices(report) == ["cpu (in process)", "Emulated GPU (in process)"]


@pytest.mark.parametrize("error", [DeviceError, MemoryError])
@pytest.mark.parametrize("call", ["free_bytes", "new_stream", "load"])
def test_a_busy_or_broken_gpu_leaves_the_work_to_the_cpu(monkeypatch, gpu, report, call, error):
    def refuse(*_):
        raise error("the card is busy")

    monkeypatch.setattr(gpu.driver, call, refuse)
    assert_same(lazy(DATA) * 2, DATA * 2)
    assert devices(report) == ["cpu (in process; the Emulated GPU could not take it: the card is busy)"]


def fail_after_launching(monkeypatch, error):
    launch = CudaDevice.launch

    def fail(device, call):
        launch(device, call)
        raise error

    monkeypatch.setattr(CudaDevice, "launch", fail)


def test_a_write_that_fails_on_the_gpu_is_applied_once(monkeypatch):
    a = lazy(DATA)
    with monkeypatch.context() as patch:
        fail_after_launching(patch, DeviceError("fell off the bus"))
        a[2:].__imul__(2)
    assert_same(a * 2, np.concatenate([DATA[:2] * 2, DATA[2:] * 4]))


def test_an_interrupted_write_leaves_both_copies_alike(monkeypatch):
    a = lazy(DATA)
    gpuloom.evaluate(a * 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_after_launching(patch, KeyboardInterrupt())
        a[2:] *= 2
    assert_same(a * 2, DATA * 2)
    assert_same(a, DATA)


def test_a_failed_write_is_not_repeated_once_the_old_values_are_gone(monkeypatch):
    [a] = gpuloom.evaluate(lazy(DATA) * 2)
    fail_after_launching(monkeypatch, DeviceError("fell off the bus"))
    with pytest.raises(DeviceError, match="fell off the bus"):
        a[2:] *= 2


def test_a_write_to_memory_that_numpy_shares_happens_there():
    real = DATA.copy()
    gnp.asarray(real)[1:] = lazy(DATA[1:]) * 2
    assert_same(real, DATA * 2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_what_only_the_gpu_had():
    [a] = gpuloom.evaluate(lazy(DATA) * 2)
    forking = multiprocessing.get_context("fork")
    results = forking.SimpleQueue()
    child = forking.Process(target=lambda: results.put((a + 1).max()))
    child.start()
    child.join()
    assert child.exitcode == 0 and results.get() == 2 * DATA.max() + 1


class Tensor:
    """Another library's array, which offers one of the two protocols."""

    def __init__(self, gpu, protocol, values=DATA, layout=(0, DATA.shape, (1,))):
        self.device = CudaDevice(gpu, 1 << 20)
        self.export = Export(self.device.upload(values), *layout)
        if protocol == "dlpack":
            self.__class__ = DlpackTensor
        else:
            self.__cuda_array_interface__ = self.export.__cuda_array_interface__ | {"stream": 7}

    def values(self):
        return self.device.download(self.export.buffer)

    def overwrite(self, values):
        self.device.write(self.export.buffer, [values.tobytes()])


class DlpackTensor(Tensor):
    def __dlpack_device__(self):
        return self.export.__dlpack_device__()

    def __dlpack__(self):
        return self.export.__dlpack__()


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_another_librarys_array_comes_in_with_no_copy(gpu, protocol):
    tensor = Tensor(gpu, protocol)
    a = gnp.from_dlpack(tensor) if protocol == "dlpack" else gnp.asarray(tensor)
    doubled, mixed = a * 2, a + tensor
    assert (gpu.driver.uploaded_bytes, gpu.driver.downloaded_bytes) == (DATA.nbytes, 0)
    assert set(gpu.driver.awaited_streams) == ({7} if protocol == "interface" else set())
    tensor.overwrite(-DATA)
    assert_same(doubled, DATA * 2)
    assert_same(mixed, DATA * 2)
    assert_same(a, -DATA)
    tensor.overwrite(DATA)
    assert a[7] == 7 and a.tolist() == DATA.tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda a: a.__imul__(2),
        lambda a: a[:5].__imul__(2),
        lambda a: a.__setitem__(3, -1),
        lambda a: a.__setitem__(a > 9, -1),
        lambda a: a[::-1].sort(),
    ],
)
def test_a_write_reaches_the_other_library(gpu, write):
    tensor, expected = Tensor(gpu, "dlpack"), DATA.copy()
    write(gnp.asarray(tensor))
    write(expected)
    assert_same(tensor.values(), expected)


def test_a_host_copy_of_lent_memory_cannot_be_written(gpu):
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(gnp.asarray(Tensor(gpu, "dlpack")))[0] = 1


def test_a_reversed_and_transposed_array_comes_in(gpu):
    tensor = Tensor(gpu, "interface", layout=(63, (64, 64), (-1, 64)))
    assert_same(gnp.asarray(tensor) * 2, DATA.reshape(64, 64).T[::-1] * 2)


def test_another_librarys_scalar_is_an_operand(gpu):
    scalar = Tensor(gpu, "interface", layout=(3, (), ()))
    scalar.ndim, scalar.item = 0, lambda: 3.0
    assert_same(lazy(DATA.astype("f4")) * scalar, DATA * 3)


def test_an_array_that_cannot_be_shared_says_why(gpu):
    with pytest.raises(BufferError, match=r"cannot share this Tensor: .*complex128"):
        gnp.asarray(Tensor(gpu, "interface", DATA.astype(complex)))


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_a_result_goes_out_with_no_copy(gpu, protocol):
    a = lazy(DATA) * 2
    pending, view = a * 2, a[1:]
    assert view.__dlpack_device__() == (2, 0)
    borrower = view.__dlpack__() if protocol == "dlpack" else view
    interface = borrower.__cuda_array_interface__
    assert (interface["shape"], interface["typestr"], gpu.driver.downloaded_bytes) == ((4095,), "<f8", 0)
    device = CudaDevice(gpu, 0)
    device.write(Buffer(device, borrower, interface["data"][0], 4095, DATA.dtype), [bytes(8 * 4095)])
    assert_same(pending, DATA * 4)
    assert_same(a, DATA * 0)
    del borrower
    assert np.asarray(a).flags.writeable == (protocol == "dlpack")  # only DLPack says when it is done


def test_an_array_on_the_host_goes_out_as_one():
    a = lazy(DATA)
    assert a.__dlpack_device__() == (1, 0) and not hasattr(a, "__cuda_array_interface__")
    np.from_dlpack(a)[0] = 5
    assert a[0] == 5

"""Stands in for NVIDIA's C library beneath the real `pynvml`, whose wrappers and structures therefore run."""

import ctypes
import os
from collections import deque
from dataclasses import dataclass, field

import pynvml

MIB = 1 << 20


@dataclass(eq=False)
class FakeCard:
    """Units are NVML's. None is answered with "not supported"."""

    uuid: str
    name: str = "Fake GPU"
    capability: tuple = (8, 0)
    used_bytes: int | None = 512 * MIB
    percent_busy: int | None = 40
    celsius: int | None = 61
    milliwatts: int | None = 123_000
    limit_milliwatts: int | None = 300_000
    millijoules: int | None = None
    #: The first is this process, and the others are idle, unless `tenants` gives the bytes of each id.
    processes: int | None = 0
    tenants: dict | None = None
    mps_clients: dict = field(default_factory=dict)
    ecc_errors: list | None = field(default_factory=lambda: [0, 0])
    event_types: int | None = pynvml.nvmlEventTypeXidCriticalError
    lost: bool = False
    compute_mode: int = pynvml.NVML_COMPUTEMODE_DEFAULT
    #: A MIG instance has a board and an id on it.
    board: "FakeCard | None" = None
    instance_id: int = 0
    total_bytes: int = 40_960 * MIB
    mig_mode: int | None = None
    listeners: list = field(default_factory=list)

    def xid(self, number, instance_id=0xFFFFFFFF):
        for queue in self.listeners:
            queue.append((number, instance_id))


def _answer(out, value, attribute="value"):
    if value is None:
        return pynvml.NVML_ERROR_NOT_SUPPORTED
    setattr(out._obj, attribute, value)
    return pynvml.NVML_SUCCESS


def _text(buffer, value):
    buffer.value = value.encode()
    return pynvml.NVML_SUCCESS


#: What follows the device's handle in each call.
_OF_A_CARD = {
    "GetName": lambda card, buffer, _: _text(buffer, card.name),
    "GetUUID": lambda card, buffer, _: _text(buffer, card.uuid),
    "GetCudaComputeCapability": lambda card, *outs: sum(map(_answer, outs, card.capability)),
    "GetMemoryInfo": lambda card, out: (
        _answer(out, card.used_bytes, "used") or _answer(out, card.total_bytes, "total")
    ),
    "GetMigMode": lambda card, current, _: _answer(current, card.mig_mode),
    "GetMemoryInfo_v2": lambda card, out: _answer(out, card.used_bytes, "used"),
    "GetUtilizationRates": lambda card, out: _answer(out, card.percent_busy, "gpu"),
    "GetTemperature": lambda card, _, out: _answer(out, card.celsius),
    "GetTemperatureV": lambda card, out: _answer(out, card.celsius, "temperature"),
    "GetPowerUsage": lambda card, out: _answer(out, card.milliwatts),
    "GetEnforcedPowerLimit": lambda card, out: _answer(out, card.limit_milliwatts),
    "GetTotalEnergyConsumption": lambda card, out: _answer(out, card.millijoules),
    "GetTotalEccErrors": lambda card, kind, _, out: _answer(
        out, card.ecc_errors and card.ecc_errors[kind.value]
    ),
    "GetSupportedEventTypes": lambda card, out: _answer(out, card.event_types),
    "GetComputeMode": lambda card, out: _answer(out, card.compute_mode),
    "GetGpuInstanceId": lambda card, out: _answer(out, card.instance_id),
}


class FakeLibrary:
    def __init__(self, cards, cuda_version, lacks):
        self.cards, self.cuda_version, self.lacks = cards, cuda_version, lacks
        self.users = 0
        self.sets = []

    def __getattr__(self, name):
        question = _OF_A_CARD.get(name.removeprefix("nvmlDevice"))
        if question is None or name in self.lacks:
            raise AttributeError(name)

        def call(handle, *args):
            card = self.cards[_number(handle)]
            return pynvml.NVML_ERROR_GPU_IS_LOST if card.lost else question(card, *args)

        return call

    def nvmlInitWithFlags(self, _):
        self.users += 1
        return 0

    def nvmlShutdown(self):
        self.users -= 1
        return 0

    def nvmlSystemGetDriverVersion(self, buffer, _):
        return _text(buffer, "999.1")

    def nvmlSystemGetCudaDriverVersion(self, out):
        return _answer(out, self.cuda_version)

    def nvmlDeviceGetCount_v2(self, out):
        return _answer(out, len(self.cards))

    def nvmlDeviceGetHandleByIndex_v2(self, index, out):
        return _point(out, index.value)

    def nvmlDeviceGetHandleByUUID(self, uuid, out):
        uuids = [card.uuid.encode() for card in self.cards]
        return _point(out, uuids.index(uuid.value)) if uuid.value in uuids else pynvml.NVML_ERROR_NOT_FOUND

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self, handle, out):
        return _point(out, self.cards.index(self.cards[_number(handle)].board))

    def nvmlDeviceGetComputeRunningProcesses_v3(self, handle, count, records):
        card = self.cards[_number(handle)]
        if card.processes is None:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        counted = {os.getpid() + (n << 22): 0 for n in range(card.processes)}
        return _list(counted if card.tenants is None else card.tenants, count, records)

    def nvmlDeviceGetMPSComputeRunningProcesses_v3(self, handle, count, records):
        return _list(self.cards[_number(handle)].mps_clients, count, records)

    def nvmlEventSetCreate(self, out):
        self.sets.append(deque())
        return _point(out, len(self.sets) - 1)

    def nvmlDeviceRegisterEvents(self, handle, types, events):
        assert types.value == pynvml.nvmlEventTypeXidCriticalError
        self.cards[_number(handle)].listeners.append(self.sets[_number(events)])
        return 0

    def nvmlEventSetWait_v2(self, events, out, _):
        queue = self.sets[_number(events)]
        if not queue:
            return pynvml.NVML_ERROR_TIMEOUT
        out._obj.eventData, out._obj.gpuInstanceId = queue.popleft()
        return _answer(out, pynvml.nvmlEventTypeXidCriticalError, "eventType")

    def nvmlEventSetFree(self, events):
        self.sets[_number(events)] = None
        return 0


def _list(processes, count, records):
    processes = dict(processes)
    if processes and records is None:
        return _answer(count, len(processes)) or pynvml.NVML_ERROR_INSUFFICIENT_SIZE
    for record, (pid, size) in zip(records or (), processes.items(), strict=False):
        record.pid, record.usedGpuMemory = pid, 2**64 - 1 if size is None else size
    return _answer(count, len(processes))


def _point(out, number):
    ctypes.cast(out, ctypes.POINTER(ctypes.c_void_p))[0] = number + 1
    return pynvml.NVML_SUCCESS


def _number(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value - 1


def install(monkeypatch, *cards, cuda_version=13_000, lacks=()):
    """`lacks` names the functions that an older driver would not have."""
    library = FakeLibrary(list(cards), cuda_version, lacks)
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return library


def downgrade(monkeypatch):
    """As with the package pynvml 11.5, whose module hides nvidia-ml-py's and lacks this of what we use."""
    monkeypatch.delattr(pynvml, "nvmlDeviceGetTemperatureV")


def uninstall(monkeypatch):
    """As on a machine without the library, even if this one has it."""

    def missing():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", missing)

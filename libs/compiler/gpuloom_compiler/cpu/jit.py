"""Compiles LLVM text to machine code, through the disk cache, and links it into this process."""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import cache, cached_property, partial
from typing import Any

import llvmlite.binding as llvm

from gpuloom_compiler.cpu import address_space
from gpuloom_compiler.record import Record
from gpuloom_compiler.runtime import disk_cache
from gpuloom_compiler.runtime.errors import CompilerUnavailable

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
_names = itertools.count()
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Effort(Enum):
    #: A kernel's vectors are already explicit, so only a few cheap passes are worthwhile.
    KERNEL = auto()
    #: Scalar code has many small blocks and checks, which a few more passes tidy.
    SCALAR = auto()
    #: All of LLVM's usual passes. They take two or three times as long, and save scalar code up to half.
    THOROUGH = auto()


class Machine(Record):
    """A CPU to compile for."""

    triple: str
    cpu: str
    #: LLVM's spelling, such as "+avx2,-avx512f".
    feature_flags: str

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset(flag[1:] for flag in self.feature_flags.split(",") if flag.startswith("+"))

    @cached_property
    def vector_bytes(self) -> int:
        """The width of a vector register. LLVM emulates 128-bit vectors on a target that has none."""
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @cached_property
    def target(self) -> Any:
        if self.triple == llvm.get_process_triple():
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
        else:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(
            self.cpu, self.feature_flags, opt=2, reloc="pic", codemodel="small"
        )

    def object_code(self, text: str, effort: Effort = Effort.KERNEL) -> bytes:
        with _lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = self.triple, str(self.target.target_data)
            module.verify()
            tuning = llvm.PipelineTuningOptions(speed_level=2 if effort is Effort.THOROUGH else 1)
            with llvm.create_pass_builder(self.target, tuning) as builder:
                passes = (
                    builder.getModulePassManager() if effort is Effort.THOROUGH else _cheap_passes(effort)
                )
                passes.run(module, builder)
            return bytes(self.target.emit_object(module))


def _cheap_passes(effort: Effort) -> Any:
    passes = llvm.ModulePassManager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    if effort is Effort.SCALAR:
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
    return passes


@cache
def host() -> Machine:
    try:
        flags = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
        flags = ""
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), flags)


@cache
def _linker() -> Any:
    """Return the process's linker: JITLink, which keeps each kernel in one block.

    The default linker maps code and constants separately, and aborts the process if large arrays push them
    over 2 GiB apart.
    """
    assert host().target is not None  # initialises LLVM
    return llvm.create_lljit_compiler(use_jit_link=True)


class Loaded(Record):
    """A compiled function, which stays in memory for as long as this object does. Calls release the GIL."""

    call: Callable[[int, int, int], int]
    library: Any


class Compilation:
    """A module on its way into this process, from the disk cache or through LLVM."""

    def __init__(self, text: str, machine: Machine, effort: Effort = Effort.KERNEL) -> None:
        if not address_space.has_room_to_compile():
            raise CompilerUnavailable
        self._key = f"{llvm.llvm_version_info} {machine} {effort.name}\n{text}"
        self._compile = partial(machine.object_code, text, effort)
        self._code = self._cached = disk_cache.read(self._key)
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Compile on another thread, if one can start. It is no daemon, since LLVM is torn down at exit."""
        if self._code is None and address_space.has_room_for_thread(1):
            self._thread = threading.Thread(None, self._compile_ahead, "gpuloom-compile", daemon=False)
            with suppress(RuntimeError, MemoryError):
                self._thread.start()

    def _compile_ahead(self) -> None:
        with suppress(Exception):  # `link` then meets the same error, in the caller's thread
            self._code = self._compile()

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def link(self, symbol: str) -> Loaded:
        """Return the module's function `symbol`, compiling it now if that has not been done."""
        code = self._code or self._compile()
        if self._cached is None:
            disk_cache.write(self._key, code)
        with _lock:
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            library = builder.export_symbol(symbol).link(_linker(), f"kernel{next(_names)}")
        return Loaded(_PROTOTYPE(library[symbol]), library)


def load(text: str, symbol: str, machine: Machine) -> Loaded:
    return Compilation(text, machine).link(symbol)

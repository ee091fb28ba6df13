"""Compiles CUDA C++ with NVRTC, which needs no GPU and no driver.

NVRTC is called directly, because CuPy's own compile step flushes subnormal numbers to zero.
"""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

#: The room that CuPy's cache must have, which is enough for a few kernels.
_CUPY_KERNEL_BYTES = 1 << 18


class NvrtcError(Exception):
    """NVRTC is missing, or it refused the source."""


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes
    log: str


class _Bindings:
    """Adapts `cuda-bindings` to the names and conventions of CuPy's NVRTC binding."""

    def __init__(self) -> None:
        from cuda.bindings import nvrtc

        self._nvrtc = nvrtc

    def _call(self, name: str, *args: Any) -> list[Any]:
        status, *results = getattr(self._nvrtc, f"nvrtc{name}")(*args)
        if status:
            raise RuntimeError(status.name)
        return list(results)

    def _text(self, what: str, program: Any) -> bytes:
        buffer = bytearray(*self._call(f"Get{what}Size", program))
        self._call(f"Get{what}", program, buffer)
        return bytes(buffer)

    def getVersion(self) -> list[int]:
        return self._call("Version")

    def getSupportedArchs(self) -> Any:
        return self._call("GetSupportedArchs")[0]

    def createProgram(self, source: str, name: str, headers: list[bytes], names: list[bytes]) -> Any:
        return self._call("CreateProgram", source.encode(), name.encode(), len(headers), headers, names)[0]

    def addNameExpression(self, program: Any, expression: str) -> None:
        self._call("AddNameExpression", program, expression.encode())

    def getLoweredName(self, program: Any, expression: str) -> str:
        return str(self._call("GetLoweredName", program, expression.encode())[0].decode())

    def compileProgram(self, program: Any, options: Sequence[str]) -> None:
        self._call("CompileProgram", program, len(options), [option.encode() for option in options])

    def getProgramLog(self, program: Any) -> str:
        return self._text("ProgramLog", program).decode(errors="replace")

    def getPTX(self, program: Any) -> bytes:
        return self._text("PTX", program)

    def getCUBIN(self, program: Any) -> bytes:
        return self._text("CUBIN", program)

    def destroyProgram(self, program: Any) -> None:
        self._call("DestroyProgram", program)


def _preload(major: int) -> None:
    """Load the NVRTC of one major version of CUDA, if it is installed.

    CuPy takes an NVRTC that is already loaded, and otherwise the newest. That may be too new for the driver
    or the card, whereas the version that CuPy was built for runs wherever CuPy does.
    """
    name = f"libnvrtc.so.{major}"
    wheels = [
        Path(entry, "nvidia", folder, "lib", name)
        for entry in sys.path
        for folder in (f"cu{major}", "cuda_nvrtc")
    ]
    homes = [os.environ.get(variable) for variable in ("CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME")]
    toolkits = [Path(home, folder, name) for home in homes if home for folder in ("lib", "lib64")]
    for path in (*wheels, *toolkits, Path(name)):
        with suppress(OSError):
            ctypes.CDLL(str(path))
            return


def bypass_unusable_cupy_cache() -> None:
    """Have CuPy keep its kernels in memory if its cache cannot be written. Call this before importing it.

    Otherwise CuPy fails on import if it cannot make the folder, and at each new kernel if it cannot write.
    """
    import tempfile

    if "cupy" in sys.modules:
        return
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_CUPY_KERNEL_BYTES))
    except OSError:
        # CuPy still wants a folder that exists, and nobody can plant code in /proc.
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR="/proc")


@cache
def _library() -> Any:
    """Load an NVRTC binding. CuPy's is preferred, so that its kernels and ours share a compiler."""
    try:
        if importlib.util.find_spec("cupy") is not None:
            bypass_unusable_cupy_cache()
            from cupy.cuda import driver
            from cupy.cuda import nvrtc as library

            _preload(driver.get_build_version() // 1000)
        else:
            library = _Bindings()
        library.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        advice = "install gpuloom's `cuda12` or `cuda13` extra, or `nvrtc` only to compile"
        raise NvrtcError(f"NVRTC cannot be loaded ({error}); {advice}") from None
    return library


def version() -> tuple[int, ...]:
    return tuple(_library().getVersion())


def architectures() -> tuple[int, ...]:
    """Return the architectures that this NVRTC compiles for, such as 80 for sm_80."""
    return tuple(_library().getSupportedArchs())


@contextmanager
def _compiled(
    source: str, name: str, options: Sequence[str], headers: Mapping[str, str], expression: str | None = None
) -> Iterator[Any]:
    library = _library()
    texts, names = ([text.encode() for text in group] for group in (headers.values(), headers))
    program = library.createProgram(source, name, texts, names)
    try:
        try:
            if expression:
                library.addNameExpression(program, expression)
            library.compileProgram(program, list(options))
        except RuntimeError as error:
            raise NvrtcError(f"{error}: {library.getProgramLog(program).rstrip(chr(0))}") from None
        yield program
    finally:
        library.destroyProgram(program)


def _ptx(program: Any) -> str:
    return str(_library().getPTX(program).rstrip(b"\0").decode(errors="replace"))


def compile_source(source: str, architecture: int, options: Sequence[str] = ()) -> Compiled:
    library = _library()
    with _compiled(source, "kernel.cu", [f"--gpu-architecture=sm_{architecture}", *options], {}) as program:
        return Compiled(_ptx(program), library.getCUBIN(program), library.getProgramLog(program).rstrip("\0"))


def compile_ptx(
    source: str,
    name: str,
    architecture: str,
    options: Sequence[str],
    headers: Mapping[str, str],
    expression: str | None,
) -> tuple[str, str]:
    """Return the PTX, and the symbol of the kernel that `expression` names, such as `gemm<16>`."""
    options = [f"--gpu-architecture=compute_{architecture}", *options]
    with _compiled(source, name, options, headers, expression) as program:
        return _ptx(program), _library().getLoweredName(program, expression) if expression else ""

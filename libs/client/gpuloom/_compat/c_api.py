"""What compiled loops use of CPython's and NumPy's C interfaces: functions, and the fields of objects.

The offsets are those of a 64-bit build with the usual object header, which `self_test` checks.
"""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from gpuloom_compiler import unpatched as np

#: The count of references is read as 32 bits, which is all that newer Pythons keep.
REFERENCES, OBJECT_TYPE, NUMBER_VALUE = 0, 8, 16
SEQUENCE_LENGTH, LIST_ITEMS, TUPLE_ITEMS = 16, 24, tuple.__basicsize__
BYTES_ITEMS = bytes.__basicsize__ - 1
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_DTYPE, ARRAY_FLAGS = 16, 24, 32, 40, 56, 64
DTYPE_TYPE, DTYPE_BYTE_ORDER = 16, 26
IS_ALIGNED, IS_WRITEABLE, WARNS_ON_WRITE = 0x100, 0x400, 1 << 31
_UFUNC_LOOPS, _UFUNC_DATA = 32, 40
#: The places of functions in NumPy's table, which its ABI fixes.
_NUMPY_FUNCTIONS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}


def _word(address: int, offset: int = 0) -> int:
    return ctypes.c_int64.from_address(address + offset).value


@cache
def function_address(name: str) -> int:
    """Return the address of a function of CPython, NumPy or the C library."""
    if name not in _NUMPY_FUNCTIONS:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    opened = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    return _word(opened(function_address("PyCapsule_GetPointer"))(capsule, None), 8 * _NUMPY_FUNCTIONS[name])


def inner_loop(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> tuple[int, int] | None:
    """Return the address of a ufunc's loop for these inputs and outputs, and the data that it takes."""
    codes = "".join(dtype.char for dtype in dtypes)
    signature = f"{codes[: ufunc.nin]}->{codes[ufunc.nin :]}"
    if signature not in ufunc.types:
        return None
    at, data = 8 * ufunc.types.index(signature), _word(id(ufunc), _UFUNC_DATA)
    loop = _word(_word(id(ufunc), _UFUNC_LOOPS), at)
    return (loop, data and _word(data, at)) if loop else None


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


release = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(function_address("Py_DecRef"))


def view_at(owner: Any, data: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    """Return a view of an array's memory that starts at this address."""
    words = ctypes.c_int64 * len(shape)
    flags = IS_WRITEABLE * owner.flags.writeable
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 8)(
        function_address("PyArray_NewFromDescr")
    )
    set_base = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.py_object] * 2)(
        function_address("PyArray_SetBaseObject")
    )
    for stolen in (dtype, owner):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stolen))
    view = new(id(np.ndarray), id(dtype), len(shape), words(*shape), words(*strides), data, flags, None)
    set_base(view, owner)
    return view


@cache
def has_accurate_pow() -> bool:
    """Return True if `pow` is within 0.52 ulp for moderate results, as glibc's has been since 2.28."""
    with suppress(ValueError, OSError):
        name, _, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")
        return name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28)
    return False


@cache
def self_test() -> bool:
    """Return True if objects are laid out as this module says."""
    if (
        object.__basicsize__ != 16
        or sys.byteorder != "little"
        or not sys.modules["numpy"].__version__.startswith("2.")
    ):
        return False
    array, numbers = np.zeros((3, 5)).T, [1.5, np.float64(1.5), 1.5 + 2j, np.complex128(1.5)]
    items, alone = tuple(numbers), [np.zeros(1)]
    words = [
        (id(array), OBJECT_TYPE, id(np.ndarray)),
        (id(array), ARRAY_DATA, array.__array_interface__["data"][0]),
        (id(array), ARRAY_DTYPE, id(array.dtype)),
        (id(array.dtype), DTYPE_TYPE, id(np.float64)),
        (id(numbers), SEQUENCE_LENGTH, len(numbers)),
        (id(items), TUPLE_ITEMS, id(items[0])),
        *((id(each), NUMBER_VALUE, int(np.float64(1.5).view(np.int64))) for each in numbers),
    ]
    return (
        all(_word(address, offset) == expected for address, offset, expected in words)
        and _word(_word(id(array), ARRAY_SHAPE)) == 5
        and _word(_word(id(array), ARRAY_STRIDES), 8) == 40
        and _word(_word(id(numbers), LIST_ITEMS)) == id(numbers[0])
        and _word(id(alone[0]), REFERENCES) & 0xFFFFFFFF == 1
        and _word(id(np.add), 16) == 2 | 1 << 32  # its numbers of inputs and outputs
    )

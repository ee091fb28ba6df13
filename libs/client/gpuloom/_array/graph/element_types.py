"""The types of a lazy array's elements: the IR's scalars, and complex numbers."""

from enum import StrEnum
from typing import Any

from gpuloom_compiler import unpatched as np
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE


class Complex(StrEnum):
    """Stands in an operation's signature where a `Scalar` would."""

    C64 = "complex64"
    C128 = "complex128"

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def kind(self) -> str:
        return "c"


TYPE_OF_DTYPE: dict[np.dtype[Any], Any] = {**SCALAR_OF_DTYPE, **{type_.dtype: type_ for type_ in Complex}}

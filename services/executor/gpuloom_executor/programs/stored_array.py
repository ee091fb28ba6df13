"""An array that the executor holds for a session."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(eq=False, slots=True)
class StoredArray:
    """A flat array in the machine's memory, in the session's GPU, or in both.

    Work that falls back from the GPU to the CPU adds a copy, and a write sets the other copy to None.
    """

    host: NDArray[Any] | None = None
    #: A `WorkerBuffer`.
    device: Any = None
    ndim = 1

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._either.dtype
        return dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self._either)

    @property
    def _either(self) -> Any:
        return self.device if self.host is None else self.host

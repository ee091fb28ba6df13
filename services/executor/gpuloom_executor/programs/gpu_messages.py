"""The messages between the executor and a GPU's worker process. They are pickled."""

from typing import Any, NamedTuple

import numpy as np

from gpuloom_compiler.ir.errors import IRError
from gpuloom_compiler.runtime.errors import Cancelled, DeviceError, Unsupported

#: Sent in place of a request, to stop the run in progress. It has no reply.
CANCEL = "cancel"
#: The errors that reach the executor as they are. Any other becomes a RuntimeError.
ERRORS = (IRError, MemoryError, Unsupported, DeviceError, Cancelled)


class Handle(NamedTuple):
    """A buffer that the worker holds."""

    number: int
    length: int
    dtype: np.dtype[Any]


class Request(NamedTuple):
    method: str
    args: tuple[Any, ...]
    #: The numbers of the buffers to free first.
    dropped: list[int]


class Reply(NamedTuple):
    value: Any
    #: The type and the text of the error, if the request failed.
    error: tuple[type[Exception], str] | None
    #: The GPU memory that the lease's buffers take.
    used_bytes: int
    #: Whether the request was a run that may have written to its destination.
    has_written: bool

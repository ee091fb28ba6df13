"""Converts between tensors and arrays through DLPack, without a copy where that is safe."""

from typing import Any

import numpy as np
import tensorflow as tf

from gpuloom._array.api.borrowing import constant
from gpuloom._array.graph.handle import Handle, peek
from gpuloom._runtime.context import context
from gpuloom_compiler.cpu.memory import address_of
from gpuloom_compiler.ir.types import SCALAR_OF_DTYPE

#: TensorFlow aborts the process on memory that is less aligned.
_ALIGNMENT = 64
_SHARED_TYPES = frozenset(map(tf.as_dtype, SCALAR_OF_DTYPE))


def can_share(tensor: Any) -> bool:
    return tensor.dtype in _SHARED_TYPES


class _DlpackExport:
    """Exports a tensor to NumPy. TensorFlow's own `__dlpack__` takes none of the newer keywords."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, stream: None = None) -> Any:
        return tf.experimental.dlpack.to_dlpack(self.tensor)


def from_tensor(tensor: Any) -> Any:
    tensor = tf.convert_to_tensor(tensor)
    if not can_share(tensor) or not tensor.shape.rank or not tensor.shape.num_elements():
        return tensor.numpy()
    if tf.DeviceSpec.from_string(tensor.backing_device).device_type != "CPU":
        with tf.device("CPU:0"):
            tensor = tf.identity(tensor)
    real = np.from_dlpack(_DlpackExport(tensor))
    lazy = constant(real, is_numpys=False)
    return lazy if isinstance(lazy, Handle) else real.copy()


def to_tensor(array: Any) -> Any:
    if isinstance(array, Handle):
        with context.lock:
            storage = array._storage
            storage.vector().fetch()
            is_ours, real = not storage.is_shared, peek(array)
            fits = real.flags.c_contiguous and real.flags.writeable and address_of(real) % _ALIGNMENT == 0
            if is_ours and fits:
                storage.value.frozen = storage.value.frozen or True  # a tensor never changes
                return tf.experimental.dlpack.from_dlpack(real.__dlpack__())
        array = real
    return tf.constant(array)

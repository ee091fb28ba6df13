"""Arrays for comparing gpuloom with NumPy."""

import numpy as np

from gpuloom._lazy.fallback import as_lazy
from gpuloom_ir.types import Scalar

DTYPES = [scalar.dtype for scalar in Scalar]


def lazy(real):
    """A lazy array that gpuloom owns, with the same values and order of axes."""
    return as_lazy(np.array(real))


def awkward_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [
            0,
            info.smallest_subnormal,
            info.tiny,
            0.1,
            0.5,
            1,
            1.5,
            2,
            2.5,
            7,
            300.7,
            3e9,
            1e19,
            info.max,
            np.inf,
        ]
        return np.array([np.nan, *sizes, *(-float(size) for size in sizes)], dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -64, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 64, 100, info.max - 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


def assert_same(got, expected, signed_zeros=True):
    """Equal in dtype, shape and every bit, apart from which NaN a NaN is."""
    got, expected = np.asarray(got), np.asarray(expected)
    np.testing.assert_array_equal(got, expected, strict=True)
    if signed_zeros and expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def assert_within_ulps(got, expected, ulps=4):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    spacing = np.spacing(np.minimum(abs(expected[finite]), np.finfo(expected.dtype).max / 2))
    assert np.all(abs(got[finite] - expected[finite]) <= ulps * spacing)

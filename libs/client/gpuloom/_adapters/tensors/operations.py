"""Translates TensorFlow's operations to NumPy's, which lazy arrays record. Each may raise Unfusable."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from gpuloom._adapters.tensors.columns import MAX_TERMS, Columns, each_column, whole
from gpuloom._array.api.borrowing import constant
from gpuloom._array.graph.handle import Handle, peek
from gpuloom._array.graph.limits import Unfusable
from gpuloom._array.graph.recording import common_selection
from gpuloom._array.graph.values import View
from gpuloom._array.ops.reductions import is_ready

Function = Callable[..., Any]


def _require(condition: object) -> None:
    if not condition:
        raise Unfusable


def _erf(x: Any) -> Any:
    from scipy.special import erf

    return erf(x)


_ANY_TYPE: dict[str, Function] = {
    "Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs,
    "Square": np.square, "Sign": np.sign, "Maximum": np.maximum, "Minimum": np.minimum, "Equal": np.equal,
    "NotEqual": np.not_equal, "Less": np.less, "LessEqual": np.less_equal, "Greater": np.greater,
    "GreaterEqual": np.greater_equal, "LogicalAnd": np.logical_and, "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not, "SelectV2": np.where,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: np.minimum(np.maximum(x, 0), 6),
    "ClipByValue": lambda x, low, high: np.maximum(np.minimum(x, high), low),
}  # fmt: skip
#: On integers these raise errors or round in ways of TensorFlow's own.
_FLOATS_ONLY: dict[str, Function] = {
    "RealDiv": np.divide, "Pow": np.power, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt, "Exp": np.exp,
    "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan,
    "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan, "Atan2": np.arctan2, "Sinh": np.sinh,
    "Cosh": np.cosh, "Tanh": np.tanh, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Rint": np.rint,
    "IsNan": np.isnan, "IsInf": np.isinf, "IsFinite": np.isfinite, "Erf": _erf,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "DivNoNan": lambda x, y: np.where(y == 0, 0, x / y),
}  # fmt: skip


def _elementwise(function: Function, kinds: str, _: Any, *items: Any) -> Any:
    _require(items[-1].dtype.kind in kinds)
    return each_column(function, *items)


def _cast(op: Any, x: Any) -> Any:
    dtype = np.dtype(op.outputs[0].dtype.as_numpy_dtype)
    _require(not op.get_attr("Truncate") and (dtype.kind in "bf" or x.dtype.kind != "f"))
    return each_column(lambda part: part.astype(dtype, copy=False), x)


def _leaky(op: Any, x: Any) -> Any:
    return each_column(lambda part: np.where(part > 0, part, part * op.get_attr("alpha")), x)


def _bias(op: Any, x: Any, bias: Any) -> Any:
    _require(op.get_attr("data_format") == b"NHWC" and bias.ndim == 1)
    return each_column(np.add, x, bias)


def _reduced(ufunc: np.ufunc, x: Any, axes: Any, keep: bool) -> Any:
    axes = tuple(np.ravel(axes).tolist())
    if isinstance(x, Columns) and axes in ((1,), (-1,)):
        return x.folded(ufunc, keep)
    if isinstance(x, Columns) and len(x.parts) == 1 and axes in ((0, 1), (1, 0)) and not keep:
        x, axes = x.parts[0], (0,)
    typed = {"dtype": x.dtype} if ufunc in (np.add, np.multiply) else {}
    return ufunc.reduce(whole(x), axis=axes, keepdims=keep, **typed)


def _reduction(ufunc: np.ufunc, op: Any, x: Any, axes: Any) -> Any:
    return _reduced(ufunc, x, axes, op.get_attr("keep_dims"))


def _mean(op: Any, x: Any, axes: Any) -> Any:
    _require(x.dtype.kind == "f")
    axes, keep = tuple(np.ravel(axes).tolist()), op.get_attr("keep_dims")
    if isinstance(x, Columns) and axes in ((1,), (-1,)):
        return each_column(lambda total: total / len(x.parts), x.folded(np.add, keep))
    if isinstance(x, Columns) and len(x.parts) == 1 and axes == (0, 1) and not keep:
        return x.parts[0].mean()
    return whole(x).mean(axis=axes, keepdims=keep)


def _softmax(_: Any, x: Any) -> Any:
    powers = each_column(lambda part, top: np.exp(part - top), x, _reduced(np.maximum, x, -1, True))
    return each_column(np.divide, powers, _reduced(np.add, powers, -1, True))


def _product(op: Any, a: Any, b: Any) -> Any:
    """Multiply by a vector or a small matrix. Products of two wide matrices are left to TensorFlow."""
    b = whole(b).T if op.get_attr("transpose_b") else whole(b)
    a = whole(a).T if op.get_attr("transpose_a") else a
    if isinstance(a, Columns) and b.size <= MAX_TERMS:
        return a.times(b)
    _require(a.ndim == b.ndim == 2 and b.shape[1] == 1)
    if isinstance(a, Handle) and is_ready(a) and len(b) >= _WIDE and b.dtype.kind == "f":
        return Columns([constant(peek(a) @ np.asarray(b)[:, 0], is_numpys=False)])
    return Columns([(whole(a) * b[:, 0]).sum(axis=1, dtype=b.dtype)])  # `@` would leave it to BLAS


def _side_by_side(parts: Sequence[Any]) -> Columns:
    """Return the parts as columns, after checking that their lengths agree, which tracing could not.

    Parts that were filtered by one mask agree without being computed.
    """
    views = [View(part._storage.value, part._layout) for part in parts if isinstance(part, Handle)]
    if len(views) < len(parts) or common_selection(views) is None:
        _require(len(set(map(len, parts))) == 1)
    return Columns(parts)


def _pack(op: Any, *parts: Any) -> Any:
    _require(op.get_attr("axis") in (1, -1) and all(isinstance(p, Handle) and p.ndim == 1 for p in parts))  # type: ignore[attr-defined]
    return _side_by_side(parts)


def _concatenate(_: Any, *items: Any) -> Any:
    *parts, axis = items
    _require(axis in (1, -1) and all(isinstance(part, Columns) for part in parts))
    return _side_by_side([column for part in parts for column in part.parts])


def _expand(_: Any, x: Any, axis: Any) -> Any:
    axis = int(np.ravel(axis)[0])
    if isinstance(x, Handle) and x.ndim == 1 and axis in (1, -1):  # type: ignore[attr-defined]
        return Columns([x])
    return np.expand_dims(whole(x), axis)


def _squeeze(op: Any, x: Any) -> Any:
    axes = tuple(op.get_attr("squeeze_dims"))
    if isinstance(x, Columns) and len(x.parts) == 1 and axes in ((), (1,), (-1,)):
        only = x.parts[0]
        return only if axes or isinstance(only, Handle) else np.squeeze(only)
    return np.squeeze(whole(x), axes or None)


def _reshape(op: Any, x: Any, shape: Any) -> Any:
    shape = shape.tolist()
    if isinstance(x, Columns) and len(x.parts) == 1 and shape == [-1]:
        return x.parts[0]
    return _expand(op, x, 1) if x.ndim == 1 and shape == [-1, 1] else whole(x).reshape(shape)


def _slice(op: Any, x: Any, starts: Any, stops: Any, steps: Any) -> Any:
    key: list[Any] = []
    for at, (start, stop, step) in enumerate(
        zip(starts.tolist(), stops.tolist(), steps.tolist(), strict=True)
    ):
        has = {name for name in _MASKS if op.get_attr(f"{name}_mask") >> at & 1}
        span = slice(None if "begin" in has else start, None if "end" in has else stop, step)
        key.append(
            ...
            if "ellipsis" in has
            else None
            if "new_axis" in has
            else start
            if "shrink_axis" in has
            else span
        )
    if len(key) == 2 and key[0] in (..., slice(None, None, 1)):
        if key[1] is None and x.ndim == 1:
            return _expand(op, x, 1)
        if isinstance(x, Columns) and key[1] is not None and key[1] is not ...:
            chosen = x.parts[key[1]]
            _require(isinstance(key[1], int) or chosen)
            return chosen if isinstance(key[1], int) else Columns(chosen)
    return whole(x)[tuple(key)]


#: With nothing before it to fuse, BLAS reads a matrix this wide faster than a kernel does.
_WIDE = 8
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_FOLDS: dict[str, np.ufunc] = {
    "Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum, "All": np.logical_and,
    "Any": np.logical_or,
}  # fmt: skip
#: The translation of each type of operation. It takes the operation, for its attributes, and then its inputs.
TRANSLATED: dict[str, Function] = {
    **{name: partial(_elementwise, function, "biuf") for name, function in _ANY_TYPE.items()},
    **{name: partial(_elementwise, function, "f") for name, function in _FLOATS_ONLY.items()},
    **{name: partial(_reduction, ufunc) for name, ufunc in _FOLDS.items()},
    "AddN": lambda _, *items: each_column(lambda *parts: reduce(operator.add, parts), *items),
    "BiasAdd": _bias,
    "Cast": _cast,
    "ConcatV2": _concatenate,
    "ExpandDims": _expand,
    "LeakyRelu": _leaky,
    "MatMul": _product,
    "Mean": _mean,
    "Pack": _pack,
    "Reshape": _reshape,
    "Shape": lambda op, x: np.array(
        (len(x.parts[0]), len(x.parts)) if isinstance(x, Columns) else x.shape,
        op.outputs[0].dtype.as_numpy_dtype,
    ),
    "Softmax": _softmax,
    "Squeeze": _squeeze,
    "StridedSlice": _slice,
    "Transpose": lambda _, x, order: whole(x).transpose(order.tolist()),
}

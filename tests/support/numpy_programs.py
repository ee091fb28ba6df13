"""Random NumPy programs with views and writes, run on real and on lazy arrays side by side."""

import operator

import numpy as np
from hypothesis import note
from hypothesis import strategies as st

import gpuloom.numpy as gnp
from tests.support.arrays import assert_same, lazy

DTYPES = ["float64", "float64", "float32", "int64", "int32", "uint8", "bool"]
SHAPES = [(6,), (6,), (4, 6), (4, 6), (6, 6), (4, 1), (2, 4, 6), (70,), (3, 70), (70, 3)]
BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "ge", "eq", "and_", "xor"]
IN_PLACE = ["iadd", "isub", "imul", "itruediv", "ior"]
REDUCTIONS = ["sum", "prod", "min", "max", "mean", "var", "std", "any", "all", "argmin", "argmax"]
SCALARS = st.sampled_from([0, 1, 2, -3, 0.5, -1.5, True, np.float32(2), np.int64(3), 300])


class Twins:
    """Each variable is a pair: what NumPy has, and what gpuloom has."""

    def __init__(self, data):
        self.draw = data.draw
        self.pairs = []

    def run(self, steps):
        actions = [self.binary] * 3 + [self.view, self.in_place, self.assign, self.reduce] * 2
        actions += [self.create, self.unary, self.choose, self.mask, self.out, self.dot]
        actions += [self.look, self.expose, self.forget]
        self.create()
        self.create()
        with np.errstate(all="ignore"):
            for _ in range(steps):
                self.draw(st.sampled_from(actions))()
        for real, ours in self.pairs[:: self.draw(st.sampled_from([1, -1]))]:
            assert_same(ours, real, signed_zeros=False)

    def pick(self, like=None):
        """Mostly one that broadcasts to `like`, since an error teaches little."""
        fitting = [pair for pair in self.pairs if like is None or _fits(pair[0].shape, like[0].shape)]
        candidates = fitting if fitting and self.draw(st.integers(0, 9)) else self.pairs
        return candidates[-1 - self.draw(st.integers(0, len(candidates) - 1))]

    def operand(self, like):
        return self.pick(like) if self.draw(st.integers(0, 2)) else (self.draw(SCALARS),) * 2

    def apply(self, label, function, *pairs, keep=True):
        note(f"{label} on {[(np.shape(pair[0]), np.result_type(pair[0]).name) for pair in pairs]}")
        results = []
        for side, module in enumerate((np, gnp)):
            try:
                results.append(function(module, *(pair[side] for pair in pairs)))
            except (ValueError, TypeError, IndexError, OverflowError) as error:
                results.append(error)
        real, ours = results
        if isinstance(real, Exception) or isinstance(ours, Exception):
            assert (type(ours), str(ours)) == (type(real), str(real))
            return None
        if real is not None:
            assert isinstance(ours, gnp.ndarray) == isinstance(real, np.ndarray)
            assert ours.dtype == real.dtype
            if not np.ndim(real) and keep:
                assert_same(ours, real, signed_zeros=False)
            elif keep:
                self.pairs.append((real, ours))
        return real, ours

    def create(self):
        rng = np.random.default_rng(self.draw(st.integers(0, 99)))
        real = rng.integers(-4, 9, self.draw(st.sampled_from(SHAPES))).astype(
            self.draw(st.sampled_from(DTYPES))
        )
        real = np.asfortranarray(real) if not self.draw(st.integers(0, 4)) else real
        note(f"create {real.shape} {real.dtype} {real.strides}")
        self.pairs.append((real, lazy(real) if self.draw(st.integers(0, 4)) else np.array(real)))

    def binary(self):
        name, first = self.draw(st.sampled_from(BINARY)), self.pick()
        pairs = [first, self.operand(first)][:: self.draw(st.sampled_from([1, -1]))]
        self.apply(name, lambda _, a, b: getattr(operator, name)(a, b), *pairs)

    def unary(self):
        name = self.draw(
            st.sampled_from(["negative", "abs", "square", "floor", "isnan", "copy", "ravel", "sort"])
        )
        if self.draw(st.booleans()):
            self.apply(name, lambda m, a: getattr(m, name)(a), self.pick())
        else:
            dtype = self.draw(st.sampled_from(["float64", "float32", "bool"]))
            self.apply(f"astype {dtype}", lambda _, a: a.astype(dtype), self.pick())

    def choose(self):
        first = self.pick()
        if self.draw(st.booleans()):
            self.apply("clip", lambda m, a, b: m.clip(a, 1, b), first, self.operand(first))
        else:
            others = self.operand(first), self.pick(first)
            self.apply("where", lambda m, c, a, b: m.where(c > 2, a, b), first, *others)

    def key(self, shape):
        steps = [
            slice(None),
            slice(1, None),
            slice(None, -1),
            slice(None, None, -1),
            slice(None, None, 2),
            0,
            -1,
        ]
        key = [self.draw(st.sampled_from(steps)) for _ in shape[: self.draw(st.integers(0, len(shape)))]]
        return (*key, *self.draw(st.sampled_from([(), (), (...,), (None,), (..., None)])))

    def view(self):
        pair = self.pick()
        key = self.key(pair[0].shape)
        views = {"T": lambda a: a.T, "reshape": lambda a: a.reshape(-1, 2), f"[{key}]": lambda a: a[key]}
        name = self.draw(st.sampled_from([*views, f"[{key}]", f"[{key}]"]))
        self.apply(name, lambda _, a: views[name](a), pair)

    def mask(self):
        pair = self.pick()
        other = self.pick(pair)
        actions = {
            "filter": lambda a, b: a[a > 1],
            "filter twice": lambda a, b: (lambda m: a[m] * 2 + b[m])(b > 0),
            "filter and sum": lambda a, b: (a[a > 1] > 3).sum(),
            "filter and max": lambda a, b: a[b > 6].max(),
            "masked write": lambda a, b: operator.setitem(a, b > 2, 1),
            "masked update": lambda a, b: operator.setitem(a, a > 2, a[a > 2] > 4),
        }
        name = self.draw(st.sampled_from(list(actions)))
        self.apply(name, lambda _, a, b: actions[name](a, b), pair, other)

    def in_place(self):
        name, target = self.draw(st.sampled_from(IN_PLACE)), self.pick()
        result = self.apply(
            name, lambda _, a, b: getattr(operator, name)(a, b), target, self.operand(target), keep=False
        )
        assert result is None or result[1] is target[1]

    def assign(self):
        target = self.pick()
        key = self.key(target[0].shape)
        source = self.operand((target[0][key],))
        if np.result_type(source[0]).kind == "f" and target[0].dtype.kind in "iu":
            return  # NaN as an integer is undefined
        if np.ndim(target[0][key]) or not np.ndim(source[0]):  # otherwise an error, which NumPy words by type
            self.apply(f"assign [{key}]", lambda _, a, b: operator.setitem(a, key, b), target, source)

    def out(self):
        target = self.pick()
        operands = self.pick(target), self.operand(target)
        self.apply("out", lambda m, o, a, b: m.add(a, b, out=o), target, *operands, keep=False)

    def reduce(self):
        pair, name = self.pick(), self.draw(st.sampled_from(REDUCTIONS))
        axis = self.draw(st.sampled_from([None, 0, -1, 1, (0, -1)]))
        keepdims = self.draw(st.booleans())
        if pair[0].size:  # NumPy warns of an empty mean
            label = f"{name} axis={axis} keepdims={keepdims}"
            exact = name not in ("sum", "prod", "mean", "var", "std")
            result = self.apply(
                label, lambda _, a: getattr(a, name)(axis, keepdims=keepdims), pair, keep=exact
            )
            if not exact:
                self.rounded(result, abs(pair[0].astype(float)).max() ** (2 if name == "var" else 1))

    def dot(self):
        left = self.pick()
        right = self.pick((np.empty(left[0].shape[-1:]),))
        scale = abs(left[0].astype(float)).max(initial=0) * abs(right[0].astype(float)).max(initial=0)
        self.rounded(self.apply("matmul", lambda _, a, b: a @ b, left, right, keep=False), scale)

    def rounded(self, result, scale):
        """Sums may differ in their last digits, so both sides go on with gpuloom's."""
        if result is None:
            return
        real, ours = result
        if real.dtype.kind != "f":
            assert_same(np.array(ours), real)
        elif np.isfinite(scale) and scale < 1e30:
            tolerance = 500 * np.finfo(real.dtype).eps
            np.testing.assert_allclose(np.array(ours), real, tolerance, tolerance * scale, strict=True)
        if np.ndim(real):
            real[...] = np.array(ours)
            self.pairs.append(result)

    def look(self):
        real, ours = self.pick()
        note("look")
        assert ours.shape == real.shape
        assert (ours.flags.c_contiguous, ours.flags.f_contiguous) == (
            real.flags.c_contiguous,
            real.flags.f_contiguous,
        )
        assert_same(np.array(ours.tolist(), real.dtype).reshape(real.shape), real, signed_zeros=False)

    def expose(self):
        """From now on the program can also write through a real view."""
        self.apply("asarray", lambda _, a: np.asarray(a), self.pick())

    def forget(self):
        if len(self.pairs) > 1:
            note("forget")
            del self.pairs[self.draw(st.integers(0, len(self.pairs) - 1))]


def _fits(shape, target):
    return len(shape) <= len(target) and all(
        a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False)
    )

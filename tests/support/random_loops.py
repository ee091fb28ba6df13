"""Writes seeded random scripts whose loops mix numbers of every type, elements, slices, lists and calls."""

import random

_SET_UP = """
n = 9
A, B = rng.normal(size=(n, n)), np.asfortranarray(rng.normal(size=(n, n)))
u, v = rng.normal(size=n) * 3, rng.uniform(0.5, 2, 2 * n)[::2]
f = rng.normal(size=n).astype(np.float32)
k, small, flags = rng.integers(0, n, n), rng.integers(0, 200, n).astype(np.uint8), rng.random(n) > 0.5
z = rng.normal(size=n) + 1j * rng.normal(size=n)
u[3], u[5] = -0.0, 0.0
items, log = [1, 2.5, -3, 4, 0, 7, 1.5, 8, 2], []
def clipped(x, top=2):
    if x > top:
        return top
    return x * 0.5
def bump(a, at):
    a[at] += 1
    return a[at] - at
def smooth(a):
    return a * 0.5 + 1
"""
_SCALARS, _VECTORS = ("x", "y", "s", "c"), ("p", "q")
_START = "x, y, s, c, p, q = 1, 0.5, 0, 3, u.copy(), v * 2"


class _Writer:
    def __init__(self, seed):
        self.rng, self.indices = random.Random(seed), []
        #: Most scripts keep to what seldom raises an error, so that they run to their end.
        self.is_wild = self.rng.random() < 0.3
        self.has_arrays = self.rng.random() < 0.6

    def pick(self, *choices):
        chosen = self.rng.choice(choices)
        return chosen() if callable(chosen) else chosen

    def index(self):
        i = self.rng.choice(self.indices)
        wild = [f"{i} + 1", f"c * {i}", "c"] * self.is_wild
        return self.pick(
            i, i, f"{i} - 1", f"-{i}", f"k[{i}]", f"({i} * 5 + 2) % n", f"{i} // 2", "0", "-1", *wild
        )

    def integer(self, depth):
        if depth <= 0:
            return self.pick(
                *self.indices,
                "c",
                "2",
                "-3",
                "7",
                lambda: f"k[{self.index()}]",
                lambda: f"int(small[{self.index()}])",
            )
        a, b = self.integer(depth - 1), self.integer(depth - 1)
        wild = [
            f"({a} // {b})",
            f"({a} << {b})",
            f"({a} * 3037000500)",
            f"({a} ** {b})",
            f"(small[{self.index()}] + {a})",
        ]
        return self.pick(
            *(f"({a} {op} {b})" for op in "+-*&|^"), f"({a} % 5)", f"({a} // -4)",
            f"({a} >> 1)", f"({a} % (abs({b}) + 1))",
            f"min({a}, {b})", f"abs({a})", f"(~{a})", f"({a} ** 2)", *wild * self.is_wild,
        )  # fmt: skip

    def number(self, depth):
        if depth <= 0:
            return self.pick(
                "x", "y", "s", "0.1", "2", "-1.5", lambda: self.integer(0), lambda: f"u[{self.index()}]",
                lambda: f"A[{self.index()}, {self.index()}]", lambda: f"B[{self.index()}][{self.index()}]",
                lambda: f"f[{self.index()}]", lambda: f"items[{self.index()}]", lambda: f"v[{self.index()}]",
                lambda: f"flags[{self.index()}] * 2", "rng.random()",
            )  # fmt: skip
        a, b = self.number(depth - 1), self.number(depth - 1)
        wild = [
            f"({a} / {b})",
            f"({a} ** {b})",
            f"math.sqrt({a})",
            f"math.log({a})",
            f"({a} % {b})",
            f"({a} // {b})",
        ]
        wild += [
            f"math.exp({a} * 100)",
            f"np.log({a})",
            f"int({a} * 1e18)",
            f"round({a}, 1)",
            f"np.float32({a})",
        ]
        on_arrays = [
            lambda: f"np.dot({self.vector(1)}, {self.vector(0)})",
            lambda: f"({self.vector(0)} @ {self.vector(1)})",
            lambda: f"np.{self.pick('sum', 'mean', 'max', 'linalg.norm', 'argmin', 'std')}({self.vector(1)})",
            lambda: f"({self.matrix(1)}).{self.pick('sum', 'min', 'mean')}()",
            lambda: f"np.dot(A[{(i := self.pick(*self.indices))}, :{i}], B[:{i}, 0])",
            lambda: f"np.sum(u[:{self.index()}])",
        ]  # fmt: skip
        return self.pick(
            *(f"({a} {op} {b})" for op in "+-*+-*"), f"({a} / 3)", f"({a} / (abs({b}) + 1))",
            f"({a} % 1.5)", f"(-{a})",
            f"(({a}) ** 2)", f"(abs({a}) ** 0.7)", f"max({a}, {b})",
            f"math.sin({a})", f"math.floor({a})", f"np.tanh({a})",
            f"np.sqrt(abs({a}))", f"np.minimum({a}, {b})", f"float({a})",
            f"round({a})", f"clipped({a})", f"({a} or {b})",
            f"math.atan2({a}, {b})", f"abs(complex({a}, {b}) ** 2 + z[0])",
            f"(z[{self.index()}] * z[1] - {a}).imag",
            lambda: f"({a} if {self.test()} else {b})", lambda: self.integer(2),
            *wild * self.is_wild, *on_arrays * self.has_arrays,
        )  # fmt: skip

    def vector(self, depth):
        if depth <= 0:
            i = self.index()
            return self.pick(
                "u", "v", "p", "q", "f", "u[::-1]", f"A[{i}]", f"A[:, {i}]", f"B[{i}, :]", "u[k]", "k"
            )
        a, b = self.vector(depth - 1), self.vector(depth - 1)
        return self.pick(
            *(f"({a} {op} {b})" for op in "+-*"), f"({a} * {self.number(0)})", f"({a} / 4)",
            f"({a} ** 2)", f"np.cos({a})",
            f"np.where({a} > {b}, {a}, 0.5)", f"np.maximum({a}, {b})",
            f"np.roll({a}, {self.index()})", f"smooth({a})",
            f"np.cumsum({a})", f"{a}.copy()", f"np.flip({a})",
            f"({self.matrix(0)} @ {a})", f"({a} @ {self.matrix(0)})",
            f"({self.matrix(0)}[:, :3] * 2).sum(axis=-1)", f"np.abs({a})", f"{a}.astype(float)",
            lambda: f"({self.matrix(depth - 1)}).sum(axis={self.pick(0, 1)})", f"(z * {a}).real",
            f"np.abs(z + {a})",
        )  # fmt: skip

    def matrix(self, depth):
        if depth <= 0:
            return self.pick("A", "B", "A.T", "A[::-1]", "B[:, ::-1]")
        a, b = self.matrix(depth - 1), self.vector(depth - 1)
        return self.pick(
            f"({a} + {b})",
            f"({a} * {self.matrix(0)})",
            f"({a} - {b}[:, None])",
            f"np.outer({b}, u)",
            f"({a} @ {self.matrix(0)})",
            f"({a} * 0.5).T",
        )

    def test(self):
        a, b = self.number(0), self.number(1)
        simple = f"{a} {self.pick('<', '<=', '>', '==', '!=')} {b}"
        return self.pick(
            simple,
            simple,
            f"{simple} and {self.integer(1)} % 2",
            f"not flags[{self.index()}] or {a} > 0",
            f"-1 < {a} < {b}",
        )

    def simple_statement(self):
        name, i, update = self.pick("x", "y", "s"), self.index(), self.pick("=", "=", "+=", "-=", "*=")
        on_arrays = [
            lambda: f"{self.pick(*_VECTORS)} = np.tanh({self.vector(2)}) * v",
            lambda: f"{self.pick(*_VECTORS)} = {self.vector(1)} * 0.1 + v",
            lambda: f"A[{self.pick(i, f':, {i}')}] {update} {self.vector(1)} / 9",
            lambda: f"u[1:] {update} u[:-1] * {self.number(0)} / 9",
            lambda: f"A[1:-1, 1:-1] {update} 0.2 * (A[2:, 1:-1] - A[:-2, 1:-1] + B[1:-1, 2:])",
            lambda: f"B[:] = {self.matrix(1)} / 9",
            lambda: f"u[u > {self.number(0)}] = {self.number(0)}", "p, q = q, p",
            f"q = A[{i}]", lambda: f"u[k] {update} {self.vector(0)} / 9",
            f"u[:{i}] = v[:{i}][::-1]", lambda: f"f[{i}:] = {self.number(1)}",
            lambda: f"M = {self.matrix(2)}", f"A[[0, {i}]] = A[[{i}, 0]]",
        ]  # fmt: skip
        return self.pick(
            *[lambda: f"{name} {update} {self.number(2)}"] * 3, lambda: f"c = {self.integer(2)} % 1000",
            lambda: f"{self.pick('u', 'f', 'items', 'z')}[{i}] {update} {self.number(1)}",
            lambda: f"A[{i}, {self.index()}] {update} {self.number(2)}",
            lambda: f"x, y = y, {self.number(1)}",
            lambda: f"u[{i}], u[0] = u[0], u[{i}]", lambda: f"{name} = bump(u, {i})",
            lambda: f"log.append({self.number(1)})",
            lambda: f"small[{i}] = {self.integer(1)}{' % 256' * (not self.is_wild)}",
            *on_arrays * self.has_arrays,
        )  # fmt: skip

    def block(self, depth):
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            choice = self.rng.random()
            if depth and choice < 0.25 and len(self.indices) < 3:
                lines += self.loop(depth - 1)
            elif depth and choice < 0.5:
                leave = self.pick([], [], [], ["    continue"], ["    break"], ["    print(x, c)"])
                lines += [f"if {self.test()}:", *_indented(self.block(depth - 1)), *leave]
                lines += self.pick([], lambda: ["else:", *_indented(self.block(depth - 1))])
            else:
                lines.append(self.simple_statement())
        return lines

    def loop(self, depth):
        name, outer = "ijl"[len(self.indices)], self.indices[-1:] or ["4"]
        header = self.pick(
            [f"for {name} in range(n):"], [f"for {name} in range(1, n - 1):"],
            [f"for {name} in range(n - 1, {outer[0]}, -2):"],
            [f"for {name} in range({outer[0]}):"], [f"for {name}, y in enumerate(v):"],
            [f"for {name}, s in zip(range(n), u):"],
            [f"for {name} in reversed(range(n)):"],
            [f"{name} = -1", f"while {name} < 5:", f"    {name} += 1"],
        )  # fmt: skip
        self.indices.append(name)
        body = self.block(depth)
        self.indices.pop()
        return [*header, *_indented(body)]


def _indented(lines):
    return [f"    {line}" for line in lines]


def script(seed):
    """Return a script with one nest of loops, which is in a function for every other seed."""
    lines = [_START, *_Writer(seed).loop(3)]
    if seed % 2:
        body = ["try:", *_indented(lines), "finally:", "    kept.update(locals())"]
        lines = ["kept = {}", "def main():", *_indented(body), "main()"]
    return _SET_UP + "\n".join(lines) + "\n"

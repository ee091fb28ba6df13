"""AVX-512 instructions that LLVM does not choose by itself, on vectors of any length."""

from collections.abc import Callable, Iterable

from gpuloom_engine.cpu.emit import Value

_CURRENT_ROUNDING = ("i32", "4")


def available(x: Value) -> bool:
    return "avx512f" in x.function.features


def scalef(x: Value, n: Value) -> Value:
    """x * 2**floor(n), rounded once."""
    return _unmasked("scalef", [x, n])


def getexp(x: Value) -> Value:
    """floor(log2(abs(x))), for subnormals, zero and infinity too."""
    return _unmasked("getexp", [x])


def getmant(x: Value) -> Value:
    """x scaled by a power of two into [0.75, 1.5); 1 for zero and infinity, and NaN below zero."""
    return _unmasked("getmant", [x], ("i32", str(0b1111)))


def _width(x: Value) -> int:
    return 512 // x.bits


def _register_type(x: Value) -> str:
    return f"<{_width(x)} x {x.element.name}>"


def _suffix(x: Value) -> str:
    return "pd.512" if x.bits == 64 else "ps.512"


def _unmasked(name: str, operands: list[Value], *immediates: tuple[str, str]) -> Value:
    x = operands[0]
    type_ = _register_type(x)
    rest = [*immediates, (type_, "zeroinitializer"), (f"i{_width(x)}", "-1"), _CURRENT_ROUNDING]
    callee = f"llvm.x86.avx512.mask.{name}.{_suffix(x)}"

    def instruction(*registers: str) -> str:
        return x.function.call(type_, callee, [*((type_, register) for register in registers), *rest])

    return _join(x, instruction, [_split(operand) for operand in operands])


def _shuffle(x: Value, lanes: int, first: str, second: str, picks: Iterable[int]) -> str:
    type_ = f"<{lanes} x {x.element.name}>"
    indices = [f"i32 {pick}" for pick in picks]
    mask = f"<{len(indices)} x i32> <{', '.join(indices)}>"
    return x.function.assign(f"shufflevector {type_} {first}, {type_} {second}, {mask}")


def _split(x: Value) -> list[str]:
    """Whole registers. A short vector is padded, so that every length runs the same instructions."""
    lanes, width = x.function.lanes, _width(x)
    if lanes == width:
        return [x.name]
    return [
        _shuffle(x, lanes, x.name, "zeroinitializer", (min(start + lane, lanes) for lane in range(width)))
        for start in range(0, lanes, width)
    ]


def _join(model: Value, instruction: Callable[..., str], operands: list[list[str]]) -> Value:
    """Applies an instruction register by register, and gathers the results into a vector like `model`."""
    parts = list(map(instruction, *operands))
    lanes, width = model.function.lanes, _width(model)
    if lanes < width:
        parts = [_shuffle(model, width, parts[0], "zeroinitializer", range(lanes))]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(model, width, low, high, range(2 * width)) for low, high in pairs]
        width *= 2
    return Value(model.function, model.element, parts[0])

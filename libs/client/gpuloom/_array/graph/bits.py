"""Decides whose last digits a value gets: NumPy's, or a kernel's.

A kernel's arithmetic is NumPy's to the bit, but its functions (`exp`, `x**3`) are polynomials and its float
sums are added in another order. The choice between the two follows from the expression as it was written and
from its size. It never depends on the cost model, or on what happens to be computed already.

NumPy's own loop computes a function if any of these holds, and otherwise a kernel must:

1. The array has fewer than `LARGE` elements, or is a frame's column.
2. The script can see a short expression of it: that one function of data, with scalar arithmetic.
3. It flows into something discrete, such as a comparison or a rounding, before a kernel has computed it.
   Under `gpuloom run`, a flow that the module's text shows counts from the start (see `discrete_uses.py`).

NumPy adds a float sum if the array is under `LARGE`, or if the script holds the array and no polynomial lies
behind it. Rule 3 also holds for sums along an axis whose result is large enough to be lazy. Any other sum
along an axis is a kernel's. A sum of all elements is exact until its final rounding, on every path.
"""

import re
import weakref
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

#: Below this many elements, polynomials and fused sums would not repay the compile that they commit to.
LARGE = 1 << 21
#: The names of functions and methods whose result a last digit can flip.
_JUMPS = (
    r"arg(sort|partition|where|max|min)|(lex|search)sort|unique|histogram|digitize|bincount|isin$|equal|equiv"
    r"|(intersect|union|diff|xor)1d|nonzero|rank|cut$|factorize|mode$|round|heaviside|floor|ceil|trunc|fmod"
    r"|remainder|(^|copy)sign|less|greater|astype|select|piecewise|binned|^u?int\d*$"
    r"|groupby|value_counts|duplicate|^merge|pivot|crosstab|^query|sort_values|nlargest|nsmallest|idxm"
    r"|^(r?divmod|mod|modf|frexp|fix|rint|any|all|set|Counter)$"
)
#: The names of those that choose among elements, which a script often compares with the elements afterwards.
_CHOICES = r"sort|partition|median|percentile|quantile|m(in|ax)(imum)?$|ptp"


class Method(Enum):
    UNDECIDED = auto()
    #: The library's, unless the value is first compared with one that has a kernel's bits.
    FORESEEN = auto()
    LIBRARY = auto()
    KERNEL = auto()


class Choice:
    """The method for one use of a function or a sum. Every value that depends on that use shares it."""

    __slots__ = ("method",)

    def __init__(self, method: Method) -> None:
        self.method = method


class Form(Enum):
    #: A stored or named array, perhaps with exact operations on that array alone.
    DATA = auto()
    #: One function of data, with scalar arithmetic on its result.
    SHORT = auto()
    LONG = auto()


BY_LIBRARY, BY_KERNEL = Choice(Method.LIBRARY), Choice(Method.KERNEL)
#: The arrays that hold results of polynomials, by id. A script may keep one after its lazy array is gone.
_approximate_memory: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Lineage:
    """What a value's bits depend on."""

    __slots__ = ("behind", "form", "is_named", "own", "sums_in_kernels")

    def __init__(self, form: Form, behind: frozenset[Choice] = frozenset(), is_named: bool = False) -> None:
        self.form = form
        #: The choices of all the functions that it depends on, but for those known to be the library's.
        self.behind = behind
        #: The choice for its own step, if that is a function, a float sum or a cast that C leaves undefined.
        self.own: Choice | None = None
        #: Whether the script holds it in a variable, or its elements are stored.
        self.is_named = is_named
        #: Whether a sum of it was left to a kernel, as every later one then must be.
        self.sums_in_kernels = False

    @property
    def needs_library(self) -> bool:
        return self.own is not None and self.own.method is Method.LIBRARY

    @property
    def needs_kernel(self) -> bool:
        return self.own is not None and self.own.method is not Method.LIBRARY

    @property
    def is_approximate(self) -> bool:
        return any(choice.method in (Method.UNDECIDED, Method.KERNEL) for choice in self.behind)

    def detached(self) -> "Lineage":
        """Return a lineage with the same method for its own step, on which no other value depends."""
        copy = Lineage(Form.LONG)
        copy.own = self.own and Choice(self.own.method)
        return copy

    def leave_undecided(self) -> None:
        """Give this value's own step to a kernel, unless something discrete uses the value first."""
        self.own = Choice(Method.UNDECIDED)
        self.behind |= {self.own}

    def follow(self, choice: Choice) -> None:
        """Replace the choice for this value's own function, before anything reads the value."""
        self.behind, self.own = self.behind - {self.own} | {choice}, choice

    def use_library(self) -> None:
        """Give NumPy every function behind this value that no kernel has computed yet."""
        self.change(Method.UNDECIDED, Method.LIBRARY)
        self.change(Method.FORESEEN, Method.LIBRARY)

    def foresee_discrete_use(self) -> None:
        self.change(Method.UNDECIDED, Method.FORESEEN)

    def change(self, old: Method, new: Method) -> None:
        for choice in self.behind:
            if choice.method is old:
                choice.method = new

    def prepare(self) -> None:
        """Note that this value is about to be computed."""
        if self.own is not None and self.own.method is Method.FORESEEN:
            self.own.method = Method.LIBRARY

    def note_computed(self, method: Method) -> None:
        """Note who has computed this value's own step, and so must do it again."""
        if self.own is not None and self.own.method is Method.UNDECIDED:
            self.own.method = method

    def show(self) -> None:
        """Note that the script can see this value, so that a short expression gets NumPy's bits."""
        if self.form is Form.SHORT:
            self.name()

    def name(self) -> None:
        """Note that the script holds this value. Unless it is approximate, it counts as data from now on."""
        if self.form is Form.SHORT:
            self.use_library()
        if not self.is_approximate:
            self.form, self.behind = Form.DATA, _behind([self])
        self.is_named = True

    def leaves_sums_to_library(self, is_large: bool) -> bool:
        """Decide who adds a float sum of this value. Every sum of one value gets the same answer."""
        self.sums_in_kernels |= is_large and (self.is_approximate or not self.is_named)
        return not self.sums_in_kernels


def of_data() -> Lineage:
    return Lineage(Form.DATA, is_named=True)


def of_function(sources: Sequence[Lineage], is_large: bool) -> Lineage:
    """Return the lineage of a function that kernels only approximate."""
    is_short = all(source.form is Form.DATA for source in sources)
    lineage = Lineage(Form.SHORT if is_short else Form.LONG, _behind(sources))
    if is_large:
        lineage.leave_undecided()
    else:
        lineage.own = BY_LIBRARY
    return lineage


def of_exact_step(sources: Sequence[Lineage], is_arithmetic: bool) -> Lineage:
    """Return the lineage of a step that has the same bits on every path."""
    keeps_form = len(sources) == 1 and (is_arithmetic or sources[0].form is Form.DATA)
    return Lineage(sources[0].form if keeps_form else Form.LONG, _behind(sources))


def _behind(sources: Sequence[Lineage]) -> frozenset[Choice]:
    return frozenset(
        BY_KERNEL if choice.method is Method.KERNEL else choice
        for source in sources
        for choice in source.behind
        if choice.method is not Method.LIBRARY
    )


def note_stored(lineage: Lineage, memory: Any) -> None:
    """Note that a value has been computed into this array, which is None if a device holds it."""
    lineage.name()
    if memory is not None and lineage.is_approximate:
        _approximate_memory[id(memory)] = memory


def note_copy(original: Any, memory: Any) -> None:
    if _holds_approximations(original):
        _approximate_memory[id(memory)] = memory


def weak_references_to(memory: Any) -> int:
    """Return how many weak references this module has to an array. They are no sign that it is shared."""
    return int(id(memory) in _approximate_memory)


def _holds_approximations(array: Any) -> bool:
    if array is None:
        return False
    if type(array.base) is memoryview:  # from Python 3.12 on, NumPy converts a lazy array through its buffer
        return any(
            0 <= _address(array) - _address(each) < each.nbytes for each in _approximate_memory.values()
        )
    return id(array) in _approximate_memory or id(array.base) in _approximate_memory


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def has_jumps(name: str) -> bool:
    """Return True if a last digit can change the result of a function of this name by more than a digit."""
    return re.search(_JUMPS, name) is not None


def is_discrete_call(name: str) -> bool:
    return has_jumps(name) or re.search(_CHOICES, name) is not None


def note_discrete_use(operands: Sequence[tuple[Lineage, Any]]) -> None:
    """Prepare the operands of a step in which a last digit can flip the result. Each comes with its memory.

    Once one operand has been seen with a polynomial's bits, NumPy's result is out of reach. The others then
    keep the bits that they would have alone, so that an expression still equals an earlier copy of itself.
    """
    seen = [
        _holds_approximations(memory) or any(choice.method is Method.KERNEL for choice in lineage.behind)
        for lineage, memory in operands
    ]
    for lineage, _ in operands:
        if len(operands) > 1 and any(seen):
            lineage.change(Method.FORESEEN, Method.UNDECIDED)
            lineage.show()
        else:
            lineage.use_library()

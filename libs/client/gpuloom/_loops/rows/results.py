"""What a function has returned for each row, and the array that a library would make of that."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gpuloom._loops.kinds import Number
from gpuloom_compiler import unpatched as np

_FLOATS, _INTEGERS, _BOOLS = {float, np.float64}, {int, np.int64}, {bool, np.bool_}


class Results(NamedTuple):
    kinds: list[Any]
    #: The place of each row's kind among those, and the bits of its number as an int64 or a float64.
    tags: Any
    words: Any

    def present(self) -> dict[int, Any]:
        """Return the kinds that some row has, by their tags."""
        return {tag: kind for tag, kind in enumerate(self.kinds) if (self.tags == tag).any()}

    def _numbers(self, kind: Number) -> Any:
        return self.words.view(np.float64) if np.dtype(kind.type).kind == "f" else self.words

    def spread(self, is_called: Any) -> "Results":
        """Return these results at the rows of a mask, with NaN at the others."""
        tags, words = np.full(len(is_called), len(self.kinds), np.int8), np.full(len(is_called), np.nan)
        tags[is_called], words.view(np.int64)[is_called] = self.tags, self.words
        return Results([*self.kinds, Number(float)], tags, words.view(np.int64))

    def as_floats(self) -> Any:
        """Return `float` of each result, or None if one is no number. This uses up the results."""
        floats, present = self.words.view(np.float64), self.present()
        if any(type(kind) is not Number or kind.type is np.uint64 for kind in present.values()):
            return None
        for tag, kind in present.items():
            if self._numbers(kind) is self.words:
                np.copyto(floats, self.words.astype(np.float64), where=self.tags == tag)
        return floats

    def usual_dtype(self) -> Any:
        """Return the dtype if the results are 64-bit numbers, or else all truth values; otherwise None."""
        types = {kind.type if type(kind) is Number else object for kind in self.present().values()}
        for dtype, allowed in ((np.bool_, _BOOLS), (np.int64, _INTEGERS), (np.float64, _INTEGERS | _FLOATS)):
            if types <= allowed:
                return np.dtype(dtype)
        return None

    def as_usual(self, dtype: Any) -> Any:
        return self.as_floats() if dtype == np.float64 else self.words.astype(dtype, copy=False)

    def converted(self, convert: Callable[[Any], Any]) -> Any:
        """Return the array that `convert` makes of an array of the objects."""
        present = self.present()
        if not any(type(kind) is Number for kind in present.values()):
            codes = np.zeros(len(self.kinds), np.intp)
            codes[list(present)] = range(len(present))
            return convert(np.array([kind.value for kind in present.values()], object)).take(codes[self.tags])
        objects = np.empty(len(self.tags), object)
        for tag, kind in present.items():
            is_own = self.tags == tag
            if type(kind) is not Number:
                objects[is_own] = np.array([kind.value], object)
            else:
                own = self._numbers(kind)[is_own].astype(kind.type)
                objects[is_own] = np.fromiter(own, object) if issubclass(kind.type, np.generic) else own
        return convert(objects)

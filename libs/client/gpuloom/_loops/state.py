"""Reads the variables that a routine has left in its state."""

import struct
from array import array
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from gpuloom._compat import c_api
from gpuloom._loops import kinds
from gpuloom._loops.kinds import PARTS
from gpuloom._loops.places import MISSING, Fixed, Reader
from gpuloom._loops.translation.builder import OBJECTS_WORD
from gpuloom._loops.translation.paths import Variable
from gpuloom_compiler import unpatched as np

_FORMATS = {
    type_: struct.Struct("".join(f"{p.dtype.char}{8 - p.dtype.itemsize}x" for p in parts))
    for type_, parts in PARTS.items()
}


class State:
    """The memory of one run of a routine."""

    def __init__(
        self, size: int, keys: Mapping[int, Hashable], reader: Reader, inputs: Sequence[Any]
    ) -> None:
        """`keys` has the key of the kind that each tag stands for."""
        self.words = array("q", bytes(8 * size))
        self._keys, self._reader, self._inputs = keys, reader, inputs
        #: The objects that have been made for tuples, views and texts, by their tokens.
        self._objects: dict[int, Any] = {}
        self.words[OBJECTS_WORD] = id(self._objects)

    def object_in(self, word: int | None) -> Any:
        return c_api.object_at(self.words[word]) if word and self.words[word] else MISSING

    def value_of(self, variable: Variable | None) -> Any:
        """Return a variable's value, or MISSING if the routine has given it none."""
        if variable is None or not variable.tag_word or not self.words[variable.tag_word]:
            return MISSING
        key = self._keys[self.words[variable.tag_word]]
        if type(key) is Fixed:
            return key.value
        if type(key) is kinds.Held:
            return self._inputs[self._reader.position_of(key.place)]
        if type(key) is kinds.Tuple:
            return self._tuple(variable, key.length)
        if type(key) is kinds.Text:
            if (text := self.object_in(variable.owner_word)) is MISSING:  # it is as it was entered
                return MISSING
            start, length = self.words[variable.words[str] : variable.words[str] + 2]
            return self._the_one(variable, text[start : start + length])
        if type(key) is type and key is not list:
            parts = _FORMATS[key].unpack_from(self.words, 8 * variable.words[PARTS[key]])
            return key(*parts) if len(parts) == 1 else key(complex(*parts))
        owner = self.object_in(variable.owner_word)
        return owner if key is list or owner is MISSING else self._array(variable, owner, *key)  # type: ignore[misc]

    def _array(self, variable: Variable, owner: Any, type_: type, rank: int) -> Any:
        first = variable.words[rank]
        data, *sizes, is_owner = self.words[first : first + 2 * rank + 2]
        if is_owner & 1:
            return owner
        view = c_api.view_at(owner, data, tuple(sizes[:rank]), tuple(sizes[rank:]), np.dtype(type_))
        return self._the_one(variable, view)

    def _tuple(self, variable: Variable, length: int) -> Any:
        if not length:
            return ()
        if self.words[variable.token_word or 0] % 2 == 0:
            return self.object_in(variable.token_word)
        return self._the_one(variable, tuple(self.value_of(variable.items[at]) for at in range(length)))

    def _the_one(self, variable: Variable, made: Any) -> Any:
        """Return the object that was made first for a variable's value."""
        return self._objects.setdefault(self.words[variable.token_word or 0], made)

    def forget_objects(self, variables: Iterable[Variable]) -> None:
        """Let go of the objects whose tokens none of these variables holds."""
        tokens = {self.words[each.token_word] for each in variables if each.token_word}
        kept = {token: self._objects[token] for token in tokens & self._objects.keys()}
        self._objects.clear()
        self._objects.update(kept)

    def release(self, owner_words: Sequence[int]) -> None:
        self._objects.clear()
        for word in owner_words:
            if address := self.words[word]:
                self.words[word] = 0
                c_api.release(address)

"""Listens to the two functions through which lazy work is recorded, at no cost to a run with no profile.

The front ends are imported only once a script needs them, so each tap waits for its module.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_VALUES, _DISPATCH = "gpuloom._array.graph.values", "gpuloom._array.api.dispatch"


class Taps:
    def __init__(self, on_value: Callable[[Any], None], on_call: Callable[..., None]) -> None:
        """`on_value` gets each pending value. `on_call` gets a fused form, its arguments and its outcome."""
        self._on_value, self._on_call = on_value, on_call
        self._replaced: list[tuple[object, str, object]] = []
        self._taps = {_VALUES: self._tap_values, _DISPATCH: self._tap_dispatch}
        for name in self._taps.keys() & sys.modules.keys():
            self._taps[name](sys.modules[name])
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._replaced:
            setattr(*self._replaced.pop())

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._taps else None
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_tap(module: ModuleType) -> None:
                load(module)
                self._taps[name](module)

            spec.loader.exec_module = load_and_tap  # type: ignore[method-assign]
        return spec

    def _replace(self, owner: object, name: str, new: object) -> None:
        self._replaced.append((owner, name, vars(owner)[name]))
        setattr(owner, name, new)

    def _tap_values(self, module: ModuleType) -> None:
        real = module.Value.pending

        def pending(*args: Any, **kwargs: Any) -> Any:
            self._on_value(value := real(*args, **kwargs))
            return value

        self._replace(module.Value, "pending", staticmethod(pending))

    def _tap_dispatch(self, module: ModuleType) -> None:
        real = module.record

        def record(form: Any, args: Any, kwargs: Any, *rest: Any, **options: Any) -> Any:
            result = real(form, args, kwargs, *rest, **options)
            self._on_call(form, args, kwargs, result is not module.DECLINED)
            return result

        self._replace(module, "record", record)

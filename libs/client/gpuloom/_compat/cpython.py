"""All that gpuloom reads of CPython's internals: reference counts, frames and bytecode.

None of it is promised by the language, so `self_test` checks it, and laziness is turned off if that fails.
"""

import functools
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from opcode import opname
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple, NoReturn, TypeVar

#: The global through which instrumented code reaches its hooks. It also marks a module as the user's own.
HOOKS = "__gpuloom__"
#: The parameter of a function in which the interpreter finishes what compiled code began.
RESUMED = "gpuloom given"
T = TypeVar("T")
_CO_OPTIMIZED = 1
#: The flags of generators, coroutines and asynchronous generators.
_CO_SUSPENDS = 0x20 | 0x80 | 0x200
#: The names of the instructions that neither branch nor write to an object begin with one of these.
_STRAIGHT = (
    "BINARY_OP", "BINARY_SUBSCR", "BUILD_CONST_KEY_MAP", "BUILD_LIST", "BUILD_MAP", "BUILD_TUPLE", "CALL",
    "COMPARE_OP", "COPY_FREE_VARS", "EXTENDED_ARG", "KW_NAMES", "LIST_EXTEND", "LOAD_ATTR", "LOAD_CONST",
    "LOAD_DEREF", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_SMALL_INT", "NOP", "NOT_TAKEN", "PRECALL",
    "PUSH_NULL", "RESUME", "RETURN_VALUE", "STORE_FAST", "UNARY_INVERT", "UNARY_NEGATIVE",
)  # fmt: skip
#: The flags of a generator, a coroutine and an asynchronous generator.
_CO_SUSPENDS = 0x20 | 0x80 | 0x200
#: How the names start of the instructions that change nothing outside a frame, unless what they call does.
_READING_INSTRUCTIONS = (
    "BINARY_", "BUILD_SLICE", "BUILD_STRING", "BUILD_TUPLE", "CALL", "COMPARE_OP", "CONTAINS_OP", "COPY",
    "EXTENDED_ARG", "FORMAT_", "JUMP_", "KW_NAMES", "LOAD_ATTR", "LOAD_CONST", "LOAD_DEREF", "LOAD_FAST",
    "LOAD_GLOBAL", "LOAD_METHOD", "LOAD_SMALL_INT", "NOP", "NOT_TAKEN", "POP_JUMP_", "POP_TOP", "PRECALL",
    "PUSH_NULL", "RESUME", "RETURN_CONST", "RETURN_VALUE", "STORE_FAST", "SWAP", "TO_BOOL", "UNARY_",
)  # fmt: skip


def references(item: object) -> int:
    """Return an object's reference count. Only differences between like calls mean anything."""
    return sys.getrefcount(item)


def _references_to_argument(item: object) -> int:
    return references(item)


#: What `references` gives inside a function whose argument nothing else holds.
SOLE_ARGUMENT = _references_to_argument(object())


def caller_of(depth: int = 0) -> FrameType | None:
    """Return the frame that called the asking function, or the one `depth` calls further out."""
    try:
        return sys._getframe(depth + 2)
    except ValueError:
        return None


def current_instruction(frame: FrameType) -> str:
    code, at = frame.f_code.co_code, frame.f_lasti
    while opname[code[at]] == "CACHE":
        at -= 2
    return opname[code[at]]


def is_deleting(frame: FrameType) -> bool:
    return current_instruction(frame).startswith("DELETE_")


def ends_deletions(frame: FrameType) -> bool:
    """Return True if the frame is running a `del`, and will not delete another variable straight after."""
    following = opname[frame.f_code.co_code[min(frame.f_lasti + 2, len(frame.f_code.co_code) - 2)]]
    return is_deleting(frame) and not following.startswith("DELETE_")


class Reads(NamedTuple):
    """The names by which code reaches anything but its own variables, its constants and its closure."""

    globals: list[str]
    attributes: list[str]


def reads_of(code: CodeType) -> Reads | None:
    """Return what code reads, or None if it may store elsewhere, loop, catch an error or test identity."""
    import dis

    reads = Reads([], [])
    for each in dis.get_instructions(code):
        is_in_place = each.opname == "BINARY_OP" and each.argrepr.endswith("=")
        if not each.opname.startswith(_READING_INSTRUCTIONS) or "BACKWARD" in each.opname or is_in_place:
            return None
        if each.opcode in dis.hasname:
            (reads.globals if each.opname == "LOAD_GLOBAL" else reads.attributes).append(each.argval)
    return reads


def is_library(frame: FrameType | None) -> bool:
    """Return True if the frame runs code of the standard library or of an installed package."""
    if frame is None or HOOKS in frame.f_globals:
        return False
    path = frame.f_code.co_filename
    return path.startswith(_STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path


_STANDARD_LIBRARY = (sys.modules["opcode"].__file__ or "").rpartition("/")[0] + "/"


def is_called_by_library() -> bool:
    """Return True if the asking function was called from the standard library or an installed package."""
    return is_library(caller_of(1))


def is_named_by_user() -> bool:
    """Return True if the asking descriptor was reached by an attribute that the user's code spells out."""
    caller = caller_of(1)
    if caller is None or is_library(caller):
        return False
    return current_instruction(caller) in ("LOAD_ATTR", "LOAD_METHOD")


def is_called_within(name: str, levels: int) -> bool:
    """Return True if a function of that name is among the nearest callers of the asking function."""
    caller = caller_of(1)
    for _ in range(levels):
        if caller is None or caller.f_code.co_name == name:
            return caller is not None
        caller = caller.f_back
    return False


def is_in_a_call(frame: FrameType) -> bool:
    """Return True if a frame is calling something. If it has no Python callee, compiled code is running."""
    return current_instruction(frame).startswith(("CALL", "PRECALL"))


def warnings_are_recorded() -> bool:
    """Return True if `catch_warnings(record=True)` is open, or `showwarning` has been replaced.

    pytest records around every test, only to print a summary. That does not count, unless a function within
    the test asks for a record of its own.
    """
    if warnings.showwarning is not getattr(warnings, "_showwarning_orig", warnings.showwarning):
        return True
    if type(getattr(getattr(warnings, "_showwarnmsg_impl", None), "__self__", None)) is not list:
        return False
    frame = caller_of() if "_pytest" in sys.modules else None
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("_pytest."):
            return False
        if "catch_warnings" in frame.f_code.co_names or "recwarn" in frame.f_code.co_varnames:
            break
        frame = frame.f_back
    return True


def callers(depth: int = 0) -> Iterator[FrameType]:
    """Yield the frame that called the asking function, or the one `depth` further out, and all beyond it."""
    frame = caller_of(depth + 1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType | None) -> str:
    """Return the name of the module whose code a frame runs."""
    return "" if frame is None else str(frame.f_globals.get("__name__"))


def first_caller_outside(prefix: str | tuple[str, ...]) -> tuple[FrameType, int]:
    """Return the nearest caller whose module's name lacks the prefix, and how many calls out it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).startswith(prefix):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def is_defined_in(function: Any, prefix: str) -> bool:
    """Return True for a function whose code is from a module with this prefix, whatever it claims."""
    return type(function) is FunctionType and str(function.__globals__.get("__name__")).startswith(prefix)


def globals_of_straight_code(code: CodeType) -> set[str] | None:
    """Return the globals that a function reads, or None unless it only computes a value in a straight line.

    Such a function has no branch and no handler, stores only to its own variables, and names no private
    attribute. Of an instrumented function, the version that is as it was written is examined.
    """
    import dis  # only a group-by with a function pays for this import

    parsed = dis.Bytecode(code)
    steps = list(parsed)
    if HOOKS in code.co_names:
        start = next((step.argval for step in steps if "JUMP" in step.opname), None)
        steps = [step for step in steps if start is not None and step.offset >= start]
    handled = [range(entry.start, entry.end) for entry in parsed.exception_entries]  # type: ignore[attr-defined]
    names = set()
    for step in steps if not code.co_flags & _CO_SUSPENDS and not code.co_cellvars else ():
        is_private = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL") and step.argval.startswith(
            "_"
        )
        if is_private or not step.opname.startswith(_STRAIGHT) or any(step.offset in own for own in handled):
            return None
        if step.opname == "LOAD_GLOBAL":
            names.add(step.argval)
        if step.opname == "RETURN_VALUE":
            return names
    return None


def is_own_finaliser(frame: FrameType) -> bool:
    """Return True if the frame runs a finaliser of gpuloom's, or the callback of a weak container."""
    module, name = module_of(frame), frame.f_code.co_name
    if module in ("weakref", "_weakrefset"):
        return name in ("remove", "_remove")
    return module.startswith("gpuloom") and name in ("__del__", "note_storage_died")


def reports_blocks(frame: FrameType) -> bool:
    """Return True for rewritten code that says when a `try` ends, and that cannot pause inside one."""
    return "after_try" in frame.f_code.co_names and not frame.f_code.co_flags & _CO_SUSPENDS


class cached_property(functools.cached_property[T]):
    """Python 3.11's holds one lock for all instances, on which threads would queue, and could deadlock."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def place_of(frame: FrameType) -> tuple[str, int]:
    return frame.f_code.co_filename, frame.f_lineno or 1


def instruction_of(frame: FrameType) -> tuple[str, int, int]:
    """Return what tells the instruction that a frame is at from any other."""
    return frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti


def is_variable_of(frame: FrameType, item: object) -> bool:
    """Return True if a variable of the frame holds the item without counting, as from Python 3.14 on."""
    return sys.version_info >= (3, 14) and any(value is item for value in frame.f_locals.values())


_RELAY = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


@functools.lru_cache(maxsize=1024)
def _relay_at(filename: str, line: int) -> CodeType:
    return _RELAY.replace(co_filename=filename, co_firstlineno=line)


def call_from(frame: FrameType, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a function from a new frame that has this one's file, line and globals.

    A warning that names the function's caller then names that line, and is filtered as that module's.
    """
    try:
        return FunctionType(_relay_at(*place_of(frame)), frame.f_globals)(function, args, kwargs)
    except BaseException as error:
        relay = error.__traceback__ and error.__traceback__.tb_next
        error.__traceback__ = relay and relay.tb_next  # or the line would be shown twice
        raise


def replace_variables(frame: FrameType, names: Collection[str], replace: Callable[[Any], Any]) -> None:
    """Rebind those of a running frame's global and local variables that have these names."""
    for name in frame.f_globals.keys() & names:
        frame.f_globals[name] = replace(frame.f_globals[name])
    present = variables_of(frame, [name for name in names if name in frame.f_code.co_varnames])
    set_variables(frame, {name: replace(value) for name, value in present.items()})


def variables_of(frame: FrameType, names: Collection[str]) -> dict[str, Any]:
    """Return those of a running function's variables that have these names, and are bound."""
    if not (names and frame.f_code.co_flags & _CO_OPTIMIZED):
        return {}
    variables = frame.f_locals
    found = {name: variables[name] for name in names if name in variables}
    _drop_snapshot(frame, variables)
    return found


def set_variables(frame: FrameType, values: dict[str, Any]) -> None:
    """Bind some of a running function's variables."""
    if values:
        (variables := frame.f_locals).update(values)
        if type(variables) is dict:  # before Python 3.13 it is a snapshot
            import ctypes

            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
        _drop_snapshot(frame, variables)


def _drop_snapshot(frame: FrameType, variables: Any) -> None:
    if type(variables) is dict and "locals" not in frame.f_code.co_names:
        variables.clear()  # or it would keep every variable's old value alive


def holds_lock(lock: Any) -> bool:
    """Return True if this thread holds the reentrant lock."""
    return bool(lock._is_owned())


class _InterruptShown:
    """An `excepthook` that prints nothing, and lives until Python has nearly shut down."""

    def __call__(self, *_: object) -> None:
        pass

    def __del__(self, run: Any = exec, interrupt: type[BaseException] = KeyboardInterrupt) -> None:
        """Renew Python's note of the interrupt. An `exec` of text in an exit handler can clear it."""
        try:
            run("raise interrupt", {"interrupt": interrupt, "__builtins__": {}})
        except interrupt:
            return


def exit_by_interrupt() -> NoReturn:
    """Let Python shut down and then kill itself with SIGINT, as after a Ctrl-C that nothing caught."""
    sys.excepthook = _InterruptShown()
    raise KeyboardInterrupt


def self_test() -> str | None:
    """Return what this Python does differently from what gpuloom assumes, or None if nothing."""

    class Probe:
        named = property(lambda _: current_instruction(sys._getframe(1)))

    def rebound(variable: int) -> int:
        replace_variables(sys._getframe(), ["variable"], lambda old: old + 1)
        return variable

    holders = [object()]
    try:
        reads = reads_of((lambda text: len(text.strip())).__code__)
        checks = {
            "counts references": _references_to_argument(holders[0]) == SOLE_ARGUMENT + 1,
            "frees objects": _references_to_argument(holders.pop()) == SOLE_ARGUMENT,
            "reads attributes": Probe().named == "LOAD_ATTR",
            "compiles a function": reads in (None, (["len"], ["strip"])),
            "keeps a frame's variables": rebound(1) == 2,
        }
    except Exception as error:
        return f"this Python lacks internals that gpuloom needs ({type(error).__name__}: {error})"
    failed = [what for what, passed in checks.items() if not passed]
    return f"this Python {failed[0]} in a way that gpuloom does not know" if failed else None

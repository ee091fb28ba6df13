"""Decides when laziness and compiling pay, for arrays, frames and the script's loops alike.

Every figure is an estimate from sizes and counts, never from a clock or the disk cache. A script therefore
takes the same path every time, and repeats its own results to the last bit.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

#: What gpuloom spends on each of these, beyond what the library would.
RECORD_US, FALLBACK_US, INDEX_US, EVALUATION_US = 25.0, 12.0, 5.0, 250.0
#: What instrumented code spends on an operator, subscript or attribute, and on a call.
HOOK_US, CALL_US = 1.0, 4.0
#: What the first compile of a process pays on top, to import the back end and start LLVM.
_BACK_END_START_US = 80_000.0
#: What it takes to import the array front end.
_FRONT_END_START_US = 40_000.0
#: The parts of fused work's gains, and of the time that the libraries work, that may be risked on compiles.
_GAINS_RISKED, _LIBRARY_TIME_RISKED = 0.5, 0.08
#: Until it is evaluated, a recorded operation is taken to save this part of its time.
_HOPED_SAVING = 0.5
#: A loop may spend this part of a graph's possible gain on staying lazy until the graph is compiled.
_WAITING_COST = 0.1
#: A loop may end early and the estimates are rough, so its remaining runs count for half, up to a limit.
_OUTLOOK_TRUST, _MAX_OUTLOOK = 0.5, 40.0
_RELEASE_CREDIT_US = 50_000.0
_MAX_SHAPES = 4096
_MAX_UNUSED_UPLOADS = 4


class CallSite:
    """A call in the script that works on frames."""

    def __init__(self, balance_us: float) -> None:
        #: The highest balance at any visit, and the number of visits since.
        self._peak_us, self.visits = balance_us, 0
        self.has_lost = False

    def visit(self, balance_us: float) -> float:
        """Return how far the balance has fallen from its peak."""
        self.visits = 1 if balance_us >= self._peak_us else self.visits + 1
        self._peak_us = max(self._peak_us, balance_us)
        return self._peak_us - balance_us


class CostModel:
    """The account of what fusing has gained, and the decisions that follow from it."""

    def __init__(self, always_fuse: bool = False) -> None:
        #: Fuse whatever can be fused, whether or not it pays.
        self.always_fuse = always_fuse
        #: False once LLVM has failed to load, or has had no room to compile.
        self.can_compile = True
        self.on_no_room: Callable[[], None] = lambda: None
        #: The net gain over the libraries. A loop or function that keeps lowering it stops being fused.
        self.balance_us = 0.0
        #: What may be risked on compiles that have not shown that they pay. Compiles can overdraw it.
        self.allowance_us = 0.0
        #: What the libraries would have taken for the work that was fused.
        self.replaced_us = 0.0
        #: The runs that the script's current loops have left, as a multiple of the runs that they have made.
        self.outlook = 0.0
        #: The size of the largest array that the script has worked on, to within a factor of two.
        self.largest_array = 0
        #: NumPy's time for the array operations that were recorded or deferred, and how many were large.
        self.array_us, self.large_operations = 0.0, 0
        #: How often a whole frame has been worked on, by either library.
        self.bulk_calls = 0
        #: The script's calls on frames, by their place and the size of the frame.
        self.call_sites: dict[Hashable, CallSite] = {}
        #: NumPy's time for the operations that it took before the array front end was loaded.
        self._deferred_us = 0.0
        self._is_suspended = False
        self._unused_uploads = 0
        #: What compiles would have gained so far, had the back end been loaded. None once it is.
        self._forgone_us: float | None = 0.0
        #: For each graph shape, how often the library has computed it; None once it is compiled.
        self._sightings: dict[int, int | None] = {}

    def should_load_front_end(self, library_us: float) -> bool:
        """Return True if this operation and those before it, with their likely repeats, repay the import."""
        self._deferred_us += library_us
        self.array_us += library_us
        if _HOPED_SAVING * self._deferred_us * self._expected_repeats() >= _FRONT_END_START_US:
            return True
        self.balance_us += _WAITING_COST * library_us
        self.allowance_us += _LIBRARY_TIME_RISKED * library_us
        return False

    def _expected_repeats(self) -> float:
        """Return how often the work so far is expected again: once, or as its loops have yet to run."""
        return max(min(self.outlook * _OUTLOOK_TRUST, _MAX_OUTLOOK), 1)

    def note_recorded(self, library_us: float, is_large: bool = False) -> None:
        """Account for one array operation that is now pending."""
        self.balance_us += _HOPED_SAVING * library_us - RECORD_US
        self.array_us += library_us
        self.large_operations += is_large

    def note_back_end_started(self) -> None:
        self._forgone_us = None

    def note_library_pass(self, library_us: float, is_threaded: bool) -> None:
        """Account for recorded operations that NumPy's loops must compute. Threads save what was hoped."""
        self.balance_us -= EVALUATION_US + (0 if is_threaded else _HOPED_SAVING * library_us)
        self.allowance_us += _LIBRARY_TIME_RISKED * library_us
        self.replaced_us += library_us if is_threaded else 0

    def should_fuse(
        self, shape: Hashable, library_us: float, kernel_us: float, compile_us: float, must: bool
    ) -> bool:
        """Return True to run a graph as kernels, or False to let NumPy run each of its operations."""
        if self._is_suspended:
            return True
        if not (self.can_compile or must):
            self.balance_us -= _HOPED_SAVING * library_us + EVALUATION_US
            return False
        gain_us = library_us - kernel_us - EVALUATION_US
        key = hash(shape)
        sightings = self._sightings.pop(key, 0)
        fuses = sightings is None
        if sightings is not None:
            fuses = must or self.always_fuse or self._compile_pays(gain_us, compile_us, sightings + 1)
            if fuses:
                self.allowance_us -= compile_us
                self._forgone_us = None
        self._sightings[key] = None if fuses or sightings is None else sightings + 1
        if len(self._sightings) > _MAX_SHAPES:
            del self._sightings[next(iter(self._sightings))]
        self.balance_us -= _HOPED_SAVING * library_us
        if fuses:
            self.balance_us += gain_us
            self.allowance_us += _GAINS_RISKED * max(gain_us, 0)
            self.replaced_us += library_us
        else:
            self.balance_us += _WAITING_COST * max(gain_us, 0) - EVALUATION_US
            self.allowance_us += _LIBRARY_TIME_RISKED * library_us
        return fuses

    def _compile_pays(self, gain_us: float, compile_us: float, sightings: int) -> bool:
        """A shape that has repeated is expected as often again, or as often as its loops have yet to run."""
        runs = sightings * self._expected_repeats() if sightings > 1 else 1
        surplus_us = gain_us * runs - compile_us
        if self._forgone_us is None:
            return surplus_us >= 0 or (sightings > 1 and gain_us > 0 and self.allowance_us >= compile_us)
        # Later graphs share the back end's start, so this one and those before it need to repay only half.
        pays = surplus_us >= 0 and surplus_us + self._forgone_us >= _BACK_END_START_US / 2
        self._forgone_us += max(gain_us - compile_us, 0)
        return pays

    def may_upload_shared(self, is_resident: bool) -> bool:
        """Return True if work on shared memory may leave this process's CPU.

        A copy of such memory is dropped whenever other code runs. If copies keep being dropped before their
        second use, the uploads cost more than the device gains.
        """
        self._unused_uploads = 0 if is_resident else self._unused_uploads + 1
        return self.always_fuse or self._unused_uploads <= _MAX_UNUSED_UPLOADS

    def note_memory_released(self) -> None:
        """Keep the running loops instrumented, because code as written would not release what they drop."""
        self.balance_us += _RELEASE_CREDIT_US

    def gain(self, time_us: float) -> None:
        """Account for work that pandas would have done, less our own for it. It may be negative."""
        if not self._is_suspended:
            self.allowance_us += time_us * (_GAINS_RISKED if time_us > 0 else 1)
            self.balance_us += time_us
            self.replaced_us += time_us

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Fuse everything and charge nothing, for work that is not the script's own, such as `--check`'s."""
        balance_us, self._is_suspended = self.balance_us, True
        try:
            yield
        finally:
            self.balance_us, self._is_suspended = balance_us, False

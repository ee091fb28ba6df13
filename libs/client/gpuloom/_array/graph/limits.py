"""The bounds on pending array work, and the exception that leaves a call to NumPy."""


class Unfusable(Exception):
    """The IR cannot express this call, or its arguments are wrong. Real NumPy then takes it."""


#: A longer chain of pending operations is computed, which bounds memory and compile time.
MAX_PENDING_OPERATIONS = 96
#: With more pending arrays than this, the oldest are computed.
MAX_PENDING_ARRAYS = 256
#: Inputs that only pending work keeps alive may take this much, besides those that its results will reuse.
MAX_DROPPED_BYTES = 16 << 20
#: Work stays pending whatever it keeps alive if its results would be this many times larger.
NEGLIGIBLE_INPUT_RATIO = 10
#: A smaller dropped input is not worth overwriting with a result.
MIN_REUSED_BYTES = 4 << 20
#: An elementwise loop of this length that is left to NumPy runs in blocks.
MIN_BLOCKED_ELEMENTS = 1 << 19
#: Inside a block that catches MemoryError, a result of this size is checked to fit when it is recorded.
MIN_CHECKED_BYTES = 32 << 20
#: An array with more axes than this is left to NumPy.
MAX_RANK = 16
#: After this many elements or small parts of an array are indexed in a row, NumPy indexes its real array.
MAX_PICKS = 32
#: After this many small accesses in a row, an array on an executor is downloaded.
MAX_REMOTE_ACCESSES = 16
#: A result with more elements than this is left to NumPy, which says at once that it has no memory for it.
MAX_ELEMENTS = 1 << 36

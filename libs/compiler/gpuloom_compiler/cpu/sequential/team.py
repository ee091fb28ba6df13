"""Shares a routine's large maps among threads, with no Python in between.

A time step may have dozens of maps that take 20 µs each, so the helpers wait for the next one by spinning,
and go to sleep only after a while. The team is a block of words that every routine is given. A routine that
meets a large map says so there, and its caller then starts the threads.
"""

import ctypes
import os
import threading

from gpuloom_compiler.cpu import address_space, jit, workers

#: The words of a team that a routine uses: the function that shares a map out, and whether it wished for one.
SHARE_WORD, IS_WANTED_WORD = 0, 1
#: A smaller map runs on the calling thread.
MIN_SHARED_ACCESSES = 60_000

# The other words: 2 the helpers, 4-7 a map's function, operands, extent and pieces,
# 8 the pieces left to claim, 9 the pieces done, 10 the sleepers, and from 16 a semaphore.
_TEXT = """
declare i32 @sem_wait(ptr)
declare i32 @sem_post(ptr)
declare i32 @sched_yield()

define internal i1 @run_piece(ptr %team) {
  %left_at = getelementptr i64, ptr %team, i64 8
  %left = load atomic i64, ptr %left_at seq_cst, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %none
none:
  ret i1 false
claim:
  %piece = sub i64 %left, 1
  %swap = cmpxchg ptr %left_at, i64 %left, i64 %piece seq_cst seq_cst
  %is_mine = extractvalue {i64, i1} %swap, 1
  br i1 %is_mine, label %run, label %end
run:
  %job_at = getelementptr i64, ptr %team, i64 4
  %job = load {ptr, ptr, i64, i64}, ptr %job_at
  %function = extractvalue {ptr, ptr, i64, i64} %job, 0
  %operands = extractvalue {ptr, ptr, i64, i64} %job, 1
  %extent = extractvalue {ptr, ptr, i64, i64} %job, 2
  %pieces = extractvalue {ptr, ptr, i64, i64} %job, 3
  %low = mul i64 %extent, %piece
  %high = add i64 %low, %extent
  %start = udiv i64 %low, %pieces
  %stop = udiv i64 %high, %pieces
  call i64 %function(ptr %operands, i64 %start, i64 %stop)
  %done_at = getelementptr i64, ptr %team, i64 9
  atomicrmw add ptr %done_at, i64 1 seq_cst
  br label %end
end:
  ret i1 true
}

define internal i64 @share(ptr %team, ptr %function, ptr %operands, i64 %extent) {
entry:
  %helpers_at = getelementptr i64, ptr %team, i64 2
  %helpers = load i64, ptr %helpers_at
  %pieces = add i64 %helpers, 1
  %job_at = getelementptr i64, ptr %team, i64 4
  %job0 = insertvalue {ptr, ptr, i64, i64} poison, ptr %function, 0
  %job1 = insertvalue {ptr, ptr, i64, i64} %job0, ptr %operands, 1
  %job2 = insertvalue {ptr, ptr, i64, i64} %job1, i64 %extent, 2
  %job = insertvalue {ptr, ptr, i64, i64} %job2, i64 %pieces, 3
  store {ptr, ptr, i64, i64} %job, ptr %job_at
  %done_at = getelementptr i64, ptr %team, i64 9
  store atomic i64 0, ptr %done_at seq_cst, align 8
  %left_at = getelementptr i64, ptr %team, i64 8
  store atomic i64 %pieces, ptr %left_at seq_cst, align 8
  %sleepers_at = getelementptr i64, ptr %team, i64 10
  %sleepers = atomicrmw xchg ptr %sleepers_at, i64 0 seq_cst
  %semaphore = getelementptr i64, ptr %team, i64 16
  br label %wake
wake:
  %woken = phi i64 [0, %entry], [%next, %post]
  %more = icmp slt i64 %woken, %sleepers
  br i1 %more, label %post, label %work
post:
  call i32 @sem_post(ptr %semaphore)
  %next = add i64 %woken, 1
  br label %wake
work:
  %ran = call i1 @run_piece(ptr %team)
  br i1 %ran, label %work, label %wait
wait:
  %done = load atomic i64, ptr %done_at seq_cst, align 8
  %is_over = icmp eq i64 %done, %pieces
  br i1 %is_over, label %end, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
end:
  ret i64 0
}

define i64 @serve(ptr %team, i64 %spins, ptr %unused) {
entry:
  store atomic ptr @share, ptr %team seq_cst, align 8
  %sleepers_at = getelementptr i64, ptr %team, i64 10
  %semaphore = getelementptr i64, ptr %team, i64 16
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %look], [%longer, %spin], [0, %sleep]
  %ran = call i1 @run_piece(ptr %team)
  br i1 %ran, label %look, label %spin
spin:
  call i32 @sched_yield()
  %longer = add i64 %idle, 1
  %is_tired = icmp sgt i64 %longer, %spins
  br i1 %is_tired, label %sleep, label %look
sleep:
  atomicrmw add ptr %sleepers_at, i64 1 seq_cst
  call i32 @sem_wait(ptr %semaphore)
  br label %look
}
"""
_HELPERS_WORD, _SEMAPHORE_WORD, _WORDS = 2, 16, 32
#: A helper sleeps after looking for work this often, which takes about 100 µs.
_SPINS = 400


class Team:
    """Routines hold Python's lock while they share a map, so only one does at a time."""

    def __init__(self) -> None:
        self._words = (ctypes.c_int64 * _WORDS)()
        self.address = ctypes.addressof(self._words)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # the helpers read it until the process ends
        self._serving: jit.Loaded | None = None

    def start_if_wanted(self) -> None:
        if not self._words[IS_WANTED_WORD] or self._serving is not None or workers.is_confined():
            return
        helpers = workers.allowed_cores() - 1
        semaphore = ctypes.c_void_p(self.address + 8 * _SEMAPHORE_WORD)
        if not helpers or not address_space.has_room_for_thread(2 * helpers):
            return
        if ctypes.CDLL(None).sem_init(semaphore, 0, 0):  # macOS has no semaphores without names
            return
        self._serving, self._words[_HELPERS_WORD] = jit.load(_TEXT, "serve", jit.host()), helpers
        for _ in range(helpers):
            arguments = self.address, _SPINS, 0
            try:
                threading.Thread(None, self._serving.call, "gpuloom-team", arguments, daemon=True).start()
            except RuntimeError:  # the caller runs whatever pieces are left
                return

    def after_fork(self) -> None:
        self._words[SHARE_WORD] = 0


team = Team()
os.register_at_fork(after_in_child=team.after_fork)

"""The main thread's clock and event loop, on the standard library's `sched` and `selectors`.

Tracking and enforcement read the time and wait only through this class, so tests can replace it
with simulated time. Other threads may call `now` and `post`, and nothing else.

It is not asyncio, which costs each node over 1 MiB more, has slower timers, and drops a signal that
comes while many calls from other threads are waiting.
"""

import math
import os
import sched
import selectors
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from cputally.daemon.runtime.error_counter import ErrorCounter

Callback = Callable[..., object]
# A callback that runs every second and is this late shows that the process stood still.
STALLED_AFTER = 2.5
LONGEST_WAIT = 3600.0
_NO_KEYWORDS: dict[str, object] = {}


@dataclass(slots=True)
class Timer:
    callback: Callback | None
    args: tuple[object, ...]

    def cancel(self) -> None:
        """It stays in the queue until it is due, since sched's own cancel searches all of that."""
        self.callback, self.args = None, ()


@dataclass(slots=True)
class _Repeating:
    period: Callable[[], float]
    callback: Callback
    delay: float = 0.0
    timer: Timer | None = None


class Loop:
    def __init__(self, errors: ErrorCounter) -> None:
        self._errors = errors
        # Not epoll: after SIGSTOP and SIGCONT it returns no events, so overdue timers would run
        # before the registrations and notices that came meanwhile.
        self._selector = selectors.PollSelector()
        # For sched, time stands still during a turn. So a timer that is set in one turn runs in the
        # next, and descriptors are never starved.
        self._turn_began = self.now()
        self._timers = sched.scheduler(lambda: self._turn_began, delayfunc=lambda seconds: None)
        self._caught: deque[Callback] = deque()  # the callbacks of signals that have come
        self._repeating: list[_Repeating] = []
        self._stopping = False
        self._woken_fd, self._wake_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.on_readable(self._woken_fd, self._wake_up)

    def now(self) -> float:
        return time.monotonic()

    def date(self) -> float:
        """Seconds since the epoch. It can step, so it only labels times."""
        return time.time()

    def soon(self, callback: Callback, *args: object) -> None:
        """In the next turn, in the order of these calls."""
        self.after(0, callback, *args)

    def after(self, delay: float, callback: Callback, *args: object, slack: float = 0) -> Timer:
        """Timers with the same `slack` fire together, since a wake-up costs more than its work."""
        due, timer = self.now() + delay, Timer(callback, args)
        if slack:
            due = math.ceil(due / slack) * slack
        self._timers.enterabs(due, 0, self._fire, (timer,), _NO_KEYWORDS)
        return timer

    def every(self, period: Callable[[], float], callback: Callback) -> None:
        """`period` is asked each time, and by `follow_new_periods`."""
        repeating = _Repeating(period, callback)
        self._repeating.append(repeating)
        self._plan(repeating)

    def follow_new_periods(self) -> None:
        """Call after a reload, so that a shortened period does not wait for the old one to end."""
        for repeating in self._repeating:
            if repeating.timer and repeating.period() != repeating.delay:
                repeating.timer.cancel()
                self._plan(repeating)

    def _plan(self, repeating: _Repeating) -> None:
        delay = repeating.delay = repeating.period()
        repeating.timer = self.after(delay, self._repeat, repeating, slack=min(delay / 4, 0.25))

    def _repeat(self, repeating: _Repeating) -> None:
        repeating.timer = None
        self._call(repeating.callback)
        self._plan(repeating)

    def post(self, callback: Callback, *args: object) -> None:
        """Like `soon`, from another thread."""
        self.soon(callback, *args)
        with suppress(BlockingIOError):  # a full pipe wakes the loop too
            os.write(self._wake_fd, b"\0")

    def on_readable(self, fd: int, callback: Callback) -> None:
        """Does nothing for the -1 of an inotify instance that could not be made."""
        if fd >= 0:
            self._selector.register(fd, selectors.EVENT_READ, callback)

    def ignore(self, fd: int) -> None:
        self._selector.unregister(fd)

    def on_signals(self, callbacks: Mapping[int, Callback]) -> None:
        signal.set_wakeup_fd(self._wake_fd, warn_on_full_buffer=False)
        for number in callbacks:
            signal.signal(number, lambda caught, _: self._caught.append(callbacks[caught]))

    def handle_signals(self) -> None:
        """Runs now the callbacks of the signals that have come."""
        while self._caught:
            self._call(self._caught.popleft())

    def run(self) -> None:
        """Until `stop`. Each turn serves the readable descriptors, and then the due timers."""
        self._stopping, next_due = False, 0.0
        while not self._stopping:
            for key, _ in self._selector.select(next_due - self.now()):
                self._call(key.data)
            self._turn_began = self.now()
            wait = self._timers.run(blocking=False)
            next_due = self._turn_began + min(wait or LONGEST_WAIT, LONGEST_WAIT)

    def stop(self) -> None:
        self._stopping = True

    def _wake_up(self) -> None:
        os.read(self._woken_fd, 65536)
        self.handle_signals()

    def _fire(self, timer: Timer) -> None:
        if timer.callback:
            self._call(timer.callback, *timer.args)

    def _call(self, callback: Callback, *args: object) -> None:
        try:
            callback(*args)
        except Exception as error:  # a fault over one job must not end the accounting of others
            self._errors.report_bug("the main loop", error)

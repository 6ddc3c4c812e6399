"""The main thread's clock and event loop, on asyncio.

Tracking and enforcement read the time and wait only through this class, so tests can replace it
with simulated time. Other threads may call `now` and `post`, and nothing else.
"""

import asyncio
import math
import os
import selectors
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from cputally.daemon.runtime.error_counter import ErrorCounter

Callback = Callable[..., object]
# A callback that runs every second and is this late shows that the process stood still.
STALLED_AFTER = 2.5


class Timer(Protocol):
    def cancel(self) -> None: ...


class Loop:
    def __init__(self, errors: ErrorCounter) -> None:
        self._errors = errors
        # Not epoll: after SIGSTOP and SIGCONT it returns no events, so overdue timers would run
        # before the registrations and notices that came meanwhile.
        self._asyncio = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._caught: deque[Callback] = deque()  # the callbacks of signals that have come
        self._asyncio.set_exception_handler(self._report)

    def now(self) -> float:
        return time.monotonic()

    def date(self) -> float:
        """Seconds since the epoch. It can step, so it only labels times."""
        return time.time()

    def soon(self, callback: Callback, *args: object) -> None:
        """After the current callback, in the order of these calls."""
        self._asyncio.call_soon(callback, *args)

    def after(self, delay: float, callback: Callback, *args: object, slack: float = 0) -> Timer:
        """Timers with the same `slack` fire together, since a wake-up costs more than its work."""
        due = self.now() + delay
        if slack:
            due = math.ceil(due / slack) * slack
        return self._asyncio.call_at(due, callback, *args)

    def every(self, period: Callable[[], float], callback: Callback) -> None:
        """`period` is asked each time, so that a reload can change it."""

        def repeat() -> None:
            try:
                callback()
            finally:
                delay = period()
                self.after(delay, repeat, slack=min(delay / 4, 0.25))

        self.after(period(), repeat)

    def post(self, callback: Callback, *args: object) -> None:
        """Like `soon`, from another thread."""
        self._asyncio.call_soon_threadsafe(callback, *args)

    def on_readable(self, fd: int, callback: Callback) -> None:
        """Does nothing for the -1 of an inotify instance that could not be made."""
        if fd >= 0:
            self._asyncio.add_reader(fd, callback)

    def ignore(self, fd: int) -> None:
        self._asyncio.remove_reader(fd)

    def on_signals(self, callbacks: Mapping[int, Callback]) -> None:
        """Call once. asyncio's own handlers lose a signal when many `post`s are waiting."""
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

        def wake_up() -> None:
            os.read(woken, 4096)
            self.handle_signals()

        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self.on_readable(woken, wake_up)
        for number in callbacks:
            signal.signal(number, lambda caught, _: self._caught.append(callbacks[caught]))

    def handle_signals(self) -> None:
        """Runs now the callbacks of the signals that have come."""
        while self._caught:
            self._caught.popleft()()

    def run(self) -> None:
        self._asyncio.run_forever()

    def stop(self) -> None:
        self._asyncio.stop()

    def _report(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # The loop goes on: a fault over one job must not end the accounting of the others.
        error = context.get("exception") or RuntimeError(context["message"])
        self._errors.report_bug("the main loop", error)

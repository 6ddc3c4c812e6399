"""The event loop of the main thread. asyncio would cost every node several MiB more."""

import heapq
import itertools
import logging
import math
import os
import select
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

log = logging.getLogger(__name__)

Callback = Callable[..., object]
# Timers give way to descriptors this often, so a backlog never delays discovery.
TIMERS_PER_TURN = 64


class Loop:
    def __init__(self) -> None:
        self._poller = select.poll()
        self._readers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Callback, tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._posted: deque[tuple[Callback, tuple[Any, ...]]] = deque()
        self._woken_fd, self.wake_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stopping = False
        self.turned_at = time.monotonic()
        self.faults = 0
        self.on_readable(self._woken_fd, self._run_posted)

    def on_readable(self, fd: int, callback: Callback) -> None:
        """Callbacks run in the order of these calls."""
        if fd >= 0:
            self._poller.register(fd, select.POLLIN)
            self._readers[fd] = callback

    def ignore(self, fd: int) -> None:
        self._poller.unregister(fd)
        del self._readers[fd]

    def after(self, delay: float, callback: Callback, *args: object, slack: float = 0) -> None:
        """Timers with the same `slack` share their wake-ups, which cost more than their work."""
        due = time.monotonic() + delay
        if slack:
            due = math.ceil(due / slack) * slack
        heapq.heappush(self._timers, (due, next(self._order), callback, args))

    def every(self, period: Callable[[], float], callback: Callback) -> None:
        def repeat() -> None:
            self._call(callback)
            delay = period()
            self.after(delay, repeat, slack=min(delay / 4, 0.25))

        self.after(period(), repeat)

    def post(self, callback: Callback, *args: object) -> None:
        """The one method for other threads and signal handlers."""
        self._posted.append((callback, args))
        with suppress(BlockingIOError):
            os.write(self.wake_fd, b"\0")

    def stop(self) -> None:
        self._stopping = True

    def run(self) -> None:
        timers = self._timers
        self._stopping = False
        while not self._stopping:
            wait = max(timers[0][0] - time.monotonic(), 0) if timers else 3600
            ready = dict(self._poller.poll(min(wait, 3600) * 1000))
            for fd, callback in self._readers.items() if ready else ():
                if fd in ready:
                    self._call(callback)
            self.turned_at = now = time.monotonic()
            for _ in range(TIMERS_PER_TURN):
                if not timers or timers[0][0] > now:
                    break
                _, _, callback, args = heapq.heappop(timers)
                self._call(callback, *args)

    def _run_posted(self) -> None:
        os.read(self._woken_fd, 65536)
        for _ in range(len(self._posted)):
            callback, args = self._posted.popleft()
            self._call(callback, *args)

    def _call(self, callback: Callback, *args: object) -> None:
        # A fault over one job must not end the accounting of the others.
        try:
            callback(*args)
        except Exception:
            self.faults += 1
            log.exception("internal error; please report it")

"""Decides when each run's cpupercent is due for a poll, on PBS's schedule. The tracker polls."""

import itertools
from collections.abc import Callable

from cputally.daemon.runtime.loop import Loop, Timer
from cputally.daemon.tracking.live import LiveRun
from cputally.model.cpupercent import Smoothing

SLACK = 1 / 40  # of the shortest gap
# Thousands of polls can fall due together. Discovery gets a turn after this many.
POLLS_PER_TURN = 64


class Poller:
    def __init__(self, loop: Loop, poll: Callable[[LiveRun], None]) -> None:
        self._loop = loop
        self._poll = poll
        self._smoothing = Smoothing()
        self._timers: dict[LiveRun, Timer] = {}
        self._due: dict[LiveRun, None] = {}  # an ordered set

    def configure(self, smoothing: Smoothing) -> None:
        """Call `keep_polling` for every run afterwards."""
        if smoothing != self._smoothing:
            self._smoothing = smoothing
            for live in [*self._timers, *self._due]:
                self.forget(live)

    def keep_polling(self, live: LiveRun) -> None:
        """The schedule runs on walltime, so it pauses while the job is suspended or empty."""
        run = live.run
        if run.clock.running and live not in self._timers and live not in self._due:
            self._plan(live, already=run.clock.walltime(self._loop.now()) - run.average.walltime)

    def forget(self, live: LiveRun) -> None:
        self._due.pop(live, None)
        if timer := self._timers.pop(live, None):
            timer.cancel()

    def _plan(self, live: LiveRun, already: float = 0.0) -> None:
        wait = max(self._smoothing.gap_before(live.run.average.polls) - already, 0)
        slack = self._smoothing.min_check_poll * SLACK
        self._timers[live] = self._loop.after(wait, self._fall_due, live, slack=slack)

    def _fall_due(self, live: LiveRun) -> None:
        del self._timers[live]
        if not self._due:
            self._loop.soon(self._poll_some)
        self._due[live] = None

    def _poll_some(self) -> None:
        try:
            for live in list(itertools.islice(self._due, POLLS_PER_TURN)):
                del self._due[live]
                if live.run.clock.running:
                    self._poll(live)
                    self._plan(live)
        finally:
            if self._due:
                self._loop.soon(self._poll_some)

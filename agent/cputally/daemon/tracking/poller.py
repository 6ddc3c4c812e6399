"""Steps each run's cpupercent on PBS's schedule, with a read of its own."""

import itertools
import time
from collections.abc import Mapping, Sequence

from cputally.daemon.runtime.loop import Loop
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.model.cpupercent import Smoothing

SLACK = 1 / 40  # of the shortest gap


class Poller:
    def __init__(
        self, loop: Loop, runs: Mapping[int, LiveRun], observers: Sequence[Observer]
    ) -> None:
        self._loop = loop
        self._runs = runs
        self._observers = observers
        self._smoothing = Smoothing()
        self._tickets = itertools.count(1)

    def configure(self, smoothing: Smoothing) -> None:
        if smoothing != self._smoothing:
            self._smoothing = smoothing
            for live in self._runs.values():
                live.poll_ticket = 0

    def keep_polling(self, live: LiveRun) -> None:
        """The schedule runs on walltime, so it rests while the job is suspended or empty."""
        run = live.run
        if run.clock.running and not live.poll_ticket:
            self._plan(live, already=run.clock.walltime(time.monotonic()) - run.average.walltime)

    def _plan(self, live: LiveRun, already: float = 0.0) -> None:
        wait = max(self._smoothing.gap_before(live.run.average.polls) - already, 0)
        live.poll_ticket = next(self._tickets)
        slack = self._smoothing.min_check_poll * SLACK
        self._loop.after(wait, self._poll, live.token, live.poll_ticket, slack=slack)

    def _poll(self, token: int, ticket: int) -> None:
        live = self._runs.get(token)
        if not live or live.poll_ticket != ticket:
            return
        run, live.poll_ticket = live.run, 0
        if not run.clock.running:
            return
        if not (read := live.read_now()):
            self._plan(live)
            return
        walltime = run.clock.walltime(read.after)
        run.average.poll(self._smoothing, run.share.ncpus or 0, read.cput, walltime)
        self._plan(live)
        for observer in self._observers:
            observer.polled(live, read)

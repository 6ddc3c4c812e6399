"""Stands in for daemon.runtime.loop.Loop. Time passes only when a test says so."""

import heapq
import itertools
from dataclasses import dataclass, field

EPOCH = 1_800_000_000


@dataclass(order=True)
class Timer:
    due: float
    order: int
    call: object = field(compare=False)

    def cancel(self):
        self.call = None


class SimulatedLoop:
    def __init__(self, time):
        self.time = time
        self.epoch = EPOCH
        self._timers = []
        self._order = itertools.count()

    def now(self):
        return self.time

    def date(self):
        return self.epoch + self.time

    def soon(self, callback, *args):
        self.after(0, callback, *args)

    post = soon

    def after(self, delay, callback, *args, slack=0):
        timer = Timer(self.time + delay, next(self._order), lambda: callback(*args))
        heapq.heappush(self._timers, timer)
        return timer

    def every(self, period, callback):
        def repeat():
            callback()
            self.after(period(), repeat)

        self.after(period(), repeat)

    def run_for(self, seconds):
        until = self.time + seconds
        while self._timers and self._timers[0].due <= until:
            timer = heapq.heappop(self._timers)
            self.time = max(self.time, timer.due)
            if timer.call:
                timer.call()
        self.time = until

    def forget_timers(self):
        self._timers.clear()

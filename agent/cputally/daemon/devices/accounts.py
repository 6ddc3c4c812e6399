"""Gives each poll of the GPUs and the energy meter to the runs, and keeps the node's totals.

The main thread calls it, through devices.service. The arithmetic is in model.gpu_shares and
model.energy.
"""

from dataclasses import replace
from typing import NamedTuple

from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.tracking.live import GpuActivity, LiveRun
from cputally.daemon.tracking.tracker import Tracker
from cputally.model.device_poll import GpuPoll, MeterPoll
from cputally.model.device_use import DeviceUse
from cputally.model.energy import EnergyTotals, MeterReading, host_shares, joules_between
from cputally.model.gpu_count import count_gpus
from cputally.model.gpu_sample import find_gpus
from cputally.model.gpu_shares import Claim, Interval, share_out
from cputally.model.wallclock import WallClock

NOTHING_YET = DeviceUse()
# A poll stands for the time since the one before only if that was at most this many intervals ago.
LONGEST_GAP = 2.5
SHORTEST_ALLOWANCE = 1.0
UNCLEAR_NUMBERS = (
    "the scheduler's GPU numbers can be read in more than one way, so a job's GPUs are found "
    "only by its processes. Set devices.gpu_numbering or devices.gpu_order"
)


class _Stay(NamedTuple):
    """If this is the same at two polls, the run was there for all the time between them."""

    clock: WallClock
    gpus: tuple[str, ...]


def _meters(poll: GpuPoll) -> list[MeterReading]:
    whole = (gpu for gpu in poll.gpus if gpu.position is not None)
    return [MeterReading(gpu.uuid, gpu.joules, gpu.watts) for gpu in whole]


class DeviceAccounts:
    def __init__(self, tracker: Tracker, errors: ErrorCounter) -> None:
        self.energy = EnergyTotals()
        self._tracker = tracker
        self._errors = errors
        self._gpu_poll: GpuPoll | None = None
        self._stays: dict[int, _Stay] = {}  # these two are by token, as of the last poll
        self._cput: dict[int, float] = {}
        self._meter_poll: MeterPoll | None = None
        self._gpu_watts: float | None = None  # of all the GPUs, in their latest interval

    def _is_recent(self, moment: float, period: float) -> bool:
        return self._tracker.loop.now() - moment <= max(LONGEST_GAP * period, SHORTEST_ALLOWANCE)

    def take_gpus(self, poll: GpuPoll) -> None:
        tracker = self._tracker
        before, self._gpu_poll = self._gpu_poll or poll._replace(gpus=()), poll
        seconds = (poll.at - before.at) * self._is_recent(
            before.at, tracker.config.devices.interval
        )
        joules = joules_between(_meters(before), _meters(poll), seconds)
        is_whole = poll.at > before.at and len(joules) == len(_meters(poll))
        is_sound = is_whole and not any(poll.problems.values())
        self._gpu_watts = sum(joules.values()) / (poll.at - before.at) if is_sound else None

        run_of = self._runs_by_pid(poll)
        on_gpus, stays, self._stays = set(run_of.values()), self._stays, {}
        claims = {}
        for token, live in tracker.live.items():
            run, given = live.run, live.run.registration
            count = count_gpus(given.gpus, given.exec_vnode)
            if count or token in on_gpus or (run.devices and run.devices.gpus):
                stay = self._stays[token] = _Stay(run.clock, given.gpus)
                was_there = run.clock.running and stays.get(token) == stay
                claims[token] = self._claim(live, poll, count, was_there)
        given_joules = 0.0
        for token, share in share_out(Interval(poll.gpus, run_of, joules, seconds), claims).items():
            live, earlier = tracker.live[token], claims[token].use
            given_joules += (share.use.gpu_joules or 0) - (earlier.gpu_joules or 0)
            if share.use.has_wrong_numbers and not earlier.has_wrong_numbers:
                self._errors.report(
                    "read",
                    f"{live.label} uses a GPU that it was not given, so its GPUs are found by its "
                    "processes. If it keeps to its own, set devices.gpu_numbering or gpu_order",
                )
            tracker.set_devices(live, share.use, GpuActivity(before.at, poll.at, share.is_idle))
        if joules or given_joules:
            self.energy = self.energy.plus("gpus", sum(joules.values()), given_joules)

    def _claim(self, live: LiveRun, poll: GpuPoll, count: int, was_there: bool) -> Claim:
        run, numbering = live.run, self._tracker.config.devices.numbering
        names = run.registration.gpus
        uuids = find_gpus(names, poll.gpus, numbering)
        is_by_number = any(name.isdecimal() for name in names)
        is_new = not (run.devices and run.devices.gpus)
        if is_new and is_by_number and poll.gpus and len(uuids) < count:
            self._errors.report("read", UNCLEAR_NUMBERS)
        use = run.devices or NOTHING_YET
        return Claim(use, uuids, count, is_by_number, run.clock.running, was_there)

    def _runs_by_pid(self, poll: GpuPoll) -> dict[int, int]:
        if not poll.cgroups:
            return {}
        tokens = {live.cgroup.path: token for token, live in self._tracker.live.items()}
        found = {}
        for pid, path in poll.cgroups.items():
            while path not in tokens and "/" in path:
                path = path.rpartition("/")[0]
            if path in tokens:
                found[pid] = tokens[path]
        return found

    def take_meter(self, poll: MeterPoll, period: float) -> None:
        tracker = self._tracker
        before, self._meter_poll = self._meter_poll, poll
        cput_before, self._cput = self._cput, {}
        used = {}
        for token, live in tracker.live.items():
            cput = self._cput[token] = live.probe.reading().cput or 0.0
            # A run that began since the last poll has used all of its cput since then.
            is_new = before and live.run.clock.started >= before.at and not live.run.start_estimated
            if token in cput_before or is_new:
                used[token] = cput - cput_before.get(token, 0.0)
        joules = self._host_joules(before, poll, period) if before else None
        if not before or joules is None:
            return
        core_seconds = len(set(tracker.machine.core_of.values())) * (poll.at - before.at)
        shares = host_shares(joules, used, core_seconds, poll.busy_seconds - before.busy_seconds)
        for token, share in shares.items():
            live = tracker.live[token]
            use = live.run.devices or NOTHING_YET
            if share or use.host_joules is None:
                tracker.set_devices(live, replace(use, host_joules=(use.host_joules or 0) + share))
        self.energy = self.energy.plus("host", joules, sum(shares.values()))

    def _host_joules(self, before: MeterPoll, poll: MeterPoll, period: float) -> float | None:
        """Without the GPUs'. None unless every part of it is known."""
        seconds = (poll.at - before.at) * self._is_recent(before.at, period)
        parts = joules_between(before.readings, poll.readings, seconds)
        if not parts or len(parts) < len(poll.readings) or poll.at <= before.at:
            return None
        if not poll.includes_gpus or not self._gpu_poll:
            return sum(parts.values())
        if self._gpu_watts is None or not self._is_recent(self._gpu_poll.at, period):
            return None
        return max(sum(parts.values()) - self._gpu_watts * (poll.at - before.at), 0.0)

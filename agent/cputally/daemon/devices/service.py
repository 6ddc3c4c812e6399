"""Polls the GPUs and the energy meter, if the host has any.

It owns the timers and the worker threads. The main thread calls it, and HTTP threads read `status`.
Reading is in devices.readers and the runs' shares are in devices.accounts. Neither is imported on
a host that has no such device.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.workers import Workers
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.devices import gpu_makers, may_have_energy_meter

if TYPE_CHECKING:
    from cputally.daemon.devices.accounts import DeviceAccounts
    from cputally.model.device_poll import DeviceStatus, GpuPoll, MeterPoll

# Finer readings of a CPU's energy can give away what it computes. So the meter is never read more
# often than this, nor at a moment that a job can choose.
SHORTEST_METER_PERIOD = 5.0
# A driver may be loaded after the agent starts.
INTERVALS_BETWEEN_SEARCHES = 6


class Reader(Protocol):
    def read(self) -> Any: ...
    def close(self) -> None: ...


class _Poller:
    """Has one reader's reads done in turn, on a thread of its own."""

    def __init__(
        self, name: str, reader: Reader, deliver: Callable[..., None], errors: ErrorCounter
    ) -> None:
        self.is_reading = False
        self._reader, self._deliver = reader, deliver
        self._workers = Workers(name, errors)
        self._closed = False

    def poll(self) -> None:
        if not self.is_reading:
            self.is_reading = True
            self._workers.submit(self._read)

    def _read(self) -> None:
        try:
            if (poll := self._reader.read()) and not self._closed:
                self._deliver(poll)
        finally:
            self.is_reading = False
            if self._closed:
                self._reader.close()

    def close(self) -> None:
        self._closed = True
        self._workers.close()
        if not self.is_reading:
            self._reader.close()


class DeviceService:
    def __init__(self, tracker: Tracker, errors: ErrorCounter) -> None:
        self._tracker = tracker
        self._errors = errors
        self._config = tracker.config.devices
        self._accounts: DeviceAccounts | None = None
        self._pollers: dict[str, _Poller] = {}
        # By source: when it last answered, if it did so without a fault.
        self._good_at: dict[str, float | None] = {}

    def start(self) -> None:
        self._find_devices()
        self._tracker.loop.every(
            lambda: INTERVALS_BETWEEN_SEARCHES * self._config.interval, self._find_devices
        )

    def reconfigure(self) -> None:
        if self._config != self._tracker.config.devices:
            self._config = self._tracker.config.devices
            self.stop()
            self._find_devices()

    def stop(self) -> None:
        for poller in self._pollers.values():
            poller.close()
        self._pollers, self._good_at = {}, {}

    def status(self) -> "DeviceStatus | None":
        """For any thread."""
        if not self._accounts:
            return None
        from cputally.model.device_poll import DeviceStatus

        oldest = self._tracker.loop.now() - 2 * self._meter_period() - self._config.timeout
        sources_up = {name: bool(at and at > oldest) for name, at in self._good_at.items()}
        return DeviceStatus(sources_up, self._accounts.energy)

    def _meter_period(self) -> float:
        return max(self._config.interval, SHORTEST_METER_PERIOD)

    def _find_devices(self) -> None:
        config, pollers = self._config, self._pollers
        if "gpus" not in pollers and config.gpus and gpu_makers(config.sysfs):
            from cputally.daemon.devices.readers import GpuReader

            self._add("gpus", GpuReader(config), self._take_gpus)
        if (
            "energy" not in pollers
            and config.energy != "off"
            and may_have_energy_meter(config.sysfs)
        ):
            from cputally.daemon.devices.readers import MeterReader

            self._add("energy", MeterReader(config), self._take_meter)

    def _add(self, name: str, reader: Reader, take: Callable[[Any], None]) -> None:
        from cputally.daemon.devices.accounts import DeviceAccounts

        loop = self._tracker.loop
        if not self._accounts:
            self._accounts = DeviceAccounts(self._tracker, self._errors)
            loop.every(lambda: self._config.interval, partial(self._poll, "gpus"))
            loop.every(self._meter_period, partial(self._poll, "energy"))
        self._pollers[name] = _Poller(name, reader, partial(loop.post, take), self._errors)
        self._poll(name)

    def _poll(self, name: str) -> None:
        if poller := self._pollers.get(name):
            poller.poll()

    def _note(self, source: str, at: float, problem: str) -> None:
        self._good_at = self._good_at | {source: None if problem else at}
        if problem:
            self._errors.report("read", f"{source}: {problem}. `cputally doctor` says more")

    def _take_gpus(self, poll: "GpuPoll") -> None:
        assert self._accounts
        for maker, problem in poll.problems.items():
            self._note(maker, poll.at, problem)
        self._tracker.handle_notices()
        self._accounts.take_gpus(poll)

    def _take_meter(self, poll: "MeterPoll") -> None:
        assert self._accounts
        self._note(poll.source, poll.at, poll.problem)
        self._accounts.take_meter(poll, self._meter_period())

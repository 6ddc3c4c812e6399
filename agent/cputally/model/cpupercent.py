"""PBS's cpupercent: a moving average that rises faster than it falls, polled ever less often."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Smoothing:
    min_check_poll: float = 10
    max_check_poll: float = 120
    delta_weightup: float = 0.4
    delta_weightdown: float = 0.1

    def gap_before(self, poll: int) -> float:
        """Seconds between poll number `poll`, from 0, and the one before it."""
        span = self.max_check_poll - self.min_check_poll
        growth = span / 20 if self.min_check_poll < 1 else (span + 19) // 20
        return min(self.min_check_poll + poll * growth, self.max_check_poll)

    def step(
        self, percent: float, ncpus: float, used: float, gap: float, average: float | None
    ) -> float:
        """The next cpupercent, after `used` seconds of cput in `gap` seconds.

        `average` is cput / walltime at the previous poll, or None if walltime was 0 then.
        """
        rate = 100 * used / gap
        if percent < 1 <= rate and ncpus > 0:
            percent = min(rate, 100 * ncpus)
        if rate >= percent:
            weight = self.delta_weightup
        elif average is None:
            return percent
        else:
            weight = self.delta_weightdown
            rate = min(percent, max(rate, 100 * max(ncpus, average)))
        return percent + (rate - percent) * weight * min(1, gap / self.max_check_poll)


@dataclass(frozen=True, slots=True)
class MovingAverage:
    """One job's cpupercent, with the cput and walltime of its latest poll."""

    cput: float = 0.0
    walltime: float = 0.0
    percent: float | None = None
    polls: int = 0

    def after_poll(
        self, smoothing: Smoothing, ncpus: float, cput: float, walltime: float
    ) -> "MovingAverage":
        if walltime <= self.walltime:
            return self
        percent = smoothing.step(
            self.percent or 0.0,
            ncpus,
            cput - self.cput,
            walltime - self.walltime,
            self.cput / self.walltime if self.walltime else None,
        )
        return MovingAverage(cput, walltime, percent, self.polls + 1)

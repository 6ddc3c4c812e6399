"""How far a run or an attempt had come at each moment.

Its walltime and counters are known at its start, at its end, and at the waypoints that are stored
for each midnight. Between those, CPU time follows the profile, and all else is spread evenly.
"""

import bisect
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from cputally.cluster.accounting.calendar import SECOND, Calendar, microseconds
from cputally.model.profile import POINT, Trace
from cputally.model.run import COUNTERS

Progress = Mapping[str, Any]  # by the names of a run's fields. What is missing is 0
Waypoint = dict[str, Any]  # a Progress, with its `moment`
Curve = Sequence[tuple[int, float]]  # moments, each with the value by then
RISING = ("walltime", *COUNTERS)


def value_at(moment: int, curve: Curve) -> float:
    """Return the value on the straight line between the two points around the moment."""
    after = bisect.bisect_right(curve, moment, key=itemgetter(0))
    if after in (0, len(curve)):
        return curve[-1 if after else 0][1]
    (early, low), (late, high) = curve[after - 1 : after + 1]
    return low + (high - low) * (moment - early) / (late - early)


def cput_at(
    moment: int, first: tuple[int, float], last: tuple[int, float], run_start: int, trace: Trace
) -> float:
    """Return a run's CPU seconds at a moment between two known points, by its profile."""
    offset = run_start - microseconds(trace.started)
    points = sorted(POINT.iter_unpack(trace.points))
    after = bisect.bisect_right(points, (moment - offset) * 1000, key=itemgetter(0))
    curve, highest = [first], max(map(itemgetter(1), points[:after]), default=0)
    for nanoseconds, cput, _, _ in points[max(after - 1, 0) : after + 1]:
        highest = max(highest, cput)  # so that it never falls
        if first[0] < (at := nanoseconds // 1000 + offset) < last[0]:
            curve.append((at, min(max(highest / SECOND, first[1]), last[1])))
    return value_at(moment, [*curve, last])


class Timeline(NamedTuple):
    start: int
    end: int  # after the start; of one that goes on, as far as it has come
    final: Progress
    waypoints: Sequence[Waypoint] = ()

    def at(self, moment: int) -> Progress:
        if moment >= self.end:
            return self.final
        if moment <= self.start:
            return {}
        return {
            name: round(value_at(moment, self._curve(name, last)), 6)
            for name in RISING
            if (last := self.final.get(name))
        }

    def _curve(self, name: str, last: float) -> Curve:
        known = [
            (point["moment"], min(point[name], last))
            for point in self.waypoints
            if name in point and self.start < point["moment"] < self.end
        ]
        return [(self.start, 0), *known, (self.end, last)]

    def midnights(self, calendar: Calendar) -> list[int]:
        days = range(calendar.day_of(self.start) + 1, calendar.day_of(self.end - 1) + 1)
        return list(map(calendar.start_of, days))

    def new_waypoints(
        self, calendar: Calendar, earlier: "Timeline | None", trace: Trace | None
    ) -> list[Waypoint]:
        """Return how far it had come at each midnight.

        What was seen of it earlier stays, so that a later suspension does not change past days.
        """
        if not (midnights := self.midnights(calendar)):
            return []
        seen: list[Waypoint] = []
        if earlier and earlier.start == self.start:
            last = {name: earlier.final[name] for name in RISING if name in earlier.final}
            last = {name: value for name, value in last.items() if value is not None}
            seen = [*earlier.waypoints, {"moment": earlier.end, **last}]
        known = self._replace(waypoints=seen)
        zero = {name: 0 for name in RISING if self.final.get(name) == 0}
        waypoints = [{"moment": moment, **zero, **known.at(moment)} for moment in midnights]
        if trace and (cput := self.final.get("cput")):
            for point in waypoints:
                so_far = cput_at(
                    point["moment"], (self.start, 0), (self.end, cput), self.start, trace
                )
                point["cput"] = round(so_far, 6)
        return waypoints

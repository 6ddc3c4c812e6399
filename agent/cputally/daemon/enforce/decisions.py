"""What the enforcer can decide, and the states of a kill. Plain values, which do nothing."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from cputally.host.cgroup import DEFAULT_PERIOD, Quota
from cputally.model.job import Rule, Verdict

SHORTEST_QUOTA = 1000  # the kernel's minimum


class KillState(Enum):
    """A run has at most one kill. docs/architecture.md lists the ways between these states."""

    # In mode "warn", which sends no signal, but stops judging wherever "on" would.
    # It ends when the policy changes.
    WARNED = "warned"
    # SIGTERM waits for the verdict command, and for a suspended job to be resumed.
    AWAITING_SIGTERM = "awaiting SIGTERM"
    # SIGKILL follows kill_delay after SIGTERM, and is repeated until the payload is empty.
    AWAITING_SIGKILL = "awaiting SIGKILL"


@dataclass(frozen=True, slots=True)
class Kill:
    state: KillState
    rule: Rule
    limit: float
    due: float = math.inf  # when its next step is taken


@dataclass(frozen=True, slots=True)
class ApplyVerdict:
    verdict: Verdict
    action: Literal["throttle", "kill"]
    acting: bool  # False in mode "warn"
    quota: Quota | None = None  # for "throttle"


@dataclass(frozen=True, slots=True)
class Confine:
    """Cap the job to its request without a verdict."""

    quota: Quota


@dataclass(frozen=True, slots=True)
class RemoveThrottle:
    pass


@dataclass(frozen=True, slots=True)
class CancelKill:
    pass


@dataclass(frozen=True, slots=True)
class RefreshFacts:
    """A CPU rule seems broken. Read the job's files again, and then review the run."""


@dataclass(frozen=True, slots=True)
class CheckLimitsAfter:
    """Call `check_limits` after this many seconds, in place of any check that is planned."""

    wait: float


@dataclass(frozen=True, slots=True)
class ReportProblem:
    message: str


Decision = (
    ApplyVerdict
    | Confine
    | RemoveThrottle
    | CancelKill
    | RefreshFacts
    | CheckLimitsAfter
    | ReportProblem
)


def quota_for(threads: float) -> Quota:
    return Quota(max(math.ceil(threads * DEFAULT_PERIOD), SHORTEST_QUOTA), DEFAULT_PERIOD)

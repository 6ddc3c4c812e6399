"""What the enforcer can decide, and the states of a kill. Plain values, which do nothing."""

import math
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from cputally.host.cgroup import DEFAULT_PERIOD, Cap, Quota
from cputally.model.run import Rule, Verdict
from cputally.model.stored import UnknownFields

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
class Offence:
    """The rule that a job broke, and that rule's limit at the time."""

    rule: Rule
    limit: float


@dataclass(slots=True)
class Actions:
    """What is in force on one run. Only the executor changes it."""

    cap: Cap | None = None
    # A cap that was lifted because its agent crashed. It is written again if it is still due.
    lifted_cap: Cap | None = None
    offence: Offence | None = None  # the reason for either; None if that is `confine`
    kill: Kill | None = None
    unknown_fields: UnknownFields = ()  # of the intent that it was resumed from


@dataclass(frozen=True, slots=True)
class ApplyVerdict:
    verdict: Verdict
    action: Literal["warn", "throttle", "kill"]
    acting: bool  # False in mode "warn"
    quota: Quota | None = None  # for "throttle"


@dataclass(frozen=True, slots=True)
class Throttle:
    """Cap the job to its request with no new verdict: for `confine`, or for an earlier offence."""

    quota: Quota
    offence: Offence | None = None


@dataclass(frozen=True, slots=True)
class RemoveThrottle:
    pass


@dataclass(frozen=True, slots=True)
class CancelKill:
    pass


@dataclass(frozen=True, slots=True)
class RefreshFacts:
    """A signal or a cap seems due. Take in all that has changed, and then review the run."""


@dataclass(frozen=True, slots=True)
class CheckLimitsAfter:
    """Call `check_limits` after this many seconds, in place of any check that is planned."""

    wait: float


@dataclass(frozen=True, slots=True)
class ReportProblem:
    message: str


Decision = (
    ApplyVerdict
    | Throttle
    | RemoveThrottle
    | CancelKill
    | RefreshFacts
    | CheckLimitsAfter
    | ReportProblem
)


def quota_for(threads: float) -> Quota:
    return Quota(max(math.ceil(threads * DEFAULT_PERIOD), SHORTEST_QUOTA), DEFAULT_PERIOD)

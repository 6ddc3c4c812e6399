"""What an Exit_status of PBS or Torque says. `cputally finish` uses this too."""

from typing import NamedTuple

from cputally.model.outcome import Outcome

_SIGNALLED = 256
_SENT_BY_PBS = (15, 9)  # for qdel, and before OpenPBS 22.05 for a broken limit too
_KILLS = {
    "pbs": {
        -24: "cpuburst",
        -25: "cpuaverage",
        -26: "vmem",
        -27: "mem",
        -28: "cput",
        -29: "walltime",
    },
    "torque": {-10: "mem", -11: "walltime", -12: "cput"},
}
_PBS_OUTCOMES: dict[int, Outcome] = {
    **dict.fromkeys((-3, -5, -6, -7, -10, -11, -12, -15, -16, -18, -22, -30), "requeued"),
    **dict.fromkeys((-4, -14, -20), "node_failure"),
    -19: "cancelled",
}


class PbsStatus(NamedTuple):
    outcome: Outcome | None = None
    exit_status: int | None = None  # as a shell gives it
    rule: str | None = None  # the limit that it was killed for
    doubt: str = ""  # what the status leaves open, as a sentence


def read_pbs_status(status: int, scheduler: str | None) -> PbsStatus:
    """`scheduler` is "pbs", "torque", or None if it could be either."""
    if status - _SIGNALLED in _SENT_BY_PBS:
        doubt = (
            f"Exit_status {status} says that it was stopped by a signal, which both `qdel` and a "
            "broken limit do. The end of its error file, or `tracejob`, tells which."
        )
        return PbsStatus(exit_status=status - 128, doubt=doubt)
    if status >= 0:
        shell_status = status - 128 if _SIGNALLED < status < _SIGNALLED + 128 else min(status, 255)
        return PbsStatus("failed" if status else "completed", shell_status)
    if scheduler is None and status in _KILLS["torque"]:
        doubt = (
            f"Exit_status {status} means one thing in Torque and another in PBS, and this text "
            "could be from either. The whole of `qstat -f` tells which."
        )
        return PbsStatus(doubt=doubt)
    if rule := _KILLS["torque" if scheduler == "torque" else "pbs"].get(status):
        return PbsStatus(rule=rule)
    # Their first few codes are the same.
    is_known = scheduler != "torque" or status >= -6
    if is_known and status in _PBS_OUTCOMES:
        return PbsStatus(_PBS_OUTCOMES[status])
    doubt = f"With Exit_status {status}, the scheduler could not run it. Ask an administrator."
    return PbsStatus("failed", doubt=doubt)

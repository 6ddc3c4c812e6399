"""Slurm's reasons for a wait, but for those of limits, which follow a pattern of their own."""

from cputally.policy.waiting.reason import Reason

_SOONER = "A job that asks for less time, or less of the rest, often starts sooner."
_ASK = "Ask the help desk."
_RELEASE = "Once that is put right, `scontrol release ID` lets it start."
_RESUBMIT = "Cancel it, and submit it again with"
_LOOK_AT_LIMITS = "`scontrol show assoc_mgr` gives the limits, and how much of each is in use."

REASONS = {
    r"^None$": Reason(
        "by_itself",
        "Slurm has given no reason yet. It may not have looked at the job, or be starting nodes.",
    ),
    r"^Priority$": Reason("by_itself", "Jobs of higher priority are ahead of it.", _SOONER),
    r"^Resources$": Reason(
        "by_itself", "It is next in line, and waits for running jobs to make room.", _SOONER
    ),
    r"^Licenses$": Reason(
        "by_itself", "Its software licences are all in use.", "`scontrol show licenses` lists them."
    ),
    r"^(Prolog|Cleaning|SchedDefer|FedJobLock)$": Reason(
        "by_itself", "Slurm is setting it up, or tidying after its last run. That is usually brief."
    ),
    r"^(MpiPortsBusy|NvidiaImexChannels)$": Reason(
        "by_itself", "Other jobs hold the network ports or channels that it needs."
    ),
    r"^(MaxPoweredUpNodes|PowerNotAvail|PowerReserved)$": Reason(
        "by_itself", "The cluster is at its limit on power, or on nodes that are switched on."
    ),
    r"^BurstBuffer(Resources|StageIn)$": Reason(
        "by_itself", "It waits for space in the burst buffer, or for its files to be copied there."
    ),
    r"^BurstBufferOperation": Reason(
        "by_admin", "Copying its files to the burst buffer failed, so it is held.", _ASK
    ),
    r"^BeginTime$": Reason(
        "by_itself",
        "Its start was put off, by `--begin` or for a moment after it was requeued.",
        "To let it start now: `scontrol update JobId=ID StartTime=now`",
    ),
    r"^Dependency$": Reason("by_itself", "It waits for another job that it depends on."),
    r"^DependencyNeverSatisfied$": Reason(
        "by_you",
        "A job that it depends on did not end in the way that it requires, so it will never start.",
        "Cancel it, and submit it again once that job is mended. To run it anyway: "
        "`scontrol update JobId=ID Dependency=`",
    ),
    r"^JobArrayTaskLimit$": Reason(
        "by_itself",
        "Its array may run only so many tasks at once: the number after % in `--array`.",
    ),
    r"^JobHeldUser$": Reason(
        "by_you", "You, or your account's coordinator, held it.", "Type `scontrol release ID`"
    ),
    r"^JobHeldAdmin$": Reason(
        "by_admin", "An administrator held it, and only they can release it.", _ASK
    ),
    r"^job requeued in (held|special exit) state": Reason(
        "by_you", "It was put back in the queue, and held there.", "Type `scontrol release ID`"
    ),
    r"^JobHoldMaxRequeue$|launch failure limit": Reason(
        "by_admin", "It failed to start too many times, so Slurm held it.", _ASK
    ),
    r"user env retrieval failed": Reason(
        "by_you",
        "Slurm could not load your login environment on the node, so it held the job.",
        f"Check that your shell's start-up files are quick and ask nothing. {_RELEASE}",
    ),
    r"requeued held$": Reason(
        "by_you",
        "It failed to start on its node, so Slurm held it.",
        "Type `scontrol release ID` to try again. If it recurs, ask the help desk.",
    ),
    r"^ReqNodeNotAvail.*maintenance": Reason(
        "by_itself",
        "Its time limit would run into planned maintenance, so it starts after that.",
        "With a time limit that ends before then, it can start sooner. "
        "`scontrol show reservation` gives the date.",
    ),
    r"^ReqNodeNotAvail.*reserved": Reason(
        "by_itself", "The nodes that it needs are kept for another job or a reservation.", _SOONER
    ),
    r"^ReqNodeNotAvail|^Nodes required for job are DOWN": Reason(
        None,
        "The nodes that it needs are out of service, reserved, or in use by other partitions.",
        "It starts when they are free. `sinfo -R` lists those that need an administrator.",
    ),
    r"^Reservation$": Reason(
        "by_itself",
        "It waits for its reservation to begin, or for room in it.",
        "`scontrol show reservation` gives the dates.",
    ),
    r"^Reservation.*(Deleted|Invalid|has ended)": Reason(
        "by_you",
        "The reservation that it asked for is gone, or cannot be used.",
        f"{_RESUBMIT} another reservation, or none.",
    ),
    r"^(Bad)?Constraints$": Reason(
        "by_you",
        "No node has what it asks for: its features, or its CPUs, memory and GPUs together.",
        f"{_RESUBMIT} a request that `scontrol show node` shows a node for.",
    ),
    r"^(InvalidAccount|AccountNotAllowed)$": Reason(
        "by_you",
        "Its account is not yours, or may not use this partition.",
        f"{_RESUBMIT} another `--account` or `--partition`.",
    ),
    r"^(InvalidQOS|QOSNotAllowed)$|QOS not permitted": Reason(
        "by_you",
        "Its QOS is not open to you, or to this partition.",
        f"{_RESUBMIT} another `--qos` or `--partition`.",
    ),
    r"(account|group) (not )?permitted to use this partition": Reason(
        "by_you", "You may not use this partition.", f"{_RESUBMIT} another `--partition`."
    ),
    r"^PartitionTimeLimit$": Reason(
        "by_you",
        "It asks for more time than its partition allows, so it will never start.",
        "Ask for less time, or for another partition. `sinfo` gives each one's limit.",
    ),
    r"^PartitionNodeLimit$": Reason(
        None,
        "It asks for more or fewer nodes than its partition allows, or too many of them are down.",
        "`scontrol show partition` gives the limits.",
    ),
    r"^PartitionConfig$": Reason(
        "by_you",
        "It asks for more than its partition has, so it will never start.",
        f"{_RESUBMIT} a smaller request, or another `--partition`.",
    ),
    r"^MaxMemPerLimit$": Reason(
        "by_you",
        "It asks for more memory for each CPU or node than its partition allows.",
        f"{_RESUBMIT} less memory, or more CPUs.",
    ),
    r"^(PartitionDown|PartitionInactive|FrontEndDown)$": Reason(
        "by_admin",
        "Its partition is closed, often for maintenance.",
        "It starts once an administrator opens that. `sinfo` lists the other partitions.",
    ),
    r"^(Association|QOS)JobLimit$": Reason(
        "by_itself", "As many jobs are running as your account or QOS allows.", _LOOK_AT_LIMITS
    ),
    # The last is a limit's name that squeue cut short.
    r"^((Association|QOS)(Resource|Time)Limit$|AccountingPolicy$|(Assoc|QOS)(Grp|Max|Min))": Reason(
        None,
        "It meets a limit of your account or QOS, and these words do not say which.",
        _LOOK_AT_LIMITS,
    ),
    r"^Job is at or exceeds": Reason(
        "by_admin", "Your account or QOS has used up its allowance of time.", _ASK
    ),
    r"^QOSUsageThreshold$": Reason(
        "by_itself",
        "You have lately used more than this QOS allows. That fades with time.",
        "Another `--qos` may take it sooner.",
    ),
    r"^DeadLine$": Reason(
        "by_you", "It can no longer end by its deadline.", f"{_RESUBMIT} a later `--deadline`."
    ),
    r"^(NodeDown|SystemFailure|JobLaunchFailure)$": Reason(
        "by_itself",
        "Its last run was lost to a fault of the cluster, and it waits to start again.",
        "If that recurs, ask the help desk.",
    ),
    r"^(TimeLimit|InactiveLimit|OutOfMemory|NonZeroExitCode|RaisedSignal(:.*)?)$": Reason(
        "by_itself",
        "That is how its last run ended, and it waits to start again.",
        "Unless it goes on from a checkpoint, it may end in the same way.",
    ),
}

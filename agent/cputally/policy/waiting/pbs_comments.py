"""OpenPBS's comments on a job that waits, and the holds that leave none."""

from cputally.policy.waiting.reason import Reason, look_up

_SOONER = "A job that asks for less time, or less of the rest, often starts sooner."
_ASK = "Ask the help desk."
_LIMITS = '`qmgr -c "print server"` gives the limits.'
_SHORTER = "With a shorter walltime it may start before then."

_COMMENTS = {
    r"too many failed attempts": Reason(
        "by_admin",
        "It failed to start about 20 times, so the server held it.",
        "The fault is often a node's, or a missing home directory. Ask the help desk.",
    ),
    r"held by '.*' hook|job held(,| due)|^Hold_Types = [so]": Reason(
        "by_admin", "The server or an operator held it.", _ASK
    ),
    r"^Job held by|^Hold_Types = u": Reason(
        "by_you", "It was held, as by `qhold` or `qsub -h`.", "Type `qrls ID`"
    ),
    r"^Hold_Types = p": Reason("by_you", "It is held for a bad password.", _ASK),
    r"^depend = ": Reason("by_itself", "It waits for another job that it depends on."),
    r"^Execution_Time": Reason("by_itself", "Its start was put off, as by `qsub -a`."),
    r"PBS Error:|Internal Scheduling Error|Invalid Job/Resv": Reason(
        None,
        "The server, a node or a site's hook would not start it.",
        "PBS tries again. If those words name nothing in your request, ask the help desk.",
    ),
    r"Insufficient amount of (?:queue |server )?resource:? (\S+) \(R: (\S+) A: (\S+) T: (\S+)\)": (
        Reason("by_itself", "It asks for {1} of `{0}`; {2} are free, of {3} in all.", _SOONER)
    ),
    r"Insufficient amount of (?:queue |server )?resource:? ([\w.-]+)": Reason(
        "by_itself", "No node has enough `{0}` free, or the kind of it that it asks for.", _SOONER
    ),
    r"Queue not started|not an execution queue": Reason(
        "by_admin", "Its queue starts no jobs at present.", "`qstat -Q` lists the other queues."
    ),
    r"concurrent running subjobs": Reason(
        "by_itself", "Its array may run only so many subjobs at once."
    ),
    r"limit (?:reached )?on resource (\w+)": Reason(
        "by_itself",
        "With the jobs that are running, it would go over a limit on `{0}`.",
        f"It starts as they end, unless it alone is over the limit. {_LIMITS}",
    ),
    r"(job|run|running) limit|small cpusets": Reason(
        "by_itself",
        "As many jobs are running as a limit allows.",
        f"It starts as they end. {_LIMITS}",
    ),
    r"dedicated time": Reason(
        "by_itself", "It would run into time that is set aside, as for maintenance.", _SHORTER
    ),
    r"primetime only|will cross into": Reason(
        "by_itself",
        "Its queue runs jobs only at certain hours, and it does not fit these.",
        _SHORTER,
    ),
    r"Cannot provision": Reason(
        "by_admin", "The nodes cannot be set up with the system image that it asks for.", _ASK
    ),
    r"top job|reservation|backfill job|strict sorted order|preempt enough": Reason(
        "by_itself", "The nodes are kept for a job that is ahead of it, or a reservation.", _SOONER
    ),
    r"zero shares|mission": Reason("by_admin", "Your group has no share left for it.", _ASK),
    r"formula threshold": Reason("by_itself", "Its priority is too low to be considered yet."),
    r"not in queued state": Reason("by_itself", "Its state changed while the scheduler looked."),
    r"Specified \S+ does not exist|Not enough total nodes|largest placement set": Reason(
        "by_you",
        "The cluster has no such nodes, or not as many as it asks for.",
        "Delete it, and submit it again with a request that `pbsnodes -av` shows nodes for.",
    ),
    r"ineligible state: (down|offline|state-unknown|stale|unknown)|no PBS license": Reason(
        None, "A node that it could use is out of service.", "`pbsnodes -l` lists those."
    ),
    r"set is too small": Reason(
        None,
        "Its nodes must all be of one group, and no group has enough of them free.",
        "It starts when one has. If none is that large, ask for fewer nodes.",
    ),
    r"No available resources|Not enough (free|of the right type of) nodes|too few free resources"
    r"|Node (is|can't|ineligible)|exclusive node": Reason(
        "by_itself", "No node that suits it is free.", _SOONER
    ),
}


def pbs_reason(comment: str) -> Reason | None:
    """Return what a comment means. The scheduler chooses its prefix apart from the rest."""
    reason = look_up(_COMMENTS, comment)
    if not comment.startswith("Can Never Run"):
        return reason
    never = "It can never run as it is, even with no other jobs."
    if reason and reason.clears == "by_admin":
        return reason._replace(meaning=f"{never} {reason.meaning}")
    short = look_up(
        {
            r"resource:? (\S+) \(R: (\S+) A: \S+ T: (\S+)\)": Reason(
                None, "It asks for {1} of `{0}`, and the most that it can have is {2}."
            ),
            r"resource:? ([\w.-]+)": Reason(None, "It asks for `{0}` that it cannot have."),
        },
        comment,
    )
    meaning = f"{never} {short.meaning}" if short else never
    return Reason(
        "by_you", meaning, "Delete it, and submit it again with less, or to another queue."
    )

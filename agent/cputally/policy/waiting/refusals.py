"""Why `sbatch` or `qsub` would not take a job."""

from cputally.policy.waiting.reason import Reason

_ASK = "Ask the help desk."
_AGAIN = "Look in the queue first, as the job may be there after all. Then try again in a while."

SLURM_REFUSALS = {
    r"violates accounting/QOS": Reason(
        "by_you",
        "It is over a limit on size or time, or you have too many jobs in the queue already.",
        "`sacctmgr show qos` and `sacctmgr show assoc` give the limits.",
    ),
    r"Memory specification|Memory required by task": Reason(
        "by_you", "No node of its partition has that much memory.", "Ask for less, or elsewhere."
    ),
    r"node configuration is not available|CPU count|nodes not in this|Invalid node name": (
        Reason(
            "by_you",
            "No node of its partition has the CPUs, memory and GPUs that it asks for together.",
            "Ask for less, or for another `--partition`. `scontrol show node` lists the nodes.",
        )
    ),
    r"Invalid account|unknown association": Reason(
        "by_you",
        "That account is not yours, or may not use that partition.",
        "Give `--account` one that `sacctmgr show assoc user=$USER` lists.",
    ),
    r"Invalid qos": Reason(
        "by_you",
        "That QOS does not exist, or is not open to your account or partition.",
        "Give `--qos` one that `sacctmgr show assoc user=$USER format=account,qos` lists.",
    ),
    r"Invalid partition|No partition specified|not permitted to use this partition": Reason(
        "by_you", "It names no partition that you may use.", "Give `--partition` one from `sinfo`."
    ),
    r"generic resource|Invalid GRES|Trackable RESource": Reason(
        "by_you",
        "The cluster has no GPU or other resource by that name, or the flag is misspelt.",
        "`sinfo -o '%P %G'` lists what there is.",
    ),
    r"Invalid feature": Reason(
        "by_you", "No node has the feature in its `--constraint`.", "`sinfo -o '%P %f'` lists them."
    ),
    r"time limit": Reason(
        "by_you", "Its `--time` is missing, or over a limit.", "`sinfo` gives each partition's."
    ),
    r"More processors|Node count|Task count": Reason(
        "by_you",
        "It asks for more CPUs or nodes than its partition has or allows.",
        "Ask for fewer. `scontrol show partition` gives the limits.",
    ),
    r"dependency": Reason(
        "by_you",
        "Its `--dependency` is misspelt, or names a job that Slurm no longer knows.",
        "Leave out the jobs that ended long ago.",
    ),
    r"job array": Reason(
        "by_you",
        "Its `--array` is misspelt, or has a number that is too large.",
        "Keep every number below MaxArraySize, which `scontrol show config` gives.",
    ),
    r"reservation": Reason(
        "by_you", "That reservation is not open to you now.", "See `scontrol show reservation`."
    ),
    r"license": Reason("by_you", "There is no such licence.", "See `scontrol show licenses`."),
    r"Invalid --|(unrecognized|invalid) option": Reason(
        "by_you", "That flag, or its value, is misspelt.", "`man sbatch` gives the forms."
    ),
    r"Unable to open file": Reason("by_you", "Its script is not there.", "Check the path."),
    r"mutually exclusive": Reason("by_you", "It has two flags for one thing.", "Keep only one."),
    r"does not look like a batch script|DOS line breaks|script is empty": Reason(
        "by_you",
        "Its script must start with `#!/bin/bash`, and have Unix's line ends.",
        "`dos2unix` mends a file that was saved on Windows.",
    ),
    r"timed out|Unable to contact|temporarily un|Zero Bytes": Reason(
        "by_itself", "Slurm is too busy to answer, or is down.", _AGAIN
    ),
    r"I/O error writing": Reason("by_admin", "Slurm's own disk is full or broken.", _ASK),
    r"partition (configuration )?not available|node not available": Reason(
        "by_admin", "Its partition or its nodes are out of service.", "`sinfo` lists the others."
    ),
}
PBS_REFUSALS = {
    r"violates queue and/or server|exceeds queue resource limits|rejected by all possible": Reason(
        "by_you",
        "It asks for more, or less, than its queue allows.",
        "`qstat -Qf` gives each queue's limits.",
    ),
    r"would exceed|Maximum number of jobs": Reason(
        "by_itself",
        "With it, the jobs in the queue would go over a limit.",
        "Submit it again when some have ended. If it alone is over the limit, ask for less.",
    ),
    r"Array job exceeds": Reason("by_you", "Its array is too large.", "Split it into several."),
    r"Unknown queue|No default queue|Access to queue is denied|Unauthorized Request": Reason(
        "by_you", "It names no queue or project that you may use.", "`qstat -Q` lists the queues."
    ),
    r"Queue is not enabled": Reason("by_admin", "Its queue takes no jobs at present.", _ASK),
    r"select|Unknown resource|Illegal attribute|illegally formed|directive error": Reason(
        "by_you",
        "A part of its request is misspelt, unknown here, or in the wrong place.",
        "Put `ncpus` and `mem` inside the `select`, as in `-l select=1:ncpus=4:mem=8gb`.",
    ),
    r"Invalid Account": Reason("by_you", "That account is not yours.", "Give another with `-A`."),
    r"Dependency": Reason("by_you", "Its `depend` is misspelt, or names a job that has ended."),
    r"Bad UID|Bad GID|host not allowed": Reason(
        "by_admin", "You may not submit from this host, or as this user.", _ASK
    ),
    r"cannot connect to server": Reason("by_itself", "The server is down or busy.", _AGAIN),
}

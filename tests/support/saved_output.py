"""Saved output in the forms that the schedulers print, about made-up jobs."""

from pathlib import Path

QSTAT = """\
Job Id: 4711.head
    Job_Name = fold
    Job_Owner = ann@login1
    resources_used.cpupercent = 8077
    resources_used.cput = 79:00:00
    resources_used.mem = 2097152kb
    resources_used.ncpus = 20
    resources_used.walltime = 01:00:00
    job_state = F
    queue = short
    ctime = Tue Apr  7 15:01:47 2026
    exec_host = a-node-with-a-name-that-is-long-enough-for-qstat-to-fold-it-here
\t01/0*20
    exec_vnode = (n01[0]:ncpus=16:mem=4194304kb+n01[1]:ncpus=4:mem=0kb:scratch=
\t0kb)
    Resource_List.mem = 4gb
    Resource_List.ncpus = 20
    Resource_List.select = 1:ncpus=20:mem=4gb
    Resource_List.walltime = 01:30:00
    Variable_List = PBS_O_HOME=/home/ann,TOKEN=s3cret\\,\\",
\tLINES=one s3cret
    Account_Name = s3cret
    resources_used.cput = s3cret
three,
\tPBS_O_QUEUE=short
\t
    comment = Job run at Tue Apr 07 at 15:02 on (n01[0]:ncpus=16) and exceeded
\t resource ncpus (burst)
    run_count = 1
    Exit_status = -24

"""
TORQUE_QSTAT = """\
Job Id: 88.head
    Job_Name = relax
    Job_Owner = bob@login1
    resources_used.cput = 4090:56:03
    resources_used.energy_used = 0
    resources_used.mem = 13378420kb
    resources_used.walltime = 96:00:20
    job_state = C
    exec_host = a/0-23+b/0-11,12-23
    Resource_List.nodes = 2:ppn=24
    Resource_List.walltime = 96:00:00
    exit_status = -11
    submit_args = run.sh
"""
QSTAT_JSON = """\
{
    "timestamp":1775577707,
    "pbs_version":"19.1.3",
    "Jobs":{
        "4711.head":{
            "Job_Name":"fold",
            "Job_Owner":"ann@login1",
            "resources_used":{
                "cpupercent":8077,
                "cput":"79:00:00",
                "mem":"2097152kb",
                "walltime":"01:00:00"
            },
            "job_state":"F",
            "queue":"short",
            "exec_host":"n01/0*20",
            "Resource_List":{
                "mem":"4gb",
                "ncpus":20,
                "select":"1:ncpus=20:mem=4gb",
                "site_code":005,
                "walltime":"01:30:00"
            },
            "Variable_List":{
                "TOKEN":"s3cret\\'\\,"a" },",
                "ZEROS":007
            },
            "Submit_arguments":"-N "fold" -v A=\\'b\\'",
            "Exit_status":-24
        }
    }
}
"""
_KEYS = (
    'user=ann group=bio account="my lab" jobname=fold queue=short start={start} '
    "exec_host=n01/0*20 exec_vnode=(n01:ncpus=20) Resource_List.mem=4gb Resource_List.ncpus=20 "
    "Resource_List.select=1:ncpus=20:mem=4gb Resource_List.walltime=01:30:00"
)
_USED = (
    "resources_used.cpupercent=8077 resources_used.cput=79:00:00 resources_used.mem=2097152kb "
    "resources_used.walltime=01:00:00"
)
END_RECORD = f"{_KEYS.format(start=1775574120)} end=1775577720 Exit_status=-24 {_USED} run_count=1"
ACCOUNTING = f"""\
04/07/2026 15:01:47;Q;4711.head;queue=short
04/07/2026 15:01:50;L;license;floating license hour:0 day:0 month:0 max:0
04/07/2026 15:02:00;S;4711.head;{_KEYS.format(start=1775574120)}
04/07/2026 16:02:00;E;4711.head;{END_RECORD}
"""
REQUEUED = (
    f"04/07/2026 14:02:00;R;4711.head;{_KEYS.format(start=1775570000)} end=1775570600 "
    "Exit_status=-11 resources_used.cput=01:00:00 resources_used.walltime=00:10:00 run_count=1\n"
)
MOM_LOG = """\
04/07/2026 15:02:00;0008;pbs_mom;Job;4711.head;Started, pid = 834
04/07/2026 16:01:59.123456;0008;pbs_mom;Job;4711.head;ncpus 80.8 exceeded limit 20 (burst)
04/07/2026 16:02:00;0100;pbs_mom;Job;4711.head;Obit sent
"""
TRACEJOB = (
    "\nJob: 4711.head\n\n"
    "04/07/2026 15:01:47  S    enqueuing into short, state 1 hop 1\n"
    "04/07/2026 16:01:59  M    ncpus 80.8 exceeded limit 20\n"
    "                          (burst)\n"
    "04/07/2026 16:02:00  A    " + END_RECORD.replace(" ", "\n" + " " * 26) + "\n"
)
KILL_LINE = "=>> PBS: job killed: ncpus 80.8 exceeded limit 20 (burst)\n"
SACCT = """\
JobID|JobName|State|ExitCode|Elapsed|Timelimit|TotalCPU|AllocCPUS|NNodes|ReqMem|MaxRSS
31|a|b|COMPLETED|0:0|02:00:00|2-00:00:00|01:59:00|16|1|4000Mc|
31.batch|batch|COMPLETED|0:0|02:00:00||01:59:00|16|1||1.50G
31.extern|extern|COMPLETED|0:0|02:00:00||00:00.001|16|1||0
32_4|big|OUT_OF_MEMORY|0:125|00:05:00|01:00:00|04:30.500|1|1|2G|
32_4.batch|batch|OUT_OF_MEMORY|0:125|00:05:00||04:30.500|1|1||432K
33|crash|FAILED|0:11|00:00:09|UNLIMITED|00:08.100|1|1|1Gn|
34|gone|CANCELLED by 1000|0:0|00:00:00|Partition_Limit|00:00:00|0|1|1G|
"""


def fixed_width(parsable, width=12):
    """As sacct prints without -P: cut to the width, with a + where something is lost."""
    header, *rows = (line.split("|") for line in parsable.replace("a|b", "a-b").splitlines())
    lines = (
        "".join(f"{c if len(c) <= width else c[: width - 1] + '+':>{width}} " for c in cells)
        for cells in [header, ["-" * width] * len(header), *rows]
    )
    return "\n".join(lines) + "\n"


FORMATS = {
    "qstat": QSTAT,
    "torque": TORQUE_QSTAT,
    "json": QSTAT_JSON,
    "accounting": REQUEUED + ACCOUNTING,
    "mom": MOM_LOG,
    "tracejob": TRACEJOB,
    "kill line": KILL_LINE,
    "sacct": SACCT,
    "sacct -p": SACCT.replace("\n", "|\n"),
    "fixed": fixed_width(SACCT),
}
# Those under real/ are what Slurm 22.05 printed in the guest suite `queue`.
_PASTES = Path(__file__).with_name("pastes")
PASTES = {
    str(path.relative_to(_PASTES).with_suffix("")): path.read_text()
    for path in sorted(_PASTES.glob("**/*.txt"))
}


def said(job):
    """All the words of an answer in JSON, with each finding's code."""
    return " ".join([job["headline"], *(f"{f['code']}: {f['text']}" for f in job["findings"])])

"""Why a job waits or was refused: every reason, the exact figures, and the scheduler's commands."""

import json
import os
import re
from pathlib import Path

import pytest

from cputally.cli.main import main
from cputally.policy.waiting.explain import reason_for
from cputally.sources import scheduler
from tests.support.saved_output import PASTES, QSTAT, said

CODES = Path(__file__).with_name("slurm_reasons.txt").read_text().partition("\n")[2].split()
BY_YOU = """JobHeldUser DependencyNeverSatisfied BadConstraints Constraints InvalidAccount
InvalidQOS AccountNotAllowed QOSNotAllowed PartitionTimeLimit PartitionConfig MaxMemPerLimit
ReservationDeleted ReservationInvalid DeadLine"""
BY_ADMIN = "JobHeldAdmin JobHoldMaxRequeue PartitionDown PartitionInactive BurstBufferOperation"
EITHER = """PartitionNodeLimit ReqNodeNotAvail AccountingPolicy AssociationResourceLimit
AssociationTimeLimit QOSResourceLimit QOSTimeLimit"""
NOUNS = {"cpu": "CPU", "mem": "memory", "gres": "GPU", "billing": "billing", "license": "licence"}
NOUNS |= {"energy": "energy", "bb": "burst buffer", "node": "node", "wall": "time", "job": "jobs"}


def family_of(code):
    if re.search("PerJob|PerNode|^QOSMin", code) or code in BY_YOU.split():
        return "by_you"
    if re.search(r"Grp(Wall|.*(?<!Run)Minutes)", code) or code in BY_ADMIN.split():
        return "by_admin"
    return None if code in EITHER.split() else "by_itself"


def test_each_of_slurms_reasons_gets_the_advice_of_its_family():
    assert (len(CODES), len(set(CODES))) == (218, 216)
    for code in CODES:
        reason = reason_for("slurm", code)
        assert reason and reason.clears == family_of(code), code
        assert reason.cure or reason.clears == "by_itself", code
        if found := re.match(f"(?i)(?:Assoc|QOS)?(?:Grp|Max|Min)({'|'.join(NOUNS)})", code):
            assert NOUNS[found[1].lower()] in reason.meaning, code


LIMITS = [
    f"{where} {what}"
    for where in ("Queue workq", "Server")
    for who in ("user", "group", "project")
    for what in (f"per-{who} limit reached on resource mem", f"job limit reached for {who} x")
] + [
    text
    for who in ("User", "Group", "Project")
    for text in (
        f"{who} has reached server running limit.",
        f"{who} has reached queue workq running job limit.",
        f"would exceed {who.lower()} x's limit on resource ncpus in complex",
        f"would exceed {who.lower()} x's limit on resource ncpus in queue workq",
    )
]
COMMENTS = {
    "by_itself": "\n".join(LIMITS)
    + """
Queue workq job limit has been reached.
Server job limit has been reached.
would exceed overall limit on resource mem in queue workq
would exceed overall limit on resource mem in complex
Job not in queued state
Dedicated time conflict
Job would cross dedicated time boundary
Not enough of the right type of nodes are available
Job would interfere with a top job
Job would interfere with a confirmed reservation
Job will run in primetime only
Job will run in nonprimetime only
Job will cross into primetime
No available resources on nodes
Can't preempt enough work to run job
Node is in an ineligible state: job-busy
Node is of an ineligible type: Time-Shared
Job is requesting an exclusive node and node is in use
Node has reached job run limit
Node has reached user run limit
Node has reached group run limit
Node can't satisfy a multi-node job
Max number of small cpusets has been reached
Insufficient amount of resource: mem (R: 8gb A: 2gb T: 64gb)
Insufficient amount of queue resource: ncpus (R: 8 A: 2 T: 64)
Insufficient amount of server resource: matlab (R: 1 A: 0 T: 4)
Job would conflict with reservation or top job
Node ineligible because job requested pack placement and won't fit on node
Node not eligible for advance reservation
Job would break strict sorted order
Provisioning for job would interfere with backfill job
Provision conflict with existing job/reservation
Placement set switch=a has too few free resources
Not enough free nodes available
Job is under job_sort_formula threshold value
Number of concurrent running subjobs limit reached
Too few free resources""",
    "by_admin": """Queue not started.
Queue not an execution queue.
Job has zero shares for fairshare
Cannot provision, provisioning disabled on server
Cannot provision, provisioning disabled on vnode
Cannot provision, requested AOE a not available on vnode
Cannot provision, requested EOE a not available on vnode
Cannot provision, host has multiple vnodes
Job would exceed mission CPU share
Job exceeds total mission share
job held, too many failed attempts to run
job held, provisioning failed to start
Job held by 'check' hook on Monday""",
    "by_you": """Specified node does not exist: n9
can't fit in the largest placement set, and can't span psets
Not enough total nodes available""",
    None: """Internal Scheduling Error
PBS Error: no such project
Invalid Job/Resv select
Node is in an ineligible state: offline
Node has no PBS license""",
}


@pytest.mark.parametrize("clears", COMMENTS)
def test_each_of_openpbss_comments_gets_the_advice_of_its_family(clears):
    for comment in COMMENTS[clears].splitlines():
        reason = reason_for("pbs", f"Not Running: {comment}")
        assert reason and reason.clears == clears, comment
        assert reason_for("pbs", f"Can Never Run: {comment}").clears in ("by_you", "by_admin")


def test_squeue_in_its_usual_and_long_forms(explain):
    usual = PASTES["squeue-pending"]
    long = usual.replace(" ST ", " STATE ").replace(" PD ", " PENDING ").replace(" R ", " RUNNING ")
    long = re.sub(r"(:\d\d) ", r"\1 UNLIMITED ", long).replace("TIME ", "TIME TIME_LIMI ")
    for text in usual, f"Mon Nov 09 10:15:02 2026\n{long}", usual.partition("\n")[2]:
        assert [job["wait"] or job["state"] for job in explain(text)] == [
            {"reason": "QOSMaxCpuPerUserLimit", "clears": "by_itself"},
            {"reason": "Priority", "clears": "by_itself"},
            {"reason": "ReqNodeNotAvail, Reserved for maintenance", "clears": "by_itself"},
            {"reason": "DependencyNeverSatisfied", "clears": "by_you"},
            "running",
        ]


def test_scontrol_on_many_lines_or_one(explain):
    waiting, late = jobs = explain("scontrol-job")
    assert (waiting["state"], waiting["wait"]["reason"]) == ("queued", "QOSMaxCpuPerUserLimit")
    assert (late["outcome"], late["request_lines"]) == ("timeout", ["#SBATCH --time=4:00:00"])
    assert explain(PASTES["scontrol-job"].replace("\n   ", " ")) == jobs


def test_a_jobs_name_is_only_its_name(explain):
    name = "a JobState=FAILED Reason=None"
    (job, _) = explain(PASTES["scontrol-job"].replace("JobName=sweep", f"JobName={name}"))
    assert (job["name"], job["wait"]["reason"]) == (name, "QOSMaxCpuPerUserLimit")


def waiting_for(reason):
    return PASTES["scontrol-job"].partition("\n\n")[0].replace("QOSMaxCpuPerUserLimit", reason)


ASSOCIATIONS = """\
ClusterName=c Account=science UserName= Partition= Priority=0 ID=2
    ParentAccount=root(1)
    GrpTRES=cpu=512(490),mem=N(0)
ClusterName=c Account=physics UserName= Partition= Priority=0 ID=3
    ParentAccount=science(2)
    GrpTRES=cpu=256(10),mem=N(0)
"""
MAINTENANCE = (
    "ReservationName=upkeep StartTime=2026-11-09T20:00:00 EndTime=2026-11-10T08:00:00\n"
    "   Nodes=cn[001-004] Flags=MAINT,SPEC_NODES\n"
)
NODE = "NodeName=n1 CPUAlloc=0 CPUTot=16 RealMemory=99000 AllocMem=0 State=IDLE Partitions=batch"


@pytest.mark.parametrize(
    ("reason", "around", "clears", "words"),
    [
        (
            "AssocGrpCpuLimit",
            ASSOCIATIONS,
            "by_itself",
            "science may use 512 CPUs, has in use 490 CPUs, and this job asks for 32 CPUs",
        ),
        ("QOSMaxCpuPerUserLimit", "Name|MaxTRESPU\nnormal|cpu=16\n", "by_you", "alone is over"),
        (
            "QOSMaxMemoryPerJob",
            "      Name       MaxTRES\n---------- -------------\n    normal       mem=32G\n",
            "by_you",
            "allows 32.0 GiB, and this job asks for 64.0 GiB",
        ),
        (
            "ReqNodeNotAvail,_Reserved_for_maintenance",
            MAINTENANCE,
            "by_itself",
            "from 20:00 on Monday 2026-11-09 to 08:00 on Tuesday 2026-11-10. what_to_do: This "
            "clears by itself. It starts after that. With 9 hours it could start now",
        ),
        ("Resources", PASTES["sinfo"], "by_admin", '"Kill task failed"'),
        ("PartitionConfig", NODE, "by_you", "ncpus, by 16: it needs 32, and n1 has 16 in all"),
        ("SomethingNew", NODE, None, 'says "SomethingNew". cputally does not know'),
    ],
)
def test_the_cluster_around_it_makes_the_answer_exact(explain, reason, around, clears, words):
    for texts in [waiting_for(reason), around], [f"{around}\n{waiting_for(reason)}"]:
        (job,) = explain(*texts)
        assert job["wait"]["clears"] == clears and words in said(job)


@pytest.mark.parametrize(
    ("name", "clears", "words"),
    [
        ("AssocGrpCpu", "by_itself", "capped may use 3 CPUs, has in use 2 CPUs, and this job asks"),
        ("BeginTime", "by_itself", "StartTime=now"),
        ("Dependency", "by_itself", "It depends on singleton"),
        ("DependencyNeverSatisfied", "by_you", "will never start"),
        ("JobArrayTaskLimit", "by_itself", "so many tasks at once"),
        ("JobHeldAdmin", "by_admin", "An administrator held it"),
        ("JobHeldUser", "by_you", "`scontrol release 1`"),
        ("Licenses", "by_itself", "licences are all in use"),
        ("Nodes_required", "by_admin", 'for "fan"'),
        ("PartitionDown", "by_admin", "partition is closed"),
        ("PartitionTimeLimit", "by_you", "short allows 5 minutes, and it asks for 1 hour"),
        ("Priority", "by_itself", "ahead of it"),
        ("QOSMaxCpuPerJob", "by_you", "narrow allows 2 CPUs"),
        ("QOSMaxJobsPerUser", "by_itself", "each user may use 1 job, has in use 1 job"),
        ("QOSMaxWall", "by_you", "TimeLimit=10`"),
        ("ReqNodeNotAvail_Reserved", "by_itself", "With 1 hour 55 minutes it could start now"),
        ("Resources", "by_itself", "it needs 3, and guest has 1 free"),
    ],
)
def test_what_real_slurm_printed(explain, name, clears, words):
    job = explain(f"real/{name}")[0]
    assert job["wait"]["clears"] == clears and words in said(job)


def test_what_real_slurm_printed_of_jobs_that_were_requeued_or_killed(explain):
    (again,), (killed,) = explain("real/requeued"), explain("real/out_of_memory")
    assert [run["outcome"] for run in again["runs"]] == ["requeued", "cancelled"]
    assert killed["request_lines"] == ["#SBATCH --mem-per-cpu=128M"]


def test_only_the_scheduler_estimates_a_start(explain):
    text = waiting_for("Priority")
    assert "expected_start" not in said(explain(text)[0])
    (job,) = explain(text.replace("StartTime=Unknown", "StartTime=2026-11-10T09:30:00"))
    assert "start at 09:30 on Tuesday" in said(job) and job["start"] is None


def test_pbs(explain):
    (never,) = explain("pbs-waiting")
    assert never["wait"]["clears"] == "by_you" and "96 of `ncpus`, and the most" in said(never)
    text = PASTES["pbs-waiting"].replace("Can Never Run", "Not Running").replace("T: 64", "T: 128")
    nodes = "n1\n     Mom = n1\n     state = free\n     resources_available.ncpus = 128\n"
    nodes += "     resources_available.mem = 99gb\n     resources_assigned.ncpus = 64\n"
    (later,) = explain(text, nodes)
    assert later["wait"]["clears"] == "by_itself" and "64 are free, of 128" in said(later)
    assert "fit: By the list of nodes, its request must wait" in said(later)
    (held,) = explain(text.replace("state = Q", "state = H").replace("Types = n", "Types = u"))
    assert "`qrls 60412.head`" in said(held)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It shows (ReqNodeNotAvail, UnavailableNodes:n[1-2]). Why?", "out of service"),
        ("  7_3 batch a.sh  PENDING  0:00  1 (launch failed requeued held)", "release 7_3`"),
        (
            "Job ID Username Queue Jobname S Time\n7.a ann workq x Q --\n"
            "   Not Running: Queue not started.",
            "starts no jobs",
        ),
        (
            "sbatch: error: QOSMaxSubmitJobPerUserLimit\nsbatch: error: Batch job submission "
            "failed: Job violates accounting/QOS policy (job submit limit)",
            "limit on jobs in the queue",
        ),
        (
            "sbatch: error: Memory specification can not be satisfied\nsbatch: error: Batch job "
            "submission failed: Requested node configuration is not available",
            "that much memory",
        ),
        ("srun: error: Unable to allocate resources: Invalid qos specification", "That QOS"),
        ("sbatch: error: Batch job submission failed: Ask Ada", '"Ask Ada". cputally does not'),
        ("qsub: Job violates queue and/or server resource limits", "than its queue allows"),
    ],
)
def test_a_fragment_or_a_refusal(explain, text, words):
    (job,) = explain(text)
    assert words in said(job)


def test_fit_names_why_nodes_are_out_of_service(tmp_path, capsys):
    plain = PASTES["sinfo"]
    with_cpus = plain.replace("NODES  STATE", "NODES CPUS STATE").replace("4  drain", "4 16 drain")
    for text in plain, with_cpus:
        (tmp_path / "sinfo").write_text(text)
        assert main(["node", "--fit", "sbatch -c 4", "--from", str(tmp_path / "sinfo")]) == 0
        printed = " ".join(capsys.readouterr().out.split())
        assert '"Low RealMemory"' in printed and '"Kill task failed"' in printed


@pytest.fixture
def job_with(tmp_path, monkeypatch, capsys):
    """Runs `cputally job` with no records, and with only these commands on the PATH."""

    def run(jobid, status=0, **scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        assert main(["job", "--state-dir", str(tmp_path), "--format=json", "--", jobid]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


def test_job_asks_slurm(job_with):
    job, limits = waiting_for("AssocGrpCpuLimit"), ASSOCIATIONS
    answer = job_with(
        "920114", scontrol=f"case $2 in job) echo '{job}';; a*) echo '{limits}';; esac"
    )
    assert answer["state"] == "queued" and "has in use 490 CPUs" in said(answer)


def test_job_asks_pbs_for_a_job_that_has_ended(job_with):
    (line,) = job_with("4711", qstat=f"[ $1 = -x ] || exit 35; cat <<'END'\n{QSTAT}END")[
        "request_lines"
    ]
    assert line == "#PBS -l select=1:ncpus=81:mem=4gb"


def test_a_scheduler_that_hangs_is_given_up_on_and_gets_only_ids(job_with, monkeypatch):
    monkeypatch.setattr(scheduler, "TIME_LIMIT", 0.3)
    assert "scontrol did not answer in 0.3 seconds" in job_with("7", 1, scontrol="exec sleep 99")
    assert "scontrol" not in job_with("--help", 1)

"""Advice from history: `advise`, its back-test, and the same rule in `job` and `explain`."""

import json
import time

import pytest

from cputally.cli.main import main
from cputally.model.attempt import Attempt
from cputally.model.resources.page_cache import memory_needed
from cputally.policy.advice.kinds import kind_of
from cputally.util.units import format_hms
from tests.support.records import record, write_ledger

MIB, GIB, HOUR = 1 << 20, 1 << 30, 3600
FIRST = int(time.time()) - 30 * 24 * HOUR
HEADER = "JobID|User|JobName|State|Submit|End|Elapsed|Timelimit|TotalCPU|AllocTRES|MaxRSS|Comment"


def job(gib=2, hours=1, name="align_{}", state="COMPLETED", mem=64, cpus=1, busy=1, **more):
    return locals() | {"user": "ann", "comment": "", "limit": 24} | more


def sacct(jobs, apart=24 * HOUR):
    rows = [HEADER]
    for number, each in enumerate(jobs, 1):
        took, submit = each["hours"] * HOUR, FIRST + number * apart
        ran = f"{each['state']}|{submit}|{submit + took:.0f}|{format_hms(took)}"
        used = f"{format_hms(took * each['busy'])}|cpu={each['cpus']},mem={each['mem']}G,node=1"
        name, limit = each["name"].format(number), format_hms(each["limit"] * HOUR)
        rows.append(f"{number}|{each['user']}|{name}|{ran}|{limit}|{used}||{each['comment']}")
        rows.append(f"{number}.batch||batch|{ran}||{used}|{each['gib']}G|")
    return "\n".join(rows) + "\n"


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, text, *flags, form="json", status=0):
        files = [str(tmp_path / "saved.txt")] if text else []
        (tmp_path / "saved.txt").write_text(text or "")
        assert main([command, *files, *map(str, flags), "--format", form]) == status
        said = capsys.readouterr()
        return json.loads(said.out) if form == "json" and not status else said.out + said.err

    return run


def codes(answer):
    return [finding["code"] for finding in answer["findings"]]


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["align_1", "align_SRR123_L002", "align_9f3ab07c"], "align_*"),
        (["run7", "run12"], "run*"),
        (["SRR1_qc", "ERR77_qc"], "*_qc"),
        (["bowtie2_chr1", "bowtie2_chr22"], "bowtie*_chr*"),
        (["MD1", "MD20"], "MD*"),
        (["nf-RNASEQ_BOWTIE2_(liver_(a))", "nf-RNASEQ_BOWTIE2_(7)"], "RNASEQ_BOWTIE2"),
        (["snakejob.sort2.17.sh", "smk-sort2-sample=a"], "sort2"),
        (["wrap", "STDIN", "", "0b1f2c3d-1111-4222-8333-abcdefabcdef"], None),
    ],
)
def test_like_names(names, kind):
    assert {(found := kind_of(Attempt("1", name=name))) and found.name for name in names} == {kind}


def test_an_array_needs_no_name():
    assert (
        kind_of(Attempt("16_1", name="wrap"))
        == kind_of(Attempt("16_2"))
        != kind_of(Attempt("17_1"))
    )


def test_the_margin_shrinks_as_evidence_grows(run):
    lines = [run("advise", sacct([job(10)] * n))[0]["request_lines"] for n in (1, 5, 500)]
    assert lines == [
        ["#SBATCH --mem=31G --time=6:00:00"],
        ["#SBATCH --mem=16G --time=2:30:00"],
        ["#SBATCH --mem=12G --time=1:30:00"],
    ]


def test_each_user_and_kind_is_apart_and_has_its_range_and_saving(run):
    text = sacct([job(1), job(2), job(9, name="sort"), job(20, user="bo")])
    kinds = {(each["user"], each["name"]): each for each in run("advise", text)}
    assert {key: each["jobs"] for key, each in kinds.items()} == {
        ("ann", "align_*"): 2,
        ("ann", "sort"): 1,
        ("bo", "align_*"): 1,
    }
    align = kinds["ann", "align_*"]
    assert (align["least_memory_bytes"], align["most_memory_bytes"]) == (GIB, 2 * GIB)
    assert align["saved_memory_gib_seconds"] == (64 - 5) * 2 * HOUR
    assert "needed 1.0 GiB to 2.0 GiB, asks for 64.0 GiB" in run("advise", text, form="table")
    for name in "align", "align_77", "al*":
        assert run("advise", text, "--name", name, "--user", "ann") == [align]
    assert "no such finished job" in run("advise", text, "--user=cy", form="table", status=1)


def test_a_kill_counts_as_needed_more_and_a_failure_never_lowers(run):
    def suggested(*jobs):
        return run("advise", sacct(jobs))[0]["suggestion"]

    usual = [job()] * 3
    assert suggested(*usual, *[job(0.1, 0.1, state="FAILED")] * 50) == suggested(*usual)
    assert suggested(*usual, job(9, state="FAILED"))["mem_bytes"] > 9 * GIB
    assert suggested(job(1, mem=8, state="OUT_OF_MEMORY"), *usual)["mem_bytes"] == 16 * GIB
    assert suggested(job(hours=24, state="TIMEOUT"), *usual)["walltime"] >= 48 * HOUR
    assert not any(suggested(job(state="FAILED"), job(state="CANCELLED")).values())


@pytest.mark.parametrize(
    ("sizes", "code"),
    [([1, 20, 0.5, 2, 12, 1], "memory_varies"), (range(4, 13), "memory_grows")],
)
def test_a_kind_that_varies_or_grows_gets_no_less_and_is_told_why(run, sizes, code):
    (kind,) = run("advise", sacct([job(size) for size in sizes]))
    assert kind["suggestion"]["mem_bytes"] is None and code in codes(kind)
    assert kind["suggestion"]["walltime"], "its time is steady"


def test_it_suggests_with_no_request_to_compare_with(run):
    text = "JobID|JobName|State|Elapsed|MaxRSS\n1|a|COMPLETED|01:00:00|\n1.batch|batch||01:00:00|2G"
    assert run("advise", text)[0]["request_lines"] == ["#SBATCH --mem=7G --time=6:00:00"]


def test_cpus_are_enough_for_the_busiest_job(run):
    (kind,) = run("advise", sacct([job(cpus=32, busy=4), job(cpus=32), job(cpus=32)]))
    assert kind["suggestion"]["ncpus"] == 5


def test_workflows_get_their_config_in_which_a_name_stays_text(run):
    rule = {"name": "0b1f2c3d-1111-4222-8333-abcdefabcdef", "comment": "rule_bwa_mem_wildcards_a"}
    text = sacct([job(name="nf-QC_FAST'QC_(s{})"), job(**rule)])
    said = run("advise", text, form="table")
    assert "process {\n    withName: 'QC.FAST.QC' {\n        memory = 7168.MB\n" in said
    assert "set-resources:\n  bwa_mem:\n    mem_mb: 7168\n    runtime: 360" in said


def test_the_backtest_learns_only_from_jobs_that_had_ended(run):
    jobs = [job(1), job(1), job(1), job(30)]
    memory, times = run("advise", sacct(jobs), "--backtest")
    assert (memory["jobs"], memory["advised"], memory["killed"]) == (4, 3, 1)
    assert memory["freed_gib_seconds"] == (3 * 64 - 3.5 - 2.5 - 2.25) * HOUR
    assert (times["advised"], times["killed"]) == (3, 0)
    assert run("advise", sacct(jobs, apart=1), "--backtest")[0]["advised"] == 0


def test_explain_uses_the_same_history(run):
    text = sacct([job(1), job(5), job(2)])
    (kind,) = run("advise", text)
    (one,) = run("explain", text, "--job", "1")
    assert one["suggestion"] == kind["suggestion"] and "history" in codes(one)
    (alone,) = run("explain", sacct([job(1)]))
    assert alone["suggestion"]["mem_bytes"] == 3.5 * GIB and "one_run" in codes(alone)


def test_one_run_is_told_of_its_waste_even_where_no_smaller_request_is_safe(run):
    (one,) = run("explain", sacct([job(25, hours=10)]))
    assert codes(one)[:2] == ["too_much_memory", "too_much_time"] and not one["request_lines"]


def measured(number, **fields):
    usual = {"user": "ann", "name": f"align_{number}", "outcome": "completed", "ncpus": 1}
    usual |= {"start": FIRST + number, "end": FIRST + number + HOUR, "walltime": HOUR, "cput": HOUR}
    return record(number, **usual | {"mem_request_bytes": 64 * GIB} | fields)


def test_a_ledger_and_its_agent_give_the_same_history(run, agents, sandbox):
    agent = agents(sandbox.root.path, "")
    agent.state_dir.mkdir(parents=True, exist_ok=True)
    runs = [measured(n, memory_needed_bytes=n * GIB, memory_peak_bytes=64 * GIB) for n in (3, 1, 2)]
    write_ledger(agent.state_dir, runs)
    for source in ("--state-dir", agent.state_dir), ("--agent", agent.start().url):
        (kind,) = run("advise", None, *source)
        one = run("job", None, 1, *source)
        assert one["suggestion"]["mem_bytes"] == kind["suggestion"]["mem_bytes"] == 6 * GIB
        assert "cache_may_hide_a_peak" in codes(one)
    flags = "--outcome=completed", "--summary", "--format=json", f"--at=@{runs[1].end}"
    assert json.loads(agent.cli("finish", 1, *flags).stdout)["suggestion"] == one["suggestion"]


def test_a_job_that_ran_out_on_one_of_its_hosts(run, tmp_path):
    def on(host, peak, **more):
        fields = {"mem_request_bytes": 8 * GIB, "memory_peak_bytes": peak, "host_count": 4}
        return measured(1, key=host, host=host, **fields | {"outcome": "failed"} | more)

    others = [on(host, 100 * MIB) for host in ("n1", "n2", "n4")]
    write_ledger(tmp_path, [*others, on("n3", 8 * GIB, oom_kills=1, outcome="out_of_memory")])
    answer = run("job", None, 1, "--state-dir", tmp_path)
    assert "more memory than it was given on n3" in answer["findings"][0]["text"]
    assert answer["request_lines"] == ["#SBATCH --mem=16G"]


FULL = {"memory_peak_bytes": 1000 * MIB, "memory_resident_peak_bytes": 50 * MIB}
FULL |= {"cache_inactive_peak": 960 * MIB, "cache_refaults": 0, "memory_stalled": 9}


@pytest.mark.parametrize(
    ("figures", "mib"),
    [
        ({}, 50),
        ({"cache_mapped_peak": 700 * MIB}, 750),
        ({"cache_mapped_peak": 100 * MIB, "cache_active_peak": 300 * MIB}, 350),
        ({"cache_inactive_peak": 10 * MIB}, 990),  # a spike that no sample saw
        ({"cache_refaults": 10**6}, 1000),
        ({"cache_refaults": 10**6, "memory_stalled": 0.1}, 50),
    ],
)
def test_the_memory_that_a_run_needed(figures, mib):
    assert memory_needed(FULL | figures, walltime=100) == mib * MIB


def test_the_request_is_the_lower_of_a_cgroups_limits(run, tmp_path):
    """As under Slurm's AllowedRAMSpace=150."""
    limits = {"memory_high_bytes": 8 * GIB, "memory_limit_bytes": 12 * GIB}
    killed = {"memory_peak_bytes": 12 * GIB, "oom_kills": 1, "outcome": "out_of_memory"}
    write_ledger(tmp_path, [measured(1, mem_request_bytes=None, **limits, **killed)])
    assert "its limit was 8.0 GiB" in run("job", None, 1, "--state-dir", tmp_path)["headline"]

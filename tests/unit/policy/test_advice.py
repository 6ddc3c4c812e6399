import pytest
from hypothesis import given
from hypothesis import strategies as st

from cputally.config.schema import Advice
from cputally.model.attempt import Attempt, Breach
from cputally.model.outcome import OUTCOMES
from cputally.model.run import Run
from cputally.model.steps import Program
from cputally.output.job import summary_of_run
from cputally.policy.advice.answer import answer
from tests.support.records import record

MIB, GIB, HOUR = 1 << 20, 1 << 30, 3600


def advise(limits=None, **facts):
    """A completed hour on 16 CPUs, all of them busy, unless `facts` say otherwise."""
    usual = {"jobid": "7", "scheduler": "slurm", "state": "finished", "outcome": "completed"}
    usual |= {"ncpus": 16, "task_count": 1, "walltime": HOUR, "cput": 16 * HOUR}
    return answer(Attempt(**usual | facts), limits or Advice())


def codes(given):
    return [finding.code for finding in given.findings]


SERIAL = {"cput": HOUR, "peak_cpus": 1.02}
LATE = {"cput": 10 * HOUR, "peak_cpus": 16, "waiting": 0.6 * HOUR}
THREE_HOSTS = {"host_count": 3, "ncpus": 48}


@pytest.mark.parametrize(
    ("facts", "found", "lines"),
    [
        ({}, [], []),
        (SERIAL, ["serial_program"], ["#SBATCH --cpus-per-task=1"]),
        # With memory by the CPU, fewer CPUs alone would take most of it away.
        (
            SERIAL | {"memory_limit": 16 * GIB},
            ["serial_program"],
            ["#SBATCH --cpus-per-task=1 --mem=16G"],
        ),
        (SERIAL | {"task_count": 16}, ["serial_program"], ["#SBATCH --cpus-per-task=1 --ntasks=1"]),
        # Without a peak, the work may have come in bursts, and would then take longer.
        (
            {"cput": HOUR, "walltime_limit": 1.5 * HOUR},
            ["serial_program"],
            ["#SBATCH --cpus-per-task=1 --time=2:15:00"],
        ),
        ({"cput": 4 * HOUR, "peak_cpus": 5.5}, ["idle_cpus"], ["#SBATCH --cpus-per-task=6"]),
        ({"cput": 2 * HOUR, "peak_cpus": 16}, ["uneven_cpus"], []),
        # PBS knows no peak, but its cpupercent is one that the job has reached.
        ({"cput": 2 * HOUR, "cpupercent": 1590}, ["uneven_cpus"], []),
        ({"cput": 2 * HOUR, "cpupercent": 590}, ["idle_cpus"], ["#SBATCH --cpus-per-task=6"]),
        ({"cput": 60, "peak_cpus": 0.1}, ["mostly_idle"], ["#SBATCH --cpus-per-task=1"]),
        (SERIAL | {"gpu_count": 1}, ["holds_gpus"], []),
        (SERIAL | {"ncpus": 2}, [], []),  # one core with its two threads
        (SERIAL | {"walltime": 30, "cput": 30}, [], []),
        (SERIAL | {"outcome": "cancelled"}, ["serial_program"], []),
        ({"cput": 30, "cput_is_lower_bound": True}, [], []),
        ({"cput": 32 * HOUR}, ["more_threads_than_cpus"], ["#SBATCH --cpus-per-task=32"]),
        ({"cput": 32 * HOUR, "threads": 32}, [], []),
        ({"cput": 32 * HOUR, "walltime": 0.01, "walltime_is_lower_bound": True}, [], []),
        ({"waiting": 0.9 * HOUR}, ["more_threads_than_cpus"], []),
        (SERIAL | {"waiting": 0.9 * HOUR}, ["waited_for_cpus"], []),
        # A slow start lowers the average of a job whose own threads fill its CPUs.
        (LATE | {"programs": (Program("a", threads=32),)}, ["more_threads_than_cpus"], []),
        (LATE | {"programs": (Program("a", threads=16),)}, ["waited_for_cpus"], []),
        (SERIAL | {"throttled": HOUR}, ["throttled"], []),
        (THREE_HOSTS, ["idle_host"], []),
        (
            THREE_HOSTS
            | {
                "cput": 32 * HOUR,
                "runs": [
                    record(1, host=host, ncpus=16, walltime=1, cput=used)
                    for host, used in {"a": 16, "b": 16, "c": 0}.items()
                ],
            },
            ["idle_host"],
            [],
        ),
        (
            {"memory_limit": 64 * GIB, "memory_peak": 2 * GIB},
            ["too_much_memory"],
            ["#SBATCH --mem=7G"],
        ),
        (
            {"memory_limit": 64 * GIB, "memory_seen": 2 * GIB},
            ["too_much_memory"],
            ["#SBATCH --mem=7G"],
        ),
        # The kernel saw a spike that the samples missed, or page cache filled the limit.
        ({"memory_limit": 64 * GIB, "memory_peak": 64 * GIB, "memory_resident_seen": GIB}, [], []),
        (
            {"memory_limit": 4 * GIB, "memory_resident_seen": 4000 * MIB},
            ["memory_near_limit"],
            ["#SBATCH --mem=8G"],
        ),
        (
            {
                "outcome": "out_of_memory",
                "memory_limit": 4 * GIB,
                "memory_resident_seen": 432 << 10,
            },
            ["out_of_memory"],
            ["#SBATCH --mem=8G"],
        ),
        (
            {"oom_kills": 1, "memory_limit": 4 * GIB, "memory_peak": GIB},
            ["out_of_memory"],
            [],
        ),
        ({"walltime_limit": 48 * HOUR}, ["too_much_time"], ["#SBATCH --time=12:00:00"]),
        ({"walltime_limit": 48 * HOUR, "run_count": 2}, [], []),
        ({"walltime_limit": 48 * HOUR, "outcome": "failed", "exit_status": 1}, ["failed"], []),
        ({"walltime_limit": 48 * HOUR, "outcome": None, "exit_status": 143}, [], []),
        ({"walltime_limit": 48 * HOUR, "state": "running", "outcome": None}, [], []),
        ({"walltime_limit": 1.05 * HOUR}, ["time_near_limit"], ["#SBATCH --time=2:15:00"]),
        (
            {"outcome": "timeout", "walltime_limit": 24 * HOUR},
            ["out_of_time"],
            ["#SBATCH --time=2-00:00:00"],
        ),
        (
            SERIAL | {"scheduler": "pbs", "select": "1:ncpus=16:mpiprocs=16:mem=8gb:arch=zen"},
            ["serial_program"],
            ["#PBS -l select=1:ncpus=1:mpiprocs=1:mem=8gb:arch=zen"],
        ),
        (
            {
                "scheduler": "pbs",
                "select": "2:ncpus=8:mem=1gb",
                "outcome": "out_of_memory",
                "memory_limit": 2 * GIB,
            },
            ["out_of_memory"],
            ["#PBS -l select=2:ncpus=8:mem=2gb"],
        ),
        (
            {
                "scheduler": "pbs",
                "select": "ncpus=15+ncpus=1",
                "outcome": "out_of_memory",
                "memory_limit": GIB,
            },
            ["out_of_memory"],
            ["# in all: 2.0 GiB of memory"],
        ),
        (
            SERIAL | {"scheduler": "torque", "select": "1:ppn=16:avx"},
            ["serial_program"],
            ["#PBS -l nodes=1:ppn=1:avx"],
        ),
        (SERIAL | {"scheduler": "run"}, ["serial_program"], ["cputally run --ncpus 1"]),
    ],
)
def test_findings_and_the_lines_to_paste(facts, found, lines):
    given = advise(**facts)
    assert (codes(given), given.request_lines) == (found, lines)


def test_thresholds_are_config():
    assert codes(advise(cput=12 * HOUR)) == []
    assert codes(advise(Advice(underuse=0.8), cput=12 * HOUR)) == ["idle_cpus"]
    assert codes(advise(Advice(min_walltime="2h"), **SERIAL)) == []


@pytest.mark.parametrize(
    ("facts", "line"),
    [
        (
            {"outcome": "failed", "exit_status": 3},
            "failed: its program reported an error (exit status 3).",
        ),
        (
            {"outcome": "failed", "exit_status": 139},
            "failed: its program crashed (SIGSEGV, exit status 139).",
        ),
        (
            {"outcome": "timeout", "walltime_limit": 5400},
            "ran out of time: its limit was 1 hour 30 minutes.",
        ),
        (
            {"outcome": "out_of_memory", "memory_limit": GIB},
            "ran out of memory: its limit was 1.0 GiB.",
        ),
        (
            {"outcome": "killed_by_policy"},
            "was killed for using more CPUs than the 16 that it asked for.",
        ),
        ({"outcome": None}, "has ended, but nothing here says how."),
    ],
)
def test_the_first_line(facts, line):
    assert advise(**facts).headline == f"Job 7 {line}"


def maybe(strategy):
    return st.none() | strategy


sizes, times = st.integers(1, 1 << 42), st.floats(0, 1e7)


@given(
    st.builds(
        Attempt,
        scheduler=st.sampled_from(["slurm", "pbs", "torque", "run", None]),
        state=st.just("finished"),
        outcome=maybe(st.sampled_from(OUTCOMES)),
        ncpus=maybe(st.integers(1, 512)),
        host_count=maybe(st.integers(1, 4)),
        task_count=maybe(st.integers(1, 64)),
        memory_limit=maybe(sizes),
        walltime_limit=maybe(times),
        cput=maybe(times),
        walltime=maybe(times),
        peak_cpus=maybe(st.floats(0, 512)),
        memory_peak=maybe(sizes),
        memory_seen=maybe(sizes),
        oom_kills=maybe(st.integers(0, 2)),
        breaches=st.lists(
            st.sampled_from([Breach("cpuburst", "kill"), Breach("cpuburst", "throttle")])
        ),
    )
)
def test_it_never_advises_less_of_what_the_job_ran_out_of(facts):
    suggestion = answer(facts, Advice()).suggestion
    if suggestion.mem_bytes and (facts.outcome == "out_of_memory" or facts.oom_kills):
        assert suggestion.mem_bytes >= facts.memory_limit
    if suggestion.walltime:
        assert suggestion.walltime >= (facts.walltime or 0)
        assert facts.outcome != "timeout" or suggestion.walltime > (facts.walltime_limit or 0)
    if suggestion.ncpus and facts.breaches:
        assert suggestion.ncpus > facts.ncpus


def summary(**fields):
    identity = {"key": "k", "jobid": "7", "run": 1, "scheduler": "slurm", "host": "n1"}
    job = Run(**identity | fields, state="finished")
    return " ".join(summary_of_run(job, [], Advice()).split())


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"ncpus": 20, "cpupercent": 8077.4, "scheduler": "pbs"},
            "cpupercent 8077 is 80.77 CPUs; the job asked for 20.",
        ),
        ({"exact": False}, "cput is a lower bound"),
        (
            {"memory_peak_bytes": 269 * MIB, "memory_resident_peak_bytes": 432 << 10},
            "peak 269.0 MiB with page cache, at least 432.0 KiB without",
        ),
        (
            {"memory_sampled_peak_bytes": MIB, "memory_resident_peak_bytes": MIB, "oom_kills": 1},
            "(sampled; Linux keeps the true peak only from 5.19; it ran out, so it went higher)",
        ),
        # A record from a release that had no outcomes.
        (
            {"oom_kills": 1, "memory_limit_bytes": GIB},
            "Job 7 ran out of memory: its limit was 1.0 GiB.",
        ),
    ],
)
def test_a_records_summary(fields, said):
    assert said in summary(**fields)


def on_gpus(held, used, busy, measured=1.0):
    figures = {"gpu_count": held, "gpus_used": used, "gpu_busy": held * HOUR * measured * busy}
    return figures | {"gpu_measured": held * HOUR * measured}


@pytest.mark.parametrize(
    ("facts", "found", "gpus"),
    [
        (on_gpus(2, 2, 0.9), [], None),
        (on_gpus(2, 0, 0), ["gpu_unused"], None),
        (on_gpus(4, 1, 0.25), ["gpus_unused"], 1),
        (on_gpus(4, 1, 0.25) | {"outcome": "cancelled"}, ["gpus_unused"], None),
        (on_gpus(1, 1, 0.05), ["gpu_underused"], None),
        (on_gpus(1, 1, 0.05) | {"gpu_shared": HOUR}, [], None),
        (on_gpus(4, 1, 0.25, measured=0.5), [], None),
        ({"gpu_count": 1, "gpu_memory_peak": GIB}, [], None),  # as under MIG
    ],
)
def test_gpus(facts, found, gpus):
    given = advise(**facts)
    assert (codes(given), given.suggestion.gpus) == (found, gpus)

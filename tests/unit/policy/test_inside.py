"""Findings that name a step, task or program. Each has a healthy twin that gets none."""

from dataclasses import replace

import pytest
from pytest import approx

from cputally.config.schema import Advice
from cputally.model.attempt import Attempt
from cputally.model.join import one_job
from cputally.model.run import Run, Violation
from cputally.model.steps import MAX_STEPS, MAX_TASKS, OTHER, Program, Step, Task, largest_programs
from cputally.output import inside
from cputally.output.job import answer_for, job_json, summary_of_run

HOUR = 3600
OF_THE_INSIDE = {"pinned_threads", "waited_for_io", "uneven_tasks", "serial_part", "uneven_hosts"}


def run(cput, *programs, host="n1", ncpus=16, **fields):
    given = {"jobid": "7", "run": 1, "scheduler": "slurm", "state": "finished", "exact": True}
    given |= {"start": 0, "end": HOUR, "walltime": HOUR, "reported_outcome": "completed"}
    given |= {"ncpus": ncpus, "ncpus_source": "registered", "peak_cpus": cput / HOUR}
    given["programs"] = largest_programs(programs, cput) if programs else ()
    return Run(key=host, host=host, cput=cput, **given | fields)


def step(number, cput, walltime, *tasks, **fields):
    tasks = tuple(Task(*each) for each in enumerate(tasks))
    return Step(str(number), str(number), cput, walltime, tasks=tasks, exact=True, **fields)


def findings(*runs):
    return dict(answer_for(one_job(runs), Advice()).findings)


PINNED = Program("omp", HOUR, threads=16, pinned_seconds=3500, pinned_threads=16, pinned_cpus=1)
SORT = Program("sort", 1800, serial_seconds=1800)
CASES = {
    "pinned_threads": (
        [run(HOUR, PINNED, waiting=HOUR)],
        [run(15 * HOUR, replace(PINNED, cput=15 * HOUR, pinned_seconds=5))],
        '16 busy threads of "omp" were tied to 1 CPU',
    ),
    "pinned_threads after a long wait": (
        [run(600, replace(PINNED, cput=600, pinned_seconds=590))],
        [run(600, replace(PINNED, cput=600, pinned_seconds=100))],
        "For 9 minutes 50 seconds",
    ),
    "waited_for_io": (
        [run(300, Program("tar", 300, syscall_bytes=5 << 30), ncpus=1, io_waiting=3000)],
        [run(15 * HOUR, Program("tar", HOUR, syscall_bytes=5 << 30), io_waiting=3000)],
        'For 83% of its time it waited for files. "tar" read and wrote the most: at least 5.0 GiB',
    ),
    "uneven_tasks": (
        [run(10440, ncpus=32, steps=[step(0, 10440, 3000, 3000, *[240] * 31)])],
        [run(93000, ncpus=32, steps=[step(0, 93000, 3000, 0, *[3000] * 31)])],
        "task 0 worked for 50 minutes, and the other 31 for 4 minutes",
    ),
    "serial_part": (
        [run(30600, steps=[step(0, 1800, 1800), step(1, 28800, 1800)], peak_cpus=16)],
        [run(16 * HOUR, steps=[step(number, HOUR, HOUR) for number in range(16)])],
        "For 30 minutes, only one of its 16 CPUs was at work, on step 0.",
    ),
    "serial_part of a program": (
        [run(30600, Program("bwa", 28800), SORT, peak_cpus=16)],
        [run(55000, Program("bwa", 54900), replace(SORT, cput=100, serial_seconds=100))],
        'was at work, on "sort"',
    ),
    "uneven_hosts": (
        [run(15 * HOUR, host_count=2), run(4 * HOUR, host="n2", host_count=2)],
        [run(15 * HOUR, host_count=2), run(13 * HOUR, host="n2", host_count=2)],
        "busy 94% of the time on n1, and 25% on n2",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_fault_is_named_and_its_healthy_twin_is_left_alone(case):
    faulty, healthy, words = CASES[case]
    found = findings(*faulty)
    assert words in found[case.split()[0]]
    assert len(found.keys() & OF_THE_INSIDE) == 1
    assert not findings(*healthy).keys() & OF_THE_INSIDE


def test_pinned_threads_are_not_taken_for_a_serial_program_that_needs_fewer_cpus():
    given = answer_for(one_job([run(HOUR, PINNED)]), Advice())
    assert ([each.code for each in given.findings], given.request_lines) == (["pinned_threads"], [])


def test_overuse_ends_with_the_program_that_has_the_threads():
    programs = Program("java", 10, threads=200), Program("blastn", 81 * HOUR - 10, threads=96)
    text = findings(run(81 * HOUR, *programs, ncpus=20))["more_threads_than_cpus"]
    assert text.startswith("It kept 81 CPUs busy, but asked for 20.")
    assert text.endswith('It ran 96 threads at once of "blastn".')


def test_a_serial_program_is_named_or_said_to_be_unseen():
    assert findings(run(HOUR, Program("R", HOUR)))["serial_program"].endswith('by "R".')
    looping = run(HOUR, Program("loop.sh", HOUR, children_cput=3000))
    assert findings(looping)["serial_program"].endswith('the short programs that "loop.sh" ran.')
    assert "83% of it in children too short to see" in summary_of_run(looping, [], Advice())


def test_a_verdict_names_its_program_to_the_owner_only():
    verdict = {"rule": "cpuburst", "message": "m", "measured": 9, "limit": 2, "arithmetic": "a"}
    broken = Violation(**verdict, action="warn", elapsed_seconds=1, program="\x1b[2Jx")
    whole = run(HOUR, Program("\x1b[2Jx", HOUR), violations=[broken])
    text = summary_of_run(whole, [], Advice(), width=500)
    assert 'Its busiest program was "\\x1b[2Jx".' in text
    assert "\x1b" not in text
    assert "2Jx" not in whole.as_listed().model_dump_json()


def test_hosts_add_up_and_the_scheduler_names_the_steps():
    second = replace(step(0, 50, 90), tasks=(Task(1, 50),))
    runs = [
        run(110, Program("a", 100), steps=[Step("batch", "batch", 10), step(0, 100, 100, 100)]),
        run(50, Program("a", 30), Program("b", 20), host="n2", steps=[second]),
    ]
    recorded = Step("0", "solver", 149, 101, outcome="failed"), Step("1", "unseen", 0, 0)
    record = Attempt("7", scheduler="slurm", state="finished", start=0, end=HOUR, steps=recorded)
    job = one_job(runs, [record])
    given = job_json(job)
    assert [(each["name"], each["cput"], each["outcome"]) for each in given["steps"]] == [
        ("batch", 10, None),
        ("solver", 150, "failed"),
        ("unseen", 0, None),
    ]
    assert [task["id"] for task in given["steps"][1]["tasks"]] == [0, 1]
    assert [(each["name"], each["cput"]) for each in given["programs"]] == [
        ("a", 130),
        ("b", 20),
        (OTHER, 10),
    ]
    assert [table.title for table in inside.tables(job.latest)] == ["Steps", "Programs"]


@pytest.mark.parametrize("cput", [-1, float("nan"), 1e308])
def test_a_record_with_an_impossible_part_is_refused(cput):
    for parts in {"steps": [step(0, 1, 1, cput)]}, {"programs": [Program("a", 1, cput)]}:
        with pytest.raises(ValueError, match="too large to be real"):
            run(1, **parts)


def test_the_sum_of_many_hosts_stays_within_the_bounds():
    def steps(host):
        tasks = tuple(Task(host * 100 + rank, 1) for rank in range(100))
        return [replace(step(host * 20 + n, 100, 5), tasks=tasks) for n in range(40)]

    runs = [run(4000, host=f"n{host}", steps=steps(host)) for host in range(8)]
    added = one_job(runs).latest.steps
    assert len(added) == MAX_STEPS + 1
    assert sum(len(each.tasks) for each in added) <= MAX_TASKS
    assert sum(each.cput for each in added) == approx(8 * 4000)

import csv
import gzip
import io
import json
import subprocess
import sys

import pytest

from tests.support import saved_output as saved
from tests.support.agent import cputally

GIB = 1 << 30
KILLED = "was killed for using more CPUs than the 20 that it asked for."


@pytest.fixture
def explain(tmp_path):
    def run(*texts, flags=(), form="json", status=0):
        paths = [tmp_path / f"saved{number}" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        done = cputally("explain", *paths, *flags, "--format", form, status=status)
        assert "s3cret" not in done.stdout + done.stderr
        if status:
            return done
        return json.loads(done.stdout) if form == "json" else done.stdout

    return run


def said(job, code):
    return " ".join(finding["text"] for finding in job["findings"] if finding["code"] == code)


@pytest.mark.parametrize("text", [saved.QSTAT, saved.QSTAT_JSON, saved.ACCOUNTING, saved.TRACEJOB])
def test_each_of_pbss_formats_gives_the_same_answer(explain, text):
    (job,) = explain(text)
    expected = {
        "jobid": "4711.head",
        "user": "ann",
        "ncpus": 20,
        "cput": 79 * 3600,
        "walltime": 3600,
        "cpupercent": 8077,
        "host_count": 1,
        "mem_request_bytes": 4 * GIB,
        "memory_sampled_peak_bytes": 2 * GIB,
        "outcome": "killed_by_policy",
        "headline": f"Job 4711.head {KILLED}",
        "suggestion": {"ncpus": 81, "mem_bytes": None, "walltime": None},
        "request_lines": ["#PBS -l select=1:ncpus=81:mem=4gb"],
    }
    assert expected.items() <= job.items()
    assert said(job, "cpupercent").startswith("cpupercent 8077 is 80.77 CPUs")
    for form in ("table", "csv"):
        assert f"Job 4711.head {KILLED}" in explain(text, form=form)


def quoted(text, mark="> "):
    return "On Tuesday, a user wrote:\n" + "".join(mark + line for line in text.splitlines(True))


@pytest.mark.parametrize("name", saved.FORMATS)
def test_text_as_people_really_save_it(explain, name):
    text = saved.FORMATS[name]
    clean = explain(text)
    for changed in (
        text.replace("\n", "\r\n"),
        "\ufeff" + text,
        quoted(text),
        quoted(text, ">> ") + "\nWhy?\n",
        text.expandtabs(),
        "".join(f"\x1b[01;31m\x1b[K{line}\x1b[m\n" for line in text.splitlines()),
        text.replace(" ", "\xa0"),
        f"[ann@login1 ~]$ a command\n{text.rstrip()}\n[ann@login1 ~]$ ",
        text + text,
    ):
        assert explain(changed) == clean


def test_sacct(explain):
    serial, too_big, crashed, cancelled = explain(saved.SACCT)
    assert (serial["name"], serial["cput"], serial["walltime"]) == ("a|b", 7140, 7200)
    assert serial["mem_request_bytes"] == 16 * 4000 << 20
    assert serial["request_lines"] == [
        "#SBATCH --cpus-per-task=1 --mem-per-cpu=5G --time=12:00:00 --ntasks=1"
    ]
    assert too_big["headline"] == "Job 32_4 ran out of memory: its limit was 2.0 GiB."
    assert (too_big["cput"], too_big["suggestion"]["mem_bytes"]) == (270.5, 4 * GIB)
    assert (crashed["outcome"], crashed["exit_status"]) == ("failed", 139)
    assert (cancelled["outcome"], cancelled["cput"]) == ("cancelled", None)
    fixed = explain(saved.fixed_width(saved.SACCT))
    assert [job | {"name": ""} for job in fixed] == [j | {"name": ""} for j in explain(saved.SACCT)]
    assert [job["jobid"] for job in explain(saved.SACCT, flags=["--job", "32"])] == ["32_4"]


def test_a_date_of_sacct_may_have_a_space_before_its_time(explain):
    text = "JobID|State|Start|Elapsed\n7|COMPLETED|2026-11-02T10:00:00|01:00:00\n"
    (job,) = explain(text.replace("02T10", "02 10"))
    assert job["start"] and [job] == explain(text)


def test_sacct_without_steps_gives_no_use_and_no_advice(explain):
    (job,) = explain("JobID|State|Elapsed|TotalCPU|NCPUS\n5|COMPLETED|10:00:00|00:00:00|64\n")
    assert (job["cput"], job["request_lines"]) == (None, [])
    assert "without -X" in said(job, "needs_more")


def test_maxrss_is_of_one_task(explain):
    (job,) = explain(
        "JobID|State|Elapsed|ReqMem|NTasks|MaxRSS\n"
        "5|COMPLETED|10:00:00|64G||\n5.batch|COMPLETED|10:00:00||1|10M\n5.0|COMPLETED|10:00:00||16|1G\n"
    )
    assert job["suggestion"]["mem_bytes"] > 16 * GIB


def job_with_steps(*steps):
    """Ten busy hours on 16 CPUs and 64 GiB. A step is its Elapsed, TotalCPU, NTasks and MaxRSS."""
    rows = (f"5.{n - 1 if n else 'batch'}|COMPLETED|||{step}\n" for n, step in enumerate(steps))
    return (
        "JobID|State|NCPUS|ReqMem|Elapsed|TotalCPU|NTasks|MaxRSS\n"
        f"5|COMPLETED|16|64G|10:00:00|6-16:00:00||\n{''.join(rows)}"
    )


def test_a_large_batch_step_does_not_hide_many_smaller_tasks(explain):
    (job,) = explain(job_with_steps("10:00:00|00:01.000|1|3G", "10:00:00|6-16:00:00|16|2G"))
    assert job["suggestion"]["mem_bytes"] is None


@pytest.mark.parametrize(
    ("elapsed", "memory", "doubt"), [("10:00:00", None, "at the same time"), ("37:30", 7 * GIB, "")]
)
def test_steps_side_by_side_need_more_memory_than_the_largest(explain, elapsed, memory, doubt):
    (job,) = explain(job_with_steps("10:00:00|00:01.000|1|9M", *[f"{elapsed}|10:00:00|1|2G"] * 16))
    assert job["suggestion"]["mem_bytes"] == memory
    assert doubt in said(job, "needs_more")


def test_a_paste_that_lacks_the_busy_step_gives_no_advice_on_memory(explain):
    (job,) = explain(job_with_steps("10:00:00|00:01.000|1|9M"))
    assert job["suggestion"]["mem_bytes"] is None
    assert "lacks some of its steps" in said(job, "needs_more")


def test_a_batch_step_is_known_by_a_name_that_was_cut_short(explain):
    whole = saved.SACCT.replace("\n31", "\n12345678")
    cut = saved.fixed_width(whole)
    assert "12345678.ba+" in cut
    assert explain(cut)[0]["request_lines"] == explain(whole)[0]["request_lines"]


def test_ids_that_sacct_cut_short_stay_apart(explain):
    rows = [
        f"1234567890_10{n}|x|{state}|\n1234567890_10{n}.batch|batch|{state}|1G\n"
        for n, state in enumerate(["COMPLETED", "TIMEOUT"])
    ]
    jobs = explain(saved.fixed_width("JobID|JobName|State|MaxRSS\n" + "".join(rows)))
    assert [(job["outcome"], job["memory_sampled_peak_bytes"]) for job in jobs] == [
        ("completed", GIB),
        ("timeout", GIB),
    ]


def test_a_requeued_job_has_all_of_its_runs(explain):
    (job,) = explain(saved.REQUEUED, saved.ACCOUNTING)
    assert [run["outcome"] for run in job["runs"]] == ["requeued", "killed_by_policy"]
    assert (job["cput"], job["walltime"], job["account"]) == (80 * 3600, 4200, "my lab")


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        (saved.TORQUE_QSTAT, "timeout"),
        (saved.QSTAT.replace("-24", "-11").replace("exceeded", "failed"), "requeued"),
        ("Exit_status=-11\nresources_used.walltime=01:00:00", None),
        ("Exit_status = 271\nresources_used.walltime = 01:00:00", None),
        (
            "Exit_status=271 resources_used.walltime=01:00:20 Resource_List.walltime=01:00:00",
            "timeout",
        ),
        ("PBS Job Id: 5.head\nJob to be deleted at request of ann@login1", "cancelled"),
        ("PBS Job Id: 5.head\nJob to be deleted at request of Scheduler@head", "preempted"),
        # Moab and Maui enforce a time limit by deleting the job.
        (
            "PBS Job Id: 5.head\nJob deleted at request of root@head\n"
            "MOAB_INFO:  job exceeded wallclock limit",
            "timeout",
        ),
        (
            "04/07/2026 16:02:00;D;5.head;requestor=root@head\n04/07/2026 16:02:01;E;5.head;"
            "Exit_status=271 resources_used.walltime=01:00:20 Resource_List.walltime=01:00:00",
            "timeout",
        ),
        ("PBS Job Id: 5.head\nAborted by PBS Server\nJob exceeded resource mem", "out_of_memory"),
        ("=>> PBS: job killed: walltime 3615 exceeded limit 3600", "timeout"),
        ("=>> PBS: job killed: mem job total 9000 kb exceeded limit 8000 kb", "out_of_memory"),
        ("Cgroup mem limit exceeded: ", None),
        (saved.KILL_LINE, "killed_by_policy"),
        (saved.MOM_LOG, None),
        ("cputally: job killed on n1: ncpus 9.1 exceeded limit 2 (burst)", "killed_by_policy"),
        ("*** JOB 7 ON n1 CANCELLED AT 2026-04-07T16:02:00 DUE TO TIME LIMIT ***", "timeout"),
        ("*** STEP 7.0 ON n1 CANCELLED AT 2026-04-07T16:02:00 DUE TO TIME LIMIT ***", None),
        ("*** JOB 7 ON n1 CANCELLED AT 2026-04-07T16:02:00 DUE TO PREEMPTION ***", "preempted"),
        ("*** JOB 7 ON n1 CANCELLED AT 2026-04-07T16:02:00 ***", "cancelled"),
        ("error: Detected 1 oom-kill event(s) in StepId=7.batch. Some", "out_of_memory"),
    ],
)
def test_an_outcome_needs_proof(explain, text, outcome):
    (job,) = explain(text)
    assert job["outcome"] == outcome
    assert outcome or said(job, "needs_more")


def test_torques_request_and_hosts(explain):
    (job,) = explain(saved.TORQUE_QSTAT)
    assert (job["ncpus"], job["host_count"], job["cput"]) == (48, 2, 4090 * 3600 + 56 * 60 + 3)
    assert job["request_lines"] == ["#PBS -l walltime=192:00:00"]


def test_one_line_from_mail_says_what_more_is_needed(explain):
    (job,) = explain("> ncpus 17.4 exceeded limit 16 (burst)")
    assert (job["jobid"], job["ncpus"], job["outcome"]) == (None, 16, None)
    assert job["suggestion"]["ncpus"] == 18
    assert "Proof of a kill" in said(job, "needs_more")
    assert "qstat -x -f" in said(job, "needs_more")


def test_a_select_that_was_made_up_says_what_it_lacks(explain):
    assert "rest of your `select`" in said(explain(saved.KILL_LINE)[0], "needs_more")
    assert "`select`" not in said(explain(saved.QSTAT)[0], "needs_more")


def test_our_own_kill_in_moms_log_gets_advice_for_pbs(explain):
    (job,) = explain(saved.MOM_LOG.replace("ncpus 80", "cputally: job killed: ncpus 80"))
    assert job["request_lines"] == ["#PBS -l select=1:ncpus=81"]


def test_a_line_without_an_id_joins_the_only_job(explain):
    (job,) = explain(saved.MOM_LOG, saved.KILL_LINE)
    assert job["headline"] == f"Job 4711.head {KILLED}"
    assert len(explain(saved.KILL_LINE + saved.KILL_LINE.replace("80.8", "30.0"))) == 2


def test_the_knob_that_would_have_spared_it(explain, tmp_path):
    line = "=>> PBS: job killed: ncpus 17.4 exceeded limit 16 (burst)"
    spared = said(explain(line)[0], "would_have_spared")
    assert "`$enforce delta_cpufactor 1.06` or `$enforce delta_percent_over 65`" in spared
    for knob in ("delta_cpufactor 1.06", "delta_percent_over 65"):
        (tmp_path / "mom").write_text(f"$clienthost head\n$enforce cpuburst\n$enforce {knob}\n")
        for flag in ("--config", "--mom-config"):
            (job,) = explain(line, flags=[flag, tmp_path / "mom"])
            assert "which the job did not break" in said(job, "other_settings")


@pytest.mark.parametrize(
    ("percent", "config", "reason"),
    [
        (8077, "", "PBS only logs that unless MoM's config has `$enforce cpuburst`"),
        (8077, "[enforce]\nmem = true", "that rule is off"),
        (2100, "[enforce]\ncpuburst = true", "= 21.5 CPUs, so it was within that"),
    ],
)
def test_why_pbs_did_not_kill_it(explain, tmp_path, percent, config, reason):
    (tmp_path / "site.toml").write_text(config)
    text = f"resources_used.cpupercent = {percent}\nResource_List.ncpus = 20\njob_state = R"
    (job,) = explain(text, flags=["--config", tmp_path / "site.toml"])
    assert reason in said(job, "not_killed")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("\n\nmy job died", "line 3 'my job died': neither this"),
        ("\tTOKEN=s3cret,\n", "line 1: neither this"),
        ("31|a|COMPLETED|16\n", "lack the header"),
        (gzip.compress(saved.QSTAT.encode(), mtime=0), "compressed, binary or UTF-16"),
        (saved.QSTAT.encode("utf-16"), "compressed, binary or UTF-16"),
    ],
)
def test_text_of_no_known_format_is_refused(explain, text, cause):
    assert cause in explain(text, status=2).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (saved.KILL_LINE + saved.SACCT.replace("|", " "), "no | or dashes mark sacct's columns"),
        (saved.SACCT.replace("00:05:00|01", "soon|01"), "line 5: its elapsed is not a time"),
        (saved.ACCOUNTING.replace("79:00:00", "7x"), "line 4: resources_used.cput is not a time"),
        (saved.KILL_LINE + saved.QSTAT_JSON[:-40], "the JSON is cut short"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_is_explained(explain, text, cause):
    done = explain(text, status=1)
    assert cause in done.stderr
    assert json.loads(done.stdout)


@pytest.mark.parametrize("log", [saved.ACCOUNTING, saved.MOM_LOG], ids=["accounting", "mom"])
@pytest.mark.parametrize(
    ("separator", "quoting"),
    [
        (",", csv.QUOTE_MINIMAL),
        ("\t", csv.QUOTE_MINIMAL),
        (",", csv.QUOTE_ALL),
        (";", csv.QUOTE_ALL),
    ],
)
def test_a_log_from_a_spreadsheet_is_refused_and_not_misread(explain, log, separator, quoting):
    resaved = io.StringIO()
    rows = (line.split(";") for line in log.splitlines())
    csv.writer(resaved, delimiter=separator, quoting=quoting).writerows(rows)
    done = explain(resaved.getvalue(), status=1)
    assert "line 1: a spreadsheet has changed" in done.stderr
    assert not done.stdout


def test_a_record_that_a_spreadsheet_quoted_is_named(explain):
    resaved = saved.ACCOUNTING.replace(saved.END_RECORD, f'"{saved.END_RECORD}"')
    assert "line 4: a spreadsheet has changed" in explain(resaved, status=1).stderr


def test_the_figures_of_two_jobs_without_ids_are_not_mixed(explain):
    other = "Exit_status=0 resources_used.cput=00:00:01"
    done = explain(f"{saved.END_RECORD}\n{other}\n", status=1)
    assert "line 2: its figures differ from those above" in done.stderr
    assert [job["cput"] for job in json.loads(done.stdout)] == [79 * 3600]


def test_users_text_stays_text(explain):
    text = saved.QSTAT.replace("= fold", "= =cmd()\x1b[2J")
    assert "=cmd()\\x1b[2J" in explain(text, form="table")
    assert ",'=cmd()\\x1b[2J," in explain(text, form="csv")


def test_a_line_of_a_jobs_output_joins_sacct_unless_two_clusters_have_that_id(explain):
    table = "JobID|Cluster|State|AllocCPUS|Elapsed\n4711|one|TIMEOUT|4|01:00:00\n"
    line = "slurmstepd: error: *** JOB 4711 ON n1 CANCELLED AT 2026-04-07T10:00:00 "
    line += "DUE TO TIME LIMIT ***\n"
    assert [(job["ncpus"], job["outcome"]) for job in explain(line, table)] == [(4, "timeout")]
    both = table + "4711|two|COMPLETED|8|00:10:00\n"
    assert [job["ncpus"] for job in explain(both, line)] == [4, 8, None]


def test_a_bad_job_in_qstats_json_is_named_and_costs_no_other():
    jobs = {f"{n}.s": {"resources_used": {"cput": cput}} for n, cput in enumerate(("1", "x", "3"))}
    done = cputally("explain", "--format=json", input=json.dumps({"Jobs": jobs}), status=None)
    assert [job["cput"] for job in json.loads(done.stdout)] == [1, 3]
    assert "in job 1.s, resources_used.cput is not" in done.stderr


PEAK = (
    "import sys; from cputally.cli.main import main; main(sys.argv[1:]); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr)"
)


def peak_kib(jobs):
    """On standard input, for every job of a log."""
    log = "".join(saved.ACCOUNTING.replace("4711", str(number)) for number in range(jobs))
    command = sys.executable, "-c", PEAK, "explain", "--format=csv"
    done = subprocess.run(command, input=log, capture_output=True, text=True, check=True)
    assert done.stdout.count("\n") == jobs + 1
    return int(done.stderr)


@pytest.mark.soak
def test_a_large_log_takes_flat_memory():
    assert peak_kib(200_000) < 1.2 * peak_kib(40_000)


def test_it_reads_standard_input():
    assert KILLED in cputally("explain", input=saved.KILL_LINE).stdout


@pytest.mark.parametrize("filler", ["|", "a ", "a=b,"])
def test_a_huge_line_is_named_and_never_split(explain, filler):
    done = explain(f"{saved.SACCT}35|{filler * (5 << 20)}\n", status=1)
    assert "line 9: it is longer than the limit of 4.0 MiB" in done.stderr
    assert json.loads(done.stdout) == explain(saved.SACCT)


def test_huge_variables_cost_the_job_nothing(explain):
    huge = saved.QSTAT.replace("PBS_O_HOME=", "A=b," * (2 << 20))
    assert explain(huge) == explain(saved.QSTAT)


def test_one_job_is_told_without_the_refusals_of_others(explain):
    text = f"qsub: Unknown queue\n{saved.QSTAT}"
    assert [job["jobid"] for job in explain(text, flags=["--job", "4711"])] == ["4711.head"]

"""Made-up texts in each shape that people paste, and the right answer to each."""

import csv
import io
import json

import pytest

from tests.support.saved_output import PASTES, SACCT, fixed_width, said

GIB = 1 << 30


@pytest.mark.parametrize(
    ("name", "outcome", "lines", "words"),
    [
        ("cache-peak", "completed", [], "can include page cache"),
        ("mem-per-cpu", "completed", ["#SBATCH --mem-per-cpu=2432M"], "too_much_memory"),
        ("requeued", "completed", [], "another run used 13 CPUs"),
        ("step-killed-job-completed", "completed", [], "signal 9 killed step 0"),
        ("torque-vmem", "out_of_memory", ["#PBS -l vmem=128gb"], "87.0 GiB, of 64.0 GiB"),
        ("job-mem-kill", "out_of_memory", ["#SBATCH --mem=16G"], "reached 9.2 GiB"),
        ("step-mem-kill", "out_of_memory", ["#SBATCH --mem=32G"], "reached 22.8 GiB"),
        ("srun-oom", "out_of_memory", [], "not known here"),
        ("srun: error: n1: tasks 0-3,7: Out Of Memory", "out_of_memory", [], "ask for more"),
        (
            "slurmstepd: error: StepId=7.0 exceeded memory limit (9000001536 > 8589934592), being",
            "out_of_memory",
            ["#SBATCH --mem=16G"],
            "its limit was 8.0 GiB",
        ),
        (
            "slurmstepd: error: Job 7 exceeded memory limit (1200001024 > 1073741824), being",
            "out_of_memory",
            ["#SBATCH --mem=2G"],
            "its limit was 1.0 GiB",
        ),
        ("slurmstepd: error: Exceeded step memory limit at some point.", None, [], "harmlessly"),
        (
            "srun: error: n1: task 2: Bus error\nsrun: error: n2: task 3: Killed",
            None,
            [],
            "Bus error",
        ),
        (
            "PBS Job Id: 7.a\nJob deleted at request of root@a\n"
            "job 7 exceeded MEM usage hard limit (1500 > 1024)",
            "out_of_memory",
            ["#PBS -l mem=2gb"],
            "its limit was 1.0 GiB",
        ),
        ("sinfo", None, [], '3 nodes (cn001, cn002, cn003) are in the state drain, for "Low Real'),
        ("pbs-mem-line", "out_of_memory", ["#PBS -l mem=32gb"], "has a `select`, put the `mem`"),
    ],
)
def test_one_job(explain, name, outcome, lines, words):
    (job,) = explain(name)
    assert (job["outcome"], job["request_lines"]) == (outcome, lines)
    assert words in said(job)


def test_a_cores_other_threads_are_not_idle_cpus(explain):
    (job,) = explain("nomultithread")
    assert (job["ncpus"], job["findings"], job["request_lines"]) == (32, [], [])


def test_memory_is_advised_by_the_flag_in_the_submit_line(explain):
    text = PASTES["nomultithread"].replace("--mem=32G", "--mem-per-cpu 1G")
    (job,) = explain(text.replace("22019180K", "1G"))
    assert job["request_lines"] == ["#SBATCH --mem-per-cpu=224M"]


@pytest.mark.parametrize(("name", "cput"), [("seff", 7092), ("sacct-json", 7100)])
def test_seff_and_sacct_in_json(explain, name, cput):
    (job,) = explain(name)
    expected = {"outcome": "completed", "ncpus": 16, "cput": cput, "walltime": 7200}
    expected |= {"memory_sampled_peak_bytes": 3 * GIB, "mem_request_bytes": 64 * GIB}
    assert expected.items() <= job.items()
    assert (job["suggestion"]["ncpus"], job["suggestion"]["mem_bytes"]) == (1, 10 * GIB)


def test_an_older_sacct_has_bare_numbers_and_states(explain):
    def bare(value):
        if value.keys() == {"set", "infinite", "number"}:
            return value["number"] if value["set"] else None
        return {k: v[0] if v in (["COMPLETED"], ["SUCCESS"]) else v for k, v in value.items()}

    older = json.loads(PASTES["sacct-json"], object_hook=bare)
    assert explain(json.dumps(older)) == explain("sacct-json")


def test_sacct_without_its_header(explain):
    parsable = "40417|align|batch|physics|8|OUT_OF_MEMORY|0:125\n40417.batch|batch||physics|8|"
    parsable += "OUT_OF_MEMORY|0:125\n40417.extern|extern||physics|8|COMPLETED|0:0\n"
    parsable += "40418|index|batch|physics|2|COMPLETED|0:0\n"
    parsable += "40418.batch|batch||physics|2|COMPLETED|0:0\n"
    jobs = explain("sacct-no-header")
    assert [(j["outcome"], j["ncpus"]) for j in jobs] == [("out_of_memory", 8), ("completed", 2)]
    assert explain(parsable) == jobs


def test_gpus_that_slurm_saw_no_work_on(explain):
    idle, waiting = explain("gpu-unused")
    assert "gpu_unused: It held 4 GPUs" in said(idle) and "often wait" not in said(idle)
    assert "allowance of CPU minutes of your account is used up" in said(waiting)
    busy, _ = explain(PASTES["gpu-unused"].replace("gpuutil=0", "gpuutil=93"))
    assert "gpu_unused" not in said(busy)


@pytest.mark.parametrize("name", ["requeued", "nomultithread", "gpu-unused"])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_sacct_with_any_delimiter_or_quoted(explain, name, delimiter):
    text, clean = PASTES[name], explain(name)
    assert explain(text.replace("|", delimiter)) == clean
    header, _, rows = text.partition("\n")
    assert explain(f"{header.upper()}\n{rows}") == clean
    by_cell = [line.split("|") for line in text.splitlines()]
    by_line = [[line] for line in text.splitlines()]
    for rows, quoting in (
        (by_cell, csv.QUOTE_MINIMAL),
        (by_cell, csv.QUOTE_ALL),
        (by_line, csv.QUOTE_ALL),
    ):
        saved = io.StringIO()
        csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(rows)
        assert explain(saved.getvalue()) == clean


def test_commas_inside_lists_of_nodes_and_resources(explain):
    text = "JobID|State|NodeList|ReqTRES|AllocTRES|JobName\n"
    text += "7|FAILED|a[1,3-4],b1|cpu=4,mem=4G,node=4|billing=8,cpu=8,mem=4G,node=4|x y\n"
    assert explain(text.replace("|", ",")) == explain(text)


def test_a_date_that_cannot_be_read_is_named_and_its_job_is_kept(explain):
    text = PASTES["requeued"].replace("2026-11-16T", "11/12/2026 ")
    printed = explain(text, form="table", status=1)
    assert "line 2: the date in start '11/12/2026 01:00:00' cannot be read" in printed
    assert "Job 660145 completed" in printed


def test_a_step_whose_id_was_cut_before_its_dot_invents_no_job(explain):
    header, step = "JobID|JobName|Partition|State\n", "12345678_123.0|python||FAILED\n"
    (job,) = explain(fixed_width(f"{header}12345678_123|x|batch|COMPLETED\n{step}"))
    assert job["jobid"] == "12345678_123" and "step_failed" in said(job)
    printed = explain(fixed_width(f"{header}7|x|batch|COMPLETED\n{step}"), status=1)
    assert "this step's id is cut short" in printed and "12345678" not in printed


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.", "LSF"),
        ("JOBID   USER    STAT  QUEUE      FROM_HOST\n7 ann PEND normal login1", "LSF"),
        ("qname        all.q\njobnumber    7\nexit_status  137", "Grid Engine"),
        ("-- Schedd: head : <10.0.0.1:9618>", "HTCondor"),
    ],
)
def test_another_schedulers_text_is_told_so(explain, text, name):
    assert f"looks like the text of {name}" in explain(text, status=2)


@pytest.mark.parametrize("name", PASTES)
def test_each_as_people_save_it(explain, name):
    text, clean = PASTES[name], explain(name)
    for changed in (
        "\ufeff" + text.replace("\n", "\r\n"),
        "Dear help desk, why?\n"
        + "".join(f"> {line}\n" for line in text.splitlines())
        + "Thanks, A",
        f"```\n$ some command\n{text.expandtabs()}```\n",
        text.replace(" ", "\xa0"),
    ):
        assert explain(changed) == clean


def test_a_slurm_jobs_answer_never_speaks_of_pbs(explain):
    for text in SACCT, *(PASTES[name] for name in PASTES if not name.startswith(("pbs", "torque"))):
        assert "PBS" not in explain(text, form="table")


SQUEUE_O = "".join(
    "".join(f"{cell[:20]:20}" for cell in cells) + "\n"
    for cells in (
        ("JOBID", "STATE", "REASON", "TRES_ALLOC"),
        ("3", "PENDING", "QOSMaxWallDurationPerJobLimit", "cpu=1,mem=256M,node=1"),
    )
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sbatch: error: Invalid --time specification", "its value, is misspelt"),
        ("sbatch: unrecognized option '--tmie=5'", "its value, is misspelt"),
        ("sbatch: error: Invalid generic resource (gres) specification", "no GPU or other"),
        ("srun: error: n1: task 0: Killed", "most often for lack of memory"),
        ("State: FAILED (exit code 137)", "most often for lack of memory"),
        ("/var/spool/job00071/slurm_script: line 9:  47 Killed   a.out", "Job 71 went wrong"),
        ("/var/spool/job00071/slurm_script: line 9:  47 Bus error  a.out", '"Bus error"'),
        (
            "srun: error: Unable to create step for job 7: More processors requested than allowed",
            "no more than its job has",
        ),
        ("It waits with reason QOSMaxMemoryPerUser", "their limit on memory"),
        ("comment = Not Running: Placement set is too small: Not enough", "ask for fewer nodes"),
        (SQUEUE_O, "a limit of your account or QOS"),
    ],
)
def test_a_fragment(explain, text, words):
    (job,) = explain(text)
    assert words in said(job)


def test_an_earlier_trys_error_is_not_the_cause_of_a_refusal(explain):
    refusal = "sbatch: error: Batch job submission failed: Invalid feature specification\n"
    (job,) = explain(f"sbatch: error: invalid partition specified: x\n$ sbatch a.sh\n{refusal}")
    assert "partition specified" not in said(job) and "`--constraint`" in said(job)


def test_a_list_of_reservations_is_no_list_of_nodes(explain):
    text = "RESV_NAME STATE START_TIME END_TIME DURATION NODELIST\n"
    text += "upkeep ACTIVE 2026-11-02T08:00:00 2026-11-02T09:00:00 01:00:00 n1\n"
    assert "in service" not in explain(text, form="table", status=2)


def test_a_job_with_no_time_limit_is_told_to_set_one_that_its_allowance_covers(explain):
    job = "JobId=13 JobName=x\n Account=lab JobState=PENDING Reason=AssocGrpCPUMinutesLimit\n"
    job += " TimeLimit=UNLIMITED NumCPUs=1\n"
    limits = "ClusterName=c Account=lab UserName= ID=2\n GrpTRESMins=cpu=1000({})\n"
    (some_left,) = explain(job + limits.format(10))
    assert some_left["wait"]["clears"] == "by_you" and "TimeLimit=MINUTES" in said(some_left)
    assert explain(job + limits.format(1000))[0]["wait"]["clears"] == "by_admin"


def test_a_row_goes_on_after_line_breaks_in_its_free_text(explain):
    header = "JobID|JobName|SubmitLine|State|Elapsed|AllocCPUS\n"
    row = '{}|"a|sbatch --wrap "{}"|TIMEOUT|01:00:00|4\n'
    one_line = explain(header + row.format(7, "x") + row.format(8, "x"))
    assert [(job["outcome"], job["ncpus"]) for job in one_line] == [("timeout", 4)] * 2
    assert explain(header + row.format(7, "x\n\njob_state = Q\ny") + row.format(8, "x")) == one_line
    printed = explain(f"{header}7|cut short\n{row.format(8, 'x')}", form="table", status=1)
    assert "line 2: it has 2 fields" in printed and "Job 8 ran out of time" in printed


def test_sacct_has_only_an_earlier_reason_for_a_wait(explain):
    header = "JobID|State|Reason\n"
    old, none = explain(f"{header}7|PENDING|Dependency\n8|PENDING|None\n")
    assert "may now only wait its turn" in said(old)
    assert none["wait"] == {"reason": None, "clears": None}
    (now,) = explain(f"{header}7|PENDING|Dependency\n", "JobId=7 JobState=PENDING Reason=Priority")
    assert now["wait"]["reason"] == "Priority" and "may now" not in said(now)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_limits_with_any_delimiter_or_quoted(explain, delimiter, quoting):
    job = "JobId=3 QOS=small JobState=PENDING Reason=QOSMaxCpuPerJobLimit NumCPUs=4 NumTasks=-1\n"
    saved = io.StringIO()
    rows = ("Name", "MaxWall", "MaxTRES", "Flags"), ("small", "", "cpu=2,mem=1G", "")
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert "small allows 2 CPUs" in said(explain(job, saved.getvalue())[0])


@pytest.mark.parametrize("header", ["Account|User|MaxWall", "ACCOUNT|USER|MAXWALL"])
def test_a_users_limit_for_one_job_under_a_header_in_any_case(explain, header):
    job = (
        "JobId=3 UserId=ann(1001) Account=physics JobState=PENDING TimeLimit=2-00:00:00 "
        "Reason=AssocMaxWallDurationPerJobLimit\n"
    )
    (answer,) = explain(job, f"{header}\nphysics|ann|1-00:00:00\n")
    assert "For ann, the account physics allows 1 day, and this job asks for 2 days" in said(answer)


@pytest.mark.parametrize("is_parsable", [True, False])
def test_a_parent_accounts_limit_under_headings_of_two_words(explain, is_parsable):
    job = (
        "JobId=3 UserId=ann(1001) Account=physics JobState=PENDING TimeLimit=2-00:00:00 "
        "Reason=AssocMaxWallDurationPerJobLimit\n"
    )
    table = [
        ("Account", "Par Name", "MaxWall", "Def QOS"),
        *([] if is_parsable else [("-" * 10,) * 4]),
        ("physics", "science", "", "normal"),
        ("science", "root", "1-00:00:00", ""),
    ]
    form = "{}|{}|{}|{}\n" if is_parsable else "{:>10} {:>10} {:>10} {:>10} \n"
    (answer,) = explain(job, "".join(form.format(*row) for row in table))
    assert "The account science allows 1 day, and this job asks for 2 days" in said(answer)


def test_prose_with_squeues_words_is_no_header(explain):
    assert "neither this" in explain("JOBID ST, REASON x\n7, y\n", status=2)

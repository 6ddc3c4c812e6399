"""The epilog and the mail wrapper, with stand-ins for Slurm's commands and for cputally."""

import os
import subprocess
import sys

import pytest

from tests.support import saved_output
from tests.support.paths import REPOSITORY
from tests.support.wait import wait_for

SCRIPTS = REPOSITORY / "packaging/slurm"


def program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def run_epilog(directory, listing, cgroup=None, **variables):
    """Returns at once. Its detached process goes on."""
    (directory / "inbox").mkdir()
    program(directory / "squeue", f"cat <<'END'\n{listing}\nEND")
    stand_in = f'echo "$@" >{directory}/new; mv {directory}/new {directory}/called; echo summary'
    environment = {
        "CPUTALLY": program(directory / "cputally", stand_in),
        "CPUTALLY_SLURM_BIN": directory,
        "CPUTALLY_RUN_DIR": directory,
        "SLURM_JOB_ID": "17",
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GID": str(os.getgid()),
        "SLURM_JOB_WORK_DIR": directory,
        "SLURM_NODELIST": "n[08-09],m1",
        "SLURMD_NODENAME": "n08",
    }
    command = sys.executable, "-I", "-S", SCRIPTS / "epilog"
    start = cgroup.spawn if cgroup else lambda *words, env: subprocess.Popen(words, env=env)
    assert start(*command, env=environment | variables).wait() == 0


def flags(directory):
    wait_for((directory / "called").exists)
    return [w for w in (directory / "called").read_text().split()[3:] if not w.startswith("--at")]


CASES = {
    "17|17|FAILED|768|UNLIMITED|5|0|1|a|b|": "--outcome=failed --exit-status=3 --summary",
    "17|17|FAILED|0:11|30:00|5|0|0|x|": "--outcome=failed --exit-status=139 --walltime=0:30:00",
    "18|17_1|RUNNING|0|1:00|5|0|1|x|\n17|17_2|TIMEOUT|15|1-00:00:00|5|0|1|x|": (
        "--outcome=timeout --walltime=1-00:00:00 --array-id=17_2 --summary"
    ),
    "17|17|RUNNING|0|UNLIMITED|99999999999|1|1|x|": "--outcome=requeued",
    "17|17|EXPEDITING|0|UNLIMITED|N/A|1|1|x|": "--outcome=requeued --summary",
    "17|17|RUNNING|0|UNLIMITED|5|0|1|x|": "",  # it only gave up this host
}


def test_slurms_state_becomes_the_outcome(tmp_path):
    directories = [tmp_path / str(number) for number in range(len(CASES))]
    for directory, listing in zip(directories, CASES, strict=True):
        directory.mkdir()
        run_epilog(directory, listing)
    assert [" ".join(flags(directory)) for directory in directories] == list(CASES.values())


def test_the_summary_goes_to_the_end_of_the_jobs_output(tmp_path):
    output = tmp_path / "fold-0016_2.n08.03.s5K1KKYAYG5D00.log"
    output.write_text("results\n")
    listing = "17|16_2|COMPLETED|0|1:00|5|0|1|fold|"
    run = {"SLURM_JOB_RESTART_COUNT": "3", "SLURM_JOB_SLUID": "s5K1KKYAYG5D00"}
    run_epilog(tmp_path, listing, SLURM_JOB_STDOUT="%x-%4A_%a.%N.%2r.%S.log", **run)
    wait_for(lambda: output.read_text().endswith("-\nsummary\n"))
    assert output.read_text().startswith("results\n\n---")


def test_nothing_stays_in_the_cgroup_of_a_job_in_which_it_was_run(tmp_path, sandbox):
    """As with PrologFlags=RunInJob."""
    scope = "system.slice/slurmstepd.scope"
    sandbox.make(f"{scope}/system")
    step = sandbox.make(f"{scope}/job_17/step_extern/slurm")
    run_epilog(tmp_path, "17|17|COMPLETED|0|UNLIMITED|5|0|0|x|", cgroup=step)
    assert not step.populated
    assert flags(tmp_path) == ["--outcome=completed", "--exit-status=0"]


def test_a_fault_is_left_for_the_agent_to_count(tmp_path):
    run_epilog(tmp_path, "")
    fault = tmp_path / "inbox/epilog.fault"
    wait_for(fault.exists)
    assert "job 17: Slurm no longer lists it" in fault.read_text()


@pytest.mark.parametrize(
    ("kind", "sacct", "first_line"),
    [
        (
            "Failed",
            f"grep -v '^3[134]' <<END\n{saved_output.SACCT}END",
            "Job 32_4 ran out of memory",
        ),
        ("Began", "exit 9", ""),
    ],
)
def test_the_mail_has_the_summary_and_always_goes_out(tmp_path, kind, sacct, first_line):
    program(tmp_path / "sacct", sacct)
    environment = {
        "CPUTALLY": program(tmp_path / "cputally", f'exec {sys.executable} -m cputally "$@"'),
        "CPUTALLY_MAIL": program(tmp_path / "mail", 'printf "%s;" "$@"; cat'),
        "CPUTALLY_SLURM_BIN": tmp_path,
        "CPUTALLY_WAIT": "0",
        "SLURM_JOB_ID": "36",
        "SLURM_JOB_MAIL_TYPE": kind,
    }
    command = SCRIPTS / "mail", "-s", "Slurm Job_id=36 Name=$(id)", "ann"
    mail = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert mail.stdout.startswith(f"-s;Slurm Job_id=36 Name=$(id);ann;{first_line}")


def test_a_mail_without_its_summary_goes_out_and_is_logged(tmp_path):
    program(tmp_path / "sacct", "true")
    environment = {
        "CPUTALLY": tmp_path / "missing",
        "CPUTALLY_LOGGER": program(tmp_path / "logger", f'echo "$@" >{tmp_path}/syslog'),
        "CPUTALLY_MAIL": program(tmp_path / "mail", 'echo "$@"; cat'),
        "CPUTALLY_SLURM_BIN": tmp_path,
        "CPUTALLY_WAIT": "0",
        "SLURM_JOB_ID": "36",
        "SLURM_JOB_MAIL_TYPE": "Ended",
    }
    command = SCRIPTS / "mail", "-s", "Ended", "ann"
    assert subprocess.check_output(command, env=environment) == b"-s Ended ann\n\n"
    logged = (tmp_path / "syslog").read_text()
    assert f"job 36: `{tmp_path}/missing explain` ended with status 127" in logged


def test_the_mail_wrapper_passes_shellcheck():
    subprocess.run(["shellcheck", SCRIPTS / "mail"], check=True)

"""Asks the scheduler's own commands about one job, as the user who is asking."""

import os
import re
import shutil
import subprocess
import time

TIME_LIMIT = 20  # seconds, for all the commands together
_FIELDS = (
    "JobID,JobIDRaw,User,Account,Partition,QOS,State,ExitCode,Reason,Submit,Start,End,Elapsed,"
    "Timelimit,TotalCPU,ReqCPUS,ReqMem,ReqTRES,AllocTRES,NTasks,MaxRSS,TRESUsageInTot,NodeList"
)
_NO_SUCH_JOB = re.compile("Invalid job id|Unknown Job Id|illegally formed job|storage is disabled")


class SchedulerCommands:
    def __init__(self, jobid: str, scheduler: str | None = None) -> None:
        self._jobid, self._scheduler = jobid, scheduler
        self._deadline = time.monotonic() + TIME_LIMIT
        self.problems: list[str] = []

    def ask(self) -> list[str]:
        """Return what each command printed of the job, and of what it may be waiting for."""
        # Anything else is no id, and could be taken for a flag.
        if not re.fullmatch(r"\d[\w.+\[\]-]*", self._jobid, re.ASCII):
            return []
        texts = self._slurm() if self._scheduler in (None, "slurm") else []
        if not any(texts) and self._scheduler in (None, "pbs", "torque"):
            texts = self._pbs()
        return list(filter(None, texts))

    def _slurm(self) -> list[str]:
        now = self._run("scontrol", "show", "job", self._jobid)
        sacct = "sacct", "-P", "-j", self._jobid, "-o"
        reasons = " ".join(re.findall(r"JobState=PENDING Reason=(\S+)", now))
        if reasons and "ArrayJobId=" not in now:
            past = ""  # it may be slow, and adds nothing to the wait
        else:
            # Slurm before 21.08 has no SubmitLine.
            past = self._run(*sacct, f"{_FIELDS},JobName,SubmitLine", "-D", may_fail=True)
            past = past or self._run(*sacct, f"{_FIELDS},JobName", "-D")
        around = {
            "partition": reasons,
            "assoc_mgr flags=assoc": "Assoc" in reasons,
            "assoc_mgr flags=qos": re.search(r"\b(QOS|Max)", reasons),
            "reservation": re.search("Node|Reservation", reasons),
            "node": re.search("Node|Resources|Constraints|PartitionConfig", reasons),
        }
        more = (self._run("scontrol", "show", *what.split()) for what in around if around[what])
        return [past if past.count("\n") > 1 else "", now, *more]

    def _pbs(self) -> list[str]:
        # To PBS -x means finished jobs too, and to Torque it means XML.
        text = self._run("qstat", "-f", self._jobid, may_fail=True)
        text = text or self._run("qstat", "-x", "-f", self._jobid)
        is_short = re.search("Insufficient amount|nodes", text) and "job_state = Q" in text
        return [text, self._run("pbsnodes", "-av") if is_short else ""]

    def _run(self, *command: str, may_fail: bool = False) -> str:
        if not shutil.which(command[0]) or time.monotonic() >= self._deadline:
            return ""
        # Such variables would change what is printed.
        own = ("SACCT_", "SCONTROL_", "SLURM_TIME_FORMAT")
        environment = {name: each for name, each in os.environ.items() if not name.startswith(own)}
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=environment,
                timeout=self._deadline - time.monotonic(),
            )
        except subprocess.TimeoutExpired:
            self.problems.append(f"{command[0]} did not answer in {TIME_LIMIT} seconds")
            return ""
        except OSError as error:
            self.problems.append(f"cannot run {command[0]}: {error.strerror}")
            return ""
        said = done.stderr.decode(errors="replace").strip()
        if done.returncode and not (may_fail or _NO_SUCH_JOB.search(said)):
            why = said.rpartition("\n")[2][:200] or f"exit status {done.returncode}"
            self.problems.append(f"{command[0]} failed: {why}")
        return "" if done.returncode else done.stdout.decode(errors="replace")

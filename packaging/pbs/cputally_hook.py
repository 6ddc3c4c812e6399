"""OpenPBS hook: gives each job a v2 cgroup, and registers it with cputally. See docs/pbs.md.

It runs on PBS's own Python, so it is one file that needs only the standard library of 3.6.
A fault in it is logged, and never rejects a job.
"""

import json
import os
import pwd
import re
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

import pbs

DEFAULTS = {
    "cputally": "/usr/bin/cputally",
    "config": "",
    "cgroup_root": "",
    "deadline": 20,
    "resources_used": [],
    "summary": "output",
}
WRITABLE_RESOURCES = ("cput", "cpupercent", "mem")
JOBS = "pbs_jobs.service/jobid"
LAST_READ = 0.1  # seconds between emptying and removal, in which the agent reads the last counters
WEIGHT_PER_CPU, MAX_WEIGHT = 10, 10000
ORPHAN_AGE = 600
SUMMARY_PLACES = ("output", "error", "off")
SUMMARY_WAIT = 2  # seconds that the owner's file system may keep MoM waiting
EPILOGUE_TIME = 30  # seconds, as MoM gives the site's script by default
DELETED = "trusted.cputally.deleted"  # an extended attribute of the job's cgroup

Figures = Dict[str, Any]


class Fault(Exception):
    pass


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def log(message: str) -> None:
    text = printable("cputally: " + message).encode("ascii", "backslashreplace").decode()
    pbs.logmsg(pbs.EVENT_ERROR, text)


def attempt(what: str, action: Callable[..., Any], *arguments: Any) -> Any:
    """One step that fails must not keep the next from running."""
    try:
        return action(*arguments)
    except Exception as error:
        reason = error if isinstance(error, (Fault, OSError)) else repr(error)
        log(f"cannot {what}: {reason}")
        return None


def wait_until(condition: Callable[[], Any], deadline: float) -> bool:
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True


def read_settings() -> Dict[str, Any]:
    given = {}
    if pbs.hook_config_filename:
        given = json.loads(Path(pbs.hook_config_filename).read_text("utf-8"))
    for key, value in given.items():
        if key not in DEFAULTS:
            raise Fault(f"{key!r} is not a setting; choose from {', '.join(DEFAULTS)}")
        if type(value) is not type(DEFAULTS[key]):
            raise Fault(f"{key} must be of the same type as {json.dumps(DEFAULTS[key])}")
    settings = {**DEFAULTS, **given}
    if settings["deadline"] < 1:
        raise Fault("deadline must be at least 1 second")
    if not set(settings["resources_used"]) <= set(WRITABLE_RESOURCES):
        raise Fault(f"resources_used may hold only {', '.join(WRITABLE_RESOURCES)}")
    if settings["summary"] not in SUMMARY_PLACES:
        raise Fault(f"summary must be one of {', '.join(SUMMARY_PLACES)}")
    return settings


def mounts() -> Iterator[Tuple[str, str, List[str]]]:
    """Each one's directory, type and options."""
    for line in Path("/proc/self/mounts").read_text("utf-8", "surrogateescape").splitlines():
        _, point, kind, options = line.split(" ")[:4]
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code.group(1), 8)), point)
        yield point, kind, options.split(",")


def find_mount() -> str:
    for point, kind, _ in mounts():
        if kind == "cgroup2":
            return point
    raise Fault("cgroup2 is not mounted")


class Cgroup:
    def __init__(self, root: Path, jobid: str) -> None:
        if not re.fullmatch(r"[0-9][^/]*", jobid):
            raise Fault(f"{jobid!r} is not a job id")
        self.jobid = jobid
        self.root = root
        self.path = root / JOBS / jobid

    def make(self) -> None:
        self.path.mkdir(mode=0o755, parents=True, exist_ok=True)
        for parent in (self.root, self.path.parent.parent, self.path.parent):
            available = set((parent / "cgroup.controllers").read_text().split())
            control = parent / "cgroup.subtree_control"
            for name in {"cpu", "io", "memory"} & available - set(control.read_text().split()):
                attempt(f"enable {name} in {parent}", control.write_text, "+" + name)

    def weigh(self, ncpus: int) -> None:
        """The cpu controller would otherwise give a small job as much as a large one."""
        weight = self.path / "cpu.weight"
        if weight.exists():
            weight.write_text(str(min(ncpus * WEIGHT_PER_CPU, MAX_WEIGHT)))

    def add(self, pid: int) -> None:
        if pid <= 1:
            raise Fault(f"pid {pid} is no job's process")
        with suppress(ProcessLookupError):
            (self.path / "cgroup.procs").write_text(str(pid))

    def members(self) -> Set[int]:
        lists = (path.read_text().split() for path in self.path.rglob("cgroup.procs"))
        return {int(pid) for pids in lists for pid in pids}

    def is_empty(self) -> bool:
        return "populated 0" in (self.path / "cgroup.events").read_text()

    def cput(self) -> int:
        fields = (self.path / "cpu.stat").read_text().split()
        return int(fields[fields.index("usage_usec") + 1]) // 1000000

    def empty(self, deadline: float) -> None:
        """Kills what left the job's sessions, which is all that MoM watches."""
        if os.getpid() in self.members():
            raise Fault("MoM was started from inside this job, and runs in its cgroup")
        if not wait_until(self._kill, deadline):
            raise Fault("its processes outlast SIGKILL")
        time.sleep(LAST_READ)

    def _kill(self) -> bool:
        if self.is_empty():
            return True
        if (self.path / "cgroup.kill").exists():
            (self.path / "cgroup.kill").write_text("1")
        else:  # before Linux 5.14
            for pid in self.members() - {0}:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return False

    def remove(self) -> None:
        for directory, _, _ in os.walk(str(self.path), topdown=False):
            os.rmdir(directory)


class Share:
    """This host's part of exec_vnode, which is like (a[0]:ncpus=16+a[1]:ncpus=4)+(b:ncpus=2)."""

    def __init__(self, event: Any) -> None:
        self._vnodes = event.vnode_list
        chunks = re.findall(r"\(([^()]*)\)", str(event.job.exec_vnode))
        local = [list(filter(self._is_local, chunk.split("+"))) for chunk in chunks]
        local = [parts for parts in local if parts]
        self.exec_vnode = "+".join(f"({'+'.join(parts)})" for parts in local)
        self.ncpus = sum(map(int, self._values("ncpus", self.exec_vnode)))
        memory = [self._values("mem", "+".join(parts)) for parts in local]
        # One chunk that names no memory leaves the sum without meaning.
        sizes = [size for sizes in memory for size in sizes] if all(memory) else []
        self.mem_kb = sum(pbs.size_to_kbytes(pbs.size(size)) for size in sizes)

    @staticmethod
    def _values(resource: str, text: str) -> List[str]:
        return re.findall(f":{resource}=([^:+)]+)", text)

    def _is_local(self, part: str) -> bool:
        """A vnode's name need not resemble its host's, so ask for the host as well."""
        vnode = part.partition(":")[0]
        names = [re.sub(r"\[\d+\]$", "", vnode)]
        if vnode in self._vnodes:
            host = str(self._vnodes[vnode].resources_assigned["host"] or "")
            names += [host, host.partition(".")[0]]
        return pbs.get_local_nodename().lower() in map(str.lower, names)


def mom_home() -> Path:
    return Path(pbs.pbs_conf.get("PBS_MOM_HOME") or pbs.pbs_conf.get("PBS_HOME") or "/nonexistent")


def gpus_of(jobid: str) -> Optional[str]:
    """The UUIDs that PBS's own cgroup hook has chosen, from the file that it writes as root."""
    with suppress(OSError):
        text = Path(mom_home(), "aux", jobid + ".env").read_text("ascii", "replace")
        found = re.search(r"^CUDA_VISIBLE_DEVICES=((?:GPU|MIG)-\S+)$", text, re.MULTILINE)
        return found.group(1) if found else None
    return None


def threads_of(jobid: str) -> Optional[int]:
    """The size of the v1 cpuset that PBS's own cgroup hook has made, which may exceed ncpus."""
    for point, kind, options in mounts():
        if kind == "cgroup" and "cpuset" in options:
            name = "cpus" if "noprefix" in options else "cpuset.cpus"
            for parent in Path(point).glob("*.service/jobid"):  # a site may rename pbs_jobs
                with suppress(FileNotFoundError):
                    ranges = re.findall(r"(\d+)-?(\d*)", (parent / jobid / name).read_text())
                    return sum(int(last or first) - int(first) + 1 for first, last in ranges)
    return None


def session_of(pid: int) -> Set[int]:
    """The processes that MoM adopts with an attached one: its owner's, in its session."""

    def identify(process: str) -> Optional[List[bytes]]:
        try:
            status = Path("/proc", process, "status").read_bytes()
            return [*re.findall(rb"\nUid:\t(\d+)", status), b"%d" % os.getsid(int(process))]
        except OSError:
            return None

    identity = identify(str(pid))
    if not identity or int(identity[-1]) <= 1:
        return {pid}
    processes = filter(str.isdigit, os.listdir("/proc"))
    return {int(process) for process in processes if identify(process) == identity}


def as_owner(job: Any, what: str, action: Callable[[], int], deadline: float) -> None:
    """In a child, for the name service and the owner's file system may hang. 0 is success."""
    user = str(job.euser)
    child = os.fork()
    if not child:
        try:
            owner = pwd.getpwnam(user)
            os.initgroups(user, owner.pw_gid)
            os.setgid(owner.pw_gid)
            os.setuid(owner.pw_uid)
            os._exit(action())
        finally:
            os._exit(1)

    def done() -> bool:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended and status:
            raise Fault(f"{user} cannot {what} (status {os.WEXITSTATUS(status)})")
        return bool(ended)

    if not wait_until(done, deadline):
        os.kill(child, signal.SIGKILL)
        raise Fault(f"{user} could not {what} by the deadline")


def append(path: str, text: str) -> int:
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
    os.write(file, text.encode("utf-8", "surrogateescape") + b"\n")
    return 0


def qmsg(arguments: List[str], timeout: float) -> int:
    command = [os.path.join(pbs.pbs_conf["PBS_EXEC"], "bin", "qmsg"), *arguments]
    return subprocess.call(
        [word.encode("utf-8", "surrogateescape") for word in command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in ("PBS_CONF_FILE",) if name in os.environ},
        timeout=timeout,
    )


def displaced_epilogue() -> Optional[Path]:
    """Return the site's epilogue script, if MoM would run it but for this hook."""
    script = mom_home() / "mom_priv/epilogue"
    if not script.exists():
        return None
    hooks = [path.read_text("utf-8", "replace") for path in script.parent.glob("hooks/*.HK")]
    if sum("execjob_epilogue" in hook and "enabled=false" not in hook for hook in hooks) > 1:
        return None
    if script.stat().st_uid != 0 or script.stat().st_mode & 0o022:
        raise Fault(f"{script} must be root's, and nobody else may write it")
    return script


def run_site_epilogue(job: Any) -> None:
    """Run it as MoM does when no hook is on its event, with the same ten arguments."""
    script = displaced_epilogue()
    if not script:
        return
    arguments = [script, job.id, job.euser, job.egroup, job.Job_Name, job.session_id or 0]
    arguments += [job.Resource_List, job.resources_used, job.queue, job.Account_Name or "null"]
    arguments.append(job.Exit_status or 0)
    home = job.jobdir or pwd.getpwnam(str(job.euser)).pw_dir
    environment = {name: value for name, value in os.environ.items() if "PYTHON" not in name}
    with TemporaryFile() as output, TemporaryFile() as errors:
        streams = {"oe": (output, output), "eo": (errors, errors)}.get(str(job.Join_Path))
        process = subprocess.Popen(
            [str(word).encode("utf-8", "surrogateescape") for word in arguments],
            stdin=subprocess.DEVNULL,
            stdout=streams[0] if streams else output,
            stderr=streams[1] if streams else errors,
            cwd=str(home) if os.path.isdir(str(home)) else "/",
            env={**environment, "PBS_JOBDIR": str(home)},
            start_new_session=True,
        )
        wait_until(lambda: process.poll() is not None, time.monotonic() + EPILOGUE_TIME)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        for file, path in (output, job.stdout_file), (errors, job.stderr_file):
            file.seek(0)
            text = file.read().decode("utf-8", "surrogateescape").rstrip("\n")
            if text and job.in_ms_mom() and not getattr(job, "interactive", None):
                deadline = time.monotonic() + SUMMARY_WAIT
                as_owner(job, f"append to {path()}", partial(append, path(), text), deadline)
    if process.returncode != 0:
        raise Fault(f"{script} failed, or took over {EPILOGUE_TIME} s")


def kill_reason(figures: Figures) -> Optional[str]:
    kills = [v["message"] for v in figures.get("violations", ()) if v["action"] == "kill"]
    return printable(kills[-1]) if kills else None


class Hook:
    def __init__(self, event: Any, settings: Dict[str, Any]) -> None:
        self.event = event
        self.settings = settings
        self.deadline = time.monotonic() + settings["deadline"]
        self.root = Path(settings["cgroup_root"] or find_mount())
        if not (self.root / "cgroup.controllers").exists():
            raise Fault(f"{self.root} is not a v2 cgroup")

    @property
    def cgroup(self) -> Cgroup:
        return Cgroup(self.root, self.event.job.id)

    def halfway(self) -> float:
        """A deadline that leaves time for the steps to come."""
        return (time.monotonic() + self.deadline) / 2

    def cputally(self, *arguments: str) -> bytes:
        command = [self.settings["cputally"], *arguments]
        if self.settings["config"]:
            command.append("--config=" + self.settings["config"])
        process = subprocess.Popen(
            [word.encode("utf-8", "surrogateescape") for word in command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"},  # without PBS's PYTHONHOME
        )
        try:
            output, errors = process.communicate(timeout=max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()  # and no wait, for it may be stuck in the kernel
            raise Fault(f"cputally {arguments[0]} did not finish by the deadline") from None
        if process.returncode:
            reason = errors.decode("utf-8", "replace").strip()[-500:]
            raise Fault(f"cputally {arguments[0]} ended with status {process.returncode}: {reason}")
        return output

    def register(self, *flags: str) -> None:
        """Always in full, because a registration replaces the one before."""
        job, share = self.event.job, Share(self.event)
        if share.ncpus:
            attempt(f"weigh job {job.id}", self.cgroup.weigh, share.ncpus)
        else:
            log(f"job {job.id} has no ncpus on {pbs.get_local_nodename()} in {job.exec_vnode}")
        values = {
            "ncpus": share.ncpus,
            "threads": threads_of(job.id),
            "mem": share.mem_kb and f"{share.mem_kb}kb",
            "exec-vnode": share.exec_vnode,
            "gpus": gpus_of(job.id),
            "select": job.Resource_List["select"],
            "hosts": len(set(re.findall(r"([^+/]+)/", str(getattr(job, "exec_host", ""))))),
            "walltime": int(job.Resource_List["walltime"] or 0),
            "cput": int(job.Resource_List["cput"] or 0),
            "user": job.euser,
            "group": job.egroup,
            "account": job.Account_Name,
            "queue": job.queue,
            "name": job.Job_Name,
            "array-id": job.id if "[" in job.id else None,
        }
        given = [f"--{name}={value!s}" for name, value in values.items() if value]
        self.cputally("register", job.id, "--scheduler=pbs", *given, *flags)

    def begin(self) -> None:
        if self.cgroup.path.exists():  # from an earlier run, whose counters are not this one's
            self.clean_up()
        self.cgroup.make()
        self.register()

    def suspend(self) -> None:
        self.register("--suspended")

    def launch(self) -> None:
        # The hook's parent is the process that goes on to become the task.
        self.take_in(lambda: {os.getppid()})

    def attach(self) -> None:
        self.take_in(lambda: session_of(int(self.event.pid)))

    def take_in(self, find: Callable[[], Set[int]]) -> None:
        cgroup = self.cgroup
        missing = not cgroup.path.exists()  # the job began before the hook was installed
        if missing:
            cgroup.make()
        moved = set()  # type: Set[int]
        for _ in range(3):  # they may fork meanwhile
            for pid in find() - moved:
                cgroup.add(pid)
                moved.add(pid)
        if missing:
            self.register()

    def preterm(self) -> None:
        """Only a deletion has this event. Its Exit_status alone could be that of a broken limit."""
        if self.cgroup.path.exists():
            os.setxattr(str(self.cgroup.path), DELETED, b"1")

    def finish(self, cgroup: Cgroup, *flags: str) -> bytes:
        job = self.event.job
        status = getattr(job, "Exit_status", None)
        values = {
            "pbs-status": status if job.in_ms_mom() else None,  # other hosts are not told
            "outcome": "cancelled" if DELETED in os.listxattr(str(cgroup.path)) else None,
            "walltime": int(job.Resource_List["walltime"] or 0) or None,
        }
        given = [f"--{name}={value!s}" for name, value in values.items() if value is not None]
        return self.cputally("finish", job.id, "--scheduler=pbs", *given, *flags)

    def epilogue(self) -> None:
        """The last moment at which the job's output and resources_used can be changed."""
        job, cgroup = self.event.job, self.cgroup
        if not cgroup.path.exists():
            return
        attempt(f"empty the cgroup of job {job.id}", cgroup.empty, self.halfway())
        figures = attempt(f"get the figures of job {job.id}", self.figures_of, cgroup) or {}
        attempt(f"report on job {job.id}", self.report, job, cgroup, figures)
        reason = kill_reason(figures)
        if reason:
            pbs.logjobmsg(job.id, "cputally: job killed: " + reason)
            attempt(f"tell job {job.id} why it was killed", self.tell_owner, job, reason)
        if figures.get("summary") and job.in_ms_mom():
            attempt(f"add the summary of job {job.id}", self.add_summary, job, figures["summary"])
        cgroup.remove()

    def end(self) -> None:
        """Without the epilogue's event, the cgroup is still there."""
        if self.cgroup.path.exists():
            attempt(f"record the end of job {self.event.job.id}", self.finish, self.cgroup)
        self.clean_up()

    def clean_up(self) -> None:
        if self.cgroup.path.exists():
            self.cgroup.empty(self.halfway())
            self.cgroup.remove()

    def periodic(self) -> None:
        jobs = self.event.job_list
        names = [path.name for path in (self.root / JOBS).glob("[0-9]*")]
        cgroups = [Cgroup(self.root, name) for name in names]
        for cgroup in cgroups:
            if cgroup.jobid not in jobs:
                attempt(f"remove the cgroup of ended job {cgroup.jobid}", self.sweep, cgroup)
        running = [cgroup for cgroup in cgroups if cgroup.jobid in jobs]
        needs_agent = running and set(self.settings["resources_used"]) - {"cput"}
        listed = attempt("get the jobs' figures", self.ask, "jobs") if needs_agent else None
        for cgroup in running:
            with suppress(FileNotFoundError):  # it has just ended
                self.report(jobs[cgroup.jobid], cgroup, self.pick_run(listed or [], cgroup))

    def sweep(self, cgroup: Cgroup) -> None:
        """MoM's list may be older than a job, so this never kills, and spares a young cgroup."""
        if time.time() - cgroup.path.stat().st_mtime > ORPHAN_AGE:
            if not cgroup.is_empty():
                raise Fault("it still has processes")
            cgroup.remove()

    def ask(self, *arguments: str) -> Any:
        flags = "--scheduler=pbs", "--local", "--format=json"
        return json.loads(self.cputally(*arguments, *flags).decode())

    def figures_of(self, cgroup: Cgroup) -> Figures:
        """Also records how the job ended."""
        try:
            run = json.loads(self.finish(cgroup, "--summary", "--format=json").decode())
        except Fault:  # the agent is down, and only the slower command reads its ledger
            run = self.ask("job", cgroup.jobid)
        return self.pick_run([run], cgroup)

    @staticmethod
    def pick_run(runs: List[Figures], cgroup: Cgroup) -> Figures:
        """An earlier run has the same job id, but another boot or inode in its key."""
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        identity = f":{boot}:{cgroup.path.stat().st_ino}:"
        return next((run for run in runs if identity in run["key"]), {})

    def report(self, job: Any, cgroup: Cgroup, figures: Figures) -> None:
        wanted, used = self.settings["resources_used"], job.resources_used
        # MoM stops counting what a hook has set, so cput must not depend on the agent being up.
        if "cput" in wanted:
            used["cput"] = pbs.duration(cgroup.cput())
        if "cpupercent" in wanted and figures.get("cpupercent") is not None:
            used["cpupercent"] = int(figures["cpupercent"])
        if "mem" in wanted and figures.get("memory_resident_peak_bytes") is not None:
            used["mem"] = pbs.size(f"{figures['memory_resident_peak_bytes'] // 1024}kb")

    def add_summary(self, job: Any, summary: str) -> None:
        place = {"oe": "output", "eo": "error"}.get(str(job.Join_Path), self.settings["summary"])
        if self.settings["summary"] != "off" and not getattr(job, "interactive", None):
            path = job.stdout_file() if place == "output" else job.stderr_file()
            action = partial(append, path, f"\n{' cputally ':-^88}\n{summary}")
            deadline = min(self.deadline, time.monotonic() + SUMMARY_WAIT)
            as_owner(job, f"append to {path}", action, deadline)

    def tell_owner(self, job: Any, reason: str) -> None:
        joined = str(job.Join_Path) == "oe"
        if job.in_ms_mom():
            path = job.stdout_file() if joined else job.stderr_file()
            what = f"append to {path}"  # which the owner may have made a link
            action = partial(append, path, "=>> PBS: job killed: " + reason)
        else:  # only the primary host has the job's output
            what = "run qmsg from this host"
            message = f"=>> PBS: job killed on {pbs.get_local_nodename()}: {reason}"
            arguments = ["-O" if joined else "-E", message, job.id]
            action = partial(qmsg, arguments, self.settings["deadline"])
        as_owner(job, what, action, self.deadline)


def handle(event: Any) -> None:
    handlers = {
        "EXECJOB_BEGIN": Hook.begin,
        "EXECJOB_LAUNCH": Hook.launch,
        "EXECJOB_ATTACH": Hook.attach,
        "EXECJOB_RESIZE": Hook.register,
        "EXECJOB_POSTSUSPEND": Hook.suspend,
        "EXECJOB_PRERESUME": Hook.register,
        "EXECJOB_PRETERM": Hook.preterm,
        "EXECJOB_EPILOGUE": Hook.epilogue,
        "EXECJOB_ABORT": Hook.clean_up,
        "EXECJOB_END": Hook.end,
        "EXECHOST_PERIODIC": Hook.periodic,
    }
    settings = attempt("use the hook's configuration, so the hook does nothing", read_settings)
    for name, handler in handlers.items():
        if settings and event.type == getattr(pbs, name, None):
            subject = "" if handler is Hook.periodic else f" of job {event.job.id}"
            attempt(f"handle {name.lower()}{subject}", handler, Hook(event, settings))


attempt("handle the event", handle, pbs.event())
if pbs.event().type == pbs.EXECJOB_EPILOGUE:
    attempt("run the site's epilogue", run_site_epilogue, pbs.event().job)
pbs.event().accept()

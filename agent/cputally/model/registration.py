"""What root says a job was given. `cputally register` writes it, so this avoids pydantic."""

from dataclasses import dataclass

from cputally.util.units import MAX_NCPUS, MAX_SECONDS, MIN_NCPUS

BIND_WITHIN = 600.0
MAX_LENGTH = 256  # of any text that describes a job
MAX_BYTES = 1 << 62
MAX_HOSTS = 1_000_000
MAX_GPUS = 64
MAX_GPU_NAME = 64
MAX_EXEC_VNODE = 4096
TEXTS = ("jobid", "scheduler", "user", "group", "account", "queue", "name", "array_id")


@dataclass(frozen=True, slots=True)
class Registration:
    """Stored by field name, in run_dir and in checkpoints. A limit of None is no limit."""

    jobid: str
    scheduler: str | None = None
    ncpus: int | float | None = None
    mem: int | None = None
    walltime: float | None = None
    cput: float | None = None
    enforce_time: bool = False
    suspended: bool = False
    user: str | None = None
    group: str | None = None
    account: str | None = None
    queue: str | None = None
    name: str | None = None
    array_id: str | None = None
    exec_vnode: str | None = None
    gpus: tuple[str, ...] = ()
    select: str | None = None
    hosts: int | None = None
    threads: int | None = None  # of a cpuset that the agent cannot see, as in cgroup v1
    boot_id: str = ""
    written_at: float = 0.0  # monotonic

    def check(self) -> None:
        """Raises ValueError for a value that no job can have. A limit of 0 is no limit."""
        for name, least, most in (
            ("ncpus", MIN_NCPUS, MAX_NCPUS),
            ("threads", 1, MAX_NCPUS),
            ("mem", 1, MAX_BYTES),
            ("walltime", 0, MAX_SECONDS),
            ("cput", 0, MAX_SECONDS),
            ("hosts", 1, MAX_HOSTS),
            ("written_at", -MAX_SECONDS, MAX_SECONDS),
        ):
            if (value := getattr(self, name)) and not least <= value <= most:
                raise ValueError(f"its {name} is not between {least} and {most}")
        for name, longest in (
            *((name, MAX_LENGTH) for name in TEXTS),
            ("exec_vnode", MAX_EXEC_VNODE),
            ("select", MAX_EXEC_VNODE),
        ):
            if len(getattr(self, name) or "") > longest:
                raise ValueError(f"its {name} is longer than {longest} characters")
        if not self.jobid:
            raise ValueError("its jobid is empty")
        if len(self.gpus) > MAX_GPUS or any(len(name) > MAX_GPU_NAME for name in self.gpus):
            raise ValueError(f"give at most {MAX_GPUS} GPUs, each by its index or UUID")

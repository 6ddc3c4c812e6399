"""What root says a job was given. `cputally register` writes it, so this avoids pydantic."""

from dataclasses import dataclass

BIND_WITHIN = 600.0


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
    boot_id: str = ""
    written_at: float = 0.0  # monotonic

"""Whether the agent can read jobs, keep its state and trust registrations."""

import os
from collections.abc import Iterator
from pathlib import Path

from cputally.config.schema import Config
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.privileges import Capability, Privileges
from cputally.doctor.survey import Survey
from cputally.host.registry import Registry
from cputally.util.text import some_of

CHECK = Check("permissions")


def check_permissions(
    config: Config, state_dir: Path, survey: Survey, privileges: Privileges
) -> Iterator[CheckResult]:
    if unread := survey.errors.get("read"):
        yield CHECK.found(
            "warning",
            f"{some_of(unread)}. Jobs there are left out of this report",
            "Run doctor as root. The agent needs to read these cgroups too.",
        )
    yield _check_environments(privileges)
    yield _check_state_dir(state_dir, privileges)
    yield _check_run_dir(Registry(config.run_dir), privileges)


def _check_environments(privileges: Privileges) -> CheckResult:
    reads = privileges.has(Capability.CAP_DAC_READ_SEARCH) or privileges.has(
        Capability.CAP_DAC_OVERRIDE
    )
    if reads and privileges.has(Capability.CAP_SYS_PTRACE):
        return CHECK.ok(f"{privileges.who} can read the variables of every user's jobs")
    return CHECK.found(
        "note",
        f"{privileges.who} cannot read other users' job variables, so their jobs have a name, "
        "account and queue only if registered",
        "Give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, or register jobs from a prolog.",
    )


def _check_state_dir(state_dir: Path, privileges: Privileges) -> CheckResult:
    nearest = next(path for path in (state_dir, *state_dir.parents) if os.path.exists(path))
    problem = privileges.why_not_writable(nearest) if nearest.is_dir() else "it is not a directory"
    if not problem:
        return CHECK.ok(f"{privileges.who} can keep its state in {state_dir}")
    return CHECK.found(
        privileges.grade("fault"),
        f"{privileges.who} cannot write {nearest}: {problem}. Without state_dir it keeps no "
        "ledger, and neither throttles nor kills",
        f"Make {state_dir} a directory of the agent's user, or set state_dir. Under systemd, "
        "name it in ReadWritePaths= too.",
    )


def _check_run_dir(registry: Registry, privileges: Privileges) -> CheckResult:
    for path in (registry.run_dir, registry.pending, registry.bound):
        try:
            status = path.stat()
        except OSError:  # the agent or the first registration makes it
            continue
        ignored = "so registrations are ignored"
        if not path.is_dir():
            advice = "Remove it, or set run_dir."
            return CHECK.found("fault", f"{path} is not a directory, {ignored}", advice)
        if status.st_mode & 0o022:
            advice = f"Run chmod go-w {path}"
            return CHECK.found("fault", f"others can write {path}, {ignored}", advice)
        if status.st_uid not in (0, privileges.uid):
            message = f"{path} belongs to uid {status.st_uid}, {ignored} by {privileges.who}"
            return CHECK.found(privileges.grade("fault"), message, f"Run chown root {path}")
    return CHECK.ok(f"only root and the agent's user can register jobs in {registry.run_dir}")

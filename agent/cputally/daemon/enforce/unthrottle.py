"""Lifts the caps of an agent that is no longer running. It works without a config that loads."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cputally.config.files import default_state_dir, read_layers
from cputally.daemon.enforce.executor import restore_quota
from cputally.daemon.enforce.journal import ActionJournal
from cputally.daemon.runtime.lock import AlreadyRunning, StateLock
from cputally.host import cgroupfs
from cputally.host.cgroup import Cap, Cgroup, marked_cgroups
from cputally.host.facts import boot_id
from cputally.util.errors import CputallyError

INTENTS = "intents"


def unthrottle(
    config_file: Path | None, state_dir: str | None, cgroup_root: str | None
) -> Iterator[tuple[str, OSError | None]]:
    """Yields each cgroup that had a cap, and the error if it could not be lifted.

    The journal is left as it is, so that the next agent can cap again a job that is still due it.
    """
    keys = {}
    with suppress(CputallyError):
        keys = {k: v for k, v in read_layers(config_file).values.items() if isinstance(v, str)}
    caps = _in_journal(Path(state_dir or keys.get("state_dir") or default_state_dir()))
    with suppress(CputallyError):  # there is no cgroup2 mount
        for cgroup in marked_cgroups(cgroup_root or str(cgroupfs.find_mount())):
            if cap := cgroup.abandoned_cap():
                caps[cgroup] = cap
    for cgroup, cap in caps.items():
        try:
            if restore_quota(cgroup, cap):
                yield cgroup.path, None
        except OSError as error:
            yield cgroup.path, error


def _in_journal(state_dir: Path) -> dict[Cgroup, Cap]:
    """Nothing, if an agent is running on this state."""
    lock = StateLock(state_dir)
    try:
        if not any((state_dir / INTENTS).glob("*.json")):
            return {}
        lock.acquire()
    except AlreadyRunning:
        return {}
    except (OSError, ValueError):
        pass  # no agent could hold the lock either
    try:
        intents = ActionJournal(state_dir / INTENTS).load(boot_id()).values()
    finally:
        lock.release()
    return {Cgroup(intent.path, intent.inode): intent.cap for intent in intents if intent.cap}

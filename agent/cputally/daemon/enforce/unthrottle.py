"""Lifts the caps of an agent that is no longer running. It works without a config that loads."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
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
Outcome = tuple[str, OSError | None]


def unthrottle(
    config_file: Path | None, state_dir: str | None, cgroup_root: str | None
) -> Iterator[Outcome]:
    """Yields each cgroup that had a cap, and the error if it could not be lifted.

    The journal keeps each cap, marked as lifted, so that the next agent can write it again if due.
    """
    keys = {}
    with suppress(CputallyError):
        keys = {k: v for k, v in read_layers(config_file).values.items() if isinstance(v, str)}
    yield from _lift_journalled(Path(state_dir or keys.get("state_dir") or default_state_dir()))
    with suppress(CputallyError):  # there is no cgroup2 mount
        for cgroup in marked_cgroups(cgroup_root or str(cgroupfs.find_mount())):
            if cap := cgroup.abandoned_cap():
                yield from _lift(cgroup, cap)


def _lift(cgroup: Cgroup, cap: Cap) -> list[Outcome]:
    try:
        return [(cgroup.path, None)] if restore_quota(cgroup, cap) else []
    except OSError as error:
        return [(cgroup.path, error)]


def _lift_journalled(state_dir: Path) -> list[Outcome]:
    """Does nothing if an agent is running on this state."""
    lock, journal = StateLock(state_dir), ActionJournal(state_dir / INTENTS)
    try:
        if not any((state_dir / INTENTS).glob("*.json")):
            return []
        lock.acquire()
    except AlreadyRunning:
        return []
    except (OSError, ValueError):
        pass  # no agent could hold the lock either
    outcomes = []
    try:
        for intent in journal.load(boot_id()).values():
            if cap := intent.cap_in_force:
                outcomes += (outcome := _lift(Cgroup(intent.path, intent.inode), cap))
                if not any(error for _, error in outcome):
                    with suppress(OSError):
                        journal.save(replace(intent, lifted=True))
    finally:
        lock.release()
    return outcomes

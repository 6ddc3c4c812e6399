"""Finds each run's owner, start, id and variables, without ever waiting for them.

It owns the look-ups that are under way. The main thread calls it. Worker threads read /proc (see
processes) and the name service, and post what they find back to the main thread.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cputally.daemon.discovery.processes import ProcessFacts, inspect
from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.workers import Workers
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.user_names import Names, owner_names
from cputally.model.run import Run
from cputally.model.schedulers import pbs_sequence

SHOW_ANYWAY_AFTER = 3.0
STUCK_AFTER_CHECKS = 2  # a second apart, so that a stall of the whole agent counts only once
RETRY_AFTER = (0.25, 600.0)  # the shortest and longest wait; between them, three times the age
NAMES_KEPT_FOR = 600.0
MAX_BACKLOG = 20_000


class Owner(NamedTuple):
    uid: int
    gid: int


@dataclass(slots=True)
class Lookup:
    payloads: int = -1  # how many held processes at the latest look
    under_way: bool = False
    reading: bool = False  # set by the worker thread, while it reads /proc
    checks_while_reading: int = 0
    again: bool = False
    retry_set: bool = False
    cput: float | None = None  # at the latest look


class OwnerResolver(Observer):
    def __init__(self, tracker: Tracker, errors: ErrorCounter) -> None:
        self._tracker = tracker
        self._loop = tracker.loop
        self._lookups: dict[int, Lookup] = {}
        self._proc = Workers("proc", errors)
        self._name_service = Workers("names", errors)
        self._names: dict[Owner, Names] = {}
        self._naming: dict[Owner, set[int]] = {}
        self._loop.every(lambda: NAMES_KEPT_FOR, self._names.clear)

    def replace_stuck_threads(self) -> None:
        self._proc.replace_stuck_threads()
        self._name_service.replace_stuck_threads()

    def opened(self, live: LiveRun) -> None:
        self._lookups[live.token] = Lookup()
        if live.awaiting:
            self._loop.after(SHOW_ANYWAY_AFTER, self._stop_waiting, live.token, slack=0.25)

    def changed(self, live: LiveRun) -> None:
        lookup = self._lookups.get(live.token)
        if not lookup:
            return
        payloads = len(live.payloads) if live.populated else -1
        is_known = not live.awaiting and _is_identified(live)
        if payloads > lookup.payloads and not is_known:
            # Not at once, so that the job's payloads have been found too.
            self._loop.soon(self._start_lookup, live.token)
        lookup.payloads = payloads

    def closed(self, run: Run, parent_inode: int, live: LiveRun | None) -> None:
        if live:
            self._lookups.pop(live.token, None)
            for tokens in self._naming.values():
                tokens.discard(live.token)

    def _start_lookup(self, token: int) -> None:
        live, lookup = self._tracker.live.get(token), self._lookups.get(token)
        if not live or not lookup or not live.populated:
            return
        if lookup.under_way:
            lookup.again = True
        elif self._proc.backlog < MAX_BACKLOG:
            lookup.under_way, lookup.cput = True, live.probe.reading().cput
            wanted = (
                live.cgroup.path,
                live.run.inode,
                live.layout,
                live.payloads,
                "start" in live.awaiting,
            )

            def task() -> None:
                lookup.reading = True
                try:
                    for finding in inspect(*wanted):
                        self._loop.post(self._on_finding, token, finding)
                finally:
                    lookup.reading = False
                    self._loop.post(self._on_lookup_done, token)

            self._proc.submit(task)

    def _on_finding(self, token: int, finding: ProcessFacts) -> None:
        if not (live := self._tracker.live.get(token)):
            return
        if finding.started is not None and "start" in live.awaiting:
            self._tracker.backdate(live, finding.started)
        # Root's processes may be the scheduler's. The first other owner is the job's for good.
        if finding.uid is not None and finding.gid is not None:
            owner = Owner(finding.uid, finding.gid)
            if not live.run.uid and live.run.uid != owner.uid:
                names = self._names.get(owner, Names(user=None, group=None))
                self._tracker.set_owner(live, owner.uid, names)
            if live.run.user is None and live.run.uid == owner.uid:
                self._resolve_names(live, owner)
        jobid = finding.jobid
        if finding.variables:
            if (variables := {**finding.variables, **live.run.variables}) != live.run.variables:
                self._tracker.set_variables(live, variables)
            claimed = finding.variables.get("jobid", "")
            # The job controls its environment, so it may only complete the id in its path.
            if pbs_sequence(claimed) == pbs_sequence(live.path_id):
                jobid = claimed
        if jobid and live.lacks_id:
            self._tracker.rename(live, jobid)

    def _on_lookup_done(self, token: int) -> None:
        live, lookup = self._tracker.live.get(token), self._lookups.get(token)
        if not live or not lookup:
            return
        lookup.under_way = False
        if "start" in live.awaiting:  # no process could be read
            self._tracker.stop_awaiting(live, "start")
        if lookup.again:
            lookup.again = False
            self._start_lookup(token)
        elif not _is_identified(live):
            self._plan_retry(live, lookup)

    def _plan_retry(self, live: LiveRun, lookup: Lookup) -> None:
        """A process takes on its user and environment a moment after it joins the cgroup."""
        if not lookup.retry_set:
            lookup.retry_set = True
            age = self._loop.now() - live.run.clock.started
            wait = min(max(3 * age, RETRY_AFTER[0]), RETRY_AFTER[1])
            self._loop.after(wait, self._retry, live.token, slack=0.25)

    def _retry(self, token: int) -> None:
        live, lookup = self._tracker.live.get(token), self._lookups.get(token)
        if not live or not lookup:
            return
        lookup.retry_set = False
        # If the job has not run since the last look, only a missing name or id is worth another.
        if live.probe.reading().cput == lookup.cput and live.run.user and not live.lacks_id:
            self._plan_retry(live, lookup)
        else:
            self._start_lookup(token)

    def _stop_waiting(self, token: int) -> None:
        if (live := self._tracker.live.get(token)) and live.awaiting:
            lookup = self._lookups[token]
            lookup.checks_while_reading += lookup.reading
            # One that is queued, has just begun, or has an answer on its way is not stuck.
            if lookup.under_way and lookup.checks_while_reading < STUCK_AFTER_CHECKS:
                self._loop.after(1, self._stop_waiting, token, slack=0.25)
                return
            self._tracker.stop_awaiting(live, *live.awaiting)

    def _resolve_names(self, live: LiveRun, owner: Owner) -> None:
        if names := self._names.get(owner):
            self._tracker.set_owner(live, owner.uid, names)
        elif owner in self._naming:
            self._naming[owner].add(live.token)
        else:
            self._naming[owner] = {live.token}
            self._name_service.submit(partial(self._ask_name_service, owner))

    def _ask_name_service(self, owner: Owner) -> None:
        self._loop.post(self._on_names_resolved, owner, owner_names(*owner))

    def _on_names_resolved(self, owner: Owner, names: Names) -> None:
        if names.user:  # a failure is not kept, since the service may only be down
            self._names[owner] = names
        for token in self._naming.pop(owner):
            if (live := self._tracker.live.get(token)) and live.run.uid == owner.uid:
                self._tracker.set_owner(live, owner.uid, names)


def _is_identified(live: LiveRun) -> bool:
    run = live.run
    # Processes of root's may be the scheduler's, which start a job before its owner's do.
    if live.lacks_id or run.user is None or not run.uid:
        return False
    return bool(run.variables or not live.layout.variables)

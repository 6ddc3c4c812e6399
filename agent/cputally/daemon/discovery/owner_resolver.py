"""Finds each run's owner, start, id and variables, without ever waiting for them."""

import time
from dataclasses import dataclass
from functools import partial

from cputally.daemon.discovery.processes import Finding, inspect
from cputally.daemon.runtime.workers import Workers
from cputally.daemon.tracking.live import LiveRun, Observer
from cputally.daemon.tracking.tracker import Tracker
from cputally.host.user_names import Names, owner_names
from cputally.model.job import Job
from cputally.model.schedulers import pbs_sequence

SHOW_ANYWAY_AFTER = 3.0
RETRY_AFTER = (0.25, 600.0)  # the shortest and longest wait; between them, three times the age
NAMES_KEPT_FOR = 600.0
MAX_BACKLOG = 20_000

Owner = tuple[int, int]


@dataclass(slots=True)
class Inquiry:
    payloads: int = -1  # how many held processes at the latest look
    under_way: bool = False
    again: bool = False
    retry_set: bool = False
    cput: float | None = None  # at the latest look


class OwnerResolver(Observer):
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._loop = tracker.loop
        self._inquiries: dict[int, Inquiry] = {}
        self._proc = Workers("proc")
        self._name_service = Workers("names")
        self._names: dict[Owner, Names] = {}
        self._naming: dict[Owner, set[int]] = {}
        self._loop.every(lambda: NAMES_KEPT_FOR, self._names.clear)

    def unstick(self) -> None:
        self._proc.unstick()
        self._name_service.unstick()

    def opened(self, live: LiveRun) -> None:
        self._inquiries[live.token] = Inquiry()
        if _lacks_id(live):
            live.awaiting |= {"jobid"}
        if live.awaiting:
            self._loop.after(SHOW_ANYWAY_AFTER, self._stop_waiting, live.token, slack=0.25)

    def changed(self, live: LiveRun) -> None:
        inquiry = self._inquiries.get(live.token)
        if not inquiry:
            return
        payloads = len(live.payloads) if live.populated else -1
        is_known = not live.awaiting and _is_identified(live)
        if payloads > inquiry.payloads and not is_known:
            # Later in this turn, when the job's payloads have been found too.
            self._loop.after(0, self._look, live.token)
        inquiry.payloads = payloads

    def closed(self, job: Job, parent_inode: int, live: LiveRun | None) -> None:
        if live:
            self._inquiries.pop(live.token, None)
            for tokens in self._naming.values():
                tokens.discard(live.token)

    def _look(self, token: int) -> None:
        live, inquiry = self._tracker.live.get(token), self._inquiries.get(token)
        if not live or not inquiry or not live.populated:
            return
        if inquiry.under_way:
            inquiry.again = True
        elif self._proc.backlog < MAX_BACKLOG:
            inquiry.under_way, inquiry.cput = True, live.reading().cput
            wanted = live.path, live.run.inode, live.layout, live.payloads, "start" in live.awaiting

            def task() -> None:
                try:
                    for finding in inspect(*wanted):
                        self._loop.post(self._found, token, finding)
                finally:
                    self._loop.post(self._looked, token)

            self._proc.submit(task)

    def _found(self, token: int, finding: Finding) -> None:
        if not (live := self._tracker.live.get(token)):
            return
        run = live.run
        before = live.awaiting, run.jobid, run.uid, run.user, run.variables
        if finding.started is not None and "start" in live.awaiting:
            self._tracker.backdate(live, finding.started)
        # Root's processes may be the scheduler's; the first other owner is the job's for good.
        if finding.uid is not None and finding.gid is not None:
            if not run.uid and run.uid != finding.uid:
                run.uid, run.user, run.group = finding.uid, None, None
            if run.user is None and run.uid == finding.uid:
                self._name(live, (finding.uid, finding.gid))
        jobid = finding.jobid
        if finding.variables:
            run.variables = {**finding.variables, **run.variables}
            claimed = finding.variables.get("jobid", "")
            # The job controls its environment, so it may only complete the id in its path.
            if pbs_sequence(claimed) == live.path_id:
                jobid = claimed
        if jobid and _lacks_id(live):
            self._tracker.rename(live, jobid)
        if before != (live.awaiting, run.jobid, run.uid, run.user, run.variables):
            self._tracker.update(live)

    def _looked(self, token: int) -> None:
        live, inquiry = self._tracker.live.get(token), self._inquiries.get(token)
        if not live or not inquiry:
            return
        inquiry.under_way = False
        if "start" in live.awaiting:  # no process could be read
            live.awaiting -= {"start"}
            self._tracker.announce(live)
        if inquiry.again:
            inquiry.again = False
            self._look(token)
        elif not _is_identified(live):
            self._plan_retry(live, inquiry)

    def _plan_retry(self, live: LiveRun, inquiry: Inquiry) -> None:
        """A process takes on its user and environment a moment after it joins the cgroup."""
        if not inquiry.retry_set:
            inquiry.retry_set = True
            age = time.monotonic() - live.run.clock.started
            wait = min(max(3 * age, RETRY_AFTER[0]), RETRY_AFTER[1])
            self._loop.after(wait, self._retry, live.token, slack=0.25)

    def _retry(self, token: int) -> None:
        live, inquiry = self._tracker.live.get(token), self._inquiries.get(token)
        if not live or not inquiry:
            return
        inquiry.retry_set = False
        # A process that has not run is as it was. A name or a title may be new all the same.
        if live.reading().cput == inquiry.cput and live.run.user and not _lacks_id(live):
            self._plan_retry(live, inquiry)
        else:
            self._look(token)

    def _stop_waiting(self, token: int) -> None:
        if (live := self._tracker.live.get(token)) and live.awaiting:
            inquiry = self._inquiries[token]
            if inquiry.under_way and self._proc.backlog:  # queued behind others, not stuck
                self._loop.after(1, self._stop_waiting, token, slack=0.25)
                return
            live.awaiting = frozenset()
            self._tracker.announce(live)

    def _name(self, live: LiveRun, owner: Owner) -> None:
        if names := self._names.get(owner):
            live.run.user, live.run.group = names
        elif owner in self._naming:
            self._naming[owner].add(live.token)
        else:
            self._naming[owner] = {live.token}
            self._name_service.submit(partial(self._ask_name_service, owner))

    def _ask_name_service(self, owner: Owner) -> None:
        self._loop.post(self._named, owner, owner_names(*owner))

    def _named(self, owner: Owner, names: Names) -> None:
        if names.user:  # a failure is not kept, for the service may only be down
            self._names[owner] = names
        for token in self._naming.pop(owner):
            if (live := self._tracker.live.get(token)) and live.run.uid == owner[0]:
                live.run.user, live.run.group = names
                self._tracker.announce(live)


def _lacks_id(live: LiveRun) -> bool:
    return live.layout.id_from != "path" and live.run.jobid == live.path_id


def _is_identified(live: LiveRun) -> bool:
    run = live.run
    # A job that is root's so far may only be the scheduler's start of it.
    if _lacks_id(live) or run.user is None or not run.uid:
        return False
    return bool(run.variables or not live.layout.variables)

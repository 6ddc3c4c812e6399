"""Cuts a job into slices: one for each attempt, host and day, with every measure and dimension.

Each amount is the difference of a whole number that depends only on the moment. So adjoining
periods add up exactly.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cputally.cluster.accounting.calendar import SECOND, Calendar, Period, month_of
from cputally.cluster.accounting.measures import MEASURES, OF_AN_ATTEMPT, Cut, amounts_of
from cputally.cluster.accounting.record import Record, label
from cputally.cluster.accounting.shares import stays_of
from cputally.cluster.accounting.timeline import cput_at
from cputally.model.attempt import Attempt
from cputally.model.job import Job
from cputally.model.join import HOST_LOCAL
from cputally.model.profile import Trace

Slice = dict[str, Any]  # a row of the table `slices`
UNKNOWN_WAIT = -1
_NOTHING = dict.fromkeys(MEASURES, 0)


def labels_of(attempt: Attempt) -> dict[str, str]:
    return {name: label(of(attempt)) for name, of in OF_AN_ATTEMPT.items()}


def slices_of(job: Job, records: Sequence[Record], calendar: Calendar) -> list[Slice]:
    slices = []
    firsts: dict[int, Slice] = {}  # by attempt
    lacks = ",".join(_what_it_lacks(job))
    for number, stay in stays_of(job, records):
        days = range(
            calendar.day_of(stay.start), calendar.day_of(max(stay.end - 1, stay.start)) + 1
        )
        moments = [stay.start, *map(calendar.start_of, days[1:]), stay.end]
        reached = [
            amounts_of(share) if share.walltime or share.progress else _NOTHING
            for share in stay.shares_at(moments)
        ]
        described = labels_of(stay.attempt) | {
            "job_id": job.id,
            "attempt": number,
            "host": label(stay.host),
            "gpu_type": label(stay.gpu_type),
            "measured": bool(stay.attempt.runs or stay.run),
            "lacks": lacks,
            "run_key": stay.run and stay.run.key.replace("\0", "\\x00"),
            "run_start": stay.use.start,
            "wait": None,  # only the slice with which an attempt starts has these two
            "size": None,
        }
        for index, day in enumerate(days):
            before, after = reached[index : index + 2]
            if before is not _NOTHING:
                after = {name: after[name] - before[name] for name in MEASURES}
            start, end = moments[index : index + 2]
            when = {"day": day, "month": month_of(day), "start": start, "end": max(end, start + 1)}
            slices.append({**described, **after, **when, "cput_before": before["cput"]})
            if number not in firsts or start < firsts[number]["start"]:
                firsts[number] = slices[-1]
    for number, first in firsts.items():
        if not (number and job.attempts[number - 1].was_resized):
            first |= _wait_and_size(job.attempts[number])
    _mark_for_counting(slices)
    return slices


def _wait_and_size(attempt: Attempt) -> dict[str, int]:
    """Return the seconds that it waited, and its CPUs rounded up to a power of four, or 0."""
    start, eligible, size = attempt.start, attempt.eligible, 1 if attempt.ncpus else 0
    while size < (attempt.ncpus or 0):
        size *= 4
    wait = max(round(start - eligible), 0) if start and eligible else UNKNOWN_WAIT
    return {"wait": wait, "size": size}


def _mark_for_counting(slices: Sequence[Slice]) -> None:
    """Add what lets totals count a job once in any period and group, without listing the jobs.

    A slice names the job's previous active day, so the job counts in the one total whose previous
    day lies before the period. Only a job whose attempts fall in different groups is listed.
    """
    if len(slices) == 1:
        slices[0] |= {"previous_day": 0, "previous_day_on_host": 0, "listed_job": 0}
        slices[0]["spans_days"] = False
        return
    days_on: dict[str | None, set[int]] = defaultdict(set)
    for each in slices:
        days_on[None].add(each["day"])
        days_on[each["host"]].add(each["day"])
    previous = {
        (host, day): before
        for host, days in days_on.items()
        for before, day in itertools.pairwise([0, *sorted(days)])
    }
    groups = {
        tuple(each[name] for name in (*OF_AN_ATTEMPT, "gpu_type", "measured")) for each in slices
    }
    for each in slices:
        each["previous_day"] = previous[None, each["day"]]
        each["previous_day_on_host"] = previous[each["host"], each["day"]]
        each["listed_job"] = each["job_id"] if len(groups) > 1 else 0
        each["spans_days"] = len(days_on[None]) > 1


def _what_it_lacks(job: Job) -> Iterator[str]:
    """Yield the reasons of the gaps that the job's figures have."""
    if not (runs := job.runs):
        yield "no_record"
        return
    if any(run.exact is False for run in runs):
        yield "lower_bounds"
    sources = (
        (run.ncpus_source, run.account_source, run.queue_source)
        for attempt in job.attempts
        if not attempt.record
        for run in attempt.runs
    )
    if runs[0].scheduler not in HOST_LOCAL and any("registered" not in each for each in sources):
        yield "unregistered"
    if any(attempt.lacks_hosts for attempt in job.attempts):
        yield "lacking_hosts"
    # These two are no gaps of their own, but tell whether other gaps could change what was held.
    if any(run.end_estimated for each in job.attempts if not each.record for run in each.runs):
        yield "cut_short"
    if any(map(_rests_on_nodes, job.attempts)):
        yield "rests_on_nodes"


def _rests_on_nodes(attempt: Attempt) -> bool:
    """Tell whether an account pays for something of which only the nodes know."""
    if not (record := attempt.record):
        return bool(attempt.trusted("account"))
    lacks_gpus = attempt.gpu_count and not (record.gpu_count or record.gpu_types)
    return bool(lacks_gpus or (attempt.memory_limit and not record.memory_limit))


def part_of(whole: Mapping[str, Any], period: Period, trace: Trace | None) -> dict[str, int]:
    """Return the amounts of a slice that lie in the period."""
    before, after = (_amounts_by(moment, whole, trace) for moment in period)
    return {name: after[name] - before[name] for name in MEASURES}


def _amounts_by(moment: int, whole: Mapping[str, Any], trace: Trace | None) -> Mapping[str, int]:
    start, end = whole["start"], whole["end"]
    if not start < moment < end:
        return _NOTHING if moment <= start else whole
    cput = whole["cput"] * (moment - start) // (end - start)
    if trace:
        earlier = whole["cput_before"]
        first, last = (start, earlier / SECOND), (end, (earlier + whole["cput"]) / SECOND)
        cput = round(cput_at(moment, first, last, whole["run_start"], trace) * SECOND) - earlier
    cut = Cut(whole, moment - start, end - start, cput)
    return {name: each.split(cut, name) if whole[name] else 0 for name, each in MEASURES.items()}

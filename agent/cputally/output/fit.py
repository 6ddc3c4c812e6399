"""The answer to "why won't this start here?"."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict

from cputally.model.table import Table, data_columns
from cputally.output import render
from cputally.output.answer import WIDTH, labelled
from cputally.placement.exec_vnode import format_amount
from cputally.placement.fit import Backfill, Fit
from cputally.placement.shortage import TASKS, Shortage
from cputally.util.text import printable, some_of
from cputally.util.units import count, format_hms, format_number, format_size

MOST_NAMED = 8
VERDICTS = {
    "fits": "fits now",
    "waits": "must wait",
    "cannot": "cannot run here, even with no jobs",
    "unknown": "may or may not run here",
}
ON_THE_REST = {
    "fits": "has room now",
    "waits": "must wait",
    "cannot": "has no room, even with no jobs",
}
_SAID_OF_A_JOB = ("So far", "Reason", "Short of")  # when it starts is the scheduler's to say
ADVICE = (
    "If it is waiting, that is the scheduler's doing: priority, a reservation, a limit or a "
    "queue's rules. cputally sees nodes, not the queue."
)


def write_fit(answer: Fit, form: str) -> None:
    if form == "pbs":
        print(printable(_pbs_line(answer)))
    else:
        row = _row(answer)
        render.write(Table(data_columns(row), [row]), form, lambda: _say(answer), asdict(answer))


def fit_in_words(answer: Fit) -> str:
    """Return what the list of nodes says of a waiting job's request."""
    facts = (f"{label}: {text}." for label, text in _facts(answer) if label in _SAID_OF_A_JOB)
    words = " ".join([f"By the list of nodes, its request {VERDICTS[answer.verdict]}.", *facts])
    return words.replace(" vnode", " node")  # which is PBS's word, and jargon there too


def _say(answer: Fit) -> None:
    parts = [printable(f"{answer.request} {VERDICTS[answer.verdict]}."), labelled(_facts(answer))]
    for paragraph in _paragraphs(answer):
        parts.append(textwrap.fill(printable(paragraph), WIDTH, break_on_hyphens=False))
    print(*filter(None, parts), sep="\n\n")


def _row(answer: Fit) -> dict[str, object]:
    backfill = answer.backfill
    return {
        "request": answer.request,
        "verdict": answer.verdict,
        "exec_vnode": answer.exec_vnode,
        "short": [f"{each.resource}={format_number(each.short_by)}" for each in answer.short],
        "mismatch": answer.mismatch,
        "start_in_seconds": answer.start_in_seconds,
        "waits_for": answer.waits_for,
        "backfill_ncpus": backfill and backfill.ncpus,
        "would_delay": backfill and backfill.would_delay,
        "notes": answer.notes,
        "not_weighed": answer.not_weighed,
        "verdict_on_the_rest": answer.verdict_on_the_rest,
        "suggested_request": answer.suggested_request,
    }


def _pbs_line(answer: Fit) -> str:
    if answer.fits:
        return f"    exec_vnode = {answer.exec_vnode}"
    if answer.verdict == "unknown":
        return f"    comment = Unknown: {' '.join(answer.notes)}"
    reasons = (
        f"Insufficient amount of resource: {each.resource} "
        f"(R: {format_amount(each.requested, each.is_size)} "
        f"A: {format_amount(each.available, each.is_size)})"
        for each in answer.short
    )
    verdict = "Not Running" if answer.verdict == "waits" else "Can Never Run"
    return f"    comment = {verdict}: {answer.mismatch or '; '.join(reasons)}"


def _facts(answer: Fit) -> Iterator[tuple[str, str]]:
    verdict = answer.verdict_on_the_rest or answer.verdict
    if answer.verdict_on_the_rest:
        yield "So far", f"by what is known, it {ON_THE_REST[verdict]}"
    if answer.suggested_request:
        yield "Ask for", answer.suggested_request
    if answer.mismatch:
        yield "Reason", answer.mismatch
    for shortage in answer.short:
        yield "Short of", _shortage(shortage, "free" if verdict == "waits" else "in all")
    if answer.short and answer.chunks_placed:
        yield "Chunks", f"{answer.chunks_placed} of {answer.chunks} can be placed"
    if verdict == "waits":
        yield "Start", _start(answer)
    if answer.waits_for:
        label = "Held by" if answer.start_in_seconds is None else "Waits for"
        yield label, some_of(answer.waits_for, MOST_NAMED)
    if answer.exec_vnode:
        chunks = answer.exec_vnode.replace(")+(", ")\n(").split("\n")
        yield "Placement", some_of(chunks, MOST_NAMED, "+")
    if backfill := answer.backfill:
        gaps = [
            f"{gap.vnode}: {format_number(gap.ncpus)}" + f" (CPU {gap.cpuset})" * bool(gap.cpuset)
            for gap in backfill.vnodes
        ]
        free = f"{count(backfill.ncpus, 'CPU')} free until then, on {some_of(gaps, MOST_NAMED)}"
        yield "Backfill", free if gaps else "no CPU is free until then"


def _shortage(shortage: Shortage, kind: str) -> str:
    by, requested, available = (
        format_size(int(amount)) if shortage.is_size else format_number(amount)
        for amount in (shortage.short_by, shortage.requested, shortage.available)
    )
    if not shortage.host:
        lacking = "room for tasks" if shortage.resource == TASKS else shortage.resource
        return f"{lacking}, by {by}: it needs {requested}, and finds {available}"
    has = f"{shortage.host} has {available} {kind}"
    return f"{shortage.resource}, by {by}: it needs {requested}, and {has}"


def _start(answer: Fit) -> str:
    if answer.start_in_seconds is None:
        return "unknown, for something in its way has no known time limit"
    last = f", when {answer.waits_for[-1]} reaches its time limit" if answer.waits_for else ""
    return f"in {format_hms(answer.start_in_seconds)}{last}; sooner if jobs end early"


def _paragraphs(answer: Fit) -> Iterator[str]:
    if answer.fits:
        yield ADVICE
    if answer.backfill and (text := _small_job(answer.backfill, answer.start_in_seconds)):
        yield text
    yield from answer.notes


def _small_job(backfill: Backfill, window: float | None) -> str | None:
    asked = backfill.walltime
    if not backfill.ncpus:
        return None if asked is None else "No small job can start there now, however short."
    if window is None:
        return None if asked is None else "So it is unknown whether a small job would delay it."
    job = f"A job of up to {count(backfill.ncpus, 'CPU')}"
    if backfill.spare_ncpus == backfill.ncpus:
        return f"{job} would not delay it, however long: the request will not need those CPUs."
    spare = backfill.spare_ncpus
    unless = f", unless it keeps to {count(spare, 'CPU')}" * bool(spare)
    if asked is None:
        return f"{job} would delay it if it ran longer than {format_hms(window)}{unless}."
    if not asked:
        return f"{job} with no time limit would delay it{unless}."
    job += f" for {format_hms(asked)}"
    if backfill.would_delay:
        return f"{job} would delay it by up to {format_hms(asked - window)}{unless}."
    return f"{job} fits the gap, and would not delay it."

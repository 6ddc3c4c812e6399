"""What each path answers.

Everybody sees the metrics, and the running jobs as `squeue` shows them. All else about a job goes
only to its owner, and to those who see all: root, the agent's user and the cluster service.
"""

import gzip
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import parse_qsl

from pydantic import ValidationError

from cputally import __version__
from cputally.daemon.exporter.collector import GZIP_LEVEL, Scraper
from cputally.daemon.exporter.source import Source
from cputally.host import heap
from cputally.http.messages import JSON, TEXT, Caller, Request, Response, error_response
from cputally.model.agent_status import AgentStatus
from cputally.model.records import FinishedQuery, RecordQuery
from cputally.model.run import RUN_LIST, Run
from cputally.sources.ledger import LedgerReader
from cputally.util.errors import CputallyError, UsageError

SMALLEST_COMPRESSED = 1024

Query = TypeVar("Query", bound=RecordQuery)


def _json(body: bytes | str) -> Response:
    return Response(HTTPStatus.OK, JSON, body.encode() if isinstance(body, str) else body)


def _health(problem: str | None, otherwise: str) -> Response:
    status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
    return Response(status, TEXT, f"{problem or otherwise}\n".encode())


def is_costly(request: Request) -> bool:
    """Scrapes are not: those that wait together share one rendering."""
    return request.path.startswith("/api/")


class Refused(CputallyError):
    pass


def _may_see(caller: Caller, run: Run) -> bool:
    is_owner = caller.user is not None and (caller.user == run.user or caller.uid == run.uid)
    return caller.sees_all or is_owner


def _need_proof(caller: Caller) -> None:
    if not (caller.sees_all or caller.user):
        raise Refused(
            "finished jobs and profiles are private, and nothing proves who you are. Ask on the "
            "node itself, or with cputally on a host that has MUNGE, or over TLS with a "
            "certificate or a password"
        )


def _parse_query(kind: type[Query], request: Request) -> Query:
    try:
        return kind.model_validate(dict(parse_qsl(request.query)))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{problem['loc'][0]}: {problem['msg']}") from error


def _jobid(request: Request) -> str:
    if not (jobid := dict(parse_qsl(request.query)).get("jobid")):
        raise UsageError("jobid: give the id of a job")
    return jobid


class Routes:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._started = time.clock_gettime(time.CLOCK_BOOTTIME)
        self._scraper = Scraper(source)
        self._routes: dict[str, Callable[[Request], Response]] = {
            "/": self._index,
            "/metrics": self._metrics,
            "/-/healthy": self._healthy,
            "/-/ready": self._ready,
        }
        self._api: dict[str, Callable[[Request, Caller], Response]] = {
            "/api/v1/status": self._status,
            "/api/v1/jobs": self._jobs,
            "/api/v1/node": self._node,
            "/api/v1/records": self._records,
            "/api/v1/finished": self._finished,
            "/api/v1/runs": self._runs,
            "/api/v1/summary": self._summary,
            "/api/v1/profile": self._profile,
        }

    def answer(self, request: Request) -> Response:
        try:
            if route := self._routes.get(request.path):
                response = route(request)
            elif api_route := self._api.get(request.path):
                response = api_route(request, request.identify())
            else:
                paths = ", ".join([*self._routes, *self._api])
                return error_response(HTTPStatus.NOT_FOUND, f"no such path; try {paths}")
        except Refused as error:
            return error_response(HTTPStatus.FORBIDDEN, str(error))
        except UsageError as error:
            return error_response(HTTPStatus.BAD_REQUEST, str(error))
        except CputallyError as error:
            return error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        if (
            request.takes_gzip
            and not response.compressed
            and len(response.body) > SMALLEST_COMPRESSED
        ):
            return response._replace(body=gzip.compress(response.body, GZIP_LEVEL), compressed=True)
        return response

    def _index(self, request: Request) -> Response:
        lines = "cputally", *self._routes, *self._api, ""
        return Response(HTTPStatus.OK, TEXT, "\n".join(lines).encode())

    def _metrics(self, request: Request) -> Response:
        content_type, body = self._scraper.scrape(request.accept, request.takes_gzip)
        return Response(HTTPStatus.OK, content_type, body, request.takes_gzip)

    def _healthy(self, request: Request) -> Response:
        return _health(self._source.status().stalled, "healthy")

    def _ready(self, request: Request) -> Response:
        status = self._source.status()
        return _health(status.stalled if status.ready else "still finding jobs", "ready")

    def _status(self, request: Request, caller: Caller) -> Response:
        status, now = self._source.status(), time.time()
        booted = now - time.clock_gettime(time.CLOCK_BOOTTIME)
        answer = AgentStatus(
            now=now,
            version=__version__,
            host=status.machine.host,
            boot_id=status.machine.boot_id,
            booted=booted,
            started=booted + self._started,
            ready=status.ready,
            stalled=bool(status.stalled),
            ledger_up=bool(status.ledger and status.ledger.healthy),
            untracked=status.untracked,
            dropped_records=status.ledger.dropped if status.ledger else 0,
            unattributed=sum(status.unattributed.values()),
        )
        return _json(answer.model_dump_json())

    def _listed_runs(self, caller: Caller, with_parts: bool = True) -> list[Run]:
        return [
            run if _may_see(caller, run) else run.as_listed()
            for run in self._source.jobs(with_parts=with_parts)
            if run.state != "finished" or _may_see(caller, run)
        ]

    def _jobs(self, request: Request, caller: Caller) -> Response:
        body = RUN_LIST.dump_json(self._listed_runs(caller), ensure_ascii=True)
        heap.trim_after(body)
        return _json(body)

    def _node(self, request: Request, caller: Caller) -> Response:
        node = self._source.node(self._listed_runs(caller, with_parts=False))
        return _json(json.dumps(asdict(node), separators=(",", ":")))

    def _records(self, request: Request, caller: Caller) -> Response:
        _need_proof(caller)
        query = _parse_query(RecordQuery, request)
        # Not narrowed silently: a reader's cursor would move past records that it never got.
        if not (caller.sees_all or query.user == caller.user):
            raise Refused(
                f"{caller.user} may read only their own records, with user={caller.user}. For a "
                "collector, add that name to the agent's exporter.collectors"
            )
        page = self._source.read_ledger(lambda ledger: ledger.page(query))
        return _json(page.model_dump_json(ensure_ascii=True))

    def _finished(self, request: Request, caller: Caller) -> Response:
        _need_proof(caller)
        query = _parse_query(FinishedQuery, request)
        if not caller.sees_all:
            if query.user not in (None, caller.user):
                raise Refused(f"{caller.user} may see only their own finished jobs")
            query.user = caller.user
        page = self._source.read_ledger(lambda ledger: ledger.finished_page(query))
        return _json(page.model_dump_json(ensure_ascii=True))

    def _stored_runs(self, jobid: str, caller: Caller) -> list[Run]:
        _need_proof(caller)
        runs = self._source.read_ledger(lambda ledger: ledger.runs_of(jobid))
        return [run for run in runs if _may_see(caller, run)]

    def _runs(self, request: Request, caller: Caller) -> Response:
        runs = self._stored_runs(_jobid(request), caller)
        return _json(RUN_LIST.dump_json(runs, ensure_ascii=True))

    def _summary(self, request: Request, caller: Caller) -> Response:
        jobid = _jobid(request)
        runs = [run for run in self._source.jobs(jobid) if _may_see(caller, run)]
        runs = [run for run in runs or self._stored_runs(jobid, caller) if run.jobid == jobid]
        limits = self._source.config.advice
        like_jobs = {}
        with suppress(CputallyError):  # with no ledger, the advice rests on the job alone
            for run in sorted(runs, key=lambda run: run.start or 0)[-1:]:
                uses = self._source.read_ledger(
                    partial(LedgerReader.like_jobs, run=run, limits=limits)
                )
                like_jobs[run.key] = [use.as_json() for use in uses]
        answer = {
            "runs": [run.model_dump(mode="json") for run in runs],
            "advice": limits.model_dump(),
            "like_jobs": like_jobs,
        }
        return _json(json.dumps(answer))

    def _profile(self, request: Request, caller: Caller) -> Response:
        _need_proof(caller)
        if not (key := dict(parse_qsl(request.query)).get("key")):
            raise UsageError("key: give the key of a job or a record")
        read = self._source.read_ledger
        is_allowed = caller.sees_all or read(lambda ledger: ledger.owner_of(key)) == caller.user
        if not (trace := is_allowed and read(lambda ledger: ledger.trace(key))):
            return error_response(HTTPStatus.NOT_FOUND, "no profile that you may see has that key")
        return _json(trace.model_dump_json())

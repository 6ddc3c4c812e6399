"""What each path answers."""

import gzip
import json
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from urllib.parse import parse_qsl

from pydantic import ValidationError

from cputally.daemon.exporter.collector import GZIP_LEVEL, Scraper
from cputally.daemon.exporter.source import Source
from cputally.host import heap
from cputally.model.job import JOB_LIST
from cputally.model.records import RecordQuery
from cputally.util.errors import CputallyError
from cputally.web.messages import JSON, TEXT, Request, Response, error_response

SMALLEST_COMPRESSED = 1024


def _json(body: bytes | str) -> Response:
    return Response(HTTPStatus.OK, JSON, body.encode() if isinstance(body, str) else body)


def _verdict(problem: str | None, otherwise: str) -> Response:
    status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
    return Response(status, TEXT, f"{problem or otherwise}\n".encode())


class Routes:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._scraper = Scraper(source)
        self._routes: dict[str, Callable[[Request], Response]] = {
            "/": self._index,
            "/metrics": self._metrics,
            "/-/healthy": self._healthy,
            "/-/ready": self._ready,
            "/api/v1/jobs": self._jobs,
            "/api/v1/node": self._node,
            "/api/v1/records": self._records,
            "/api/v1/profile": self._profile,
        }

    def answer(self, request: Request) -> Response:
        if not (route := self._routes.get(request.path)):
            return error_response(
                HTTPStatus.NOT_FOUND, f"no such path; try {', '.join(self._routes)}"
            )
        try:
            response = route(request)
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
        return Response(HTTPStatus.OK, TEXT, "\n".join(["cputally", *self._routes, ""]).encode())

    def _metrics(self, request: Request) -> Response:
        content_type, body = self._scraper.scrape(request.accept, request.takes_gzip)
        return Response(HTTPStatus.OK, content_type, body, request.takes_gzip)

    def _healthy(self, request: Request) -> Response:
        return _verdict(self._source.status().stalled, "healthy")

    def _ready(self, request: Request) -> Response:
        status = self._source.status()
        return _verdict(status.stalled if status.ready else "still finding jobs", "ready")

    def _jobs(self, request: Request) -> Response:
        body = JOB_LIST.dump_json(self._source.jobs(), ensure_ascii=True)
        heap.trim_after(body)
        return _json(body)

    def _node(self, request: Request) -> Response:
        if not (node := self._source.node(self._source.jobs())):
            raise CputallyError("the node's CPUs and memory cannot be read; see the agent's log")
        return _json(json.dumps(asdict(node), separators=(",", ":")))

    def _records(self, request: Request) -> Response:
        try:
            query = RecordQuery.model_validate(dict(parse_qsl(request.query)))
        except ValidationError as error:
            problem = error.errors()[0]
            return error_response(HTTPStatus.BAD_REQUEST, f"{problem['loc'][0]}: {problem['msg']}")
        return _json(self._source.records(query).model_dump_json(ensure_ascii=True))

    def _profile(self, request: Request) -> Response:
        if not (key := dict(parse_qsl(request.query)).get("key")):
            return error_response(HTTPStatus.BAD_REQUEST, "key: give the key of a job or a record")
        if not (trace := self._source.trace(key)):
            return error_response(HTTPStatus.NOT_FOUND, "the ledger has no profile with that key")
        return _json(trace.model_dump_json())

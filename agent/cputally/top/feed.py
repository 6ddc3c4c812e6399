"""Asks the agent again and again, off the thread that draws."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from pydantic import TypeAdapter

from cputally.model.profile import Row, Trace
from cputally.model.run import Run
from cputally.placement.view import NodeView
from cputally.util.errors import CputallyError

NODE = TypeAdapter(NodeView)

Answer = TypeVar("Answer")


class Client(Protocol):
    def get(self, path: str, parse: Callable[[bytes], Answer], **query: object) -> Answer: ...

    def jobs(self) -> list[Run]: ...

    def trace(self, key: str) -> Trace | None: ...


@dataclass(frozen=True)
class Snapshot:
    at: float
    jobs: list[Run]
    node: NodeView | None


class Feed:
    """Its threads are daemons, so that an agent that hangs never delays quitting."""

    def __init__(self, client: Client, refresh: float) -> None:
        self.refresh = refresh
        self._client = client
        self._stopped = threading.Event()

    def fetch(self) -> Snapshot:
        jobs = self._client.jobs()
        try:
            node = self._client.get("/api/v1/node", NODE.validate_json)
        except CputallyError as error:
            if isinstance(error.__cause__, OSError):  # it has just gone away
                raise
            node = None  # show the jobs even without the CPU map
        return Snapshot(time.monotonic(), jobs, node)

    def start(self, deliver: Callable[[Snapshot | CputallyError], object]) -> None:
        def poll() -> None:
            while not self._stopped.wait(self.refresh):
                try:
                    deliver(self.fetch())
                except CputallyError as error:
                    deliver(error)

        threading.Thread(target=poll, name="feed", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def fetch_profile(self, run: Run, deliver: Callable[[list[Row]], object]) -> None:
        def fetch() -> None:
            try:
                trace = self._client.trace(run.key)
            except CputallyError:  # the ledger is off, or the agent is down
                return
            deliver(trace.rows(run) if trace else [])

        threading.Thread(target=fetch, name="profile", daemon=True).start()

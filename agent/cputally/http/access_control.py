"""Who gets an answer, by the web config in force."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from cputally.http.passwords import Passwords
from cputally.http.tls import Tls
from cputally.http.webconfig import WebConfig


class AccessControl:
    def __init__(self, config: WebConfig) -> None:
        self.config = config
        self.collectors: tuple[str, ...] = ()
        self.passwords = Passwords()
        self._lock = threading.Lock()
        self._full_at = 0.0  # when the rate limit's bucket will be full again

    def is_within_rate(self, now: float) -> bool:
        if not (limit := self.config.rate_limit):
            return True
        with self._lock:
            full_at = max(self._full_at, now)
            if full_at - now > (limit.burst - 1) * limit.interval:
                return False
            self._full_at = full_at + limit.interval
            return True

    def peer(self, host: str | None) -> "Peer":
        return Peer(self, host, self.config.tls if host else None)


@dataclass(frozen=True)
class Peer:
    """One connection. With no host it is on the local socket, which its file mode guards."""

    access: AccessControl
    host: str | None
    tls: Tls | None  # as it was when the client connected

    @property
    def outdated(self) -> bool:
        """A reload has changed who may connect, so the client must do that again."""
        now = self.access.config.tls
        return bool(self.host) and (now and now.terms) != (self.tls and self.tls.terms)

    @property
    def headers(self) -> Mapping[str, str]:
        return self.access.config.headers

    def check(self, authorization: str) -> HTTPStatus:
        users = self.access.config.users
        if self.host and not self.access.is_within_rate(time.monotonic()):
            return HTTPStatus.TOO_MANY_REQUESTS
        if not (self.host and users):
            return HTTPStatus.OK
        return self.access.passwords.check(users, authorization, self.host)

"""Who gets an answer, by the web config in force."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from cputally.exporter.passwords import Passwords
from cputally.exporter.tls import Tls
from cputally.exporter.webconfig import WebConfig


class Gate:
    def __init__(self, config: WebConfig) -> None:
        self.config = config
        self.passwords = Passwords()

    def visit(self, host: str | None) -> "Visit":
        return Visit(self, host, self.config.tls if host else None)


@dataclass(frozen=True)
class Visit:
    """One connection. With no host it is on the local socket, which its file mode guards."""

    gate: Gate
    host: str | None
    tls: Tls | None  # as it was when the client connected

    @property
    def outdated(self) -> bool:
        """A reload has changed who may connect, so the client must do that again."""
        now = self.gate.config.tls
        return bool(self.host) and (now and now.terms) != (self.tls and self.tls.terms)

    @property
    def headers(self) -> Mapping[str, str]:
        return self.gate.config.headers

    def check(self, authorization: str) -> HTTPStatus:
        users = self.gate.config.users
        if not (self.host and users):
            return HTTPStatus.OK
        return self.gate.passwords.check(users, authorization, self.host)

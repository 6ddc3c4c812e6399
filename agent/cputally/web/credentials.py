"""What a command shows to an agent that asks for TLS or a password."""

import argparse
import base64
import os
import ssl
from dataclasses import dataclass, fields
from pathlib import Path

from cputally.util.errors import UsageError
from cputally.util.files import read_text

MAX_PASSWORD_BYTES = 4096


@dataclass(frozen=True)
class Credentials:
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str | None = None
    password_file: Path | None = None

    @classmethod
    def from_flags(cls, arguments: argparse.Namespace) -> "Credentials":
        access = cls(*(getattr(arguments, f"agent_{field.name}", None) for field in fields(cls)))
        if access != cls() and not arguments.agent:
            raise UsageError("the local agent needs no certificate or password; add --agent URL")
        if bool(access.user) != bool(access.password_file):
            raise UsageError("basic auth needs both --agent-user and --agent-password-file")
        if access.key and not access.cert:
            raise UsageError("--agent-key needs its certificate; add --agent-cert")
        return access

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise UsageError(f"--agent-ca: {self.ca}: {_reason(error, 'a CA')}") from error
        if self.cert:
            try:
                context.load_cert_chain(self.cert, self.key)
            except OSError as error:
                files = f"{self.cert} with {self.key}" if self.key else self.cert
                reason = _reason(error, "a certificate and its key")
                raise UsageError(f"--agent-cert: {files}: {reason}") from error
        return context

    def headers(self) -> dict[str, str]:
        if not (self.user and self.password_file):
            return {}
        password = read_text(self.password_file, MAX_PASSWORD_BYTES).strip()  # as Prometheus does
        token = base64.b64encode(os.fsencode(self.user) + b":" + password.encode())
        return {"Authorization": f"Basic {token.decode()}"}


def _reason(error: OSError, wanted: str) -> str:
    if isinstance(error, ssl.SSLError):
        return f"give {wanted}, as PEM"
    return f"cannot read it: {error.strerror}"

"""What a command shows to a server that asks for TLS or a password."""

import argparse
import base64
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from cputally.util.errors import UsageError
from cputally.util.files import read_text

MAX_PASSWORD_BYTES = 4096
PARTS = ("ca", "cert", "key", "user", "password_file")


@dataclass(frozen=True)
class Credentials:
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str | None = None
    password_file: Path | None = None
    server: str = "agent"  # the flag that names the server, and begins the flags for these

    @classmethod
    def from_flags(cls, arguments: argparse.Namespace, server: str = "agent") -> "Credentials":
        given = {part: getattr(arguments, f"{server}_{part}", None) for part in PARTS}
        if any(given.values()) and not getattr(arguments, server):
            raise UsageError(
                f"the local agent needs no certificate or password; add --{server} URL"
            )
        if bool(given["user"]) != bool(given["password_file"]):
            raise UsageError(f"basic auth needs both --{server}-user and --{server}-password-file")
        if given["key"] and not given["cert"]:
            raise UsageError(f"--{server}-key needs its certificate; add --{server}-cert")
        return cls(**given, server=server)

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise UsageError(f"--{self.server}-ca: {self.ca}: {_reason(error, 'a CA')}") from error
        if self.cert:
            try:
                context.load_cert_chain(self.cert, self.key)
            except OSError as error:
                files = f"{self.cert} with {self.key}" if self.key else self.cert
                reason = _reason(error, "a certificate and its key")
                raise UsageError(f"--{self.server}-cert: {files}: {reason}") from error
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

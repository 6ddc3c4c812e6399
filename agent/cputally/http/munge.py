"""MUNGE credentials, through its own two programs. One is good for a single request."""

import hashlib
import re
import subprocess

from cputally.util.errors import CputallyError

SCHEME = "MUNGE"
TIME_TO_LIVE = 120  # seconds
TIMEOUT = 30
# By unmunge's exit status, since it prints no words for these.
REFUSALS = {
    15: "it has expired; do the two hosts' clocks agree?",
    16: "it is dated in the future; do the two hosts' clocks agree?",
    17: "it has been used before",
}


class MungeError(CputallyError):
    pass


def _payload(method: str, name: str, query: str, body: bytes) -> bytes:
    """Ties a credential to its request, and keeps one that was made for Slurm from passing."""
    request = hashlib.sha256(f"{method} {name} {query} ".encode() + body)
    return f"cputally {request.hexdigest()}".encode()


def _run(command: list[str], given: bytes) -> bytes:
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=TIMEOUT)
    except FileNotFoundError:
        raise MungeError(f"{command[0]} is not installed") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MungeError(f"{command[0]} failed: {error}") from error
    if done.returncode:
        said = done.stderr.strip().decode(errors="replace")[:200] or f"status {done.returncode}"
        raise MungeError(REFUSALS.get(done.returncode, said))
    return done.stdout


def sign(method: str, name: str, query: str, body: bytes) -> str:
    payload = _payload(method, name, query, body)
    return _run(["munge", f"--ttl={TIME_TO_LIVE}"], payload).decode().strip()


def uid_that_signed(credential: str, method: str, name: str, query: str, body: bytes) -> int:
    """Raises MungeError. munged itself refuses a credential that has expired or has been used."""
    head, _, payload = _run(["unmunge", "--numeric"], credential.encode()).partition(b"\n\n")
    uid = re.search(rb"^UID: +(\d+)$", head, re.MULTILINE)
    if not uid or payload.rstrip(b"\n") != _payload(method, name, query, body):
        raise MungeError("the credential was made for another request")
    return int(uid[1])

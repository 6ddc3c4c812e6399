"""Makes and reads MUNGE credentials, through its own two programs."""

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


def encode(payload: bytes, only_for_root: bool = False) -> str:
    restriction = ["--restrict-uid=0"] if only_for_root else []
    return _run(["munge", f"--ttl={TIME_TO_LIVE}", *restriction], payload).decode().strip()


def decode(credential: str) -> tuple[int, bytes]:
    """Return who made it, and its payload. munged refuses one that has expired or been used."""
    printed = _run(["unmunge", "--keys=UID"], credential.encode(errors="replace"))
    if not (parts := re.fullmatch(rb"UID: [^\n]*\((\d+)\)\n\n(.*)", printed, re.DOTALL)):
        raise MungeError("the credential was made for another request")
    return int(parts[1]), parts[2].rstrip(b"\n")


def _payload(method: str, name: str, query: str, body: bytes) -> bytes:
    """Tie a credential to its request, and keep one that was made for Slurm from passing."""
    request = hashlib.sha256(f"{method} {name} {query} ".encode() + body)
    return f"cputally {request.hexdigest()}".encode()


def sign(method: str, name: str, query: str, body: bytes) -> str:
    """Return a credential for one request to the cluster service."""
    return encode(_payload(method, name, query, body))


def uid_that_signed(credential: str, method: str, name: str, query: str, body: bytes) -> int:
    uid, payload = decode(credential)
    if payload != _payload(method, name, query, body):
        raise MungeError("the credential was made for another request")
    return uid

"""Checks basic auth. A right password costs bcrypt once, and wrong ones share a small budget."""

import base64
import hashlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TypeVar

BCRYPT_READS = 72  # bytes of a password
CPU_SHARE = 0.01  # of one CPU, for each of the two budgets
BURST = 0.5  # CPU seconds
REMEMBERED = 1024

Key = TypeVar("Key")


class Budget:
    """CPU time, as a token bucket."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._full_at = 0.0

    @property
    def spent(self) -> bool:
        return (self._full_at - self._clock()) * CPU_SHARE >= BURST

    def charge(self, seconds: float) -> None:
        self._full_at = max(self._full_at, self._clock()) + seconds / CPU_SHARE


class Passwords:
    """It outlives reloads, so that a scraper which has logged in stays in during a flood."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._salt = os.urandom(16)
        self._hashing = threading.Lock()
        self._right: dict[bytes, None] = {}
        self._wrong: dict[bytes, None] = {}
        # Hosts that have failed have a budget of their own, so that they lock no other out.
        self._failed_hosts: dict[str, None] = {}
        self._budgets = {True: Budget(clock), False: Budget(clock)}

    def check(self, users: Mapping[str, str], authorization: str, host: str) -> HTTPStatus:
        """OK, UNAUTHORIZED, or TOO_MANY_REQUESTS if the password was not looked at."""
        if not (credentials := _parse(authorization)):
            return HTTPStatus.UNAUTHORIZED
        user, password = credentials
        # An unknown name costs as much as a known one, so timing does not tell them apart.
        hashed = users.get(user) or next(iter(users.values()))
        attempt = repr((user, user in users, hashed, password)).encode()
        digest = hashlib.blake2b(attempt, key=self._salt, digest_size=32).digest()
        if known := self._without_hashing(digest, host):
            return known
        with self._hashing:
            if known := self._without_hashing(digest, host):
                return known
            import bcrypt

            began = time.thread_time()
            if bcrypt.checkpw(password, hashed.encode()) and user in users:
                _remember(self._right, digest)
                self._failed_hosts.pop(host, None)
                return HTTPStatus.OK
            self._budgets[host in self._failed_hosts].charge(time.thread_time() - began)
            _remember(self._wrong, digest)
            _remember(self._failed_hosts, host)
            return HTTPStatus.UNAUTHORIZED

    def _without_hashing(self, digest: bytes, host: str) -> HTTPStatus | None:
        if digest in self._right:
            return HTTPStatus.OK
        if digest in self._wrong:
            return HTTPStatus.UNAUTHORIZED
        spent = self._budgets[host in self._failed_hosts].spent
        return HTTPStatus.TOO_MANY_REQUESTS if spent else None


def _parse(authorization: str) -> tuple[str, bytes] | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        if scheme.lower() == "basic" and colon:
            return user.decode(), password[:BCRYPT_READS]
    except ValueError:
        pass
    return None


def _remember(recent: dict[Key, None], key: Key) -> None:
    recent[key] = None
    if len(recent) > REMEMBERED:
        del recent[next(iter(recent))]

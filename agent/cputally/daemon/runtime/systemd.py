"""sd_notify: readiness, reloads and the watchdog. Without systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


class ServiceManager:
    def __init__(self) -> None:
        # Taken out of the environment, so that a verdict command cannot speak for the agent.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog_period = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6 / 3
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if address else None

    def tell(self, *fields: str) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.sendto("\n".join(fields).encode(), socket.MSG_DONTWAIT, self._address)

    def reloading(self) -> None:
        self.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

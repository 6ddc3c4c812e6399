"""The free space of paths, any of which may be a mount that never answers."""

import os
import threading
import time
from collections.abc import Iterable

NO_ANSWER = "it does not answer"
NOT_YET = "it has not been measured yet"


class FreeSpace:
    """Each path has at most one thread asking, so a hung mount holds up nothing else."""

    def __init__(self) -> None:
        self._answers: dict[str, int | str] = {}
        self._asking: dict[str, threading.Thread] = {}

    def answer(self, path: str) -> int | str:
        """The bytes that an ordinary user may still write, or why that is unknown."""
        return self._answers.get(path, NO_ANSWER if path in self._asking else NOT_YET)

    def refresh(self, paths: Iterable[str]) -> None:
        self._asking = {path: thread for path, thread in self._asking.items() if thread.is_alive()}
        for path in set(paths):
            if path in self._asking:
                self._answers[path] = NO_ANSWER
            else:
                thread = threading.Thread(target=self._ask, args=[path], name="space", daemon=True)
                thread.start()
                self._asking[path] = thread

    def wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._asking.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _ask(self, path: str) -> None:
        try:
            figures = os.statvfs(path)
        except OSError as error:
            self._answers[path] = error.strerror or "it cannot be read"
        else:
            self._answers[path] = figures.f_bavail * figures.f_frsize

"""Threads for calls that may never return."""

import queue
import threading
import time
from collections.abc import Callable

from cputally.daemon.runtime.error_counter import ErrorCounter

STUCK_AFTER = 0.5
MAX_THREADS = 32


class Workers:
    """One thread does the work. Another starts only while all of them are stuck."""

    def __init__(self, name: str, errors: ErrorCounter) -> None:
        self._errors = errors
        self._name = name
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._threads = 0
        self._idle = False
        self._count_lock = threading.Lock()
        self._progress_at = time.monotonic()

    @property
    def backlog(self) -> int:
        return self._tasks.qsize()

    def submit(self, task: Callable[[], object]) -> None:
        if self._tasks.empty():
            self._progress_at = time.monotonic()
        self._tasks.put(task)
        self.replace_stuck_threads()

    def close(self) -> None:
        """The threads end once the tasks that were submitted are done."""
        self._tasks.put(None)

    def replace_stuck_threads(self) -> None:
        stuck = not self._tasks.empty() and time.monotonic() - self._progress_at > STUCK_AFTER
        with self._count_lock:
            if self._threads == 0 or (stuck and self._threads < MAX_THREADS):
                self._progress_at = time.monotonic()
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1

    def _work(self) -> None:
        while True:
            with self._count_lock:
                if self._idle:  # one idle thread is enough, so the spares end
                    self._threads -= 1
                    return
                self._idle = True
            task = self._tasks.get()
            self._idle, self._progress_at = False, time.monotonic()
            if task is None:
                self.close()  # so that the next thread ends too
                return
            try:
                task()
            except Exception as error:
                self._errors.report_bug("a look-up", error)
            del task

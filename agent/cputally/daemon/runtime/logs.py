"""The agent's log: stderr, one line for each message, written by a thread of its own."""

import logging
import os
import queue
import sys
import threading
import time
from contextlib import suppress

from cputally.util.text import printable

MAX_WAITING_LINES = 20_000
RECORDS = "cputally.sources"


class BackgroundHandler(logging.Handler):
    """A reader that stops reading must not stop the agent, so lines wait, and then are dropped."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str] = queue.Queue(MAX_WAITING_LINES)
        self._dropped = 0
        # The journal has its own timestamps.
        self._dated = "JOURNAL_STREAM" not in os.environ
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage()
        if record.name != RECORDS:
            line = f"{record.levelname.lower()}: {printable(line)}"
            if self._dated:
                line = f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {line}"
            if record.exc_info:
                trace = logging.Formatter().formatException(record.exc_info)
                line = "\n".join([line, *map(printable, trace.split("\n"))])
        try:
            if self._dropped:
                self._lines.put_nowait(f"warning: the log was not read; {self._dropped} lines lost")
                self._dropped = 0
            self._lines.put_nowait(line)
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        with self._lines.all_tasks_done:
            self._lines.all_tasks_done.wait_for(lambda: not self._lines.unfinished_tasks, 2)

    def _write(self) -> None:
        while True:
            rest = f"{self._lines.get()}\n".encode(errors="backslashreplace")
            with suppress(OSError):
                while rest:
                    rest = rest[os.write(sys.stderr.fileno(), rest) :]
            self._lines.task_done()


def log_in_background() -> None:
    logging.basicConfig(level=logging.INFO, handlers=[BackgroundHandler()], force=True)

"""Runs a reader in a second process, so that one CPU parses while another uses the results."""

import gc
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NoReturn, TypeVar

from cputally.util.errors import CputallyError

Item = TypeVar("Item")
Reader = Callable[[Callable[[Item], None]], None]  # it passes each item to what it is given


@contextmanager
def read_ahead(read: Reader[Item], batch: int) -> Iterator[Iterator[Item]]:
    """Start the reader, and give its items. It stays one batch ahead. Call this before any thread.

    A CputallyError that it raises is raised here, after the items that came before it.
    """
    source, sink = os.pipe()
    if not (pid := os.fork()):
        os.close(source)
        _send(read, batch, sink)
    os.close(sink)
    try:
        with open(source, "rb") as pipe:
            yield _receive(pipe)
    finally:
        # A caller that ignores SIGCHLD has no child to wait for.
        with suppress(ProcessLookupError, ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _send(read: Reader[Item], batch: int, sink: int) -> NoReturn:
    """Write batches, each with whether it is the last, and the error that ended it if one did."""
    items: list[Item] = []

    def flush(is_last: bool, error: CputallyError | None = None) -> None:
        pipe.write(pickle.dumps((items, is_last, error)))
        pipe.flush()
        items.clear()

    def add(item: Item) -> None:
        items.append(item)
        if len(items) == batch:
            flush(False)

    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        gc.set_threshold(100_000)  # a batch is many objects, and none of them is garbage
        with open(sink, "wb") as pipe:
            try:
                read(add)
            except CputallyError as error:
                flush(True, error)
            else:
                flush(True)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _receive(pipe: BinaryIO) -> Iterator[Item]:
    is_last = False
    while not is_last:
        try:
            items, is_last, error = pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):
            raise CputallyError("the process that reads the input was stopped halfway") from None
        yield from items
        if error:
            raise error

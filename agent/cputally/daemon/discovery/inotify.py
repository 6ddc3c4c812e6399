"""Directory watches."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from cputally._linux import ffi, lib

_HEADER = struct.Struct("iIII")
_APPEARED = lib.IN_CREATE | lib.IN_MOVED_TO
_MASK = _APPEARED | lib.IN_DELETE | lib.IN_MOVED_FROM | lib.IN_ONLYDIR


class Event(NamedTuple):
    watch: int
    mask: int
    name: str

    @property
    def overflowed(self) -> bool:
        return bool(self.mask & lib.IN_Q_OVERFLOW)

    @property
    def appeared(self) -> bool:
        return bool(self.mask & _APPEARED)

    @property
    def is_directory(self) -> bool:
        return bool(self.mask & lib.IN_ISDIR)


class Inotify:
    """With no instance to be had, `fd` is -1 and every watch fails, so callers rescan."""

    def __init__(self) -> None:
        self.fd = lib.inotify_init1(lib.IN_CLOEXEC | lib.IN_NONBLOCK)

    def watch(self, directory: str) -> int:
        watch = lib.inotify_add_watch(self.fd, os.fsencode(directory), _MASK)
        if watch < 0:
            raise OSError(ffi.errno, os.strerror(ffi.errno), directory)
        return watch

    def unwatch(self, watch: int) -> None:
        # cgroup2 keeps the watch of a removed directory until it is taken off.
        lib.inotify_rm_watch(self.fd, watch)

    def read(self) -> Iterator[Event]:
        """Every event that waits."""
        while self.fd >= 0:
            try:
                data = os.read(self.fd, 16384)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                watch, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                yield Event(watch, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0")))

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)

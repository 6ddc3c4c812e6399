"""Hears of entries that are made in, or removed from, some directories."""

from collections.abc import Iterator
from typing import NamedTuple

from cputally import _fastpath as native

_APPEARED = native.IN_CREATE | native.IN_MOVED_TO
_MASK = _APPEARED | native.IN_DELETE | native.IN_MOVED_FROM | native.IN_ONLYDIR


class Event(NamedTuple):
    watch: int
    mask: int
    name: str

    @property
    def overflowed(self) -> bool:
        return bool(self.mask & native.IN_Q_OVERFLOW)

    @property
    def appeared(self) -> bool:
        return bool(self.mask & _APPEARED)

    @property
    def is_directory(self) -> bool:
        return bool(self.mask & native.IN_ISDIR)


class DirectoryWatches:
    """If the kernel gives no inotify instance, `fd` is -1 and every watch fails."""

    def __init__(self) -> None:
        self._inotify = native.Inotify()
        self.fd = self._inotify.fd

    def watch(self, directory: str) -> int:
        return self._inotify.watch(directory, _MASK)

    def unwatch(self, watch: int) -> None:
        """Needed even for a removed directory: cgroup2 keeps its watch until then."""
        self._inotify.unwatch(watch)

    def read(self) -> Iterator[Event]:
        """Every event that waits."""
        while events := self._inotify.read():
            yield from (Event(**event) for event in events)

    def close(self) -> None:
        self._inotify.close()

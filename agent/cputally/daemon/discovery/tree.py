"""Follows the part of the cgroup tree that the layouts can match.

It goes below a job only along the path to its payloads, so nothing that a job makes inside its
own subtree is ever seen. The main thread calls it, and job_discovery turns what it sees into runs.
"""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from cputally.daemon.discovery.directory_watches import DirectoryWatches, Event
from cputally.daemon.runtime.loop import STALLED_AFTER
from cputally.model.schedulers import Layout
from cputally.util.text import decode


@dataclass(slots=True, eq=False)
class Directory:
    path: str
    inode: int
    depth: int  # below the root; or, inside a job, below the job
    parent: "Directory | None"
    candidates: Sequence[Layout] = ()  # those that may match further down
    layout: Layout | None = None  # set in a job and below it
    path_id: str = ""  # set in a job
    watch: int | None = None
    children: dict[str, "Directory"] = field(default_factory=dict)

    @property
    def is_job(self) -> bool:
        return self.layout is not None and self.depth == 0

    @property
    def is_payload(self) -> bool:
        return self.layout is not None and self.depth == len(self.layout.payload or ()) > 0

    @property
    def is_branch(self) -> bool:
        return self.layout is None or self.depth < len(self.layout.payload or ())

    @property
    def job(self) -> "Directory":
        return self.parent.job if self.parent and not self.is_job else self

    @property
    def exclusive_layout(self) -> Layout | None:
        """The layout whose jobs, and nothing else, this directory holds."""
        for layout in self.candidates:
            if layout.parent_is_exclusive and self.depth == len(layout.path) - 1 > 0:
                return layout
        return None


class Listener(Protocol):
    def appeared(self, directory: Directory, just_made: bool) -> bool:
        """False declines the directory, and a later rescan offers it again.

        Raises FileNotFoundError if it is already gone.
        """

    def vanished(self, directory: Directory) -> None: ...

    def missed(self, job: Directory) -> None:
        """A job came and went before it could be opened."""

    def ignored(self, parent: Directory) -> None:
        """A directory that is not followed came or went in this one."""

    def report_error(self, kind: str, message: str) -> None: ...


class CgroupTree:
    def __init__(self, root: str, layouts: Sequence[Layout], listener: Listener) -> None:
        self.watches = DirectoryWatches()
        self.root = Directory(root, 0, 0, None, layouts)
        self._listener = listener
        self._by_watch: dict[int, Directory] = {}
        self._waiting: deque[Event] = deque()
        self._drained_at = 0.0
        self.events_lost = False
        self.incomplete = True  # something is unwatched, unread or declined

    @property
    def needs_rescan(self) -> bool:
        return self.incomplete or self.events_lost

    def drain(self) -> None:
        """Call at least every second. Events carry no time, so they are dated by this call."""
        began = time.monotonic()
        for event in self._events():
            if event.overflowed:
                self.events_lost = True
                self._listener.report_error("overflow", "the inotify queue overflowed; rescanning")
            elif event.is_directory and (parent := self._by_watch.get(event.watch)):
                punctual = time.monotonic() - self._drained_at < STALLED_AFTER
                known = parent.children.get(event.name)
                self._reconcile(parent, event.name, event.appeared, punctual)
                # A removal that left this job in place was of an earlier job with the same name.
                outlived = known and not event.appeared and parent.children.get(event.name) is known
                if known and outlived and known.is_job:
                    self._listener.missed(known)
                elif not known and event.name not in parent.children:
                    self._listener.ignored(parent)
        self._drained_at = began

    def _events(self) -> Iterator[Event]:
        while True:
            if not self._waiting:
                self._waiting.extend(self.watches.read())
            if not self._waiting:
                return
            yield self._waiting.popleft()

    def has_news_of(self, directory: Directory) -> bool:
        """Tell whether a child may have come or gone that the listener has not heard of."""
        self._waiting.extend(self.watches.read())
        news = (each for each in self._waiting if each.overflowed or each.watch == directory.watch)
        return self.needs_rescan or any(news)

    def rescan(self) -> None:
        inside_jobs = self.needs_rescan
        self.incomplete = self.events_lost = False
        self._scan(self.root, just_made=False, inside_jobs=inside_jobs)

    def set_layouts(self, layouts: Sequence[Layout]) -> None:
        """Jobs that are being followed are followed to their end, whatever the new layouts."""
        self.root.candidates = layouts
        self._renew_candidates(self.root)
        self.rescan()

    def _renew_candidates(self, parent: Directory) -> None:
        for name, child in parent.children.items():
            if child.layout is None:
                child.candidates = _deeper_layouts(parent, name)
                self._renew_candidates(child)

    def _reconcile(self, parent: Directory, name: str, created: bool, punctual: bool) -> None:
        """Compares one entry with the file system, since its event may be out of date."""
        known = parent.children.get(name)
        child = known or _classify(parent, name)
        if child is None:
            return
        try:
            self._ensure(parent, name, os.lstat(child.path).st_ino, just_made=punctual)
        except FileNotFoundError:
            if name in parent.children:
                self._remove(parent, name)
            elif created and child.is_job and not known:
                self._listener.missed(child)
        except OSError as error:
            self._cannot("read", child, error)

    def _ensure(self, parent: Directory, name: str, inode: int, just_made: bool) -> bool:
        """Follows the directory if a layout wants it. Returns whether it was followed already."""
        if known := parent.children.get(name):
            if known.inode == inode:
                return True
            self._remove(parent, name)
        if child := _classify(parent, name):
            child.inode = inode
            if not self._listener.appeared(child, just_made):
                self.incomplete = True
                return False
            parent.children[name] = child
            if child.is_branch:
                self._scan(child, just_made, inside_jobs=True)
        return False

    def _scan(self, directory: Directory, just_made: bool, inside_jobs: bool) -> None:
        self._watch(directory)
        try:
            with os.scandir(directory.path) as entries:
                found = {e.name: e.inode() for e in entries if e.is_dir(follow_symlinks=False)}
        except FileNotFoundError:
            found = {}
        except OSError as error:
            self._cannot("read", directory, error)
            return
        for name in directory.children.keys() - found.keys():
            # A listing can skip an entry when its neighbour is removed under it.
            self._reconcile(directory, name, created=False, punctual=False)
        for name in sorted(found, key=found.__getitem__):
            with suppress(FileNotFoundError):
                if self._ensure(directory, name, found[name], just_made):
                    child = directory.children[name]
                    if child.is_branch and (inside_jobs or child.layout is None):
                        self._scan(child, just_made, inside_jobs)

    def _watch(self, directory: Directory) -> None:
        if directory.watch is not None:
            return
        try:
            directory.watch = self.watches.watch(directory.path)
            self._by_watch[directory.watch] = directory
        except FileNotFoundError:
            pass
        except OSError as error:
            self._cannot("watch", directory, error)

    def _cannot(self, verb: str, directory: Directory, error: OSError) -> None:
        self.incomplete = True
        message = f"cannot {verb} {directory.path}: {error.strerror}"
        if verb == "watch":
            message += "; rescanning instead. Check the sysctls fs.inotify.max_user_*"
        self._listener.report_error(verb, message)

    def _remove(self, parent: Directory, name: str) -> None:
        directory = parent.children.pop(name)
        for inner in list(directory.children):
            self._remove(directory, inner)
        if directory.watch is not None and self._by_watch.get(directory.watch) is directory:
            del self._by_watch[directory.watch]
            self.watches.unwatch(directory.watch)
        self._listener.vanished(directory)


def _deeper_layouts(parent: Directory, name: str) -> list[Layout]:
    return [
        layout
        for layout in parent.candidates
        if len(layout.path) > parent.depth + 1 and layout.path[parent.depth].fullmatch(name)
    ]


def _classify(parent: Directory, name: str) -> Directory | None:
    path = f"{parent.path}/{name}"
    if parent.layout:
        if (parent.layout.payload or ())[parent.depth].fullmatch(name):
            return Directory(path, 0, parent.depth + 1, parent, layout=parent.layout)
        return None
    # A directory that may hold jobs is no job itself, so that no time is counted twice.
    if deeper := _deeper_layouts(parent, name):
        return Directory(path, 0, parent.depth + 1, parent, deeper)
    for layout in parent.candidates:
        if len(layout.path) == parent.depth + 1 and (path_id := layout.id_in(name)):
            return Directory(path, 0, 0, parent, layout=layout, path_id=decode(path_id))
    return None

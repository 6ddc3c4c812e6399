class _Ffi:
    errno: int

class _Lib:
    IN_CLOEXEC: int
    IN_NONBLOCK: int
    IN_CREATE: int
    IN_DELETE: int
    IN_MOVED_FROM: int
    IN_MOVED_TO: int
    IN_ISDIR: int
    IN_ONLYDIR: int
    IN_Q_OVERFLOW: int
    M_ARENA_MAX: int
    M_MMAP_THRESHOLD: int
    M_TRIM_THRESHOLD: int
    def inotify_init1(self, flags: int, /) -> int: ...
    def inotify_add_watch(self, fd: int, path: bytes, mask: int, /) -> int: ...
    def inotify_rm_watch(self, fd: int, wd: int, /) -> int: ...
    def mallopt(self, parameter: int, value: int, /) -> int: ...
    def malloc_trim(self, pad: int, /) -> int: ...

ffi: _Ffi
lib: _Lib

class _Lib:
    M_ARENA_MAX: int
    M_MMAP_THRESHOLD: int
    M_TRIM_THRESHOLD: int
    def mallopt(self, parameter: int, value: int, /) -> int: ...
    def malloc_trim(self, pad: int, /) -> int: ...

lib: _Lib

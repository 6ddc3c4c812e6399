"""Builds cputally._linux: the C library's controls of the heap, which Python does not expose."""

from cffi import FFI

ffi = FFI()
ffi.cdef("""
    #define M_ARENA_MAX ...
    #define M_MMAP_THRESHOLD ...
    #define M_TRIM_THRESHOLD ...
    int mallopt(int parameter, int value);
    int malloc_trim(size_t pad);
""")
ffi.set_source("cputally._linux", "#include <malloc.h>")

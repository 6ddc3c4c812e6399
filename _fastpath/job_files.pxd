# Opens and reads a job's files other than cpu.stat. Opening a cgroup file costs several times as
# much as reading it, so files stay open as far as there are descriptors to spare for them.
# The probe is locked, or marked gone, so that the sampler leaves it alone.
#
# `directory` points at a descriptor of the job's cgroup, or at UNOPENED until one is needed.

from libc.stdint cimport uint64_t
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close

from state cimport KEPT_FILES, probe_t
from system cimport (
    AT_FDCWD, O_CLOEXEC, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDONLY, openat, reread,
)

cdef enum:
    UNOPENED = -2


cdef inline int open_cgroup(probe_t *probe) noexcept nogil:
    """The probe's own directory, or -1. A reused name has another inode."""
    cdef struct_stat status
    cdef int directory = openat(AT_FDCWD, probe.path, O_PATH | O_DIRECTORY | O_CLOEXEC)
    if directory >= 0 and (fstat(directory, &status) != 0 or status.st_ino != probe.inode):
        close(directory)
        return -1
    return directory


cdef inline int need_cgroup(probe_t *probe, int *directory) noexcept nogil:
    if directory[0] == UNOPENED:
        directory[0] = open_cgroup(probe)
    return directory[0]


cdef inline void close_cgroup(int directory) noexcept nogil:
    if directory >= 0:
        close(directory)


cdef inline void close_file(probe_t *probe, int number) noexcept nogil:
    if probe.kept[number] >= 0:
        close(probe.kept[number])
        probe.kept[number] = -1


cdef inline void close_files(probe_t *probe) noexcept nogil:
    cdef int number
    for number in range(KEPT_FILES):
        close_file(probe, number)


cdef inline Py_ssize_t read_job_file(probe_t *probe, int *directory, int number, const char *name,
                                     char *text, size_t size) noexcept nogil:
    """Returns the length of the terminated text, or -1."""
    cdef Py_ssize_t length = -1
    if probe.kept[number] >= 0:
        length = reread(probe.kept[number], text, size - 1)
    if length < 0:
        # A controller that is turned off and on again makes new files under the old names.
        close_file(probe, number)
        if need_cgroup(probe, directory) < 0:
            return -1
        probe.kept[number] = openat(
            directory[0], name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)
        if probe.kept[number] >= 0:
            length = reread(probe.kept[number], text, size - 1)
        if length < 0 or not probe.to_keep & <uint64_t>1 << number:
            close_file(probe, number)
    if length >= 0:
        text[length] = 0
    return length

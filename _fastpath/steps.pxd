# Reads a job's step: the top cgroup on the way to a payload. Its files are opened for each read,
# which is rare: when the payload fills or empties, and when Python asks. The probe is locked.

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport malloc
from libc.string cimport memcpy, strchr
from posix.unistd cimport close

from parse cimport ABSENT
from state cimport POPULATED, events_watch_t, figures_t
from system cimport O_CLOEXEC, O_DIRECTORY, O_NOFOLLOW, O_PATH, monotonic_ns, openat, read_file
from table cimport MAX_FIGURES, derive, file_t, parse_file, store_file, table_t


cdef inline int open_step(events_watch_t *watch, int job) noexcept nogil:
    cdef char[256] name
    cdef const char *slash = strchr(watch.path, c'/')
    if slash == NULL or slash - watch.path >= <Py_ssize_t>sizeof(name):
        return -1
    memcpy(name, watch.path, slash - watch.path)
    name[slash - watch.path] = 0
    return openat(job, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)


cdef inline figures_t *figures_of_step(events_watch_t *watch) noexcept nogil:
    cdef int index
    if watch.step == NULL:
        watch.step = <figures_t *>malloc(sizeof(figures_t))
        if watch.step != NULL:
            watch.step.at, watch.step.read_while_empty = 0, False
            watch.step.usage_cpus = watch.step.peak_cpus = -1
            for index in range(MAX_FIGURES):
                watch.step.values[index] = ABSENT
    return watch.step


cdef inline bint read_step_file(table_t *table, file_t *file, int step,
                                int64_t *values) noexcept nogil:
    cdef char[16384] text
    cdef int64_t[MAX_FIGURES] parsed
    cdef Py_ssize_t length = read_file(step, file.name.text, text, sizeof(text))
    if length > 0:
        parse_file(table, file, text, length, parsed)
        store_file(file, parsed, values)
    return length > 0


cdef inline void read_step(table_t *table, events_watch_t *watch, int job) noexcept nogil:
    """Reads its CPU time. If it has run since the last read, also reads its memory."""
    cdef figures_t *figures = figures_of_step(watch) if watch.number else NULL
    cdef int number, step = open_step(watch, job) if figures != NULL else -1
    if step < 0:
        return
    cdef int64_t earlier = figures.values[table.cput]
    if read_step_file(table, &table.files[0], step, figures.values):
        figures.at = monotonic_ns()
        figures.read_while_empty = not watch.state & POPULATED
    cdef bint may_have_grown = (
        figures.values[table.cput] != earlier or figures.values[table.memory] == ABSENT)
    if may_have_grown and watch.probe.figures.values[table.memory] != ABSENT:
        for number in range(1, table.file_count):
            if table.profile_files & <uint32_t>1 << number:
                read_step_file(table, &table.files[number], step, figures.values)
        derive(table, figures.values)
    close(step)

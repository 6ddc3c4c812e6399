# The hot path: one read of cpu.stat, the usage window and its peak. The probe is locked.

from libc.errno cimport ENODEV, errno
from libc.stdint cimport INT64_MAX, int64_t

from parse cimport ABSENT, name_t, parse_leading_key
from state cimport RING_SIZE, RING_STEPS, figures_t, probe_t, sample_t
from system cimport MILLISECOND, monotonic_ns, reread
from table cimport MAX_FIGURES, parse_file, store_file, table_t

cdef enum:
    # A read that took longer was preempted, so its timestamp does not date its counter.
    SLOW_READ = 2 * MILLISECOND
    READ_ATTEMPTS = 3


cdef inline void force_events_reread(probe_t *probe) noexcept nogil:
    """Makes the next sweep read each cgroup.events, because an event may have been lost."""
    probe.reread_events, probe.slow_due = True, 0


cdef inline void drop_entries(probe_t *probe, int64_t old_enough) noexcept nogil:
    """Keeps the newest entry that is old enough, and copies out what each sample needs."""
    while (probe.ring_tail + 1 < probe.ring_head
           and probe.ring[(probe.ring_tail + 1) % RING_SIZE].at <= old_enough):
        probe.ring_tail += 1
    probe.base = probe.ring[probe.ring_tail % RING_SIZE]
    probe.next_base_at = (probe.ring[(probe.ring_tail + 1) % RING_SIZE].at
                          if probe.ring_tail + 1 < probe.ring_head else INT64_MAX)


cdef inline void slide_window(probe_t *probe, int64_t usage, int64_t window) noexcept nogil:
    cdef figures_t *figures = &probe.figures
    cdef int64_t at = figures.at
    # Without the allowance, jitter would add a whole interval to every other window.
    cdef int64_t old_enough = at - window + window // 50
    if probe.next_base_at <= old_enough:
        drop_entries(probe, old_enough)
    if probe.ring_at and probe.base.at <= old_enough:
        figures.usage_cpus = (usage - probe.base.usage) * 1000.0 / (at - probe.base.at)
        if figures.usage_cpus > figures.peak_cpus:
            figures.peak_cpus = figures.usage_cpus
    if not probe.ring_at or at - probe.ring_at >= window // RING_STEPS:
        probe.ring_at = at
        if probe.ring_head - probe.ring_tail == RING_SIZE:
            probe.ring_tail += 1
        probe.ring[probe.ring_head % RING_SIZE] = sample_t(at=at, usage=usage)
        probe.ring_head += 1
        drop_entries(probe, old_enough)


cdef inline void take_usage(table_t *table, probe_t *probe, int64_t usage, int64_t at,
                            int64_t window) noexcept nogil:
    if probe.empty and usage != probe.figures.values[table.cput]:
        force_events_reread(probe)  # something ran, so the cgroup may no longer be empty
    probe.figures.values[table.cput] = usage
    probe.figures.at = at
    probe.figures.read_while_empty = probe.empty
    slide_window(probe, usage, window)


cdef inline int64_t peek_usage(name_t *key, probe_t *probe) noexcept nogil:
    """Reads only the file's first line. ABSENT if anything is unusual: then use read_counters."""
    cdef char[64] text
    cdef Py_ssize_t length = reread(probe.fd, text, sizeof(text))
    return parse_leading_key(text, length, key) if length > 0 else ABSENT


cdef inline bint read_counters(table_t *table, probe_t *probe, int64_t window,
                               int64_t *clock) noexcept nogil:
    """`clock` holds a time before the read, and gets the time after it."""
    cdef char[1024] text
    cdef int64_t[MAX_FIGURES] parsed
    cdef Py_ssize_t length = -1
    cdef int64_t before, usage
    cdef int _attempt
    if probe.gone:
        return False
    for _attempt in range(READ_ATTEMPTS):
        before = clock[0]
        length = reread(probe.fd, text, sizeof(text))
        if length < 0 and errno == ENODEV:
            probe.gone = True
            return False
        clock[0] = monotonic_ns()
        if clock[0] - before < SLOW_READ:
            break
    # A full buffer may have cut a number short.
    if not 0 < length < <Py_ssize_t>sizeof(text):
        length = 0
    parse_file(table, &table.files[0], text, length, parsed)
    usage = parsed[table.cput]
    if usage == ABSENT or usage < probe.figures.values[table.cput]:
        probe.figures.read_while_empty = False
        return False
    take_usage(table, probe, usage, clock[0], window)
    store_file(&table.files[0], parsed, probe.figures.values)
    return True

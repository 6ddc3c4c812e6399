# The files that are opened for each read: limits, pressure, memory, and cgroup.events.
# The probe is locked.

cdef enum:
    TEXT_SIZE = 16384


cdef int open_cgroup(probe_t *probe) noexcept nogil:
    """The probe's own directory, or -1. A reused name has another inode."""
    cdef struct_stat status
    cdef int directory = openat(AT_FDCWD, probe.path, O_PATH | O_DIRECTORY | O_CLOEXEC)
    if directory >= 0 and (fstat(directory, &status) != 0 or status.st_ino != probe.inode):
        close(directory)
        return -1
    return directory


cdef inline void keep(int64_t *figure, int64_t value) noexcept nogil:
    """Files vanish as the cgroup is removed, and its last figures must outlive them."""
    if value != ABSENT:
        figure[0] = value


cdef int64_t read_single(int directory, const char *name) noexcept nogil:
    cdef char[64] text
    cdef Py_ssize_t length = read_file(directory, name, text, sizeof(text))
    return parse_single(text, length) if length > 0 else ABSENT


cdef inline int64_t resident_of(figures_t *figures) noexcept nogil:
    cdef int64_t anon = figures.memory_stat[ANON], shmem = figures.memory_stat[SHMEM]
    return ABSENT if anon == ABSENT or shmem == ABSENT or anon > INT64_MAX - shmem else anon + shmem


cdef bint read_memory_use(figures_t *figures, int directory) noexcept nogil:
    cdef char[TEXT_SIZE] text
    cdef int64_t current = read_single(directory, b"memory.current")
    if current == ABSENT:
        return False
    figures.memory = current
    cdef Py_ssize_t length = read_file(directory, b"memory.stat", text, sizeof(text))
    if length > 0:
        parse_keyed(text, length, memory_keys, MEMORY_KEY_COUNT, figures.memory_stat)
        figures.resident_peak = max(figures.resident_peak, resident_of(figures))
    return True


cdef void read_memory(figures_t *figures, int directory) noexcept nogil:
    cdef char[512] text
    cdef int64_t oom_kills
    if not read_memory_use(figures, directory):
        return
    keep(&figures.memory_peak, read_single(directory, b"memory.peak"))
    cdef Py_ssize_t length = read_file(directory, b"memory.max", text, sizeof(text))
    if length > 0:
        figures.memory_limit = parse_single(text, length)
    length = read_file(directory, b"memory.events", text, sizeof(text))
    if length > 0:
        parse_keyed(text, length, oom_keys, 1, &oom_kills)
        keep(&figures.oom_kills, oom_kills)


cdef bint read_cpu_list(probe_t *probe, int directory, const char *name,
                        char **kept) noexcept nogil:
    cdef char[TEXT_SIZE] text
    cdef Py_ssize_t length = read_file(directory, name, text, sizeof(text))
    if length < 0 or length == TEXT_SIZE - 1:
        return False
    if kept[0] == NULL or strcmp(kept[0], text) != 0:
        free(kept[0])
        kept[0] = strdup(text)
        probe.limits_unreported = True
    return True


cdef void read_limits(sampler_t *sampler, probe_t *probe, int directory) noexcept nogil:
    cdef char[64] text
    cdef int64_t[2] quota_period
    if read_cpu_list(probe, directory, b"cpuset.cpus", &probe.own_cpus):
        read_cpu_list(probe, directory, b"cpuset.cpus.effective", &probe.effective_cpus)
    cdef Py_ssize_t length = read_file(directory, b"cpu.max", text, sizeof(text))
    if length > 0:
        parse_quota(text, length, quota_period)
        if memcmp(quota_period, probe.quota_period, sizeof(quota_period)) != 0:
            memcpy(probe.quota_period, quota_period, sizeof(quota_period))
            probe.limits_unreported = True
    if probe.limits_unreported:
        probe.limits_unreported = not notify(sampler, probe, LIMITS_CHANGED)


cdef void read_slow_files(sampler_t *sampler, probe_t *probe, int directory) noexcept nogil:
    cdef char[512] text
    cdef Py_ssize_t length = read_file(directory, b"cpu.pressure", text, sizeof(text))
    if length > 0:
        keep(&probe.figures.waiting, parse_pressure(text, length))
    read_memory(&probe.figures, directory)
    read_limits(sampler, probe, directory)


cdef bint read_gate(gate_t *gate, int directory) noexcept nogil:
    cdef char[256] text
    cdef int64_t[2] values
    cdef Py_ssize_t length = read_file(directory, gate.path, text, sizeof(text))
    if length <= 0:
        return False
    parse_keyed(text, length, event_keys, 2, values)
    if values[0] == ABSENT:
        return False
    gate.state = (POPULATED if values[0] > 0 else 0) | (FROZEN if values[1] > 0 else 0)
    if gate.number == 0:
        gate.probe.empty = not values[0]
        if values[0]:
            gate.probe.figures.read_while_empty = False
    return True


cdef void report_gate(sampler_t *sampler, gate_t *gate, int64_t backdated_to=0) noexcept nogil:
    cdef int state = gate.state | (BACKDATED if backdated_to else 0)
    if gate.state != gate.reported and notify(sampler, gate.probe, gate.number, state,
                                              backdated_to):
        gate.reported = gate.state


cdef void refresh(sampler_t *sampler, probe_t *probe) noexcept nogil:
    """Every slow file, and each gate whose notice may not have come."""
    cdef gate_t *gate = probe.gates
    cdef int directory = open_cgroup(probe)
    if directory < 0:
        return
    while gate != NULL:
        if probe.doubt_gates or gate.wd < 0:
            read_gate(gate, directory)
        report_gate(sampler, gate)
        gate = gate.next_in_probe
    probe.doubt_gates = False
    read_slow_files(sampler, probe, directory)
    close(directory)


cdef void plan_slow_read(probe_t *probe, int64_t now, int64_t slow_interval) noexcept nogil:
    # Schedulers write a job's cpuset shortly after they make its cgroup.
    cdef int64_t wait = slow_interval
    if probe.slow_reads == 0:
        wait = 200 * MILLISECOND
    elif probe.slow_reads == 1:
        wait = SECOND
    elif probe.slow_reads == 2:
        # Steps of the golden ratio spread jobs evenly, however many came at once.
        wait = slow_interval // 1000 * (probe.token * 618 % 1000)
    probe.slow_reads = min(probe.slow_reads + 1, 3)
    probe.slow_due = now + min(wait, slow_interval)


cdef void add_point(sampler_t *sampler, probe_t *probe) noexcept nogil:
    """Appends the latest figures to the profile, which waits here until Python takes it."""
    cdef figures_t *figures = &probe.figures
    if figures.cpu[USAGE] == ABSENT or probe.trace_length == probe.trace_capacity:
        return
    if probe.trace_length and probe.trace[probe.trace_length - 1].at == figures.at:
        return
    probe.trace[probe.trace_length] = point_t(
        figures.at, figures.cpu[USAGE], figures.memory, resident_of(figures))
    probe.trace_length += 1
    if probe.trace_length == probe.trace_capacity // 2:
        notify(sampler, probe, TRACE_READY)


cdef void trace(sampler_t *sampler, probe_t *probe, pace_t *pace) noexcept nogil:
    cdef int directory
    probe.trace_due = max(probe.trace_due + pace.trace_interval,
                          probe.figures.at + pace.trace_interval - pace.interval // 2)
    if probe.empty:
        return
    if pace.trace_interval < pace.slow_interval and probe.figures.memory != ABSENT:
        directory = open_cgroup(probe)
        if directory >= 0:
            read_memory_use(&probe.figures, directory)
            close(directory)
    add_point(sampler, probe)

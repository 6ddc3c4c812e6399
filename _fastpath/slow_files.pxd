# The files that are not read for every sample: the table's other than cpu.stat, the job's limits,
# and cgroup.events. Also memory's peaks, and the profile's points. The probe is locked.

from libc.stdint cimport INT64_MAX, UINT32_MAX, UINT64_MAX, int64_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport strcmp, strdup

from disks cimport add_up_disks, read_disks
from job_files cimport UNOPENED, close_cgroup, need_cgroup, read_job_file
from parse cimport ABSENT, parse_key, parse_quota, parse_single, quota_t
from state cimport (
    BACKDATED, EFFECTIVE_CPUS_FILE, FROZEN, LIMITS_CHANGED, NEW_DISKS, OWN_CPUS_FILE, POPULATED,
    QUOTA_FILE, TRACE_READY, events_watch_t, figures_t, memory_t, notify, pace_t, point_t, probe_t,
    sampler_t,
)
from system cimport MILLISECOND, SECOND, read_file, reread
from table cimport MAX_FIGURES, derive, file_t, parse_file, store_file, table_t

cdef enum:
    TEXT_SIZE = 16384
    # Resident memory is read again when the memory in use has risen by 1 MiB and by 1 part in 32.
    SMALLEST_RISE = 1048576
    RISE_DIVISOR = 32
    GROUPS = 10  # the fewest groups in one slow interval; see plan_slow_read


cdef inline void note_memory(table_t *table, probe_t *probe) noexcept nogil:
    """Keeps the highest memory figures for the profile's next point."""
    cdef memory_t *memory = &probe.memory
    cdef int64_t *values = probe.figures.values
    memory.most = max(memory.most, values[table.memory])
    memory.most_resident = max(memory.most_resident, values[table.resident])
    # A rise in the kernel's own peak dates a spike that fell between two reads.
    if ABSENT != memory.kernel_peak < values[table.memory_peak]:
        memory.most = max(memory.most, values[table.memory_peak])
    memory.kernel_peak = values[table.memory_peak]


cdef inline void read_figures(table_t *table, probe_t *probe, int *directory,
                              uint32_t wanted_files) noexcept nogil:
    cdef char[TEXT_SIZE] text
    cdef int64_t[MAX_FIGURES] parsed
    cdef uint32_t unread = 0
    cdef Py_ssize_t length
    cdef file_t *file
    cdef int number
    for number in range(1, table.file_count):
        file = &table.files[number]
        if file.needs & unread or not wanted_files >> number & 1:
            continue
        length = read_job_file(probe, directory, number, file.name.text, text, sizeof(text))
        if length >= 0 and number == table.disk_file:
            read_disks(&probe.disks, text, length, &table.keys[file.first], file.count)
            add_up_disks(&probe.disks, file.count, &probe.figures.values[file.first])
        elif length > 0:
            parse_file(table, file, text, length, parsed)
            store_file(file, parsed, probe.figures.values)
        else:
            unread |= <uint32_t>1 << number
    derive(table, probe.figures.values)
    note_memory(table, probe)
    if wanted_files & table.resident_files:
        probe.memory.lowest = probe.figures.values[table.memory]


cdef inline void plan_memory_reads(table_t *table, probe_t *probe) noexcept nogil:
    """Called at each slow read, since a scheduler may enable the controller after its mkdir."""
    if probe.kept[table.memory_file] < 0:
        probe.memory_due = INT64_MAX
    elif probe.memory_due == INT64_MAX:
        probe.memory_due = 0


cdef inline void read_memory(table_t *table, probe_t *probe) noexcept nogil:
    """Reads the memory in use, which is cheap. Resident memory is not, so only after a rise."""
    cdef char[32] text
    cdef Py_ssize_t length = reread(probe.kept[table.memory_file], text, sizeof(text))
    cdef int64_t used = parse_single(text, length) if length > 0 else ABSENT
    cdef int64_t lowest = probe.memory.lowest
    cdef int directory = UNOPENED
    if used < 0 or used == probe.figures.values[table.memory]:
        return
    probe.figures.values[table.memory] = used
    probe.memory.lowest = min(lowest, used)
    derive(table, probe.figures.values)
    note_memory(table, probe)
    if used - lowest > max(<int64_t>SMALLEST_RISE, lowest // RISE_DIVISOR):
        read_figures(table, probe, &directory, table.resident_files)
        close_cgroup(directory)


cdef inline bint read_cpu_list(probe_t *probe, int *directory, int number, const char *name,
                               char **kept) noexcept nogil:
    cdef char[TEXT_SIZE] text
    cdef Py_ssize_t length = read_job_file(probe, directory, number, name, text, sizeof(text))
    if length < 0 or length == TEXT_SIZE - 1:
        return False
    if kept[0] == NULL or strcmp(kept[0], text) != 0:
        free(kept[0])
        kept[0] = strdup(text)
        probe.limits_unreported = True
    return True


cdef inline void read_limits(sampler_t *sampler, probe_t *probe, int *directory) noexcept nogil:
    cdef char[64] text
    cdef quota_t quota
    if read_cpu_list(probe, directory, OWN_CPUS_FILE, b"cpuset.cpus", &probe.own_cpus):
        read_cpu_list(probe, directory, EFFECTIVE_CPUS_FILE, b"cpuset.cpus.effective",
                      &probe.effective_cpus)
    cdef Py_ssize_t length = read_job_file(
        probe, directory, QUOTA_FILE, b"cpu.max", text, sizeof(text))
    if length > 0:
        quota = parse_quota(text, length)
        if quota.quota != probe.quota.quota or quota.period != probe.quota.period:
            probe.quota = quota
            probe.limits_unreported = True
    if probe.limits_unreported:
        probe.limits_unreported = not notify(sampler, probe, LIMITS_CHANGED, 0, 0)


cdef inline void read_slow_files(sampler_t *sampler, probe_t *probe,
                                 int *directory) noexcept nogil:
    if probe.token == 0:  # a job's step, of which only cput is shown
        return
    read_figures(&sampler.table, probe, directory, UINT32_MAX)
    plan_memory_reads(&sampler.table, probe)
    read_limits(sampler, probe, directory)
    if probe.disks.placed < probe.disks.count:
        notify(sampler, probe, NEW_DISKS, 0, 0)


cdef inline bint read_events(events_watch_t *watch, int directory) noexcept nogil:
    cdef char[256] text
    cdef Py_ssize_t length = read_file(directory, watch.path, text, sizeof(text))
    if length <= 0:
        return False
    cdef int64_t populated = parse_key(text, length, b"populated")
    cdef int64_t frozen = parse_key(text, length, b"frozen")
    if populated == ABSENT:
        return False
    watch.state = (POPULATED if populated else 0) | (FROZEN if frozen > 0 else 0)
    if watch.number == 0:
        watch.probe.empty = not populated
        if populated:
            watch.probe.figures.read_while_empty = False
    return True


cdef inline void report_events(sampler_t *sampler, events_watch_t *watch,
                               int64_t backdated_to) noexcept nogil:
    """If the pipe is full, the next slow read reports the change."""
    cdef int state = watch.state | (BACKDATED if backdated_to else 0)
    if watch.state == watch.reported:
        return
    if notify(sampler, watch.probe, watch.number, state, backdated_to):
        watch.reported = watch.state


cdef inline void refresh(sampler_t *sampler, probe_t *probe) noexcept nogil:
    """Reads every slow file, and each cgroup.events whose event may have been lost."""
    cdef events_watch_t *watch = probe.watches
    cdef int directory = UNOPENED
    while watch != NULL:
        if probe.reread_events or watch.wd < 0:
            if need_cgroup(probe, &directory) < 0:
                return
            read_events(watch, directory)
        report_events(sampler, watch, 0)
        watch = watch.next_in_probe
    probe.reread_events = False
    read_slow_files(sampler, probe, &directory)
    close_cgroup(directory)


cdef inline int64_t turn_of(probe_t *probe, int64_t slow_interval) noexcept nogil:
    """Steps of the golden ratio spread jobs evenly over the interval, however many came at once."""
    return slow_interval // 1000 * (probe.token * 618 % 1000)


cdef inline void plan_slow_read(probe_t *probe, int64_t now, int64_t slow_interval) noexcept nogil:
    # Schedulers write a job's cpuset shortly after they make its cgroup.
    cdef int64_t wait = slow_interval
    if probe.slow_reads == 0:
        wait = 200 * MILLISECOND
    elif probe.slow_reads == 1:
        wait = SECOND
    elif probe.slow_reads == 2:
        wait = turn_of(probe, slow_interval)
    probe.slow_due = now + min(wait, slow_interval)
    # A read of memory.stat can make the kernel add up every cgroup's counters, and the reads right
    # after it are spared that. So jobs are read in groups, but only the limited number that keep
    # their files open: a group of thousands would hold up its sweep.
    if probe.slow_reads == 3 and probe.to_keep == UINT64_MAX:
        probe.slow_due -= probe.slow_due % min(slow_interval // GROUPS, <int64_t>SECOND)
    probe.slow_reads = min(probe.slow_reads + 1, 3)


cdef inline void add_point(sampler_t *sampler, probe_t *probe) noexcept nogil:
    """Appends the latest figures to the profile, which waits here until Python takes it."""
    cdef figures_t *figures = &probe.figures
    cdef table_t *table = &sampler.table
    if figures.values[table.cput] == ABSENT or probe.trace_length >= probe.trace_capacity:
        return
    if probe.trace_length and probe.trace[probe.trace_length - 1].at == figures.at:
        return
    probe.trace[probe.trace_length] = point_t(
        at=figures.at, usage=figures.values[table.cput],
        memory=max(probe.memory.most, figures.values[table.memory]),
        resident=max(probe.memory.most_resident, figures.values[table.resident]))
    probe.memory.most = probe.memory.most_resident = ABSENT
    probe.trace_length += 1
    if probe.trace_length == probe.trace_capacity // 2:
        notify(sampler, probe, TRACE_READY, 0, 0)


cdef inline void trace(sampler_t *sampler, probe_t *probe, pace_t *pace) noexcept nogil:
    cdef table_t *table = &sampler.table
    cdef int directory = UNOPENED
    cdef uint32_t wanted
    probe.trace_due = max(probe.trace_due + pace.trace_interval,
                          probe.figures.at + pace.trace_interval - pace.interval // 2)
    if probe.empty or not pace.trace_interval:
        return
    if probe.figures.values[table.memory] != ABSENT:
        # If slow reads are the more frequent, only the kernel's peak has to be fresh.
        wanted = table.profile_files
        if pace.trace_interval >= pace.slow_interval:
            wanted &= ~table.resident_files
        read_figures(table, probe, &directory, wanted)
        close_cgroup(directory)
    add_point(sampler, probe)

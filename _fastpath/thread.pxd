# The sampling thread. Nothing here takes the GIL.

from libc.math cimport INFINITY
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from posix.time cimport CLOCK_THREAD_CPUTIME_ID, timespec
from posix.unistd cimport close, read

from counters cimport SLOW_READ, force_events_reread, peek_usage, read_counters, take_usage
from job_files cimport open_cgroup
from parse cimport ABSENT
from slots cimport next_slab
from slow_files cimport (
    add_point, plan_slow_read, read_events, read_memory, read_slow_files, refresh, report_events,
    trace,
)
from state cimport (
    CACHE_LINE, POPULATED, RING_SIZE, SETTLE_SLOTS, SLAB_SLOTS, USAGE_CHANGED,
    WATCH_BUCKETS, events_watch_t, notify, pace_t, probe_t, sampler_t, settle_t, slab_t, stats_t,
)
from steps cimport read_step
from system cimport (
    IN_MODIFY, IN_Q_OVERFLOW, MILLISECOND, POLLIN, SECOND, __builtin_ctzll, __builtin_prefetch,
    clock_ns, inotify_event, monotonic_ns, pollfd, ppoll, pthread_mutex_lock, pthread_mutex_unlock,
)
from table cimport table_t

cdef enum:
    # A cgroup can be reported empty before its last task's last slice is charged.
    SETTLE_DELAY = 3 * MILLISECOND
    # A long sweep looks for ending jobs this often, because their cgroups are about to go.
    SLABS_BETWEEN_EVENTS = 8
    GROUP = 8
    # All of cpu.stat is parsed once in 2 ** 30 ns, about a second, and at every event.
    WHOLE_FILE_SHIFT = 30
    EVENT_READS = 64  # a whole default queue; a flood cannot hold up sweeps for longer


cdef inline events_watch_t *lock_watch(sampler_t *sampler, int wd) noexcept nogil:
    """Finds the events watch with this inotify descriptor, and locks its probe. May be NULL."""
    pthread_mutex_lock(&sampler.lock)
    cdef events_watch_t *watch = sampler.buckets[wd % WATCH_BUCKETS]
    while watch != NULL and watch.wd != wd:
        watch = watch.next_in_bucket
    if watch != NULL:
        pthread_mutex_lock(&watch.probe.lock)
    pthread_mutex_unlock(&sampler.lock)
    return watch


cdef inline void events_changed(sampler_t *sampler, events_watch_t *watch,
                                pace_t *pace) noexcept nogil:
    cdef probe_t *probe = watch.probe
    cdef bint was_empty = probe.empty
    cdef int directory = open_cgroup(probe)
    # cgroup.events comes first: only counters read after `populated 0` are known to be the last.
    if (directory < 0 or not read_events(watch, directory)) and watch.number == 0:
        probe.empty = probe.figures.read_while_empty = False
    cdef int64_t clock = monotonic_ns()
    read_counters(&sampler.table, probe, pace.window, &clock)
    if directory < 0:
        return
    read_step(&sampler.table, watch, directory)
    read_slow_files(sampler, probe, &directory)
    close(directory)
    if probe.empty != was_empty:
        add_point(sampler, probe)
    # After a stall, a job that has stopped is not billed for time that nobody saw it run.
    cdef bint stalled = clock - sampler.quiet_at > 2 * pace.interval + SECOND
    report_events(sampler, watch, sampler.quiet_at if stalled and watch.state != POPULATED else 0)
    if not watch.state & POPULATED and sampler.settle_head - sampler.settle_tail < SETTLE_SLOTS:
        sampler.settles[sampler.settle_head % SETTLE_SLOTS] = settle_t(
            due=clock + SETTLE_DELAY, wd=watch.wd)
        sampler.settle_head += 1


cdef inline void recover_from_overflow(sampler_t *sampler) noexcept nogil:
    cdef uint64_t taken
    cdef int slot
    cdef slab_t *slab = next_slab(sampler, NULL, &taken)
    while slab != NULL:
        for slot in range(SLAB_SLOTS):
            pthread_mutex_lock(&slab.slots[slot].probe.lock)
            force_events_reread(&slab.slots[slot].probe)
            pthread_mutex_unlock(&slab.slots[slot].probe.lock)
        slab = next_slab(sampler, slab, &taken)
    pthread_mutex_lock(&sampler.lock)
    sampler.stats.overflows += 1
    pthread_mutex_unlock(&sampler.lock)


cdef inline bint handle_some_events(sampler_t *sampler, pace_t *pace) noexcept nogil:
    cdef uint64_t[512] aligned
    cdef Py_ssize_t length = read(sampler.inotify_fd, aligned, sizeof(aligned))
    cdef Py_ssize_t offset = 0
    cdef inotify_event *event
    cdef events_watch_t *watch
    while offset < length:
        event = <inotify_event *>(<char *>aligned + offset)
        offset += sizeof(inotify_event) + event.len
        if event.mask & IN_Q_OVERFLOW:
            recover_from_overflow(sampler)
        elif event.mask & IN_MODIFY:
            watch = lock_watch(sampler, event.wd)
            if watch != NULL:
                events_changed(sampler, watch, pace)
                pthread_mutex_unlock(&watch.probe.lock)
    return length == sizeof(aligned)


cdef inline void handle_events(sampler_t *sampler, pace_t *pace) noexcept nogil:
    cdef int64_t began = monotonic_ns()
    cdef int _read
    for _read in range(EVENT_READS):
        if not handle_some_events(sampler, pace):
            break
    sampler.quiet_at = began


cdef inline int64_t settle(sampler_t *sampler, pace_t *pace) noexcept nogil:
    """Reads just-emptied jobs once more. Returns when the next such read is due."""
    cdef settle_t *waiting
    cdef events_watch_t *watch
    cdef int64_t clock
    while sampler.settle_tail < sampler.settle_head:
        waiting = &sampler.settles[sampler.settle_tail % SETTLE_SLOTS]
        clock = monotonic_ns()
        if waiting.due > clock:
            return waiting.due
        sampler.settle_tail += 1
        watch = lock_watch(sampler, waiting.wd)
        if watch != NULL:
            read_counters(&sampler.table, watch.probe, pace.window, &clock)
            pthread_mutex_unlock(&watch.probe.lock)
    return INT64_MAX


cdef inline void prefetch(probe_t *probe) noexcept nogil:
    """Every probe is cold by the next sweep. Its hot fields load during another's system call."""
    __builtin_prefetch(probe, 1)
    __builtin_prefetch(<char *>probe + CACHE_LINE, 1)
    __builtin_prefetch(<char *>probe + 2 * CACHE_LINE, 1)


cdef inline void report_usage(sampler_t *sampler, probe_t *probe) noexcept nogil:
    if probe.figures.usage_cpus >= 0 and notify(sampler, probe, USAGE_CHANGED, 0, 0):
        probe.least_usage, probe.most_usage = -INFINITY, INFINITY


cdef inline void do_what_is_due(sampler_t *sampler, probe_t *probe, pace_t *pace, int64_t now,
                                bint fresh) noexcept nogil:
    if not probe.least_usage <= probe.figures.usage_cpus <= probe.most_usage:
        report_usage(sampler, probe)
    if now + pace.interval // 2 >= probe.memory_due:
        probe.memory_due = now + pace.memory_interval
        read_memory(&sampler.table, probe)
    if fresh and probe.trace_capacity and now + pace.interval // 2 >= probe.trace_due:
        trace(sampler, probe, pace)
    if now >= probe.slow_due:
        refresh(sampler, probe)
        plan_slow_read(probe, now, pace.slow_interval)


cdef inline void sample(sampler_t *sampler, probe_t **group, int count, pace_t *pace,
                        int64_t *clock, stats_t *stats) noexcept nogil:
    """Reads a few probes between two readings of the clock, which then date them all."""
    cdef table_t *table = &sampler.table
    cdef int64_t[GROUP] usages
    cdef int64_t before = clock[0]
    cdef probe_t *probe
    cdef bint fresh
    cdef int place
    for place in range(count):
        probe = group[place]
        if place + 1 < count:
            prefetch(group[place + 1])
        pthread_mutex_lock(&probe.lock)
        usages[place] = ABSENT
        if not probe.gone and probe.figures.at >> WHOLE_FILE_SHIFT == before >> WHOLE_FILE_SHIFT:
            __builtin_prefetch(&probe.ring[(probe.ring_tail + 2) % RING_SIZE], 0)
            __builtin_prefetch(&probe.ring[probe.ring_head % RING_SIZE], 1)
            usages[place] = peek_usage(&table.keys[table.cput], probe)
    clock[0] = monotonic_ns()
    cdef int64_t after = clock[0]
    for place in range(count):
        probe = group[place]
        fresh = after - before < SLOW_READ and usages[place] >= max(
            probe.figures.values[table.cput], 0)
        if fresh:
            take_usage(table, probe, usages[place], after, pace.window)
        else:
            fresh = read_counters(table, probe, pace.window, clock)
        if not probe.gone:
            stats.samples += fresh
            stats.errors += not fresh
            do_what_is_due(sampler, probe, pace, clock[0], fresh)
        pthread_mutex_unlock(&probe.lock)


cdef inline void sweep(sampler_t *sampler, pace_t *pace) noexcept nogil:
    cdef uint64_t taken, slabs = 0
    cdef int64_t clock = monotonic_ns()
    cdef stats_t counted = stats_t(0, 0, 0, 0, 0)
    cdef (probe_t *)[GROUP] group
    cdef int count
    cdef slab_t *slab = next_slab(sampler, NULL, &taken)
    while slab != NULL:
        while taken:
            count = 0
            while taken and count < GROUP:
                group[count] = &slab.slots[__builtin_ctzll(taken)].probe
                taken &= taken - 1
                count += 1
            if taken:
                prefetch(&slab.slots[__builtin_ctzll(taken)].probe)
            sample(sampler, group, count, pace, &clock, &counted)
        slabs += 1
        if slabs % SLABS_BETWEEN_EVENTS == 0:
            handle_events(sampler, pace)
            settle(sampler, pace)
        slab = next_slab(sampler, slab, &taken)
    pthread_mutex_lock(&sampler.lock)
    sampler.stats.samples += counted.samples
    sampler.stats.errors += counted.errors
    sampler.stats.swept_at = clock
    pthread_mutex_unlock(&sampler.lock)


cdef inline int64_t next_deadline(sampler_t *sampler, int64_t deadline, int64_t interval,
                                  int64_t not_before) noexcept nogil:
    """A late sweep still counts. One that would be a whole interval late is skipped."""
    cdef int64_t skipped = (not_before - deadline) // interval - 1
    if skipped <= 0:
        return deadline + interval
    pthread_mutex_lock(&sampler.lock)
    sampler.stats.overruns += skipped
    pthread_mutex_unlock(&sampler.lock)
    return deadline + (skipped + 1) * interval


cdef inline void *sample_until_stopped(void *argument) noexcept nogil:
    cdef sampler_t *sampler = <sampler_t *>argument
    cdef pollfd[2] sources = [pollfd(sampler.wake_fd, POLLIN, 0),
                              pollfd(sampler.inotify_fd, POLLIN, 0)]
    cdef pace_t pace
    cdef timespec timeout
    cdef uint64_t wakes
    cdef int64_t now, wait, worked, cpu_time = 0, rested = 0, deadline = INT64_MAX
    cdef bint stopping = False
    sampler.quiet_at = monotonic_ns()
    sources[0].revents = POLLIN
    while True:
        if sources[0].revents:
            read(sampler.wake_fd, &wakes, sizeof(wakes))
            pthread_mutex_lock(&sampler.lock)
            pace, stopping = sampler.pace, sampler.stopping
            pthread_mutex_unlock(&sampler.lock)
            if stopping:
                return NULL
            deadline = min(deadline, monotonic_ns() + pace.interval)
        if sources[1].revents:
            handle_events(sampler, &pace)
        if monotonic_ns() >= max(deadline, rested):
            sweep(sampler, &pace)
            # A sampler that cannot keep up rests for half as long as it worked: it never spins.
            worked, cpu_time = -cpu_time, clock_ns(CLOCK_THREAD_CPUTIME_ID)
            rested = monotonic_ns() + min((worked + cpu_time) // 2, <int64_t>SECOND)
            deadline = next_deadline(sampler, deadline, pace.interval, rested)
        wait = min(max(deadline, rested), settle(sampler, &pace))
        now = monotonic_ns()
        wait = max(wait - now, 0)
        timeout.tv_sec, timeout.tv_nsec = wait // SECOND, wait % SECOND
        if ppoll(sources, 2, &timeout, NULL) < 0:
            sources[0].revents = sources[1].revents = 0
        elif not sources[1].revents:
            sampler.quiet_at = now

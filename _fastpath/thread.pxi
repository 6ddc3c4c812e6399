# The sampling thread. Nothing here takes the GIL.

cdef enum:
    # A cgroup can be reported empty before its last task's last slice is charged.
    SETTLE_DELAY = 3 * MILLISECOND
    # A long sweep looks for ending jobs this often, for their cgroups are about to go.
    SHELVES_BETWEEN_EVENTS = 8
    EVENT_READS = 64  # a whole default queue; a flood cannot hold up sweeps for longer


cdef gate_t *lock_gate(sampler_t *sampler, int wd) noexcept nogil:
    """The gate of a watch, with its probe locked; or NULL."""
    pthread_mutex_lock(&sampler.lock)
    cdef gate_t *gate = sampler.buckets[wd % GATE_BUCKETS]
    while gate != NULL and gate.wd != wd:
        gate = gate.next_in_bucket
    if gate != NULL:
        pthread_mutex_lock(&gate.probe.lock)
    pthread_mutex_unlock(&sampler.lock)
    return gate


cdef void gate_changed(sampler_t *sampler, gate_t *gate, pace_t *pace) noexcept nogil:
    cdef probe_t *probe = gate.probe
    cdef bint was_empty = probe.empty
    cdef int directory = open_cgroup(probe)
    # The gate comes first: only counters read after `populated 0` are known to be the last.
    if (directory < 0 or not read_gate(gate, directory)) and gate.number == 0:
        probe.empty = probe.figures.read_while_empty = False
    cdef int64_t clock = monotonic_ns()
    read_counters(probe, pace.window, &clock)
    if directory < 0:
        return
    read_slow_files(sampler, probe, directory)
    close(directory)
    if probe.empty != was_empty:
        add_point(sampler, probe)
    # After a stall, a job that has stopped is not billed for time that nobody saw it run.
    cdef bint stalled = clock - sampler.quiet_at > 2 * pace.interval + SECOND
    report_gate(sampler, gate, sampler.quiet_at if stalled and gate.state != POPULATED else 0)
    if not gate.state & POPULATED and sampler.settle_head - sampler.settle_tail < SETTLE_SLOTS:
        sampler.settles[sampler.settle_head % SETTLE_SLOTS] = settle_t(
            clock + SETTLE_DELAY, gate.wd)
        sampler.settle_head += 1


cdef void recover_from_overflow(sampler_t *sampler) noexcept nogil:
    cdef uint64_t taken
    cdef int slot
    cdef shelf_t *shelf = next_shelf(sampler, NULL, &taken)
    while shelf != NULL:
        for slot in range(SHELF_SLOTS):
            pthread_mutex_lock(&shelf.slots[slot].probe.lock)
            doubt(&shelf.slots[slot].probe)
            pthread_mutex_unlock(&shelf.slots[slot].probe.lock)
        shelf = next_shelf(sampler, shelf, &taken)
    pthread_mutex_lock(&sampler.lock)
    sampler.tally.overflows += 1
    pthread_mutex_unlock(&sampler.lock)


cdef bint handle_some_events(sampler_t *sampler, pace_t *pace) noexcept nogil:
    cdef uint64_t[512] aligned
    cdef Py_ssize_t length = read(sampler.inotify_fd, aligned, sizeof(aligned))
    cdef Py_ssize_t offset = 0
    cdef inotify_event *event
    cdef gate_t *gate
    while offset < length:
        event = <inotify_event *>(<char *>aligned + offset)
        offset += sizeof(inotify_event) + event.len
        if event.mask & IN_Q_OVERFLOW:
            recover_from_overflow(sampler)
        elif event.mask & IN_MODIFY:
            gate = lock_gate(sampler, event.wd)
            if gate != NULL:
                gate_changed(sampler, gate, pace)
                pthread_mutex_unlock(&gate.probe.lock)
    return length == sizeof(aligned)


cdef void handle_events(sampler_t *sampler, pace_t *pace) noexcept nogil:
    cdef int64_t began = monotonic_ns()
    cdef int _read
    for _read in range(EVENT_READS):
        if not handle_some_events(sampler, pace):
            break
    sampler.quiet_at = began


cdef int64_t settle(sampler_t *sampler, pace_t *pace) noexcept nogil:
    """Reads just-emptied jobs once more. Returns when the next such read is due."""
    cdef settle_t *waiting
    cdef gate_t *gate
    cdef int64_t clock
    while sampler.settle_tail < sampler.settle_head:
        waiting = &sampler.settles[sampler.settle_tail % SETTLE_SLOTS]
        clock = monotonic_ns()
        if waiting.due > clock:
            return waiting.due
        sampler.settle_tail += 1
        gate = lock_gate(sampler, waiting.wd)
        if gate != NULL:
            read_counters(gate.probe, pace.window, &clock)
            pthread_mutex_unlock(&gate.probe.lock)
    return INT64_MAX


cdef inline void prefetch(probe_t *probe) noexcept nogil:
    """Every probe is cold by the next sweep. Its hot fields load during another's system call."""
    __builtin_prefetch(probe, 1)
    __builtin_prefetch(<char *>probe + CACHE_LINE, 1)
    __builtin_prefetch(<char *>probe + 2 * CACHE_LINE, 1)


cdef inline int sample(sampler_t *sampler, probe_t *probe, pace_t *pace,
                       int64_t *clock) noexcept nogil:
    """1 for a read that worked, and -1 for one that failed. The probe is locked."""
    if probe.gone:
        return 0
    if clock[0] - probe.ring_at >= pace.window // RING_STEPS:
        __builtin_prefetch(&probe.ring[(probe.ring_tail + 2) % RING_SIZE], 0)
        __builtin_prefetch(&probe.ring[probe.ring_head % RING_SIZE], 1)
    cdef bint fresh = read_counters(probe, pace.window, clock)
    if probe.gone:
        return 0
    if fresh and probe.trace_capacity and clock[0] + pace.interval // 2 >= probe.trace_due:
        trace(sampler, probe, pace)
    if clock[0] >= probe.slow_due:
        refresh(sampler, probe)
        plan_slow_read(probe, clock[0], pace.slow_interval)
    return 1 if fresh else -1


cdef void sweep(sampler_t *sampler, pace_t *pace) noexcept nogil:
    cdef uint64_t taken, samples = 0, errors = 0, shelves = 0
    cdef int64_t clock = monotonic_ns()
    cdef int outcome
    cdef probe_t *probe
    cdef shelf_t *shelf = next_shelf(sampler, NULL, &taken)
    while shelf != NULL:
        while taken:
            probe = &shelf.slots[__builtin_ctzll(taken)].probe
            taken &= taken - 1
            if taken:
                prefetch(&shelf.slots[__builtin_ctzll(taken)].probe)
            pthread_mutex_lock(&probe.lock)
            outcome = sample(sampler, probe, pace, &clock)
            pthread_mutex_unlock(&probe.lock)
            samples += outcome > 0
            errors += outcome < 0
        shelves += 1
        if shelves % SHELVES_BETWEEN_EVENTS == 0:
            handle_events(sampler, pace)
            settle(sampler, pace)
        shelf = next_shelf(sampler, shelf, &taken)
    pthread_mutex_lock(&sampler.lock)
    sampler.tally.samples += samples
    sampler.tally.errors += errors
    sampler.tally.swept_at = clock
    pthread_mutex_unlock(&sampler.lock)


cdef int64_t next_deadline(sampler_t *sampler, int64_t deadline, int64_t interval,
                           int64_t not_before) noexcept nogil:
    """A late sweep still counts. One that would be a whole interval late is skipped."""
    cdef int64_t skipped = (not_before - deadline) // interval - 1
    if skipped <= 0:
        return deadline + interval
    pthread_mutex_lock(&sampler.lock)
    sampler.tally.overruns += skipped
    pthread_mutex_unlock(&sampler.lock)
    return deadline + (skipped + 1) * interval


cdef void *sample_until_stopped(void *argument) noexcept nogil:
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

# cython: language_level=3, cdivision=True, boundscheck=False, wraparound=False, auto_pickle=False
"""The sampler as Python sees it. _fastpath.pyi documents each call.

These calls keep the GIL while they wait for a lock, which takes one job's read at most. To wait
for the GIL with a lock held would stall the sampler behind Python.
"""

import fcntl
import os
import struct
from contextlib import suppress

cimport cython

include "system.pxi"
include "parse.pxi"
include "state.pxi"
include "slots.pxi"
include "counters.pxi"
include "slow.pxi"
include "thread.pxi"

GATE_POPULATED, GATE_FROZEN, GATE_BACKDATED = POPULATED, FROZEN, BACKDATED
NOTICE_LIMITS, NOTICE_TRACE = LIMITS_CHANGED, TRACE_READY

cdef object NOTICE = struct.Struct("=qqii")


cdef inline object count_or_none(int64_t value):
    return None if value == ABSENT else value


cdef inline object seconds_or_none(int64_t microseconds):
    return None if microseconds == ABSENT else microseconds / 1e6


cdef inline object cpus_or_none(double value):
    return None if value < 0 else value


cdef object last_error(path=None):
    return OSError(errno, os.strerror(errno), path)


cdef class Sampler:
    cdef sampler_t *state
    cdef pthread_t thread
    cdef bint running
    cdef readonly int notice_fd

    def __cinit__(self):
        self.state = <sampler_t *>calloc(1, sizeof(sampler_t))
        if self.state == NULL:
            raise MemoryError
        pthread_mutex_init(&self.state.lock, NULL)
        self.notice_fd = self.state.notice_fd = self.state.wake_fd = self.state.inotify_fd = -1
        self.state.wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.notice_fd, self.state.notice_fd = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        with suppress(OSError):
            fcntl.fcntl(self.notice_fd, fcntl.F_SETPIPE_SZ, 1 << 20)
        # If this fails, so does every watch, and gates are read with the slow files.
        self.state.inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)
        self.state.pace = pace_t(SECOND, SECOND, SECOND, 0)
        self.state.tally.swept_at = monotonic_ns()

    def __dealloc__(self):
        if self.state == NULL:
            return
        self.join()
        close(self.notice_fd)
        close(self.state.notice_fd)
        close(self.state.wake_fd)
        close(self.state.inotify_fd)
        free_shelves(self.state)
        free(self.state)

    cdef void wake(self) noexcept:
        cdef uint64_t one = 1
        write(self.state.wake_fd, &one, sizeof(one))

    cdef void join(self) noexcept:
        if not self.running:
            return
        self.running = False
        pthread_mutex_lock(&self.state.lock)
        self.state.stopping = True
        pthread_mutex_unlock(&self.state.lock)
        self.wake()
        with nogil:
            pthread_join(self.thread, NULL)

    def set_pace(self, double interval, double window, double slow_interval,
                 double trace_interval):
        if not (1e-4 <= interval <= window < 1e6 and 1e-4 <= slow_interval < 1e6
                and 0 <= trace_interval < 1e6):
            raise ValueError("intervals must be positive, and the window no shorter than one")
        pthread_mutex_lock(&self.state.lock)
        self.state.pace = pace_t(
            <int64_t>(interval * 1e9), <int64_t>(window * 1e9),
            <int64_t>(slow_interval * 1e9), <int64_t>(trace_interval * 1e9))
        pthread_mutex_unlock(&self.state.lock)
        self.wake()

    def start(self):
        if self.running:
            return
        self.state.stopping = False
        cdef int error = pthread_create(&self.thread, NULL, sample_until_stopped, self.state)
        if error:
            raise OSError(error, os.strerror(error))
        self.running = True
        pthread_setname_np(self.thread, b"sampler")

    def stop(self):
        self.join()

    def notices(self):
        try:
            return list(NOTICE.iter_unpack(os.read(self.notice_fd, 2048 * sizeof(notice_t))))
        except BlockingIOError:
            return []

    def tally(self):
        pthread_mutex_lock(&self.state.lock)
        cdef tally_t tally = self.state.tally
        pthread_mutex_unlock(&self.state.lock)
        return tally.samples, tally.errors, tally.overruns, tally.overflows, tally.swept_at / 1e9


# The sampler must outlive its probes, whatever order the collector would choose.
@cython.no_gc_clear
cdef class Probe:
    cdef Sampler sampler
    cdef probe_t *state

    def __cinit__(self, Sampler sampler not None, bytes path not None, int64_t token):
        cdef struct_stat status
        cdef probe_t *probe = take_slot(sampler.state)
        self.sampler, self.state = sampler, probe
        # While the probe is marked gone, a sweep looks at nothing else in it.
        probe.token = token
        probe.path = strdup(path)
        if probe.path == NULL:
            raise MemoryError
        cdef int directory = openat(AT_FDCWD, probe.path, O_PATH | O_DIRECTORY | O_CLOEXEC)
        if directory < 0:
            raise last_error(path)
        try:
            probe.fd = openat(directory, b"cpu.stat", O_RDONLY | O_CLOEXEC | O_NONBLOCK)
            if probe.fd < 0 or fstat(directory, &status) != 0:
                raise last_error(path + b"/cpu.stat")
            probe.inode = status.st_ino
            self.begin(directory)
        finally:
            close(directory)

    cdef void begin(self, int directory) except *:
        cdef sampler_t *sampler = self.sampler.state
        cdef probe_t *probe = self.state
        cdef pace_t pace = sampler.pace
        cdef int64_t clock = monotonic_ns()
        if pace.trace_interval:
            probe.trace_capacity = max(16, min(2048, <int64_t>20 * SECOND // pace.trace_interval))
            probe.trace = <point_t *>calloc(probe.trace_capacity, sizeof(point_t))
            if probe.trace == NULL:
                raise MemoryError
        pthread_mutex_lock(&probe.lock)
        probe.gone = False
        read_counters(probe, pace.window, &clock)
        read_slow_files(sampler, probe, directory)
        plan_slow_read(probe, clock, pace.slow_interval)
        add_point(sampler, probe)
        probe.trace_due = clock + pace.trace_interval
        pthread_mutex_unlock(&probe.lock)

    def __dealloc__(self):
        if self.state != NULL:
            self.detach()
            free_slot(self.sampler.state, self.state)

    cdef void lock_both(self) noexcept:
        pthread_mutex_lock(&self.sampler.state.lock)
        pthread_mutex_lock(&self.state.lock)

    cdef void unlock_both(self) noexcept:
        pthread_mutex_unlock(&self.state.lock)
        pthread_mutex_unlock(&self.sampler.state.lock)

    cdef void drop_gate(self, gate_t **link) noexcept:
        cdef sampler_t *sampler = self.sampler.state
        cdef gate_t *gate = link[0]
        cdef gate_t **in_bucket
        link[0] = gate.next_in_probe
        if gate.wd >= 0:
            in_bucket = &sampler.buckets[gate.wd % GATE_BUCKETS]
            while in_bucket[0] != gate:
                in_bucket = &in_bucket[0].next_in_bucket
            in_bucket[0] = gate.next_in_bucket
            inotify_rm_watch(sampler.inotify_fd, gate.wd)
        free(gate.path)
        free(gate)

    cdef void detach(self) noexcept:
        cdef probe_t *probe = self.state
        self.lock_both()
        while probe.gates != NULL:
            self.drop_gate(&probe.gates)
        probe.gone = probe.closed = True
        self.unlock_both()
        if probe.fd >= 0:
            close(probe.fd)
            probe.fd = -1

    def close(self):
        self.detach()

    @property
    def inode(self):
        return self.state.inode

    def watch(self, int number, bytes events_file not None):
        cdef sampler_t *sampler = self.sampler.state
        cdef probe_t *probe = self.state
        cdef bytes full_path = probe.path + b"/" + events_file
        if probe.closed:
            raise ValueError("the probe is closed")
        self.unwatch(number)
        cdef gate_t *gate = <gate_t *>calloc(1, sizeof(gate_t))
        if gate != NULL:
            gate.path = strdup(events_file)
        if gate == NULL or gate.path == NULL:
            free(gate)
            raise MemoryError
        gate.probe, gate.number = probe, number
        # A job that cannot be read counts as running; a payload that cannot is gone.
        gate.state = POPULATED if number == 0 else 0

        self.lock_both()
        gate.wd = inotify_add_watch(sampler.inotify_fd, full_path, IN_MODIFY)
        cdef bint watched = gate.wd >= 0 or errno == ENOENT
        if gate.wd >= 0:
            gate.next_in_bucket = sampler.buckets[gate.wd % GATE_BUCKETS]
            sampler.buckets[gate.wd % GATE_BUCKETS] = gate
        gate.next_in_probe = probe.gates
        probe.gates = gate
        pthread_mutex_unlock(&sampler.lock)
        cdef int directory = open_cgroup(probe)
        if directory >= 0:
            read_gate(gate, directory)
            close(directory)
        cdef int64_t clock = monotonic_ns()
        read_counters(probe, sampler.pace.window, &clock)
        cdef int state = gate.state
        gate.reported = state
        pthread_mutex_unlock(&probe.lock)
        return state, watched

    def unwatch(self, int number):
        cdef gate_t **link = &self.state.gates
        self.lock_both()
        while link[0] != NULL and link[0].number != number:
            link = &link[0].next_in_probe
        if link[0] != NULL:
            self.drop_gate(link)
        self.unlock_both()

    def read(self, bint slow_files=False):
        cdef sampler_t *sampler = self.sampler.state
        cdef probe_t *probe = self.state
        pthread_mutex_lock(&probe.lock)
        if slow_files and not probe.gone:
            probe.doubt_gates = True
            refresh(sampler, probe)
        cdef int64_t before = monotonic_ns(), after = before
        cdef bint fresh = read_counters(probe, sampler.pace.window, &after)
        cdef int64_t usage = probe.figures.cpu[USAGE]
        pthread_mutex_unlock(&probe.lock)
        return (before / 1e9, after / 1e9, usage / 1e6) if fresh else None

    def figures(self):
        pthread_mutex_lock(&self.state.lock)
        cdef figures_t figures = self.state.figures
        pthread_mutex_unlock(&self.state.lock)
        return (
            figures.at / 1e9,
            seconds_or_none(figures.cpu[USAGE]),
            seconds_or_none(figures.cpu[USER]),
            seconds_or_none(figures.cpu[SYSTEM]),
            seconds_or_none(figures.cpu[THROTTLED]),
            seconds_or_none(figures.waiting),
            cpus_or_none(figures.usage_cpus),
            cpus_or_none(figures.peak_cpus),
            count_or_none(figures.memory),
            count_or_none(figures.memory_peak),
            count_or_none(figures.memory_limit),
            count_or_none(resident_of(&figures)),
            count_or_none(figures.resident_peak),
            count_or_none(figures.memory_stat[ANON]),
            count_or_none(figures.memory_stat[FILE_CACHE]),
            count_or_none(figures.memory_stat[SHMEM]),
            count_or_none(figures.memory_stat[SWAP_CACHED]),
            count_or_none(figures.oom_kills),
            figures.read_while_empty,
        )

    def limits(self):
        cdef probe_t *probe = self.state
        cdef bytes own, effective
        cdef int64_t quota, period
        pthread_mutex_lock(&probe.lock)
        try:
            own = probe.own_cpus if probe.own_cpus != NULL else b""
            effective = probe.effective_cpus if probe.effective_cpus != NULL else b""
            quota, period = probe.quota_period[0], probe.quota_period[1]
        finally:
            pthread_mutex_unlock(&probe.lock)
        return own, effective, None if quota == ABSENT else (quota, period)

    def take_trace(self):
        cdef probe_t *probe = self.state
        cdef bytes points
        pthread_mutex_lock(&probe.lock)
        try:
            points = (<char *>probe.trace)[:probe.trace_length * sizeof(point_t)]
            probe.trace_length = 0
        finally:
            pthread_mutex_unlock(&probe.lock)
        return points


def parse(str file_name not None, const unsigned char[::1] content not None):
    cdef size_t length = content.shape[0]
    cdef const char *text = <const char *>&content[0] if length else <const char *>b""
    cdef int64_t[4] values
    cdef int count = 1
    if file_name == "cpu.stat":
        count = CPU_KEY_COUNT
        parse_keyed(text, length, cpu_keys, count, values)
    elif file_name == "memory.stat":
        count = MEMORY_KEY_COUNT
        parse_keyed(text, length, memory_keys, count, values)
    elif file_name == "cgroup.events":
        count = 2
        parse_keyed(text, length, event_keys, count, values)
    elif file_name == "memory.events":
        parse_keyed(text, length, oom_keys, count, values)
    elif file_name == "cpu.max":
        count = 2
        parse_quota(text, length, values)
    elif file_name == "cpu.pressure":
        values[0] = parse_pressure(text, length)
    else:
        values[0] = parse_single(text, length)
    return tuple([count_or_none(values[index]) for index in range(count)])

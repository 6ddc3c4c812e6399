# cython: language_level=3, cdivision=True, boundscheck=False, wraparound=False, auto_pickle=False
"""The sampler and inotify as Python sees them. _fastpath.pyi documents each call.

These calls keep the GIL while they wait for a lock, which takes a few jobs' reads at most. If they
released it, they would later wait for it while holding the lock, and so stall the sampler.
"""

import fcntl
import os
from contextlib import suppress

cimport cython
from libc.errno cimport ENOENT, errno
from libc.stdint cimport UINT64_MAX, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset, strdup
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close, read, write

cimport system
from counters cimport read_counters
from disks cimport MAX_DISK_FIGURES, MINOR_BITS, add_up_disks, disks_t, read_disks
from job_files cimport close_files, open_cgroup
from parse cimport ABSENT, NAME_SIZE, name_t, parse_key, parse_quota, quota_t
from slots cimport free_slabs, free_slot, take_slot
from slow_files cimport add_point, plan_slow_read, read_events, read_slow_files, refresh, turn_of
from state cimport (
    BACKDATED, FROZEN, KEPT_FILES, LIMITS_CHANGED, NEW_DISKS, POPULATED, TRACE_READY, USAGE_CHANGED,
    WATCH_BUCKETS, check_sizes, events_watch_t, figures_t, notice_t, pace_t, point_t, probe_t,
    sampler_t, stats_t,
)
from steps cimport read_step
from system cimport (
    AT_FDCWD, IN_CLOEXEC, IN_MODIFY, IN_NONBLOCK, O_CLOEXEC, O_DIRECTORY, O_NONBLOCK, O_PATH,
    O_RDONLY, SECOND, inotify_add_watch, inotify_event, inotify_init1, inotify_rm_watch,
    monotonic_ns, openat, pthread_create, pthread_join, pthread_mutex_init, pthread_mutex_lock,
    pthread_mutex_unlock, pthread_setname_np, pthread_t,
)
from table cimport (
    BY_DISK, KEYED, MAX_FIGURES, NESTED, PEAK, SINGLE, SUM, derived_t, file_t, formula_t,
    parse_file, table_t,
)
from thread cimport sample_until_stopped

check_sizes()

MOST_FILES_OF_A_JOB = KEPT_FILES  # besides cpu.stat
IN_CREATE, IN_DELETE = system.IN_CREATE, system.IN_DELETE
IN_MOVED_FROM, IN_MOVED_TO = system.IN_MOVED_FROM, system.IN_MOVED_TO
IN_ISDIR, IN_ONLYDIR, IN_Q_OVERFLOW = system.IN_ISDIR, system.IN_ONLYDIR, system.IN_Q_OVERFLOW


cdef object last_error(path=None):
    return OSError(errno, os.strerror(errno), path)


cdef const char *text_of(const unsigned char[::1] content) noexcept:
    return <const char *>&content[0] if content.shape[0] else <const char *>b""


cdef object quota_or_none(quota_t quota):
    return None if quota.quota == ABSENT else quota


cdef int set_name(name_t *name, str text) except -1:
    cdef bytes encoded = text.encode()
    if len(encoded) >= NAME_SIZE:
        raise ValueError(f"{text!r} is too long for a cgroup file's name or key")
    name.length = len(encoded)
    memcpy(name.text, <char *>encoded, name.length + 1)
    return 0


cdef class FigureTable:
    cdef table_t table
    cdef list names  # these three are indexed as the table is
    cdef list divisors
    cdef list files_behind
    cdef list file_names

    def __cinit__(self):
        self.names, self.divisors, self.files_behind, self.file_names = [], [], [], []

    cdef int add_figure(self, str name, divisor, uint32_t files_behind) except -1:
        if self.table.figure_count == MAX_FIGURES:
            raise ValueError(f"no room for {name}: the sampler holds {MAX_FIGURES} figures")
        self.names.append(name)
        self.divisors.append(divisor)
        self.files_behind.append(files_behind)
        self.table.figure_count += 1
        return self.table.figure_count - 1

    def add_file(self, str file_name not None, dict figures not None, needs=None):
        formats = {BY_DISK if s.by_disk else NESTED if s.line else KEYED if s.key else SINGLE
                   for s in figures.values()}
        if len(formats) != 1 or (SINGLE in formats and len(figures) > 1):
            raise ValueError(f"the figures of {file_name} disagree on its format")
        if BY_DISK in formats:
            if self.table.disk_file or len(figures) > MAX_DISK_FIGURES:
                raise ValueError(f"no room for the figures of {file_name}: see _fastpath/disks.pxd")
            self.table.disk_file = self.table.file_count
        cdef file_t file
        cdef int index
        file.format, file.first, file.count = formats.pop(), self.table.figure_count, len(figures)
        file.needs = 0 if needs is None else 1 << self.file_names.index(needs)
        set_name(&file.name, file_name)
        for name, source in figures.items():
            index = self.add_figure(name, source.divisor, 1 << len(self.file_names))
            set_name(&self.table.keys[index], source.key)
            set_name(&self.table.lines[index], source.line)
        self.table.files[self.table.file_count] = file
        self.table.file_count += 1
        self.file_names.append(file_name)

    cdef int add_derived(self, str name, formula_t formula, int left, int right) except -1:
        cdef int index = self.add_figure(
            name, self.divisors[left], self.files_behind[left] | self.files_behind[right])
        self.table.derived[self.table.derived_count] = derived_t(
            formula=formula, index=index, left=left, right=right)
        self.table.derived_count += 1
        return 0

    def add_sum(self, str name not None, left, right):
        self.add_derived(name, SUM, self.names.index(left), self.names.index(right))

    def add_peak(self, str name not None, of):
        self.add_derived(name, PEAK, self.names.index(of), self.names.index(of))

    def parse(self, str file_name not None, const unsigned char[::1] content not None):
        cdef int64_t[MAX_FIGURES] values
        cdef file_t *file = &self.table.files[<int>self.file_names.index(file_name)]
        cdef disks_t disks = disks_t(NULL, 0, 0)
        if file.format == BY_DISK:
            read_disks(&disks, text_of(content), content.shape[0], &self.table.keys[file.first],
                       file.count)
            disks.placed = disks.count
            memset(values, 0, sizeof(values))
            add_up_disks(&disks, file.count, &values[file.first])
            free(disks.each)
        else:
            parse_file(&self.table, file, text_of(content), content.shape[0], values)
        return {self.names[index]: values[index]
                for index in range(file.first, file.first + file.count) if values[index] >= 0}

    cdef dict by_name(self, int64_t *values, int count):
        cdef dict figures = {}
        cdef int index
        for index in range(count):
            if values[index] != ABSENT:
                divisor = self.divisors[index]
                figures[self.names[index]] = (
                    values[index] if divisor is None else values[index] / <double>divisor)
        return figures


cdef class Sampler:
    cdef sampler_t *state
    cdef FigureTable figures
    cdef pthread_t thread
    cdef bint running
    cdef int jobs_to_keep_open  # how many more jobs may keep all of their files open
    cdef readonly int notice_fd

    def __cinit__(self, FigureTable figures not None, *, cput, memory, resident, memory_peak,
                  int jobs_kept_open):
        cdef table_t table = figures.table
        table.cput = figures.names.index(cput)
        table.memory = figures.names.index(memory)
        table.resident = figures.names.index(resident)
        table.memory_peak = figures.names.index(memory_peak)
        table.memory_file = figures.files_behind[table.memory].bit_length() - 1
        table.resident_files = figures.files_behind[table.resident]
        table.profile_files = (figures.files_behind[table.memory] | table.resident_files
                               | figures.files_behind[table.memory_peak])
        if table.cput >= table.files[0].count:
            raise ValueError(f"the file with {cput} must be added first")
        self.figures = figures
        self.jobs_to_keep_open = jobs_kept_open
        self.state = <sampler_t *>calloc(1, sizeof(sampler_t))
        if self.state == NULL:
            raise MemoryError
        self.state.table = table
        pthread_mutex_init(&self.state.lock, NULL)
        self.notice_fd = self.state.notice_fd = self.state.wake_fd = self.state.inotify_fd = -1
        self.state.wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.notice_fd, self.state.notice_fd = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        with suppress(OSError):
            fcntl.fcntl(self.notice_fd, fcntl.F_SETPIPE_SZ, 1 << 20)
        # If this fails, so does every watch, and cgroup.events is read with the slow files.
        self.state.inotify_fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)
        self.state.pace = pace_t(
            interval=SECOND, window=SECOND, slow_interval=SECOND, memory_interval=SECOND,
            trace_interval=0)
        self.state.stats.swept_at = monotonic_ns()

    def __dealloc__(self):
        if self.state == NULL:
            return
        self.join()
        close(self.notice_fd)
        close(self.state.notice_fd)
        close(self.state.wake_fd)
        close(self.state.inotify_fd)
        free_slabs(self.state)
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
                 double memory_interval, double trace_interval):
        if not (1e-4 <= interval <= window < 1e6 and 1e-4 <= slow_interval < 1e6
                and 1e-4 <= memory_interval < 1e6 and 0 <= trace_interval < 1e6):
            raise ValueError("intervals must be positive, and the window no shorter than one")
        pthread_mutex_lock(&self.state.lock)
        self.state.pace = pace_t(
            interval=<int64_t>(interval * 1e9), window=<int64_t>(window * 1e9),
            slow_interval=<int64_t>(slow_interval * 1e9),
            memory_interval=<int64_t>(memory_interval * 1e9),
            trace_interval=<int64_t>(trace_interval * 1e9))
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
        cdef notice_t[512] waiting
        cdef Py_ssize_t length = read(self.notice_fd, waiting, sizeof(waiting))
        return [describe(&waiting[index]) for index in range(length // <int>sizeof(notice_t))]

    def stats(self):
        pthread_mutex_lock(&self.state.lock)
        cdef stats_t stats = self.state.stats
        pthread_mutex_unlock(&self.state.lock)
        return {"samples": stats.samples, "errors": stats.errors, "overruns": stats.overruns,
                "overflows": stats.overflows, "swept_at": stats.swept_at / 1e9}


cdef dict describe(notice_t *notice):
    if notice.subject == LIMITS_CHANGED:
        return {"token": notice.token, "subject": "limits"}
    if notice.subject == NEW_DISKS:
        return {"token": notice.token, "subject": "disks"}
    if notice.subject == USAGE_CHANGED:
        return {"token": notice.token, "subject": "usage"}
    if notice.subject == TRACE_READY:
        return {"token": notice.token, "subject": "trace"}
    return {"token": notice.token, "subject": "events", "at": notice.at / 1e9,
            "watch": notice.subject, "populated": notice.state & POPULATED != 0,
            "frozen": notice.state & FROZEN != 0, "backdated": notice.state & BACKDATED != 0}


# The sampler must outlive its probes, whatever order the garbage collector would choose.
@cython.no_gc_clear
cdef class Probe:
    cdef Sampler sampler
    cdef probe_t *state

    def __cinit__(self, Sampler sampler not None, bytes path not None, int64_t token):
        cdef struct_stat status
        cdef bytes file_name = sampler.state.table.files[0].name.text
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
            probe.fd = openat(directory, file_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
            if probe.fd < 0 or fstat(directory, &status) != 0:
                raise last_error(path + b"/" + file_name)
            probe.inode = status.st_ino
            self.begin(directory)
        finally:
            close(directory)

    cdef void begin(self, int directory) except *:
        cdef sampler_t *sampler = self.sampler.state
        cdef probe_t *probe = self.state
        cdef pace_t pace = sampler.pace
        cdef int64_t clock = monotonic_ns()
        self.choose_files_to_keep()
        self.follow_pace()
        pthread_mutex_lock(&probe.lock)
        probe.gone = False
        read_counters(&sampler.table, probe, pace.window, &clock)
        read_slow_files(sampler, probe, &directory)
        plan_slow_read(probe, clock, pace.slow_interval)
        add_point(sampler, probe)
        probe.trace_due = clock + pace.trace_interval
        pthread_mutex_unlock(&probe.lock)

    cdef void choose_files_to_keep(self) noexcept:
        if self.state.token == 0:  # a job's step
            return
        if self.sampler.jobs_to_keep_open:
            self.sampler.jobs_to_keep_open -= 1
            self.state.to_keep = UINT64_MAX
        else:
            self.state.to_keep = <uint64_t>1 << self.sampler.state.table.memory_file

    def follow_pace(self):
        cdef probe_t *probe = self.state
        cdef pace_t pace = self.sampler.state.pace
        cdef int64_t clock = monotonic_ns()
        cdef int capacity = 0
        cdef point_t *grown = NULL
        pthread_mutex_lock(&probe.lock)
        if pace.trace_interval:
            capacity = max(16, min(2048, <int64_t>20 * SECOND // pace.trace_interval))
            # Python is told when half is used, so that mark must still be ahead.
            capacity = max(capacity, min(2 * probe.trace_length + 2, 65535))
            grown = <point_t *>realloc(probe.trace, capacity * sizeof(point_t))
        if grown != NULL:
            probe.trace = grown
        if grown != NULL or not capacity:
            probe.trace_capacity = capacity
        probe.trace_due = min(probe.trace_due, clock + pace.trace_interval)
        if probe.kept[self.sampler.state.table.memory_file] >= 0:
            probe.memory_due = min(probe.memory_due, clock + pace.memory_interval)
        probe.slow_due = min(probe.slow_due, clock + turn_of(probe, pace.slow_interval))
        pthread_mutex_unlock(&probe.lock)
        if capacity and grown == NULL:
            raise MemoryError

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

    cdef void drop_watch(self, events_watch_t **link) noexcept:
        cdef sampler_t *sampler = self.sampler.state
        cdef events_watch_t *watch = link[0]
        cdef events_watch_t **in_bucket
        link[0] = watch.next_in_probe
        if watch.wd >= 0:
            in_bucket = &sampler.buckets[watch.wd % WATCH_BUCKETS]
            while in_bucket[0] != watch:
                in_bucket = &in_bucket[0].next_in_bucket
            in_bucket[0] = watch.next_in_bucket
            inotify_rm_watch(sampler.inotify_fd, watch.wd)
        free(watch.path)
        free(watch.step)
        free(watch)

    cdef void detach(self) noexcept:
        cdef probe_t *probe = self.state
        self.lock_both()
        while probe.watches != NULL:
            self.drop_watch(&probe.watches)
        probe.gone = probe.closed = True
        self.unlock_both()
        if probe.fd >= 0:
            close(probe.fd)
            probe.fd = -1
        close_files(probe)
        if probe.to_keep == UINT64_MAX:
            self.sampler.jobs_to_keep_open += 1
        probe.to_keep = 0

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
        cdef events_watch_t *watch = <events_watch_t *>calloc(1, sizeof(events_watch_t))
        if watch != NULL:
            watch.path = strdup(events_file)
        if watch == NULL or watch.path == NULL:
            free(watch)
            raise MemoryError
        watch.probe, watch.number = probe, number
        # A job that cannot be read counts as running; a payload that cannot is gone.
        watch.state = POPULATED if number == 0 else 0

        self.lock_both()
        watch.wd = inotify_add_watch(sampler.inotify_fd, full_path, IN_MODIFY)
        cdef bint watched = watch.wd >= 0 or errno == ENOENT
        if watch.wd >= 0:
            watch.next_in_bucket = sampler.buckets[watch.wd % WATCH_BUCKETS]
            sampler.buckets[watch.wd % WATCH_BUCKETS] = watch
        watch.next_in_probe = probe.watches
        probe.watches = watch
        pthread_mutex_unlock(&sampler.lock)
        cdef int directory = open_cgroup(probe)
        if directory >= 0:
            read_events(watch, directory)
            close(directory)
        cdef int64_t clock = monotonic_ns()
        read_counters(&sampler.table, probe, sampler.pace.window, &clock)
        cdef int state = watch.state
        watch.reported = state
        pthread_mutex_unlock(&probe.lock)
        return {"populated": state & POPULATED != 0, "frozen": state & FROZEN != 0,
                "watched": watched}

    def unwatch(self, int number):
        cdef events_watch_t **link = &self.state.watches
        self.lock_both()
        while link[0] != NULL and link[0].number != number:
            link = &link[0].next_in_probe
        if link[0] != NULL:
            self.drop_watch(link)
        self.unlock_both()

    def read(self, bint slow_files=False):
        cdef sampler_t *sampler = self.sampler.state
        cdef probe_t *probe = self.state
        pthread_mutex_lock(&probe.lock)
        if slow_files and not probe.gone:
            probe.reread_events = True
            refresh(sampler, probe)
        cdef int64_t before = monotonic_ns(), after = before
        cdef bint fresh = read_counters(&sampler.table, probe, sampler.pace.window, &after)
        cdef int64_t usage = probe.figures.values[sampler.table.cput]
        pthread_mutex_unlock(&probe.lock)
        if not fresh:
            return None
        return {"before": before / 1e9, "after": after / 1e9, "cput": usage / 1e6}

    def reading(self):
        pthread_mutex_lock(&self.state.lock)
        cdef figures_t latest = self.state.figures
        pthread_mutex_unlock(&self.state.lock)
        return self.describe(&latest)

    def cput(self):
        pthread_mutex_lock(&self.state.lock)
        cdef int64_t usage = self.state.figures.values[self.sampler.state.table.cput]
        pthread_mutex_unlock(&self.state.lock)
        return max(usage, 0) / 1e6

    def cput_at(self, double now):
        cdef sampler_t *sampler = self.sampler.state
        pthread_mutex_lock(&self.state.lock)
        cdef figures_t latest = self.state.figures
        pthread_mutex_unlock(&self.state.lock)
        cdef double since = min(now - latest.at / 1e9, sampler.pace.interval / 1e9)
        return max(latest.values[sampler.table.cput], 0) / 1e6 + max(latest.usage_cpus, 0) * since

    def expect_usage(self, float least, float most):
        pthread_mutex_lock(&self.state.lock)
        self.state.least_usage, self.state.most_usage = least, most
        pthread_mutex_unlock(&self.state.lock)

    def read_step(self, int number):
        cdef probe_t *probe = self.state
        cdef figures_t latest
        pthread_mutex_lock(&probe.lock)
        cdef events_watch_t *watch = probe.watches
        while watch != NULL and watch.number != number:
            watch = watch.next_in_probe
        cdef int directory = open_cgroup(probe) if watch != NULL else -1
        if directory >= 0:
            read_step(&self.sampler.state.table, watch, directory)
            close(directory)
        cdef bint is_known = watch != NULL and watch.step != NULL
        if is_known:
            latest = watch.step[0]
        pthread_mutex_unlock(&probe.lock)
        return self.describe(&latest) if is_known else {}

    cdef dict describe(self, figures_t *latest):
        cdef dict figures = self.sampler.figures.by_name(
            latest.values, self.sampler.state.table.figure_count)
        if latest.usage_cpus >= 0:
            figures["usage_cpus"], figures["peak_cpus"] = latest.usage_cpus, latest.peak_cpus
        return {"at": latest.at / 1e9, "figures": figures,
                "read_while_empty": latest.read_while_empty}

    def limits(self):
        cdef probe_t *probe = self.state
        cdef bytes own, effective
        cdef quota_t quota
        pthread_mutex_lock(&probe.lock)
        try:
            own = probe.own_cpus if probe.own_cpus != NULL else b""
            effective = probe.effective_cpus if probe.effective_cpus != NULL else b""
            quota = probe.quota
        finally:
            pthread_mutex_unlock(&probe.lock)
        return {"cpuset": own, "effective_cpuset": effective, "quota": quota_or_none(quota)}

    def disks(self):
        cdef disks_t *disks = &self.state.disks
        pthread_mutex_lock(&self.state.lock)
        try:
            numbers = [disks.each[place].number for place in range(disks.count)]
        finally:
            pthread_mutex_unlock(&self.state.lock)
        return ["%d:%d" % divmod(number, 1 << MINOR_BITS) for number in numbers]

    def set_disk_layers(self, list above not None):
        cdef disks_t *disks = &self.state.disks
        cdef table_t *table = &self.sampler.state.table
        cdef file_t *file = &table.files[table.disk_file]
        cdef int place
        pthread_mutex_lock(&self.state.lock)
        try:
            if not disks.placed <= len(above) <= disks.count:
                raise ValueError("give one entry for each device that `disks` listed")
            for place in range(len(above)):
                for other in above[place]:
                    disks.each[place].above |= <uint64_t>(1 << other)
            disks.placed = len(above)
            if above:
                add_up_disks(disks, file.count, &self.state.figures.values[file.first])
        finally:
            pthread_mutex_unlock(&self.state.lock)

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


cdef class Inotify:
    cdef readonly int fd

    def __cinit__(self):
        self.fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)

    def __dealloc__(self):
        self.release()

    cdef void release(self) noexcept:
        if self.fd >= 0:
            close(self.fd)
            self.fd = -1

    def close(self):
        self.release()

    def watch(self, path, uint32_t mask):
        cdef bytes encoded = os.fsencode(path)
        cdef int watch = inotify_add_watch(self.fd, encoded, mask)
        if watch < 0:
            raise last_error(path)
        return watch

    def unwatch(self, int watch):
        inotify_rm_watch(self.fd, watch)

    def read(self):
        cdef uint64_t[2048] aligned
        cdef Py_ssize_t offset = 0, length = read(self.fd, aligned, sizeof(aligned))
        cdef inotify_event *event
        events = []
        while offset < length:
            event = <inotify_event *>(<char *>aligned + offset)
            offset += sizeof(inotify_event) + event.len
            name = os.fsdecode(<bytes>event.name) if event.len else ""
            events.append({"watch": event.wd, "mask": event.mask, "name": name})
        return events


def parse_keyed_value(const unsigned char[::1] content not None, str key not None):
    cdef name_t name
    set_name(&name, key)
    cdef int64_t value = parse_key(text_of(content), content.shape[0], name.text)
    return None if value == ABSENT else value


def parse_cpu_max(const unsigned char[::1] content not None):
    return quota_or_none(parse_quota(text_of(content), content.shape[0]))

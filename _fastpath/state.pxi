# What the sampling thread and Python share.
#
# `sampler_t.lock` guards the shelves of probes and the table of gates. `probe_t.lock` guards one
# probe. They are taken in that order, and the first is never held across a read of a file.

cdef enum:
    RING_SIZE = 32
    RING_STEPS = 24  # entries to a window, at most; the rest of the ring is slack
    SHELF_SLOTS = 64  # one for each bit of `taken`
    CACHE_LINE = 64
    SLOT_SIZE = 14 * CACHE_LINE
    GATE_BUCKETS = 4096
    SETTLE_SLOTS = 256

cdef enum:  # bits of a gate's state
    POPULATED = 1
    FROZEN = 2
    BACKDATED = 4  # only in a notice: it changed while the sampler stood still

cdef enum:  # notices other than a gate's, whose numbers are 0 and up
    LIMITS_CHANGED = -1
    TRACE_READY = -2

cdef struct sample_t:
    int64_t at
    int64_t usage

cdef struct point_t:
    int64_t at
    int64_t usage
    int64_t memory
    int64_t resident

cdef struct notice_t:
    int64_t token
    int64_t at
    int32_t subject
    int32_t state

cdef struct figures_t:
    int64_t at
    int64_t[4] cpu
    double usage_cpus
    double peak_cpus
    bint read_while_empty
    int64_t waiting
    int64_t memory
    int64_t memory_peak
    int64_t memory_limit
    int64_t oom_kills
    int64_t resident_peak
    int64_t[4] memory_stat

# A gate is one watched cgroup.events: the job's own (number 0), or a payload's.
cdef struct gate_t:
    gate_t *next_in_bucket
    gate_t *next_in_probe
    probe_t *probe
    char *path
    int wd
    int number
    int state
    int reported

cdef struct probe_t:
    # Most samples touch only what lies between here and `figures.read_while_empty`.
    pthread_mutex_t lock
    int fd  # from here to `shelf`, wiped between probes
    bint gone
    bint empty
    int trace_capacity
    int64_t slow_due
    int64_t trace_due
    int64_t ring_at  # of the newest entry
    sample_t base  # the oldest entry, where the window starts
    int64_t next_base_at  # of the entry after that; INT64_MAX if there is none
    uint64_t ring_head
    uint64_t ring_tail
    figures_t figures
    sample_t[RING_SIZE] ring
    int64_t token
    uint64_t inode
    bint closed
    char *path
    gate_t *gates
    int slow_reads
    char *own_cpus
    char *effective_cpus
    int64_t[2] quota_period
    bint limits_unreported
    bint doubt_gates
    point_t *trace
    int trace_length
    shelf_t *shelf

cdef union slot_t:
    probe_t probe
    char[SLOT_SIZE] whole_cache_lines

cdef struct shelf_t:
    slot_t[SHELF_SLOTS] slots
    shelf_t *next
    uint64_t taken

cdef struct settle_t:
    int64_t due
    int wd

cdef struct pace_t:
    int64_t interval
    int64_t window
    int64_t slow_interval
    int64_t trace_interval

cdef struct tally_t:
    uint64_t samples
    uint64_t errors
    uint64_t overruns
    uint64_t overflows
    int64_t swept_at

cdef struct sampler_t:
    pthread_mutex_t lock
    pace_t pace
    tally_t tally
    bint stopping
    shelf_t *shelves
    int inotify_fd
    int64_t quiet_at  # events carry no time, but none that waits is older than this
    int wake_fd
    int notice_fd
    (gate_t *)[GATE_BUCKETS] buckets
    settle_t[SETTLE_SLOTS] settles
    uint64_t settle_head
    uint64_t settle_tail


cdef bint notify(sampler_t *sampler, probe_t *probe, int subject, int state=0,
                 int64_t at=0) noexcept nogil:
    """Tells Python. A full pipe fails, and the caller tries again at the next slow read."""
    cdef notice_t notice = notice_t(probe.token, at if at else monotonic_ns(), subject, state)
    return write(sampler.notice_fd, &notice, sizeof(notice)) == sizeof(notice)

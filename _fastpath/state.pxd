# What the sampling thread and Python share.
#
# `sampler_t.lock` guards the slabs of probes and the buckets of watches. `probe_t.lock` guards one
# probe. They are taken in that order, and the first is never held across a read of a file. Only
# a sweep holds the locks of several probes.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from posix.unistd cimport write

from disks cimport disks_t
from parse cimport quota_t
from system cimport STATIC_ASSERT, monotonic_ns, pthread_mutex_t
from table cimport MAX_FIGURES, table_t

cdef enum:
    RING_SIZE = 32
    RING_STEPS = 24  # entries to a window, at most; the rest of the ring is slack
    SLAB_SLOTS = 64  # one for each bit of `taken`
    CACHE_LINE = 64
    SLOT_SIZE = 20 * CACHE_LINE
    WATCH_BUCKETS = 4096
    SETTLE_SLOTS = 256

cdef enum:  # the numbers of the files with a job's limits, which follow those of the table's files
    OWN_CPUS_FILE = MAX_FIGURES
    EFFECTIVE_CPUS_FILE
    QUOTA_FILE
    KEPT_FILES

cdef enum:  # bits of an events watch's state
    POPULATED = 1
    FROZEN = 2
    BACKDATED = 4  # only in a notice: the change happened while the sampler was stalled

cdef enum:  # a notice's subject is one of these, or the number of an events watch (0 and up)
    LIMITS_CHANGED = -1
    TRACE_READY = -2
    NEW_DISKS = -3
    USAGE_CHANGED = -4

cdef struct sample_t:
    int64_t at
    int64_t usage

cdef struct point_t:  # a stored format: model.profile.POINT
    int64_t at
    int64_t usage
    int64_t memory
    int64_t resident

cdef struct memory_t:  # what is needed to catch the peaks between slow reads
    int64_t lowest  # in use, since resident memory was last read
    int64_t kernel_peak  # as last read
    int64_t most  # these two are the highest since the profile's last point
    int64_t most_resident

cdef struct notice_t:
    int64_t token
    int64_t at
    int32_t subject
    int32_t state

cdef struct figures_t:
    int64_t at
    double usage_cpus  # these two are negative until a whole window has passed
    double peak_cpus
    bint read_while_empty
    int64_t[MAX_FIGURES] values  # indexed as the table is

# One watched cgroup.events: the job's own (number 0), or a payload's.
cdef struct events_watch_t:
    events_watch_t *next_in_bucket
    events_watch_t *next_in_probe
    probe_t *probe
    char *path
    int wd
    int number
    int state
    int reported
    figures_t *step  # of the step that a payload is in; NULL until that is read

cdef struct probe_t:
    # Most samples touch only the first three cache lines, which end with cpu.stat's figures.
    pthread_mutex_t lock
    int fd  # from here to `slab`, wiped between probes
    char gone
    char empty
    uint16_t trace_capacity
    float least_usage  # Python is told once when the usage leaves this range
    float most_usage
    int64_t slow_due
    int64_t trace_due
    int64_t memory_due  # INT64_MAX if the last slow read left memory.current closed
    int64_t ring_at  # of the newest entry
    sample_t base  # the oldest entry, where the window starts
    int64_t next_base_at  # of the entry after that; INT64_MAX if there is none
    uint64_t ring_head
    uint64_t ring_tail
    figures_t figures
    memory_t memory
    int[KEPT_FILES] kept  # descriptors, by the file's number; -1 for one that is not open
    uint64_t to_keep  # a bit for each file that may stay open
    sample_t[RING_SIZE] ring
    int64_t token
    uint64_t inode
    bint closed
    char *path
    events_watch_t *watches
    int slow_reads
    char *own_cpus
    char *effective_cpus
    quota_t quota
    bint limits_unreported
    bint reread_events
    disks_t disks
    point_t *trace
    int trace_length
    slab_t *slab

cdef union slot_t:
    probe_t probe
    char[SLOT_SIZE] whole_cache_lines

cdef struct slab_t:
    slot_t[SLAB_SLOTS] slots
    slab_t *next
    uint64_t taken

cdef struct settle_t:
    int64_t due
    int wd

cdef struct pace_t:
    int64_t interval
    int64_t window
    int64_t slow_interval
    int64_t memory_interval
    int64_t trace_interval

cdef struct stats_t:
    uint64_t samples
    uint64_t errors
    uint64_t overruns
    uint64_t overflows
    int64_t swept_at

cdef struct sampler_t:
    pthread_mutex_t lock
    pace_t pace
    stats_t stats
    bint stopping
    slab_t *slabs
    int inotify_fd
    int64_t quiet_at  # events carry no time, but none that waits is older than this
    int wake_fd
    int notice_fd
    (events_watch_t *)[WATCH_BUCKETS] buckets
    settle_t[SETTLE_SLOTS] settles
    uint64_t settle_head
    uint64_t settle_tail
    table_t table


cdef inline void check_sizes() noexcept nogil:
    """Does nothing when run. The build fails here if a probe outgrows its slot."""
    STATIC_ASSERT(sizeof(probe_t) <= <size_t>SLOT_SIZE)
    STATIC_ASSERT(sizeof(point_t) == 32)
    STATIC_ASSERT(<int>MAX_FIGURES <= 32)  # sets of files are bits of a uint32_t


cdef inline bint notify(sampler_t *sampler, probe_t *probe, int subject, int state,
                        int64_t at) noexcept nogil:
    """Sends Python a notice, dated now if `at` is 0. Returns False if the pipe is full."""
    cdef notice_t notice = notice_t(probe.token, at if at else monotonic_ns(), subject, state)
    return write(sampler.notice_fd, &notice, sizeof(notice)) == sizeof(notice)

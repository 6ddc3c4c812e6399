# Adds up a file with a line for each block device, as io.stat has. The probe is locked.
#
# A request to a stacked device is listed again under each disk beneath it. So a device counts only
# for what the devices above it do not explain. Python says which those are, and until it has for
# every device, the totals hold still.

from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memset

from parse cimport find, name_t, parse_number, parse_pair

cdef enum:
    MAX_DISKS = 64  # one for each bit of `above`
    MAX_DISK_FIGURES = 4
    MINOR_BITS = 20

cdef struct disk_t:
    int64_t number  # its major and its minor
    uint64_t above  # the devices that pass their requests to it, by their places in the list
    int64_t[MAX_DISK_FIGURES] latest
    int64_t[MAX_DISK_FIGURES] total  # with what earlier devices of the same number had

cdef struct disks_t:
    disk_t *each  # a device stays here after its line has gone
    int count
    int placed  # how many of them Python has put in their layers


cdef inline int64_t parse_device(const char *text, const char *end) noexcept nogil:
    """MAJOR:MINOR. Negative if it is malformed."""
    cdef const char *colon = find(text, end, c':')
    cdef int64_t major = parse_number(text, colon)
    cdef int64_t minor = parse_number(colon + 1, end) if colon < end else -1
    if not (0 <= major < 1 << MINOR_BITS and 0 <= minor < 1 << MINOR_BITS):
        return -1
    return major << MINOR_BITS | minor


cdef inline disk_t *disk_of(disks_t *disks, int64_t number) noexcept nogil:
    """Adds it if it is new. NULL if there is no room."""
    cdef int place
    for place in range(disks.count):
        if disks.each[place].number == number:
            return &disks.each[place]
    if disks.count == MAX_DISKS:
        return NULL
    cdef disk_t *grown = <disk_t *>realloc(disks.each, (disks.count + 1) * sizeof(disk_t))
    if grown == NULL:
        return NULL
    disks.each = grown
    memset(&grown[disks.count], 0, sizeof(disk_t))
    grown[disks.count].number = number
    disks.count += 1
    return &grown[disks.count - 1]


cdef inline int64_t add_capped(int64_t left, int64_t right) noexcept nogil:
    return INT64_MAX if left > INT64_MAX - right else left + right


cdef inline void read_disk_line(disks_t *disks, const char *text, const char *end, name_t *keys,
                                int count) noexcept nogil:
    cdef const char *space = find(text, end, c' ')
    cdef int64_t value, number = parse_device(text, space)
    cdef disk_t *disk
    cdef int index
    # Linux 5.14 to 5.16 end no line after a device that has no figures, as in `253:0 8:0 rbytes=`.
    while space < end and parse_device(space + 1, find(space + 1, end, c' ')) >= 0:
        text, space = space + 1, find(space + 1, end, c' ')
        number = parse_device(text, space)
    for index in range(count if number >= 0 else 0):
        value = parse_pair(space, end, &keys[index])
        disk = disk_of(disks, number) if value > 0 else NULL
        if disk != NULL:
            if value < disk.latest[index]:  # a new device has taken the number
                disk.latest[index] = 0
            disk.total[index] = add_capped(disk.total[index], value - disk.latest[index])
            disk.latest[index] = value


cdef inline void read_disks(disks_t *disks, const char *text, size_t length, name_t *keys,
                            int count) noexcept nogil:
    """A last line with no newline is left out, since a full buffer may have cut it short."""
    cdef const char *end = text + length
    cdef const char *line_end = find(text, end, c'\n')
    while line_end < end:
        read_disk_line(disks, text, line_end, keys, count)
        text = line_end + 1
        line_end = find(text, end, c'\n')


cdef inline void add_up_disks(disks_t *disks, int count, int64_t *values) noexcept nogil:
    cdef int64_t total, own
    cdef int index, place, other
    for index in range(count):
        total = 0
        for place in range(disks.count if disks.placed == disks.count else 0):
            own = disks.each[place].total[index]
            for other in range(disks.count if disks.each[place].above else 0):
                if disks.each[place].above >> other & 1:
                    own = max(own - disks.each[other].total[index], 0)
            total = add_capped(total, own)
        # A request in flight is so far counted only above, so this sum can dip.
        values[index] = max(values[index], total)

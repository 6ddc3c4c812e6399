# The table of figures that the sampler reads. Python fills it in from the resources' declarations
# before sampling starts, and it never changes after that. A figure's index is known only here.

from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from parse cimport ABSENT, UNLIMITED, name_t, parse_keyed, parse_nested, parse_single

cdef enum:
    MAX_FIGURES = 32  # also bounds the files, so a set of files fits in a uint32_t

cdef enum file_format_t:
    SINGLE, KEYED, NESTED, BY_DISK

cdef enum formula_t:
    SUM, PEAK

cdef struct file_t:
    file_format_t format
    int first  # its figures have consecutive indexes
    int count
    uint32_t needs  # it is skipped if one of these files could not be read
    name_t name

cdef struct derived_t:
    formula_t formula
    int index
    int left
    int right  # only for SUM

cdef struct table_t:
    int figure_count
    int file_count
    int derived_count
    # The figures that the usage window and the profile are made of.
    int cput
    int memory
    int resident
    int memory_peak  # the kernel's own
    int memory_file  # the file behind `memory`
    int disk_file  # the one whose format is BY_DISK; 0 if there is none
    uint32_t resident_files  # those behind `resident`
    uint32_t profile_files  # those behind all three
    file_t[MAX_FIGURES] files  # the first holds cput, and is read for every sample
    name_t[MAX_FIGURES] keys
    name_t[MAX_FIGURES] lines
    derived_t[MAX_FIGURES] derived


cdef inline void parse_file(table_t *table, file_t *file, const char *text, size_t length,
                            int64_t *values) noexcept nogil:
    """Sets the file's figures in `values`, which is indexed as the table is."""
    cdef int index
    if file.format == KEYED:
        parse_keyed(text, length, &table.keys[file.first], file.count, &values[file.first])
    elif file.format == SINGLE:
        values[file.first] = parse_single(text, length)
    else:
        for index in range(file.first, file.first + file.count):
            values[index] = parse_nested(text, length, &table.lines[index], &table.keys[index])


cdef inline void store_file(file_t *file, int64_t *parsed, int64_t *values) noexcept nogil:
    """A figure that could not be read keeps its last value, since files vanish at a job's end."""
    cdef int index
    for index in range(file.first, file.first + file.count):
        if parsed[index] != ABSENT:
            values[index] = ABSENT if parsed[index] == UNLIMITED else parsed[index]


cdef inline void derive(table_t *table, int64_t *values) noexcept nogil:
    cdef derived_t *derived
    cdef int64_t left, right
    cdef int number
    for number in range(table.derived_count):
        derived = &table.derived[number]
        left, right = values[derived.left], values[derived.right]
        if derived.formula == PEAK:
            values[derived.index] = max(values[derived.index], left)
        elif left == ABSENT or right == ABSENT or left > INT64_MAX - right:
            values[derived.index] = ABSENT
        else:
            values[derived.index] = left + right

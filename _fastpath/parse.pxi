# Parsers for cgroup files. Each reads `length` bytes and no more. A malformed figure is ABSENT.

cdef enum:
    ABSENT = -1

cdef struct key_t:
    const char *name
    size_t length

cdef enum:
    USAGE, USER, SYSTEM, THROTTLED, CPU_KEY_COUNT
cdef enum:
    ANON, FILE_CACHE, SHMEM, SWAP_CACHED, MEMORY_KEY_COUNT

cdef key_t[4] CPU_KEYS = [
    key_t(b"usage_usec", 10), key_t(b"user_usec", 9),
    key_t(b"system_usec", 11), key_t(b"throttled_usec", 14),
]
cdef key_t[4] MEMORY_KEYS = [
    key_t(b"anon", 4), key_t(b"file", 4), key_t(b"shmem", 5), key_t(b"swapcached", 10),
]
cdef key_t[2] EVENT_KEYS = [key_t(b"populated", 9), key_t(b"frozen", 6)]
cdef key_t[1] OOM_KEYS = [key_t(b"oom_kill", 8)]


cdef inline const char *find(const char *text, const char *end, char wanted) noexcept nogil:
    cdef const char *found = <const char *>memchr(text, wanted, end - text)
    return found if found != NULL else end


cdef inline int64_t parse_number(const char *text, const char *end) noexcept nogil:
    cdef int64_t value = 0
    cdef int digit
    if text >= end:
        return ABSENT
    while text < end:
        digit = text[0] - c'0'
        if digit < 0 or digit > 9:
            return ABSENT
        if value >= INT64_MAX // 10 and value > (INT64_MAX - digit) // 10:
            return ABSENT
        value = value * 10 + digit
        text += 1
    return value


cdef inline void parse_keyed(const char *text, size_t length, const key_t *keys, int count,
                             int64_t *values) noexcept nogil:
    """Lines of `key value`, in any order. The first sound value of a key wins."""
    cdef const char *end = text + length
    cdef const char *line_end
    cdef int index, missing = count
    for index in range(count):
        values[index] = ABSENT
    while text < end and missing:
        line_end = find(text, end, c'\n')
        for index in range(count):
            if (values[index] == ABSENT and <size_t>(line_end - text) > keys[index].length
                    and text[keys[index].length] == c' '
                    and memcmp(text, keys[index].name, keys[index].length) == 0):
                values[index] = parse_number(text + keys[index].length + 1, line_end)
                missing -= values[index] != ABSENT
                break
        if line_end == end:
            break
        text = line_end + 1


cdef int64_t parse_single(const char *text, size_t length) noexcept nogil:
    """One number on the first line. `max` is no limit, so it is ABSENT too."""
    return parse_number(text, find(text, text + length, c'\n'))


cdef void parse_quota(const char *text, size_t length, int64_t *quota_period) noexcept nogil:
    """cpu.max: `QUOTA PERIOD`. Both are ABSENT unless both are positive."""
    cdef const char *end = find(text, text + length, c'\n')
    cdef const char *space = find(text, end, c' ')
    quota_period[0] = parse_number(text, space)
    quota_period[1] = parse_number(space + 1, end) if space < end else ABSENT
    if quota_period[0] <= 0 or quota_period[1] <= 0:
        quota_period[0] = quota_period[1] = ABSENT


cdef int64_t parse_pressure(const char *text, size_t length) noexcept nogil:
    """The `total=` that ends the first line, `some ...`."""
    cdef const char *end = find(text, text + length, c'\n')
    cdef const char *word = end
    if end - text < 5 or memcmp(text, b"some ", 5) != 0:
        return ABSENT
    while (word - 1)[0] != c' ':
        word -= 1
    if end - word < 6 or memcmp(word, b"total=", 6) != 0:
        return ABSENT
    return parse_number(word + 6, end)

# Parsers for cgroup files. Each reads `length` bytes and no more. A malformed figure is ABSENT.

cdef enum:
    ABSENT = -1

cdef enum:
    USAGE, USER, SYSTEM, THROTTLED, CPU_KEY_COUNT
cdef enum:
    ANON, FILE_CACHE, SHMEM, SWAP_CACHED, MEMORY_KEY_COUNT

# Each gives the place of a line's value among the wanted ones, or -1, and moves on to the value.
ctypedef int (*keys_t)(const char **line, const char *end) noexcept nogil


cdef inline bint skip(const char **text, const char *end, const char *key) noexcept nogil:
    """The key is a literal, so the compiler makes this a comparison or two."""
    cdef size_t length = strlen(key)
    if <size_t>(end - text[0]) < length or memcmp(text[0], key, length) != 0:
        return False
    text[0] += length
    return True


cdef inline int cpu_keys(const char **line, const char *end) noexcept nogil:
    return (USAGE if skip(line, end, b"usage_usec ") else
            USER if skip(line, end, b"user_usec ") else
            SYSTEM if skip(line, end, b"system_usec ") else
            THROTTLED if skip(line, end, b"throttled_usec ") else -1)


cdef int memory_keys(const char **line, const char *end) noexcept nogil:
    return (ANON if skip(line, end, b"anon ") else
            FILE_CACHE if skip(line, end, b"file ") else
            SHMEM if skip(line, end, b"shmem ") else
            SWAP_CACHED if skip(line, end, b"swapcached ") else -1)


cdef int event_keys(const char **line, const char *end) noexcept nogil:
    return 0 if skip(line, end, b"populated ") else 1 if skip(line, end, b"frozen ") else -1


cdef int oom_keys(const char **line, const char *end) noexcept nogil:
    return 0 if skip(line, end, b"oom_kill ") else -1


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


cdef inline void parse_keyed(const char *text, size_t length, keys_t keys, int count,
                             int64_t *values) noexcept nogil:
    """Lines of `key value`, in any order. The first sound value of a key wins."""
    cdef const char *end = text + length
    cdef const char *line_end
    cdef int index, missing = count
    for index in range(count):
        values[index] = ABSENT
    while text < end and missing:
        index = keys(&text, end)
        line_end = find(text, end, c'\n')
        if index >= 0 and values[index] == ABSENT:
            values[index] = parse_number(text, line_end)
            missing -= values[index] != ABSENT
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

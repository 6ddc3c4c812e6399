# Parsers for the formats of cgroup files. Each reads `length` bytes and no more.
# A value that is missing or malformed is ABSENT.

from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memchr, memcmp, memcpy, strlen

cdef enum:
    ABSENT = -1
    UNLIMITED = -2  # the file says `max`
    NAME_SIZE = 48

cdef struct name_t:
    int length
    char[NAME_SIZE] text


cdef inline const char *find(const char *text, const char *end, char wanted) noexcept nogil:
    cdef const char *found = <const char *>memchr(text, wanted, end - text)
    return found if found != NULL else end


cdef inline bint starts_with(const char *text, const char *end, name_t *name,
                             char separator) noexcept nogil:
    return (end - text > name.length and text[name.length] == separator
            and memcmp(text, name.text, name.length) == 0)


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


cdef inline int64_t parse_single(const char *text, size_t length) noexcept nogil:
    """A file with one value, such as memory.max."""
    cdef const char *end = find(text, text + length, c'\n')
    if end - text == 3 and memcmp(text, b"max", 3) == 0:
        return UNLIMITED
    return parse_number(text, end)


cdef inline void parse_keyed(const char *text, size_t length, name_t *keys, int count,
                             int64_t *values) noexcept nogil:
    """Lines of `key value` in any order, as in cpu.stat. A key's first valid value counts."""
    cdef const char *end = text + length
    cdef const char *line_end
    cdef int index, missing = count
    for index in range(count):
        values[index] = ABSENT
    while text < end and missing:
        line_end = find(text, end, c'\n')
        for index in range(count):
            if values[index] == ABSENT and starts_with(text, line_end, &keys[index], c' '):
                values[index] = parse_number(text + keys[index].length + 1, line_end)
                missing -= values[index] != ABSENT
                break
        if line_end == end:
            break
        text = line_end + 1


cdef inline int64_t parse_leading_key(const char *text, size_t length,
                                      name_t *key) noexcept nogil:
    """The value on a keyed file's first line, if that has this key and is whole."""
    cdef size_t place, digits_from = key.length + 1
    cdef int64_t value = 0
    if length <= digits_from or text[key.length] != c' ':
        return ABSENT
    for place in range(<size_t>key.length):
        if text[place] != key.text[place]:
            return ABSENT
    for place in range(digits_from, min(length, digits_from + 18)):  # which cannot overflow
        if not c'0' <= text[place] <= c'9':
            return value if text[place] == c'\n' and place > digits_from else ABSENT
        value = value * 10 + (text[place] - c'0')
    return ABSENT


cdef inline int64_t parse_key(const char *text, size_t length, const char *key) noexcept nogil:
    """One key of a keyed file. `key` must be shorter than NAME_SIZE."""
    cdef name_t name
    cdef int64_t value
    name.length = strlen(key)
    memcpy(name.text, key, name.length)
    parse_keyed(text, length, &name, 1, &value)
    return value


cdef inline int64_t parse_pair(const char *space, const char *end, name_t *key) noexcept nogil:
    """Finds `key=value` among the words that follow this space."""
    cdef const char *word
    while space < end:
        word = space + 1
        space = find(word, end, c' ')
        if starts_with(word, space, key, c'='):
            return parse_number(word + key.length + 1, space)
    return ABSENT


cdef inline int64_t parse_nested(const char *text, size_t length, name_t *line,
                                 name_t *key) noexcept nogil:
    """Lines of `line key=value key=value`, as in cpu.pressure. The first match counts."""
    cdef const char *end = text + length
    cdef const char *line_end = find(text, end, c'\n')
    while not starts_with(text, line_end, line, c' '):
        if line_end == end:
            return ABSENT
        text = line_end + 1
        line_end = find(text, end, c'\n')
    return parse_pair(text + line.length, line_end, key)


cdef struct quota_t:
    int64_t quota
    int64_t period


cdef inline quota_t parse_quota(const char *text, size_t length) noexcept nogil:
    """cpu.max: `QUOTA PERIOD`. Both are ABSENT unless both are positive."""
    cdef const char *end = find(text, text + length, c'\n')
    cdef const char *space = find(text, end, c' ')
    cdef int64_t quota = parse_number(text, space)
    cdef int64_t period = parse_number(space + 1, end) if space < end else ABSENT
    return quota_t(quota, period) if quota > 0 and period > 0 else quota_t(ABSENT, ABSENT)

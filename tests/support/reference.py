"""Plain readings of the cgroup files, which the real parsers must agree with."""

KEYS = {
    "cpu.stat": (b"usage_usec", b"user_usec", b"system_usec", b"throttled_usec"),
    "memory.stat": (b"anon", b"file", b"shmem", b"swapcached"),
    "cgroup.events": (b"populated", b"frozen"),
    "memory.events": (b"oom_kill",),
}
FILES = (*KEYS, "cpu.max", "cpu.pressure", "memory.current")


def number(text):
    return int(text) if text.isdigit() and int(text) < 2**63 else None


def parse(name, content):
    first = content.split(b"\n")[0]
    if name in KEYS:
        found = {}
        for line in reversed(content.split(b"\n")):
            key, _, value = line.partition(b" ")
            if number(value) is not None:
                found[key] = number(value)
        return tuple(found.get(key) for key in KEYS[name])
    if name == "cpu.max":
        quota, _, period = first.partition(b" ")
        return (number(quota), number(period)) if number(quota) and number(period) else (None, None)
    if name == "cpu.pressure":
        words = first.split(b" ")
        is_sound = len(words) > 1 and words[0] == b"some" and words[-1].startswith(b"total=")
        return (number(words[-1][6:]) if is_sound else None,)
    return (number(first),)


def parse_cpu_list(text):
    cpus = set()
    for part in text.strip().split(","):
        ends = part.split("-")
        if len(ends) > 2 or not all(
            end.isascii() and end.isdigit() and len(end) < 6 for end in ends
        ):
            return set()
        first, last = int(ends[0]), int(ends[-1])
        if not first <= last < 65536:
            return set()
        cpus.update(range(first, last + 1))
    return cpus

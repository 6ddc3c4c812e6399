"""Plain readings of the cgroup files, which the real parsers must agree with."""

from cputally import _fastpath
from cputally.daemon.sampling.figure_table import figure_table
from cputally.model.tracked_run import SAMPLED_FIGURES

KEYS = {
    "cpu.stat": {
        "cput": b"usage_usec",
        "cput_user": b"user_usec",
        "cput_system": b"system_usec",
        "throttled": b"throttled_usec",
    },
    "memory.stat": {
        "memory_anon_bytes": b"anon",
        "memory_cache_bytes": b"file",
        "memory_shmem_bytes": b"shmem",
        "memory_swap_cached_bytes": b"swapcached",
        "cache_active": b"active_file",
        "cache_inactive": b"inactive_file",
        "cache_mapped": b"file_mapped",
        "cache_refaults": b"workingset_refault_file",
    },
    "cgroup.events": {"populated": b"populated", "frozen": b"frozen"},
    "memory.events": {"oom_kills": b"oom_kill"},
}
FILES = (*KEYS, "cpu.max", "cpu.pressure", "io.stat", "memory.current")
TABLE = figure_table(SAMPLED_FIGURES)


def parse_natively(name, content):
    if name == "cpu.max":
        return _fastpath.parse_cpu_max(content) or {}
    if name == "cgroup.events":
        return _found({key: _fastpath.parse_keyed_value(content, key) for key in KEYS[name]})
    return TABLE.parse(name, content)


def _found(values):
    return {name: value for name, value in values.items() if value is not None}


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
        return _found({figure: found.get(key) for figure, key in KEYS[name].items()})
    if name == "cpu.max":
        quota, _, period = first.partition(b" ")
        both = {"quota": number(quota), "period": number(period)}
        return both if all(both.values()) else {}
    if name == "cpu.pressure":
        line = next((line for line in content.split(b"\n") if line.startswith(b"some ")), b"")
        word = next((word for word in line.split(b" ") if word.startswith(b"total=")), b"")
        return _found({"waiting": number(word.removeprefix(b"total="))})
    if name == "io.stat":
        return _parse_io_stat(content)
    return _found({"memory_bytes": number(first)})


def _disk(word):
    disk = tuple(map(number, word.split(b":", 1)))
    return disk if len(disk) == 2 and None not in disk and max(disk) < 1 << 20 else None


def _parse_io_stat(content):
    totals, latest = {"io_read_bytes": 0, "io_write_bytes": 0}, {}
    for line in content.split(b"\n")[:-1]:
        device, *words = line.split(b" ")
        while words and _disk(words[0]):
            device, *words = words
        if not (disk := _disk(device)):
            continue
        for figure, key in zip(totals, (b"rbytes=", b"wbytes="), strict=True):
            word = next((word for word in words if word.startswith(key)), b"")
            value = number(word.removeprefix(key))
            if value and (disk in latest or len(latest) < 64):
                before = latest.setdefault(disk, {}).get(figure, 0)
                totals[figure] += value - before if value >= before else value
                latest[disk][figure] = value
    return {figure: min(total, 2**63 - 1) for figure, total in totals.items()}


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

"""Durations, sizes and CPU counts as people write them. Each ValueError names the cure."""

import math
import re

_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"
_SECONDS_IN = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SIZE_PREFIXES = "kmgtp"
MAX_SECONDS = 100 * 365 * 86400
MIN_NCPUS = 0.01
MAX_NCPUS = 65536


def parse_duration(value: object) -> float:
    """Seconds, from `100ms`, `2m`, `[D-]HH:MM:SS` or a number of seconds."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        seconds = _parse_duration_text(str(value).strip())
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"{value!r} is not a duration between 0 and 100 years")
    return float(seconds)


def _parse_duration_text(text: str) -> float:
    if match := re.fullmatch(rf"{_NUMBER} ?(ms|s|min|m|h|d|)", text, re.ASCII):
        return float(match[1]) * _SECONDS_IN[match[2]]
    if match := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,9}):([0-5]?\d):([0-5]?\d)", text, re.ASCII):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(
            f"{text!r} is ambiguous, since schedulers read it differently; "
            f"write HH:MM:SS, as in 00:{text} or {text}:00"
        )
    raise ValueError(f"{text!r} is not a duration; write 100ms, 2m, [D-]HH:MM:SS or seconds")


def parse_size(value: object) -> int:
    """Bytes, from a number with a unit, in powers of 1024. Only 0 may go without a unit."""
    text = str(value).strip()
    match = re.fullmatch(rf"{_NUMBER} ?(?:([kmgtp])(?:i?b)?|(b))?", text.lower(), re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a size; write a number and a unit, as in 512m or 10gb")
    number, prefix, in_bytes = match.groups()
    if not (prefix or in_bytes) and float(number):
        raise ValueError(
            f"{text!r} needs a unit, since schedulers read it differently; "
            f"write {text}b, {text}kb, {text}mb or {text}gb"
        )
    power = _SIZE_PREFIXES.index(prefix) + 1 if prefix else 0
    return math.ceil(float(number) * (1 << 10 * power))


def parse_ncpus(text: str) -> int | float:
    if not re.fullmatch(_NUMBER, text, re.ASCII) or float(text) > MAX_NCPUS:
        raise ValueError(f"{text!r} is not a number of CPUs from 0 to {MAX_NCPUS}")
    if 0 < float(text) < MIN_NCPUS:
        raise ValueError(f"{text!r} is less than {MIN_NCPUS}, the smallest share of a CPU")
    return whole_if_possible(float(text))


def whole_if_possible(number: float) -> int | float:
    return int(number) if number == int(number) else number


def format_number(number: float) -> str:
    """At most three decimals, and no exponent."""
    return f"{number:.3f}".rstrip("0").rstrip(".")


def format_hms(seconds: float) -> str:
    """PBS's form: whole seconds, and unbounded hours."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def format_hours(seconds: float) -> str:
    """Return hours, with enough digits to show that a small amount is not zero."""
    hours = seconds / 3600
    if abs(hours) >= 1 or not hours:
        return f"{hours:,.1f}"
    whole, _, decimals = f"{hours:.4f}".partition(".")
    return f"{whole}.{decimals.rstrip('0') or '0'}"


def format_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{format_number(seconds * 1000)}ms"
    return f"{format_number(seconds)}s" if seconds < 60 else format_hms(seconds)


def format_span(seconds: float) -> str:
    """In words, by its two largest units: `1 hour 30 minutes`."""
    rest = round(seconds)
    parts: list[str] = []
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        number, rest = divmod(rest, length)
        if number or parts:
            parts.append(count(number, unit) if number else "")
    return " ".join(parts[:2]).strip() if seconds >= 1 else f"{seconds:.2g} seconds"


def format_cpus(cpus: float) -> str:
    return count(round(cpus, 2 if cpus < 0.95 else 1), "CPU")


def format_share(share: float) -> str:
    return f"{share:.0%}"


def count(number: float, noun: str) -> str:
    return f"{format_number(number)} {noun}{'s' * (number != 1)}"


def format_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_SIZE_PREFIXES))
    if not power:
        return f"{size} B"
    return f"{size / (1 << 10 * power):.1f} {_SIZE_PREFIXES[power - 1].upper()}iB"


def format_kb(size: int) -> str:
    """PBS's form of a size."""
    return f"{-(-size // 1024)}kb"


def format_energy(joules: float) -> str:
    """In the units of an electricity bill."""
    watt_hours = joules / 3600
    if abs(watt_hours) >= 1000:
        return f"{watt_hours / 1000:,.1f} kWh"
    return f"{watt_hours:.{0 if watt_hours >= 100 else 1 if watt_hours >= 1 else 3}f} Wh"

"""Reads the enforcement settings of a PBS mom_priv/config."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from cputally.util.errors import UsageError
from cputally.util.files import read_text
from cputally.util.units import parse_duration

MAX_BYTES = 1 << 20
FLAGS = ("cpuburst", "cpuaverage", "mem")
NUMBERS = (
    "delta_percent_over",
    "delta_cpufactor",
    "delta_weightup",
    "delta_weightdown",
    "average_percent_over",
    "average_cpufactor",
)
# PBS scales what its limits see by these, and cputally does not.
RULES_SCALED_BY = {
    "$cputmult": ("cpuburst", "cpuaverage", "cput"),
    "$wallmult": ("cpuburst", "cpuaverage", "walltime"),
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)


@dataclass
class MomConfig:
    settings: dict[str, tuple[bool | float, str]] = field(default_factory=dict)  # with file:line
    multipliers: dict[str, tuple[float, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def read_mom_config(path: Path) -> MomConfig:
    mom = MomConfig()
    # What is not ours, comments too, may be in any encoding.
    for number, line in enumerate(read_text(path, MAX_BYTES, "replace").split("\n"), 1):
        origin = f"{path}: line {number}"
        try:
            _read_line(mom, line.partition("#")[0].split(), origin)
        except ValueError as error:
            raise UsageError(f"{origin}: {error}") from error
    return mom


def _read_line(mom: MomConfig, words: list[str], origin: str) -> None:
    if not words:
        return
    directive, arguments = words[0].lower(), words[1:]
    if directive in RULES_SCALED_BY:
        mom.multipliers[directive] = _number(directive, arguments), origin
    elif directive in ("$min_check_poll", "$max_check_poll"):
        mom.settings[directive[1:]] = _number(directive, arguments), origin
    elif directive == "$enforce":
        _read_enforce(mom, arguments, origin)


def _read_enforce(mom: MomConfig, words: list[str], origin: str) -> None:
    if not words:
        raise ValueError("$enforce needs a keyword, as in `$enforce cpuburst`")
    if words[0] == "!":
        words = ["".join(words[:2]), *words[2:]]
    keyword, arguments = words[0].lower(), words[1:]
    name = keyword.removeprefix("!")
    if name in FLAGS:
        if arguments:
            raise ValueError(
                f"`$enforce {keyword}` takes no value, and PBS ignores "
                f"{arguments[0][:40]!r}; write "
                f"`$enforce {name}` to turn it on, or `$enforce !{name}` to turn it off"
            )
        mom.settings[name] = keyword == name, origin
    elif keyword in NUMBERS:
        mom.settings[keyword] = _number(keyword, arguments), origin
    elif keyword == "average_trialperiod":
        is_time = len(arguments) == 1 and ":" in arguments[0]
        value = parse_duration(arguments[0]) if is_time else _number(keyword, arguments)
        mom.settings[keyword] = value, origin
    elif name.startswith((*FLAGS, *NUMBERS, "average_trialperiod")) and "=" in name:
        raise ValueError(f"{words[0][:80]!r}: put a space, not `=`, between keyword and value")
    elif name != "complexmem":
        mom.warnings.append(f"{origin}: `$enforce {keyword[:80]}` is not known, and is ignored")


def _number(name: str, arguments: list[str]) -> float:
    if len(arguments) != 1 or not _NUMBER.fullmatch(arguments[0]):
        given = " ".join(arguments)[:80]
        raise ValueError(f"{name} needs one number, such as 50 or 1.05, but has {given!r}")
    return float(arguments[0])

"""An answer as text: what happened, what to ask for, the figures, and last the arithmetic.

`cputally finish` uses it, so it avoids pydantic and tabulate.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator

from cputally.model.attempt import Attempt
from cputally.policy.advice.finding import Answer
from cputally.util.text import printable, shown
from cputally.util.units import count, format_energy, format_hms, format_share, format_size

WIDTH = 88
Rows = Iterable[tuple[str, str | None]]  # a label and its text; one without text is left out


def render(answer: Answer, *blocks: str, width: int = WIDTH) -> str:
    """Return the answer, with the figures in `blocks`. Its first line is never wrapped."""
    parts = [printable(answer.headline), *filled((f.text for f in answer.findings), width)]
    if answer.request_lines:
        lead = "Next time, change these in its request, and keep the rest:"
        parts += [lead, "\n".join(map(printable, answer.request_lines))]
    return "\n\n".join(
        filter(None, [*parts, *blocks, *filled((each.text for each in answer.details), width)])
    )


def filled(texts: Iterable[str], width: int = WIDTH) -> Iterator[str]:
    """Yield each paragraph wrapped. A command in backquotes stays on one line, to be copied."""
    for text in texts:
        held = re.sub("`[^`]*`", lambda code: code[0].replace(" ", "\0"), printable(text))
        lines = textwrap.fill(held, width, break_on_hyphens=False, break_long_words=False)
        yield lines.replace("\0", " ")


def labelled(rows: Rows) -> str:
    return "\n".join(printable(f"  {label:<10} {text}") for label, text in rows if text)


def listed(*parts: tuple[str, object]) -> str:
    """Return each template that has a value, filled in."""
    return ", ".join(template.format(value) for template, value in parts if value)


def figures(facts: Attempt) -> str:
    return labelled(figure_rows(facts))


def figure_rows(facts: Attempt) -> Rows:
    average = facts.average_cpus
    share = shown(facts.cpu_use.efficiency, format_share)
    at_least = "at least " if facts.cput_is_lower_bound else ""
    owner = ("{}", facts.user), ("account {}", facts.account), ("queue {}", facts.queue)
    return {
        "Name": facts.name,
        "Owner": listed(*owner),
        "Asked for": listed(
            ("{}", facts.ncpus and count(facts.ncpus, "CPU")),
            ("{}", facts.gpu_count and count(facts.gpu_count, "GPU")),
            ("{} hosts", facts.has_several_hosts and facts.host_count),
            ("{} of memory", facts.memory_limit and format_size(facts.memory_limit)),
            ("walltime {}", _time(facts.walltime_limit)),
            ("cput {}", _time(facts.cput_limit)),
        ),
        "Time": listed(
            (f"cput {at_least}{{}}", _time(facts.cput)), ("walltime {}", _time(facts.walltime))
        ),
        "CPUs": listed(
            (f"average {at_least}{{}}", average is not None and f"{average:.2f}"),
            ("peak {}", facts.peak_cpus is not None and f"{facts.peak_cpus:.2f}"),
            ("efficiency {}", share),
        ),
        "Memory": memory_peaks(facts),
        "GPUs": listed(
            ("busy {} of the time", shown(facts.gpu_utilization, format_share)),
            ("memory peak at least {}", shown(facts.gpu_memory_peak, format_size)),
        ),
        "Energy": shown(facts.energy, format_energy),
        "Local disk": listed(
            ("read {}", shown(facts.disk_read, format_size)),
            ("written {}", shown(facts.disk_written, format_size)),
        ),
        "All I/O": listed(
            ("read at least {}", shown(facts.syscall_read, format_size)),
            ("written at least {}", shown(facts.syscall_written, format_size)),
        ),
    }.items()


def _time(seconds: float | None) -> str | None:
    return shown(seconds, format_hms)


def memory_peaks(facts: Attempt) -> str:
    """Return its memory peaks in words. A sampled one says that it is a lower bound."""
    resident, seen = facts.memory_resident_seen, facts.memory_seen
    without = resident is not None and format_size(resident)
    if facts.memory_peak is not None:
        peak = format_size(facts.memory_peak)
        needed = "needed {}", shown(facts.memory_needed, format_size)
        return listed(("peak {} with page cache", peak), ("at least {} without", without), needed)
    if resident is None:
        text = listed(
            (
                f"peak at least {{}}{' in one task' if facts.memory_seen_per_task else ''}",
                seen and format_size(seen),
            )
        )
        why = "sampled by the scheduler"
    else:
        text = listed(
            ("peak at least {} with page cache", seen and format_size(seen)),
            (
                f"{'at least {} without' if seen else 'peak at least {} without page cache'}",
                without,
            ),
        )
        why = "sampled; Linux keeps the true peak only from 5.19"
    if facts.oom_kills or facts.outcome == "out_of_memory":
        why += "; it ran out, so it went higher"
    return text and f"{text} ({why})"

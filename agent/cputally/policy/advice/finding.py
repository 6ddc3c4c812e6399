"""What the rules of advice give."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Finding(NamedTuple):
    code: str
    text: str


class Wait(NamedTuple):
    reason: str | None  # in the scheduler's words
    clears: str | None  # by_itself, by_you or by_admin


@dataclass
class Suggestion:
    """For the hosts that the facts cover. None is no change, or too little data."""

    ncpus: int | None = None
    mem_bytes: int | None = None
    walltime: int | None = None
    cput: int | None = None
    gpus: int | None = None
    vmem_bytes: int | None = None

    def as_json(self) -> dict[str, int | None]:
        return {"ncpus": self.ncpus, "mem_bytes": self.mem_bytes, "walltime": self.walltime}


@dataclass
class Answer:
    headline: str
    findings: list[Finding] = field(default_factory=list)  # in plain words
    suggestion: Suggestion = field(default_factory=Suggestion)
    request_lines: list[str] = field(default_factory=list)  # the suggestion, ready to paste
    details: list[Finding] = field(default_factory=list)  # with jargon and arithmetic
    wait: Wait | None = None  # of a job that is queued

    def add(self, code: str, text: str) -> None:
        self.findings.append(Finding(code, text))

    def add_detail(self, code: str, text: str) -> None:
        self.details.append(Finding(code, text))

    def as_json(self) -> dict[str, Any]:
        return {
            "headline": self.headline,
            "findings": [finding._asdict() for finding in self.findings + self.details],
            "suggestion": self.suggestion.as_json(),
            "request_lines": self.request_lines,
            "wait": self.wait and self.wait._asdict(),
        }

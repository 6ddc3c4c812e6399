"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

from cputally.util.text import decode

# note: a limit worth knowing. warning: something is probably missed. fault: something that the
# config asks for does not work.
Status = Literal["ok", "note", "warning", "fault"]


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Status
    message: str
    advice: str | None = None
    config: str | None = None  # TOML that carries the advice out


@dataclass(frozen=True)
class Check:
    """Makes findings, so that none but a good one can go without advice."""

    name: str

    def ok(self, message: str) -> CheckResult:
        return CheckResult(self.name, "ok", decode(message))

    def found(self, status: Status, message: str, advice: str, config: str = "") -> CheckResult:
        return CheckResult(
            self.name, status, decode(message), decode(advice), decode(config) or None
        )

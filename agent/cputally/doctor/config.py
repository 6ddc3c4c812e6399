"""Whether the config loads."""

import os
from pathlib import Path

from cputally.config.load import Flags, Loaded, load
from cputally.config.schema import Config
from cputally.doctor.check import Check, CheckResult
from cputally.http.webconfig import load_web_config
from cputally.util.errors import CputallyError, UsageError

CHECK = Check("config")
CORRECT_IT = "Correct it, then run `cputally config check`. The agent will not start on it."
RUN_AS_ROOT = "Run doctor as root to check it."


def read(named: Path | None, flags: Flags) -> tuple[Loaded | None, list[CheckResult]]:
    try:
        loaded = load(named, flags, as_any_user=True)
    except UsageError as error:
        if _needs_root(error):
            return None, [CHECK.found("fault", str(error), RUN_AS_ROOT)]
        return None, [CHECK.found("fault", line, CORRECT_IT) for line in str(error).split("\n")]
    files = ", ".join(map(str, loaded.layers.files))
    findings = [CHECK.ok(f"read {files}" if files else "no file, so the defaults hold")]
    advice = "`cputally config check`, run as root, shows each value and where to change it."
    findings += [CHECK.found("warning", warning, advice) for warning in loaded.warnings]
    try:
        findings += [CHECK.found("note", n, RUN_AS_ROOT) for n in check_web_config(loaded.config)]
    except UsageError as error:
        findings += [CHECK.found("fault", line, CORRECT_IT) for line in str(error).split("\n")]
    return loaded, findings


def check_web_config(config: Config) -> list[str]:
    """Raises UsageError if it is bad. Returns what kept it from being checked."""
    try:
        if config.exporter.web_config:
            load_web_config(config.exporter.web_config)
    except CputallyError as error:
        if not _needs_root(error):
            raise UsageError(str(error)) from error
        return [f"exporter.web_config was not checked: {error}"]
    return []


def _needs_root(error: BaseException | None) -> bool:
    """Keys and mom_priv are rightly closed to ordinary users."""
    while error and not isinstance(error, PermissionError):
        error = error.__cause__ or error.__context__
    return error is not None and os.geteuid() != 0

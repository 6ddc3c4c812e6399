"""Whether PBS's MoM enforces the same rules as the agent."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cputally.config.enforce import Enforce
from cputally.config.mom import FLAGS, read_mom_config
from cputally.doctor.actions import rules_in_force
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import read
from cputally.util.errors import UsageError

CHECK = Check("mom")
PBS_CONF = "/etc/pbs.conf"


def find_mom_config() -> Path | None:
    text = read(os.environ.get("PBS_CONF_FILE") or PBS_CONF) or ""
    settings = dict(re.findall(r"^(PBS_\w+)=[\"']?([^\s\"']+)", text, re.MULTILINE))
    home = settings.get("PBS_MOM_HOME") or settings.get("PBS_HOME")
    return Path(home, "mom_priv/config") if home and settings.get("PBS_START_MOM") != "0" else None


def check_mom(enforce: Enforce) -> Iterator[CheckResult]:
    if not (path := enforce.mom_config or find_mom_config()):
        yield CHECK.ok("no PBS MoM is set up on this host")
        return
    try:
        settings = read_mom_config(path).settings
    except UsageError as error:
        advice = "Run doctor as root. If MoM's config is elsewhere, name it in enforce.mom_config."
        yield CHECK.found("note", f"what MoM enforces is unknown: {error}", advice)
        return
    theirs = [rule for rule in FLAGS if rule in settings and settings[rule][0]]
    ours = rules_in_force(enforce) if enforce.mode == "on" else {}
    if both := [rule for rule in theirs if rule in ours]:
        yield CHECK.found(
            "warning",
            f"MoM and cputally both enforce {', '.join(both)}, so MoM may kill a job that cputally "
            "would only throttle, or would spare",
            f"Keep one. Write {', '.join(f'`$enforce !{rule}`' for rule in both)} in {path}, send "
            'pbs_mom SIGHUP, and turn the rules on under [enforce]; or set enforce.mode = "warn".',
        )
    elif theirs:
        yield CHECK.found(
            "note",
            f"MoM itself kills jobs for {', '.join(theirs)}, and cputally does not act on these",
            f"Nothing, unless you want cputally to take them over: then turn them off in {path}.",
        )
    else:
        yield CHECK.ok(f"{path} turns on none of {', '.join(FLAGS)}")

"""Cgroups that look like jobs and match no pattern, each with the config that would match it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cputally.config.schema import Config, Discovery
from cputally.doctor.check import Check, CheckResult
from cputally.doctor.survey import MAX_OTHERS, Names, Survey, is_populated
from cputally.model.schedulers import BUILT_IN, RUN_PREFIX, SCHEDULERS, Layout
from cputally.util.text import decode, some_of
from cputally.util.units import count

CHECK = Check("unmatched")
RELOAD = "and reload the agent:"
# A scheduler, and how it names a job's cgroup. systemd's own units are not jobs.
JOB_NAMES = (
    ("slurm", r"job_(?P<id>\d+)"),
    ("run", rf"{RUN_PREFIX}(?P<id>.+)"),
    ("pbs", r"(?P<id>\d+(\[\d*\])?\.(?!(scope|slice|service|mount|socket)$)[A-Za-z][\w.-]*)"),
    ("batch", r"(?i:(.*[-_.])?(job|jobid|slurm|pbs|lsf|sge)[-_.]?)(?P<id>\d.*?)(\.scope|\.slice)?"),
    ("batch", r"(?P<id>\d+(\.\d+)?)"),
)


class Cure(NamedTuple):
    advice: str
    config: str


def check_lookalikes(config: Config, survey: Survey) -> Iterator[CheckResult]:
    groups: dict[Cure, list[Names]] = {}
    claimed: set[Names] = set()
    parents = {branch.path for branch in survey.branches}
    others = [names for names in survey.others if str(survey.root.joinpath(*names)) not in parents]
    # A known layout explains a cgroup better than a guess from its name.
    for explain in (_by_layout, _by_name):
        for names in others:
            if any(names[:length] in claimed for length in range(1, len(names) + 1)):
                continue
            if cure := explain(names, config.discovery, survey.root):
                claimed.add(names)
                groups.setdefault(cure, []).append(names)
    for cure, found in groups.items():
        busy = any(is_populated(survey.root.joinpath(*names)) for names in found)
        yield CHECK.found(
            "warning" if busy else "note",
            f"no pattern matches {count(len(found), 'job-like cgroup')}: "
            + some_of(["/".join(names) for names in found]),
            *cure,
        )
    if len(survey.others) >= MAX_OTHERS:
        advice = "Give --cgroup-root to look at one part of the tree."
        yield CHECK.found("note", f"only the first {MAX_OTHERS} cgroups were looked at", advice)
    elif not groups:
        yield CHECK.ok(f"nothing looks like a job in {count(len(survey.others), 'other cgroup')}")


def _by_layout(names: Names, discovery: Discovery, root: Path) -> Cure | None:
    for name, layouts in BUILT_IN.items():
        if any(layout.parent_is_exclusive and _matches(layout, names) for layout in layouts):
            key = "schedulers" if name in SCHEDULERS else "presets"
            if name in discovery.schedulers + discovery.presets:
                return None
            wanted = json.dumps([*getattr(discovery, key), name])
            return Cure(f"Turn {name} on, {RELOAD}", f"[discovery]\n{key} = {wanted}")
    for layout in discovery.layouts():
        above = len(names) - len(layout.path)
        # One level alone, such as a pattern of just {jobid}, would match almost anything.
        if (
            above > 0
            and len(layout.path) > 1
            and layout.parent_is_exclusive
            and _matches(layout, names[above:])
        ):
            inner_root = json.dumps(decode(str(root.joinpath(*names[:above]))), ensure_ascii=False)
            return Cure(
                f"They are laid out as {layout.scheduler}'s jobs, but deeper, as in a container. "
                "If no others are wanted, put this first in the config, and restart the agent:",
                f"cgroup_root = {inner_root}",
            )
    return None


def _matches(layout: Layout, names: Names) -> bool:
    return len(names) == len(layout.path) and all(map(re.Pattern.fullmatch, layout.path, names))


def _by_name(names: Names, discovery: Discovery, root: Path) -> Cure | None:
    for scheduler, expression in JOB_NAMES:
        if match := re.fullmatch(expression, names[-1], re.ASCII):
            last = f"{names[-1][: match.start('id')]}{{jobid}}{names[-1][match.end('id') :]}"
            # Slurm's v1 layout, and hooks that copy it, have a level for each user.
            parents = (re.sub(r"^(uid_|user-|user@)\d+", r"\1*", name) for name in names[:-1])
            path = json.dumps(decode("/".join([*parents, last])), ensure_ascii=False)
            shared = len(names) == 1 or scheduler == "run" or names[-2].endswith(".slice")
            return Cure(
                f"If they are jobs, add this to the file that has your other patterns, {RELOAD}",
                f'[[discovery.patterns]]\nname = "{scheduler}"\npath = {path}'
                + "\nshared_parent = true" * shared,
            )
    return None

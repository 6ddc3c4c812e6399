"""Tells which of a user's jobs do the same work, and so can learn from each other."""

import re
from functools import lru_cache
from typing import NamedTuple

from cputally.model.attempt import Attempt
from cputally.model.job_id import number_of, task_of

NEXTFLOW, SNAKEMAKE = "nextflow", "snakemake"
# Nextflow's names are nf-PROCESS_(TAG), and under PBS they lose their brackets.
_NEXTFLOW = re.compile(r"nf-(.+?)_?\(.*", re.DOTALL)
_SNAKEMAKE = re.compile(r"snakejob\.(\w+)\.\d+\.sh|smk-([A-Za-z_]\w*)(?:-.*)?")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD_WITH_A_DIGIT = re.compile(r"(?<![^\W_])([^\W\d_]*+)\d[^\W_]*+")
_HASH = re.compile(r"[0-9a-f]{6,}")
_SEVERAL = re.compile(r"\*(?:(?:_|[^\w*])++\*)++")
# The schedulers' own defaults, which say nothing of the work.
_MEANINGLESS = frozenset("wrap sbatch bash sh zsh tcsh interactive STDIN allocation".split())  # noqa: SIM905


class Kind(NamedTuple):
    user: str | None
    name: str  # `*` stands for what differs from job to job
    workflow: str | None = None  # NEXTFLOW or SNAKEMAKE, if `name` is a process or a rule


def kind_of(job: Attempt) -> Kind | None:
    """Return the job's kind, or None if nothing shows what work it did."""
    name = job.name or ""
    if job.workflow_rule:
        return Kind(job.user, job.workflow_rule, SNAKEMAKE)
    if name.startswith("nf-"):
        found = _NEXTFLOW.fullmatch(name)
        if found or job.scheduler not in ("pbs", "torque"):
            return Kind(job.user, found[1] if found else name[3:], NEXTFLOW)
    if name.startswith(("snakejob.", "smk-")) and (found := _SNAKEMAKE.fullmatch(name)):
        return Kind(job.user, found[1] or found[2], SNAKEMAKE)
    # Snakemake may give every rule of a run the same UUID for a name.
    if name and name not in _MEANINGLESS and not _UUID.search(name):
        return Kind(job.user, without_counters(name))
    if task_of(job.jobid or ""):
        return Kind(job.user, f"array {number_of(job.jobid or '') or job.jobid}")
    return None


@lru_cache(maxsize=1024)
def without_counters(name: str) -> str:
    """Return `align_*` for `align_17` and `align_SRR123_L1`, and `run*` for `run17`."""

    def shortened(word: re.Match[str]) -> str:
        is_sample = word[1].isupper() or _HASH.fullmatch(word[0])
        return "*" if is_sample else f"{word[1]}*"

    short = _SEVERAL.sub("*", _WORD_WITH_A_DIGIT.sub(shortened, name))
    # MD1 and QC1 are nothing but ids, and still differ.
    return short if any(map(str.isalpha, short)) else re.sub(r"\d+", "*", name)


def may_be_alike(job: Attempt, name: str | None, jobid: str) -> bool:
    """Tell by its name and id alone whether another job of the same user is worth loading."""
    if job.workflow_rule:
        return name == job.name
    other = Attempt(jobid, scheduler=job.scheduler, name=name, user=job.user)
    return kind_of(other) == kind_of(job) is not None

"""Slurm's reasons that name a limit of an association or a QOS, and the figures behind each."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from cputally.model.attempt import Attempt
from cputally.model.site import Allowance, Limits, Site
from cputally.policy.waiting.reason import Reason
from cputally.util.units import count, format_size, format_span

MIB = 1 << 20
# By how a reason spells it: Slurm's name for the resource, and ours.
_RESOURCES = {
    "cpu": ("cpu", "CPUs"),
    "mem": ("mem", "memory"),
    "memory": ("mem", "memory"),
    "node": ("node", "nodes"),
    "gres": ("gres/", "GPUs or other devices"),
    "billing": ("billing", "billing units"),
    "license": ("license/", "licences"),
    "energy": ("energy", "energy"),
    "bb": ("bb/", "burst buffer"),
    "unknown": ("?", "some resource"),
    "submitjob": ("", "jobs in the queue"),
    "job": ("", "running jobs"),
    "wall": ("", "time"),
}
_CODE = (
    rf"(?i)(Assoc|QOS)?(Grp|Max|Min)({'|'.join(_RESOURCES)})(?:s|Duration)?"
    r"(Run)?(Min(?:ute)?s)?(?:Per(Job|Node|User|Account))?(?:Limit|NotSatisfied)?"
)
_NOUNS = {"cpu": "CPU", "node": "node", "gres/gpu": "GPU", "billing": "billing unit", "": "job"}


class LimitCode(NamedTuple):
    is_of_qos: bool
    bound: str  # Grp, Max or Min
    resource: str  # a key of _RESOURCES
    minutes: str  # "", "Mins" or "RunMins"
    per: str  # "", Job, Node, User or Account

    @classmethod
    def parse(cls, text: str) -> "LimitCode | None":
        if not (found := re.fullmatch(_CODE, text)):
            return None
        holder, bound, resource, run, minutes, per = (part.title() for part in found.groups(""))
        return cls(holder != "Assoc", bound, resource.lower(), run + (minutes and "Mins"), per)

    @property
    def key(self) -> str:
        """Return the limit's name in `scontrol show assoc_mgr`."""
        what = {"job": "Jobs", "submitjob": "SubmitJobs", "wall": "Wall"}.get(self.resource, "TRES")
        per = "Job" if self.bound == "Min" else self.per
        return f"{self.bound}{what}{self.minutes}{per and 'P' + per[0]}"

    @property
    def is_for_one_job(self) -> bool:
        return self.bound == "Min" or self.per in ("Job", "Node")

    @property
    def is_budget(self) -> bool:
        return self.bound == "Grp" and (self.minutes == "Mins" or self.resource == "wall")

    def reason(self) -> Reason:
        what, holder = _RESOURCES[self.resource][1], "its QOS" if self.is_of_qos else "your account"
        if self.bound == "Min":
            meaning = f"It asks for less than its QOS requires of {what}, so it will never start."
            return Reason("by_you", meaning, "Submit it again with more, or another `--qos`.")
        if self.minutes:
            what = "CPU minutes" if self.resource == "cpu" else f"{what} times minutes"
        if self.is_for_one_job:
            each = "one job" if self.per == "Job" else "a job on one node"
            meaning = f"It is over the limit on {what} that {holder} sets for {each}"
            return Reason("by_you", f"{meaning}, so it will never start.", "Ask for less.")
        if self.is_budget:
            return Reason(
                "by_admin",
                f"The allowance of {what} of {holder} is used up, or too small for this job.",
                "Ask for more from whoever grants it; at some sites it also comes back with time. "
                "A shorter or smaller job may still fit.",
            )
        whose = "Your jobs"
        if self.per == "Account" or (self.bound == "Grp" and not self.is_of_qos):
            whose = "Your account's jobs"
        elif self.bound == "Grp":
            whose = "The jobs in its QOS"
        return Reason(
            "by_itself",
            f"{whose} are at their limit on {what}, or would go over it with this one.",
            "It starts as they end"
            + (", unless it alone is over the limit." if _RESOURCES[self.resource][0] else "."),
        )


class Standing(NamedTuple):
    """How a job stands against one limit."""

    holder: str
    resource: str  # Slurm's name for it
    allowance: Allowance
    asked: float | None

    @property
    def is_over(self) -> bool:
        return (self.allowance.used or 0) + (self.asked or 0) > self.allowance.limit

    @property
    def is_over_alone(self) -> bool:
        return (self.asked or 0) > self.allowance.limit

    def in_words(self, code: LimitCode) -> str:
        def show(amount: float) -> str:
            if code.resource == "wall":
                return format_span(amount * 60)
            noun = _NOUNS.get(self.resource, f"{self.resource} unit")
            if code.minutes:
                return count(round(amount), f"{'MiB' if self.resource == 'mem' else noun} minute")
            return format_size(int(amount * MIB)) if self.resource == "mem" else count(amount, noun)

        limit, used = self.allowance
        verb = "requires" if code.bound == "Min" else "allows" if code.is_for_one_job else "may use"
        parts = [f"{self.holder} {verb} {show(limit)}"]
        if used is not None and not code.is_for_one_job:
            parts.append(f"{'has used' if code.is_budget else 'has in use'} {show(used)}")
        if self.asked and (self.resource or code.resource == "wall"):
            parts.append(f"and this job asks for {show(self.asked)}")
        return f"{', '.join(parts)}."


def standing(code: LimitCode, job: Attempt, site: Site) -> Standing | None:
    """Return the first limit of this kind that the job is over, if the text has one."""
    prefix = _RESOURCES[code.resource][0]
    for holder, limits in _holders(code, job, site):
        for resource, allowance in limits.values.get(code.key, {}).items():
            if resource.startswith(prefix):
                found = Standing(holder, resource, allowance, _asked(code, resource, job))
                is_known = allowance.used is not None or code.is_for_one_job
                if code.bound == "Min" or found.is_over or not (is_known and found.asked):
                    return found
    return None


def _holders(code: LimitCode, job: Attempt, site: Site) -> Iterator[tuple[str, Limits]]:
    """Yield the limits that bind the job, in the order in which Slurm applies them."""
    names = (job.user, site.uids.get(job.user or "")) if job.user else ()
    if code.is_of_qos:
        partition = site.partitions.get(job.queue or "")
        for qos in filter(None, (partition and partition.qos, job.qos)):
            whose = {"User": "each user", "Account": "each account"}.get(code.per)
            holder = f"In the QOS {qos}, {whose}" if whose else f"The QOS {qos}"
            for each in site.limits:
                is_own = each.user in (None, *names) and each.account in (None, job.account)
                if each.qos == qos and is_own:
                    yield holder, each
        return
    own = [each for each in site.limits if not each.qos and each.partition in (None, job.queue)]
    for each in own:
        if each.user and each.user in names and each.account == job.account:
            if code.is_for_one_job:
                yield f"For {job.user}, the account {job.account}", each
            else:
                yield f"In the account {job.account}, {job.user}", each
    accounts, name = {each.account: each for each in own if not each.user}, job.account
    while account := accounts.pop(name, None):
        yield f"The account {name}", account
        name = account.parent


def _asked(code: LimitCode, resource: str, job: Attempt) -> float | None:
    minutes = job.walltime_limit and math.ceil(job.walltime_limit / 60)
    if not resource:
        return minutes if code.resource == "wall" else 1
    amount = {
        "cpu": job.ncpus,
        "mem": job.memory_limit and job.memory_limit / MIB,
        "node": job.host_count,
        "billing": job.billing,
        "gres/gpu": job.gpu_count,
        **{f"gres/gpu:{name}": number for name, number in (job.gpu_types or {}).items()},
    }.get(resource)
    if amount and code.per == "Node":
        amount /= job.host_count or 1
    return amount and minutes and amount * minutes if code.minutes else amount

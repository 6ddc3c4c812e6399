"""Which rules hold for a run. Only what root or the kernel said of it counts."""

from dataclasses import dataclass

from cputally.config.enforce import Enforce, Exempt, Thresholds
from cputally.model.cpupercent import Smoothing
from cputally.model.job import CPU_RULES, Rule
from cputally.model.run import Run
from cputally.policy.rules import cpu_limit


@dataclass(frozen=True, slots=True)
class CpuPolicy:
    acting: bool
    thresholds: Thresholds
    smoothing: Smoothing
    threads: float
    confine: bool

    @property
    def judged(self) -> bool:
        return self.thresholds.cpuburst or self.thresholds.cpuaverage

    @property
    def allow_cap(self) -> bool:
        throttles = self.judged and self.thresholds.action == "throttle"
        return self.acting and (self.confine or throttles)


@dataclass(frozen=True, slots=True)
class HardPolicy:
    """The limits that always kill."""

    acting: bool
    mem: int | None
    cput: float | None
    walltime: float | None


def exempts(
    exempt: Exempt,
    scheduler: str,
    user: str | None,
    uid: int | None,
    account: str | None,
    queue: str | None,
) -> bool:
    # Until its owner has a name, a job may be anyone's.
    if exempt.users and (user is None or user in exempt.users or str(uid) in exempt.users):
        return True
    return scheduler in exempt.schedulers or account in exempt.accounts or queue in exempt.queues


def is_exempt(exempt: Exempt, run: Run) -> bool:
    given = run.registration
    return exempts(
        exempt, run.scheduler, given.user or run.user, run.uid, given.account, given.queue
    )


def cpu_terms(policy: Enforce, run: Run) -> CpuPolicy | None:
    if policy.mode == "off" or not run.share.threads or is_exempt(policy.exempt, run):
        return None
    thresholds = policy.thresholds(run.registration.queue)
    acting = policy.mode == "on"
    return CpuPolicy(acting, thresholds, policy.smoothing, run.share.threads, policy.confine)


def hard_terms(policy: Enforce, run: Run, own_limits: bool) -> HardPolicy | None:
    """With `own_limits`, the limits are the flags of `cputally run`, which always hold."""
    given = run.registration
    if own_limits:
        terms = HardPolicy(True, given.mem, given.cput, given.walltime)
    elif policy.mode == "off" or is_exempt(policy.exempt, run):
        return None
    else:
        rules = policy.thresholds(given.queue)
        terms = HardPolicy(
            policy.mode == "on",
            given.mem if rules.mem else None,
            given.cput if rules.cput and given.enforce_time else None,
            given.walltime if rules.walltime and given.enforce_time else None,
        )
    return terms if terms.mem or terms.cput or terms.walltime else None


def killing_limit(rule: Rule, cpu: CpuPolicy | None, hard: HardPolicy | None) -> float | None:
    """The limit above which these terms kill by this rule, if they do."""
    if rule not in CPU_RULES:
        return getattr(hard, rule) if hard and hard.acting else None
    if not (
        cpu and cpu.acting and cpu.thresholds.action == "kill" and rule in cpu.thresholds.rules
    ):
        return None
    return cpu_limit(rule, cpu.thresholds, cpu.threads).cpus

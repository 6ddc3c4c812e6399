"""Chooses which rules and limits apply to a job. Enforcement, replay and the plot all ask here."""

from collections.abc import Iterable
from dataclasses import dataclass

from cputally.config.enforce import Enforce, Exempt, Thresholds
from cputally.config.schema import Config
from cputally.model.cpupercent import Smoothing
from cputally.model.run import CPU_RULES, Rule, Run
from cputally.model.schedulers import BUILT_IN, Layout
from cputally.model.tracked_run import TrackedRun
from cputally.policy.rules import cpu_limit


@dataclass(frozen=True, slots=True)
class TrustedFacts:
    """What root or the kernel says of a job. A job sets its own environment, so none is from it."""

    scheduler: str
    enforceable: bool = True  # its layout declares a payload
    user: str | None = None
    uid: int | None = None
    account: str | None = None
    queue: str | None = None
    threads: float | None = None
    mem: int | None = None
    cput: float | None = None
    walltime: float | None = None
    enforce_time: bool = False
    gpus: tuple[str, ...] = ()
    hosts: int | None = None

    @classmethod
    def of_run(cls, run: TrackedRun, enforceable: bool) -> "TrustedFacts":
        given = run.registration
        return cls(
            scheduler=run.scheduler,
            enforceable=enforceable,
            user=given.user or run.user,
            uid=run.uid,
            account=given.account,
            queue=given.queue,
            threads=run.allocation.threads,
            mem=given.mem,
            cput=given.cput,
            walltime=given.walltime,
            enforce_time=given.enforce_time,
            gpus=given.gpus,
            hosts=given.hosts,
        )

    @classmethod
    def of_record(cls, run: Run, site_layouts: Iterable[Layout]) -> "TrustedFacts":
        """A record does not say whether its time limits were enforced, so they are left out."""
        layouts = [*site_layouts, *BUILT_IN.get(run.scheduler, ())]
        payloads = {each.payload for each in layouts if each.scheduler == run.scheduler}
        return cls(
            scheduler=run.scheduler,
            # `cputally run` enforces its own cgroup, though the agent does not.
            enforceable=run.scheduler == "run" or payloads != {None},
            user=None if run.user == str(run.uid) else run.user,
            uid=run.uid,
            account=run.account if run.account_source == "registered" else None,
            queue=run.queue if run.queue_source == "registered" else None,
            threads=run.threads,
            mem=run.mem_request_bytes,
        )


@dataclass(frozen=True, slots=True)
class CpuPolicy:
    acting: bool  # False in mode "warn"
    thresholds: Thresholds
    smoothing: Smoothing
    threads: float
    confine: bool

    @property
    def limits(self) -> dict[Rule, float]:
        """The limit in CPUs of each rule that is on."""
        rules = (rule for rule in CPU_RULES if rule in self.thresholds.rules)
        return {rule: cpu_limit(rule, self.thresholds, self.threads).cpus for rule in rules}


@dataclass(frozen=True, slots=True)
class HardPolicy:
    """The limits that always kill."""

    acting: bool
    mem: int | None
    cput: float | None
    walltime: float | None


@dataclass(frozen=True, slots=True)
class GpuPolicy:
    """For how long all of a job's GPUs may stand idle."""

    acting: bool
    gpus: tuple[str, ...]
    warn_after: float
    kill_after: float | None


@dataclass(frozen=True, slots=True)
class JobPolicy:
    cpu: CpuPolicy | None = None
    hard: HardPolicy | None = None
    gpu: GpuPolicy | None = None

    def killing_limit(self, rule: Rule) -> float | None:
        """The limit above which this rule kills the job, if it does."""
        cpu, hard = self.cpu, self.hard
        if rule == "gpuidle":
            return self.gpu.kill_after if self.gpu and self.gpu.acting else None
        if rule not in CPU_RULES:
            return getattr(hard, rule) if hard and hard.acting else None
        kills = cpu and cpu.acting and cpu.thresholds.action == "kill"
        return cpu.limits.get(rule) if cpu and kills else None


NO_POLICY = JobPolicy()


def choose_policy(enforce: Enforce, facts: TrustedFacts, own_limits: bool = False) -> JobPolicy:
    """With `own_limits`, the hard limits are flags of a command, and hold whatever the config."""
    cpu = hard = gpu = None
    if enforce.mode != "off" and facts.enforceable and not _is_exempt(enforce.exempt, facts):
        rules, acting = enforce.thresholds(facts.queue), enforce.mode == "on"
        if facts.threads:
            cpu = CpuPolicy(acting, rules, enforce.smoothing, facts.threads, enforce.confine)
        hard = HardPolicy(
            acting,
            mem=facts.mem if rules.mem else None,
            cput=facts.cput if rules.cput and facts.enforce_time else None,
            walltime=facts.walltime if rules.walltime and facts.enforce_time else None,
        )
        if rules.gpuidle and facts.gpus:
            # A job on several hosts may be at work on the GPUs of another.
            kills = rules.gpuidle_kill_after and (facts.hosts or 1) == 1
            kill_after = rules.gpuidle_warn_after + rules.gpuidle_kill_after if kills else None
            gpu = GpuPolicy(acting, facts.gpus, rules.gpuidle_warn_after, kill_after)
    if own_limits:
        hard = HardPolicy(True, facts.mem, facts.cput, facts.walltime)
    return JobPolicy(cpu, hard if hard and (hard.mem or hard.cput or hard.walltime) else None, gpu)


def cpu_limits_of_record(run: Run, config: Config) -> dict[Rule, float]:
    """The limits that the config would set, in any mode. A verdict's own limit comes first."""
    facts = TrustedFacts.of_record(run, config.discovery.layouts())
    cpu = choose_policy(config.enforce.with_keys(mode="warn"), facts).cpu
    judged_by = {found.rule: found.limit for found in run.violations if found.rule in CPU_RULES}
    return (cpu.limits if cpu else {}) | judged_by


def _is_exempt(exempt: Exempt, facts: TrustedFacts) -> bool:
    # Until its owner has a name, a job may be an exempt user's.
    if exempt.users and (facts.user in (None, *exempt.users) or str(facts.uid) in exempt.users):
        return True
    return (
        facts.scheduler in exempt.schedulers
        or facts.account in exempt.accounts
        or facts.queue in exempt.queues
    )

"""The [enforce] section. Keys have PBS's names and defaults, where PBS has the rule."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cputally.config.fields import Duration, FilePath, Flag, Section, between
from cputally.model.cpupercent import Smoothing
from cputally.model.run import RULES, Rule

Factor = Annotated[float, Field(strict=True, gt=0, le=1000)]
Percent = Annotated[float, Field(strict=True, ge=0, le=1e7)]
Weight = Annotated[float, Field(strict=True, ge=0, le=1)]
Poll = Annotated[Duration, between(0.1, 86400)]
_PBS = Smoothing()


class Thresholds(Section):
    """What a queue may set for itself."""

    action: Literal["throttle", "kill"] = "throttle"
    cpuburst: Flag = False
    cpuaverage: Flag = False
    mem: Flag = False
    cput: Flag = False
    walltime: Flag = False
    gpuidle: Flag = False
    gpuidle_warn_after: Annotated[Duration, between(1, 30 * 86400)] = 3600
    gpuidle_kill_after: Duration = 0  # from the warning; 0 is never
    delta_percent_over: Percent = 50
    delta_cpufactor: Factor = 1.05
    average_percent_over: Percent = 50
    average_cpufactor: Factor = 1.025
    average_trialperiod: Duration = 120

    @property
    def rules(self) -> list[Rule]:
        return [rule for rule in RULES if getattr(self, rule)]


class Exempt(Section):
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    schedulers: tuple[str, ...] = ()


class Enforce(Thresholds):
    mode: Literal["off", "warn", "on"] = "off"
    confine: Flag = False
    kill_delay: Annotated[Duration, between(0, 86400)] = 10
    delta_weightup: Weight = _PBS.delta_weightup
    delta_weightdown: Weight = _PBS.delta_weightdown
    min_check_poll: Poll = _PBS.min_check_poll
    max_check_poll: Poll = _PBS.max_check_poll
    mom_config: FilePath | None = None
    verdict_command: tuple[str, ...] = ()
    verdict_timeout: Annotated[Duration, between(0.1, 600)] = 10
    exempt: Exempt = Exempt()
    queues: dict[str, Thresholds] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_polls(self) -> Self:
        both_given = {"min_check_poll", "max_check_poll"} <= self.model_fields_set
        if both_given and self.min_check_poll > self.max_check_poll:
            raise ValueError("min_check_poll is above max_check_poll; lower it, or raise the other")
        return self

    @cached_property
    def smoothing(self) -> Smoothing:
        shortest, longest = self.min_check_poll, self.max_check_poll
        if shortest > longest:  # as in PBS, the one that was given moves the other
            given_max = "max_check_poll" in self.model_fields_set
            shortest = longest = longest if given_max else shortest
        return Smoothing(shortest, longest, self.delta_weightup, self.delta_weightdown)

    @cached_property
    def _by_queue(self) -> dict[str | None, Thresholds]:
        common: dict[str, Any] = {name: getattr(self, name) for name in Thresholds.model_fields}
        own = {
            queue: thresholds.model_dump(exclude_unset=True)
            for queue, thresholds in self.queues.items()
        }
        return {
            queue: Thresholds(**common | thresholds)
            for queue, thresholds in [(None, {}), *own.items()]
        }

    @property
    def has_gpu_rule(self) -> bool:
        return any(thresholds.gpuidle for thresholds in self._by_queue.values())

    def with_keys(self, **keys: Any) -> "Enforce":
        """A copy with other values. Unlike model_copy, it leaves the cached properties behind."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return Enforce.model_construct(**given | keys)

    def thresholds(self, queue: str | None = None) -> Thresholds:
        return self._by_queue.get(queue) or self._by_queue[None]

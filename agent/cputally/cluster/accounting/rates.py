"""The rates file, and what a day's amounts cost by it. No money is ever a float."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cputally.cluster.accounting.calendar import SECOND
from cputally.config.files import parse_toml
from cputally.util.errors import UsageError

MAX_BYTES = 1 << 20
PLACES = 12
# A cost is worked out in these parts of the currency, of which every amount has a whole number.
PARTS = 10**PLACES * 3600 * SECOND * 1024

Price = Annotated[Decimal, Field(ge=0, le=10**9, decimal_places=PLACES)]


class Rate(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    queue: str | None = None
    since: date = date.min
    cpu_hour: Price = Decimal(0)
    memory_gib_hour: Price = Decimal(0)
    gpu_hour: Price = Decimal(0)
    combine: Literal["sum", "max", "max_plus_gpus"] = "sum"

    @cached_property
    def _weights(self) -> tuple[int, ...]:
        prices = (self.cpu_hour, 1024), (self.memory_gib_hour, SECOND), (self.gpu_hour, 1024)
        return tuple(int(Fraction(price) * 10**PLACES) * scale for price, scale in prices)

    def cost(self, held: Mapping[str, int]) -> dict[str, int]:
        """Return the cost in PARTS, and how much less it would be without idle CPUs and GPUs."""
        cpu, memory, gpu = self._weights
        cpus, gpus = held.get("allocated_cpu_seconds", 0), held.get("gpu_seconds", 0)
        of_memory = memory * held.get("memory_gib_seconds", 0)
        cost = self._combined(cpu * cpus, of_memory, gpu * gpus)
        cpus -= held.get("idle_cpu_seconds", 0)
        gpus = max(gpus - held.get("idle_gpu_seconds", 0), 0)
        return {"cost": cost, "idle_cost": cost - self._combined(cpu * cpus, of_memory, gpu * gpus)}

    def _combined(self, cpus: int, memory: int, gpus: int) -> int:
        if self.combine == "sum":
            return cpus + memory + gpus
        return max(cpus, memory, gpus) if self.combine == "max" else max(cpus, memory) + gpus


class Rates(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    currency: Annotated[str, Field(min_length=1, max_length=16)]
    decimals: Annotated[int, Field(strict=True, ge=0, le=6)] = 2
    charge_unmeasured: Annotated[bool, Field(strict=True)] = True
    rates: Annotated[tuple[Rate, ...], Field(min_length=1, max_length=1000)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({(rate.queue, rate.since) for rate in self.rates}) < len(self.rates):
            raise ValueError("two rates have the same queue and the same `since`")
        return self

    @classmethod
    def parse(cls, text: str, name: str, defaults: Mapping[str, object] = {}) -> "Rates":
        try:
            return cls.model_validate(
                {**defaults, **parse_toml(text, name, 'currency = "EUR"', Decimal)}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            place = [f"number {at + 1}" if isinstance(at, int) else at for at in problem["loc"]]
            why = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                known = (Rate if len(place) > 1 else cls).model_fields
                why = f"unknown key; use one of {', '.join(known)}"
            raise UsageError(": ".join([name, *place, why])[:500]) from error

    @property
    def are_sums(self) -> bool:
        return all(rate.combine == "sum" for rate in self.rates)

    def rate(self, queue: str | None, day: int) -> Rate | None:
        """Return the queue's own rate before one with no queue, and the latest that has begun."""
        fitting = (r for r in self.rates if r.queue in (queue, None) and r.since.toordinal() <= day)
        return max(fitting, key=lambda rate: (rate.queue is not None, rate.since), default=None)

    def rounded(self, parts: int) -> Decimal:
        """Return PARTS as money, rounded half to even."""
        return Decimal(round(Fraction(parts * 10**self.decimals, PARTS))).scaleb(-self.decimals)

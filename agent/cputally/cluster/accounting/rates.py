"""The rates file, and what a day's amounts cost by it. No money is ever a float."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from cputally.cluster.accounting.calendar import SECOND
from cputally.config.files import parse_toml
from cputally.model.outcome import Outcome
from cputally.util.errors import UsageError

MAX_BYTES = 1 << 20
PLACES = 12
# A cost is worked out in these parts of the currency, of which every amount has a whole number.
PARTS = 10**PLACES * 3600 * SECOND * 1024

SELECTORS = ("queue", "qos", "reservation", "account", "gpu_type")
PRICES = ("cpu_hour", "memory_gib_hour", "gpu_hour", "billing_hour")


def _with_few_digits(number: Decimal) -> Decimal:
    """Refuse one that is written with so many zeros that arithmetic on it would take long."""
    _, digits, exponent = number.as_tuple()
    if len(digits) > 40 or abs(int(exponent)) > 40:
        raise ValueError("it has too many digits")
    return number


FEW_DIGITS = AfterValidator(_with_few_digits)
Price = Annotated[Decimal, Field(ge=0, le=10**9, decimal_places=PLACES), FEW_DIGITS]


class Rate(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    queue: str | None = None
    qos: str | None = None
    reservation: str | None = None
    account: str | None = None
    gpu_type: str | None = None
    since: date = date.min
    cpu_hour: Price = Decimal(0)
    memory_gib_hour: Price = Decimal(0)
    gpu_hour: Price = Decimal(0)
    billing_hour: Price = Decimal(0)  # for each unit of Slurm's own `billing`
    combine: Literal["sum", "max", "max_plus_gpus"] = "sum"

    @cached_property
    def selector(self) -> dict[str, str]:
        return {name: value for name in SELECTORS if (value := getattr(self, name)) is not None}

    @cached_property
    def in_words(self) -> str:
        prices = [f"{name} {price:f}" for name in PRICES if (price := getattr(self, name))]
        what = ", ".join(f"{name} {value}" for name, value in self.selector.items()) or "any job"
        since = f" since {self.since}" if self.since != date.min else ""
        combined = f", by {self.combine}" if self.combine != "sum" else ""
        return f"{what}{since}: {', '.join(prices) or 'free'}{combined}"

    @cached_property
    def _weights(self) -> tuple[int, ...]:
        scales = (SECOND if name == "memory_gib_hour" else 1024 for name in PRICES)
        prices = (Fraction(getattr(self, name)) * 10**PLACES for name in PRICES)
        return tuple(int(price) * scale for price, scale in zip(prices, scales, strict=True))

    def cost(self, held: Mapping[str, int]) -> dict[str, int]:
        """Return the cost in PARTS, and how much less it would be without idle CPUs and GPUs."""
        cpu, memory, gpu, billing = self._weights
        cpus, gpus = held.get("allocated_cpu_seconds", 0), held.get("gpu_seconds", 0)
        if self.gpu_type:  # a share is never priced as a whole GPU
            gpus += held.get("gpu_share_seconds", 0)
        of_memory = memory * held.get("memory_gib_seconds", 0)
        cost = self._combined(cpu * cpus, of_memory, gpu * gpus)
        cpus -= held.get("idle_cpu_seconds", 0)
        gpus = max(gpus - held.get("idle_gpu_seconds", 0), 0)
        idle_cost = cost - self._combined(cpu * cpus, of_memory, gpu * gpus)
        return {"cost": cost + billing * held.get("billing_seconds", 0), "idle_cost": idle_cost}

    def _combined(self, cpus: int, memory: int, gpus: int) -> int:
        if self.combine == "sum":
            return cpus + memory + gpus
        return max(cpus, memory, gpus) if self.combine == "max" else max(cpus, memory) + gpus


class Rates(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    currency: Annotated[str, Field(min_length=1, max_length=16)]
    decimals: Annotated[int, Field(strict=True, ge=0, le=6)] = 2
    charge_unmeasured: Annotated[bool, Field(strict=True)] = True
    free_outcomes: frozenset[Outcome] = frozenset()
    rates: Annotated[tuple[Rate, ...], Field(min_length=1, max_length=1000)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({(*rate.selector.items(), rate.since) for rate in self.rates}) < len(self.rates):
            raise ValueError("two rates have the same queue, and the same other keys and `since`")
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

    @cached_property
    def selectors(self) -> set[str]:
        return {name for rate in self.rates for name in rate.selector}

    def rate(self, labels: Mapping[str, object], day: int) -> Rate | None:
        """Return the fitting rate that names most, and of its like the latest that has begun."""
        fitting = [
            rate
            for rate in self.rates
            if rate.since.toordinal() <= day and rate.selector.items() <= labels.items()
        ]
        best = max(fitting, key=lambda rate: (len(rate.selector), rate.since), default=None)
        for rate in fitting:
            if best and len(rate.selector) == len(best.selector) and rate.selector != best.selector:
                both = " and ".join(sorted({*rate.selector, *best.selector}))
                raise UsageError(
                    f"two rates tie for the same jobs: ({best.in_words}) and ({rate.in_words}). "
                    f"Add a rate that names their {both} together"
                )
        return best

    def rounded(self, parts: int) -> Decimal:
        """Return PARTS as money, rounded half to even."""
        return Decimal(round(Fraction(parts * 10**self.decimals, PARTS))).scaleb(-self.decimals)

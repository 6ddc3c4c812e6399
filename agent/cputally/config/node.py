"""The [node] section."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from cputally.config.fields import Flag, Section
from cputally.util.units import parse_size

MEASURED = ("ncpus", "mem", "host", "vnode")
MAX_RESOURCES = 64


def _check_names(resources: dict[str, float | str]) -> dict[str, float | str]:
    for name in resources:
        if name in MEASURED:
            raise ValueError(f"{name} is read from the machine; remove it")
        if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII):
            raise ValueError(f"{name!r} is no name for a resource; use letters, digits, _ and -")
    return resources


def _check_amount(value: object) -> float | str:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63:
        return value
    if isinstance(value, str) and value.startswith("/") and "\0" not in value:
        return value
    try:
        parse_size(value)
    except ValueError:
        raise ValueError(
            f'{value!r} will not do; write a number (4), a size ("500gb"), or an absolute path '
            'whose free space counts ("/scratch")'
        ) from None
    return str(value)


class Node(Section):
    ncpus_are_cores: Flag = False
    resources: Annotated[
        dict[str, Annotated[int | float | str, BeforeValidator(_check_amount)]],
        Field(max_length=MAX_RESOURCES),
        AfterValidator(_check_names),
    ] = Field(default_factory=dict)

    @property
    def paths(self) -> dict[str, str]:
        """The resources that are the free space of a path."""
        values = self.resources.items()
        return {name: v for name, v in values if isinstance(v, str) and v.startswith("/")}

"""The kinds of value that the config holds."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from cputally.util.units import format_duration, parse_duration, parse_size


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        regex_engine="python-re",  # pydantic's own takes megabytes for one \w
    )


def between(shortest: float, longest: float) -> AfterValidator:
    def check(seconds: float) -> float:
        if not shortest <= seconds <= longest:
            raise ValueError(
                f"{format_duration(seconds)} is out of range; choose from "
                f"{format_duration(shortest)} to {format_duration(longest)}"
            )
        return seconds

    return AfterValidator(check)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def from_this_host(self) -> "Address":
        """Where a client on the same host reaches a server that listens here."""
        loopback = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
        return self._replace(host=loopback.get(self.host, self.host))


def parse_address(value: object) -> Address:
    host, colon, port = str(value).rpartition(":")
    bare = host.removeprefix("[").removesuffix("]")
    sound_host = "/" not in host and (":" not in host or bare != host)
    if not (colon and sound_host and port.isascii() and port.isdigit() and int(port) < 65536):
        raise ValueError(f'{value!r} is not an address; write HOST:PORT, as in "127.0.0.1:19306"')
    return Address(bare, int(port))


def _parse_path(value: object) -> Path:
    if not isinstance(value, str | Path) or not str(value) or "\0" in str(value):
        raise ValueError(f"{value!r} is not a path; write one in quotes")
    return Path(value).absolute()


def _shown_as(show: Callable[..., str]) -> PlainSerializer:
    return PlainSerializer(show, return_type=str, when_used="json")


Duration = Annotated[float, BeforeValidator(parse_duration), _shown_as(format_duration)]
Size = Annotated[int, BeforeValidator(parse_size), _shown_as(lambda size: f"{size}b")]
Listen = Annotated[Address, BeforeValidator(parse_address), _shown_as(str)]
FilePath = Annotated[Path, BeforeValidator(_parse_path)]
Flag = Annotated[bool, Field(strict=True)]
Count = Annotated[int, Field(strict=True, ge=0)]

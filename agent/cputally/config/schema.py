"""Every key of the config. docs/configuration.md describes them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cputally.config.cluster import Client, Cluster
from cputally.config.devices import Devices
from cputally.config.enforce import Enforce
from cputally.config.fields import (
    Address,
    Count,
    Duration,
    FilePath,
    Flag,
    Listen,
    Section,
    Size,
    between,
)
from cputally.config.files import default_run_dir, default_state_dir
from cputally.config.node import Node
from cputally.model.schedulers import BUILT_IN, SCHEDULERS, Layout, site_layout


class Sampling(Section):
    interval: Annotated[Duration, between(0.01, 10)] = 0.1
    slow_interval: Annotated[Duration, between(0.1, 3600)] = 10
    memory_interval: Annotated[Duration, between(0.01, 3600)] = 0.8
    program_interval: Annotated[Duration, between(0, 3600)] = 60


class Pattern(Section):
    name: Annotated[str, Field(pattern=r"^[A-Za-z][\w-]{0,31}\Z")]
    path: Annotated[str, Field(max_length=1024)]
    payload: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    shared_parent: Flag = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.layout()
        return self

    def layout(self) -> Layout:
        return site_layout(self.name, self.path, self.payload, not self.shared_parent)


def _check_built_in(name: str) -> str:
    if name not in BUILT_IN:
        raise ValueError(f"{name!r} is not known; choose from {', '.join(BUILT_IN)}")
    return name


BuiltIn = Annotated[str, AfterValidator(_check_built_in)]


class Discovery(Section):
    schedulers: tuple[BuiltIn, ...] = tuple(SCHEDULERS)
    presets: tuple[BuiltIn, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    empty_after: Duration = 60
    rescan_interval: Annotated[Duration, between(0.1, 3600)] = 30
    max_jobs: Annotated[Count, Field(ge=1)] = 16384

    def layouts(self) -> list[Layout]:
        names = dict.fromkeys(self.schedulers + self.presets)
        built_in = [layout for name in names for layout in BUILT_IN[name]]
        return [pattern.layout() for pattern in self.patterns] + built_in


class Exporter(Section):
    listen: Listen = Address("127.0.0.1", 19306)
    linger: Duration = 120
    max_lingering: Count = 2048
    steps: Flag = False
    compat: Literal["none", "jobstats"] = "none"
    web_config: FilePath | None = None
    socket_access: Literal["all", "owner"] = "all"
    collectors: tuple[str, ...] = ()
    max_connections: Annotated[Count, Field(ge=4, le=4096)] = 512
    request_timeout: Annotated[Duration, between(0.1, 600)] = 30


class Ledger(Section):
    enabled: Flag = True
    checkpoint_interval: Annotated[Duration, between(0.1, 3600)] = 10
    profile_interval: Annotated[Duration, between(0, 86400)] = 30
    max_age: Duration = 90 * 86400
    max_size: Size = 128 << 20
    log_records: Flag = True

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if 0 < self.max_size < 1 << 20:
            raise ValueError('max_size is too small to hold a ledger; give at least "1mb"')
        return self


Share = Annotated[float, Field(strict=True, ge=0, le=1)]
Margin = Annotated[float, Field(strict=True, ge=1, le=100)]


class Advice(Section):
    min_walltime: Duration = 60
    underuse: Share = 0.5
    overuse: Margin = 1.1
    near_limit: Share = 0.9
    idle_host: Share = 0.05
    gpu_underuse: Share = 0.25
    throttled: Share = 0.05
    waiting: Share = 0.5
    min_idle_cpus: Annotated[float, Field(strict=True, ge=0)] = 1.5
    min_idle_memory: Size = 256 << 20
    min_idle_time: Duration = 900
    cpu_margin: Margin = 1.25
    memory_margin: Margin = 1.3
    time_margin: Margin = 1.5
    raise_factor: Annotated[float, Field(strict=True, gt=1, le=100)] = 2


class Config(Section):
    cgroup_root: FilePath | None = None
    state_dir: FilePath = Field(default_factory=default_state_dir)
    run_dir: FilePath = Field(default_factory=default_run_dir)
    sampling: Sampling = Sampling()
    devices: Devices = Devices()
    discovery: Discovery = Discovery()
    exporter: Exporter = Exporter()
    ledger: Ledger = Ledger()
    enforce: Enforce = Enforce()
    advice: Advice = Advice()
    node: Node = Node()
    cluster: Cluster = Cluster()
    client: Client = Client()

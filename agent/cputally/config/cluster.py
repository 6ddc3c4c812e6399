"""The keys of the cluster service, and of the commands that ask it."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from cputally.config.fields import Address, Duration, FilePath, Flag, Listen, Section, between

Hours = Annotated[float, Field(strict=True, gt=0)]
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+\Z")]


class Digest(Section):
    smtp_server: Listen = Address("localhost", 25)
    starttls: Flag = False
    sender: Line | None = None
    domain: Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+\Z")] | None = None
    addresses: dict[str, str] = Field(default_factory=dict)  # by user
    min_idle_cpu_hours: Hours = 100
    min_idle_gpu_hours: Hours = 10
    exempt_users: tuple[str, ...] = ()
    exempt_accounts: tuple[str, ...] = ()
    exempt_queues: tuple[str, ...] = ()


class Cluster(Section):
    database: str | None = None
    nodes: FilePath | None = None
    scheduler: Literal["slurm", "pbs"] | None = None
    history: Annotated[Duration, between(3600, 20 * 365 * 86400)] = 400 * 86400
    pbs_accounting: FilePath | None = None
    interval: Annotated[Duration, between(0.1, 3600)] = 60
    time_zone: Annotated[str, Field(max_length=64)] | None = None
    rates: FilePath | None = None
    departments: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # with their accounts
    digest: Digest = Digest()
    keep_runs: Duration = 0
    keep_profiles: Duration = 400 * 86400

    agent_ca: FilePath | None = None
    agent_cert: FilePath | None = None
    agent_key: FilePath | None = None
    agent_user: str | None = None
    agent_password_file: FilePath | None = None

    listen: Listen = Address("127.0.0.1", 19307)
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    allow_users: Flag = False
    admins: tuple[str, ...] = ()
    managers: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # by account
    tokens_file: FilePath | None = None

    url: Annotated[str, Field(pattern=r"^https?://[\w.:\[\]-]+(/[\w.~/-]*)?\Z")] | None = None
    session_length: Annotated[Duration, between(1, 30 * 86400)] = 12 * 3600
    proxy_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+\Z")] | None = None
    proxy_addresses: tuple[IPvAnyNetwork, ...] = ()
    proxy_secret_file: FilePath | None = None
    proxy_sign_out_url: Annotated[str, Field(pattern=r"^(https?://|/)\S*\Z")] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.agent_user) != bool(self.agent_password_file):
            raise ValueError("basic auth needs both agent_user and agent_password_file")
        for prefix in "agent", "tls":
            if getattr(self, f"{prefix}_key") and not getattr(self, f"{prefix}_cert"):
                raise ValueError(f"{prefix}_key needs its certificate; add {prefix}_cert")
        if bool(self.proxy_header) != bool(self.proxy_addresses):
            raise ValueError("a proxy needs both proxy_header and proxy_addresses")
        loopback = ip_address("127.0.0.1"), ip_address("::1")
        is_local = any(
            network.is_loopback or any(each in network for each in loopback)
            for network in self.proxy_addresses
        )
        if is_local and not self.proxy_secret_file:
            raise ValueError(
                "any user of this host could pass for its proxy; add proxy_secret_file"
            )
        accounts = [account for own in self.departments.values() for account in own]
        if twice := {account for account in accounts if accounts.count(account) > 1}:
            raise ValueError(f"departments: {min(twice)!r} is listed twice")
        if 0 < self.keep_runs < 62 * 86400:
            raise ValueError('keep_runs is too short to bill from; give 0, or at least "62d"')
        return self


class Client(Section):
    server: str | None = None
    ca: FilePath | None = None
    token_file: FilePath | None = None

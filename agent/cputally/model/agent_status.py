"""What the cluster service asks of an agent before it reads its records."""

from pydantic import BaseModel, ConfigDict, Field


class AgentStatus(BaseModel):
    """Dates are epoch seconds by the node's own clock."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    now: float = Field(ge=0, lt=1e11)
    version: str = Field(max_length=64)
    host: str = Field(max_length=256)
    boot_id: str = Field(max_length=64)
    booted: float | None = Field(default=None, gt=-1e11, lt=1e11)
    started: float | None = Field(default=None, gt=-1e11, lt=1e11)  # the agent's process
    ready: bool
    stalled: bool = False
    ledger_up: bool
    untracked: int = Field(ge=0, lt=1 << 31)
    dropped_records: int = Field(ge=0, lt=1 << 31)  # since it started
    unattributed: float = Field(ge=0, lt=1e12)  # CPU seconds since the boot

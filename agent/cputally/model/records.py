"""Asking for records, and the answer."""

from pydantic import BaseModel, ConfigDict, Field

from cputally.model.job import Job

MAX_PAGE = 1000


class RecordFilter(BaseModel):
    """`since` and `until` bound a run's end: since <= end < until."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    jobid: str | None = None
    scheduler: str | None = None
    user: str | None = None
    account: str | None = None
    since: float | None = None
    until: float | None = None


class RecordQuery(RecordFilter):
    after: str = ""
    limit: int = Field(default=500, ge=1, le=MAX_PAGE)


class RecordPage(BaseModel):
    records: list[Job]
    next: str  # the cursor to ask with next time
    more: bool
    reset: bool  # the cursor was another ledger's, so this page starts from the beginning

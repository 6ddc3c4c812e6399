"""Asking for records, and the answer."""

from pydantic import BaseModel, ConfigDict, Field

from cputally.model.attempt import Attempt
from cputally.model.run import Run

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

    def matches(self, run: Run | Attempt) -> bool:
        wanted = self.model_dump(
            exclude_none=True, include={"jobid", "scheduler", "user", "account"}
        )
        return (
            all(getattr(run, name) == value for name, value in wanted.items())
            and (self.since is None or (run.end is not None and run.end >= self.since))
            and (self.until is None or (run.end is not None and run.end < self.until))
        )


class RecordQuery(RecordFilter):
    after: str = Field(default="", max_length=128)
    limit: int = Field(default=500, ge=1, le=MAX_PAGE)


class FinishedQuery(RecordQuery):
    """Its cursor is a run's end and its row in the ledger."""

    after: str = Field(
        default="", pattern=r"^(-?[0-9]{1,20}(\.[0-9]{1,20})?(e[+-][0-9]{1,3})?:[0-9]{1,18})?$"
    )


class RecordPage(BaseModel):
    records: list[Run]
    next: str  # the cursor to ask with next time
    more: bool
    reset: bool  # the cursor was another ledger's, so this page starts from the beginning
    # How many records between the cursor and `next` were pruned, whether or not the filter fits.
    pruned: int = 0

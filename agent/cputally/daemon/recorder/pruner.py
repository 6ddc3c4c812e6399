"""Keeps the ledger within its age and size, in steps so short that no commit waits for long."""

import logging
import math
from collections.abc import Generator, Iterator

from cputally.config.schema import Ledger
from cputally.daemon.recorder.store import Store
from cputally.model.profile import POINT

log = logging.getLogger(__name__)

MOST_ROWS = 1000  # in one step
FEWEST_ROWS = 20
BYTES_PER_ROW = 8 << 10  # a generous guess, so that a step does not go far past its goal
ROWS_MEASURED = 20_000
PAGES_GIVEN_BACK = 256
SPARE_PAGES = 64
PRUNE_TO = 0.9  # of max_size, so that pruning is rare


class Pruner:
    """The writer's thread calls it. Any thread may read the counts."""

    def __init__(self) -> None:
        self.records = {"age": 0, "size": 0}  # by reason
        self.profile_points = 0  # those of a dropped record are not counted

    def steps(self, store: Store, settings: Ledger) -> Generator[None, None, None]:
        records, points = self.records.copy(), self.profile_points
        try:
            while settings.max_age and (
                count := store.drop_oldest_records(MOST_ROWS, settings.max_age)
            ):
                self.records["age"] += count
                yield
            if 0 < settings.max_size < store.size():
                yield from self._shrink(store, settings.max_size)
            for _ in range(math.ceil((store.free_pages() - SPARE_PAGES) / PAGES_GIVEN_BACK)):
                store.give_back(PAGES_GIVEN_BACK)
                yield
        finally:
            for reason, before in records.items():
                if count := self.records[reason] - before:
                    log.info("dropped the %d oldest records, for ledger.max_%s", count, reason)
            if count := self.profile_points - points:
                log.info("dropped the %d oldest points of profiles, for ledger.max_size", count)

    def _shrink(self, store: Store, max_size: int) -> Iterator[None]:
        goal, record_bytes = max_size * PRUNE_TO, 0
        for size in store.record_sizes(ROWS_MEASURED):
            record_bytes += size
            yield
        # Profiles may keep half of the room. Beyond that they go before any record does.
        yield from self._drop_profiles(store, max(goal, record_bytes + max_size / 2))
        while (rows := _rows_over(store, goal)) and (count := store.drop_oldest_records(rows)):
            self.records["size"] += count
            yield
        yield from self._drop_profiles(store, goal)

    def _drop_profiles(self, store: Store, goal: float) -> Iterator[None]:
        while (rows := _rows_over(store, goal)) and (size := store.drop_oldest_profiles(rows)):
            self.profile_points += size // POINT.size
            yield


def _rows_over(store: Store, goal: float) -> int:
    excess = store.size() - goal
    return min(max(int(excess // BYTES_PER_ROW), FEWEST_ROWS), MOST_ROWS) if excess > 0 else 0

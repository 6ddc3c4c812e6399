"""Gathers the pages of many nodes into one transaction, since a commit costs more than a page."""

import asyncio
from collections.abc import Collection

from cputally.cluster.accounting.coverage import Node
from cputally.cluster.store.database import Database, DatabaseDown
from cputally.cluster.store.nodes import Page, store_pages

RECORDS_AT_ONCE = 5000
Waiting = tuple[Page, "asyncio.Future[Node | None]"]


class Writer:
    def __init__(self, database: Database) -> None:
        self.listed: Collection[str] = ()  # the URLs that this collector polls
        self.records = 0  # new or changed
        self._database = database
        self._queue: asyncio.Queue[Waiting] = asyncio.Queue()

    async def store(self, page: Page) -> Node | None:
        """Returns after the commit. None if another collector had moved the node on."""
        done: asyncio.Future[Node | None] = asyncio.get_running_loop().create_future()
        self._queue.put_nowait((page, done))
        return await done

    async def run(self) -> None:
        while True:
            batch = [await self._queue.get()]
            size = len(batch[0][0].arrivals)
            while size < RECORDS_AT_ONCE and not self._queue.empty():
                batch.append(self._queue.get_nowait())
                size += len(batch[-1][0].arrivals)
            await self._commit([each for each in batch if not each[1].cancelled()])

    async def _commit(self, batch: list[Waiting]) -> None:
        try:
            stored = await asyncio.to_thread(self._write, [page for page, _ in batch])
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, DatabaseDown):
                for each in batch:  # so that one node's page cannot hold up the others
                    await self._commit([each])
                return
            for _, done in batch:
                if not done.cancelled():
                    done.set_exception(error)
            return
        for page, done in batch:
            if not done.cancelled():
                done.set_result(stored.get(page.node.id))

    def _write(self, pages: list[Page]) -> dict[int, Node]:
        with self._database.writing() as connection:
            nodes, stored = store_pages(connection, pages, self.listed)
        self.records += stored.new + stored.changed
        return nodes

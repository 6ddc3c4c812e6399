"""Keeps today's tree of accounts, and the one that each month was closed with."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sql

from cputally.cluster.accounting.account_tree import AccountTree
from cputally.cluster.store import rows
from cputally.cluster.store.tables import closed_months, members
from cputally.config.cluster import Cluster

SETTING = "account_parents"


def store_schedulers(
    connection: sql.Connection, parents: Mapping[str, str], users: Collection[tuple[str, str]]
) -> None:
    """Store the scheduler's tree and each user's accounts. A deleted account keeps its place."""
    known = json.loads(rows.setting(connection, SETTING) or "{}")
    rows.set_setting(connection, SETTING, json.dumps(known | dict(parents)))
    if set(map(tuple, connection.execute(members.select()))) != set(users):
        connection.execute(members.delete())
        rows.insert(connection, members, [{"user": u, "account": a} for u, a in set(users)])


@dataclass(frozen=True)
class AccountTrees:
    connection: sql.Connection
    config: Cluster

    @cached_property
    def today(self) -> AccountTree:
        parents = json.loads(rows.setting(self.connection, SETTING) or "{}")
        for department, accounts in self.config.departments.items():
            parents |= dict.fromkeys(accounts, department)
        return AccountTree(parents)

    @cached_property
    def _others(self) -> dict[int, AccountTree]:
        """Return the trees of those closed months that have another than today's."""
        query = sql.select(closed_months.c.month, closed_months.c.account_parents)
        found = self.connection.execute(query.where(closed_months.c.account_parents.is_not(None)))
        trees = {month: AccountTree(json.loads(parents)) for month, parents in found}
        return {month: tree for month, tree in trees.items() if tree != self.today}

    def of_month(self, month: int) -> AccountTree:
        return self._others.get(month, self.today)

    def ever_beneath(self, names: Collection[str]) -> set[str]:
        """Return the accounts, and all that are beneath them in any month."""
        trees = self.today, *self._others.values()
        return {account for tree in trees for account in tree.with_those_beneath(names)}

    def fix_for_closed_months(self) -> None:
        """Give today's tree to the closed months that have none, as soon as there is one."""
        if self.today.departments:
            without = closed_months.update().where(closed_months.c.account_parents.is_(None))
            self.connection.execute(without.values(account_parents=json.dumps(self.today.parents)))

    def column(self, table: Any, of: Callable[[AccountTree, str], str]) -> sql.ColumnElement[str]:
        """Return as SQL what `of` says of each row's account, by the tree of that row's month."""
        trees = [self.today, *(self._others.values() if "month" in table.c else ())]
        accounts = {name for tree in trees for name in (*tree.parents, *tree.departments)}
        usual = {account: of(self.today, account) for account in accounts}
        cases = []
        for month, tree in [*(self._others.items() if trees[1:] else ()), (None, self.today)]:
            by_value = defaultdict(list)
            for account in sorted(accounts):
                if (value := of(tree, account)) != (usual[account] if month else ""):
                    by_value[value].append(account)
            then = table.c.month == month if month else sql.true()
            cases += [(then & table.c.account.in_(own), value) for value, own in by_value.items()]
        return sql.case(*cases, else_="") if cases else sql.cast(sql.literal(""), sql.Text)

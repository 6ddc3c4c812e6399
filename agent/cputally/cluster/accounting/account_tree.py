"""The tree of accounts. A department is an account that has others beneath it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

ROOT = "root"


@dataclass(frozen=True)
class AccountTree:
    parents: Mapping[str, str]

    @cached_property
    def departments(self) -> set[str]:
        return set(self.parents.values()) - {ROOT}

    def path_of(self, account: str) -> list[str]:
        """Return the account and the departments above it, the nearest first."""
        path = [account]
        while (parent := self.parents.get(path[-1], ROOT)) not in (ROOT, *path):
            path.append(parent)
        return path

    def department_of(self, account: str, within: str | None = None) -> str:
        """Return its highest department, or its highest within another. Empty is none."""
        path = self.path_of(account)
        if within in path:
            path = path[: path.index(within) + 1]
            if path[1:] and path[-2] in self.departments:
                path.pop()
        return path[-1] if path[-1] in self.departments else ""

    def with_those_beneath(self, accounts: Iterable[str]) -> tuple[str, ...]:
        tops = dict.fromkeys(accounts)
        beneath = (each for each in self.parents if not tops.keys().isdisjoint(self.path_of(each)))
        return tuple(tops | dict.fromkeys(sorted(beneath)))

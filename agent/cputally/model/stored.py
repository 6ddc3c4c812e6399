"""JSON that outlives the process: its format number, its upgrades, and its unknown fields.

A change that an older version would misread appends an upgrade, which raises the format number.
A new optional field needs none: an older version keeps it, and writes it back.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

Value = TypeVar("Value")
Json = dict[str, Any]
# Each field that this version does not know: the keys that lead to it, and its value.
UnknownFields = tuple[tuple[tuple[str, ...], Any], ...]


class NewerFormat(ValueError):
    pass


class StoredFormat(Generic[Value]):
    def __init__(self, kind: type[Value], upgrades: Sequence[Callable[[Json], None]] = ()) -> None:
        """`upgrades[0]` changes format 1 into format 2 in place, and so on."""
        self.version = len(upgrades) + 1
        self._kind = kind
        self._upgrades = upgrades

    @cached_property
    def _adapter(self) -> TypeAdapter[Value]:
        """Built on first use, since that is slow and most commands never need it."""
        return TypeAdapter(self._kind)

    def prepare(self) -> None:
        """Do now the slow work of the first `load` or `dump`."""
        self._adapter  # noqa: B018

    def load(self, text: bytes | str) -> tuple[Value, UnknownFields]:
        """Raises ValueError if the text is damaged, and NewerFormat if it cannot be understood."""
        stored = from_json(text)
        version = stored.pop("format", 1) if isinstance(stored, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError("it is not a JSON object with a valid format number")
        if version > self.version:
            raise NewerFormat(
                f"it has format {version}, from a newer cputally; this one knows {self.version}"
            )
        try:
            for upgrade in self._upgrades[version - 1 :]:
                upgrade(stored)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"it does not have the fields of format {version}") from error
        value = self._adapter.validate_json(to_json(stored))
        return value, tuple(_unknown(stored, self._adapter.dump_python(value, mode="json")))

    def dump(self, value: Value, unknown: UnknownFields = ()) -> bytes:
        text = b'{"format":%d,%s' % (
            self.version,
            self._adapter.dump_json(value).removeprefix(b"{"),
        )
        if not unknown:
            return text
        stored = from_json(text)
        for (*parents, name), field in unknown:
            place: Any = stored
            for parent in parents:
                place = place.get(parent) or {}  # if its parent is gone, so is the field
            place.setdefault(name, field)
        return to_json(stored)


def _unknown(
    stored: Json, known: Json, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, field in stored.items():
        if name not in known:
            yield (*path, name), field
        elif isinstance(field, dict) and isinstance(known[name], dict):
            yield from _unknown(field, known[name], (*path, name))

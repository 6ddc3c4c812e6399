"""The config in force as a flat list, with where each value came from."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from cputally.config.files import Key
from cputally.config.load import Loaded
from cputally.util.text import without_password

DEFAULT = "default"


class Setting(NamedTuple):
    key: str
    value: object
    origin: str


def settings(loaded: Loaded) -> Iterator[Setting]:
    enforce, origins = loaded.config.enforce, loaded.layers.origins
    # One poll bound can move the other, and a queue inherits what it does not set.
    polls = {
        name: getattr(enforce.smoothing, name) for name in ("min_check_poll", "max_check_poll")
    }
    queues = {queue: enforce.thresholds(queue) for queue in enforce.queues}
    in_force = enforce.model_copy(update={**polls, "queues": queues})
    values = loaded.config.model_copy(update={"enforce": in_force}).model_dump(mode="json")
    for key, value in _leaves(values, ()):
        origin = origins.get(key, DEFAULT)
        match key:
            case ("enforce", "queues", _, knob) if key not in origins:
                origin = f"follows enforce.{knob}"
            case ("enforce", poll) if poll in polls and polls[poll] != getattr(enforce, poll):
                origin = f"follows enforce.{next(name for name in polls if name != poll)}"
            case ("cluster", "database") if isinstance(value, str):
                value = without_password(value)
            case ("discovery", "patterns", index, name):
                if name in loaded.config.discovery.patterns[int(index)].model_fields_set:
                    origin = origins[key[:2]]
        yield Setting(".".join(map(_quoted, key)), value, origin)


def _leaves(value: object, key: Key) -> Iterator[tuple[Key, object]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = {str(index): table for index, table in enumerate(value)}
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _leaves(inner, (*key, name))
    else:
        yield key, value


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)

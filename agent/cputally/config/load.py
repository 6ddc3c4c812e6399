"""Builds the Config from files, the mom config and flags, with errors that name the cure."""

import difflib
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cputally.config.files import Key, Layers, read_layers
from cputally.config.mom import RULES_SCALED_BY, read_mom_config
from cputally.config.schema import Config
from cputally.util.errors import UsageError

# A key's value, and the flag that gave it.
Flags = Mapping[Key, tuple[object, str]]
MAX_ERRORS_SHOWN = 20


@dataclass(frozen=True)
class Loaded:
    config: Config
    layers: Layers
    warnings: list[str]


def load(
    named: Path | None = None, flags: Flags | None = None, *, as_any_user: bool = False
) -> Loaded:
    """`as_any_user` goes on without a mom config that this user may not read, as reports must."""
    layers = read_layers(named)
    for key, (value, flag) in (flags or {}).items():
        layers.set(key, value, flag)
    config = _validate(layers)
    warnings = []
    if config.enforce.mom_config:
        try:
            warnings = _add_mom_config(layers, config)
        except UsageError as error:
            if not (as_any_user and isinstance(error.__cause__, PermissionError)):
                raise
            return Loaded(config, layers, [f"{error}, so the rules that it sets are left out"])
        config = _validate(layers)
    return Loaded(config, layers, [*warnings, *_doubts(config)])


def _add_mom_config(layers: Layers, config: Config) -> list[str]:
    assert config.enforce.mom_config
    mom = read_mom_config(config.enforce.mom_config)
    for name, (value, origin) in mom.settings.items():
        if name not in config.enforce.model_fields_set:
            layers.set(("enforce", name), value, origin)
    for directive, (factor, origin) in mom.multipliers.items():
        if factor == 1:
            continue
        rules = RULES_SCALED_BY[directive]
        for section in [("enforce",), *(("enforce", "queues", q) for q in config.enforce.queues)]:
            layers.add(dict.fromkeys(rules, False), origin, section)
        mom.warnings.append(
            f"{origin}: {directive} is {factor:g}, and cputally does not scale time, "
            f"so these rules are off: {', '.join(rules)}"
        )
    return mom.warnings


def _doubts(config: Config) -> Iterator[str]:
    enforce = config.enforce
    everywhere = [enforce.thresholds(queue) for queue in (None, *enforce.queues)]
    if enforce.mode != "off" and not enforce.confine and not any(t.rules for t in everywhere):
        yield f'enforce.mode is "{enforce.mode}", but no rule is on; try cpuburst = true'
    for knob in ("delta_cpufactor", "average_cpufactor"):
        if any(getattr(thresholds, knob) < 1 for thresholds in everywhere):
            yield f"enforce.{knob} is below 1, so a job within its request can break the rule"


def _validate(layers: Layers) -> Config:
    try:
        return Config.model_validate(layers.values)
    except ValidationError as error:
        problems = [_describe(problem, layers) for problem in error.errors()[:MAX_ERRORS_SHOWN]]
        raise UsageError("\n".join(problems)) from error


def _describe(problem: ErrorDetails, layers: Layers) -> str:
    key = tuple(map(str, problem["loc"]))
    given = repr(problem["input"])[:80]
    match problem["type"]:
        case "extra_forbidden":
            cure = _suggest(key)
        case "value_error":
            cure = problem["msg"].removeprefix("Value error, ")[:400]
        case "missing":
            cure = "is missing; add it"
        case "tuple_type":
            cure = f'{given} is not a list; write ["first", "second"]'
        case "model_type" | "dict_type":
            cure = f"{given} is not a table; write [{'.'.join(key)}] and put its keys below"
        case "bool_type":
            cure = f"{given} is not a flag; write true or false, without quotes"
        case "float_type" | "int_type":
            cure = f"{given} is not a {'whole ' * ('int' in problem['type'])}number without quotes"
        case _:
            cure = f"{given} will not do: {problem['msg'].replace('Input should', 'it should')}"
    return f"{layers.origin_of(key) or 'config'}: {'.'.join(key)[:200]}: {cure}"


def known_keys(model: type[BaseModel] = Config, prefix: Key = ()) -> Iterator[Key]:
    """Every key and table, with `*` for a list's index or a name of the site's choosing."""
    for name, field in model.model_fields.items():
        key = (*prefix, name)
        yield key
        kinds = {key: [field.annotation], (*key, "*"): typing.get_args(field.annotation)}
        for place, candidates in kinds.items():
            for kind in candidates:
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    yield from known_keys(kind, place)


def _suggest(key: Key) -> str:
    known = list(known_keys())
    siblings = [
        other[-1]
        for other in known
        if len(other) == len(key) and all(map(lambda a, b: a in (b, "*"), other[:-1], key))
    ]
    if home := next((other[:-1] for other in known if other[-1] == key[-1]), None):
        return f"unknown here; move it under [{'.'.join(home)}]"
    if (key[-1],) in known:
        return "unknown here; move it to the top of the file, above every [section]"
    if close := difflib.get_close_matches(key[-1][:80].lower(), siblings, 1):
        return f"unknown key; did you mean {close[0]}?"
    return f"unknown key; remove it, or use one of {', '.join(siblings)}"

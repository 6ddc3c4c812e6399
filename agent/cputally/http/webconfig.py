"""Reads the web config file of Prometheus's exporter-toolkit: TLS, users and headers."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeInt,
    ValidationError,
)
from pydantic_core import ErrorDetails

from cputally.http.tls import Tls, TlsSettings, build_tls
from cputally.util.errors import UsageError
from cputally.util.files import read_text

if TYPE_CHECKING:
    from yaml import Node

MAX_BYTES = 1 << 20
HIGHEST_COST = 20  # each step doubles the time of a check, and 20 takes a minute
BCRYPT_HASH = re.compile(r"\$2[abxy]\$(\d\d)\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")

_GO_DURATION = re.compile(r"(\d{1,18}(?:\.\d+)?)(ns|us|µs|ms|s|m|h)")
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def _seconds(value: object) -> float:
    """As Go reads it: `1m30s`, or a number of nanoseconds."""
    text = f"{value}ns" if str(value).isdecimal() else str(value)
    if not text or _GO_DURATION.sub("", text):
        raise ValueError("not a duration like 500ms or 1m30s")
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in _GO_DURATION.findall(text))


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class RateLimit(_Section):
    """One request for each `interval`, of which `burst` can be saved up. 0 is no limit."""

    interval: Annotated[float, BeforeValidator(_seconds)] = 0
    burst: NonNegativeInt = 0


@dataclass(frozen=True)
class WebConfig:
    """The default is plain HTTP, open to all."""

    tls: Tls | None = None
    users: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)
    rate_limit: RateLimit | None = None


def load_web_config(path: Path) -> WebConfig:
    """Reads the certificates too. Raises UsageError."""
    try:
        file = _File.model_validate(_read_yaml(path))
    except ValidationError as error:
        problems = (f"{path}: {_describe(problem)}" for problem in error.errors()[:20])
        raise UsageError("\n".join(problems)) from None
    try:
        wanted = file.tls_server_config
        tls = build_tls(wanted, path.parent) if wanted.model_fields_set else None
    except UsageError as error:
        raise UsageError(f"{path}: tls_server_config.{error}") from error
    headers = {name: value for name, value in file.http_server_config.headers.items() if value}
    return WebConfig(
        tls, file.basic_auth_users, headers, file.rate_limit if file.rate_limit.interval else None
    )


def _check_hash(text: str) -> str:
    match = BCRYPT_HASH.fullmatch(text)
    if not match or int(match[1]) < 4:
        raise ValueError("not a bcrypt hash; make one with `htpasswd -nBC 10 USER`")
    if int(match[1]) > HIGHEST_COST:
        raise ValueError(f"its cost is above {HIGHEST_COST}; use `htpasswd -nBC 10 USER`")
    return text


def _check_user(name: str) -> str:
    if ":" in name:
        raise ValueError("basic auth cannot send a name with a colon; rename the user")
    return name


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    choices = {"X-Content-Type-Options": ["nosniff"], "X-Frame-Options": ["deny", "sameorigin"]}
    known = [*choices, "Content-Security-Policy", "Strict-Transport-Security", "X-XSS-Protection"]
    for name, value in headers.items():
        if name not in known:
            raise ValueError(f"{name[:80]} cannot be set; choose from {', '.join(known)}")
        if value not in choices.get(name, [value]):
            raise ValueError(f"{name} must be {' or '.join(choices[name])}")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name} must be one line of ASCII")
    return headers


class _Http(_Section):
    http2: bool = False  # only HTTP/1.1 is served, and every client can use that
    headers: Annotated[dict[str, str], AfterValidator(_check_headers)] = {}


class _File(_Section):
    tls_server_config: TlsSettings
    http_server_config: _Http
    rate_limit: RateLimit
    basic_auth_users: dict[
        Annotated[str, AfterValidator(_check_user)], Annotated[str, AfterValidator(_check_hash)]
    ]


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    text = read_text(path, MAX_BYTES)
    try:
        _refuse_doubled_keys(yaml.compose(text, yaml.SafeLoader), path, depth=3)
        content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise UsageError(
            f"{path}: not valid YAML{place}. Write `key: value`, and indent with spaces"
        ) from None
    if not isinstance(content, dict | None):
        raise UsageError(f"{path}: not a web config; its keys are {', '.join(_File.model_fields)}")
    # A section that is absent or has nothing below it is empty.
    sections = dict.fromkeys(_File.model_fields) | (content or {})
    return {name: {} if value is None else value for name, value in sections.items()}


def _refuse_doubled_keys(node: "Node | None", path: Path, depth: int) -> None:
    """PyYAML would keep the last one, and so could drop a setting without a word."""
    if not (node and depth and node.tag.endswith(":map")):
        return
    seen = set()
    for key, value in node.value:
        if isinstance(key.value, str):
            if key.value in seen:
                line = key.start_mark.line + 1
                raise UsageError(f"{path}: line {line}: {key.value[:80]} is given twice; keep one")
            seen.add(key.value)
        _refuse_doubled_keys(value, path, depth - 1)


def _describe(problem: ErrorDetails) -> str:
    """Never with the value, which may be a secret."""
    names = [str(name)[:80] for name in problem["loc"] if name != "[key]"]
    key = ".".join(names)
    match problem["type"]:
        case "extra_forbidden":
            sections: dict[str, type[BaseModel]] = {
                "tls_server_config": TlsSettings,
                "http_server_config": _Http,
                "rate_limit": RateLimit,
            }
            known = list(sections.get(names[0], _File).model_fields)
            if close := difflib.get_close_matches(names[-1], known, 1, 0.8):
                return f"{key}: unknown key; did you mean {close[0]}?"
            return f"{key}: unknown key; remove it, or use one of {', '.join(known)}"
        case "model_type" | "dict_type":
            return f"{key}: not a section; put its keys below it, indented"
        case "tuple_type":
            return f"{key}: not a list; write [first, second]"
    cure = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key}: {cure}"

"""Finds and merges the config's TOML files, and remembers where each value came from."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cputally.util.errors import UsageError
from cputally.util.files import read_text

DEFAULT_FILE = Path("/etc/cputally/config.toml")
SYSTEM_STATE_DIR = Path("/var/lib/cputally")
MAX_BYTES = 1 << 20
MAX_DEPTH = 32
# tomllib takes memory by the square of a key's length, so a long one is refused unparsed.
_NAME = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_TOO_MANY_DOTS = re.compile(rf"(?:\.[ \t]*+{_NAME}[ \t]*+){{{MAX_DEPTH}}}")

Key = tuple[str, ...]


class IsMomConfig(UsageError):
    pass


def default_state_dir() -> Path:
    if os.geteuid() == 0:
        return SYSTEM_STATE_DIR
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(home, "cputally")


def default_run_dir() -> Path:
    if os.geteuid() == 0:
        return Path("/run/cputally")
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return Path(runtime, "cputally") if runtime else default_state_dir() / "run"


@dataclass
class Layers:
    """Tables merge key by key. Any other value, a list too, is replaced whole."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    def add(self, table: Mapping[str, Any], origin: str, prefix: Key = ()) -> None:
        if len(prefix) > MAX_DEPTH:
            raise UsageError(f"{origin}: its tables are nested more than {MAX_DEPTH} deep")
        for name, value in table.items():
            if isinstance(value, dict) and value:
                self.origins[(*prefix, name)] = origin
                self.add(value, origin, (*prefix, name))
            elif value != {} or (*prefix, name) not in self.origins:
                self.set((*prefix, name), value, origin)

    def set(self, key: Key, value: object, origin: str) -> None:
        table = self.values
        for name in key[:-1]:
            if not isinstance(table.get(name), dict):
                table[name] = {}
            table = table[name]
        table[key[-1]] = value
        self.origins[key] = origin

    def origin_of(self, key: Key) -> str | None:
        """Of the key, or else of the nearest list or table that holds it."""
        prefixes = (key[:length] for length in range(len(key), 0, -1))
        return next((self.origins[known] for known in prefixes if known in self.origins), None)


def read_layers(named: Path | None) -> Layers:
    """The named file, or else the default one if it exists; then `config.d/*.toml` beside it."""
    main = named or DEFAULT_FILE
    layers = Layers(files=[main] if named or os.path.lexists(main) else [])
    layers.files += sorted((main.parent / "config.d").glob("[!.]*.toml"))
    for path in layers.files:
        layers.add(_read_config(path), str(path))
    return layers


def _read_config(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_BYTES)
    try:
        return parse_toml(text, str(path))
    except UsageError as error:
        if re.search(r"^\s*\$[A-Za-z_]+\b", text, re.MULTILINE):
            raise IsMomConfig(
                f"{path} is a config of PBS's MoM, and not cputally's TOML. To use its settings, "
                f'name it in cputally\'s: enforce.mom_config = "{path.absolute()}"'
            ) from error
        raise


def parse_toml(
    text: str,
    name: str,
    example: str = 'interval = "100ms"',
    parse_float: Callable[[str], Any] = float,
) -> dict[str, Any]:
    if found := _TOO_MANY_DOTS.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise UsageError(f"{name}: line {line}: a key has more than {MAX_DEPTH} dotted parts")
    try:
        return tomllib.loads(text, parse_float=parse_float)
    except (ValueError, ArithmeticError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        shown = f": {text.split(chr(10))[int(number[1]) - 1][:120]!r}" if number else ""
        raise UsageError(
            f"{name}: not valid TOML: {error}{shown}. Write key = value, once for each key, "
            f"with text, durations and sizes in plain double quotes, as in {example}"
        ) from error

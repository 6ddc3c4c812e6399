"""Which agents to poll: from flags, a file of hosts, or a Prometheus file-SD list."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from cputally.cluster.store.clusters import check_name
from cputally.http.client import SecretInUrl, Url
from cputally.util.errors import UsageError
from cputally.util.files import read_text
from cputally.util.hostlist import MAX_NODES, entries, expand

AGENT_PORT = 19306
MAX_BYTES = 16 << 20


class Target(NamedTuple):
    cluster: str
    name: str  # until its agent gives its own


def _url_and_name(text: str, secure: bool) -> tuple[str, str]:
    try:
        url = Url.parse(text if "://" in text else f"http{'s' * secure}://{text}")
        if len(text) > 500 or not text.isascii() or not text.isprintable():
            raise ValueError
    except SecretInUrl:
        raise ValueError("a URL cannot hold a password; use cluster.agent_password_file") from None
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not a host, or a URL like http://n1:19306") from None
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or AGENT_PORT
    name = url.host if port == AGENT_PORT else f"{host}:{port}"
    return f"http{'s' * url.secure}://{host}:{port}{url.path.removesuffix('/metrics')}", name


class NodeList:
    """A bad entry is named to `complain`, and the rest are polled."""

    def __init__(self, complain: Callable[[str], None], cluster: str, secure: bool) -> None:
        """`cluster` and `secure` are for entries that say neither."""
        self.targets: dict[str, Target] = {}  # by URL
        self._complain, self._cluster, self._secure = complain, cluster, secure

    def add(self, where: str, lines: Sequence[str], labels: dict[str, str]) -> None:
        secure = labels.get("__scheme__", "https" * self._secure) == "https"
        for entry in itertools.chain.from_iterable(map(entries, lines)):
            try:
                cluster = check_name(labels.get("cluster", self._cluster))
                for text in expand(entry):
                    url, name = _url_and_name(text, secure)
                    self.targets[url] = Target(cluster, name)
            except ValueError as error:
                self._complain(f"{where}: {error}")
            if len(self.targets) > MAX_NODES:
                raise UsageError(f"{where}: the list has more than {MAX_NODES} nodes")

    def add_file(self, path: Path) -> None:
        """Raises UsageError if none of it can be read."""
        text = read_text(path, MAX_BYTES)
        if path.suffix in (".json", ".yml", ".yaml") or re.match(r"\s*(\[\s*[{\]]|- )", text):
            self._add_file_sd(path, text)
            return
        for number, line in enumerate(text.split("\n"), 1):
            words = line.partition("#")[0].split()
            labels = dict(word.split("=", 1) for word in words if word.startswith("cluster="))
            hosts = [word for word in words if not word.startswith("cluster=")]
            self.add(f"{path}: line {number}", hosts, labels)

    def _add_file_sd(self, path: Path, text: str) -> None:
        try:
            # JSON is YAML, but for tabs between its values.
            groups: Any = yaml.load(text.replace("\t", " "), yaml.BaseLoader) or []
        except (yaml.YAMLError, RecursionError) as error:
            reason = " ".join(str(error).split())[:200]
            raise UsageError(f"{path}: not a valid file-SD list: {reason}") from error
        if not isinstance(groups, list):
            raise UsageError(f"{path}: a file-SD list is a list of groups, each with `targets`")
        for number, group in enumerate(groups, 1):
            match group:
                case {"targets": list(targets)} if _are_text(targets, group.get("labels") or {}):
                    self.add(f"{path}: group {number}", targets, group.get("labels") or {})
                case _:
                    self._complain(f"{path}: group {number}: it needs a list of `targets`")


def _are_text(targets: list[Any], labels: Any) -> bool:
    return isinstance(labels, dict) and all(type(x) is str for x in [*targets, *labels.values()])

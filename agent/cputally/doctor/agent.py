"""Whether the agent answers, what it says of itself, and whether it has every job."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from cputally import __version__
from cputally.config.schema import Config
from cputally.daemon.discovery.tree import Directory
from cputally.doctor.check import Check, CheckResult, Status
from cputally.doctor.survey import Survey, label
from cputally.host.local_socket import SOCKET_NAME, peer_of, short_path
from cputally.model.run import Run
from cputally.util.errors import CputallyError, UsageError
from cputally.util.text import decode, some_of
from cputally.util.units import count

CHECK = Check("agent")
LOG = "its log (`journalctl -u cputally`)"
RELOAD = "`systemctl reload cputally`"
ENABLED_UNIT = "/etc/systemd/system/multi-user.target.wants/cputally.service"
NOT_NEEDED = CHECK.ok("this host shows no sign of running jobs, so it needs no agent")

Answer = TypeVar("Answer")


class Client(Protocol):
    name: str

    def get(self, path: str, parse: Callable[[bytes], Answer], **query: object) -> Answer: ...

    def jobs(self) -> list[Run]: ...


@dataclass
class AgentState:
    state_dir: Path
    was_named: bool
    is_local: bool
    name: str = ""
    error: CputallyError | None = None
    pid: int | None = None
    jobs: list[Run] | None = None  # None unless it answers
    samples: list[Sample] = field(default_factory=list)
    healthy: bool = False

    @property
    def is_expected(self) -> bool:
        """Whether one answers, or anything says that one should."""
        signs = self.state_dir / SOCKET_NAME, Path(ENABLED_UNIT)
        return self.was_named or self.jobs is not None or any(os.path.exists(s) for s in signs)

    def value(self, name: str) -> float | None:
        return next((sample.value for sample in self.samples if sample.name == name), None)

    def series(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.name == name]

    def lacks(self, survey: Survey) -> list[Directory]:
        if self.jobs is None or not self.is_local:
            return []
        followed = {job.cgroup for job in self.jobs if not job.final}
        return [job for job in survey.busy_jobs if decode(job.path) not in followed]


def ask(connect: Callable[[], Client], url: str | None, state_dir: Path) -> AgentState:
    state = AgentState(state_dir, was_named=bool(url), is_local=True)
    try:
        client = connect()
        state.name, state.is_local = client.name, not url or _is_this_host(url)
        state.samples = client.get("/metrics", _own_samples)
        state.jobs = client.jobs()
    except CputallyError as error:
        if url and isinstance(error, UsageError):
            raise
        state.error = error
        return state
    with suppress(CputallyError):
        state.healthy = client.get("/-/healthy", bool)
    state.pid = None if url else _listener_pid(state_dir)
    return state


def _own_samples(body: bytes) -> list[Sample]:
    lines = [line for line in body.decode().split("\n") if not line.startswith("cputally_job_")]
    families = text_string_to_metric_families("\n".join(lines))
    samples = [sample for family in families for sample in family.samples]
    if not any(sample.name == "cputally_agent_info" for sample in samples):
        raise ValueError("another program's metrics")
    return samples


def _is_this_host(url: str) -> bool:
    host = urlsplit(url if "://" in url else f"//{url}").hostname or ""
    own = "localhost", "::1", socket.gethostname().lower().partition(".")[0]
    return host.startswith("127.") or host.partition(".")[0] in own


def _listener_pid(state_dir: Path) -> int | None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as peer, short_path(state_dir) as path:
        peer.settimeout(1)
        peer.connect(path)
        return peer_of(peer).pid or None
    return None


def check_agent(config: Config, agent: AgentState, survey: Survey | None) -> Iterator[CheckResult]:
    if agent.jobs is None:
        yield _silence(agent)
        return
    info = agent.series("cputally_agent_info")[0].labels
    tracked = count(int(agent.value("cputally_jobs_tracked") or 0), "job")
    yield CHECK.ok(f"version {info.get('version')} answers at {agent.name}, and follows {tracked}")
    yield from (CHECK.found(*problem) for problem in _problems(agent))
    if not agent.is_local:
        advice = "Run doctor on that node."
        yield CHECK.found("note", "only `agent` and `ncpus` tell of that agent's node", advice)
        return
    if info.get("version") != __version__:
        message = f"the agent is version {info.get('version')}, and this command {__version__}"
        yield CHECK.found("note", message, "Restart the agent to finish the upgrade.")
    if info.get("mode") != config.enforce.mode:
        yield CHECK.found(
            "warning",
            f"its enforce.mode is {info.get('mode')}, and this config says {config.enforce.mode}",
            f"Run {RELOAD}, or give doctor the agent's own --config.",
        )
    if survey and (missing := agent.lacks(survey)):
        yield CHECK.found(
            "warning",
            f"it does not show {count(len(missing), 'job')} that this config matches: "
            + some_of(list(map(label, missing))),
            f"Run {RELOAD} if the patterns have changed, or restart it if cgroup_root has. "
            f"Otherwise {LOG} says why.",
        )


def _silence(agent: AgentState) -> CheckResult:
    status: Status = "fault" if agent.was_named else "warning"
    message, is_silent, _ = str(agent.error).partition(". Start one")
    if agent.error and isinstance(agent.error.__cause__, PermissionError):
        return CHECK.found("note", f"{agent.name} is closed to this user", "Run doctor as root.")
    if not is_silent:
        advice = "Give --agent the address in exporter.listen, with what the web config asks for."
    elif agent.was_named:
        advice = "Check the URL, and that node's agent, exporter.listen and firewall."
    elif os.path.exists(agent.state_dir / SOCKET_NAME):
        advice = f"Its socket is still there, so it died or hangs. Read {LOG}, then restart it."
    else:
        advice = "Start it with `systemctl start cputally` or `cputally serve`."
    return CHECK.found(status, message, advice)


def _problems(agent: AgentState) -> Iterator[tuple[Status, str, str]]:
    if not agent.healthy:
        yield "fault", "it has stalled, so its figures are old", f"Read {LOG}, then restart it."
    if untracked := int(agent.value("cputally_jobs_untracked") or 0):
        yield (
            "fault",
            f"it has found {count(untracked, 'job')} that it cannot follow",
            f"See `limits` and `permissions`; {LOG} names the cause.",
        )
    if agent.value("cputally_ledger_up") == 0:
        yield (
            "fault",
            "it cannot write its ledger, so records wait in memory and may be lost",
            f"Free space in state_dir, or make it writable; {LOG} names the cause.",
        )
    if agent.value("cputally_config_last_reload_successful") == 0:
        yield (
            "warning",
            "it refused its last reload, and still runs on the config from before",
            f"Run `cputally config check`, then {RELOAD}.",
        )
    errors = [s for s in agent.series("cputally_errors_total") if s.value]
    if errors:
        counts = ", ".join(f"{sample.labels['kind']} {sample.value:.0f}" for sample in errors)
        yield "note", f"errors since it started: {counts}", f"Read them in {LOG}."

"""Whether the cluster service answers, and whom it takes this user for."""

import os
from collections.abc import Iterator
from typing import Any

from cputally.config.schema import Config
from cputally.doctor.check import Check, CheckResult, Status
from cputally.host.user_names import user_name
from cputally.http import munge
from cputally.http.client import Unreachable
from cputally.sources.server import NotAdmitted, NotIdentified, ServerClient
from cputally.util.errors import CputallyError
from cputally.util.text import some_of

SERVICE, MUNGE, IDENTITY = Check("service"), Check("munge"), Check("identity")
TIMEOUT = 20.0
LOG = "`journalctl -u cputally-collect`"
START_MUNGE = "Install munge, give it the cluster's key, and run `systemctl start munge`."


def check_service(config: Config, url: str, is_its_host: bool) -> Iterator[CheckResult]:
    try:
        client = ServerClient(url, config.client, TIMEOUT)
    except CputallyError as error:
        advice = "Correct client.server, client.ca or client.token_file in the config."
        yield SERVICE.found("fault", str(error).removeprefix("--server: "), advice)
        return
    if client.proof == "munge" and config.client.server:
        yield _check_munge("fault", "so the service cannot tell who you are")
    elif is_its_host:
        cluster = config.cluster
        has_users = cluster.allow_users or cluster.admins or cluster.managers
        yield _check_munge("warning" if has_users else "note", "so login nodes need tokens")
    try:
        status = client.ask("status", {})
    except (NotIdentified, NotAdmitted) as error:
        yield SERVICE.ok(f"it answers at {url}")
        yield _refusal(error, client, is_its_host)
    except CputallyError as error:
        yield _failure(error, is_named=bool(config.client.server))
    else:
        yield SERVICE.ok(f"version {status['version']} answers at {url}")
        yield _identity(status, client)


def _check_munge(status: Status, consequence: str) -> CheckResult:
    request = "GET", "doctor", "", b""
    try:
        munge.uid_that_signed(munge.sign(*request), *request)
    except munge.MungeError as error:
        return MUNGE.found(status, f"MUNGE does not work here, {consequence}: {error}", START_MUNGE)
    return MUNGE.ok("this host makes and accepts credentials")


def _failure(error: CputallyError, is_named: bool) -> CheckResult:
    message, is_silent, _ = str(error).partition(". It is `cputally collect`")
    if not is_silent:
        advice = f"Check client.server. On the service's host, run doctor and read {LOG}."
        if isinstance(error, Unreachable):  # for its certificate, and the message ends in the cure
            message, _, advice = message.rpartition(". ")
        return SERVICE.found("fault", message, advice)
    if not is_named:  # a site may run `collect --once` from cron instead
        advice = f"Start it with `systemctl start cputally-collect`. If it fails, read {LOG}."
        return SERVICE.found("warning", message, advice)
    return SERVICE.found(
        "fault",
        message,
        "Check client.server. On the service's host, run doctor, and check the firewall and "
        "cluster.listen, which is loopback by default.",
    )


def _refusal(error: CputallyError, client: ServerClient, is_its_host: bool) -> CheckResult:
    if isinstance(error, NotAdmitted):
        message, _, advice = str(error).rpartition(". ")
        return IDENTITY.found("note" if is_its_host else "fault", message, advice)
    advice = (
        "MUNGE must run here and on the service's host, with the same key and with clocks within "
        "2 minutes. Try `munge -n | ssh THAT_HOST unmunge`."
    )
    if client.proof == "token":
        advice = "Ask the cluster's admins for a token, and put it in client.token_file."
    return IDENTITY.found("fault", str(error), advice)


def _identity(status: dict[str, Any], client: ServerClient) -> CheckResult:
    proof = {"munge": "MUNGE", "token": "your token", "socket": "its local socket"}[client.proof]
    message = f"by {proof}, the service takes you for {status['user']}"
    if client.proof == "munge" and status["user"] != (own := user_name(os.geteuid())):
        return IDENTITY.found(
            "fault",
            f"{message}, and here you are {own}",
            "Give the service's host the same users and uids as this one.",
        )
    seen = "all jobs" if status["is_admin"] else "your own jobs"
    if status["manages"] and not status["is_admin"]:
        seen += f", and those of {some_of(status['manages'])}"
    return IDENTITY.ok(f"{message}: you see {seen}")

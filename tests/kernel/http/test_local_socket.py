"""What an ordinary user can take through the socket in state_dir, and what they can read."""

import os
import socket
import subprocess
from contextlib import ExitStack, suppress

import pytest

from cputally.http.local_users import CONNECTIONS_OF_ALL_USERS, CONNECTIONS_PER_USER
from cputally.sources import agent as agent_module
from cputally.sources.agent import AgentClient
from cputally.util.errors import CputallyError
from tests.support.agent import AgentProcess
from tests.support.cgroups import NOBODY
from tests.support.wait import PATIENCE, wait_for


@pytest.fixture
def agent(sandbox, public_dir):
    made = AgentProcess(public_dir, sandbox.root.path, '[exporter]\nrequest_timeout = "10m"')
    yield made.start()
    made.close()
    assert "Traceback" not in made.log


def as_user(uid, call):
    """The kernel takes a socket's credentials from the effective uid at its connect."""
    os.seteuid(uid)
    try:
        return call()
    finally:
        os.seteuid(0)


def served(agent, stack, uid, connections):
    statuses = []
    for _ in range(connections):
        client = stack.enter_context(socket.socket(socket.AF_UNIX))
        client.settimeout(PATIENCE)
        as_user(uid, lambda client=client: client.connect(str(agent.state_dir / "agent.sock")))
        with suppress(BrokenPipeError):
            client.sendall(b"GET /-/healthy HTTP/1.1\r\n\r\n")
        statuses.append(client.recv(12)[-3:])
    assert set(statuses) <= {b"200", b"429"}
    return statuses.count(b"200")


def test_no_user_nor_all_of_them_can_keep_out_root_or_a_scrape(agent, monkeypatch):
    monkeypatch.setattr(agent_module, "PAUSES_WHEN_BUSY", (0,))
    client = AgentClient.local(agent.state_dir)
    with ExitStack() as stack:
        assert served(agent, stack, NOBODY, 100) == CONNECTIONS_PER_USER
        with pytest.raises(CputallyError, match="too many requests open at once"):
            as_user(NOBODY, client.jobs)
        assert as_user(1000, client.jobs) == []
        others = sum(served(agent, stack, uid, 10) for uid in range(2000, 2012))
        assert 0 < others <= CONNECTIONS_OF_ALL_USERS - CONNECTIONS_PER_USER
        assert served(agent, stack, 0, 20) == 20
        assert agent.metrics().value("jobs_tracked") == 0
    with ExitStack() as stack:
        wait_for(lambda: served(agent, stack, NOBODY, 1))


def test_a_deleted_socket_is_made_again(agent):
    (agent.state_dir / "agent.sock").unlink()
    wait_for(lambda: "making it again" in agent.log and (agent.state_dir / "agent.sock").exists())
    assert agent.cli("jobs", "--state-dir", agent.state_dir, "--format=json").stdout == "[]\n"


def test_registrations_are_as_private_as_the_socket(agent):
    agent.register(1, "--account=secret")
    (file,) = (agent.run_dir / "pending").iterdir()

    def is_readable():
        return not subprocess.run(
            ["cat", file], user=NOBODY, group=NOBODY, capture_output=True
        ).returncode

    assert is_readable()
    agent.reload('[exporter]\nsocket_access = "owner"')
    assert not is_readable()

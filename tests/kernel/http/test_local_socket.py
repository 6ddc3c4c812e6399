"""What an ordinary user can take through the socket in state_dir, and what they can read."""

import socket
import subprocess
from contextlib import ExitStack, closing, suppress

import pytest

from cputally.http.local_users import CONNECTIONS_OF_ALL_USERS, CONNECTIONS_PER_USER
from cputally.sources import agent as agent_module
from cputally.sources.agent import AgentClient
from cputally.util.errors import CputallyError
from tests.support.agent import AgentProcess
from tests.support.cgroups import NOBODY
from tests.support.connections import ask, connect
from tests.support.users import as_user
from tests.support.wait import PATIENCE, wait_for


@pytest.fixture
def agent(sandbox, public_dir):
    made = AgentProcess(public_dir, sandbox.root.path, '[exporter]\nrequest_timeout = "10m"')
    yield made.start()
    made.close()
    assert "Traceback" not in made.log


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


def test_how_a_job_ended_is_never_public(agent):
    agent.stop()
    agent.cli("finish", 1, "--outcome=failed")
    (file,) = (agent.run_dir / "inbox").iterdir()
    assert subprocess.run(["cat", file], user=NOBODY, group=NOBODY, capture_output=True).returncode


def test_a_finished_job_goes_only_to_its_owner_by_the_socket_and_the_port(agent, sandbox):
    owner, other = NOBODY, 4242
    for jobid in "ended", "runs":
        (job := sandbox.pbs_job(jobid)).sleep(uid=owner)
        agent.register(jobid, f"--name=hush-{jobid}", "--ncpus=1")
        job.burn(0.05)
        agent.job(jobid, user="nobody", name=f"hush-{jobid}")
        if jobid == "ended":
            job.empty()
            job.remove()
    key = agent.record("ended")["key"]
    agent.job("runs", when=lambda job: "sleep" in [each["name"] for each in job["programs"]])
    paths = [f"/api/v1/{name}?jobid=ended" for name in ("runs", "summary")]
    paths += ["/api/v1/jobs", "/api/v1/finished", "/api/v1/records?user=nobody"]
    every_route = {*paths, *(line for line in agent.get("/").split() if "/api/" in line)}

    def asked(uid, path, by_socket):
        with closing(connect(agent.url)) as connection:
            if by_socket:
                connection.sock = socket.socket(socket.AF_UNIX)
                as_user(uid, lambda: connection.sock.connect(str(agent.state_dir / "agent.sock")))
            else:
                as_user(uid, connection.connect)
            return ask(connection, path)

    for by_socket in True, False:
        for uid in 0, owner:
            assert all("hush-ended" in asked(uid, path, by_socket).text for path in paths)
            assert asked(uid, f"/api/v1/profile?key={key}", by_socket).status == 200
        assert not any("hush-ended" in asked(other, path, by_socket).text for path in every_route)
        assert asked(other, f"/api/v1/profile?key={key}", by_socket).status == 404
        assert "hush-runs" in asked(other, "/api/v1/jobs", by_socket).text
        assert '"sleep"' in asked(owner, "/api/v1/jobs", by_socket).text
        assert '"sleep"' not in asked(other, "/api/v1/jobs", by_socket).text
        assert asked(owner, "/api/v1/records", by_socket).status == 403
    agent.reload(f'[exporter]\ncollectors = ["{other}"]')
    assert "hush-ended" in asked(other, "/api/v1/records", by_socket=False).text

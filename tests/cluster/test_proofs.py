"""An agent and the collector believe each other only with proof, here by a real munged."""

import os
import socket
import threading
import time
from contextlib import closing, suppress

import pytest

from cputally.http import proof
from cputally.http.callers import caller_with
from tests.support.agent import cputally
from tests.support.cgroups import NOBODY
from tests.support.cluster import HOUR, run
from tests.support.connections import address_of, ask, ask_once, connect
from tests.support.munge import CPUTALLY_ELSEWHERE, MUNGED, own_munged
from tests.support.records import write_ledger
from tests.support.users import as_user

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root's agent can prove itself")


@pytest.fixture
def munged(public_dir):
    if not MUNGED:
        pytest.skip("MUNGE is not installed")
    with own_munged(public_dir):
        yield


@pytest.fixture
def agent(munged, agents, sandbox, monkeypatch):
    """A real agent that seems to be on another host, with a finished job of ann's."""
    monkeypatch.setattr("cputally.host.socket_owner._find", lambda *ends: None)
    made = agents(sandbox.root.path, program=CPUTALLY_ELSEWHERE)
    made.state_dir.mkdir()
    write_ledger(made.state_dir, [run(1, time.time() - HOUR, name="hush")])
    return made.start()


def problem_of(cluster, node):
    cluster.collect(node)
    gaps = [gap for gap in cluster.json("usage")["gaps"] if gap["reason"] == "unreachable"]
    assert cluster.jobids() == []
    return gaps[-1]["text"]


def test_munge_lets_in_the_collector_and_roots_commands_and_nobody_else(agent, on_sqlite):
    on_sqlite.collect(agent)
    assert on_sqlite.jobids() == ["1"]
    assert "hush" in cputally("jobs", "--finished", "--format=json", "--agent", agent.url).stdout
    for route in "records", "finished", "runs?jobid=1", "summary?jobid=1", "profile?key=1":
        reply = ask_once(agent.url, path=f"/api/v1/{route}")
        assert (reply.status, "nothing proves who you are" in reply.text) == (403, True)
    assert "hush" not in ask_once(agent.url, path="/api/v1/jobs").text


def test_a_proof_is_good_for_one_request_on_one_connection(agent):
    target = "/api/v1/records"
    with closing(connect(agent.url)) as first, closing(connect(agent.url)) as second:
        first.connect()
        key, credential = proof.offer_key(first.sock)
        headers = {proof.CREDENTIAL: credential, proof.SIGNATURE: key.sign_request(target)}
        assert ask(first, target, headers).status == 200
        assert ask(second, target, headers).status == 403
        assert ask(first, target, headers).status == 403
    with closing(connect(agent.url)) as third:
        third.connect()
        key, credential = proof.offer_key(third.sock)
        headers = {proof.CREDENTIAL: credential, proof.SIGNATURE: key.sign_request("/api/v1/node")}
        assert ask(third, target, headers).status == 403


def test_a_mock_on_another_host_is_not_believed(munged, on_sqlite, nodes, monkeypatch):
    monkeypatch.setattr("cputally.host.socket_owner._find", lambda *ends: None)
    (mock := nodes()).add(run(1))
    assert "does not prove that it is root's agent" in problem_of(on_sqlite, mock)
    monkeypatch.setenv("PATH", "")
    assert "Without MUNGE, give the agents TLS" in problem_of(on_sqlite, mock)


def test_a_mock_of_another_user_of_this_host_is_not_believed(on_sqlite, nodes):
    (mock := nodes()).add(run(1))
    mock.stop()
    with as_user(NOBODY, lambda: socket.create_server(("127.0.0.1", mock.port))):
        assert "its port is held by nobody" in problem_of(on_sqlite, mock)


def test_whoever_holds_the_port_cannot_pass_the_proof_on_to_a_real_agent(agent, on_sqlite):
    heard = bytearray()

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                heard.extend(data)
                sink.sendall(data)

    def relay():
        with (
            listener.accept()[0] as client,
            socket.create_connection(address_of(agent.url)) as real,
        ):
            threading.Thread(target=copy, args=(real, client), daemon=True).start()
            copy(client, real)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert "made for another address" in problem_of(on_sqlite, url)
    assert b"200 OK" in heard
    assert b"hush" not in heard


def test_which_uids_see_every_job():
    def sees_all(uid, is_local=False, collectors=()):
        return caller_with(uid, is_local, collectors).sees_all

    unused = 777  # as the service's user is, on a host where its package never was
    assert [sees_all(uid) for uid in (0, unused, 33, 1000, NOBODY)] == [1, 1, 0, 0, 0]
    assert not sees_all(unused, is_local=True)
    assert [sees_all(uid, collectors=["nobody"]) for uid in (0, unused, NOBODY)] == [1, 0, 1]


def test_no_password_goes_to_another_users_port(tmp_path):
    (password := tmp_path / "password").write_text("hush")
    with as_user(NOBODY, lambda: socket.create_server(("127.0.0.1", 0))) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for flags in (
            ["--agent", url, "--agent-user=me", "--agent-password-file", password],
            ["--server", url, "--server-token-file", password],
        ):
            assert "nobody holds that port" in cputally("jobs", *flags, status=2).stderr
            assert listener.accept()[0].recv(1) == b""

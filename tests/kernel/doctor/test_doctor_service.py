"""Doctor on a login node, and on the cluster service's host."""

import json
import os
import socket
import sqlite3
from contextlib import closing

import pytest

from cputally.cli import cluster_database
from cputally.http import munge
from tests.support.agent import cputally
from tests.support.cgroups import NOBODY
from tests.support.cluster import Cluster, run, sacct
from tests.support.cluster_service import ServiceProcess, with_tokens
from tests.support.made_up_node import MadeUpNode

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to give files away")


class Findings:
    def __init__(self, config_file, *flags):
        done = cputally("doctor", "--config", config_file, "--format=json", *flags, status=None)
        self.status, self.all = done.returncode, json.loads(done.stdout)
        assert all(each["status"] == "ok" or each["advice"] for each in self.all)

    def of(self, check):
        """Its findings as lines: the status, the message and the advice."""
        own = (each for each in self.all if each["check"] == check)
        return "\n".join(f"{each['status']}: {each['message']} -> {each['advice']}" for each in own)


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def doctor(sandbox, tmp_path, closed_port):
    """On a host with no agent and no jobs, whatever else runs on this machine."""

    def examine(config, *flags):
        (path := tmp_path / "doctor.toml").write_text(
            f'cgroup_root = "{sandbox.root.path}"\nstate_dir = "{tmp_path}/state"\n'
            f'exporter.listen = "{closed_port}"\n{config}'
        )
        return Findings(path, *flags)

    return examine


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("service")
    cluster = Cluster(f"sqlite:///{directory}/cluster.sqlite", directory)
    cluster.configure(with_tokens(directory, "meg") + 'managers = {bio = ["meg"]}')
    with ServiceProcess(cluster) as running:
        yield running


def test_a_login_node_is_told_who_it_is_and_misses_no_agent(doctor, service, sandbox):
    sandbox.make("cputally-run-1").sleep()
    token = service.cluster.directory / "meg.token"
    found = doctor(f'[client]\nserver = "{service.url}"\ntoken_file = "{token}"')
    assert [(each["check"], each["status"]) for each in found.all] == [
        (check, "ok") for check in ("config", "agent", "service", "identity")
    ]
    assert "takes you for meg: you see your own jobs, and those of bio" in found.of("identity")


def test_a_compute_node_with_the_same_config_still_misses_its_agent(doctor, service, sandbox):
    sandbox.pbs_job("1.head").sleep()
    found = doctor(f'[client]\nserver = "{service.url}"')
    assert found.of("agent").startswith("warning: no agent answers")
    assert found.of("identity").startswith("ok: by its local socket")


def test_a_silent_service_and_a_wrong_token_are_faults(doctor, service, closed_port, tmp_path):
    (token := tmp_path / "token").write_text("not-one-that-it-knows")
    found = doctor(f'[client]\nserver = "{closed_port}"\ntoken_file = "{token}"')
    assert found.status == 1
    assert found.of("service").startswith("fault: the cluster service at")
    assert "cluster.listen" in found.of("service")
    found = doctor(f'[client]\nserver = "{service.url}"\ntoken_file = "{token}"')
    assert found.of("service").startswith("ok")
    assert found.of("identity").startswith("fault: that token is not known -> Ask")
    assert doctor('[client]\nserver = "ftp://x"').of("service").startswith("fault: give a URL")


def test_munge_that_is_missing_or_has_another_key(doctor, service, monkeypatch, tmp_path):
    monkeypatch.setattr("cputally.sources.server._local_socket", lambda server: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    config = f'[client]\nserver = "{service.url}"'
    found = doctor(config)
    assert found.status == 1
    assert "munge is not installed -> Install munge" in found.of("munge")

    monkeypatch.setattr(munge, "sign", lambda *request: "MUNGE:AAAA:")
    monkeypatch.setattr(munge, "uid_that_signed", lambda *request: os.getuid())
    found = doctor(config)
    assert found.of("munge").startswith("ok")
    assert found.of("identity").startswith("fault: the service cannot accept your MUNGE")
    assert "the same key" in found.of("identity")


@pytest.fixture
def cluster(tmp_path):
    return Cluster(f"sqlite:///{tmp_path}/cluster.sqlite", tmp_path)


@pytest.fixture
def on_its_host(doctor, cluster, closed_port):
    return lambda more="": doctor(
        f'{cluster.config_file.read_text()}listen = "{closed_port}"\n{more}'
    )


def test_the_nodes_are_named_and_read(on_its_host, cluster, closed_port, tmp_path):
    cluster.open().close()
    assert "warning: the service knows of no node -> Name" in on_its_host().of("nodes")
    node = MadeUpNode(tmp_path, "n1")
    try:
        cluster.collect(node)
        found = on_its_host()
        cluster.collect(node, closed_port)
    finally:
        node.stop()
    assert found.status == 0
    assert found.of("nodes").startswith("ok: it reads 1 node")
    assert [found.of(check)[:2] for check in ("agent", "database", "rates")] == ["ok"] * 3
    assert "-> Start it with `systemctl start cputally-collect`" in found.of("service")
    assert f"warning: nothing can be read from {closed_port}." in on_its_host().of("nodes")

    (listed := tmp_path / "nodes").write_text("n1\nn[9-1]\n")
    assert f"fault: {listed}: line 2" in on_its_host(f'nodes = "{listed}"').of("nodes")
    assert "cannot read it" in on_its_host(f'nodes = "{listed}.gone"').of("nodes")


def test_a_bad_database_or_rates_file_is_a_fault(on_its_host, cluster, tmp_path):
    cluster.rates_file.write_text('currency = "EUR"\n[[rates]]\ncpu_hours = 1\n')
    found = on_its_host()
    assert found.status == 1
    assert found.of("rates").startswith(f"fault: {cluster.rates_file}: rates: number 1: cpu_hours")
    assert found.of("database").startswith("fault: cannot open the database")
    assert not (tmp_path / "cluster.sqlite").exists()

    cluster.open().close()
    with closing(sqlite3.connect(tmp_path / "cluster.sqlite")) as connection, connection:
        connection.execute("UPDATE cputally_version SET version_num = '9999'")
    assert "has format 9999" in (said := on_its_host().of("database"))
    assert "-> Install that version again" in said

    cluster.url = f"postgresql://ann:hush@/cputally?host={tmp_path}"
    cluster.configure()
    assert "PostgreSQL must be running" in (said := on_its_host().of("database"))
    assert "hush" not in said


@needs_root
def test_root_leaves_the_packaged_service_files_that_it_can_use(
    doctor, public_dir, closed_port, monkeypatch
):
    (state := public_dir / "state").mkdir(0o700)
    os.chown(state, NOBODY, NOBODY)
    monkeypatch.setattr(cluster_database, "PACKAGED_STATE", state)
    (saved := public_dir / "sacct").write_text(sacct(run(1)))
    (empty := public_dir / "config.toml").touch()
    cputally("import", saved, "--config", empty)
    assert json.loads(cputally("usage", "--config", empty, "--format=json").stdout)["rows"]
    owners = {(path.stat().st_uid, path.stat().st_mode & 0o777) for path in state.iterdir()}
    assert owners == {(NOBODY, 0o600)}

    (rates := public_dir / "rates.toml").touch(0o600)
    config = f'[cluster]\ndatabase = "sqlite:///{state}/cluster.sqlite"\nlisten = "{closed_port}"\n'
    assert doctor(config).of("files").startswith("ok: the user nobody")
    os.chown(state / "cluster.sqlite", 0, 0)
    said = doctor(f'{config}rates = "{rates}"').of("files")
    assert "fault: the user nobody cannot read cluster.rates" in said
    assert "fault: the user nobody cannot write" in said

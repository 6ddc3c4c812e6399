"""TLS, client certificates and basic auth on the real agent, and the commands against it."""

import json
import socket
import ssl
import stat
from contextlib import closing
from pathlib import Path

import pytest

from cputally.host.local_socket import short_path
from tests.support.agent import Metrics
from tests.support.connections import address_of, ask, ask_once, connect
from tests.support.tls import MUTUAL, PASSWORD, Site, basic, hashed
from tests.support.wait import PATIENCE

REFUSED = (ssl.SSLError, ConnectionError)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "tls")


def test_only_an_allowed_certificate_with_the_password_gets_metrics(serve, site, tmp_path):
    allowed = ["prometheus.example.org", "2001:db8::1", "admin@example.org"]
    users = {"prometheus": hashed()}
    agent = serve(site.configure(users, client_allowed_sans=allowed, min_version="TLS13", **MUTUAL))
    assert agent.url.startswith("https://")
    site.issue("by-address", "2001:db8::1")
    site.issue("by-mail", "admin@example.org")
    for name in ("prometheus", "by-address", "by-mail"):
        response = ask_once(agent.url, site.client(name), "/metrics", basic())
        assert Metrics(response.text).value("jobs_tracked") == 0

    foreign, old = site.client(), site.client("prometheus")
    other = Site(tmp_path / "other").directory
    foreign.load_cert_chain(other / "prometheus.crt", other / "prometheus.key")
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    for context in (site.client(), site.client("node"), foreign, old):
        with pytest.raises(REFUSED):
            ask_once(agent.url, context, headers=basic())

    for path in ("/metrics", "/api/v1/jobs", "/-/healthy", "/absent"):
        for headers in ({}, basic(password="wrong"), basic(user="stranger")):
            response = ask_once(agent.url, site.client("prometheus"), path, headers)
            assert response.status == 401
            assert response.headers["WWW-Authenticate"].startswith("Basic")

    plain = ask_once(agent.url, headers=basic())
    assert (plain.status, "use https://" in plain.text) == (400, True)


def test_commands_work_locally_and_say_what_a_url_needs(serve, sandbox, site):
    sandbox.pbs_job("7.server").sleep()
    agent = serve(site.configure({"prometheus": hashed()}, **MUTUAL))
    (site.directory / "password").write_text(PASSWORD + "\n")

    def jobs(*flags, status):
        return agent.cli("jobs", "--format", "json", *flags, status=status, cwd=site.directory)

    assert json.loads(jobs(status=0).stdout)[0]["jobid"] == "7.server"
    flags = ["--agent", agent.url]
    for more in (
        ["--agent-ca", "ca.crt"],
        ["--agent-cert", "prometheus.crt", "--agent-key", "prometheus.key"],
        ["--agent-user", "prometheus", "--agent-password-file", "password"],
    ):
        assert more[0] in jobs(*flags, status=1).stderr
        flags += more
    assert json.loads(jobs(*flags, status=0).stdout)[0]["jobid"] == "7.server"


def test_a_reload_renews_certificates_and_a_bad_one_keeps_them(serve, site):
    def served_names():
        with closing(connect(agent.url, client)) as connection:
            assert ask(connection).status == 200
            return [name for _, name in connection.sock.getpeercert()["subjectAltName"]]

    client, config = site.client(), site.configure()
    agent = serve(config)
    with closing(connect(agent.url, client)) as kept:
        assert ask(kept).status == 200
        site.issue("node", "127.0.0.1", "renewed.example.org")
        assert "reloaded" in agent.reload(config)
        assert "renewed.example.org" in served_names()
        assert ask(kept).status == 200

    site.configure({"prometheus": hashed()}, key_file="prometheus.key")
    assert "reload refused" in agent.reload(config)
    assert "renewed.example.org" in served_names()


def test_a_tighter_config_holds_for_clients_that_are_connected(serve, site):
    agent = serve()
    maps = Path(f"/proc/{agent.process.pid}/maps")
    with closing(connect(agent.url)) as plain:
        assert ask(plain, "/metrics").status == 200
        assert not {"_yaml", "_bcrypt"} & {Path(n).name.split(".")[0] for n in maps.open()}
        assert "listening on https://" in agent.reload(site.configure())
        with pytest.raises(REFUSED):
            ask(plain)

    with closing(connect(agent.url, site.client())) as anonymous:
        assert ask(anonymous).status == 200
        agent.reload(site.configure({"prometheus": hashed()}))
        assert ask(anonymous).status == 401
        assert ask(anonymous, headers=basic()).status == 200
        assert "_bcrypt" in maps.read_text()
        agent.reload(site.configure({"prometheus": hashed()}, **MUTUAL))
        with pytest.raises(REFUSED):
            ask(anonymous, headers=basic())


def test_basic_auth_and_headers_work_without_tls(serve, site):
    site.web_config.write_text(
        f"basic_auth_users:\n  prometheus: {hashed()}\n"
        "http_server_config:\n  headers:\n    X-Frame-Options: deny\n"
    )
    agent = serve(f'[exporter]\nweb_config = "{site.web_config}"')
    assert ask_once(agent.url).status == 401
    response = ask_once(agent.url, headers=basic())
    assert (response.status, response.headers["X-Frame-Options"]) == (200, "deny")


def test_an_unsupported_key_stops_the_start(agents, sandbox, site):
    agent = agents(sandbox.root.path, site.configure(client_auth_type="RequireAnyClientCert"))
    agent.launch()
    assert agent.process.wait(PATIENCE) == 2
    assert f"{site.web_config}: tls_server_config.client_auth_type: 'RequireAny" in agent.log


def test_only_a_listed_curve_is_agreed_and_a_ca_that_the_system_lacks_is_refused(serve, site):
    agent = serve(
        site.configure(curve_preferences=["CurveP521"], client_auth_type="VerifyClientCertIfGiven")
    )
    assert ask_once(agent.url, site.client()).status == 200
    other_curve = site.client()
    other_curve.set_ecdh_curve("X25519")
    for client in other_curve, site.client("prometheus"):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            ask_once(agent.url, client)


def test_the_local_socket_can_be_closed_to_other_users(serve):
    agent = serve('[exporter]\nsocket_access = "owner"')
    path = agent.state_dir / "agent.sock"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    agent.reload("")
    assert stat.S_IMODE(path.stat().st_mode) == 0o666
    with closing(connect(agent.url)) as connected:
        connected.sock = socket.socket(socket.AF_UNIX)
        with short_path(agent.state_dir) as name:
            connected.sock.connect(name)
        assert ask(connected).status == 200
        agent.reload('[exporter]\nsocket_access = "owner"')
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with pytest.raises(ConnectionError):
            ask(connected)


def test_a_reload_can_keep_the_port_and_change_the_host(agents, sandbox):
    def listen(host):
        return f'[exporter]\nlisten = "{host}:{port}"'

    port = 0
    agent = agents(sandbox.root.path, listen("127.0.0.1")).start(listen=None)
    port = address_of(agent.url)[1]
    # The very address that is in use, as when it widens to every interface.
    assert "reloaded" in agent.reload(listen("127.0.0.1"))
    assert ask_once(agent.url).status == 200
    with socket.create_server(("127.0.0.2", port)):
        assert "cannot listen on 127.0.0.2" in agent.reload(listen("127.0.0.2"))
    assert ask_once(agent.url).status == 200

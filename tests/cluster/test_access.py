"""Who gets in, and what each of them sees."""

import json
import os
import re
import subprocess
import time
from contextlib import closing
from ipaddress import IPv4Address

import pytest

from cputally.cluster.reports.question import REPORTS
from cputally.cluster.web.pages.routes import VIEWS
from tests.support.agent import cputally
from tests.support.cgroups import NOBODY
from tests.support.cluster import HOUR, RATES, Cluster, run, running, sacct
from tests.support.cluster_service import ServerThread, ServiceProcess, with_tokens
from tests.support.connections import ask, connect
from tests.support.users import as_nobody, as_user
from tests.support.wait import wait_for

SECRET = "only-the-proxy-knows-this"
VERDICT = {"rule": "cpuburst", "action": "warn", "message": "hush", "arithmetic": "hush"}
VERDICT |= {"measured": 9, "limit": 4, "elapsed_seconds": 60}
ANNS = run(
    4711, name="hush", array_id="4700_1", account="hushlab", queue="hushq", violations=[VERDICT]
)
QUESTIONS = [
    "status",
    "job?jobid=4711",
    "job?jobid=4700",
    "job?jobid=4712",
    "job?jobid=4713",
    "jobs",
    "browse?sort=idle_cpu_seconds",
    "timeline?jobid=4711",
    "browse?search=4711&user=ann",
    "verdicts",
    "runs?profiles=1",
    "jobs?finished=1&user=ann",
    "jobs?finished=1&account=hushlab",
    f"profile?key={ANNS.key}",
    "usage?by=account,user,queue",
    "usage?by=host",
    "usage?by=day,outcome&queue=hushq",
    "usage?by=host&month=2025-11&user=ann",
    "usage?since=2025-11-10T12:30&account=hushlab",
    "bill?month=2025-11",
    "bill?month=2025-12",
    "bill?month=2025-11&account=hushlab",
    "close?month=2025-12",
    "rerate?month=2025-11",
    "credit?job=4711",
    "reconcile",
    "usage?by=department",
    "balance",
    "balance?account=hushlab",
    *("grant", "capacity", "digest", "digest_sent"),
]
PAGES = [
    "?whose=all&since=any",
    "?search=4711",
    "?user=ann&account=hushlab&month=2025-11",
    "?array=4700",
    *(f"job?jobid={jobid}" for jobid in ("4700", "4711&id=3", "4713")),
    "advice?user=ann",
    "balances?account=hushlab",
    "accounts?month=2025-11",
    *(f"{page}?name=hushlab&month=2025-11" for page in ("account", "statement", "statement.csv")),
    "statement.csv?month=2025-12",
    *(f"{page}?month=2025-11" for page in ("waste", "verdicts", "coverage", "capacity")),
    "explain",
    "report?name=usage&by=user,qos,day",
]


def start(url, directory, with_ann):
    cluster = Cluster(url, directory)
    (secret := directory / "secret").write_text(SECRET)
    secret.chmod(0o600)
    cluster.configure(
        with_tokens(directory, "ann", "bob", "meg", "ada", "nobody")
        + 'admins = ["ada"]\nmanagers = {hushlab = ["meg"]}\nproxy_header = "X-User"\n'
        + f'proxy_addresses = ["127.0.0.1"]\nproxy_secret_file = "{secret}"'
    )
    cluster.store(run(1, user="bob"), run(2, user="nobody"), shares=(1, 1))
    cluster.tell(sacct(run(1, user="bob")))
    if with_ann:
        cluster.store(ANNS, running(4712, time.time() - HOUR, account="hushlab"), shares=(1, 1))
        cluster.tell(sacct(run(4713, account="hushlab")))
    cluster.cli("bill", "2025-11", "--close", "--force")
    if with_ann:
        dates = "--since=2025-01-01", "--until=2100-01-01"
        cluster.cli("grant", "--account=hushlab", "--amount=9", *dates)
    if with_ann:
        cluster.store(run(4714, account="hushlab"))
    return ServerThread(cluster)


@pytest.fixture(scope="module")
def service(new_url, tmp_path_factory):
    with start(new_url(), tmp_path_factory.mktemp("access"), with_ann=True) as running_service:
        yield running_service


def test_somebody_elses_job_looks_like_no_job(service, new_url, tmp_path):
    """Bob gets the very answers that he would get if Ann had never run anything."""
    assert {question.partition("?")[0] for question in QUESTIONS} == set(REPORTS)
    assert {page.partition("?")[0] for page in PAGES} == set(VIEWS)

    def answers(asked):
        replies = [asked.request(f"/api/v1/{question}", "bob") for question in QUESTIONS]
        trial = {"month": "2025-11", "rates": RATES + 'combine = "max"'}
        replies += (asked.request(f"/api/v1/{name}", "bob", trial) for name in ("bill", "close"))
        replies += (asked.request(f"/{page}", "bob") for page in PAGES)
        return [(r.status, re.sub(r'closed(_at": "| on )[-+\dT:]+', "", r.text)) for r in replies]

    with start(new_url(), tmp_path, with_ann=False) as without_ann:
        assert answers(service) == answers(without_ann)
    said = [service.cli("bob", "job", n, status=1).stderr.replace(n, "") for n in ("4711", "9999")]
    assert said[0] == said[1]


def test_an_owner_a_manager_and_an_admin_each_see_their_share(service):
    anns = ["4711", "4713", "4714"]
    for user, jobids in ("ann", anns), ("meg", anns), ("bob", ["1"]), ("ada", ["1", "2", *anns]):
        listed = json.loads(service.cli(user, "jobs", "--finished", "--format=json").stdout)
        assert sorted(job["jobid"] for job in listed) == jobids
    bill = json.loads(service.cli("meg", "bill", "2025-11", "--format=json").stdout)
    assert [(each["account"], each["total"]) for each in bill["accounts"]] == [("hushlab", "0.80")]
    assert service.cli("meg", "profile", "4700_1").stdout.count("\n") == 4
    for command in (
        ["bill", "2025-12", "--close"],
        ["bill", "2025-11", "--rerate", "--reason=mine"],
        ["credit", "--job=4711", "--reason=mine"],
        ["reconcile"],
        ["grant", "--account=hushlab", "--amount=9", "--since=2025-01-01", "--until=2026-01-01"],
        ["capacity"],
        ["digest"],
    ):
        assert "only the cluster's admins" in service.cli("meg", *command, status=1).stderr


def test_the_server_and_the_database_give_the_same_text(service):
    for command in "job 4711", "jobs --finished", "usage --by user", "bill 2025-12", "reconcile":
        direct = service.cluster.cli(*command.split(), "--database", service.cluster.url)
        assert service.cli("ada", *command.split()).stdout == direct.stdout


def test_nobody_is_believed_without_proof(service):
    for question in QUESTIONS:
        assert service.request(f"/api/v1/{question}").status == 401
    for page in PAGES:
        reply = service.request(f"/{page}")
        assert (reply.status, "cputally link" in reply.text, "hush" in reply.text) == (401, 1, 0)
    for headers in (
        {"Authorization": "Bearer wrong"},
        {"Authorization": "MUNGE MUNGE:AAAA:"},
        {"X_User": "ada"},
        {"X_User": "ada", "X_Cputally_Proxy_Secret": "a-guess-that-is-long-enough"},
    ):
        for path in "/api/v1/status", "/":
            assert service.request(path, **headers).status == 401
    proxied = service.request("/api/v1/status", X_User="meg", X_Cputally_Proxy_Secret=SECRET)
    assert proxied.json()["manages"] == ["hushlab"]


def test_a_header_from_an_address_that_is_not_the_proxys_is_not_believed(on_sqlite):
    on_sqlite.configure(
        'admins = ["ada"]\nproxy_header = "X-User"\nproxy_addresses = ["192.0.2.7"]'
    )
    with ServerThread(on_sqlite) as service:
        assert service.request("/", X_User="ada", X_Forwarded_For="192.0.2.7").status == 401


def test_a_bad_request_is_refused_in_words(service):
    for path, body, status in (
        ("jobs?limit=1001", None, 400),
        ("jobs?after=" + "9" * 5000, None, 400),
        ("job?jobid=%00", None, 400),
        ("job?jobid=" + "9" * 600, None, 200),
        ("usage?since=@1e300", None, 400),
        ("usage?colour=red", None, 400),
        ("nothing", None, 404),
        ("close", b"month=2025-12", 400),
        ("bill", {"month": "2025-12", "account": "\ud800"}, 400),
    ):
        reply = service.request(f"/api/v1/{path}", "ada", body)
        assert (reply.status, "error" in reply.json()) == (status, status != 200), path


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to become another user")
def test_with_no_config_only_the_operator_gets_in(on_sqlite):
    on_sqlite.store(run(1), run(2, user="nobody"))
    with ServiceProcess(on_sqlite) as service:
        question = "jobs", "--finished", "--format=json", "--server", service.url
        assert len(json.loads(cputally(*question).stdout)) == 2

        link = wait_for(lambda: re.search(r"/sign-in\?link=\S+", service.log))[0]
        cookie = service.request(link).headers["Set-Cookie"].partition(";")[0]
        assert "Who wastes most" in service.request("/waste", Cookie=cookie).text

        def as_another_user():
            return subprocess.run([*as_nobody(), *question], capture_output=True, text=True)

        assert "not open to nobody" in as_another_user().stderr
        service.reload("allow_users = true")
        assert [job["jobid"] for job in json.loads(as_another_user().stdout)] == ["2"]


def session_of(service, user):
    link = service.request("/api/v1/link", user, {}).json()["link"]
    return service.request(link).headers["Set-Cookie"].partition(";")[0]


def test_no_secret_is_taken_in_the_clear_from_another_host(service, monkeypatch):
    cookie = session_of(service, "ann")
    link = service.request("/api/v1/link", "ann", {}).json()["link"]
    through_a_proxy = {"X_Forwarded_For": "192.0.2.7"}
    assert service.request("/", Cookie=cookie, **through_a_proxy).status == 403
    assert (
        service.request("/", Cookie=cookie, X_Forwarded_Proto="https", **through_a_proxy)[0] == 200
    )
    monkeypatch.setattr(IPv4Address, "is_loopback", False)
    for reply in (
        service.request("/api/v1/status", "ann"),
        service.request("/", Cookie=cookie),
        service.request("/", Cookie=cookie, X_Forwarded_Proto="https"),
        service.request("/", X_User="ann", X_Cputally_Proxy_Secret=SECRET),
        service.request(link),
    ):
        assert (reply.status, "cluster.tls_cert" in reply.text) == (403, True)
    assert "would cross the network in the clear" in service.cli("ann", "jobs", status=2).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root, to become another user")
def test_a_cookie_is_of_no_use_to_another_user_of_the_host(service):
    cookie = {"Cookie": session_of(service, "ann")}
    for uid, status in (NOBODY, 401), (0, 200):
        with closing(connect(service.url)) as connection:
            as_user(uid, connection.connect)
            assert ask(connection, "/", cookie).status == status

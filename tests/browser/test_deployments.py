"""The pages as sites serve them: on either database, over HTTPS, and behind a proxy."""

import http.client
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from cputally.cluster.web.identity import Identity
from cputally.cluster.web.sign_in import new_link
from tests.support.agent import CPUTALLY
from tests.support.browser import check, follow, follow_every_figure, open_job
from tests.support.cluster import Cluster, run, sacct
from tests.support.cluster_service import ServerThread, with_tokens
from tests.support.tls import Site
from tests.support.wait import wait_for


def sign_in(page, service, user):
    page.goto(new_link(service.state, Identity(user), service.url))
    return page


def test_a_close_and_then_a_late_import_over_https(new_page, cluster, tmp_path):
    Site(tmp_path)
    (tmp_path / "node.key").chmod(0o600)
    cluster.configure(
        'admins = ["ada"]\nallow_users = true\nmanagers = {physics = ["max"]}\n'
        f'tls_cert = "{tmp_path}/node.crt"\ntls_key = "{tmp_path}/node.key"'
    )
    jobs = [run(1, hours=9, load=0.3), run(2, "2025-11-30", hours=50), run(3, user="bob")]
    cluster.store(*jobs, run(4, "2025-12-10", account="art"), shares=(1, 2))
    cluster.tell(sacct(*jobs))
    months = "2025-11", "2025-12"

    def every_figure(page):
        page.goto(f"{service.url}/accounts?month=2025-11")
        return follow_every_figure(page, months)

    with ServerThread(cluster) as service:
        assert service.url.startswith("https://")
        admin, manager = (
            sign_in(new_page(ignore_https_errors=True), service, user) for user in ("ada", "max")
        )
        assert [cookie["secure"] for cookie in admin.context.cookies()] == [True]
        closed = cluster.json("bill", "2025-11", "--close", "--force")["total"]
        for page in admin, manager:
            compared, outgrown = every_figure(page)
            assert compared > 30 and not outgrown

        cluster.tell(sacct(run(5, ncpus=40)))
        for page in admin, manager:
            assert all("40.0 CPU hours more" in each[-1] for each in every_figure(page)[1])
        manager.goto(f"{service.url}/statement?name=physics&month=2025-11")
        expect(manager.locator("main")).to_contain_text(f"Total: {closed} EUR")
        expect(manager.locator("#unbilled")).to_contain_text("adjustments on a later one")
        manager.goto(f"{service.url}/account?name=physics&month=2025-12")
        (december,) = cluster.json("bill", "2025-12", "--account=physics")["accounts"]
        assert december["adjusted_by"] == "4.00"
        expect(manager.locator(".tile").first).to_contain_text(december["total"])
        follow(manager, "Statement")
        expect(manager.locator("main")).to_contain_text(f"Total: {december['total']} EUR")
        check(manager, "Statement for physics", "late-import")


def test_a_kill_an_outage_and_a_retirement_reach_the_pages(new_page, on_sqlite, sandbox, serve):
    cluster = on_sqlite
    cluster.configure('admins = ["ada"]')
    agent = serve('[enforce]\nmode = "on"\nwalltime = true')
    job = sandbox.root.make("pbs_jobs.service/jobid/7.head")
    process = job.sleep()
    agent.register("7.head", "--ncpus=1", "--user=ann", "--walltime=2", "--enforce-time")
    assert process.wait() == -signal.SIGTERM
    job.empty()
    job.remove()

    def collect():  # in a process of its own, as Playwright has this one's event loop
        flags = "--once", "--node", agent.url, "--config", cluster.config_file
        subprocess.run([*CPUTALLY, "collect", *flags], check=False)

    def is_final():
        collect()
        return any(each["final"] for each in cluster.json("jobs", "--finished"))

    wait_for(is_final)
    with ServerThread(cluster) as service:
        page = sign_in(new_page(), service, "ada")
        follow(page, "Jobs have been killed by policy")
        follow(page, "7.head")
        expect(page.locator(".answer h2")).to_have_text(cluster.json("job", "7.head")["headline"])
        expect(page.locator(".key").first).to_contain_text("walltime limit")
        check(page, "7.head", "killed")

        agent.stop()
        collect()
        follow(page, "Overview")
        follow(page, "1 host cannot be read")
        (gap,) = [gap for gap in cluster.json("usage")["gaps"] if gap["reason"] == "unreachable"]
        expect(page.locator("details.note")).to_contain_text(gap["text"].replace("`", ""))

        cluster.cli("collect", "--retire", gap["host"])
        follow(page, "Overview")
        expect(page.locator("main")).not_to_contain_text("cannot be read")
        follow(page, "Coverage")
        expect(page.locator("details.note")).to_contain_text("retired")
        check(page, "Coverage", "retired")


@contextmanager
def proxy(forward):
    """`forward` is given a path, and gives the server's URL, the path there, and more headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, path, more = forward(self.path)
            with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as server:
                server.request("GET", path, headers=dict(self.headers) | more)
                reply = server.getresponse()
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_link_works_behind_a_proxy_that_takes_its_prefix_off(new_page, links):
    url, _, link = links["researcher"].rpartition("/")
    with proxy(lambda path: (url, path.partition("/portal/tally")[2] or "/lost", {})) as outside:
        page = new_page()
        page.goto(f"{outside}/portal/tally/{link}")
        open_job(page, "fit-model")
        check(page, "fit-model", "behind-a-proxy")
        expect(page.locator(".answer code")).to_have_text("export OMP_NUM_THREADS=4")
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/portal/tally"]


def test_a_proxy_that_keeps_its_prefix_signs_its_users_in(new_page, tmp_path):
    cluster = Cluster(f"sqlite:///{tmp_path}/cluster.sqlite", tmp_path)
    with_tokens(tmp_path, "proxy")
    secret = tmp_path / "proxy.token"
    secret.chmod(0o600)
    cluster.configure(
        'allow_users = true\nurl = "http://portal.example.org/node/db/19307"\n'
        'proxy_header = "X-User"\nproxy_addresses = ["127.0.0.1"]\n'
        f'proxy_secret_file = "{secret}"\nproxy_sign_out_url = "/logout"'
    )
    cluster.store(run(1, name="<script>alert(1)</script>"), shares=(1, 2))
    more = {"X-User": "ann", "X-Cputally-Proxy-Secret": secret.read_text().strip()}
    with ServerThread(cluster) as service, proxy(lambda path: (service.url, path, more)) as outside:
        page = new_page()
        page.goto(f"{outside}/node/db/19307")
        open_job(page, "<script>")
        check(page, "<script>alert(1)</script>", "signed-in-by-a-proxy")
        assert page.url.startswith(f"{outside}/node/db/19307/job?")
        expect(page.get_by_role("link", name="Sign out")).to_have_attribute("href", "/logout")

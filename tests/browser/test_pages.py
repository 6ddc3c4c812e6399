"""Each page as each role, as a person would get to it."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support import saved_output
from tests.support.cluster import Cluster, run
from tests.support.cluster_service import ServerThread, with_tokens
from tests.support.paths import REPOSITORY

SCREENSHOTS = REPOSITORY / "build/screenshots"
ADMINS_PAGES = {"Waste": "Who wastes most", "Verdicts": "Verdicts", "Coverage": "Coverage"}
expect.set_options(timeout=30_000)


def follow(page, name, **options):
    with page.expect_navigation():
        page.get_by_role("link", name=name, **options).first.click()


def open_job(page, name):
    follow(page, "Jobs", exact=True)
    with page.expect_navigation():
        page.get_by_role("row").filter(has_text=name).first.get_by_role("link").first.click()


def check(page, heading, screenshot):
    """It has its heading, its style and its charts, and needs no scrolling sideways."""
    expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
    assert page.evaluate("getComputedStyle(document.querySelector('.top')).display") == "flex"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.className)"
    assert page.locator("html, .card").evaluate_all(too_wide) == []
    page.screenshot(path=SCREENSHOTS / f"{screenshot}.png", full_page=True)


@pytest.mark.parametrize("screen", ["wide", "phone"])
@pytest.mark.parametrize("role", ["researcher", "manager", "admin"])
def test_each_page_as_each_role(new_page, links, role, screen):
    page, name = new_page(screen), f"{role}-{screen}"
    page.goto(links[role])
    expect(page.locator(".banner")).to_contain_text("made up")
    check(page, "All jobs" if role == "admin" else "My jobs", f"{name}-jobs")
    open_job(page, "align-reads")
    check(page, "align-reads", f"{name}-job")
    assert ("dark" in page.locator(".chart").first.evaluate("i => i.currentSrc")) == (
        screen == "phone"
    )

    follow(page, "Accounts")
    follow(page, "←")
    if role == "admin":
        check(page, "Accounts", f"{name}-accounts")
        follow(page, "genomics")
    check(page, "genomics", f"{name}-account")
    expect(page.get_by_text("your own share")).to_have_count(int(role == "researcher"))
    follow(page, "Statement")
    check(page, "Statement for genomics", f"{name}-statement")
    expect(page.get_by_role("cell", name="student1").first).to_have_count(int(role != "researcher"))

    for link, heading in ADMINS_PAGES.items():
        if role == "admin":
            follow(page, link)
            check(page, heading, f"{name}-{link.lower()}")
        else:
            expect(page.get_by_role("link", name=link)).to_have_count(0)
            assert page.goto(page.url.rpartition("/")[0] + f"/{link.lower()}").status == 403

    follow(page, "Explain")
    page.get_by_label("Paste").fill(
        saved_output.QSTAT.replace("fold", "<img src=x onerror=alert(1)>")
    )
    with page.expect_navigation():
        page.get_by_role("button", name="Explain").click()
    expect(page.locator("main")).to_contain_text("cpupercent 8077 is 80.77 CPUs")
    expect(page.locator(".figures")).to_contain_text("<img src=x")
    check(page, "Explain", f"{name}-explain")

    with page.expect_navigation():
        page.get_by_role("button", name="Sign out").click()
    check(page, "Sign in", f"{name}-signed-out")
    assert page.goto(page.url.rpartition("/")[0] + "/").status == 401


def test_a_researcher_gets_from_a_search_to_the_advice_by_keyboard(new_page, links):
    page = new_page(permissions=["clipboard-read", "clipboard-write"])

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab never reaches {selector}")

    page.goto(links["researcher"])
    tab_to("[name=search]")
    with page.expect_navigation():
        page.keyboard.type("assemble\n")
    tab_to(".name a")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator(".answer")).to_contain_text("ran out of memory")
    check(page, "assemble-genome", "out-of-memory")
    tab_to(".copy button")
    page.keyboard.press("Enter")
    expect(page.locator(".copy button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "#SBATCH --mem=96G"


def test_a_job_that_left_gpus_idle_says_so(new_page, links):
    page = new_page()
    page.goto(links["researcher"])
    open_job(page, "predict-folds")
    expect(page.locator(".copy")).to_contain_text("--gres=gpu:1")
    check(page, "predict-folds", "gpus")


def test_arrays_hosts_sorting_and_downloads_work_without_scripts(new_page, links):
    page = new_page(java_script_enabled=False)
    page.goto(links["researcher"])
    open_job(page, "12 tasks")
    expect(page.locator("tbody tr")).to_have_count(12)
    open_job(page, "fold-proteins")
    host = page.locator("tbody a").first.inner_text()
    follow(page, host)
    expect(page.get_by_role("heading", name=f"CPU and memory on {host}")).to_be_visible()
    follow(page, "Jobs", exact=True)
    follow(page, "Efficiency")
    expect(page.locator("tbody tr").first).to_contain_text("call-variants")
    follow(page, "Next")
    expect(page.locator(".pager")).to_contain_text("Page 2 of")
    follow(page, "Accounts")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert download.value.path().read_text().startswith("bill,kind,month,account,user")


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

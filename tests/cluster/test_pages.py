"""What the pages say. tests/browser has how they look and behave, and test_access who sees them."""

import html
import json
import logging
import re
import time
from urllib.parse import quote, urlencode

import numpy as np
import pytest

from cputally.cluster.accounting.calendar import DAY, MINUTE
from cputally.cluster.reports import browse
from cputally.cluster.web import sign_in
from cputally.cluster.web.pages import explain, job_chart
from cputally.model.profile import Trace
from cputally.util.units import format_hours as hours
from tests.support import saved_output
from tests.support.agent import cputally
from tests.support.cluster import GIB, HOUR, Cluster, points_of, run, running, sacct
from tests.support.cluster_service import ServerThread, with_tokens

MARKUP = '<img src=x onerror="alert(1)">`<b>`\u202e'
MEMORY = {
    "mem_request_bytes": 64 * GIB,
    "memory_peak_bytes": GIB,
    "memory_resident_peak_bytes": GIB,
}


@pytest.fixture(scope="module")
def service(new_url, tmp_path_factory):
    cluster = Cluster(new_url(), tmp_path_factory.mktemp("pages"))
    cluster.configure(with_tokens(cluster.directory, "ann", "ada", "new") + 'admins = ["ada"]')
    cluster.store(
        run(1, "2025-10-05", hours=10, name="old"),
        run(2, "2025-11-02", hours=7, ncpus=32, load=1 / 32, name="Serial_100%", **MEMORY),
        run(3, "2025-11-03", name="crash", reported_outcome="failed", exit_status=1, load=0.9),
        *(run(10 + n, "2025-11-04", array_id=f"10_{n}", name="sweep", load=0.6) for n in range(3)),
        *(run(20, "2025-11-05", host=f"n{n}", name="wide", load=0.7, **MEMORY) for n in range(6)),
        run(30, "2025-09-01", name=MARKUP, account=MARKUP, queue=MARKUP, host=MARKUP, load=0.8),
        running(40, time.time() - HOUR, name="live", load=1),
        run(50, "2025-11-06", user="bob", ncpus=100),
        shares=(1, 3),
    )
    cluster.tell(sacct(run(60, "2025-11-01", name="lost")))
    with ServerThread(cluster) as server:
        yield server


def text_of(reply, status=200):
    assert reply.status == status, reply.text
    return " ".join(html.unescape(re.sub("<[^>]*>", "", reply.text.replace("</t", " </t"))).split())


def listed(service, query):
    page = service.request(f"/?{query}", "ann").text
    return re.findall(r'<td class="name">\s*<a [^>]*>([^<]*)', page)


def command(service, user, *arguments):
    return json.loads(service.cli(user, *arguments, "--format=json").stdout)


def test_my_jobs_are_searched_filtered_sorted_and_paged(service, monkeypatch):
    for query, jobids in {
        "": "40 20 10 3 2 60 1 30",
        "search=serial_100%25": "2",
        "search=%25": "2",
        "search=10_1&since=1d": "10",
        "outcome=running": "40",
        "outcome=went_wrong": "3",
        "since=7d": "40",
        "month=2025-10": "1",
        "array=10&sort=name": "10_0 10_1 10_2",
        "sort=efficiency": "2 1 60 10 20 30 3 40",
        "sort=idle&reverse=1&account=physics&month=2025-11": "3 60 10 20 2",
        "whose=all&search=50": "",
    }.items():
        assert listed(service, query) == jobids.split(), query
    assert "3 tasks sweep 3 completed" in text_of(service.request("/", "ann"))
    assert service.request("/job?jobid=10", "ann").headers["Location"] == "./?array=10"
    monkeypatch.setattr(browse, "PAGE", 3)
    assert [listed(service, f"page={n}") for n in (2, 3, 4)] == [["3", "2", "60"], ["1", "30"], []]


def test_every_figure_equals_the_commands(service):
    total, page = command(service, "ann", "usage")["total"], text_of(service.request("/", "ann"))
    assert f"Efficiency{total['efficiency']:.0%}" in page
    assert f"Used{hours(total['cput'])} CPU hoursof {hours(total['allocated_cpu_seconds'])}" in page
    assert f"Idle{hours(total['idle_cpu_seconds'])} CPU" in page

    for jobid in 2, 3, 20, 40, 60:
        job, page = (
            command(service, "ann", "job", jobid),
            service.request(f"/job?jobid={jobid}", "ann"),
        )
        said = job["headline"], *(each["text"] for each in job["findings"]), *job["request_lines"]
        assert all(each.replace("`", "") in text_of(page) for each in said)
        assert f"Efficiency{job['efficiency']:.0%}" in text_of(page)
        printed = service.cli("ann", "job", jobid).stdout
        rows = re.findall(r"^  (Asked for|Time|CPUs|Memory) +(.*)", printed, re.M)
        assert len(rows) >= 3 and all(label + row in text_of(page) for label, row in rows)

    bills = [command(service, "ada", "bill", month) for month in ("2025-11", "2025-10")]
    (own,), (before,) = (bill["accounts"] for bill in bills)
    view = "name=physics&month=2025-11"
    page = text_of(service.request(f"/account?{view}", "ada"))
    assert f"Cost{own['cost']} EUR{before['cost']} in all of October" in page
    for row in *own["users"], *own["days"]:
        assert f"{hours(row['idle_cpu_seconds'])} {row['idle_cost']} {row['cost']}" in page
    assert f"Total: {own['total']} EUR" in text_of(service.request(f"/statement?{view}", "ada"))
    printed = service.cli("ada", "bill", "2025-11", "--account=physics", "--format=csv").stdout
    assert service.request(f"/statement.csv?{view}", "ada").text == printed

    flags = "--month=2025-11", "--by=user", "--sort=idle_cpu_seconds"
    rows = command(service, "ada", "usage", *flags)["rows"]
    page = text_of(service.request("/waste?month=2025-11", "ada"))
    assert re.findall(r"(ann|bob) ([\d.]+)", page) == [
        (row["user"], hours(row["idle_cpu_seconds"])) for row in rows
    ]
    page = text_of(service.request("/coverage?month=2025-11", "ada"))
    assert "60 only in the scheduler's records ann" in page


def test_markup_stays_text_under_a_strict_policy(service):
    view = f"name={quote(MARKUP)}&month=2025-09"
    paths = "", f"?search={quote(MARKUP)}", "job?jobid=30", f"account?{view}", f"statement?{view}"
    paths += "accounts?month=2025-09", "waste?month=2025-09&by=queue", "coverage?month=2025-09"
    replies = [service.request(f"/{path}", "ada" if "month" in path else "ann") for path in paths]
    replies.append(service.request(f"/waste?by={quote(MARKUP)}", "ada"))
    pasted = saved_output.QSTAT.replace("fold", "</textarea>" + MARKUP[:-1])
    replies.append(service.request("/explain", "ann", urlencode({"text": pasted}).encode()))
    for reply in replies:
        assert "&lt;img src=x" in reply.text
        assert not re.search("<img src=x|`<b>|<code><b>|\u202e", reply.text)
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_pasted_text_gets_the_commands_answer_and_is_not_logged(
    service, caplog, monkeypatch, tmp_path
):
    def paste(text):
        return service.request("/explain", "ann", urlencode({"text": text}).encode())

    caplog.set_level(logging.DEBUG)
    for text in saved_output.QSTAT, saved_output.SACCT, saved_output.KILL_LINE:
        (tmp_path / "saved").write_text(text)
        page = text_of(paste(text.replace("\n", "\r\n")))
        for job in json.loads(cputally("explain", tmp_path / "saved", "--format=json").stdout):
            assert job["headline"] in page and all(line in page for line in job["request_lines"])
    assert "line 1 's3cret'" in text_of(paste("s3cret"), 400)
    assert "paste only one job" in text_of(paste("x" * (2 << 20)), 413)
    monkeypatch.setattr(explain, "explain_all", lambda jobs, config: int("s3" + "cret"))
    assert "Reload the page" in text_of(paste(saved_output.QSTAT), 500)
    assert "internal error" in caplog.text and "s3cret" not in caplog.text


def test_empty_forbidden_and_failed_pages_say_what_to_do(service):
    for user, path, status, words in (
        ("new", "/", 200, "A job shows here about a minute after it starts"),
        ("ann", "/?search=zzz", 200, "clear the filters"),
        ("ann", "/accounts?month=2020-01", 200, "Try the month before"),
        ("ada", "/verdicts", 200, "Enforcement is off unless"),
        ("ann", "/job?jobid=60", 200, "no node recorded it"),
        ("ann", "/job?jobid=999", 404, "search your jobs"),
        ("ann", "/no/such/page", 404, "Go to your jobs"),
        ("ann", "/coverage", 403, "ask the cluster"),
        ("ann", "/?sort=colour", 400, "Check the address"),
        ("ann", "/account?name=x&month=13", 400, "as in 2026-11"),
        ("ann", "/job", 400, "Jobid"),
    ):
        assert words in text_of(service.request(path, user), status), path


def test_with_no_rates_an_account_still_has_its_hours(on_sqlite):
    on_sqlite.configure(with_tokens(on_sqlite.directory, "ann"))
    on_sqlite.config_file.write_text(re.sub("rates = .*", "", on_sqlite.config_file.read_text()))
    on_sqlite.store(run(1))
    with ServerThread(on_sqlite) as service:
        page = text_of(service.request("/account?name=physics&month=2025-11", "ann"))
    assert "Held4.0 CPU hours" in page and "have set no rates" in page and "0.00" not in page


def test_a_link_works_once_and_a_sign_in_ends(service, monkeypatch):
    def new_link(*jobid):
        return service.cli("ann", "link", *jobid).stdout.strip().removeprefix(service.url)

    def sign_in_by(link, **headers):
        return service.request(link, **headers).headers["Set-Cookie"]

    link = new_link("3")
    reply = service.request(link)
    cookie, *flags = reply.headers["Set-Cookie"].split("; ")
    assert (reply.status, reply.headers["Location"]) == (303, "./job?jobid=3")
    assert set(flags) == {"HttpOnly", "SameSite=lax", "Max-Age=43200"}
    assert "has been used" in text_of(service.request(link), 401)
    assert "My jobs" in text_of(service.request("/", Cookie=cookie))
    assert (
        service.request("/sign-out", None, b"", Cookie=cookie, Sec_Fetch_Site="same-site").status
        == 403
    )
    assert "signed out" in text_of(service.request("/sign-out", None, b"", Cookie=cookie))
    assert "expired" in text_of(service.request("/", Cookie=cookie), 401)

    cookie, link, now = (
        sign_in_by(new_link(), X_Forwarded_Proto="https"),
        new_link(),
        sign_in.db.now(),
    )
    assert "; Secure" in cookie
    assert service.request("/", Cookie=f"cputally_session={link.partition('=')[2]}").status == 401
    monkeypatch.setattr(sign_in.db, "now", lambda: now + 11 * MINUTE)
    assert service.request(link).status == 401
    assert service.request("/", Cookie=cookie.partition(";")[0]).status == 200
    monkeypatch.setattr(sign_in.db, "now", lambda: now + DAY)
    assert service.request("/", Cookie=cookie.partition(";")[0]).status == 401


def test_a_chart_keeps_the_cput_and_each_spike_and_leaves_out_the_queue():
    first = run(1, "2025-11-01", reported_outcome="requeued", memory_peak_bytes=GIB)
    again = run(1, "2025-11-09", 3, host="n2", memory_peak_bytes=GIB, oom_kills=1)
    timeline = job_chart.Timeline([first, again], None)
    for each in first, again:
        points = np.frombuffer(points_of(each, [1, 9] * 900), "<i8").reshape(-1, 4).copy()
        points[601, 2] = 7 * GIB
        timeline.add(each.key, Trace(started=0, tick=0, points=points.tobytes()))
    assert (timeline.requeues, timeline.edges[-1]) == ([HOUR], 4 * HOUR)
    assert np.nansum(timeline.cpus) * timeline.edges[1] == pytest.approx(first.cput + again.cput)
    assert np.nanmax(timeline.memory, axis=1).tolist() == [7 * GIB] * 2
    ((_, moment),) = timeline.oom_kills()
    assert moment == pytest.approx(2 * HOUR, abs=120)

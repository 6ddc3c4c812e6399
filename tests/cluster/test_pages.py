"""What the pages say. tests/browser has how they look and behave, and test_access who sees them."""

import csv
import html
import json
import logging
import re
import time
from contextlib import closing
from urllib.parse import quote, urlencode

import pytest

from cputally.cluster.accounting.calendar import DAY, MINUTE
from cputally.cluster.reports import browse
from cputally.cluster.reports.timeline import JobTimeline, View
from cputally.cluster.store import tables
from cputally.cluster.web import application, sign_in
from cputally.cluster.web.pages import explain, job_chart, visit
from cputally.model.join import one_job
from cputally.model.profile import POINT, Trace
from cputally.util.units import format_hours as hours
from tests.support import saved_output
from tests.support.agent import cputally
from tests.support.cluster import GIB, HOUR, Cluster, points_of, run, running, sacct
from tests.support.cluster_service import ServerThread, token_of, with_tokens
from tests.support.connections import STILL_TO_SEND, answer_while_sending, ask, connect, raw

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
    return re.findall(r'<td class="name"[^>]*>\s*<a [^>]*>([^<]*)', page)


def command(service, user, *arguments):
    return json.loads(service.cli(user, *arguments, "--format=json").stdout)


def test_my_jobs_are_searched_filtered_sorted_and_paged(service, monkeypatch):
    for query, jobids in {
        "": "40 20 10 3 2 60 1 30",
        "search=serial_100%25": "2",
        "search=%25": "2",
        "search=10_1&since=1d": "10_1",
        "search=1%2B1": "2",
        "outcome=running": "40",
        "outcome=went_wrong": "3",
        "since=7d": "40",
        "month=2025-10": "1",
        "array=10&sort=name": "10_0 10_1 10_2",
        "sort=efficiency": "2 1 60 10 20 30 3 40",
        "sort=idle_cpu_seconds&reverse=1&account=physics&month=2025-11": "3 60 10 20 2",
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
    assert f"Used{hours(total['cput'])} CPU hours" in page
    assert f"Allocated{hours(total['allocated_cpu_seconds'])} CPU hours" in page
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
    assert "paste only one job" in text_of(paste("x" * (2 << 20) + "x"), 413)
    assert "paste only one job" in text_of(paste("|" * (3 << 20)), 413)
    monkeypatch.setattr(explain, "explain_all", lambda jobs, config: int("s3" + "cret"))
    assert "Reload the page" in text_of(paste(saved_output.QSTAT), 500)
    assert "internal error" in caplog.text and "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("path", "user", "sent", "status"),
    [
        ("/explain", "ann", explain.MAX_FORM_BYTES + 1, 413),
        ("/api/v1/usage", "ann", explain.MAX_BODY_BYTES + 1, 413),
        ("/explain", "a-stranger", 0, 401),
        ("/nothing", "ann", 0, 404),
        ("/metrics", "ann", 0, 404),
    ],
)
def test_a_client_that_is_still_sending_gets_its_refusal(service, path, user, sent, status):
    start = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token_of(user)}\r\n"
        f"Connection: close\r\nContent-Length: {sent + STILL_TO_SEND}\r\n\r\n"
    )
    assert answer_while_sending(service.url, start + "x" * sent).status == status


def test_a_refused_client_that_never_finishes_is_cut_off(service, monkeypatch):
    monkeypatch.setattr(application, "LONGEST_LINGER", 0.05)
    with raw(service.url) as client, client.makefile("rb") as answer:
        client.sendall(b"POST /explain HTTP/1.0\r\nContent-Length: 100\r\n\r\n")
        assert answer.read().startswith(b"HTTP/1.1 401")


def test_explain_tells_of_waiting_and_requeued_jobs_and_of_how_many_there_are(service):
    def paste(text, **more):
        return service.request("/explain", "ann", urlencode({"text": text, **more}).encode())

    heading = "JobID|State|Reason|Start|End|Elapsed|TotalCPU|AllocCPUS\n"
    waiting = text_of(paste("JobId=7 JobName=a\n   JobState=PENDING Reason=Priority"))
    assert "Waiting" in waiting and "Ended" not in waiting
    run = "{}|{}|None|2025-11-0{day}T01:00:00|2025-11-0{day}T02:00:00|01:00:00|01:00:00|1\n".format
    reply = paste(heading + run(8, "REQUEUED", day=1) + run(8, "COMPLETED", day=2))
    assert all(label in text_of(reply) for label in ("Run 1", "Run 2", "All runs"))
    assert "REQUEUED|" not in reply.text, "the form is empty, ready for the next paste"
    assert "kept|" in paste("kept|").text
    many = heading + "".join(run(number, "COMPLETED", day=1) for number in range(1, 26))
    many += "\n" * (3 << 19)  # which a form makes three times as long
    assert "the first 20 of its 25 jobs" in text_of(paste(many))
    assert "Job 25 " in text_of(paste(many, job="25"))


def test_advice_in_words_is_not_offered_as_a_line_to_copy():
    show = visit.TEMPLATES.get_template("parts.html").module.to_copy
    assert "Copy" not in show(["# in all: 2 CPUs"]) and "In all: 2 CPUs" in show(
        ["# in all: 2 CPUs"]
    )
    assert '"0">#PBS -l a\n#PBS -l b\n</pre>' in show(
        ["#PBS -l a", "# in all: 2 CPUs", "#PBS -l b"]
    )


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
        ("ann", "/account?name=physics&month=13", 400, "as in 2026-11"),
        ("ann", "/job", 400, "jobid is missing"),
        ("ann", "/?page=x", 400, "page must be a whole number"),
        ("ann", "/statement?name=x", 404, "no account with that name"),
    ):
        assert words in text_of(service.request(path, user), status), path


def test_with_no_rates_an_account_still_has_its_hours(on_sqlite):
    on_sqlite.configure(with_tokens(on_sqlite.directory, "ann"))
    on_sqlite.config_file.write_text(re.sub("rates = .*", "", on_sqlite.config_file.read_text()))
    on_sqlite.store(run(1))
    with ServerThread(on_sqlite) as service:
        page = text_of(service.request("/account?name=physics&month=2025-11", "ann"))
    assert "Allocated4.0 CPU hours" in page and "have set no rates" in page and "0.00" not in page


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
    timeline = JobTimeline(one_job([first, again]), View())
    for each in first, again:
        points = [list(point) for point in POINT.iter_unpack(points_of(each, [1, 9] * 900))]
        points[601][2] = 7 * GIB
        packed = b"".join(POINT.pack(*point) for point in points)
        timeline.add(each.key, Trace(started=0, tick=0, points=packed))
    assert (timeline.requeues, timeline.edges[-1]) == ([HOUR], 4 * HOUR)
    used = sum(value or 0 for values in timeline.of("cpus").values() for value in values)
    assert used * timeline.edges[1] == pytest.approx(first.cput + again.cput)
    assert [max(filter(None, own)) for own in timeline.of("memory").values()] == [7 * GIB] * 2
    ((_, moment),) = timeline.oom_kills()
    assert moment == pytest.approx(2 * HOUR, abs=120)


def test_a_chart_has_a_line_for_the_limit_of_every_rule():
    def verdict(rule, limit, measured):
        figures = {"limit": limit, "measured": measured, "elapsed_seconds": 3590}
        return {"rule": rule, "action": "kill", "message": "", "arithmetic": "", **figures}

    verdicts = (
        verdict("cput", 7100, 7200),
        verdict("walltime", 3580, 3590),
        verdict("gpuidle", 600, 610),
    )
    job = run(1, violations=verdicts)
    timeline = JobTimeline(one_job([job]), View())
    timeline.add(job.key, Trace(started=0, tick=0, points=points_of(job)))
    cpus, cput = job_chart.chart_of(timeline, {"cpuburst": 4.7}).panels
    assert [line.at for line in (*cpus.levels, *cput.levels)] == [4, 4.7, 7100 / 3600]
    limits = {line.label: round(line.at * 60) for line in cpus.moments if line.style == "limit"}
    assert limits == {
        "walltime limit": 3580,
        "GPUs idle from here": 2980,
        "gpuidle limit to kill": 3580,
    }


def test_a_list_has_each_jobs_part_of_the_period_and_adds_up_to_usage(cluster):
    cluster.configure(with_tokens(cluster.directory, "ada") + 'admins = ["ada"]')
    cluster.store(
        run(1, "2025-10-31T20:00", 10),
        run(2, "2025-10-20", reported_outcome="preempted", queue="cheap"),
        run(2, "2025-11-05", 2, run=2),
        run(3, "2025-11-06", reported_outcome="requeued"),
        run(3, "2025-11-07", run=2, host="n2", account="biology"),
        run(4, "2025-11-30T23:00", 50, user="bob", account=None),
        *(run(5 + n, "2025-11-30T22:00", 1 + 2 * n, array_id=f"5_{n}") for n in range(2)),
    )
    with ServerThread(cluster) as service:
        for by in "user", "account", "queue", "outcome", "host", "day":
            for row in command(service, "ada", "usage", "--month=2025-11", f"--by={by}")["rows"]:
                asked = {"month": "2025-11", by: row[by] or ""}
                if by == "day":
                    asked = {"since": row[by], "until": f"{row[by]}T23:59"}
                found = service.request(f"/api/v1/browse?{urlencode(asked)}", "ada").json()
                assert {name: found["total"][name] for name in row if name != by} == {
                    name: value for name, value in row.items() if name != by
                }
                assert sum(each["cput"] for each in found["rows"]) == pytest.approx(row["cput"])
        page = text_of(service.request("/?whose=all&since=any&outcome=preempted", "ada"))
        assert "2 Completed earlier: Preempted" in page
        page = text_of(service.request("/job?jobid=3", "ada"))
        assert "Walltime" in page and "Total 4 04:00:00 02:00:00" in page


def test_long_lists_have_pages_and_each_outage_stands_by_itself(on_sqlite, nodes, monkeypatch):
    monkeypatch.setattr(visit.Visit.page_of, "__defaults__", ("", 2))
    on_sqlite.configure(with_tokens(on_sqlite.directory, "ada") + 'admins = ["ada"]')
    on_sqlite.collect(nodes())
    days = "01", "02", "09"
    on_sqlite.tell(
        sacct(*(run(n, f"2025-11-{day}T12:00", host="n7") for n, day in enumerate(days, 1)))
    )
    with on_sqlite.open() as database, database.writing() as connection:
        for day in days:
            since = round(run(1, f"2025-11-{day}").start * 1e6)
            gap = {"node_id": 1, "reason": "agent_down", "bucket": since, "amount": 0}
            connection.execute(
                tables.gaps.insert().values(since=since, until=since + MINUTE, **gap)
            )
    with ServerThread(on_sqlite) as service:
        pages = [f"/coverage?month=2025-11&page-gaps={n}&page-jobs={n}" for n in (1, 2, 3, 4)]
        text = " ".join(text_of(service.request(page, "ada")) for page in pages)
    assert all(f"(from 2025-11-{day} until 2025-11-{day} 00:01:00)" in text for day in days)
    assert "n7 2025-11-01 2025-11-02 8.0 n7 2025-11-09 2025-11-09 4.0" in text
    assert "Page 2 of 2, with 3 rows in all" in text


def test_an_accounts_pages_agree_in_a_month_with_adjustments_and_with_a_typo_in_the_rates(
    on_sqlite,
):
    cluster = on_sqlite
    cluster.configure(with_tokens(cluster.directory, "ann", "ada") + 'admins = ["ada"]')
    cluster.store(
        run(1), run(2, "2025-12-10"), run(3, user="bob"), run(4, user="bob", account="art")
    )
    cluster.cli("bill", "2025-11", "--close", "--force")
    cluster.store(run(5, ncpus=40))
    with ServerThread(cluster) as service:

        def page(name, month, account="physics", status=200):
            return text_of(service.request(f"/{name}?name={account}&month={month}", "ann"), status)

        assert "Total4.40 EURwith 4.00 of credits and adjustments" in page("account", "2025-12")
        assert "cost 2.20 of it" in page("account", "2025-12")
        assert "Total: 4.40 EUR CPUs that stood idle cost 2.20" in page("statement", "2025-12")
        assert "40.0 CPU hours more than this bill charges" in page("account", "2025-11")
        assert page("statement", "2025-11", "art", 404) == page("statement", "2025-11", "no", 404)
        reply = service.request("/statement.csv?name=physics&month=2025-11", "ann")
        assert "statement-physics-2025-11-share-of-ann.csv" in reply.headers["Content-Disposition"]
        assert {row["complete"] for row in csv.DictReader(reply.text.splitlines())} == {"false"}
        assert 'href="./accounts?month=2025-11"' in service.request("/?month=2025-11", "ann").text
        cluster.rates_file.write_text("currency = EUR")
        assert "Cost0.40 EUR" in page("account", "2025-11")
        assert "rates have a fault" in page("account", "2025-12")
        said = service.cli("ann", "bill", "2025-12", status=2).stderr
        assert str(cluster.directory) not in said + page("account", "2025-12")
        assert "rates.toml" in text_of(service.request("/", "ada"))


def test_signing_in_leads_to_the_page_that_was_asked_for_and_a_preview_spares_the_link(service):
    refused = service.request("/account?name=physics&month=2025-11")
    wanted = refused.headers["Set-Cookie"].partition(";")[0]
    link = service.cli("ann", "link").stdout.strip().removeprefix(service.url)
    with closing(connect(service.url)) as connection:
        assert ask(connection, link, method="HEAD").getheader("Set-Cookie") is None
    target = service.request(link, Cookie=wanted).headers["Location"]
    assert target == "./account?name=physics&month=2025-11"
    link = service.cli("ann", "link").stdout.strip().removeprefix(service.url)
    assert service.request(link, Cookie="cputally_wanted=//example.org").headers["Location"] == "./"

"""The client against a stand-in server. tests/kernel/sources has the real one."""

import http.server
import json
import ssl
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from cputally.cli.main import main
from cputally.model.join import one_job
from cputally.output import hosts
from cputally.output.job import job_json
from tests.support.records import record


def run(host, cput, start, end=None, ncpus=4, number=1):
    state = "finished" if end else "running"
    times = {"start": start, "end": end, "walltime": (end or 1100) - start, "cput": cput}
    return record(
        7, key=f"{host}{number}", host=host, run=number, state=state, ncpus=ncpus, **times
    )


def add_up(runs):
    job = one_job(runs)
    return SimpleNamespace(**job_json(job) | {"hosts": hosts.table(job).rows})


def test_a_requeue_adds_to_the_total_but_not_to_the_imbalance():
    first = [run("a", 40, 10, 20), run("b", 0, 11, 19)]
    second = [run("b", 300, 1000, number=2), run("c", 300, 1000, ncpus=12)]
    job = add_up(second + first)
    assert (job.cput, job.walltime, job.ncpus, job.attempts) == (640, 110, 16, 2)
    assert (job.state, job.imbalance, job.busiest_host) == ("running", 2, "b")
    assert job.efficiency == 640 / (40 + 32 + 400 + 1200)
    assert [each["host"] for each in job.hosts] == list("abbc")


def test_an_idle_job_has_no_imbalance():
    job = add_up([run("a", 0, 1), run("b", 0, 1, ncpus=None)])
    assert (job.imbalance, job.ncpus, job.hosts[0]["share"]) == (None, None, None)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        target = urlsplit(self.path)
        self.server.seen.add((target.path, self.headers["Authorization"]))
        status, body = self.server.answer(parse_qs(target.query)["query"][0])
        self.send_response(status)
        self.send_header("Location", "/login")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


def vector(*series, **extra):
    result = [{"metric": labels, "value": [0, str(value)]} for labels, value in series]
    return 200, {"status": "success", "data": {"result": result}, **extra}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.socket = context.wrap_socket(made.socket, server_side=True)
        made.ca_file = tmp_path_factory.mktemp("ca") / "ca.pem"
        authority.cert_pem.write_to_path(made.ca_file)
        made.url = f"https://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


@pytest.fixture
def ask(server, capsys):
    def asked(answer, *flags, status=1, trusted=True):
        server.answer, server.seen = answer, set()
        flags += ("--ca-file", server.ca_file) * trusted
        assert (
            main(["job", "7", "--prometheus", f"{server.url}/mimir/", *map(str, flags)]) == status
        )
        return capsys.readouterr()[bool(status)]

    return asked


def test_the_token_goes_only_to_a_trusted_server(server, ask, tmp_path):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    assert "--ca-file" in ask(None, "--token-file", token, trusted=False)
    assert not server.seen
    assert "has no job 7 in the last 30 days" in ask(lambda _: vector(), "--token-file", token)
    assert server.seen == {("/mimir/api/v1/query", "Bearer s3cret")}
    assert "redirects to /login" in ask(lambda _: (302, ""), "--token-file", token)
    assert len(server.seen) == 1
    token.write_text("s3cret\nsecond line")
    refusal = ask(None, "--token-file", token, status=2)
    assert "the token alone" in refusal
    assert "s3cret" not in refusal


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, ""), "give a token with --token-file"),
        ((422, {"status": "error", "error": "too many samples"}), "says: too many samples"),
        ((404, "<html>"), "does not answer as Prometheus does (HTTP 404)"),
        ((200, {"status": "success", "data": {"result": [1]}}), "does not answer as Prometheus"),
    ],
)
def test_a_servers_refusal_is_passed_on(ask, answer, cause):
    assert cause in ask(lambda _: answer)


def test_namesakes_are_never_added_up(ask):
    labels = {"instance": "a", "jobid": "7", "run": "1", "scheduler": "slurm"}
    both = vector((labels | {"cluster": "east"}, 1), (labels | {"cluster": "west"}, 1))
    assert "choose with --cluster" in ask(lambda _: both, status=2)


@pytest.mark.parametrize(
    ("agent_age", "scraped_at", "state", "data", "problem"),
    [
        (1, 999, "running", "ok", None),
        (1, 800, "unknown", "stale", "its last sample is 00:03:20 old"),
        (600, 999, "unknown", "stale", "its last sample is 00:10:00 old"),
        (None, None, "unknown", "stale", "its agent is not being scraped"),
        (1, None, "finished", "incomplete", "its end was never scraped"),
    ],
)
def test_old_or_missing_data_is_called_so(ask, agent_age, scraped_at, state, data, problem):
    values = {"vector": 1000, "sample_age": agent_age, "timestamp": scraped_at, "end_time": None}

    def answer(query):
        value = next((value for word, value in values.items() if word in query), 1)
        labels = {"instance": "a", "jobid": "7", "run": "1", "scheduler": "slurm"}
        return vector() if value is None else vector((labels, value))

    job = json.loads(ask(answer, "--format", "json", status=0))
    (host,) = job["hosts"]
    assert (host["state"], host["data"], host["problem"]) == (state, data, problem)
    assert job["complete"] is (data == "ok")


def test_a_partial_answer_or_a_missing_run_makes_the_total_a_lower_bound(ask):
    series = {"instance": "a", "jobid": "7", "run": "3", "scheduler": "slurm"}, 1
    told = ask(lambda _: vector(series, warnings=["a store is down"]), status=0)
    assert "lower bound" in told
    assert told.count("The server warns: a store is down") == 1
    assert "a has had 3 runs with this id, and the server lacks 2" in told


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--prometheus ftp://127.0.0.1", "is not a URL"),
        ("--prometheus http://me:secret@127.0.0.1", "keep secrets out of the URL"),
        ("--prometheus http://127.0.0.1 --ca-file /dev/null", "needs a URL that begins with https"),
        ("--prometheus https://127.0.0.1 --ca-file /dev/null", "give a CA, as PEM"),
        ("--prometheus http://127.0.0.1 --run 1", "--run is for one host"),
        ("--token-file /dev/null", "--token-file needs --prometheus"),
    ],
)
def test_bad_usage_is_refused_before_anything_is_sent(server, capsys, flags, cause):
    flags = flags.replace("127.0.0.1", f"127.0.0.1:{server.server_port}")
    assert main(["job", "7", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_a_host_whose_cgroup_goes_between_steps_has_not_been_requeued():
    steps = [run("b", 400, 100, 200), run("b", 0, 300, 400, number=2)]
    job = add_up([run("a", 2000, 100), *steps])
    assert (job.state, job.attempts, job.walltime, job.ncpus) == ("running", 1, 1000, 8)
    assert job.imbalance == 1
    ended = add_up([run("a", 598, 100, 399), *steps])
    assert (ended.state, ended.attempts, ended.walltime) == ("finished", 1, 299)


def test_a_requeue_is_seen_although_the_first_attempt_ends_late_on_one_host():
    runs = [run("a", 1, 100, 203), run("b", 1, 100, 200), run("b", 1, 201, 400, number=2)]
    assert add_up(runs).attempts == 2
    runs[-1] = run("b", 1, 201, number=2)
    assert add_up(runs).attempts == 2


def test_a_short_lookback_is_named_as_a_time(ask):
    assert "no job 7 in the last 02:00:00;" in ask(lambda _: vector(), "--lookback", "2h")


def test_a_host_that_was_never_scraped_makes_the_total_a_lower_bound(ask):
    labels = {"instance": "a", "jobid": "7", "run": "1", "scheduler": "slurm"}

    def answer(query):
        return vector() if "end_time" in query else vector((labels, 3 if "_hosts" in query else 1))

    assert not json.loads(ask(answer, "--format", "json", status=0))["complete"]


def test_series_that_lost_a_label_are_refused(ask):
    assert "lack the label" in ask(lambda _: vector(({"instance": "a", "run": "1"}, 1)))


def test_a_replica_that_lags_makes_no_host_stale(ask):
    labels = {"instance": "a", "jobid": "7", "run": "1", "scheduler": "slurm"}

    def answer(query):
        if "sample_age" in query:
            return vector((labels | {"replica": "1"}, 1), (labels | {"replica": "2"}, 200))
        return vector() if "end_time" in query else vector((labels, 1))

    assert json.loads(ask(answer, "--format", "json", status=0))["complete"]

"""The server's bounds on connections, time and size."""

import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from tests.support.agent import Metrics
from tests.support.connections import (
    STILL_TO_SEND,
    answer_while_sending,
    ask,
    ask_once,
    connect,
    raw,
    was_closed,
)
from tests.support.tls import Site, basic, hashed
from tests.support.wait import PATIENCE, wait_for

WITH_A_BODY = f" HTTP/1.1\r\nContent-Length: {STILL_TO_SEND}\r\n\r\n"


@pytest.fixture
def held():
    """Keeps a connection open until the test ends."""
    with ExitStack() as stack:
        yield lambda connection: stack.enter_context(closing(connection))


def client_hello(context):
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="127.0.0.1").do_handshake()
    return outgoing.read()


def test_silent_clients_delay_no_other_at_any_stage_of_tls(serve, held, tmp_path):
    site = Site(tmp_path / "tls")
    # Longer than the test's patience, so an answer cannot have waited for their deadline.
    config = site.configure()
    agent = serve(config + 'request_timeout = "10m"')
    context = site.client()
    hello = client_hello(context)
    stalled = [held(raw(agent.url)) for _ in range(3)]
    stalled[1].sendall(hello[:20])
    stalled[2].sendall(hello)
    stalled.append(held(context.wrap_socket(raw(agent.url), server_hostname="127.0.0.1")))
    stalled[3].sendall(b"GET /metrics HTTP/1.1\r\nHost:")
    for _ in range(20):
        with raw(agent.url) as resetting:
            resetting.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert ask_once(agent.url, context, "/metrics").status == 200
    assert not was_closed(stalled[0])
    assert not was_closed(stalled[1])

    agent.reload(config + 'request_timeout = "100ms"')
    held(raw(agent.url))
    for client in stalled:
        while client.recv(1 << 16):  # it times out unless the agent hangs up
            pass


@pytest.mark.parametrize(
    "start", ["GET /metrics HTTP/1.1\r\nX: ", "POST /metrics" + WITH_A_BODY], ids=["head", "body"]
)
def test_a_client_cannot_renew_its_time_byte_by_byte(serve, held, start):
    agent = serve('[exporter]\nrequest_timeout = "500ms"')
    silent, dripping = held(raw(agent.url)), held(raw(agent.url))
    dripping.sendall(start.encode())

    def cut_off():
        try:
            dripping.sendall(b"x")
        except ConnectionError:
            return True

    assert wait_for(cut_off)
    assert wait_for(lambda: was_closed(silent))


def test_at_the_limit_the_longest_idle_connection_makes_room(serve, held):
    agent = serve('[exporter]\nmax_connections = 4\nrequest_timeout = "10m"')
    idle = [held(raw(agent.url)) for _ in range(20)]
    assert ask(held(connect(agent.url)), "/metrics").status == 200
    wait_for(lambda: all(map(was_closed, idle[:17])))
    assert not any(map(was_closed, idle[17:]))


def test_requests_are_read_only_and_bounded_in_size(serve, held):
    agent = serve()
    kept = held(connect(agent.url))
    for _ in range(5):  # the bound is on each request, not on the connection
        assert ask(kept, headers={"X-Padding": "x" * 8000}).status == 200
    assert ask(kept, method="HEAD").text == ""
    assert ask(kept, method="DELETE").status == 405
    assert ask_once(agent.url, path="/" + "x" * 17_000).status == 414
    assert ask_once(agent.url, headers={f"X-{n}": "x" * 1000 for n in range(17)}).status == 431
    assert ask_once(agent.url).status == 200


@pytest.mark.parametrize(
    ("start", "status"),
    [
        pytest.param("POST /metrics" + WITH_A_BODY, 405, id="post"),
        pytest.param("GET /nothing" + WITH_A_BODY, 404, id="get with a body"),
        pytest.param("GET /" + "x" * 17_000, 414, id="long path"),
        pytest.param("GET / HTTP/1.1\r\nX: " + "x" * 17_000, 431, id="long header"),
    ],
)
def test_a_client_that_is_still_sending_gets_its_refusal(serve, start, status):
    agent = serve('[exporter]\nrequest_timeout = "10m"')
    assert answer_while_sending(agent.url, start).status == status


def test_a_client_that_is_still_sending_is_told_to_use_https(serve, tmp_path):
    agent = serve(Site(tmp_path / "tls").configure() + 'request_timeout = "10m"')
    assert "https://" in answer_while_sending(agent.url, "POST /metrics" + WITH_A_BODY).text


@pytest.mark.alone
@pytest.mark.parametrize("secured", [False, True], ids=["plain", "tls"])
def test_50_scrapers_beside_200_idle_connections(serve, sandbox, held, tmp_path, secured):
    jobids = {f"{number}.server" for number in range(16)}
    for jobid in jobids:
        sandbox.pbs_job(jobid).sleep()
    site = Site(tmp_path / "tls")
    config = site.configure({"prometheus": hashed(cost=10)}) if secured else "[exporter]\n"
    agent = serve(config + 'request_timeout = "10m"')
    context = site.client() if secured else None

    def scrape():
        return ask_once(agent.url, context, "/metrics", basic()).text

    def scrape_for_ten_sweeps(_):
        together.wait()
        texts = [scrape()]
        while samples(texts[-1]) < samples(texts[0]) + 10 * len(jobids):
            texts.append(scrape())
        return texts

    def samples(text):
        return float(text.partition("\ncputally_samples_total ")[2].partition("\n")[0])

    idle = [held(raw(agent.url)) for _ in range(200)]
    together = threading.Barrier(50, timeout=PATIENCE)
    with ThreadPoolExecutor(50) as pool:
        texts = [text for own in pool.map(scrape_for_ten_sweeps, range(50)) for text in own]

    for text in set(texts):  # scrapers that asked together were given the same one
        metrics = Metrics(text)
        assert {s.labels["jobid"] for s in metrics.select("job_cpu_seconds_total")} == jobids
        assert metrics.value("sample_overruns_total") == 0
        assert metrics.value("sample_errors_total") == 0
    assert not any(map(was_closed, idle))

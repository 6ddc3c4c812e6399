import threading
from contextlib import ExitStack
from http import HTTPStatus

from cputally.config.fields import Address
from cputally.daemon.exporter.routes import is_costly
from cputally.http.access_control import AccessControl
from cputally.http.messages import TEXT, Response
from cputally.http.server import COSTLY_ANSWERS_AT_ONCE, Server, listen_on
from cputally.http.webconfig import WebConfig
from tests.support.connections import ask_once, raw
from tests.support.wait import wait_for


def test_a_flood_of_costly_requests_on_the_port_keeps_out_no_scrape():
    building, finish = [], threading.Event()

    def answer(request):
        if is_costly(request):
            building.append(request)
            finish.wait()
        return Response(HTTPStatus.OK, TEXT, b"")

    server = Server(answer, is_costly, AccessControl(WebConfig()), max_connections=8, timeout=600)
    listener = listen_on(Address("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server.serve(listener)
    with ExitStack() as stack:
        stack.callback(server.stop_serving, listener)
        stack.callback(finish.set)
        for _ in range(50):
            stack.enter_context(raw(url)).sendall(b"GET /api/v1/records HTTP/1.1\r\n\r\n")
        wait_for(lambda: len(building) >= COSTLY_ANSWERS_AT_ONCE)
        assert ask_once(url, path="/metrics").status == 200
        assert len(building) == COSTLY_ANSWERS_AT_ONCE

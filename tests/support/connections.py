"""Connections to an agent that a test holds open."""

import http.client
import socket
from contextlib import closing
from urllib.parse import urlsplit

from tests.support.wait import PATIENCE

# More than the kernel buffers, so that a server that hangs up early is caught every time.
STILL_TO_SEND = 32 << 20


def address_of(url):
    parts = urlsplit(url)
    return parts.hostname, parts.port


def connect(url, context=None, **options):
    if context:
        options["context"] = context
    kind = http.client.HTTPSConnection if context else http.client.HTTPConnection
    return kind(*address_of(url), timeout=PATIENCE, **options)


def ask(connection, path="/-/healthy", headers=None, method="GET"):
    """The response, with its body in `text`."""
    connection.request(method, path, headers=headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    return response


def ask_once(url, context=None, path="/-/healthy", headers=None, **options):
    with closing(connect(url, context, **options)) as connection:
        return ask(connection, path, headers)


def raw(url):
    return socket.create_connection(address_of(url), timeout=PATIENCE)


def answer_while_sending(url, start):
    """Return the answer to a request's `start`, once the server has taken the rest as well."""
    with raw(url) as client:
        client.sendall(start.encode())
        response = http.client.HTTPResponse(client)
        response.begin()
        response.text = response.read().decode()
        client.sendall(bytes(STILL_TO_SEND))
        assert client.recv(1) == b""
    return response


def was_closed(client):
    """By the agent. It does not wait."""
    client.setblocking(False)
    try:
        return client.recv(1, socket.MSG_PEEK) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
    finally:
        client.settimeout(PATIENCE)

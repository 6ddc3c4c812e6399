"""Connections to an agent that a test holds open."""

import http.client
import socket
from contextlib import closing
from urllib.parse import urlsplit

from tests.support.wait import PATIENCE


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

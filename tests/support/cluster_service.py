"""The cluster service in front of a made-up cluster, and ways to ask it."""

import asyncio
import json
import re
import signal
import subprocess
import threading
import urllib.error
import urllib.request
from typing import NamedTuple

from cputally.cluster.web.application import application
from cputally.cluster.web.identity import Gate
from cputally.cluster.web.listener import Listener
from cputally.cluster.web.state import ServerState
from cputally.config.load import load
from tests.support.agent import CPUTALLY, Metrics, cputally
from tests.support.wait import PATIENCE, wait_for


class Reply(NamedTuple):
    status: int
    headers: object
    text: str

    def json(self):
        return json.loads(self.text)


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments):
        return None


_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}), _NoRedirect)


def token_of(user):
    return f"a-token-that-only-{user}-knows"


def with_tokens(directory, *users):
    """The config line for them. Each user's own token is in the file USER.token."""
    for user in users:
        (directory / f"{user}.token").write_text(token_of(user) + "\n")
    (path := directory / "tokens").write_text("".join(f"{u} {token_of(u)}\n" for u in users))
    path.chmod(0o600)
    return f'tokens_file = "{path}"\n'


class _Asked:
    def request(self, path, user=None, body=None, **headers):
        """`user` gives that user's token. A dict is posted as JSON."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if user:
            headers["Authorization"] = f"Bearer {token_of(user)}"
        if isinstance(body, dict):
            body, headers = (
                json.dumps(body).encode(),
                {"Content-Type": "application/json"} | headers,
            )
        try:
            reply = _OPENER.open(urllib.request.Request(self.url + path, body, headers), None, 60)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return Reply(reply.status, reply.headers, reply.read().decode(errors="replace"))

    def metrics(self):
        return Metrics(self.request("/metrics").text)

    def cli(self, user, *arguments, **options):
        token = "--server-token-file", self.cluster.directory / f"{user}.token"
        return cputally(*arguments, "--server", self.url, *token, **options)


class ServerThread(_Asked):
    """The server alone, in this process, which is much quicker to start."""

    def __init__(self, cluster):
        self.cluster = cluster

    def __enter__(self):
        flags = {("cluster", "listen"): ("127.0.0.1:0", "--listen")}
        config = load(self.cluster.config_file, flags).config
        gate, self._listener = Gate.of(config.cluster), Listener(config.cluster)
        self.state = ServerState(self.cluster.open(), config, gate, lambda _: ("text/plain", b""))
        self.url, started = self._listener.url, threading.Event()

        async def serve():
            serving = self._listener.start(application(self.state))
            started.set()
            await serving

        self._thread = threading.Thread(target=asyncio.run, args=(serve(),))
        self._thread.start()
        assert started.wait(PATIENCE)
        return self

    def __exit__(self, *exception):
        self._listener.stop()
        self._thread.join()
        self.state.database.close()


class ServiceProcess(_Asked):
    """`cputally collect`, as a user runs it."""

    def __init__(self, cluster, *flags, name="service"):
        self.cluster, self.flags = cluster, flags
        self.process = self.url = None
        self._log_file = cluster.directory / f"{name}.log"
        self._log_file.touch()

    def launch(self):
        config = "--config", self.cluster.config_file, "--listen", "127.0.0.1:0"
        with self._log_file.open("ab") as log:
            command = [*CPUTALLY, "collect", *config, *self.flags]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def start(self):
        known = len(self.log)
        self.launch()

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+)/metrics", self.log[known:])

        self.url = wait_for(listening)[1]
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self, more):
        """Returns what the service logged about it."""
        known = len(self.log)
        self.cluster.configure(more)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: re.search("reloaded the config|reload refused", self.log[known:]))
        return self.log[known:]

    __enter__ = start

    def __exit__(self, *exception):
        try:
            if self.process.poll() is None:
                self.process.terminate()
                assert self.process.wait(PATIENCE) == 0, self.log
        finally:
            self.kill()
            print(self.log[-4000:])
        assert "Traceback" not in self.log

    @property
    def log(self):
        return self._log_file.read_text()

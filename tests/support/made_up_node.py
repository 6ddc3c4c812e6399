"""An agent's API over a real ledger, with a clock, a life and replies that the test sets."""

import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cputally.daemon.recorder.store import Batch, Store
from cputally.model.records import RecordQuery
from cputally.model.run import RUN_LIST
from cputally.sources.ledger import LedgerReader
from cputally.sources.ledger_schema import FILE_NAME
from tests.support.cluster import points_of
from tests.support.records import batch_of


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        status, body = self.server.node.answer(url.path, dict(parse_qsl(url.query)))
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, *arguments):
        """Collectors get killed, and hang up on long replies."""


class MadeUpNode:
    def __init__(self, directory, host):
        self.host, self.state_dir = host, directory / host
        self.state_dir.mkdir()
        self.clock_ahead = 0
        self.status = {"boot_id": f"boot-{host}", "started": time.time() - 100, "unattributed": 0}
        self.live = []
        self.replies = {}  # by path: a function that gives a status and a body
        self.change_ledger(lambda store: None)
        self._server = None
        self.start()

    def start(self, port=0):
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.node, self.port = self, self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def change_ledger(self, change):
        store = Store(self.state_dir / FILE_NAME, check=False)
        try:
            change(store)
        finally:
            store.close()

    def add(self, *jobs, shares=(1, 1)):
        """A job that is not final is live, until its final record is added."""
        batch = batch_of(jobs)
        batch.profiles = [(job.key, points_of(job, shares)) for job in jobs]
        self.change_ledger(lambda store: store.write(batch))
        live = {job.key: job for job in (*self.live, *jobs)}
        self.live = [job for job in live.values() if not job.final]

    def amend(self, ending):
        self.change_ledger(lambda store: store.write(Batch(endings=[ending])))

    def prune(self, records):
        self.change_ledger(lambda store: store.drop_oldest_records(records))

    def wipe(self):
        shutil.rmtree(self.state_dir)
        self.state_dir.mkdir()
        self.change_ledger(lambda store: None)
        self.live = []

    def image(self):
        return {path.name: path.read_bytes() for path in self.state_dir.iterdir()}

    def restore(self, image):
        shutil.rmtree(self.state_dir)
        self.state_dir.mkdir()
        for name, content in image.items():
            (self.state_dir / name).write_bytes(content)

    def answer(self, path, query):
        if path in self.replies:
            return self.replies[path]()
        if path == "/api/v1/status":
            fixed = {"version": "0", "ready": True, "ledger_up": True, "host": self.host}
            fixed |= {"untracked": 0, "dropped_records": 0, "now": time.time() + self.clock_ahead}
            return 200, json.dumps(fixed | self.status)
        if path == "/api/v1/jobs":
            return 200, RUN_LIST.dump_json(self.live)
        with LedgerReader(self.state_dir) as ledger:
            if path == "/api/v1/runs":
                return 200, RUN_LIST.dump_json(ledger.runs_of(query["jobid"]))
            if path == "/api/v1/records":
                return 200, ledger.page(RecordQuery(**query)).model_dump_json()
            trace = ledger.trace(query.get("key", ""))
            return (200, trace.model_dump_json()) if trace else (404, "{}")

"""A cluster's database with made-up jobs, and the real service in front of it."""

import json
import re
import signal
import subprocess
import urllib.error
import urllib.request
from datetime import datetime
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cputally.cluster import service
from cputally.cluster.accounting.run import measured_run
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import Arrival, ingest
from cputally.config.load import load
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.model.profile import POINT, Trace
from cputally.util.units import format_hms
from tests.support.agent import CPUTALLY, Metrics, cputally
from tests.support.records import record
from tests.support.wait import PATIENCE, wait_for

ZONE = "Europe/Oslo"
HOUR = 3600
GIB = 1 << 30
RATES = 'currency = "EUR"\n[[rates]]\ncpu_hour = 0.10\n'


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)).timestamp()


def run(jobid, start="2025-11-10T12:00", hours=1.0, ncpus=4, load=0.5, **fields):
    """A finished run that root registered. `load` is the share of its CPUs that it used."""
    start, walltime = at(start) if isinstance(start, str) else start, hours * HOUR
    known = {
        "key": f"{fields.get('host', 'n1')}-{jobid}-{start}",
        "user": "ann",
        "account": "physics",
        "queue": "main",
        **{f"{name}_source": "registered" for name in ("account", "queue", "ncpus")},
        "ncpus": ncpus,
        "threads": ncpus,
        "start": start,
        "end": start + walltime,
        "walltime": walltime,
        "cput": round(walltime * ncpus * load, 6),
        "average_cpus": ncpus * load,
        "efficiency": load,
        "reported_outcome": "completed",
    }
    return record(jobid, **known | fields)


def running(jobid, *arguments, **fields):
    unknown = {"end": None, "exact": None, "reported_outcome": None}
    return run(jobid, *arguments, state="running", final=False, **unknown | fields)


def points_of(job, shares=(1, 1)):
    """Its time in equal parts, among which its cput is divided by these shares."""
    return b"".join(
        POINT.pack(
            round(job.walltime * 1e9 * part / len(shares)),
            round(job.cput * 1e6 * sum(shares[:part]) / sum(shares)),
            job.memory_peak_bytes or -1,
            job.memory_peak_bytes or -1,
        )
        for part in range(len(shares) + 1)
    )


def arrival(job, shares=None, cluster=""):
    trace = shares and Trace(started=0, tick=0.004, points=points_of(job, shares))
    return Arrival(measured_run(job, job.compact(), cluster, None), job.compact(), trace)


def sacct(*jobs, **changed):
    """What Slurm would say of these runs."""
    names = IMPORT_FIELDS.split(",")
    lines = [names]
    for job in jobs:
        row = {
            "JobID": job.array_id or job.jobid,
            "JobIDRaw": job.jobid,
            "User": job.user,
            "Account": job.account,
            "Partition": job.queue,
            "State": "COMPLETED",
            "ExitCode": "0:0",
            "Submit": round(job.start - 60),
            "Start": round(job.start),
            "End": round(job.end),
            "Elapsed": format_hms(job.walltime),
            "Timelimit": "2-00:00:00",
            "TotalCPU": format_hms(job.cput),
            "AllocTRES": f"cpu={job.ncpus},mem=8G,node=1",
            "NodeList": job.host,
            "JobName": job.name or "sim",
        } | changed
        lines.append([str(row.get(name) or "") for name in names])
    return "".join("|".join(line) + "\n" for line in lines)


class Cluster:
    """Commands run in this process, straight on the database."""

    def __init__(self, url, directory):
        self.url, self.directory = url, directory
        self.config_file = directory / "cluster.toml"
        self.rates_file = directory / "rates.toml"
        self.rates_file.write_text(RATES)
        self.configure()

    def configure(self, more="", keep_profiles=0):
        self.config_file.write_text(
            f'[cluster]\ndatabase = "{self.url}"\ntime_zone = "{ZONE}"\n'
            f'rates = "{self.rates_file}"\nkeep_profiles = "{keep_profiles}"\n{more}\n'
        )

    def open(self):
        return db.Database(self.url, ZONE, create=True)

    def store(self, *jobs, shares=None, cluster=""):
        with self.open() as database, database.writing() as connection:
            arrivals = [arrival(job, shares, cluster) for job in jobs]
            return ingest(connection, database.calendar, arrivals)

    def tell(self, text, *flags, **options):
        (path := self.directory / "saved").write_text(text)
        return self.cli("import", path, *flags, **options)

    def collect(self, *nodes):
        urls = [getattr(node, "url", node) for node in nodes]
        service.run(self.url, partial(load, self.config_file), urls, "", once=True)

    def cli(self, *arguments, **options):
        return cputally(*arguments, "--config", self.config_file, **options)

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--database", self.url, "--format", "json").stdout)

    def total(self, *flags):
        return self.json("usage", *flags)["total"]

    def gaps(self, *flags):
        return [(gap["host"], gap["reason"]) for gap in self.json("usage", *flags)["gaps"]]

    def jobids(self):
        return sorted(job["jobid"] for job in self.json("jobs", "--finished"))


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


class ServiceProcess:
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
            return Reply(reply.status, reply.headers, reply.read().decode())

    def metrics(self):
        return Metrics(self.request("/metrics").text)

    def cli(self, user, *arguments, **options):
        token = "--server-token-file", self.cluster.directory / f"{user}.token"
        return cputally(*arguments, "--server", self.url, *token, **options)

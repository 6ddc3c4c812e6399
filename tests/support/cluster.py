"""A cluster's database with made-up jobs, and the real service in front of it."""

import json
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import accumulate
from zoneinfo import ZoneInfo

from cputally.cluster import service
from cputally.cluster.accounting.record import Record
from cputally.cluster.store import database as db
from cputally.cluster.store.ingest import ingest
from cputally.config.load import load
from cputally.formats.saved.sacct import IMPORT_FIELDS
from cputally.model.profile import POINT, Trace
from cputally.util.units import format_hms
from tests.support.agent import cputally
from tests.support.records import record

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
    whole = sum(shares)
    return b"".join(
        POINT.pack(
            round(job.walltime * 1e9 * part / len(shares)),
            round(job.cput * 1e6 * so_far / whole),
            job.memory_peak_bytes or -1,
            job.memory_peak_bytes or -1,
        )
        for part, so_far in enumerate(accumulate(shares, initial=0))
    )


def arrival(job, shares=None, cluster=""):
    trace = shares and Trace(started=0, tick=0.004, points=points_of(job, shares))
    return replace(Record.of_run(job, cluster, None), trace=trace)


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

    def __init__(self, url, directory, zone=ZONE):
        self.url, self.directory, self.zone = url, directory, zone
        self.config_file = directory / "cluster.toml"
        self.rates_file = directory / "rates.toml"
        self.rates_file.write_text(RATES)
        self.configure()

    def configure(self, more="", keep_profiles=0):
        self.config_file.write_text(
            f'[cluster]\ndatabase = "{self.url}"\ntime_zone = "{self.zone}"\n'
            f'rates = "{self.rates_file}"\nkeep_profiles = "{keep_profiles}"\n{more}\n'
        )

    def open(self):
        return db.Database.open(self.url, self.zone, create=True)

    def store(self, *jobs, shares=None, cluster=""):
        with self.open() as database, database.writing() as connection:
            arrivals = [arrival(job, shares, cluster) for job in jobs]
            return ingest(connection, arrivals)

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

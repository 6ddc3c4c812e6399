"""Made-up records, for what needs no kernel."""

from cputally.daemon.recorder.store import Batch, Entry, Store
from cputally.model.run import Run
from cputally.sources.ledger_schema import FILE_NAME


def record(jobid, **fields):
    known = {
        "key": f"key-{jobid}",
        "jobid": str(jobid),
        "run": 1,
        "scheduler": "slurm",
        "host": "n1",
    }
    return Run(**known | {"state": "finished", "final": True, "exact": True, "end": 0} | fields)


def batch_of(jobs, points=b""):
    entries = {job.key: Entry.of(job, 0.0, 0.004, None if job.final else b"{}") for job in jobs}
    return Batch(entries, profiles=[(key, points) for key in entries if points])


def write_ledger(state_dir, jobs):
    store = Store(state_dir / FILE_NAME)
    store.write(batch_of(jobs))
    store.close()

"""The real program, as a user runs it."""

import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from cputally.cli.main import main
from tests.support.wait import PATIENCE, wait_for

CPUTALLY = [sys.executable, "-m", "cputally"]
REPORTS = {"jobs", "job", "profile", "policy", "node", "config", "doctor", "explain"}
REPORTS |= {"register", "finish", "unthrottle", "import", "usage", "bill", "reconcile", "link"}
REPORTS |= {"grant", "balance", "capacity", "digest", "credit"}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _call_main(arguments):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with contextlib.redirect_stdout(streams[0]), contextlib.redirect_stderr(streams[1]):
        try:
            status = main(arguments)
        except SystemExit as exit:
            status = exit.code
    outputs = (stream.buffer.getvalue().decode() for stream in streams)
    return subprocess.CompletedProcess(arguments, status, *outputs)


def cputally(*arguments, status=0, **options):
    """A report that needs no process of its own gets none: starting Python is most of a test."""
    arguments = list(map(str, arguments))
    if not options and arguments and arguments[0] in REPORTS:
        done = _call_main(arguments)
    else:
        done = subprocess.run(
            [*CPUTALLY, *arguments], capture_output=True, text=True, timeout=PATIENCE * 2, **options
        )
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done.stderr
    return done


def fetch(url, headers=None):
    return _DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=PATIENCE)


class Metrics:
    """One scrape, which must parse and have no series twice."""

    def __init__(self, text):
        self.samples = [
            s for family in text_string_to_metric_families(text) for s in family.samples
        ]
        series = {(s.name, tuple(sorted(s.labels.items()))) for s in self.samples}
        assert len(series) == len(self.samples), "a series is doubled"

    def select(self, name, **labels):
        wanted = f"cputally_{name}", name
        return [s for s in self.samples if s.name in wanted and labels.items() <= s.labels.items()]

    def value(self, name, **labels):
        """Of the one such series, or None."""
        found = self.select(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


class AgentProcess:
    def __init__(self, directory, root, config="", prefix=(), program=CPUTALLY, **popen):
        directory.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.state_dir = directory / "state"
        self.run_dir = directory / "run"
        self.config_file = directory / "config.toml"
        self.process = None
        self.url = None
        self._log_file = directory / "log"
        self._log_file.touch()
        self.prefix = list(prefix)
        self._program = program
        self._popen = popen
        self.configure(config)

    def configure(self, config):
        root = f'cgroup_root = "{self.root}"\n' if self.root else ""
        self.config_file.write_text(
            f'{root}state_dir = "{self.state_dir}"\nrun_dir = "{self.run_dir}"\n{config}\n'
        )

    def launch(self, listen="127.0.0.1:0"):
        address = ["--listen", listen] if listen else []
        with self._log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.prefix, *self._program, "serve", "--config", self.config_file, *address],
                stderr=log,
                **self._popen,
            )

    def start(self, listen="127.0.0.1:0"):
        known = len(self.log)
        self.launch(listen)
        return self.wait_until_listening(known)

    def wait_until_listening(self, known=0):
        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+)/metrics", self.log[known:])

        self.url = wait_for(listening)[1]
        return self

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log

    def pause(self):
        """Returns once every thread stands still."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            try:
                self.stop()
            finally:
                self.kill()

    def reload(self, config):
        """Returns what the agent logged about it."""
        known = len(self.log)
        self.configure(config)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: re.search("reloaded the config|reload refused", self.log[known:]))
        return self.log[known:]

    @property
    def log(self):
        return self._log_file.read_text()

    def watches(self):
        found = 0
        for info in Path(f"/proc/{self.process.pid}/fdinfo").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found += info.read_text().count("inotify wd:")
        return found

    def get(self, path):
        with fetch(self.url + path) as response:
            return response.read().decode()

    def metrics(self):
        return Metrics(self.get("/metrics"))

    def jobs(self):
        return json.loads(self.get("/api/v1/jobs"))

    def job(self, jobid, when=lambda job: True, **fields):
        """Waits for a run of this job that has these fields, and returns it."""
        seen = []

        def found():
            seen[:] = [job for job in self.jobs() if job["jobid"] == str(jobid)]
            return next((j for j in seen if fields.items() <= j.items() and when(j)), None)

        try:
            return wait_for(found)
        except AssertionError:
            raise AssertionError(f"no job {jobid} with {fields}; saw {seen}") from None

    def records(self):
        found, cursor, more = [], "", True
        while more:
            page = json.loads(self.get(f"/api/v1/records?after={cursor}"))
            found += page["records"]
            cursor, more = page["next"], page["more"]
        return found

    def record(self, jobid, run=1):
        """Waits for the final record to be committed."""
        wanted = {"jobid": str(jobid), "run": run}.items()
        return wait_for(lambda: next((r for r in self.records() if wanted <= r.items()), None))

    def cli(self, *arguments, **options):
        return cputally(*arguments, "--config", self.config_file, **options)

    def register(self, jobid, *flags):
        return self.cli("register", jobid, *flags)

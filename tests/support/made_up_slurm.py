"""Slurm's commands as far as the service asks them, over rows that the test sets."""

import json
import os
import sys

from tests.support.cluster import sacct

SACCT = """
import calendar, json, os, sys, time
here = os.path.dirname(sys.argv[0])
state, words = json.load(open(f"{here}/state.json")), sys.argv[1:]
since, until = (
    calendar.timegm(time.strptime(words[words.index(flag) + 1], "%Y-%m-%dT%H:%M:%S"))
    for flag in ("-S", "-E")
)
print(since, until, file=open(f"{here}/asked", "a"))
if state["is_down"]:
    sys.exit("sacct: error: Problem talking to the database: Connection refused")
if until - since > state["widest"]:
    sys.exit("sacct: error: Too wide of a date range in query")
names = words[words.index("-o") + 1].split(",")
if state.get("lacks") in names:
    sys.exit(f'sacct: error: Invalid field requested: "{state["lacks"]}"')
delimiter = next(word for word in words if word.startswith("--delimiter=")).partition("=")[2]
print(delimiter.join(names))
for row in state["rows"]:
    if int(row["Submit"]) < until and not (row["End"].isdigit() and int(row["End"]) < since):
        print(delimiter.join(row.get(name, "") for name in names))
"""


class MadeUpSlurm:
    def __init__(self, directory, monkeypatch):
        self.directory = directory / "slurm"
        self.directory.mkdir()
        self.rows, self.state = {}, {"is_down": False, "widest": 10**9}
        self._script("sacct", f"#!{sys.executable} -IS\n{SACCT}")
        self._script("scontrol", "#!/bin/sh\necho 'ClusterName = alpha'")
        self._script("sacctmgr", f'#!/bin/sh\ncat "{self.directory}/$3" 2>/dev/null; true')
        self.name_hosts()
        self.change()
        monkeypatch.setenv("PATH", f"{self.directory}:{os.environ['PATH']}")

    def _script(self, name, text):
        (self.directory / name).write_text(text + "\n")
        (self.directory / name).chmod(0o755)

    def name_hosts(self, *hosts):
        sizes = f'case "$*" in *%c*) exec cat {self.directory}/sizes; esac'
        (self.directory / "sizes").touch()
        self._script("sinfo", f"#!/bin/sh\n{sizes}\necho {' '.join(hosts)}")

    def lists(self, what, *rows):
        """Set what sacctmgr shows as `event` or `association`, or sinfo as `sizes`."""
        lines = ("|".join(map(str, row)) for row in rows)
        (self.directory / what).write_text("".join(f"{line}\n" for line in lines))

    def add(self, *runs, **changed):
        for run in runs:
            header, row = (line.split("|") for line in sacct(run).splitlines())
            self.rows[run.key] = (
                dict(zip(header, row, strict=True)) | {"Cluster": "alpha"} | changed
            )
        self.change()

    def change(self, **state):
        self.state |= state
        (new := self.directory / "new").write_text(
            json.dumps(self.state | {"rows": [*self.rows.values()]})
        )
        new.rename(self.directory / "state.json")

    def windows(self):
        lines = (self.directory / "asked").read_text().splitlines()
        return [tuple(map(int, line.split())) for line in lines]

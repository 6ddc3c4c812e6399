"""A PostgreSQL server of the caller's own. It listens on a private socket, and on no port."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.cgroups import NOBODY


def find_programs():
    """The folder that has initdb, or None. Debian keeps it off the PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else None


class Postgres:
    def __init__(self, **settings):
        self.programs = find_programs()
        self.directory = Path(tempfile.mkdtemp(prefix="cputally-postgres-"))
        self._numbers = itertools.count()
        self._user = {}
        if os.geteuid() == 0:  # which PostgreSQL refuses
            os.chown(self.directory, NOBODY, NOBODY)
            self._user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        self._run("initdb", "-U", "cputally", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")
        settings = {"listen_addresses": "", "unix_socket_directories": self.directory} | settings
        with (self.directory / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def _run(self, program, *arguments, check=True):
        command = self.programs / program, "-D", self.directory / "data", *arguments
        done = subprocess.run(command, capture_output=True, text=True, cwd="/", **self._user)
        assert not (check and done.returncode), done.stdout + done.stderr

    def start(self):
        self._run("pg_ctl", "start", "-w", "-t", "600", "-l", self.directory / "log")

    def crash(self):
        """With no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "-m", "immediate", check=False)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self.directory)

    def url(self, name):
        return f"postgresql://cputally@/{name}?host={self.directory}"

    def _create(self, kind):
        name = f"cluster{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE {kind} {name}")
        return name

    def new_database(self):
        return self.url(self._create("DATABASE"))

    def new_schema(self):
        """It serves as a database, and has a tenth of the files to make and remove."""
        return f"{self.url('postgres')}&options=-csearch_path%3D{self._create('SCHEMA')}"

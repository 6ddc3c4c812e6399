"""Runs `cputally doctor`, and picks out its findings."""

import contextlib
import io
import json
import subprocess
import sys

from cputally.cli.main import main
from tests.support.cgroups import NOBODY
from tests.support.wait import PATIENCE

# The interpreter may lie in root's home, so what it needs is imported before root is given up.
_AS_NOBODY = f"""
import os, sys, encodings.utf_8_sig, encodings.idna, yaml
from cputally.cli.main import build_parser, main
build_parser(sys.argv[1:2])
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
sys.exit(main())
"""


def in_process(*arguments):
    """The command's exit status and output, without the cost of a new interpreter."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        status = main(list(map(str, arguments)))
    output.seek(0)
    return status, output.read()


def as_nobody(*arguments):
    command = [sys.executable, "-c", _AS_NOBODY, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout


class Report:
    def __init__(self, agent, *flags, run=in_process):
        arguments = "--config", agent.config_file, "--state-dir", agent.state_dir, *flags
        self.status, output = run("doctor", "--format", "json", *arguments)
        self.findings = json.loads(output)
        for finding in self.findings:
            assert finding["status"] == "ok" or finding["advice"], finding
        assert bool(self.status) == any(f["status"] == "fault" for f in self.findings)

    def all(self, check, status):
        return [f for f in self.findings if (f["check"], f["status"]) == (check, status)]

    def one(self, check, status, text=""):
        found = [finding for finding in self.all(check, status) if text in finding["message"]]
        assert len(found) == 1, [f for f in self.findings if f["check"] == check]
        return found[0]

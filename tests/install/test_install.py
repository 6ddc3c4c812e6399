"""The project installs and runs outside the checkout. Run by `make test-install`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cputally import __version__
from tests.install.checkout import CHECKOUT, copy_checkout


def run(*command, cwd="/"):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    return copy_checkout(tmp_path / "source")


def pip(venv, *arguments):
    """This venv's pip does the work, since a new one would take seconds to set up."""
    if not venv.exists():
        run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", *arguments)


def check_that_it_runs(venv, sandbox):
    """`run` uses both native modules."""
    cputally = venv / "bin/cputally"
    assert run(cputally, "--version") == f"cputally {__version__}\n"
    where = "import cputally.cli.serve, cputally._linux as native; print(native.__file__)"
    assert Path(run(venv / "bin/python", "-c", where).strip()).is_relative_to(venv)
    report = venv / "report.json"
    run(cputally, "run", "--cgroup-root", sandbox.root.path, "--report", report, "--", "true")
    assert json.loads(report.read_text())["cput"] > 0


def test_from_an_sdist_and_from_its_wheel(source, tmp_path, sandbox):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, source)
    shutil.rmtree(source)
    # This is how pip installs an sdist, but it keeps the wheel: so one compilation serves both.
    (sdist,) = tmp_path.glob("cputally-*.tar.gz")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, sdist)
    (wheel,) = tmp_path.glob("cputally-*.whl")
    pip(tmp_path / "venv", "install", "--no-compile", wheel)
    check_that_it_runs(tmp_path / "venv", sandbox)


def test_the_rpm_builds_lints_and_holds_what_it_should(tmp_path):
    run("make", "rpm", f"DIST={tmp_path}", cwd=CHECKOUT)
    (rpm,) = tmp_path.glob(f"cputally-{__version__}-*.{os.uname().machine}.rpm")
    assert list(tmp_path.glob("*.src.rpm"))
    files = run("rpm", "-qp", "--list", rpm).splitlines()
    assert {
        "/usr/bin/cputally",
        "/usr/lib/systemd/system/cputally.service",
        "/usr/share/bash-completion/completions/cputally",
        "/usr/share/doc/cputally/docs/deployment.md",
        *(f"/usr/share/cputally/{name}" for name in ("grafana", "pbs", "prometheus", "slurm")),
    } <= set(files)
    flags = run("rpm", "-qp", "--queryformat", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]", rpm)
    assert "/etc/cputally/config.toml cn" in flags.splitlines()  # config, noreplace
    assert ".so" not in run("rpm", "-qp", "--provides", rpm)

    others = {}
    for name in "plot", "cluster", "login":
        (package,) = tmp_path.glob(f"cputally-{name}-*.rpm")
        others[name] = run("rpm", "-qp", "--list", package).splitlines()
        assert ".so" not in run("rpm", "-qp", "--provides", package)
    every_file = [*files, *(file for listed in others.values() for file in listed)]
    assert len(every_file) == len(set(every_file))
    pages = CHECKOUT / "agent/cputally/cluster/web/pages"
    shipped = {file.partition("/cluster/web/pages/")[2] for file in files}
    for folder in "static", "templates":
        assert {f"{folder}/{file.name}" for file in (pages / folder).iterdir()} <= shipped
    assert "/usr/share/cputally/prometheus/collect.rules.yml" in files
    assert "/usr/lib/systemd/system/cputally-collect.service" in others["cluster"]
    assert "/usr/lib/cputally/extras/cluster/sqlalchemy" in others["cluster"]
    assert not any("/matplotlib/" in file or "/numpy/" in file for file in others["cluster"])
    assert others["login"] == ["/usr/lib/systemd/system-preset/10-cputally-login.preset"]


def test_from_a_git_url(source, tmp_path, sandbox):
    run("git", "init", "--quiet", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All", cwd=source)
    url = f"git+file://localhost{source}"  # beside a name, older pips want a URL with a host
    pip(tmp_path / "venv", "install", "--no-compile", f"cputally[top] @ {url}")
    shutil.rmtree(source)
    check_that_it_runs(tmp_path / "venv", sandbox)


def test_the_source_rpm_keeps_its_python_where_the_system_defines_another():
    spec = CHECKOUT / "packaging/rpm/cputally.spec"
    required = run("rpmspec", "-q", "--buildrequires", "--define=python_version 3.9", spec)
    assert "/usr/bin/python3.12" in required.split()

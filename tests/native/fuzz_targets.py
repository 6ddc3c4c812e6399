"""Entry points for atheris. A parser may refuse its input, but only with its own kind of error."""

import array
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cputally"]):
    from cputally.config.load import load
    from cputally.config.schema import Config
    from cputally.daemon.discovery.processes import allowed_variables
    from cputally.formats.node_lists import read_nodes
    from cputally.formats.profile_csv import read_profile
    from cputally.formats.request import parse_request
    from cputally.formats.saved.reader import SavedText
    from cputally.model.schedulers import VARIABLES
    from cputally.output.advice import write_advice
    from cputally.output.explained import explain_all
    from cputally.output.job import write_explained
    from cputally.placement.fit import fit
    from cputally.policy.advice.backtest import Backtest
    from cputally.policy.advice.by_kind import Kinds
    from cputally.util import units
    from cputally.util.cpulist import parse_cpu_list
    from cputally.util.errors import UsageError

from tests.support import reference
from tests.support.node_lists import PBS, SCONTROL
from tests.support.saved_output import FORMATS, PASTES

SCRATCH = tempfile.TemporaryDirectory()
CLUSTERS = [read_nodes(text, {}) for text in (PBS, SCONTROL)]
SEEDS = {
    "native": [
        b"usage_usec 9223372036854775807\nuser_usec 1\nsystem_usec 2\nthrottled_usec 3\n",
        b"anon 1\nfile 2\nshmem 3\nswapcached 4\npopulated 1\nfrozen 0\noom_kill 1\n",
        b"some avg10=0.00 total=5\n",
        b"50000 100000\n",
        b"8:0 rbytes=1 wbytes=2 rios=3\n7:1\n253:0 wbytes=9223372036854775807\n",
    ],
    "cpu_list": [b"0-3,8\n"],
    "units": [b"1-02:03:04", b"1.5gb", b"100ms"],
    "config": [
        b'[sampling]\ninterval = "1s"\n[exporter]\nlisten = "[::1]:1"\n[ledger]\nmax_size = "1g"\n',
        b'[enforce]\nmode = "on"\nmax_check_poll = 1\n[enforce.queues.a]\ncpuburst = true\n',
        b'[[discovery.patterns]]\nname = "x"\npath = "a/*/{jobid}"\n[node.resources]\ns = "1g"\n',
    ],
    "mom_config": [
        b"$enforce !mem\n$enforce average_trialperiod 1\n$cputmult 2\n$min_check_poll 1"
    ],
    "profile_csv": [
        b"elapsed_seconds;cput_seconds;memory_resident_bytes\n0;0;1\n1,5;2e1;\n",
        b"Step,Node,Series,ElapsedTime,EpochTime,CPUTime\n0,n,0,1,11,1\n1,n,0,2,13,1\n",
    ],
    "environment": [b"SLURM_JOB_NAME=x\0SLURM_CPUS_ON_NODE=1\0"],
    "request": [
        b"select=2:ncpus=20:scratch=10g+mem=1gb",
        b"nodes=n1:ppn=8,walltime=1:00:00",
        b"#SBATCH -N 2-3 -n5 --gres=gpu:a:1 -w n[1-2] -C a|b\n#PBS -l ncpus=2,place=excl -q a",
    ],
    "saved_output": [text.encode() for text in (FORMATS | PASTES).values()],
    "pbsnodes": [
        b"n[0]\n  Mom = n\n  state = free\n  jobs = 1.s/0\n  resources_available.ncpus = 16\n"
        b"  resources_available.scratch = @n\n  resources_assigned.mem = 1kb\n",
        b"n\n  state = free\n  np = 8\n  jobs = 0-2/1.s, 3/2.s\n",
        SCONTROL.encode(),
        b'{"nodes": {"n": {"state": "free", "jobs": ["1"], "resources_available": {"ncpus": 1}}}}',
        b'{"nodes": [{"name": "n", "state": ["IDLE"], "cpus": 1, "gres": "gpu:1"}]}',
        b"Name=n|state=free|resources_available.ncpus=1",
        b"vnode=n|state=free|ncpus(f/t)=1/2|mem(f/t)=1gb/2gb",
        b"NODELIST STATE CPUS(A/I/O/T) MEMORY\nn[1-2] mix 1/1/0/2 1+",
        b"<Data><Node><name>n</name><state>free</state><np>8</np></Node></Data>",
    ],
}


def saved(name, data):
    path = Path(SCRATCH.name, name)
    path.write_bytes(data)
    return path


def native(data):
    # A buffer of its exact size, so that ASan sees a read of even one byte past its end.
    exact = memoryview(array.array("B", data))
    for name in reference.FILES:
        assert reference.parse_natively(name, exact) == reference.parse(name, data)


def cpu_list(data):
    text = data.decode("latin-1")
    assert parse_cpu_list(text) == reference.parse_cpu_list(text)


def units_(data):
    for parse in (units.parse_duration, units.parse_size, units.parse_ncpus):
        with contextlib.suppress(ValueError):
            assert 0 <= parse(data.decode(errors="replace")) < float("inf")


def config(data):
    if b"mom_config" not in data:  # it would name some file of this machine
        load(saved("config.toml", data)).config.discovery.layouts()


def mom_config(data):
    load(saved("config.toml", f'enforce.mom_config = "{saved("mom", data)}"'.encode()))


def profile_csv(data):
    series = read_profile(saved("profile.csv", data))
    assert series.elapsed == sorted(series.elapsed)


def environment(data):
    for value in allowed_variables(data, VARIABLES["slurm"]).values():
        assert len(value.encode().decode()) <= 256


def request(data):
    for cluster in CLUSTERS:
        fit(parse_request(data.decode(errors="replace")), cluster)


def pbsnodes(data):
    cluster = read_nodes(data.decode(errors="replace"), {})
    for text in "select=2:ncpus=1:mem=1kb+ncpus=9,place=excl", "-n 3 --gres=gpu:1":
        fit(parse_request(text), cluster)


def saved_output(data):
    with contextlib.closing(SavedText(lambda problem: None)) as text:
        text.read([str(saved("output.txt", data))])
        explained = list(explain_all(text, Config()))
        kinds = Kinds(text.jobs(), Config().advice).advice()
        Backtest(text.jobs(), Config().advice)
    with contextlib.redirect_stdout(io.StringIO()):
        for form in ("table", "json", "csv"):
            write_explained(explained, form)
            write_advice(kinds, form)


def main():
    name, corpus = sys.argv.pop(1), Path(sys.argv[1])
    target = {"units": units_}.get(name) or globals()[name]
    refusals = (UsageError, ValueError) if name in ("request", "pbsnodes") else UsageError
    for number, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{number}").write_bytes(seed)

    def one_input(data):
        with contextlib.suppress(refusals):
            target(data)

    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()


main()

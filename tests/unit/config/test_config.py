import os

import pytest

from cputally.config.load import load
from cputally.host.cgroupfs import find_mount
from cputally.util.errors import UsageError
from tests.support.agent import cputally


@pytest.fixture
def config_file(tmp_path):
    def write(text, name="config.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("text", "key", "cure"),
    [
        ('[sampling]\ninterval = "1ms"', "sampling.interval", "from 10ms to 10s"),
        ('[sampling]\nintervall = "1s"', "sampling.intervall", "did you mean interval?"),
        ('interval = "1s"', "interval", "move it under [sampling]"),
        ('[exporter]\nstate_dir = "/x"', "exporter.state_dir", "top of the file"),
        ('[enforce]\nmode = "yes"', "enforce.mode", "'off', 'warn' or 'on'"),
        ('[enforce]\ncpuburst = "false"', "enforce.cpuburst", "true or false, without quotes"),
        ('[enforce]\nkill_delay = "10:00"', "enforce.kill_delay", "HH:MM:SS"),
        ("[enforce]\ndelta_cpufactor = nan", "enforce.delta_cpufactor", "finite"),
        ("[enforce]\nmin_check_poll = 9\nmax_check_poll = 2", "enforce", "lower it"),
        ('[enforce.exempt]\nusers = "root"', "enforce.exempt.users", "not a list"),
        ("[enforce.queues.a]\nmode = 1", "enforce.queues.a.mode", "under [enforce]"),
        ("[ledger]\nmax_size = 4000", "ledger.max_size", "needs a unit"),
        ("[exporter]\nlisten = 9306", "exporter.listen", "HOST:PORT"),
        ('[discovery]\npresets = ["condor"]', "discovery.presets.0", "htcondor"),
        ('[[discovery.patterns]]\nname = "x"\npath = "a/*"', "discovery.patterns.0", "{jobid}"),
        ('[cluster]\nproxy_header = "X-User\\n"', "cluster.proxy_header", "match pattern"),
        ('[cluster.digest]\nsender = "a@b\\n"', "cluster.digest.sender", "match pattern"),
        ("sampling = 5", "sampling", "not a table"),
        ("[sampling]\ninterval = 100ms", "line 2", "double quotes"),
        ("[sampling]".encode("utf-16"), "", "save it as UTF-8"),
        ("#" * (2 << 20), "", "larger than the limit of 1.0 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_file_the_key_and_the_cure(config_file, text, key, cure):
    path = config_file(text)
    with pytest.raises(UsageError) as raised:
        load(path)
    assert all(part in str(raised.value) for part in (str(path), key, cure)), raised.value


def test_bad_config_exits_2(config_file):
    path = config_file('[sampling]\ninterval = "1ms"')
    assert (
        f"{path}: sampling.interval: 1ms is out"
        in cputally("serve", "--config", path, status=2).stderr
    )
    assert "--interval: sampling.interval" in cputally("serve", "--interval", "x", status=2).stderr
    assert "No such file" in cputally("serve", "--config", path.with_name("no"), status=2).stderr


def test_drop_ins_follow_in_order_and_flags_win(config_file):
    path = config_file('[sampling]\ninterval = "1s"\nslow_interval = 5\n[exporter]\nlinger = 1')
    later = config_file("[exporter]\nlinger = 3\n[sampling]", "config.d/20-b.toml")
    config_file("[exporter]\nlinger = 2", "config.d/10-a.toml")
    config_file("nonsense", "config.d/30-c.toml.rpmsave")
    loaded = load(path, {("sampling", "interval"): ("2s", "--interval")})
    config = loaded.config
    assert (config.sampling.interval, config.sampling.slow_interval, config.exporter.linger) == (
        2,
        5,
        3,
    )
    assert loaded.layers.origin_of(("exporter", "linger")) == str(later)


def test_a_file_saved_on_windows_reads_the_same(config_file):
    path = config_file(b'\xef\xbb\xbf[sampling]\r\ninterval = "1s"\r\n')
    assert load(path).config.sampling.interval == 1


def test_one_poll_bound_moves_the_other(config_file):
    smoothing = load(config_file("[enforce]\nmax_check_poll = 2")).config.enforce.smoothing
    assert (smoothing.min_check_poll, smoothing.max_check_poll) == (2, 2)


def test_a_policy_that_could_hit_an_innocent_job_is_warned_of(config_file):
    (warning,) = load(config_file("[enforce]\ndelta_cpufactor = 0.5")).warnings
    assert "a job within its request can break" in warning


def test_a_host_without_cgroup2_is_told_how_to_get_it(tmp_path):
    mounts = tmp_path / "mounts"
    mounts.write_text("cgroup /sys/fs/cgroup/cpu cgroup rw,cpu 0 0\n")
    with pytest.raises(Exception, match=r"no cgroup2 mount.*unified_cgroup_hierarchy=1"):
        find_mount(tmp_path)
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/cgroup.controllers").touch()
    mounts.write_bytes(b"none %s/a\\040b cgroup2 rw 0 0\n" % os.fsencode(tmp_path))
    assert find_mount(tmp_path) == tmp_path / "a b"
    assert (
        "not a cgroup v2 directory" in cputally("serve", "--cgroup-root", tmp_path, status=2).stderr
    )

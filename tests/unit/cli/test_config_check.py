"""`cputally config check`."""

import csv
import io
import json
import re

import pytest

from cputally.config.load import known_keys
from tests.support.agent import cputally
from tests.support.doctor import in_process


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.toml").touch()
    (tmp_path / "config.d").mkdir()
    return tmp_path / "config.toml"


def check(config, *flags):
    status, output = in_process("config", "check", "--config", config, *flags)
    assert status == 0
    return output


def settings(config, *flags):
    listed = json.loads(check(config, "--format", "json", *flags))["settings"]
    return {setting["key"]: (setting["value"], setting["origin"]) for setting in listed}


def test_each_value_names_its_file_line_flag_or_default(config):
    mom, drop_in = config.with_name("mom"), config.parent / "config.d/10-site.toml"
    mom.write_text("$clienthost head\n$enforce cpuburst\n$enforce delta_cpufactor 1.5\n")
    config.write_text(
        f'[sampling]\ninterval = "1s"\n[enforce]\nmode = "on"\ndelta_cpufactor = 1.25\n'
        f'mom_config = "{mom}"\n'
    )
    drop_in.write_text('[enforce]\nmode = "warn"\n')
    found = settings(config, "--interval", "2s")
    assert found["sampling.interval"] == ("2s", "--interval")
    assert found["sampling.slow_interval"] == ("10s", "default")
    assert found["enforce.mode"] == ("warn", str(drop_in))
    assert found["enforce.delta_cpufactor"] == (1.25, str(config))
    assert found["enforce.cpuburst"] == (True, f"{mom}: line 2")


def test_values_that_follow_from_others_are_shown_as_they_hold(config):
    config.write_text(
        '[enforce]\ncpuburst = true\nmax_check_poll = 2\n[enforce.queues."a.b"]\naction = "kill"\n'
        '[[discovery.patterns]]\nname = "site"\npath = "batch/{jobid}"\n'
    )
    found = settings(config)
    assert found["enforce.min_check_poll"] == ("2s", "follows enforce.max_check_poll")
    assert found['enforce.queues."a.b".cpuburst'] == (True, "follows enforce.cpuburst")
    assert found['enforce.queues."a.b".action'] == ("kill", str(config))
    assert found["discovery.patterns.0.path"] == ("batch/{jobid}", str(config))
    assert found["discovery.patterns.0.payload"] == (None, "default")


def test_every_key_is_listed(config):
    listed = [tuple(key.split(".")) for key in settings(config)]
    for key in known_keys():
        assert "*" in key or any(shown[: len(key)] == key for shown in listed), key


def test_table_and_csv_keep_text_as_text(config):
    config.write_text('[enforce.exempt]\nusers = ["=1+1", "\\u001b[31m"]\n')
    header, row = check(config, "--changed").splitlines()
    assert header.split() == ["KEY", "VALUE", "FROM"]
    assert re.split("  +", row) == ["enforce.exempt.users", '["=1+1", "\\u001b[31m"]', str(config)]
    (row,) = csv.DictReader(io.StringIO(check(config, "--changed", "--format", "csv")))
    assert row["value"] == "'=1+1; \\x1b[31m"


def test_doubts_are_warnings(config, capsys):
    config.write_text(f'cgroup_root = "{config.parent}"\n[enforce]\nmode = "on"\n')
    warnings = json.loads(check(config, "--format", "json"))["warnings"]
    assert "no rule is on" in warnings[0]
    assert "not a cgroup v2 directory" in warnings[1]
    assert capsys.readouterr().err.count("cputally: warning: ") == 2


def test_a_bad_config_exits_2_and_names_file_and_key(config):
    config.write_text('[sampling]\nintervall = "1s"\n')
    done = cputally("config", "check", "--config", config, status=2)
    assert f"{config}: sampling.intervall: unknown key; did you mean interval?" in done.stderr
    assert not done.stdout


def test_the_web_config_is_checked_too(config, capsys):
    web = config.with_name("web.yml")
    config.write_text(f'[exporter]\nweb_config = "{web}"\n')
    web.write_text("basic_auth_users:\n  prometheus: plain\n")
    assert in_process("config", "check", "--config", config) == (2, "")
    assert "not a bcrypt hash" in capsys.readouterr().err
    web.write_text("basic_auth_users:\n")
    assert settings(config)["exporter.web_config"] == (str(web), str(config))

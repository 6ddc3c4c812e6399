from datetime import datetime

from cputally.util.dates import parse_moment
from tests.support.agent import cputally


def test_a_month_is_its_first_moment():
    assert parse_moment("2026-11", 0) == datetime(2026, 11, 1)


def test_a_mom_config_given_as_the_config_gets_a_hint(tmp_path):
    (tmp_path / "config").write_text("$clienthost head\n$enforce cpuburst\n")
    done = cputally("config", "check", "--config", tmp_path / "config", status=2)
    assert "enforce.mom_config" in done.stderr

import pytest

from cputally.config.load import load
from cputally.util.errors import UsageError

AS_ADMINS_WRITE_IT = b"""\
# r\xe9gl\xe9 en 2019\r
$clienthost head01\r
$usecp *:/home /home
scratch !/usr/local/bin/free-scratch
$enforce cpuburst
\t$enforce   cpuaverage   # the long-run rule
$enforce !cpuaverage
$enforce mem
$enforce complexmem
#$enforce delta_cpufactor 9
$enforce delta_cpufactor 1.20
$enforce delta_cpufactor 1.50
$enforce average_trialperiod 600
$min_check_poll 5
$cputmult 1.0"""


@pytest.fixture
def with_mom(tmp_path):
    def load_with(mom, keys=""):
        (tmp_path / "mom").write_bytes(mom)
        (tmp_path / "config.toml").write_text(f'[enforce]\nmom_config = "{tmp_path}/mom"\n{keys}')
        return load(tmp_path / "config.toml")

    return load_with


def test_it_reads_what_is_ours_and_the_last_setting_wins(with_mom):
    loaded = with_mom(AS_ADMINS_WRITE_IT)
    enforce = loaded.config.enforce
    assert enforce.rules == ["cpuburst", "mem"]
    assert (enforce.delta_cpufactor, enforce.average_trialperiod, enforce.min_check_poll) == (
        1.5,
        600,
        5,
    )
    assert (enforce.mode, loaded.warnings) == ("off", [])
    assert loaded.layers.origin_of(("enforce", "delta_cpufactor")).endswith("mom: line 12")


def test_keys_in_the_toml_win(with_mom):
    enforce = with_mom(AS_ADMINS_WRITE_IT, "delta_cpufactor = 2\nmem = false").config.enforce
    assert (enforce.delta_cpufactor, enforce.rules) == (2, ["cpuburst"])


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        (b"$enforce cpuburst false", "`$enforce !cpuburst` to turn it off"),
        (b"$enforce delta_cpufactor 1,5", "one number"),
        (b"$enforce delta_percent_over 50%", "one number"),
        (b"$enforce delta_weightup", "one number"),
        (b"$enforce delta_cpufactor=1.5", "a space"),
        (b"$enforce delta_weightup 4", "less than or equal to 1"),
        (b"$wallmult fast", "one number"),
    ],
)
def test_mistakes_are_errors_with_their_line(with_mom, line, cure):
    with pytest.raises(UsageError, match="mom: line 2") as raised:
        with_mom(b"$clienthost head\n" + line)
    assert cure in str(raised.value)


@pytest.mark.parametrize(("directive", "left"), [("$cputmult", "walltime"), ("$wallmult", "cput")])
def test_a_multiplier_turns_off_the_rules_that_it_would_change(with_mom, directive, left):
    keys = "cput = true\nwalltime = true\n[enforce.queues.long]\ncpuaverage = true"
    loaded = with_mom(b"$enforce cpuburst\n$enforce mem\n%s 2.2" % directive.encode(), keys)
    assert (
        loaded.config.enforce.rules
        == loaded.config.enforce.thresholds("long").rules
        == ["mem", left]
    )
    assert f"line 3: {directive} is 2.2" in loaded.warnings[0]

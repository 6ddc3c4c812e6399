import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cputally.daemon.discovery.processes import allowed_variables
from cputally.util.cpulist import format_cpu_list, parse_cpu_list
from tests.support import reference

NUMBERS = st.one_of(
    st.integers(0, 10**7), st.integers(2**63 - 12, 2**63 + 12), st.integers(-5, 2**70)
).map(lambda number: b"%d" % number)
VALUES = NUMBERS | st.sampled_from([b"max", b"", b"007", b"1x", b" 1", b"1 ", b"1.5"])
STRAY = st.sampled_from([b"nice_usec", b"anon_thp", b"file_mapped", b"oom", b"usage_use", b""])


def contents(name):
    if name in reference.KEYS:
        line = st.tuples(st.sampled_from([*reference.KEYS[name].values()]) | STRAY, VALUES).map(
            b" ".join
        )
    elif name == "cpu.pressure":
        starts = st.sampled_from(
            [b"some avg10=0.00 total=", b"some total=", b"full total=", b"some "]
        )
        line = st.tuples(starts, VALUES).map(b"".join)
    else:
        line = st.lists(VALUES, min_size=1, max_size=2).map(b" ".join)
    whole = st.lists(line | st.binary(max_size=12), max_size=8).map(b"\n".join)
    return whole | st.tuples(whole, st.integers(0, 60)).map(lambda cut: cut[0][: cut[1]])


@pytest.mark.parametrize("name", reference.FILES)
@settings(max_examples=200)
@given(data=st.data())
def test_native_parsers_agree_with_the_reference(name, data):
    content = data.draw(contents(name))
    assert reference.parse_natively(name, content) == reference.parse(name, content)


def test_a_disk_with_no_figures_and_no_line_end_does_not_take_the_next_ones():
    content = b"253:0 8:0 rbytes=5 wbytes=7\n253:0 253:1 8:16 rbytes=20 wbytes=0\n"
    # As one device, the second line would be a rise from 5 to 20.
    found = reference.parse_natively("io.stat", content)
    assert found == {"io_read_bytes": 25, "io_write_bytes": 7}


def test_cpu_stat_is_read_by_key():
    content = b"nice_usec 9\nsystem_usec 3\nnr_bursts 1\nusage_usec 9223372036854775807\n"
    assert reference.parse_natively("cpu.stat", content) == {"cput": 2**63 - 1, "cput_system": 3}


@settings(max_examples=300)
@given(
    st.text("0123456789,-\n x٣", max_size=14) | st.sets(st.integers(0, 300)).map(format_cpu_list)
)
def test_cpu_lists_agree_with_the_reference(text):
    assert parse_cpu_list(text) == reference.parse_cpu_list(text)


@given(st.sets(st.integers(0, 80)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpu_list(format_cpu_list(cpus)) == cpus


def test_only_allowed_variables_are_read_and_each_is_bounded():
    environment = b"X=PBS_QUEUE=no\0PBS_JOBCOOKIE=secret\0PBS_JOBNAME=\xff" + b"n" * 9000 + b"\0"
    found = allowed_variables(environment, {"PBS_QUEUE": "queue", "PBS_JOBNAME": "name"})
    assert found == {"name": "\\xff" + "n" * 252}

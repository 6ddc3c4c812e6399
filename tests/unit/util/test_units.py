import pytest

from cputally.util.units import format_hms, format_size, parse_duration, parse_ncpus, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("100ms", 0.1), ("2m", 120), ("1.5h", 5400), ("90", 90), (0.5, 0.5), ("100:00:01", 360001),
     ("2-01:00:00", 176400), (" 7d ", 604800), ("0", 0)],
)  # fmt: skip
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [("10g", 10 << 30), ("10GB", 10 << 30), ("1.5 MiB", 3 << 19), ("12b", 12), ("0", 0), (0, 0)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("parse", "value", "cure"),
    [
        (parse_duration, "10:00", "ambiguous"),
        (parse_duration, "00:61:00", "HH:MM:SS"),
        (parse_duration, -1, "between 0"),
        (parse_duration, float("nan"), "between 0"),
        (parse_duration, 10**400, "between 0"),
        (parse_duration, True, "not a duration"),
        (parse_size, "4000", "needs a unit"),
        (parse_size, 4000, "needs a unit"),
        (parse_size, "-1g", "not a size"),
        (parse_ncpus, "inf", "not a number of CPUs"),
        (parse_ncpus, "0.0001", "smallest share"),
    ],
)
def test_refusals_name_the_cure(parse, value, cure):
    with pytest.raises(ValueError, match=cure):
        parse(value)


def test_formats():
    assert format_hms(360061.9) == "100:01:01"
    assert [format_size(n) for n in (0, 1023, 1024, 3 << 29)] == [
        "0 B",
        "1023 B",
        "1.0 KiB",
        "1.5 GiB",
    ]

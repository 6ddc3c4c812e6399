import csv
import io
from decimal import Decimal

import pytest

from tests.support.cluster import GIB, RATES, run, sacct

PRICES = "cpu_hour = 1\nmemory_gib_hour = 0.25\ngpu_hour = 10\n"


def totals(bill):
    return {each["account"]: each["total"] for each in bill["accounts"]}


def test_rates_go_by_queue_and_date_and_idleness_has_its_price(cluster):
    cluster.rates_file.write_text(
        RATES
        + '[[rates]]\nsince = 2025-11-15\ncpu_hour = 0.20\n[[rates]]\nqueue = "big"\n'
        + PRICES
    )
    cluster.store(
        run(1, "2025-11-14T22:00", hours=5, ncpus=10, load=0.6),
        run(2, queue="big", account="biology", mem_request_bytes=8 * GIB, gpus=("0",)),
    )
    bill = cluster.json("bill", "2025-11")
    assert (totals(bill), bill["total"]) == ({"biology": "16.00", "physics": "8.00"}, "24.00")
    assert [each["idle_cost"] for each in bill["accounts"]] == ["2.00", "3.20"]
    assert "CPUs that stood idle cost 3.20 EUR" in cluster.cli("bill", "2025-11").stdout


@pytest.mark.parametrize(
    ("combine", "cost"), [("sum", "36.00"), ("max", "14.00"), ("max_plus_gpus", "24.00")]
)
def test_the_largest_term_is_chosen_over_the_whole_job(cluster, combine, cost):
    """The job holds 12 in CPUs, 14 in memory and 10 in GPUs. By host, `max` would be 22."""
    cluster.rates_file.write_text(f'currency = "SU"\n[[rates]]\n{PRICES}combine = "{combine}"')
    cluster.store(
        run(1, ncpus=10, mem_request_bytes=8 * GIB),
        run(1, ncpus=2, mem_request_bytes=48 * GIB, gpus=("0",), host="n2"),
    )
    assert cluster.json("bill", "2025-11")["total"] == cost


def test_only_an_account_from_root_or_the_scheduler_is_charged(cluster):
    cluster.store(run(1), run(2, account_source="environment", account="victim", user="eve"))
    cluster.tell(sacct(run(3, user="bob")))
    cluster.rates_file.write_text("charge_unmeasured = false\n" + RATES)
    bill = cluster.json("bill", "2025-11")
    assert totals(bill) == {"physics": "0.40"}
    assert [(each["user"], each["not_charged"]) for each in bill["not_charged"]] == [
        ("eve", "no_account"),
        ("bob", "unmeasured"),
    ]
    rows = csv.DictReader(io.StringIO(cluster.cli("bill", "2025-11", "--format=csv").stdout))
    assert sum(Decimal(row["cost"] or 0) for row in rows) == Decimal("0.40")
    cluster.rates_file.write_text(RATES)
    assert cluster.json("bill", "2025-11")["total"] == "0.80"


def test_a_queue_with_no_rate_is_a_gap(cluster):
    cluster.rates_file.write_text(RATES + 'queue = "other"')
    cluster.store(run(1))
    bill = cluster.json("bill", "2025-11")
    assert (bill["total"], bill["complete"], bill["gaps"][0]["reason"]) == (
        "0.00",
        False,
        "no_rate",
    )


def test_what_arrives_after_the_close_is_an_adjustment_at_the_old_rates(cluster, tmp_path):
    cluster.store(run(1), run(2, account=None))
    closed = cluster.json("bill", "2025-11", "--close", "--force")
    cluster.rates_file.write_text(RATES.replace("0.10", "5"))
    cluster.store(run(3, hours=2), run(4, "2025-12-05", account="biology"))
    cluster.tell(sacct(run(2, account="biology")))
    assert cluster.json("bill", "2025-11") == closed
    assert (closed["status"], totals(closed)) == ("closed", {"physics": "0.40"})
    assert totals(cluster.json("bill", "2025-12")) == {"biology": "20.40", "physics": "0.80"}
    assert "adjustment for 2025-11" in cluster.cli("bill", "2025-12").stdout

    trial = cluster.json("bill", "2025-11", "--rates", cluster.rates_file)
    assert (trial["status"], trial["total"]) == ("trial", "80.00")
    again = cluster.cli("bill", "2025-11", "--close", "--rates", cluster.rates_file, status=1)
    assert "never changes" in again.stderr
    assert cluster.json("bill", "2025-11", "--close", "--force") == closed
    assert cluster.json("bill", "2025-12", "--close", "--force")["total"] == "21.20"
    assert cluster.json("bill", "2026-01")["accounts"] == []
    assert "has not ended" in cluster.cli("bill", "2199-01", "--close", status=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (RATES.replace("0.10", "-1"), "rates: number 1: cpu_hour: "),
        (RATES.replace("0.10", "nan"), "cpu_hour"),
        (RATES.replace("0.10", "0,10"), "line 3"),
        (RATES.replace("cpu_hour", "cpu"), "unknown key; use one of queue, qos, reservation"),
        (RATES + "[[rates]]\n", "two rates have the same queue"),
        (RATES.replace("0.10", "1." + "0" * 10**6), "too many digits"),
        ("", "currency"),
        ("#" * (2 << 20), "larger than"),
    ],
    ids=range(8),
)
def test_a_bad_rates_file_is_named(on_sqlite, text, words):
    on_sqlite.store(run(1))
    on_sqlite.rates_file.write_text(text)
    said = on_sqlite.cli("bill", "2025-11", "--close", status=2).stderr
    assert "rates.toml" in said and words in said
    on_sqlite.rates_file.write_text("\ufeff" + RATES, newline="\r\n")
    bill = on_sqlite.json("bill", "2025-11")
    assert (bill["status"], bill["total"]) == ("open", "0.40")


def test_gpus_energy_and_disks_reach_usage_and_the_bill_and_split_with_the_month(cluster):
    cluster.rates_file.write_text('currency = "EUR"\n[[rates]]\ngpu_hour = 1\n')
    measured = {"gpu_measured_seconds": 8 * 3600, "gpu_busy_seconds": 2 * 3600}
    measured |= {"gpu_idle_seconds": 6 * 3600, "energy_joules": 3_600_000, "io_write_bytes": GIB}
    cluster.store(
        run(1, "2025-10-31T23:00", hours=4, gpus=("0", "1"), **measured),
        run(2, hours=3, gpus=("MIG-a", "MIG-b")),
    )
    october, november = (cluster.total("--month", month) for month in ("2025-10", "2025-11"))
    assert (october["energy_joules"], november["energy_joules"]) == (900_000, 2_700_000)
    assert october["io_write_bytes"] + november["io_write_bytes"] == GIB
    assert (november["gpu_seconds"], november["idle_gpu_seconds"]) == (12 * 3600, 4.5 * 3600)
    assert (november["gpu_efficiency"], november["energy_coverage"]) == (0.25, 0.5)
    table = cluster.cli("usage", "--month", "2025-11").stdout
    assert "known for only 50% of the GPU hours" in table
    assert "NFS and Lustre are not counted" in table
    (account,) = cluster.json("bill", "2025-11")["accounts"]
    assert (account["total"], account["idle_cost"]) == ("12.00", "4.50")

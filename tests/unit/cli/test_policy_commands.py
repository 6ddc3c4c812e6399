import json

import pytest

from cputally.formats.profile_csv import read_profile
from cputally.util.errors import UsageError
from tests.support.agent import cputally

CLEAN = "elapsed_seconds,cput_seconds\n0,0\n10.5,21.25\n1200,2400\n"


def steady(path, cpus, seconds, step=1):
    rows = (f"{second},{second * cpus}" for second in range(0, seconds + 1, step))
    path.write_text("\n".join(["elapsed_seconds,cput_seconds", *rows]))
    return path


def replayed(path, *flags):
    return json.loads(cputally("policy", "replay", path, "--format=json", *flags).stdout)


def test_explain_gives_the_limits_their_sum_and_the_knob():
    told = cputally("policy", "explain", "--ncpus", 16).stdout
    assert "16 x delta_cpufactor 1.05 + delta_percent_over 50 / 100 = 17.3 CPUs" in told
    assert "trips at 306 s" in told
    assert '"50% over" (24 CPUs), set delta_cpufactor = 1.5' in told
    whole = json.loads(
        cputally("policy", "explain", "--ncpus=16", "--load=32", "--format=json").stdout
    )
    assert (whole["cpuburst_limit_cpus"], whole["cpuaverage_limit_cpus"]) == (17.3, 16.9)
    assert whole["overuse"] == [
        {"cpus": 32, "cpuburst_after_seconds": 26, "cpuaverage_after_seconds": 150}
    ]


@pytest.mark.parametrize("step", [1, 30])
def test_replay_polls_on_pbs_schedule_whatever_the_rows(tmp_path, step):
    (tmp_path / "config.toml").write_text("[enforce]\ncpuburst = true")
    profile = steady(tmp_path / "p.csv", 18, 330, step)
    outcome = replayed(profile, "--ncpus=16", "--config", tmp_path / "config.toml")
    (violation,) = outcome["violations"]
    assert (violation["rule"], violation["elapsed_seconds"]) == ("cpuburst", 306)
    assert outcome["cpupercent"] == pytest.approx(1733.28, abs=0.005)


def test_replay_tries_both_cpu_rules_if_the_config_names_none(tmp_path):
    (violation,) = replayed(steady(tmp_path / "p.csv", 17, 600), "--ncpus=16")["violations"]
    assert (violation["rule"], violation["elapsed_seconds"]) == ("cpuaverage", 150)
    assert replayed(steady(tmp_path / "p.csv", 16, 5), "--ncpus=16") == {
        "cpupercent": None,
        "violations": [],
    }


def test_replay_stops_at_a_kill(tmp_path):
    outcome = replayed(
        steady(tmp_path / "p.csv", 32, 600), "--ncpus=16", "--cput=100", "--walltime=20"
    )
    assert [(v["rule"], v["elapsed_seconds"]) for v in outcome["violations"]] == [("cput", 4)]


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", ";").replace(".", ",").encode(),
        CLEAN.replace(",", "\t").encode(),
        b"Caf\xe9 run,\n\n" + CLEAN.replace("elapsed_s", " Elapsed S").encode() + b",\n\n",
        b'cput_seconds,x,elapsed_seconds,\n"0",a,0,\n"21,25",b,1.05E+01,\n2400,c,1200,\n',
        CLEAN.replace("0,0\n", "").encode(),
    ],
)
def test_a_profile_as_people_save_it(tmp_path, saved):
    (tmp_path / "p.csv").write_bytes(saved)
    assert read_profile(tmp_path / "p.csv")[:2] == ([0, 10.5, 1200], [0, 21.25, 2400])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2", "no header with the columns"),
        ("elapsed_seconds,cput_seconds\n", "no rows"),
        (CLEAN + "1300,nan", "line 5, cput_seconds: 'nan' is not a number"),
        (CLEAN + '1300,"2,500"', "line 5, cput_seconds: '2,500' could be 2500 or 2.500; write"),
        (
            "elapsed_seconds;cput_seconds\n0,5;0,25\n9;1,234",
            "line 3, cput_seconds: '1,234' could be 1234 or",
        ),
        (
            "elapsed_seconds;cput_seconds\n9;1.234,5",
            "line 2, cput_seconds: '1.234,5' is not a number",
        ),
        (CLEAN + "1300,2500,5", "line 5: more values"),
        (CLEAN + "1300", "line 5, cput_seconds: it is empty"),
        (CLEAN + "5,2500", "line 5: elapsed_seconds goes back"),
        (CLEAN + "1300,1", "line 5: cput_seconds falls"),
        (CLEAN + "1700000000,2500", "over a year"),
    ],
)
def test_a_bad_profile_names_its_cause(tmp_path, content, cause):
    (tmp_path / "p.csv").write_text(content)
    with pytest.raises(UsageError, match=cause):
        read_profile(tmp_path / "p.csv")


def test_an_oversized_profile_is_refused_unread(tmp_path):
    with (tmp_path / "p.csv").open("wb") as file:
        file.truncate(1 << 40)
    assert (
        "limit of 64.0 MiB" in cputally("policy", "replay", file.name, "--ncpus=1", status=2).stderr
    )


@pytest.mark.parametrize(
    "header", ["ElapsedTime,EpochTime,CPUTime", "Elapsed Time,Epoch Time,CPU Time"]
)
def test_an_sh5util_extract_adds_up_one_hosts_tasks_and_steps(tmp_path, header):
    path = tmp_path / "extract.csv"
    path.write_text(
        f"Job,Step,Node,Series,{header}\n"
        "7,0,n1,Task_0,10,1010,10\n7,0,n1,Task_0,20,1020,5\n"
        "7,0,n1,Task_1,10,1010,10\n7,0,n1,Task_1,20,1020,10\n"
        "7,1,n1,Task_0,10,1030,7\n"
        "7,0,n2,Task_2,10,1010,99\n"
    )
    assert read_profile(path, "n1")[:2] == ([0, 10, 20, 30], [0, 20, 35, 42])
    with pytest.raises(UsageError, match="choose one with --node: n1, n2"):
        read_profile(path)

"""Each gets a quick refusal that names its cause, or stays text."""

import json

import pytest

from cputally.host.registry import Registry
from cputally.model.registration import Registration
from tests.support.agent import cputally
from tests.support.connections import ask_once
from tests.support.wait import wait_for

OUT_OF_RANGE = (
    {"ncpus": -1},
    {"ncpus": 1e-9},
    {"ncpus": float("inf")},
    {"ncpus": float("nan")},
    {"mem": 10**30},
    {"walltime": -5},
    {"cput": 1e300},
    {"account": "x" * 257},
    {"gpus": ("0",) * 65},
)


def test_registrations_cursors_and_labels(sandbox, serve):
    agent = serve('[exporter]\ncompat = "jobstats"\nsteps = true')
    for number, fields in enumerate(OUT_OF_RANGE):
        sandbox.pbs_job(number)
        path = Registry(agent.run_dir).write(Registration(str(number), **fields))
        refusal = wait_for(
            lambda path=path: agent.log.partition(f"refused the registration {path}")[2]
        )
        assert next(iter(fields)).rstrip("s") in refusal.lower().partition("\n")[0]
        assert agent.job(number)["ncpus"] is None
    assert "its mem is not between" in agent.cli("register", 1, "--mem=9999p", status=2).stderr

    for route in ("records", "finished"):
        response = ask_once(agent.url, path=f"/api/v1/{route}?after=a-{'9' * 5000}")
        assert (response.status, json.loads(response.text)["error"][:6]) == (400, "after:")

    code = "\x1b[2J\x9b\u202e\r"
    sandbox.pbs_job(f"id{code}").sleep()
    agent.register(
        f"id{code}",
        *(f"--{flag}=x{code}x" for flag in ("user", "account", "queue", "array-id", "gpus")),
    )
    agent.job(f"id{code}", user=f"x{code}x")
    assert agent.get("/metrics").replace("\n", "").isprintable()
    assert agent.metrics().value("job_info", jobid=r"id\x1b[2J\x9b\u202e\r") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 20_000 + "a = 1", "line 1: a key has more than 32 dotted parts"),
        ("\n[" + '"a" . ' * 20_000 + "a]", "line 2: a key has more than 32 dotted parts"),
        ("a = " + "{a.a.a.a = " * 100 + "1" + "}" * 100, "nested more than 32 deep"),
    ],
    ids=["key", "table", "inline"],
)
def test_a_config_that_is_nested_absurdly(tmp_path, text, cause):
    (tmp_path / "config.toml").write_text(text)
    assert (
        cause in cputally("config", "check", "--config", tmp_path / "config.toml", status=2).stderr
    )

"""Record how a job ended, from an epilog or a hook, and print its summary if asked.

It works while the agent is down, and before or after the job's cgroup is removed. The first word
on a run's end stands. The summary needs the agent; without it the exit status is 1."""

import argparse
import json
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cputally.cli import options, run_dir
from cputally.http.client import HttpClient
from cputally.model.attempt import Attempt
from cputally.model.outcome import OUTCOMES, Ending, decide_outcome
from cputally.model.pbs_status import read_pbs_status
from cputally.output import answer as text
from cputally.output.inside import summary_rows
from cputally.policy.advice.answer import answer
from cputally.policy.advice.history import History
from cputally.policy.advice.use import Use
from cputally.util.dates import parse_moment
from cputally.util.errors import CputallyError, UsageError, reason_of
from cputally.util.text import decode

EXAMPLES = """  cputally finish 4711 --scheduler slurm --outcome timeout --walltime 2h
  cputally finish 123.server --scheduler pbs --pbs-status 0 --summary"""

TIMEOUT = 5.0
MAX_ANSWER_BYTES = 16 << 20


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("jobid", type=options.jobid, metavar="ID")
    add("--scheduler", type=decode, metavar="S", help="default: any")
    add("--outcome", choices=OUTCOMES, metavar="OUTCOME", help=f"one of {', '.join(OUTCOMES)}")
    add("--exit-status", type=int, metavar="N", help="0 to 255; 128 + N for signal N")
    add("--pbs-status", type=int, metavar="N", help="PBS's Exit_status, in place of those two")
    add("--walltime", type=options.duration, metavar="T", help="its time limit at the end")
    add("--array-id", type=options.jobid, metavar="ID", help="as in 16_1")
    add("--at", type=options.moment, metavar="WHEN", help="when it had ended (default: now)")
    add("--summary", action="store_true", help="print what happened, and the advice")
    add("--format", choices=("table", "json"), default="table", help="of the summary")
    run_dir.add_options(parser)
    add("--state-dir", type=Path, metavar="DIR", help="where the agent's socket is")


def execute(arguments: argparse.Namespace) -> int:
    ending = _ending(arguments)
    registry = run_dir.registry(arguments)
    try:
        registry.write_ending(ending)
    except OSError as error:
        raise CputallyError(
            f"cannot write in {registry.run_dir}: {error.strerror}. "
            "Only root and the agent's user may say how a job ended"
        ) from error
    if arguments.summary:
        record, history = _ask_agent(run_dir.state_dir(arguments), ending)
        facts = Attempt.from_run_fields(record)
        given = answer(facts, history.limits, history)
        summary = text.render(given, text.figures(facts), text.labelled(summary_rows(facts)))
        is_json = arguments.format == "json"
        print(json.dumps(record | given.as_json() | {"summary": summary}) if is_json else summary)
    return 0


def _ending(arguments: argparse.Namespace) -> Ending:
    outcome, exit_status = arguments.outcome, arguments.exit_status
    if arguments.pbs_status is not None:
        dialect = "torque" if arguments.scheduler == "torque" else "pbs"
        status = read_pbs_status(arguments.pbs_status, dialect)
        outcome = outcome or decide_outcome(status.outcome, status.rule, None)
        exit_status = status.exit_status
    now = time.time()
    ending = Ending(
        jobid=arguments.jobid,
        at=parse_moment(arguments.at, now).timestamp() if arguments.at else now,
        scheduler=arguments.scheduler,
        outcome=outcome,
        exit_status=exit_status,
        walltime=arguments.walltime or None,
        array_id=arguments.array_id,
    )
    try:
        ending.check()
    except ValueError as error:
        raise UsageError(f"cannot finish job {ending.jobid}: {error}") from error
    return ending


def _ask_agent(state_dir: Path, ending: Ending) -> tuple[dict[str, Any], History]:
    """Return the run as it will be once the agent has taken the ending in, and its like jobs."""

    def explain(error: Exception) -> str:
        return f"the ending is recorded, but no agent answers in {state_dir}: {reason_of(error)}"

    agent = HttpClient("the agent", state_dir, explain, TIMEOUT, MAX_ANSWER_BYTES)
    reply = agent.get("/api/v1/summary", {"jobid": ending.jobid})
    told = json.loads(reply.body) if reply.status == 200 else {"runs": []}
    if not (record := ending.choose_run(told["runs"])):
        raise CputallyError(
            f"the ending is recorded, but the agent has no run of job {ending.jobid}"
        )
    finished = record | ending.changes_to(record) | {"state": "finished"}
    limits: Any = SimpleNamespace(**told["advice"])
    like_jobs = told.get("like_jobs", {}).get(record["key"], ())
    return finished, History.of_latest(map(Use.from_json, like_jobs), limits)

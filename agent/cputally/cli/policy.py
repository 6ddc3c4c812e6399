"""See what the enforcement policy means, or try it on jobs that have already run."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from cputally.cli import options
from cputally.cli.sources import Sources, record_filter
from cputally.config.enforce import Enforce, Thresholds
from cputally.config.load import load
from cputally.config.schema import Config
from cputally.formats.profile_csv import read_profile
from cputally.host.facts import read_machine
from cputally.model.job import CPU_RULES, RULES, Job, Violation
from cputally.policy.explain import Overuse, explain
from cputally.policy.job_policy import exempts
from cputally.policy.replay import HardLimits, Outcome, Series, replay
from cputally.report import output, policy
from cputally.util.errors import UsageError
from cputally.util.text import printable

EXAMPLES = """  cputally policy explain --ncpus 16
  cputally policy explain --ncpus 16 --load 18 --config new.toml
  cputally policy replay profile.csv --ncpus 16
  cputally policy replay --since 7d --config new.toml"""

JOB_COLUMNS = ("jobid", "run", "scheduler", "user", "account", "ncpus", "start")


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    summary = "print the limits for a job of some size, and how long an overuse would last"
    explaining = options.add_action(commands, "explain", summary, EXAMPLES)
    explaining.add_argument("--ncpus", type=options.ncpus, metavar="N", required=True)
    explaining.add_argument(
        "--load", type=options.ncpus, action="append", metavar="CPUS", help="a steady load to try"
    )
    options.add_config(explaining)

    summary = "run the policy over a CSV profile, or else over the ledger's finished jobs"
    replaying = options.add_action(commands, "replay", summary, EXAMPLES)
    replaying.add_argument(
        "file", type=Path, nargs="?", metavar="FILE.csv", help="ours, or sh5util's"
    )
    options.add_request(replaying)
    replaying.add_argument("--node", metavar="HOST", help="which host of an sh5util extract")
    options.add_record_filter(replaying)
    options.add_sources(replaying)

    for command in (explaining, replaying):
        command.add_argument("--queue", metavar="Q", help="use this queue's thresholds")
        options.add_format(command)


def execute(arguments: argparse.Namespace) -> int:
    loaded = load(arguments.config)
    for warning in loaded.warnings:
        _note(warning)
    if arguments.action == "explain":
        _explain(arguments, loaded.config)
    elif arguments.file:
        _replay_file(arguments, loaded.config)
    else:
        _replay_ledger(arguments, loaded.config.enforce)
    return 0


def _note(message: str) -> None:
    print(f"cputally: {printable(message)}", file=sys.stderr)


def _threads(arguments: argparse.Namespace, config: Config) -> float:
    if not arguments.ncpus:
        raise UsageError("give --ncpus, above 0: the CPUs that the job asked for on one host")
    per_ncpu = read_machine().threads_per_core if config.node.ncpus_are_cores else 1
    threads: float = arguments.ncpus * per_ncpu
    return threads


def _explain(arguments: argparse.Namespace, config: Config) -> None:
    enforce = config.enforce
    explained = explain(
        enforce.thresholds(arguments.queue),
        enforce.smoothing,
        enforce.mode,
        arguments.ncpus,
        _threads(arguments, config),
        arguments.load or [],
    )
    whole = explained.model_dump(mode="json")
    if arguments.format == "json":
        output.write_json(whole)
    elif arguments.format == "csv":
        columns = ["ncpus", "cpuburst_limit_cpus", "cpuaverage_limit_cpus", *Overuse.model_fields]
        output.write_csv(columns, (whole | overuse for overuse in whole["overuse"]))
    else:
        policy.write_explanation(explained)


def _names_no_rule(enforce: Enforce) -> bool:
    sections = (enforce, *enforce.queues.values())
    return not any(section.model_fields_set.intersection(RULES) for section in sections)


def _tried(enforce: Enforce, queue: str | None) -> Thresholds:
    thresholds = enforce.thresholds(queue)
    return (
        thresholds.model_copy(update=dict.fromkeys(CPU_RULES, True))
        if _names_no_rule(enforce)
        else thresholds
    )


def _note_rules(enforce: Enforce) -> None:
    if _names_no_rule(enforce):
        _note("the config names no rule, so cpuburst and cpuaverage are both tried")


def _replay_file(arguments: argparse.Namespace, config: Config) -> None:
    threads, enforce = _threads(arguments, config), config.enforce
    series = read_profile(arguments.file, arguments.node)
    _note_rules(enforce)
    limits = HardLimits(arguments.mem, arguments.cput, arguments.walltime)
    given = {rule: True for rule, limit in limits._asdict().items() if limit}
    thresholds = _tried(enforce, arguments.queue).model_copy(update=given)
    outcome = replay(series, thresholds, enforce.smoothing, threads, limits)
    if arguments.format == "json":
        output.write_json(outcome.model_dump(mode="json"))
    elif arguments.format == "csv":
        output.write_csv(
            list(Violation.model_fields), outcome.model_dump(mode="json")["violations"]
        )
    else:
        policy.write_outcome(outcome)


def _replay_ledger(arguments: argparse.Namespace, enforce: Enforce) -> None:
    if any(getattr(arguments, name) for name in ("ncpus", "mem", "cput", "walltime", "node")):
        raise UsageError(
            "a request on the command line needs FILE.csv; the ledger's jobs have their own"
        )
    _note_rules(enforce)
    hits = list(_hits(arguments, enforce))
    rows = [
        job.model_dump(include=set(JOB_COLUMNS)) | hit.model_dump(mode="json") for job, hit in hits
    ]
    if arguments.format == "json":
        output.write_json_list(rows)
    elif arguments.format == "csv":
        flat = (row | violation for row in rows for violation in row["violations"])
        output.write_csv([*JOB_COLUMNS, *Violation.model_fields], flat)
    else:
        policy.write_hits(hits)


def _hits(arguments: argparse.Namespace, enforce: Enforce) -> Iterator[tuple[Job, Outcome]]:
    sources = Sources(arguments)
    replayed = skipped = 0
    for job in sources.archive.finished(record_filter(arguments)):
        account = job.account if job.account_source == "registered" else None
        queue = job.queue if job.queue_source == "registered" else None
        judged = not exempts(enforce.exempt, job.scheduler, job.user, job.uid, account, queue)
        rows = sources.profile(job) if judged and (job.threads or job.mem_request_bytes) else []
        if not rows:
            skipped += 1
            continue
        replayed += 1
        series = Series(
            [row.elapsed_seconds for row in rows],
            [row.cput_seconds for row in rows],
            [row.memory_resident_bytes for row in rows],
        )
        thresholds = _tried(enforce, arguments.queue or queue)
        outcome = replay(
            series, thresholds, enforce.smoothing, job.threads, HardLimits(job.mem_request_bytes)
        )
        if outcome.violations:
            yield job, outcome
    _note(
        f"replayed {replayed} runs; skipped {skipped} that are exempt, or lack a profile or "
        "a trusted request"
    )

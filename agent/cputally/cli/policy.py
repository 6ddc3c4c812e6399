"""See what the enforcement policy means, or try it on jobs that have already run."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from cputally.cli import options
from cputally.cli.cluster_sources import cluster_records, open_service, wants_cluster
from cputally.cli.sources import load_config, node_sources, record_filter
from cputally.config.enforce import Enforce, Exempt
from cputally.config.load import load
from cputally.config.schema import Config
from cputally.formats.profile_csv import read_profile
from cputally.host.facts import read_machine
from cputally.model.run import Run
from cputally.output import policy, render
from cputally.policy.explain import explain
from cputally.policy.job_policy import NO_POLICY, TrustedFacts, choose_policy
from cputally.policy.replay import Replayed, Series, names_no_rule, replay, trial_config
from cputally.sources.source import RecordSource
from cputally.util.errors import UsageError

EXAMPLES = """  cputally policy explain --ncpus 16
  cputally policy explain --ncpus 16 --load 18 --config new.toml
  cputally policy replay profile.csv --ncpus 16
  cputally policy replay --since 7d --config new.toml
  cputally policy replay --since 7d --config new.toml --server https://tally:19307"""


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
    options.add_cluster(replaying, or_local=True)

    for command in (explaining, replaying):
        command.add_argument("--queue", metavar="Q", help="use this queue's thresholds")
        options.add_format(command)


def execute(arguments: argparse.Namespace) -> int:
    loaded = load(arguments.config)
    for warning in loaded.warnings:
        render.note(warning)
    if arguments.action == "explain":
        _explain(arguments, loaded.config)
    elif arguments.file:
        _replay_file(arguments, loaded.config)
    else:
        _replay_ledger(arguments, loaded.config)
    return 0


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
    policy.write_explanation(explained, arguments.format)


def _note_rules(enforce: Enforce) -> None:
    if names_no_rule(enforce):
        render.note("the config names no rule, so cpuburst and cpuaverage are both tried")


def _replay_file(arguments: argparse.Namespace, config: Config) -> None:
    threads, enforce = _threads(arguments, config), config.enforce
    series = read_profile(arguments.file, arguments.node)
    _note_rules(enforce)
    # A profile is nobody's job, so no exemption applies to it.
    trial = trial_config(enforce, arguments.queue).with_keys(exempt=Exempt())
    facts = TrustedFacts(
        scheduler="",
        threads=threads,
        mem=arguments.mem,
        cput=arguments.cput,
        walltime=arguments.walltime,
    )
    outcome = replay(series, choose_policy(trial, facts, own_limits=True), trial.smoothing)
    policy.write_replayed(outcome, arguments.format)


def _replay_ledger(arguments: argparse.Namespace, config: Config) -> None:
    if any(getattr(arguments, name) for name in ("ncpus", "mem", "cput", "walltime", "node")):
        raise UsageError(
            "a request on the command line needs FILE.csv; the ledger's jobs have their own"
        )
    _note_rules(config.enforce)
    policy.write_hits(_hits(arguments, config), arguments.format)


def _hits(arguments: argparse.Namespace, config: Config) -> Iterator[tuple[Run, Replayed]]:
    own = load_config(arguments)
    if wants_cluster(arguments, own):
        with open_service(arguments, own) as service:
            records = cluster_records(arguments, service)
            records.with_profiles = True
            yield from _hits_in(records, arguments, config)
    else:
        yield from _hits_in(node_sources(arguments, own).records, arguments, config)


def _hits_in(
    records: RecordSource, arguments: argparse.Namespace, config: Config
) -> Iterator[tuple[Run, Replayed]]:
    trial = trial_config(config.enforce, arguments.queue)
    layouts = config.discovery.layouts()
    replayed = skipped = 0
    for job in records.finished(record_filter(arguments)):
        job_policy = choose_policy(trial, TrustedFacts.of_record(job, layouts))
        if job_policy == NO_POLICY or not (trace := records.trace(job.key)):
            skipped += 1
            continue
        replayed += 1
        outcome = replay(Series.of(trace.rows(job)), job_policy, trial.smoothing)
        if outcome.violations:
            yield job, outcome
    render.note(
        f"replayed {replayed} runs; skipped {skipped} that are exempt, or lack a profile or "
        "a trusted request"
    )

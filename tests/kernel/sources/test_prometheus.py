"""Three agents, each on a cgroup root of its own, and a real Prometheus with the shipped rules."""

import json

import pytest

from cputally.cli.main import main
from tests.support.cgroups import PBS_JOBS
from tests.support.paths import REPOSITORY
from tests.support.prometheus import prometheus
from tests.support.wait import wait_for

RULES = REPOSITORY / "packaging/prometheus/recording.rules.yml"
JOBID = '7[1].s"}\\é\ufffd'
CONFIG = '[exporter]\nlinger = "1h"'


@pytest.mark.slow
def test_a_jobs_total_is_the_sum_of_the_kernels_counters(sandbox, agents, tmp_path, capsys):
    roots = [sandbox.make(name) for name in "abc"]
    hosts = [agents(root.path, CONFIG, root.path.name).start() for root in roots]
    names = [host.url.removeprefix("http://") for host in hosts]
    counters = {}

    def begin(n, number, seconds):
        cgroup = roots[n].make(f"{PBS_JOBS}/{JOBID}")
        cgroup.sleep()
        flags = "--ncpus", "2", "--user", "ann", "--config", str(hosts[n].config_file)
        assert main(["register", JOBID, *flags]) == 0
        hosts[n].job(JOBID, run=number, ncpus=2)
        cgroup.burn(seconds)
        counters[names[n], number] = cgroup.cput
        return n, number, cgroup

    def end(n, number, cgroup):
        cgroup.empty()
        counters[names[n], number] = cgroup.cput
        hosts[n].job(JOBID, run=number, cput=pytest.approx(cgroup.cput, abs=1e-7))
        cgroup.remove()

    def report(form="json"):
        status = main(["job", JOBID, "--prometheus", server.url, "--format", form])
        printed = capsys.readouterr().out
        return printed if form != "json" else {} if status else json.loads(printed)

    def settled(*states):
        def agrees():
            runs = (job := report()).get("hosts", ())
            seen = {(run["host"], run["run"]): run["cput"] for run in runs}
            in_state = sorted(run["state"] for run in runs) == sorted(states)
            return in_state and seen == pytest.approx(counters, abs=1e-7) and job

        job, total = wait_for(agrees), pytest.approx(sum(counters.values()), abs=1e-6)
        assert job["cput"] == total
        wait_for(lambda: server.value("jobid:cputally_cpu_seconds:sum") == total)
        return job

    with prometheus(tmp_path / "prometheus", [host.url for host in hosts], [RULES]) as server:
        first = [begin(0, 1, 0.3), begin(1, 1, 0.05)]
        job = settled("running", "running")
        assert (job["state"], job["user"], job["ncpus"]) == ("running", "ann", 4)
        assert job["complete"]
        assert job["imbalance"] > 1
        wait_for(lambda: server.value('user:cputally_cpu_idle_cpus:rate5m{user="ann"}'))

        for run in first:
            end(*run)
        assert settled("finished", "finished")["state"] == "finished"
        hosts[0].reload('[exporter]\nlinger = "0s"')
        wait_for(lambda: not server.query(f'cputally_job_running{{instance="{names[0]}"}}'))
        assert settled("finished", "finished")["complete"]

        second = [begin(1, 2, 0.1), begin(2, 1, 0.2)]
        job = settled("finished", "finished", "running", "running")
        assert (job["attempts"], job["ncpus"], job["complete"]) == (2, 4, True)

        end(*second[0])
        hosts[2].stop()
        job = settled("finished", "finished", "finished", "unknown")
        assert not job["complete"]
        assert f"{names[2]}, run 1, is stale: its agent is not being scraped" in report("table")

        second[1][2].remove()
        hosts[2].start(names[2])
        job = settled(*["finished"] * 4)
        assert [run["host"] for run in job["hosts"] if run["data"] == "incomplete"] == [names[2]]
        assert len(report("csv").splitlines()) == 5

"""The cost of a sample and of a scrape, and resident memory, beside the floor and Netdata."""

import time
from pathlib import Path
from statistics import median

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import netdata
from benchmarks.rig import Floor, MeasuredAgent, make_jobs, on_one_cpu, report
from tests.support.cgroups import Sandbox

SCRAPES = 15


class Rendered:
    """The agent's own series, ready made, so that only prometheus-client's work is timed."""

    def __init__(self, text: str) -> None:
        self.families = list(text_string_to_metric_families(text))

    def collect(self) -> list:
        return self.families


def measure(
    work: Path,
    jobs: int,
    hz: int,
    target: float,
    memory_target: int,
    window: float,
    peer: bool,
    config: str,
) -> None:
    print(f"{jobs} jobs at {hz} Hz")
    with Sandbox() as sandbox:
        # Each has jobs of its own, so that none warms a cache for another.
        roots = {name: sandbox.make(name) for name in ("agent", "floor", "netdata")[: 2 + peer]}
        made = {name: make_jobs(root, jobs) for name, root in roots.items()}
        directory = work / f"agent-{jobs}"
        agent = MeasuredAgent(sandbox, directory, roots["agent"], hz, jobs, sampling=config).start()
        try:
            floor = Floor(sandbox, made["floor"], hz)
            rival = netdata.Netdata(sandbox, work / "netdata", roots["netdata"]) if peer else None
            time.sleep(netdata.SETTLE if rival else window / 2)
            _samples(agent, floor, rival, jobs * hz, target, window)
            _scrapes(agent)
            memory = agent.memory_mib("VmHWM")
            report(
                "peak resident memory",
                f"{memory:.1f} MiB",
                f"{memory_target}",
                memory <= memory_target,
            )
        finally:
            agent.close()


def _samples(
    agent: MeasuredAgent,
    floor: Floor,
    rival: netdata.Netdata | None,
    rate: int,
    target: float,
    window: float,
) -> None:
    cgroups = [agent.cgroup, floor.cgroup, *([rival.cgroup] if rival else [])]
    # A scrape takes the count before it renders, so that is when the count is dated.
    counted_at = time.monotonic()
    samples = agent.counter("samples_total")
    with on_one_cpu(cgroups):
        reads, began, before = floor.reads(), time.monotonic(), [each.cput for each in cgroups]
        time.sleep(window)
        used = [each.cput - earlier for each, earlier in zip(cgroups, before, strict=True)]
        reads, ended = floor.reads() - reads, time.monotonic()
    achieved = (agent.counter("samples_total") - samples) / (ended - counted_at)
    cost, floor_cost = used[0] / (achieved * (ended - began)), used[1] / reads
    report("share of the set rate", f"{achieved / rate:.1%}", "98%", achieved >= 0.98 * rate)
    report("the whole process, share of one CPU", f"{used[0] / (ended - began):.2%}")
    report("a sample: agent, floor", f"{cost * 1e6:.2f}, {floor_cost * 1e6:.2f} us")
    report("agent / floor", f"{cost / floor_cost:.2f}", f"{target}", cost <= target * floor_cost)
    if rival:
        sampled = rival.jobs_sampled()
        rival_cost = used[2] / (sampled * (ended - began))
        report(f"a sample: Netdata, on {sampled} jobs", f"{rival_cost * 1e6:.1f} us")
        report("agent / Netdata", f"{cost / rival_cost:.3f}", "0.2", cost <= rival_cost / 5)


def _scrapes(agent: MeasuredAgent) -> None:
    rendered = Rendered(agent.get("/metrics"))
    series = sum(len(family.samples) for family in rendered.families)
    overruns = agent.counter("sample_overruns_total")
    ratios, costs = [], []
    for _ in range(SCRAPES):
        began, before = time.monotonic(), agent.cgroup.cput
        agent.get("/metrics")
        took, scraping = time.monotonic() - began, agent.cgroup.cput - before
        # Sampling goes on meanwhile, so as long a time without a scrape is taken off.
        before, own = agent.cgroup.cput, time.thread_time()
        began = time.monotonic()
        generate_latest(rendered)
        rendering = time.thread_time() - own
        time.sleep(max(took - (time.monotonic() - began), 0))
        costs.append(scraping - (agent.cgroup.cput - before) * took / (time.monotonic() - began))
        ratios.append(costs[-1] / rendering)
    skipped = agent.counter("sample_overruns_total") - overruns
    report(f"a scrape of {series} series", f"{median(costs) * 1e3:.1f} ms")
    report(
        "scrape / prometheus-client alone", f"{median(ratios):.2f}", "1.2", median(ratios) <= 1.2
    )
    report(f"sweeps skipped in {SCRAPES} scrapes", f"{skipped:.0f}", "0", skipped == 0)

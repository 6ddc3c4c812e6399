import json

from cputally.util.cpulist import parse_cpu_list
from tests.support.wait import wait_for


def test_the_node_view_agrees_with_scontrol(slurm, agent):
    sizes = {"--cpus-per-task=1": 100, "--cpus-per-task=4": 400}
    jobids = [slurm.submit("sleep 600", cpus, f"--mem={mem}M") for cpus, mem in sizes.items()]
    for jobid in jobids:
        slurm.wait_for_state(jobid, "RUNNING")
    shown = {jobid: slurm.show(jobid) for jobid in jobids}
    for jobid in jobids:
        agent.job(jobid, state="running", when=lambda j: j["cpuset"] and j["memory_limit_bytes"])

    node = json.loads(agent.get("/api/v1/node"))
    assert (node["cores"], node["threads"], node["state"]) == (4, 8, "free")
    assert [vnode["cpuset"] for vnode in node["vnodes"]] == ["0-3", "4-7"]
    assert {job["jobid"] for job in node["jobs"]} == set(jobids)
    free = set(range(8))
    for job in node["jobs"]:
        # In this guest, Slurm's own numbers for CPUs are also the kernel's.
        cpus = parse_cpu_list(shown[job["jobid"]]["CPU_IDs"])
        free -= cpus
        assert parse_cpu_list(job["cpuset"]) == cpus
        assert job["ncpus"] == int(shown[job["jobid"]]["NumCPUs"])
        memory = sum(held.get("mem", 0) for held in job["holds"].values())
        assert memory == int(shown[job["jobid"]]["Mem"]) << 20
        for vnode in node["vnodes"]:
            held = job["holds"].get(vnode["name"], {}).get("ncpus", 0)
            assert held == len(cpus & parse_cpu_list(vnode["cpuset"]))
    assert (node["ncpus_assigned"], node["overlaps"]) == (6, [])
    assert {cpu for vnode in node["vnodes"] for cpu in parse_cpu_list(vnode["free_cpuset"])} == free

    answer = json.loads(agent.cli("node", "--fit", "nodes=1:ppn=4", "--format", "json").stdout)
    assert [(each["resource"], each["short_by"]) for each in answer["short"]] == [("ncpus", 2)]
    waiting = slurm.submit("true", "--cpus-per-task=4")
    wait_for(lambda: slurm.show(waiting)["Reason"] == "Resources")

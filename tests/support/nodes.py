"""Made-up hosts and jobs, for the node's view and the fit."""

from cputally.config.node import Node
from cputally.host.numa import NumaNode
from cputally.model.machine import Machine
from cputally.model.run import Run
from cputally.placement.survey import Load, survey

GIB = 1 << 30


def job(jobid, ncpus=None, **fields):
    fixed = {"key": jobid, "run": 1, "scheduler": "pbs", "host": "n1", "state": "running"}
    return Run(jobid=jobid, ncpus=ncpus, **fixed | fields)


def node_with(jobs=(), vnodes=2, cores=16, smt=1, busy=None, jobs_cpus=None, space=0, **settings):
    """Each vnode has 64 GiB. As in Linux, sibling threads are numbered after all cores."""
    all_cores = vnodes * cores
    core_of = {cpu: cpu % all_cores for cpu in range(all_cores * smt)}
    numa = [
        NumaNode(n, frozenset(cpu for cpu in core_of if core_of[cpu] // cores == n), 64 * GIB, GIB)
        for n in range(vnodes)
    ]
    machine = Machine("n1.example.org", "boot", 0.004, core_of, smt)
    return survey(machine, Node(**settings), Load(numa, busy, jobs_cpus), lambda _: space, jobs)

"""Measures what is not in a job's cgroup: the host's CPUs, memory, GPUs and energy."""

"""Keeps each run up to date from its cgroup, and tells observers of every change."""

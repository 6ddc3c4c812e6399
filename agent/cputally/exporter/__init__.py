"""Prometheus metrics and the read-only JSON API. A scrape reads memory, not cgroup files."""

"""One interface to jobs' records, from a ledger, an agent, Prometheus or the cluster service."""

"""Reading jobs' records: from a ledger, an agent or Prometheus, through one interface."""

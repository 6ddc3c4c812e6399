"""Writes the ledger. Reading it is in cputally.sources."""

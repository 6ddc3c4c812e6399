"""Holds jobs to their requests. `enforcer` decides, `executor` acts, and `service` joins them."""

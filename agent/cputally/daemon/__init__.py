"""Wires the stages together, and owns the threads."""

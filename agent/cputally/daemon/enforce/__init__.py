"""Holds jobs to their limits: decides, acts, and tells their owners."""

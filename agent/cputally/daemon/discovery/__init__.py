"""Finds which cgroups are jobs, whose they are and what they were given."""

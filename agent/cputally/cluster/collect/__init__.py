"""Pulls records, profiles and running jobs from the agents."""

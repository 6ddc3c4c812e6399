"""Which cgroups are jobs, and whose they are."""

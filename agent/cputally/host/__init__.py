"""This host: its cgroups, CPUs, mounts, devices, users and run_dir."""

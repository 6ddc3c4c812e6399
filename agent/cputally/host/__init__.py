"""What this host is: its cgroup2 mount, CPUs and clocks."""

"""What the process runs on: its event loop, worker threads, log, limits and systemd."""

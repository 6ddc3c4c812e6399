"""One durable record per run, with checkpoints and profiles, in SQLite."""

"""The agent's routes and metrics. They run on HTTP threads, and change nothing."""

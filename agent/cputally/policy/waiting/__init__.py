"""Why a job waits, or was refused, and what to do. `explain.explain_wait` is the way in."""

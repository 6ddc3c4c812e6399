"""`cputally run`: one job, with no scheduler and no agent."""

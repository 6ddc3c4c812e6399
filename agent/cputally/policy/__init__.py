"""Which limits apply to a job, and whether it broke them. Nothing here acts on a job."""

"""`make demo`: the cluster service on made-up jobs."""

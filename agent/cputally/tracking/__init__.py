"""Follows live runs: joins discovery, the sampler and the model, on one thread."""

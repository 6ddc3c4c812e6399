"""The Python side of the native sampler. The sampler itself is in /_fastpath."""

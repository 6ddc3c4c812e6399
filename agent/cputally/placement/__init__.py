"""Vnodes, who holds them, and whether a request fits. The daemon imports no `fit` code."""

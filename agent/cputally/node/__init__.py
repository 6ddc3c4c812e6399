"""The node as a scheduler sees it, and what would fit on it. The daemon imports no `fit` code."""

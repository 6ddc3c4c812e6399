"""Per-node cgroup v2 accounting for HPC batch clusters. Only `__all__` is public."""

__version__ = "0.2.0"
__all__ = ["__version__"]

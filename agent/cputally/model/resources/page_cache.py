"""Tells the page cache that a job works with from the cache that it only passed through.

The sampler reads these figures, and a Run keeps only the conclusion: `memory_needed_bytes`.
"""

from collections.abc import Mapping
from mmap import PAGESIZE
from typing import Annotated

from cputally.model.resources.declaration import FromFile, PeakOf, Resource

# A job is squeezed if it read this share of its peak a second time, after the kernel had dropped
# it, and also spent this share of its time waiting for memory. Streaming a file causes only waits.
SQUEEZED_REFAULTS = 0.25
SQUEEZED_STALL = 0.01


class PageCache(Resource):
    """The kernel calls a file's page active once it has been used twice."""

    marker_file = "memory.current"

    cache_active: Annotated[int | None, FromFile("memory.stat", "active_file")] = None
    cache_inactive: Annotated[int | None, FromFile("memory.stat", "inactive_file")] = None
    cache_mapped: Annotated[int | None, FromFile("memory.stat", "file_mapped")] = None
    cache_refaults: Annotated[int | None, FromFile("memory.stat", "workingset_refault_file")] = None
    cache_active_peak: Annotated[int | None, PeakOf("cache_active")] = None
    cache_mapped_peak: Annotated[int | None, PeakOf("cache_mapped")] = None
    cache_inactive_peak: Annotated[int | None, PeakOf("cache_inactive")] = None


def memory_needed(figures: Mapping[str, float], walltime: float) -> int | None:
    """Return a run's peak without the cache that it could have done without."""
    peak = max(figures.get("memory_peak_bytes", 0), figures.get("memory_sampled_peak_bytes", 0))
    if not peak or "cache_inactive_peak" not in figures:
        return None
    if _is_squeezed(figures, peak, walltime):
        return int(peak)
    in_use = max(figures.get("cache_active_peak", 0), figures.get("cache_mapped_peak", 0))
    # The two peaks may have met between samples, even if no sample saw them together.
    sampled = figures.get("memory_resident_peak_bytes", 0) + in_use
    # What the cache cannot account for was a spike between two samples.
    unexplained = peak - figures["cache_inactive_peak"]
    return int(min(max(sampled, unexplained), peak))


def _is_squeezed(figures: Mapping[str, float], peak: float, walltime: float) -> bool:
    """Tell whether the job suffered for lack of cache. A kernel may give only one of the signs."""
    signs = []
    if "cache_refaults" in figures:
        signs.append(figures["cache_refaults"] * PAGESIZE >= SQUEEZED_REFAULTS * peak)
    if "memory_stalled" in figures:
        signs.append(figures["memory_stalled"] >= SQUEEZED_STALL * walltime)
    return bool(signs) and all(signs)

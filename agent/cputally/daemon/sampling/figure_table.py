"""Tells the native sampler what to read, from the resources' declarations."""

from collections import defaultdict
from collections.abc import Sequence

from cputally._fastpath import FigureTable
from cputally.host.cgroup_files import CPU_STAT
from cputally.model.resources.declaration import Figure, FromFile, PeakOf, SumOf


def figure_table(figures: Sequence[Figure]) -> FigureTable:
    by_file: dict[str, dict[str, FromFile]] = defaultdict(dict)
    marker_of: dict[str, str] = {}
    for figure in figures:
        if isinstance(source := figure.source, FromFile):
            by_file[source.file][figure.name] = source
            if figure.marker_file and figure.marker_file != source.file:
                marker_of[source.file] = figure.marker_file

    table = FigureTable()
    # cpu.stat goes first, to be read for every sample. A marker goes before the files that need it.
    for file in sorted(by_file, key=lambda file: (file != CPU_STAT, file in marker_of)):
        table.add_file(file, by_file[file], needs=marker_of.get(file))
    for figure in figures:
        match figure.source:
            case SumOf(left, right):
                table.add_sum(figure.name, left, right)
            case PeakOf("usage_cpus"):
                pass  # the usage window keeps its own peak
            case PeakOf(other):
                table.add_peak(figure.name, other)
    return table

"""Reads and writes: on local block devices, and by system calls on any file system."""

from typing import Annotated

from cputally.model.resources.declaration import Counter, Display, FromFile, InProfile, Resource
from cputally.model.units import BYTES


class Io(Resource):
    io_read_bytes: Annotated[
        int | None,
        FromFile("io.stat", "rbytes", by_disk=True),
        Counter("io_read_bytes_total", "Read from local disks; not from NFS or Lustre."),
        Display("DISK READ", BYTES, ("Local disk", "read {}"), total="sum", top_priority=11),
        InProfile(1),
    ] = None
    io_write_bytes: Annotated[
        int | None,
        FromFile("io.stat", "wbytes", by_disk=True),
        Counter("io_write_bytes_total", "Written to local disks; not to NFS or Lustre."),
        Display(
            "DISK WRITTEN",
            BYTES,
            ("Local disk", "written {}"),
            total="sum",
            top_priority=10,
        ),
        InProfile(2),
    ] = None
    # These three are from looks at its processes. Pipes and cache hits count, and mapped files not.
    syscall_read_bytes: Annotated[
        int | None,
        Counter("syscall_read_bytes_total", "Read from any file system, pipe or cache."),
        Display("READ", BYTES, ("All I/O", "read at least {}"), total="sum"),
        InProfile(7),
    ] = None
    syscall_write_bytes: Annotated[
        int | None,
        Counter("syscall_write_bytes_total", "Written to any file system or pipe."),
        Display("WRITTEN", BYTES, ("All I/O", "written at least {}"), total="sum"),
        InProfile(8),
    ] = None
    io_waiting: float | None = None  # seconds in which some of its tasks waited for I/O

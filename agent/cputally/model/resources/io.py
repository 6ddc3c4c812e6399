"""Reads and writes on local block devices. NFS, Lustre and the page cache are not in them."""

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
            ("Local disk", "written {} (NFS and Lustre are not counted)"),
            total="sum",
            top_priority=10,
        ),
        InProfile(2),
    ] = None

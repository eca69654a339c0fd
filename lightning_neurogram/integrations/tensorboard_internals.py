"""Writes to TensorBoard's event files through the private parts of its writer."""

import os
import shutil
import struct
import sys
from typing import Any

import google_crc32c

_RESERVE_BYTES = 64 * 2**20  # Disk space to leave for the user's own logs and checkpoints.


def event_writer_of(summary_writer: Any) -> Any:
    return summary_writer._get_file_writer().event_writer


def writes_locally(writer: Any) -> bool:
    return os.path.isfile(writer._file_name)


def append_event(writer: Any, event: bytes) -> None:
    """Appends an event to an `EventFileWriter`'s file from the calling thread, and not through the writer's own thread.

    There are three reasons. A failed write raises here, and does not end the thread that writes the user's logs. That
    thread computes checksums in pure Python, which holds up training for 0.1 s a megabyte. And a Ctrl-C during a `put`
    on its queue makes closing the writer hang for two minutes.
    """
    length, path = struct.pack("<Q", len(event)), writer._file_name
    record = b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, event))
    with writer._async_writer._lock:
        writer._async_writer._check_worker_status()
        writer._async_writer._byte_queue.join()
        size = os.path.getsize(path) if os.path.isfile(path) else None
        if size is not None and len(record) > _free_bytes(path, size):
            raise OSError("there is too little room left beside the event file")
        try:
            writer._general_file_writer.write(record)
        except OSError:
            if size is not None:  # Half a record would hide all later ones.
                os.truncate(path, size)
            raise


def masked_crc32c(data: bytes) -> int:
    """The checksum of a record in an event file."""
    checksum = google_crc32c.value(bytes(data))
    return int((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32


def _free_bytes(path: str, size: int) -> float:
    """Returns how far a file of `size` bytes may grow, given the disk and the process's limit on file size."""
    room: float = shutil.disk_usage(path).free - _RESERVE_BYTES
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
            room = min(room, limit - min(_RESERVE_BYTES, limit / 2) - size)
    return room

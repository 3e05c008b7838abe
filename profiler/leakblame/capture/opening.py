"""Opens whatever the user named: a capture or memray's file, with a request log or without."""

from pathlib import Path

from . import memray_file, reader
from .model import Capture


def open_capture(path: Path, request_log: Path | None = None) -> Capture:
    capture = memray_file.read(path) if memray_file.is_one(path) else reader.read(path)
    if request_log:
        from .request_log import add_requests  # pandas is slow to import

        add_requests(capture, request_log)
    return capture

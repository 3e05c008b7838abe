"""Opens the path that the user named, which is a capture or a memray file, and adds a request log if there is one."""

from pathlib import Path

from ..errors import LeakblameError
from .model import Capture
from .reading import memray_file, reader
from .scope import WHOLE, Scope


def open_capture(path: Path, request_log: Path | None = None, scope: Scope = WHOLE) -> Capture:
    if memray_file.is_one(path) and scope.is_a_part:
        raise LeakblameError("--since and --until do not apply to a memray file. Leave them out.")
    capture = memray_file.read(path) if memray_file.is_one(path) else reader.read(path, scope)
    if request_log:
        from .request_logs.requests import add_requests  # pandas is slow to import

        add_requests(capture, request_log, scope.log_label)
    return capture

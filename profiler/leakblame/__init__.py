"""Finds which requests left memory behind in an inference server, and from which line."""

from __future__ import annotations

import os

from .errors import LeakblameError
from .inside.request import batch, request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .report.api import Capture

__all__ = ["LeakblameError", "batch", "get_include", "open", "request"]


def open(path: str | os.PathLike[str], requests: str | os.PathLike[str] | None = None) -> Capture:
    """Opens a capture, or a memray file, for analysis. `requests` is a request log, as in `report --requests`."""
    from .report.api import Capture

    return Capture._open(path, requests)


def get_include() -> str:
    """The folder that holds leakblame.h, for a C compiler's -I."""
    return os.path.join(os.path.dirname(__file__), "include")


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext leakblame`."""
    from .cli.magic import cell_magic

    shell.register_magic_function(lambda line, cell: cell_magic(shell, line, cell), "cell", "leakblame")

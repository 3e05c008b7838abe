"""The memory that `report`, `check` and `top` keep within. They may run in the server's own container."""

import os
import sys

from ..capture.scope import Moment, Scope
from ..errors import LeakblameError
from ..record import headroom
from ..sizes import format_size

_MOST_ROWS = 200_000
"""The most rows that are kept of one capture. The rest are thinned, so that a report takes about the same memory
however long the run was. The target in docs/figures.md is 200 MiB."""
_MOST_IN_A_FLEET = 1_000_000
"""The most rows that are kept of several captures together, so that memory stays bounded with many replicas."""
_LEAST_ROWS = 2000
"""Each capture may have this many rows, however little memory is free and however many replicas share it."""


def scope(captures: int = 1, since: Moment | None = None, until: Moment | None = None) -> Scope:
    """Decides how much of each capture to read, from the memory that is free. It refuses if there is too little.

    Call it before importing numpy, since the import alone may take too much. `headroom.stay_clear` may have imported
    numpy already, and that is allowed for.
    """
    if (free := headroom.free_bytes() + headroom.FOR_NUMPY * ("numpy" in sys.modules)) < headroom.LEAST:
        raise LeakblameError(
            f"only {format_size(max(free, 0))} is free under this container's memory limit, and reading a capture "
            f"takes {format_size(headroom.LEAST)}. So as not to cause an OOM kill, copy it out and read it elsewhere."
        )
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    rows = headroom.rows_within(free, min(_MOST_ROWS * captures, _MOST_IN_A_FLEET))
    each = max(rows // captures, _LEAST_ROWS)
    return Scope(since, until, most_rows=each, bytes_for_names=headroom.for_names(free, rows))

"""Reads the figures of libraries' GPU pools as requests end. CUDA is never initialized from here."""

from __future__ import annotations

import time

from . import native, patching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    Read = Callable[[bool], Iterable[tuple[int, int, int]]]
    """Yields each device with its bytes in use and reserved.
    If the argument is true, it may also search for new devices."""

LIBRARIES = "PyTorch", "CuPy", "JAX"
"""A library's index here is its number in the capture."""
PINNED = 255
"""The device number that stands for pinned host memory."""
_TENSORS, _GAUGE = 10, 9
_SHARE_OF_TIME = 0.01
_MOST_CREDIT = 0.2


class _Readers:
    """Reads the pools when a request ends, unless reading has already taken more than its share of the time."""

    def __init__(self) -> None:
        self.pools: dict[str, tuple[Read, Callable[[], bool]]] = {}
        self._credit, self._read_at, self._surveyed_at = _MOST_CREDIT, 0.0, 0.0
        self._was_quiet = False

    def __call__(self, handle: int) -> None:
        now, quiet = time.monotonic(), not native.in_flight()
        credit = min(self._credit + (now - self._read_at) * _SHARE_OF_TIME, _MOST_CREDIT)
        # A change is charged to this request only if no other request has run since the last reading.
        owner, self._was_quiet = handle if quiet and self._was_quiet else 0, quiet and credit > 0
        if credit <= 0 or (not quiet and now - self._read_at < 0.02):
            return
        survey = now - self._surveyed_at > 0.25
        self._surveyed_at = now if survey else self._surveyed_at
        for library, (read, hides_blocks) in list(self.pools.items()):
            for device, used, reserved in read(survey):
                key = LIBRARIES.index(library) << 8 | device
                if device != PINNED and hides_blocks():
                    native.gauge(_TENSORS, key, used, owner, f"tensors on GPU {device}", library, 0)
                if survey:
                    native.event(_GAUGE, key, used, reserved)
        self._read_at = time.monotonic()
        self._credit = credit - (self._read_at - now)


_readers = _Readers()


def follow(library: str, read: Read, hides_blocks: Callable[[], bool] = lambda: True) -> None:
    def make() -> Callable[[], object]:
        _readers.pools[library] = read, hides_blocks
        native.observe_requests(_readers)
        return lambda: _readers.pools.pop(library, None)

    patching.change(make)

"""The settings of a capture that `run` and `attach` have in common."""

from pathlib import Path
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int


class Settings(NamedTuple):
    folder: Path
    interval: int
    """The mean bytes between samples. 0 lets the shim adapt it, and 1 records every block."""
    max_size: int | None = None
    rolling: int | None = None
    listen: Address | None = None
    walks: bool = True

"""What `run` and `attach` are both told about the capture."""

from pathlib import Path
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int


class Settings(NamedTuple):
    folder: Path
    interval: int
    """Bytes between samples; 0 adapts and 1 is exact."""
    max_size: int | None = None
    rolling: int | None = None
    listen: Address | None = None
    walks: bool = True

"""Sizes and durations, as people type and read them."""

import re

from .errors import LeakblameError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?(b|bytes?)?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """K, Ki and KiB are 1,024 bytes; KB is 1,000."""
    match = _SIZE.fullmatch(text.strip())
    if not match or len(text) > 30:
        raise LeakblameError(f"{text!r} is not a size. Write it like 4096, 64K, 64KiB or 1.5 MB.")
    number, prefix, binary, suffix = match.groups()
    base = 1000 if suffix and not binary else 1024
    return round(float(number) * int(base ** (" kmgt".index(prefix.lower()) if prefix else 0)))


def format_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(count) < 1023.5 or unit == "TiB":
            break
        count /= 1024
    whole = abs(count) >= 99.95 or (unit == "B" and (abs(count) >= 10 or count == int(count)))
    return f"{count:.{0 if whole else 1}f} {unit}"


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 0.1 else 3}f} s"

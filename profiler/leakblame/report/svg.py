"""A flame graph as a plain picture, with no script."""

import html
import zlib
from dataclasses import dataclass, field

from ..analyze.tables import blame
from ..analyze.tables.blame import Owner
from ..analyze.views import profile
from ..capture.format.image import Array
from ..capture.stacks import Frame, Stacks
from ..sizes import format_size
from ..text import printable

_WIDTH, _ROW, _TOP, _LETTER = 1200, 19, 34, 7.3
_HUES = {Owner.USER: 14, Owner.LIBRARY: 42, Owner.STANDARD: 58, Owner.NATIVE: 200}


@dataclass
class _Box:
    bytes: float = 0.0
    children: dict[Frame, "_Box"] = field(default_factory=dict)


def frame_name(frame: Frame) -> str:
    file = frame.file.rpartition("/")[2]
    where = f" ({file}:{frame.line})" if frame.line else "" if "+0x" in frame.function else f" ({file})"
    return printable(frame.function + where)


def _colour(frame: Frame) -> str:
    hue = _HUES.get(blame.owner(frame))
    return f"hsl({hue or 0},{85 if hue else 0}%,{68 + zlib.crc32(frame.function.encode(errors='replace')) % 12}%)"


def draw(stacks: Stacks, samples: Array, title: str) -> str:
    """Draws the samples as an SVG flame graph, with callers above the functions that they call."""
    root = _Box()
    for stack, size in profile.merged(samples, "stack")[["stack", "bytes"]].tolist():
        box = root
        box.bytes += size
        for frame in blame.shown(stacks.path(stack)) or [Frame("no stack", "", None, "native")]:
            box = box.children.setdefault(frame, _Box())
            box.bytes += size
    shapes, deepest, waiting = [], 0, [(root, 0.0, 0)]
    while waiting:
        box, x, depth = waiting.pop()
        for frame, child in sorted(box.children.items(), key=lambda item: -item[1].bytes):
            width, y, name = child.bytes / root.bytes * _WIDTH, _TOP + depth * _ROW, frame_name(frame)
            if width < 0.5:
                break
            room = int((width - 6) / _LETTER)
            label = name if len(name) <= room else f"{name[: room - 1]}…" if room > 3 else ""
            shapes.append(
                f"<g><title>{html.escape(name)}: {format_size(child.bytes)}, {child.bytes / root.bytes:.1%}</title>"
                f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_ROW - 1}" rx="2" fill="{_colour(frame)}" '
                f'stroke="#fff" stroke-width=".5"/><text x="{x + 4:.1f}" y="{y + 13}">{html.escape(label)}</text></g>'
            )
            waiting.append((child, x, depth + 1))
            x, deepest = x + width, max(deepest, depth)
    height = _TOP + (deepest + 1) * _ROW + 6
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="monospace" font-size="12"><rect width="100%" height="100%" fill="#fff"/>'
        f'<text x="4" y="22" font-size="16" font-weight="bold">'
        f"{html.escape(printable(title))}: {format_size(root.bytes)}</text>\n" + "\n".join(shapes) + "</svg>\n"
    )

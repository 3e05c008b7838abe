"""Every stack of a capture, as paths in one tree. Node 0 is the empty stack."""

from typing import NamedTuple


class Frame(NamedTuple):
    function: str
    file: str
    """The source file; for native code without debug information, the library."""
    line: int | None
    language: str
    module: str = ""
    """For native code, the path of its library. For Python, the folder of its package if that is an installed
    library."""


class Stacks:
    def __init__(self) -> None:
        self.parents = [0]
        self.frames = [Frame("", "", None, "")]
        self._children: dict[tuple[int, Frame], int] = {}

    def child(self, parent: int, frame: Frame) -> int:
        """The node for `frame` under `parent`, added if it is new.
        A child's number is always higher than its parent's."""
        node = self._children.setdefault((parent, frame), len(self.parents))
        if node == len(self.parents):
            self.parents.append(parent)
            self.frames.append(frame)
        return node

    def lineage(self, node: int) -> list[int]:
        """The nodes on the path to `node`, outermost first."""
        nodes = []
        while node:
            nodes.append(node)
            node = self.parents[node]
        return nodes[::-1]

    def path(self, node: int) -> list[Frame]:
        return [self.frames[at] for at in self.lineage(node)]

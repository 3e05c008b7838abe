"""Names the frames of one image's stacks, and merges those stacks into the capture's."""

from collections.abc import Callable

import numpy as np

from ..compaction.references import parent_places, with_ancestors
from ..format.image import Array, Image
from ..format.layout import OFFSET_BITS, PYTHON_FRAME, TextType
from ..stacks import Frame, Stacks
from ..steps import positions
from .libraries import Libraries
from .native import Module, Symbols

_CONSTRUCTOR_SHIM = "__init__"
"""The file name of the frame that CPython, from 3.13, puts between a call to a class and its `__init__`."""


class ImageFrames:
    def __init__(self, image: Image, symbols: Symbols, libraries: Libraries) -> None:
        """Tells `symbols` which native addresses will be asked for."""
        self._symbols, self._package = symbols, libraries.package_of
        self._modules = {t.key: Module(t.first, t.second) for t in image.texts if t.type == TextType.MODULE}
        self._python = {t.key: t for t in image.texts if t.type == TextType.FRAME}
        nodes = image.nodes[np.unique(image.nodes["id"], return_index=True)[1]]
        users = image.rows, image.events, *(parts for _, parts in image.peaks)
        named = np.unique(np.concatenate([table["stack"] for table in users]))
        places = positions(np.ascontiguousarray(nodes["id"]), named)
        self._used = nodes[with_ancestors(parent_places(nodes), places)]
        for word in np.unique(self._used["frame"]).tolist():
            if module := self._modules.get(word >> OFFSET_BITS):
                symbols.want(module, word & ((1 << OFFSET_BITS) - 1))

    def _frames(self, word: int) -> list[Frame]:
        if word & PYTHON_FRAME:
            text = self._python.get(word)
            if not text or text.second == _CONSTRUCTOR_SHIM:
                return []
            return [Frame(text.first, text.second, text.number, "python", self._package(text.second))]
        module = self._modules.get(word >> OFFSET_BITS)
        return self._symbols.frames(module, word & ((1 << OFFSET_BITS) - 1)) if module else []

    def merge_into(self, stacks: Stacks) -> Callable[[Array], Array]:
        """Adds the image's stacks to `stacks`, and gives a function from the image's node IDs to the capture's.
        Each node must come after its parent."""
        merged: list[int] = []
        named: dict[int, list[Frame]] = {}
        for parent, word in zip(parent_places(self._used).tolist(), self._used["frame"].tolist(), strict=True):
            if word not in named:
                named[word] = self._frames(word)
            node = merged[parent] if parent >= 0 else 0
            for frame in named[word]:
                node = stacks.child(node, frame)
            merged.append(node)
        ids, nodes = np.ascontiguousarray(self._used["id"]), np.array([*merged, 0], np.int32)
        return lambda own: nodes[positions(ids, own)]

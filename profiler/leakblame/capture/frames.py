"""Turns one image's stack nodes into the capture's, with names."""

import numpy as np

from .image import Array, Image, TextType
from .libraries import Libraries
from .stacks import Frame, Stacks
from .symbols import Module, Symbols

_PYTHON = 1 << 63
_OFFSET_BITS = 44
_DEEPEST = 400  # the shim writes at most 320 frames; more is damage


class ImageFrames:
    def __init__(self, image: Image, symbols: Symbols, libraries: Libraries) -> None:
        """Tells `symbols` which native addresses will be asked for."""
        self._symbols, self._package = symbols, libraries.package_of
        self._modules = {t.key: Module(t.first, t.second) for t in image.texts if t.type == TextType.MODULE}
        self._python = {t.key: t for t in image.texts if t.type == TextType.FRAME}
        # Nodes are numbered from 1 in the order written, each after its parent.
        numbers = np.arange(len(image.nodes) + 1)
        parents = np.concatenate([[0], image.nodes["parent"]]).astype(np.int64)
        self._parents = np.where(parents < numbers, parents, 0)
        self._words = np.concatenate([np.zeros(1, np.uint64), image.nodes["frame"]])
        used = np.zeros(len(numbers), bool)
        reached = np.unique(np.concatenate([image.rows["stack"], image.events["stack"]]))
        reached = reached[reached < len(numbers)]
        for _ in range(_DEEPEST):
            reached = reached[~used[reached]]
            if not len(reached):
                break
            used[reached] = True
            reached = np.unique(self._parents[reached])
        self._used = np.flatnonzero(used[1:]) + 1
        for word in np.unique(self._words[self._used]).tolist():
            if module := self._modules.get(word >> _OFFSET_BITS):
                symbols.want(module, word & ((1 << _OFFSET_BITS) - 1))

    def _frames(self, word: int) -> list[Frame]:
        if word & _PYTHON:
            text = self._python.get(word)
            return [Frame(text.first, text.second, text.number, "python", self._package(text.second))] if text else []
        module = self._modules.get(word >> _OFFSET_BITS)
        return self._symbols.frames(module, word & ((1 << _OFFSET_BITS) - 1)) if module else []

    def merge_into(self, stacks: Stacks) -> Array:
        """The capture's node for each of the image's, with one more 0 at the end for numbers out of range."""
        merged = [0] * (len(self._parents) + 1)
        named: dict[int, list[Frame]] = {}
        columns = self._used, self._parents[self._used], self._words[self._used]
        for number, parent, word in zip(*(column.tolist() for column in columns), strict=True):
            if word not in named:
                named[word] = self._frames(word)
            node = merged[parent]
            for frame in named[word]:
                node = stacks.child(node, frame)
            merged[number] = node
        return np.array(merged, np.int32)

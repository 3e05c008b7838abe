"""Makes labels from a log's paths. A raw path may hold a user's data, so such segments are replaced by {id}, as in
preload/requests/segments.c."""

import re
from collections import defaultdict

import numpy as np

from ..format.image import Array

_MOST_SIBLINGS, _MOST_MODELS, _LONGEST_WORD = 20, 200, 24
_MOST_UNSETTLED, _LONGEST_LABEL = 20_000, 200
TOO_MANY = "(too many labels)"
_ANY = "{id}"
_NO_SLASH = "\0"
"""Stands before the first segment of a path that does not begin with a slash."""
_ONLY_A_HOST = re.compile(r"\w+://[^/]*$")
_METHODS = {"GET", "POST", "PUT", "DELETE", "HEAD", "PATCH", "QUERY", "OPTIONS", "CONNECT", "TRACE", ""}
_NO_PART_OF_A_LABEL = re.compile(r"\w+://[^/]*(?=/)|[?#].*| HTTP/[\d.]+$")
_METHOD_AND_PATH = re.compile(r"(?:(\S+) )?(/.*)", re.DOTALL)
_WORD = re.compile(r"(?:[^\W\dA-Z]|[A-Z](?=[a-z]{2})|[-.{}])*|v\d[a-z\d]{0,6}")
_MODEL = re.compile(r"[\w.{}-]{1,64}", re.ASCII)

Key = tuple[str, tuple[str, ...], bool]
"""A label's start, the segments of its raw path if it has one, and whether the request succeeded."""


def _segments(path: str) -> tuple[str, ...]:
    """Splits a path into segments, each with the slash or colon before it. A segment that does not look like a word
    becomes {id}."""
    found: list[str] = []
    for segment in re.findall(r"(?s).[^/:]*", path):
        word = segment[1:]
        is_word = len(word) <= _LONGEST_WORD and _WORD.fullmatch(word)
        found.append(
            segment if is_word or (found[-1:] == ["/models"] and _MODEL.fullmatch(word)) else segment[0] + _ANY
        )
    return tuple(found)


class Labels:
    """Gives each label a number. Whether a segment of a path is fixed or is data shows only after many requests, so
    `settle` merges labels and renumbers them."""

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}
        self._with_many: set[tuple[str, ...]] = set()

    def number(self, method: str, text: str, status: float, has_succeeded: bool, is_raw: bool) -> int:
        """The number of a request's label. `is_raw` says whether `text` is a raw path that may hold data. It is False
        for a route or a model that the server has logged, and for a field that the user chose."""
        text = _NO_PART_OF_A_LABEL.sub("", _ONLY_A_HOST.sub("/", text))[:_LONGEST_LABEL]
        start, path = "", _NO_SLASH + text
        if parts := _METHOD_AND_PATH.fullmatch(text):
            method, path = (parts[1] or method).upper(), parts[2]
            start = f"{method if method in _METHODS else 'OTHER'} ".lstrip()
        if not is_raw or not text:
            key: Key = (start + path).removeprefix(_NO_SLASH) or "request", (), True
        elif status in (404, 405):
            key = f"{start}(unmatched)", (), True
        else:
            key = start, _segments(path), has_succeeded and method != "OPTIONS"
        return self._numbers.setdefault(key, len(self._numbers))

    def is_crowded(self) -> bool:
        return len(self._numbers) > _MOST_UNSETTLED

    def _without_data(self, keys: list[Key]) -> list[Key]:
        routes = {start for start, segments, _ in keys if not segments}
        keys = [(text, (), True) if (text := key[0] + "".join(key[1])) in routes else key for key in keys]
        paths = [list(segments) for _, segments, _ in keys]
        for depth in range(max(map(len, paths), default=0)):
            deep_enough = [(path, key[2]) for path, key in zip(paths, keys, strict=True) if len(path) > depth]
            words = defaultdict(set)
            for path, has_succeeded in deep_enough:
                if has_succeeded and path[depth][1:] not in ("", _ANY):
                    words[tuple(path[:depth])].add(path[depth])
            for parent, siblings in words.items():
                if len(siblings) > (_MOST_MODELS if parent[-1:] == ("/models",) else _MOST_SIBLINGS):
                    self._with_many.add(parent)
            for path, _ in deep_enough:
                parent = tuple(path[:depth])
                if path[depth][1:] and (parent in self._with_many or path[depth] not in words[parent]):
                    path[depth] = path[depth][0] + _ANY
        return [(key[0], tuple(path), key[2]) for path, key in zip(paths, keys, strict=True)]

    def settle(self) -> Array:
        """Replaces the segments that have turned out to be data with {id}. Returns the new number for each old one."""
        keys, self._numbers = self._without_data(list(self._numbers)), {}
        numbers = []
        for key in keys:
            has_room = key in self._numbers or len(self._numbers) < _MOST_UNSETTLED / 2
            numbers.append(self._numbers.setdefault(key if has_room else (TOO_MANY, (), True), len(self._numbers)))
        return np.array(numbers, np.int32)

    def names(self) -> list[str]:
        """The name of each label, by its number. Call `settle` first. Several numbers may have the same name."""
        return [start + "".join(segments).removeprefix(_NO_SLASH) for start, segments, _ in self._numbers]

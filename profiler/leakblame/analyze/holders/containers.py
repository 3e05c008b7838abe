"""Finds the holder on a block's path.

That is the outermost object at which the items fan out. The heap walk has marked it, having cut it to prove that
(preload/holders/fan_outs.c). Where it saw too few items for that, the holder is the container with most of them.
"""

from collections import Counter
from math import inf

from ...capture.format.image import Array
from ...capture.format.layout import Link, Role, Shape
from ...capture.heap_walks import HeapWalk, Hop

_LONG_SPAN = 1 / 8
"""Births are far apart if they span this share of the time in which all the heap walk's blocks were born. One request's
blocks span much less."""
_LEAST_BRANCHES = 4
"""The fewest items that make a container a candidate for the holder. A small fixed structure has fewer."""
_MORE_THAN_A_POOL = 64
"""So many threads that run one function are a holder, even if the heap walk did not see them pile up."""
_LEAST_CHAIN = 3
"""The fewest links in a row, of one name and type, that make a chain such as a linked list."""
_CACHES = (Shape.LRU_CACHE, Shape.CACHETOOLS)
_SHARED_SHARE = 0.25
"""A cache's limit is not trusted if over this share of its items have other references, as eviction would not free
them."""
_LRU_NODE = "functools._lru_list_elem"
"""An lru_cache has two references to each of its own nodes, from its dict and from its list."""
_SHARED_IN_USE = 2
"""This many shared items are allowed in any case, as requests in flight may be using them."""


def has_items(hop: Hop) -> bool:
    return hop.items >= 0 and hop.shape not in (Shape.BUFFER, Shape.ARRAY, Shape.GLOBAL, Shape.THREADS)


def has_a_limit(hop: Hop) -> bool:
    """Whether the hop has a limit that its type is known to enforce."""
    return hop.limit >= 0 and hop.shape in (*_CACHES, Shape.DEQUE)


def _owner(hops: list[Hop], at: int) -> int:
    return at - 2 if at >= 2 and hops[at - 1].link == Link.ATTRIBUTES else at - 1


def stated_limit(hops: list[Hop], at: int) -> int | None:
    """The limit in an attribute of the container at `at`, or of the object that wraps it."""
    wrapper = [hops[_owner(hops, at)]] if at and hops[at].name else []
    return next((hop.limit for hop in (hops[at], *wrapper) if hop.limit >= 0 and not has_a_limit(hop)), None)


def _is_sizeable(hop: Hop) -> bool:
    is_namespace = hop.shape == Shape.MODULE or hop.link == Link.ATTRIBUTES
    return has_items(hop) and hop.items >= _LEAST_BRANCHES and not is_namespace


def _chain_start(hops: list[Hop]) -> int | None:
    """Where a chain such as a linked list starts, or None: the first of several objects of one type that each lead to
    the next by one name."""
    objects = [at for at, hop in enumerate(hops) if hop.link != Link.ATTRIBUTES]
    for first in range(len(objects) - _LEAST_CHAIN):
        head, *rest = (hops[at] for at in objects[first : first + _LEAST_CHAIN + 1])
        if rest[0].name and all((hop.type, hop.name) == (head.type, rest[0].name) for hop in rest):
            return objects[first]
    return None


def owning_cache(hops: list[Hop], at: int) -> int:
    """The index of the cache that owns the hop at `at`, or else `at`. A cache's internal dicts and lists are reported
    as the cache itself."""
    above = _owner(hops, at)
    if above < 0 or hops[above].shape not in _CACHES:
        return at
    if hops[above].shape == Shape.CACHETOOLS:
        return above
    return above if hops[at].type == "dict" and hops[at].items == hops[above].items else at


class Tree:
    """A heap walk's hops, with the births of the blocks under each."""

    def __init__(self, walk: HeapWalk, ends: Array, born: Array) -> None:
        """`ends` has the hop of each block, and `born` its time of birth."""
        self.walk, hops = walk, walk.hops
        self._first, self._last, self._blocks = [inf] * len(hops), [-inf] * len(hops), [0] * len(hops)
        self._branches: Counter[int] = Counter()
        """For each hop, how many of its children are items."""
        self._unnamed: Counter[int] = Counter()
        """For each hop, how many of its children are neither items nor named attributes, as in a C or C++ type."""
        self._aging, self._alike = Counter[int](), Counter[int]()
        """For each hop, how many of its items have blocks born far apart (`_aging`), or close together (`_alike`)."""
        self._shared: Counter[int] = Counter()
        """For each hop, how many of its items have more references than the one from it."""
        self._long = _LONG_SPAN * float(born.max() - born.min()) if len(born) else inf
        for hop, time in zip(ends.tolist(), born.tolist(), strict=True):
            self._add(hop, time, time, 1)
        for at in range(len(hops) - 1, 0, -1):
            if self._blocks[at]:
                self._pass_up(at)

    def _add(self, hop: int, first: float, last: float, blocks: int) -> None:
        self._first[hop], self._last[hop] = min(self._first[hop], first), max(self._last[hop], last)
        self._blocks[hop] += blocks

    def _pass_up(self, at: int) -> None:
        hop = self.walk.hops[at]
        self._add(hop.parent, self._first[at], self._last[at], self._blocks[at])
        self._branches[hop.parent] += hop.link == Link.ITEM
        self._unnamed[hop.parent] += hop.link in (Link.INDIRECT, Link.UNNAMED)
        self._shared[hop.parent] += hop.link == Link.ITEM and hop.is_shared and hop.type != _LRU_NODE
        if self._blocks[at] > 1 and hop.link == Link.ITEM:
            (self._aging if self._spans_long(at) else self._alike)[hop.parent] += 1

    def _spans_long(self, hop: int) -> bool:
        return self._last[hop] - self._first[hop] >= self._long

    def pile_up(self, ends: list[int]) -> bool:
        """Whether the blocks at these hops are several, and were born far apart."""
        span = max(self._last[end] for end in ends) - min(self._first[end] for end in ends)
        return len(ends) >= _LEAST_BRANCHES and span >= self._long

    def _width(self, lineage: list[int], at: int) -> int:
        """How many items with blocks the hop has, if the path goes on through one of them."""
        number, hop = lineage[at], self.walk.hops[lineage[at]]
        if hop.shape == Shape.THREADS:
            return self._branches[number] * (hop.items >= _MORE_THAN_A_POOL)
        if hop.shape == Shape.STACK or (at + 1 < len(lineage) and self.walk.hops[lineage[at + 1]].name):
            return 0
        return self._branches[number] if has_items(hop) else self._unnamed[number]

    def _tables(self, lineage: list[int], at: int) -> list[int]:
        hops = [self.walk.hops[number] for number in lineage]
        return [lineage[below] for below in range(at, len(hops)) if owning_cache(hops, below) == at]

    def has_shared_items(self, lineage: list[int], at: int) -> bool:
        """Whether many of the container's items have other references too. Those references cannot be named: the heap
        walk follows caches last, so it would have reached the items through any named holder first."""
        tables = self._tables(lineage, at)
        items = sum(self._branches[one] for one in tables)
        return sum(self._shared[one] for one in tables) > max(_SHARED_SHARE * items, _SHARED_IN_USE)

    def _outer_container_if_limited(self, lineage: list[int], hops: list[Hop], at: int) -> int:
        """If the container at `at` has a limit and is inside a container of many items, the index of the outermost such
        container; otherwise `at`. A limit on each cache bounds nothing if there are ever more caches."""
        outer = [above for above in range(at) if self._branches[lineage[above]] >= _LEAST_BRANCHES]
        outer = [above for above in outer if hops[above + 1].link == Link.ITEM]
        return owning_cache(hops, outer[0]) if outer and has_a_limit(hops[at]) else at

    def has_growing_items(self, lineage: list[int], at: int) -> bool:
        """Whether the container's items themselves grow. Then a limit on their number is no limit on its size."""
        tables = self._tables(lineage, at)
        return sum(self._aging[one] for one in tables) > max(sum(self._alike[one] for one in tables), 1)

    def holder_on(self, lineage: list[int]) -> int:
        """The holder's index in `lineage`, which has the hops from a root to a block."""
        hops = [self.walk.hops[number] for number in lineage]
        at = next((at - 1 for at, hop in enumerate(hops) if at and hop.roles & Role.ITEM), None)
        chain = _chain_start(hops)
        if chain is not None and self._spans_long(lineage[chain]) and (at is None or chain <= at):
            return chain
        at = self._widest(lineage, hops) if at is None else at
        return self._outer_container_if_limited(lineage, hops, owning_cache(hops, at))

    def _widest(self, lineage: list[int], hops: list[Hop]) -> int:
        start = max((at for at, hop in enumerate(hops) if hop.shape == Shape.MODULE), default=0)
        wide = [at for at in range(start, len(hops)) if self._width(lineage, at) >= _LEAST_BRANCHES]
        if wide := [at for at in wide if self._spans_long(lineage[at])]:
            return max(wide, key=lambda at: self._width(lineage, at))
        # Too few blocks were searched, or the block is a single buffer or table.
        sized = [at for at in range(start, len(hops)) if _is_sizeable(hops[at])]
        sized = [at for at in sized if at + 1 == len(hops) or hops[at + 1].link != Link.KEY]
        if not sized:
            objects = [at for at, hop in enumerate(hops) if hop.shape != Shape.BLOCK]
            return max(objects, default=0) if (chain := _chain_start(hops)) is None else chain
        return max(sized, key=lambda at: hops[at].items)

"""Which hop of a path is the holder, and how it is written, on made-up walks."""

import numpy as np
import pytest
from leakblame.analyze.holders.containers import Tree
from leakblame.analyze.holders.describing import describe
from leakblame.capture.format.layout import Link, Shape, WalkFlag
from leakblame.capture.heap_walks import HeapWalk, Hop
from leakblame.capture.symbols.python_definitions import Name, line_of

SOURCE = """
rows = []
class Service:
    def __init__(self, rows):
        self.rows = rows
def make():
    rows = []
    def handle(seen=[]):
        return rows
"""


class Heap:
    def __init__(self, flags=WalkFlag.COMPLETE):
        self.walk, self.ends, self.born = HeapWalk(0, 1.0, flags, -1, [], np.zeros(0)), [], []
        self.add(0, shape=Shape.UNNAMED)
        self.module = self.add(0, shape=Shape.MODULE, scope="shop", file="/app/shop.py", items=20)

    def add(
        self, parent, link=Link.UNNAMED, shape=Shape.OTHER, name="", type="", scope="", file="", items=-1, limit=-1
    ):
        self.walk.hops.append(Hop(parent, link, shape, name, type, scope, file, items, limit))
        return len(self.walk.hops) - 1

    def list(self, parent, name="", items=10):
        return self.add(parent, Link.ATTRIBUTE if name else Link.ITEM, Shape.CONTAINER, name, "list", items=items)

    def block(self, parent, born, link=Link.ITEM, **more):
        self.ends.append(self.add(parent, link, Shape.BLOCK, **more))
        self.born.append(born)

    def described(self):
        tree = Tree(self.walk, np.array(self.ends), np.array(self.born))
        return describe(tree, self.ends)

    def paths(self):
        return {way.held_by.path for way in self.described()}


@pytest.mark.parametrize(("type", "is_shared"), [("functools._lru_list_elem", False), ("bytes", True)])
def test_an_lru_caches_own_nodes_are_not_items_that_something_else_keeps(type, is_shared):
    heap = Heap()
    cache = heap.add(heap.module, Link.ATTRIBUTE, Shape.LRU_CACHE, "parse", items=128, limit=128)
    table = heap.add(cache, shape=Shape.CONTAINER, type="dict", items=128)
    for born in range(20):
        heap.block(table, born, type=type)
        heap.walk.hops[-1] = heap.walk.hops[-1]._replace(is_shared=True)
    assert {(way.held_by.max_items, way.held_by.has_shared_items) for way in heap.described()} == {(128, is_shared)}


@pytest.mark.parametrize(("is_by_request", "path"), [(True, "shop.rows[…]"), (False, "shop.rows[…][…]")])
def test_the_holder_is_the_innermost_container_with_items_of_many_ages(is_by_request, path):
    heap = Heap()
    outer = heap.list(heap.module, "rows")
    for first in range(10):
        inner = heap.list(outer, items=1000)
        for second in range(20):
            heap.block(inner, first if is_by_request else second)
    assert heap.paths() == {path}


def test_a_fixed_container_on_the_way_does_not_join_two_holders():
    heap = Heap()
    routes = heap.list(heap.module, "routes", items=50)
    for name in ("first", "second"):
        kept = heap.list(heap.add(routes, Link.ITEM, type="Route"), name)
        for born in range(10):
            heap.block(kept, born)
    assert heap.paths() == {"shop.routes[…].first[…]", "shop.routes[…].second[…]"}


@pytest.mark.parametrize(("flags", "status"), [(WalkFlag.COMPLETE, "lost"), (0, "unknown")])
def test_only_a_complete_walk_proves_a_loss(flags, status):
    heap = Heap(flags)
    heap.block(heap.add(0, shape=Shape.LOST), 0)
    assert heap.described()[0][0].status == status


def test_classes_on_the_way_are_named_without_their_wrappers():
    heap = Heap()
    mangled = "N3c1010TensorImplE St23_Sp_counted_ptr_inplaceIN5arrow9ArrayDataESaIvELN9__gnu_cxx12_Lock_policyE2EE"
    heap.block(heap.add(heap.module, Link.ATTRIBUTE, name="total", type="Tensor"), 0, Link.INDIRECT, scope=mangled)
    assert heap.described()[0][1] == "Tensor → ArrayData → TensorImpl"


@pytest.mark.parametrize(
    ("kind", "text", "scope", "line"),
    [
        ("global", "rows", "", 2),
        ("attribute", "rows", "Service", 5),
        ("closure", "rows", "handle", 7),
        ("variable", "seen", "handle", 8),
        ("global", "seen", "", None),
    ],
)
def test_a_name_is_found_in_its_own_scope(kind, text, scope, line):
    assert line_of(Name(kind, text, "shop.py", scope), SOURCE) == line

"""The batches of a PyTorch DataLoader, where no request is open.

A batch lasts from its fetch, through the loop's body, until the next fetch from any loader in that thread or until its
iterator is dropped. An iterator may be kept after its loop was left, so its batch cannot be allowed to shut others out.
"""

from __future__ import annotations

from typing import Any

from .. import tasks
from ..patching import substitute


class _Ending:
    """Kept by the iterator, to end its batch when a loop is left by `break` or by an exception."""

    def __init__(self, batch: tasks.Task) -> None:
        self._batch = batch

    def __del__(self) -> None:
        self._batch.end()


def _begin(iterator: Any) -> tasks.Task | None:
    if tasks.is_in_a_request():
        return None
    # capture/labels.py knows a batch by this label.
    label = f"DataLoader({type(getattr(iterator, '_dataset', None)).__name__})"
    batch = tasks.Task(f"batch-{getattr(iterator, '_num_yielded', 0)}", label)
    iterator._leakblame_ending = _Ending(batch)
    return batch


def install(module: Any) -> None:
    original = module._BaseDataLoaderIter.__next__

    @substitute(module._BaseDataLoaderIter, "__next__")
    def fetch(self: Any) -> Any:
        if (batch := _begin(self)) is None:
            return original(self)
        try:
            return original(self)
        except StopIteration:
            batch.discard()
            raise
        except BaseException:
            batch.end(has_failed=True)
            raise
        finally:
            batch.gives_way = True

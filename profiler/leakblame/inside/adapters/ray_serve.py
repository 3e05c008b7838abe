"""Ray Serve's replicas. The label is the deployment's name."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from .. import asgi, batches, native
from ..patching import around

_handles: dict[str, int] = {}


def install(module: Any) -> None:
    @around(module.Replica, "_wrap_request")
    @contextlib.contextmanager
    def wrap(original: Any, replica: Any, metadata: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        label = getattr(getattr(replica, "_deployment_id", None), "name", "deployment")
        key, failed, status = getattr(metadata, "internal_request_id", ""), True, ""
        outer, handle = native.current.get(0), native.begin(str(getattr(metadata, "request_id", "")), label)
        native.current.set(handle)
        _handles[key] = handle
        asgi.serving.add(handle)

        def note_status(code: Any) -> Any:
            nonlocal status
            status = str(code)
            return tell_ray(code)

        try:
            with original(replica, metadata, *args, **kwargs) as tell_ray:
                yield note_status if callable(tell_ray) else tell_ray
                failed = status[:1] in ("4", "5")
        finally:
            _handles.pop(key, None)
            asgi.serving.discard(handle)
            native.current.set(outer)
            native.end(handle, None, failed)

    @around(sys.modules["ray.serve.context"], "_set_batch_request_context")
    def set_batch(original: Any, contexts: Any, /) -> Any:
        batches.gather(_handles.get(getattr(one, "_internal_request_id", ""), 0) for one in contexts)
        return original(contexts)

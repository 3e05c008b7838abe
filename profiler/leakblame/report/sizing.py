"""The answer of `leakblame size`, as plain data with its sentences."""

from ..analyze.analysis import Analysis
from ..analyze.views import sizing
from ..analyze.views.sizing import MARGIN, MOST_CONCURRENCY, Model
from ..errors import LeakblameError
from ..sizes import format_size
from .document import SCHEMA, Json
from .sentences.phrases import count

_FAR_BEYOND = 16
"""An answer for more than this many times the concurrency that was seen gets a caution."""
_OBSTACLES = {
    "ran-out": "memory ran out, so what the load needs was never seen. Record it with more memory or fewer clients",
    "leak": "there is a leak, which will pass any limit. `leakblame report` shows it",
    "growing": "memory was still growing at the end. Record for longer, until it has levelled off",
    "blind": "part of its memory, or of the run, was not recorded. `leakblame report` says which",
    "few-requests": f"fewer than {sizing.LEAST_REQUESTS} requests were marked. Record a load test with typical inputs",
    "backlog": "its peak was a backlog of queued work, which no limit on requests bounds. Bound the queue first",
    "garbage": "its peak was garbage that waited for a collection, however few requests ran. Break the cycle first",
    "unrecorded": "its peak was in memory that no recorded block shows, so it cannot be put down to requests",
    "no-figures": "this capture has no peaks of single requests. Record it again, with its requests marked",
}


def _requests(concurrency: int) -> str:
    return f"{'at least ' * (concurrency >= MOST_CONCURRENCY)}{count(concurrency, 'request')} at once"


def _details(model: Model, concurrency: int) -> list[str]:
    parts = f"{format_size(model.base)} with none in flight, {format_size(model.by_requests(concurrency))} for "
    found = [f"That is {parts}{count(concurrency, 'request')}, and a margin of {MARGIN:.0%}."]
    if model.start_up > model.base + model.by_requests(concurrency):
        found = [f"Start-up needs most: {format_size(model.start_up)}, and a margin of {MARGIN:.0%}."]
    if concurrency > model.workers > 0:
        found.append(
            f"Each of its {model.workers} workers took one request at a time, so this allows for {concurrency:,}, "
            f"at {format_size(model.each_worker)} for each more."
        )
    if concurrency > _FAR_BEYOND * model.seen:
        found.append(
            f"The capture had at most {model.seen:,} in flight. Threads and connections cost memory too, "
            "so test it nearer to this."
        )
    return found


def _pool(model: Model, concurrency: int | None, limit: float | None) -> Json:
    """`concurrency` is None if the question is how many requests fit in `limit`."""
    gpu = model.gpu
    found: Json = {"kind": "device" if gpu else "host", "device": gpu and gpu.number, "cannot_tell": model.obstacle}
    found |= dict.fromkeys(("limit_bytes", "concurrency", "base_bytes", "request_bytes")) | {"details": []}
    where = f"GPU {gpu.number}" if gpu else "the host"
    if model.obstacle:
        return found | {"summary": f"CANNOT TELL for {where}: {_OBSTACLES[model.obstacle]}."}
    if limit and concurrency is None:
        concurrency, size = model.concurrency_within(limit), round(limit)
        what = f"{where}, with {format_size(limit)}," if gpu else format_size(limit)
        summary = f"{what} carries {_requests(concurrency)}"
        if not concurrency:
            summary = f"{what} is too little. One request at a time needs {format_size(model.limit_for(1))}"
    else:
        size = model.limit_for(concurrency := concurrency or model.seen)
        what = f"{format_size(size)} on {where}" if gpu else f"a limit of {format_size(size)}"
        summary = f"{_requests(concurrency)} need{'s' * (concurrency == 1)} {what}"
        summary += (
            f", which has only {format_size(model.capacity)}"
            if gpu and model.capacity and size > model.capacity
            else ""
        )
    inputs = "inputs are no larger than those seen"
    inputs = f"bodies are limited to {format_size(model.largest_body)}" if model.largest_body else inputs
    return found | {
        "limit_bytes": size,
        "concurrency": concurrency,
        "base_bytes": round(model.base),
        "request_bytes": round(model.by_requests(max(concurrency, 1))),
        "summary": f"{summary}, if {inputs}.",
        "details": _details(model, max(concurrency, 1)),
    }


def answer(analysis: Analysis, concurrency: int | None = None, limit: int | None = None) -> Json:
    """With neither given, the question is how many requests fit in the cgroup's limit or, with none, what limit the
    concurrency that was seen needs."""
    if concurrency is not None and limit is not None:
        raise LeakblameError("a concurrency gives a limit, and a limit gives a concurrency. Give one of them.")
    if concurrency is not None and not 1 <= concurrency <= MOST_CONCURRENCY:
        raise LeakblameError(f"the concurrency must be from 1 to {MOST_CONCURRENCY:,}.")
    if limit is not None and limit <= 0:
        raise LeakblameError("the limit must be more than 0. Write it like 2Gi.")
    host, *gpus = (sizing.fit(analysis, gpu) for gpu in (None, *analysis.gpus))
    room = limit or host.capacity
    pools = [_pool(host, concurrency, room), *(_pool(one, concurrency, room and one.capacity) for one in gpus)]
    obstacle = next(filter(None, (pool["cannot_tell"] for pool in pools)), None)
    return {
        "schema": SCHEMA,
        "limit_bytes": pools[0]["limit_bytes"],
        "concurrency": None if obstacle else min(pool["concurrency"] for pool in pools),
        "cannot_tell": obstacle,
        "margin": MARGIN,
        "max_body_bytes": round(host.largest_body) or None,
        "pools": pools,
    }

"""What a log's fields mean. Case, spaces and punctuation in their names are ignored."""

import functools
import re

_DURATIONS = ("duration", "latency", "elapsed", "requesttime", "responsetime", "took")
# A field's role, and the names that it goes by, likeliest first.
NAMES = {
    "end": "end ended endtime endedat finished finishedat timestamp time ts datetime timelocal timeiso8601",
    "start": "start started starttime startedat began received receivedat startutc",
    "date": "date day",
    "id": "requestid xrequestid reqid requestxrequestid taskid jobid messageid correlationid id traceid",
    "label": "label route model modelname endpoint path uri requesturi url request requestpath requesturl urlpath",
    "method": "method httpmethod requestmethod verb",
    "status": "status statuscode httpstatus responsecode code outcome result downstreamstatus",
    "duration": " ".join(name + unit for unit in ("ms", "us", "ns", "s", "sec", "seconds", "") for name in _DURATIONS),
    "message": "message msg event textpayload",
}
_TOO_VAGUE_INSIDE = {"id", "code", "result", "label", "request", "date", "day", "start", "end", "outcome"}
"""In a nested object, such a name is more likely about that object, as in user.id."""
_PLACES = {name: (role, rank) for role, names in NAMES.items() for rank, name in enumerate(names.split())}
_NESTED = len(_PLACES)
_DEEPEST = 6


def plain(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower().replace("µ", "u"))


@functools.lru_cache(maxsize=4096)
def role_of(name: str) -> tuple[str, int] | None:
    """The role of a field such as `httpRequest.status`, and its rank among others with that role."""
    parts = name.split(".")[-_DEEPEST:]
    for first in range(len(parts)):
        tail = plain("".join(parts[first:]))
        if tail in _PLACES and not (first and tail in _TOO_VAGUE_INSIDE):
            role, rank = _PLACES[tail]
            return role, rank + _NESTED * first
    return None


def role_name(name: str) -> str:
    """The field's role without its rank, or an empty string."""
    return found[0] if (found := role_of(name)) else ""


def unit_of_duration(name: str) -> str:
    """The unit that the name of a duration field gives, or an empty string. nginx's request_time is in seconds."""
    last = plain(name.rpartition(".")[2])
    unit = next((last.removeprefix(start) for start in _DURATIONS if last.startswith(start)), "")
    return unit or "s" * (last == "requesttime")


def has_an_id(names: list[str]) -> bool:
    return "id" in map(role_name, names)


def has_a_time(names: list[str]) -> bool:
    return any(role_name(name) in ("end", "start", "date") for name in names)

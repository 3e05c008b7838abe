"""A GPU that ran out of memory, and each GPU's ledger."""

from typing import Any

from ...analyze.evidence import GpuFull
from ...analyze.finding import Finding
from ...sizes import format_duration, format_size
from . import peaks
from .phrases import Words, named

PART_NAMES = {
    "tensors": "tensors",
    "cached": "cached and free",
    "other": "other allocations",
    "context": "context",
    "other_processes": "other processes",
    "unexplained": "unexplained",
}


def _cause_and_advice(reason: str, full: GpuFull) -> tuple[str, str]:
    if reason == full.peak.cause:
        return peaks.cause(full.peak), peaks.advice(full.peak)
    leaked, cached, others = map(format_size, (full.leaked, full.cached, full.others))
    whose = "the server's other processes" if full.others_are_ours else "other processes"
    return {
        "leak": (f"a leak had taken {leaked}", "Fix the leak below. A larger GPU would only delay this."),
        "fragmentation": (
            f"{cached} was cached and free, but in pieces too small",
            "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
        ),
        "other-process": (
            f"{whose} held about {others}",
            "Run fewer workers on each GPU."
            if full.others_are_ours
            else "Find them with nvidia-smi, or give the server a GPU of its own.",
        ),
        "quota": (
            "this process is limited to a part of the GPU's memory",
            "Raise that limit. It is set by set_per_process_memory_fraction, or on a memory pool.",
        ),
        "too-small": ("it is too small for this load", "Use smaller batches, a smaller model or a larger GPU."),
    }[reason]


def full(finding: Finding, state: GpuFull) -> Words:
    cause, advice = _cause_and_advice(finding.reason, state)
    where, when = f" in {finding.label}" if finding.label else "", format_duration(state.time)
    room = (
        ""
        if state.free is None or not state.total
        else f", and {format_size(state.free)} of {format_size(state.total)} was free"
    )
    details = [
        f"{named(state.process)} asked for {format_size(finding.bytes)}{where}, {when} into the run.",
        f"It had {format_size(state.in_use)} in use and {format_size(state.cached)} cached{room}.",
    ]
    details += peaks.holders(state.peak) if finding.reason == state.peak.cause else ()
    if state.times > 1:
        details.append(f"That was the first of {state.times:,} allocations that failed.")
    return Words(f"GPU {state.device} ran out of memory: {cause}", details, advice)


def ledger(device: dict[str, Any]) -> tuple[str, list[tuple[str, str]]]:
    """A title, and the name and size of each part that is known."""
    parts = {name: size for name, size in device["parts"].items() if size is not None}
    title = f"GPU {device['device']} holds {format_size(sum(parts.values()))}"
    title += f" of {format_size(device['total_bytes'])}" if device["total_bytes"] else ""
    names = dict(PART_NAMES)
    if "unexplained" not in parts:
        title += " for this server (NVML gave no figure for the rest)"
    elif "context" not in parts:
        names["unexplained"] = "context, other processes and unexplained"
    return title, [(names[name], format_size(size)) for name, size in parts.items()]

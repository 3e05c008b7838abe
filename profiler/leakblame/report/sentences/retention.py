"""Memory that the program has freed, and an allocator keeps."""

from ...analyze.evidence import Bundled, Retention, TorchCache
from ...analyze.finding import Finding
from ...sizes import format_size
from .phrases import Words, named, short_place

_JEMALLOC = "preload jemalloc (LD_PRELOAD=libjemalloc.so.2) with {jemalloc_setting}"
_JEMALLOC_SETTING = "MALLOC_CONF=background_thread:true"
_FORKED_JEMALLOC_SETTING = "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"
"""jemalloc turns its background thread off in a forked child."""
_ADVICE = {
    "glibc": (
        "Call malloc_trim(0) after large frees, or set MALLOC_MMAP_THRESHOLD_=131072 so that large blocks go straight "
        f"back, or {_JEMALLOC}."
    ),
    "glibc's arenas": (
        "Each thread's arena keeps its own free space. Set MALLOC_MMAP_THRESHOLD_=131072 and MALLOC_ARENA_MAX=1, or "
        f"call malloc_trim(0) after large frees, or {_JEMALLOC}."
    ),
    "jemalloc": (
        "Set {jemalloc_setting}. Without that, an idle arena is never purged. If it is set already, this is space "
        "between live blocks, which later allocations reuse."
    ),
    "tcmalloc": "Set TCMALLOC_AGGRESSIVE_DECOMMIT=true, or call MallocExtension_ReleaseFreeMemory() after large frees.",
    "mimalloc": ("Set MIMALLOC_PURGE_DELAY=0 (before 2.1, MIMALLOC_DECOMMIT_DELAY=0), or call mi_collect(true)."),
    "CPython": (
        "CPython returns an arena only when all objects in it are freed. Build large temporary structures in a "
        "subprocess or in arrays, or make long-lived objects before or after them, not among them."
    ),
}


def in_allocator(finding: Finding, kept: Retention) -> Words:
    where = f" in {len(finding.pids)} processes" if len(finding.pids) > 1 else ""
    details = [f"{named(kept.process)} has {format_size(kept.resident)} resident, and uses {format_size(kept.in_use)}."]
    advice = _ADVICE["glibc's arenas" if kept.fills_thread_arenas else kept.allocator]
    if kept.cache_bytes:
        details.append(
            f"A full cache of {format_size(kept.cache_bytes)} has blocks among and above the free space, and "
            "keeps it from being returned. It ends once the gaps fit what is asked for."
        )
        advice = f"Make the cache smaller, or its items of one size. Or: {advice}"
    elif kept.pins:
        blocks, size = kept.pins
        details.append(
            f"About {blocks:,.0f} live blocks ({format_size(size)}) from {short_place(finding.site)} lie scattered "
            "through the free space, and keep it from being returned."
        )
    elif not kept.is_exact:
        details.append(
            "A few small live blocks may keep it from being returned. None was sampled: --exact would show any."
        )
    setting = _FORKED_JEMALLOC_SETTING if kept.has_forked_workers else _JEMALLOC_SETTING
    return Words(
        f"{format_size(finding.bytes)} has been freed{where}, and {kept.allocator} keeps it. That is no leak",
        details,
        advice.format(jemalloc_setting=setting),
    )


def in_bundled(finding: Finding, kept: Bundled) -> Words:
    return Words(
        f"{format_size(finding.bytes)} has been freed, and {kept.allocator} keeps it. That is no leak",
        [f"In {named(kept.process)} that allocator has {format_size(kept.resident)} resident."],
    )


def in_torch(finding: Finding, cache: TorchCache) -> Words:
    where = f"on GPU {cache.device}"
    advice = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or call torch.cuda.empty_cache() when idle."
    if cache.device is None:
        where, advice = (
            "of pinned memory",
            "Reuse one pinned buffer: each size is rounded up to a power of two and kept.",
        )
    return Words(
        f"PyTorch's cache holds {format_size(finding.bytes)} {where} that no tensor uses",
        [f"It has reserved {format_size(cache.reserved)}, and tensors use {format_size(cache.used)}."],
        advice,
    )

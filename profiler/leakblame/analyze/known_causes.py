"""Causes that are recognised by their holder or stack. To add one, add an entry here, its advice in
report/sentences/known_causes.py, and a test that applies that advice."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..capture.stacks import Frame
from .evidence import HeldBy


@dataclass(frozen=True)
class KnownCause:
    name: str
    holder: str = ""
    """A pattern for the holder's path, its container and the paths inside it, joined by spaces."""
    stack: str = ""
    """A pattern for the frames' libraries and functions, a line each.
    It counts only where no container is known to be the holder, unless `is_for_any_holder`."""
    is_for_any_holder: bool = False
    least_block: int = 0
    """The stack pattern applies only to blocks of at least this many bytes."""
    is_one_cause: bool = False
    """Whether all of its cases are one finding, however many holders they have."""
    has_a_limit: bool = False
    """Whether the library limits its size, so that it is `bounded` even while it grows."""
    is_an_allocator: bool = False
    """Whether it is an allocator. Its mappings contain blocks of many holders, so no holder is named."""


KNOWN_CAUSES = (
    KnownCause("autograd-graph", holder=r"→ \w+Backward\d*\b"),
    KnownCause("reraised-exception", holder=r"\.__traceback__ traceback\b"),
    KnownCause("metric-labels", holder=r"\._metrics\[…\] dict (Counter|Gauge|Histogram|Summary|Info|Enum|tuple)\b"),
    KnownCause("kept-traceback", holder=r"^(?!.* lru_cache ).*\.tb_frame"),
    KnownCause("array-view", holder=r"\.base → ndarray"),
    KnownCause("interned-strings", holder=r"^<interned strings>"),
    KnownCause("pyplot-figures", holder=r"\bGcf\.figs\[…\] "),
    KnownCause("spacy-vocabulary", holder=r"\.vocab\S* (Vocab|StringStore)\b"),
    KnownCause("jax-caches", r"^jax(lib)?\.", r"/jaxlib/|/jax ", is_one_cause=True),
    KnownCause(
        "onednn-cache",
        r"^(dnnl|ideep)::.*cache",
        r"(?s)at::native::_?mkldnn.* (dnnl_primitive_(create|desc)|dnnl::impl::primitive_(desc_create|cache))",
        is_one_cause=True,
        has_a_limit=True,
    ),
    KnownCause(
        "llama-prompt-cache",
        stack=r" server_prompt_cache::| server_slot::prompt_save",
        is_one_cause=True,
        has_a_limit=True,
    ),
    KnownCause("llama-log", r"^common_log_main\(\)::log", r" common_log::add", is_one_cause=True, has_a_limit=True),
    KnownCause(
        "tokenizer-cache",
        stack=r"tokenizers::models::bpe::model::BPE>?::merge_word",
        is_one_cause=True,
        has_a_limit=True,
    ),
    KnownCause(
        "websocket-compression",
        stack=r"(?s)/websockets \w+\n.*( deflateInit|/libz\.so| zlib_compressobj)",
        is_for_any_holder=True,
    ),
    KnownCause("onnxruntime-arena", stack=r"/(lib)?onnxruntime[^/]*\.so", least_block=8 << 20),
    KnownCause("arrow-allocator", stack=r"/libarrow\.so\S* _?(mi_|unix_mmap|je_arrow)", is_an_allocator=True),
    KnownCause("polars-allocator", stack=r"polars\S*\.so _rjem_", is_an_allocator=True),
    KnownCause(
        "torch-shared-cache",
        r"^torch\.multiprocessing\.reductions\.shared_cache",
        r" THPStorage_newShared(Fd|Filename)\b",
        is_for_any_holder=True,
    ),
)
BY_NAME = {cause.name: cause for cause in KNOWN_CAUSES}


def by_holder(held_by: HeldBy) -> KnownCause | None:
    text = " ".join([held_by.path or "-", held_by.container or "-", *held_by.insides])
    return next((cause for cause in KNOWN_CAUSES if cause.holder and re.search(cause.holder, text)), None)


def by_stack(frames: Iterable[Frame], block: float) -> KnownCause | None:
    text = "\n".join(f"{frame.module} {frame.function}" for frame in frames)
    fitting = (cause for cause in KNOWN_CAUSES if cause.stack and block >= cause.least_block)
    return next((cause for cause in fitting if re.search(cause.stack, text)), None)

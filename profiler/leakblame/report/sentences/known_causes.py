"""The fix for each cause in analyze/known_causes.py. test_known_causes.py tries each of these fixes."""

ADVICE = {
    "autograd-graph": "Each tensor that is kept holds its whole autograd graph. Keep tensor.item() for a number, "
    "or else tensor.detach(), or run the model under torch.inference_mode().",
    "reraised-exception": "One exception object is raised again and again, and each raise adds frames and their "
    "variables to its traceback. Raise a new exception each time.",
    "kept-traceback": "A kept exception holds its traceback, and so every variable of the frames that it came through. "
    "Keep str(error) or error.with_traceback(None).",
    "metric-labels": "Each new combination of label values is a series that stays for good. Label by the route's "
    "pattern, and never by a raw path or an ID. In Litestar, set PrometheusConfig(group_path=True).",
    "array-view": "A small view keeps the whole array that it was cut from. Keep view.copy().",
    "interned-strings": "CPython never frees these interned strings. From 3.12.0 to 3.12.6, they include each part of "
    "a pathlib path: use os.path for names that do not repeat, or upgrade Python.",
    "pyplot-figures": "pyplot keeps every figure until it is closed. Call plt.close(figure), or make it with "
    "matplotlib.figure.Figure().",
    "spacy-vocabulary": "spaCy keeps every new word for good. From spaCy 3.8, make the call inside "
    "`with nlp.memory_zone():`.",
    "jax-caches": "JAX compiles anew for each shape, and keeps thousands of the results. Pad inputs to a few shapes.",
    "onednn-cache": "oneDNN and PyTorch keep up to 1,024 primitives, one for each input shape. Pad inputs to a few "
    "shapes, or set ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 and LRU_CACHE_CAPACITY=1.",
    "websocket-compression": "Each WebSocket has a compressor and a decompressor of its own. Turn compression off: in "
    "uvicorn, with --ws-per-message-deflate false.",
    "llama-prompt-cache": "llama-server keeps the state of past prompts, up to 8 GiB by default. Set --cache-ram to "
    "the MiB that it may take, or to 0.",
    "llama-log": "llama-server's logger has a ring of buffers that grow with its lines. --log-disable ends that.",
    "tokenizer-cache": "A BPE tokenizer keeps up to 10,000 words. tokenizer.model._resize_cache(0) ends that.",
    "onnxruntime-arena": "onnxruntime's arena stays as large as the largest request made it. Set "
    "SessionOptions.enable_cpu_mem_arena = False, or limit the size of inputs.",
    "arrow-allocator": "Arrow brings its own allocator, whose blocks are not seen. To see what holds them, set "
    "ARROW_DEFAULT_MEMORY_POOL=system. With MALLOC_MMAP_THRESHOLD_=131072 too, large ones are given back at once.",
    "polars-allocator": "Polars brings its own jemalloc, whose blocks are not seen. To have free pages given back, set "
    "_RJEM_MALLOC_CONF=muzzy_decay_ms:0,dirty_decay_ms:0.",
    "torch-shared-cache": "A tensor from another process, such as a DataLoader's worker, keeps its shared memory, and "
    "so does any view of it. Keep tensor.clone().",
}

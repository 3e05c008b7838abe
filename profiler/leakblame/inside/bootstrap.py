"""The first Python that the shim runs, as the body of the package `_leakblame`.

It can interrupt any import, so it must not import anything itself: the import locks are not
re-entrant. That is also why annotations are quoted here.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from . import native

__path__: "list[str]" = []

# For each module, the adapter whose `install` is called with it once it has been imported.
ADAPTERS = {
    "_bentoml_impl.server.app": "bentoml",
    "aiohttp.web_protocol": "aiohttp",
    "arq.worker": "arq",
    "celery.signals": "celery",
    "concurrent.futures.thread": "executor",
    "cupy": "cupy",
    "django.core.handlers.asgi": "django",
    "django.core.handlers.base": "django",
    "django.core.handlers.wsgi": "django",
    "dramatiq.worker": "dramatiq",
    "flask.app": "flask",
    "gradio.queueing": "gradio",
    "granian.asgi": "granian",
    "granian.wsgi": "granian",
    "grpc._server": "grpc",
    "grpc.aio._server": "grpc",
    "gunicorn.asgi.protocol": "gunicorn",
    "gunicorn.http.wsgi": "gunicorn",
    "gunicorn.workers.base_async": "gunicorn",
    "gunicorn.workers.ggevent": "gunicorn",
    "gunicorn.workers.gthread": "gunicorn",
    "gunicorn.workers.sync": "gunicorn",
    "hypercorn.app_wrappers": "hypercorn",
    "hypercorn.protocol.http_stream": "hypercorn",
    "hypercorn.protocol.ws_stream": "hypercorn",
    "jax._src.xla_bridge": "jax",
    "kserve.protocol.dataplane": "kserve",
    "litserve.loops": "litserve",
    "mlserver.batching.adaptive": "mlserver",
    "mlserver.handlers.dataplane": "mlserver",
    "mlserver.parallel.dispatcher": "mlserver",
    "mlserver.parallel.worker": "mlserver",
    "opentelemetry.sdk.trace": "opentelemetry",
    "ray._private.services": "ray_allocator",
    "ray.serve._private.replica": "ray_serve",
    "ray.serve.batching": "ray_serve",
    "rq.worker": "rq",
    "sglang.srt.managers.scheduler": "sglang",
    "sglang.srt.managers.tokenizer_manager": "sglang",
    "sglang.srt.utils.common": "sglang",
    "sglang.utils": "sglang",
    "starlette.applications": "starlette",
    "threading": "exit",
    "torch.cuda": "torch_cuda",
    "torch.utils.data.dataloader": "torch_loader",
    "tornado.web": "tornado",
    "ts.async_service": "torchserve",
    "ts.service": "torchserve",
    "uvicorn.server": "uvicorn",
    "vllm.executor.ray_utils": "vllm",
    "vllm.v1.core.sched.scheduler": "vllm",
    "vllm.v1.engine.core": "vllm",
    "vllm.v1.engine.output_processor": "vllm",
    "vllm.v1.executor.multiproc_executor": "vllm",
    "vllm.v1.executor.ray_utils": "vllm",
    "vllm.v1.worker.worker_base": "vllm",
    "vllm.worker.worker_base": "vllm",
}
_TOTALS = 10

_importlib = sys.modules["_frozen_importlib"]


def _builtin(name: str) -> "Any":
    return sys.modules.get(name) or _importlib._builtin_from_name(name)


def _adapter_for(name: str) -> "str | None":
    if name.startswith("uvicorn.protocols.") and name.endswith("_impl") and ".auto" not in name:
        return "uvicorn"
    # Triton's stub imports a model as `1.model`, by its version, and a Python backend as `model`.
    if "c_python_backend_utils" in sys.builtin_module_names and (
        name == "model" or (name[:1].isdigit() and "." in name)
    ):
        return "triton"
    return ADAPTERS.get(name)


def _walk_before_exit_handlers(threading: "ModuleType") -> None:
    """The server's exit handlers stop its threads, which may be the holders. The handler that is registered last runs
    first, so ours is registered as the interpreter begins to shut down."""
    if at_shutdown := getattr(threading, "_register_atexit", None):  # the module may be half imported
        at_shutdown(_builtin("atexit").register, native.walk_at_the_end)


def _adapt(name: str, module: "ModuleType") -> None:
    try:
        if name == "threading":  # not a file of its own, as every process would have to compile the adapters' support
            return _walk_before_exit_handlers(module)
        __import__("_leakblame.patching", fromlist=["install"]).install(_adapter_for(name), module)
    except Exception as error:
        native.warn(f"The adapter for {name} could not be loaded ({type(error).__name__}).")


def _adapt_once_imported(name: str, module: "ModuleType") -> None:
    """An attach may come in the middle of the module's import. importlib clears a flag on the spec when that ends."""
    spec: Any = getattr(module, "__spec__", None)
    if not getattr(spec, "_initializing", False):
        return _adapt(name, module)
    if hasattr(spec, "adapt_when_imported"):  # an earlier attach is still waiting
        return
    usual, once = type(spec), _thread.allocate_lock()

    def adapt_when_imported() -> None:
        if not spec._initializing and once.acquire(False):
            spec.__class__ = usual
            if _finder.is_adapting:
                _adapt(name, module)

    def set_attribute(spec: "Any", attribute: str, value: object) -> None:
        object.__setattr__(spec, attribute, value)
        adapt_when_imported()

    members = {"__setattr__": set_attribute, "adapt_when_imported": adapt_when_imported}
    spec.__class__ = type(usual.__name__, (usual,), members)
    adapt_when_imported()  # another thread may have finished the import meanwhile


class _Embedded:
    """Loads one of the Python files that are embedded in the shim."""

    def __init__(self, path: str) -> None:
        self.path = path

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        exec(compile(native.source(self.path) or "", f"<leakblame>/{self.path}", "exec"), vars(module))


class _Adapting:
    """Stands in for a module's loader until the module has run, then adapts it."""

    def __init__(self, name: str, loader: "Any") -> None:
        self._name, self._loader = name, loader

    def __getattr__(self, attribute: str) -> "Any":
        return getattr(self._loader, attribute)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adapt(self._name, module)


class _Finder:
    def __init__(self) -> None:
        self.asking: set[str] = set()  # guards against recursion, as other finders may call us back
        self.is_adapting = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        native.note_modules(len(sys.modules))
        if name.startswith("_leakblame."):
            stem = name.partition(".")[2].replace(".", "/")
            for file in (f"{stem}.py", f"{stem}/__init__.py"):
                if native.source(file) is not None:
                    return _importlib.ModuleSpec(name, _Embedded(file), is_package=file != f"{stem}.py")
        if not self.is_adapting or (name != "leakblame" and not _adapter_for(name)) or name in self.asking:
            return None
        self.asking.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec: Any = next(filter(None, specs), None)
        finally:
            self.asking.discard(name)
        if name == "leakblame":  # a mere folder of that name is not the package
            return spec if spec and spec.origin else _importlib.ModuleSpec(name, _Embedded("request.py"))
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Adapting(name, spec.loader)
        return spec


def _frames_are_readable() -> int:
    handle = 0x1EAC_B1A3E
    token = native.current.set(handle)
    readable = native.open_frames(sys._getframe().f_lineno, handle)
    native.current.reset(token)
    return readable


def _hook_beneath_tracemalloc() -> None:
    """Hooks Python's allocators, with tracemalloc stopped meanwhile. tracemalloc.stop() would remove a hook installed
    above its own, and every later free would be missed."""
    tracemalloc = _builtin("_tracemalloc")
    depth = tracemalloc.get_traceback_limit() if tracemalloc.is_tracing() else 0
    if depth and native.attached():
        native.warn("tracemalloc is running, so small Python objects are not recorded. Stop it and attach again.")
        return
    tracemalloc.stop()
    native.hook_allocators()
    if depth:
        tracemalloc.start(depth)


def _note_total() -> None:
    if native.attached():
        native.event(_TOTALS, 1, sys.getallocatedblocks(), 0)


def _forget_interrupted_imports() -> None:
    """Runs in a forked child, and drops the import locks of a thread that was in `start` at the fork.
    That thread does not exist in the child, so it would never release them."""
    global _starter
    starter, _starter = _starter, None
    if starter in (None, _thread.get_ident()):
        return
    _finder.asking.clear()
    for name, reference in list(_importlib._module_locks.items()):
        if name.startswith("_leakblame.") or getattr(reference(), "owner", None) == starter:
            _importlib._module_locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def start() -> None:
    global is_started, _starter
    _starter = _thread.get_ident()
    if _frames_are_readable():
        _hook_beneath_tracemalloc()
        native.find_collector(_gc.garbage, _gc.get_stats()[2]["collections"])
        native.remember_interpreter(sys.modules, _gc.isenabled, _gc.get_threshold, _gc.disable, _gc.get_freeze_count)
    # The finder is never removed, because a thread that was going through the list would then skip the next one.
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.is_adapting = True
    _undo_patches()  # a forked child has inherited its parent's patches
    for name, module in sys.modules.copy().items():
        if isinstance(name, str) and _adapter_for(name):
            _adapt_once_imported(name, module)
    _note_total()
    is_started, _starter = True, None


def _undo_patches() -> None:
    native.observe_requests(None)
    if patching := sys.modules.get("_leakblame.patching"):
        patching.undo()


def stop() -> None:
    """Undoes `start`. The shim calls this at a detach."""
    global is_started
    is_started = False
    _note_total()
    _undo_patches()
    _finder.is_adapting = False


_gc, _thread, _finder, is_started = _builtin("gc"), _builtin("_thread"), _Finder(), False
_starter: "int | None" = None
_builtin("posix").register_at_fork(after_in_child=_forget_interrupted_imports)
_builtin("atexit").register(lambda: native.closing(_gc.isenabled()))
start()

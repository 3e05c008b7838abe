"""Whose code a frame is, and so which frame of a stack gets the blame."""

import enum
import functools
import re
from collections.abc import Collection, Sequence

import numpy as np

from ...capture.stacks import Frame, Stacks


class Owner(enum.IntEnum):
    """Whose code a frame is. A stack is blamed on its innermost frame of the highest owner."""

    HIDDEN = 0
    SYSTEM = 1
    NATIVE = 2
    STANDARD = 3
    LIBRARY = 4
    USER = 5


_STANDARD = re.compile(r"/lib(64)?/python3[.\d]*t?(\.zip)?/(?!(site|dist)-packages/)|^<frozen ")
_LIBRARY = re.compile(r"/backends/python/")
_GENERATED = re.compile(r"<(?!string>|stdin|console|i?python-input|timed |magic-|doctest|cell|command-|frozen ).*|\w+")
"""Code that a library compiles as it runs has a made-up file name. So has what a user types at a prompt."""
_OURS = re.compile(r"^<leakblame>|/leakblame/inside/")
_INTERPRETER = re.compile(r"/(lib)?python[\d.]*[td]?(\.so[\d.]*)?$")
_SYSTEM_MODULE = re.compile(
    r"/(ld-|lib(c|m|dl|rt|pthread|stdc\+\+|c\+\+|gcc_s|ffi|c10_cuda|(je|tc|mi)malloc\w*)[-.])[^/]*$|/_ctypes\."
)
_SYSTEM_SOURCE = re.compile(r"^/usr/(lib/gcc|include)/|/include/c\+\+/|^/rustc/|^library/(alloc|core|std)/")
_SYSTEM_FUNCTION = re.compile(
    r"^(\S+ )?<?(std|__gnu_cxx|alloc|core|hashbrown)::|^operator new|^__rust_|^__rdl_"
    r"|^runtime\.|^_cgo_|^\S+\.(_Cfunc_|_cgo_cmalloc)"
    r"|^(default_(m|c|re)alloc|_?npy_alloc_cache\w*|PyDataMem_\w+)$"
)
_PROCESS_START = re.compile(r"^(_start|__libc_start_\w+|start_thread|_*(GI___)?clone3?|thread_start)$")
_EVENT_LOOP = re.compile(r"/asyncio/(events|runners|base_events)\.py$|/uvloop/__init__\.py$")
_CALLED_BY_THE_USER = "/torch_loader.py", "/opentelemetry.py"
"""These adapters wrap what the user's code calls, and not what calls the user's code."""
_LOOP_FUNCTIONS = {"_run", "run", "run_forever", "run_until_complete"}
_WORKER_FUNCTIONS = {"spawn_main", "_serve_one", "_bootstrap"}
_PLUMBING = re.compile(
    r"/(uvicorn|starlette|fastapi|anyio|h11|httptools|uvloop|gunicorn|flask|werkzeug|pydantic|pydantic_core|aiohttp"
    r"|tornado|grpc|ts)/|/triton_python_backend_stub$"
)


@functools.lru_cache(maxsize=1 << 16)
def owner(frame: Frame) -> Owner:
    if frame.language == "python":
        if _OURS.search(frame.file):
            return Owner.HIDDEN
        if frame.module or _LIBRARY.search(frame.file) or _GENERATED.fullmatch(frame.file):
            return Owner.LIBRARY
        generated = frame.file == "<string>" and frame.function in ("__init__", "__new__", "<lambda>")
        return Owner.STANDARD if generated or _STANDARD.search(frame.file) else Owner.USER
    if _INTERPRETER.search(frame.module) or _PROCESS_START.match(frame.function):
        return Owner.HIDDEN
    system = _SYSTEM_MODULE.search(frame.module) or _SYSTEM_SOURCE.search(frame.file)
    return Owner.SYSTEM if system or _SYSTEM_FUNCTION.match(frame.function) else Owner.NATIVE


def is_the_users(file: str, package: str) -> bool:
    """Whether a Python file is the user's own. `package` is what `Capture.package_of` gives for it."""
    return bool(file) and owner(Frame("", file, None, "python", package)) == Owner.USER


def called_by_the_user(frames: Sequence[Frame]) -> Sequence[Frame]:
    """The frames beneath the user's innermost line, or all of them if there is none."""
    return frames[max((at + 1 for at, frame in enumerate(frames) if owner(frame) == Owner.USER), default=0) :]


def library_lines(frames: Sequence[Frame]) -> list[Frame]:
    """The Python frames of installed libraries beneath the user's innermost line."""
    return [frame for frame in called_by_the_user(frames) if frame.language == "python" and frame.module]


def last_line_of_the_library(frames: Sequence[Frame]) -> Frame | None:
    """The innermost Python line of the library that the user's innermost line calls."""
    inner = library_lines(frames)
    return next((frame for frame in reversed(inner) if frame.module == inner[0].module), None)


def _is_an_adapters(frame: Frame) -> bool:
    return frame.file.startswith("<leakblame>") and not frame.file.endswith(("/bootstrap.py", "/request.py"))


def _hands_over(frame: Frame) -> bool:
    """Whether this frame hands control to handlers, so that its callers are cleared of blame. The code that started the
    server is not to blame for what its event loop or its handlers allocate."""
    if frame.file.startswith("<leakblame>"):
        return _is_an_adapters(frame) and not frame.file.endswith(_CALLED_BY_THE_USER)
    if frame.function in _WORKER_FUNCTIONS and "/multiprocessing/" in frame.file:
        return True  # above it is the parent's code, or a stub given to `python -c`
    return frame.function in _LOOP_FUNCTIONS and bool(_EVENT_LOOP.search(frame.file))


def is_plumbing(frame: Frame) -> bool:
    """Whether the frame's code builds a request's objects, which leak when the user's code keeps the request."""
    whose = owner(frame)
    return whose == Owner.STANDARD or (
        whose != Owner.USER and bool(_PLUMBING.search(frame.file if frame.language == "python" else frame.module))
    )


def shown(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if owner(frame) != Owner.HIDDEN] or frames


def since_handed_over(frames: list[Frame]) -> list[Frame]:
    return frames[max((at + 1 for at, frame in enumerate(frames) if _hands_over(frame)), default=0) :]


def site_of(frames: list[Frame]) -> Frame | None:
    return max(reversed(since_handed_over(frames) or frames), key=owner, default=None)


class Blame:
    """Gives each stack its chain: the frames of its highest owner. A chain's last frame is the site."""

    def __init__(self, stacks: Stacks, launchers: Collection[Frame] = ()) -> None:
        """`launchers` are the lines at which the user's code starts a framework that never returns."""
        self.chains = Stacks()
        chain, rank, importing, ours = [0], [Owner.HIDDEN], [False], [False]
        traits: dict[Frame, tuple[Owner, bool, bool, bool]] = {}
        for parent, frame in zip(stacks.parents[1:], stacks.frames[1:], strict=True):
            if frame not in traits:
                imports = frame.file.startswith("<frozen importlib")
                traits[frame] = owner(frame), _hands_over(frame), _is_an_adapters(frame), imports
            whose, hands_over, is_an_adapters, imports = traits[frame]
            link, level = chain[parent], rank[parent]
            if hands_over or (whose == Owner.USER and frame in launchers):
                link, level = 0, Owner.HIDDEN
            elif whose >= max(level, Owner.SYSTEM):
                link, level = self.chains.child(link if whose == level else 0, frame), whose
            is_below = frame.language != "python" and whose <= Owner.SYSTEM
            ours.append(ours[parent] if is_below else is_an_adapters)
            chain.append(link)
            rank.append(level)
            importing.append(imports or (importing[parent] and not hands_over))
        self.chain_of = np.array(chain, np.int32)
        self.importing = np.array(importing)
        self.is_ours = np.array(ours)
        """For each stack, whether an adapter's own line allocated, and not anything that it called."""
        # A comprehension or a lambda is a function of its own on the line that holds it. They are one site.
        first: dict[object, tuple[int, Frame]] = {}
        sites = [
            first.setdefault((frame.file, frame.line) if frame.language == "python" else frame, (len(first), frame))[0]
            for frame in self.chains.frames
        ]
        self.site_of = np.array(sites, np.int32)[self.chain_of]
        self.sites = [frame for _, frame in first.values()]

"""The profilers that `speed` compares: how each starts a command, and what it sees."""

from support import environments
from support.harness import run_command, target


def memray(*options):
    return lambda command, path: [command[0], "-m", "memray", "run", "-q", *options, "-o", path, *command[1:]]


def with_settings(*settings):
    return lambda command, path: ["env", *settings, *command]


def heaptrack(*settings):
    return lambda command, path: ["env", *settings, "heaptrack", "-o", path, *command]


def leakblame(*options):
    return lambda command, path: run_command(path, command, *options)


def ddtrace(command, path):
    """The heap profiler alone. It writes to a file, and its agent's address leads nowhere."""
    folders = f"{target('ddtrace')}:{environments.library('ddtrace==4.16.1', is_alone=False)}"
    off = [
        "TRACE",
        "PROFILING_STACK",
        "PROFILING_LOCK",
        "INSTRUMENTATION_TELEMETRY",
        "REMOTE_CONFIGURATION",
        "CRASHTRACKING",
    ]
    settings = [f"PYTHONPATH={folders}", f"DD_PROFILING_OUTPUT_PPROF={path}", f"DD_TRACE_AGENT_URL=unix://{path}.none"]
    return ["env", *settings, *(f"DD_{part}_ENABLED=false" for part in off), *command]


def scalene(command, path):
    """Its memory profiler cannot run without its CPU profiler."""
    python, script, *arguments = command
    folder = environments.library("scalene==2.4.0", is_alone=False)
    return [
        "env",
        f"PYTHONPATH={folder}",
        python,
        "-m",
        "scalene",
        "run",
        "--memory",
        "-o",
        f"{path}.json",
        script,
        "---",
        *arguments,
    ]


TOOLS = {
    "bare": (with_settings(), ""),
    "leakblame": (leakblame(), "samples of all; requests, shm, CUDA"),
    "leakblame --rolling": (leakblame("--rolling", "64M"), "the same"),
    "ddtrace": (ddtrace, "samples of Python's objects; Python frames"),
    "Scalene": (scalene, "swings of malloc and objects; Python lines"),
    "memray": (memray(), "malloc; Python frames"),
    "jemalloc's profiler": (
        with_settings("LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=prof:true"),
        "samples of malloc; native frames",
    ),
    "heaptrack": (heaptrack(), "malloc; native frames"),
    "leakblame --exact": (leakblame("--exact"), "all; both kinds of frame"),
    "memray, native and objects": (
        memray("--native", "--trace-python-allocators"),
        "malloc, objects; both kinds of frame",
    ),
    "heaptrack, PYTHONMALLOC=malloc": (heaptrack("PYTHONMALLOC=malloc"), "malloc, objects; native frames"),
    "tracemalloc": (with_settings("PYTHONTRACEMALLOC=25"), "Python's allocators; Python frames"),
}
CHEAP = ("bare", "leakblame", "leakblame --rolling", "jemalloc's profiler", "ddtrace")
OURS = ("bare", "leakblame")

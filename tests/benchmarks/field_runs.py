"""Runs one case of the `field` benchmark under a profiler.

Each program gets $PORT, and $FIXED if it is to apply the workaround. With the argument `client` it sends its own
traffic. It is run as app.py, so that its name tells a reader nothing.
"""

import contextlib
import shutil
import subprocess
import time
from pathlib import Path

from support import environments, needs
from support.harness import environment, started
from support.traffic import free_port, redis_server, send, serving

from .field_cases import CASES

_PROGRAMS = Path(__file__).with_name("targets") / "field"
_LONGEST = 600
_ENV = {
    "C_FORCE_ROOT": 1,
    "DO_NOT_TRACK": 1,
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "HF_HUB_OFFLINE": 1,
    "JAX_PLATFORMS": "cpu",
    "POLARS_MAX_THREADS": 4,
}


def interpreter(case, is_fixed):
    packages = (is_fixed and case.fixed_packages) or case.packages
    if packages in environments.SERVERS:
        return environments.server(packages)
    return environments.with_packages(packages.split(), case.python)


@contextlib.contextmanager
def _worker(command, port, **options):
    needs.install("redis-server")
    with redis_server(port), started(command, **options) as worker:
        yield
        worker.terminate()
        worker.wait(120)


def run(name, is_fixed, folder, profiled):
    """`profiled` turns the program's command into the profiler's."""
    case, port, program = CASES[name], free_port(), _PROGRAMS / f"{name}.py"
    folder.mkdir(parents=True)
    shared = _PROGRAMS / ("servers.py" if case.traffic else "loops.py")
    shutil.copy(program if program.exists() else shared, folder / "app.py")
    env = _ENV | {"CASE": name, "PORT": port}
    if is_fixed:
        env |= {"FIXED": 1} | dict(setting.split("=", 1) for setting in case.fixed_env.split())
    command = [interpreter(case, is_fixed), "app.py"]
    options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    if not case.traffic:
        subprocess.run(profiled(command), env=environment(env), check=True, timeout=_LONGEST, **options)
        return
    with (_worker if case.traffic == "jobs" else serving)(profiled(command), port, env=env, **options):
        if callable(case.traffic):
            send(port, [case.traffic(number) for number in range(case.requests)])
        else:
            subprocess.run([*command, "client"], env=environment(env), cwd=folder, check=True, timeout=_LONGEST)
        time.sleep(1)

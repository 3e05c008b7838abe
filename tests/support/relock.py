"""For `tests/lock NAME`: installs a server afresh with no lock, and writes the versions that it got."""

import functools
import re
import shutil
import subprocess
import sys

from support import environments, llm

INSTALLERS = {name: functools.partial(environments.server, name) for name in environments.SERVERS} | llm.HOMES

if (name := sys.argv[1]) not in INSTALLERS:
    sys.exit(f"Name `tests`, or one of: {', '.join(INSTALLERS)}")
lock = environments.lock(name)
versions = lock.read_text() if lock.exists() else ""
try:
    lock.write_text("")
    shutil.rmtree(environments.CACHE / name, ignore_errors=True)
    INSTALLERS[name]()
    left_out = [f"--exclude={package}" for package in ("pip", "setuptools", "vllm")]
    listed = subprocess.check_output(
        [environments.CACHE / name / "bin/pip", "list", "--format=freeze", *left_out], text=True
    )
    versions = re.sub(r"\+.*", "", listed).lower()  # a local version, such as torch's +cpu, is one machine's own
finally:
    lock.write_text(versions)

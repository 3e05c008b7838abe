"""Starts the helper process, which compacts the capture and makes live verdicts.

That work needs numpy. The helper exits after each job, so the recorder never loads numpy itself.
"""

import contextlib
import json
import os
import signal
import subprocess
import time
from typing import Any

from ...linux import memory_file
from ...subprocesses import python_command
from ..watching.process_tree import Tree
from . import helper_main

_PATIENCE = 600
"""The seconds after which a helper is assumed to hang, and is killed."""

Json = dict[str, Any]


class Helper:
    def __init__(self, order: Json, tree: Tree) -> None:
        self.order, self.started, self._tree = order, time.monotonic(), tree
        self._answers = memory_file.create("leakblame-helper")
        # OpenBLAS would start a thread for each of the host's cores.
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with open(memory_file.create("leakblame-order"), "w+") as given:
            json.dump(order, given)
            given.seek(0)
            self._process = subprocess.Popen(
                python_command(helper_main.main),
                stdin=given,
                stdout=self._answers,
                stderr=None if os.environ.get("LEAKBLAME_TRACEBACK") else subprocess.DEVNULL,
                env=variables,
                start_new_session=True,
            )
        tree.helpers.add(self._process.pid)

    def is_running(self) -> bool:
        return self._process.poll() is None and time.monotonic() < self.started + _PATIENCE

    def end(self) -> Json:
        """Stops the helper if it is still running, and returns the answers that it has given so far."""
        if self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._tree.helpers.discard(self._process.pid)
        answers: Json = {}
        with open(self._answers, "rb") as lines:
            lines.seek(0)
            for line in lines:
                with contextlib.suppress(ValueError):
                    answers |= json.loads(line)
        return answers

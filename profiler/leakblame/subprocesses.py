"""Runs one of our own functions in a new Python process."""

import sys
from collections.abc import Callable


def python_command(function: Callable[..., object], *arguments: str) -> list[str]:
    """The command that calls a module's function, with `arguments` in `sys.argv`.

    It takes the function and not its name, so that the caller has to import it, where the linters see it.
    It avoids `python -m`, which would import from the working folder. That is the server's.
    """
    program = f"import sys; del sys.path[0]; from {function.__module__} import {function.__name__} as main; main()"
    return [sys.executable, "-c", program, *arguments]

"""Other interpreters that run this package's code."""

import os
import sys

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def python_command(script: str) -> list[str]:
    """This process's search path finds the same packages, however they were installed."""
    paths = [*(path for path in sys.path if os.path.isabs(path)), _OURS]
    return [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {script}", *paths]

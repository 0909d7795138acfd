"""Finds an OpenGL backend that works. Each is tried in a subprocess, since a process in which one
has failed to load can load no other."""

import os
import subprocess
import sys
from functools import cache
from importlib import import_module
from typing import Any

from torchrl_video._extras import require

_HEADLESS = ("egl", "osmesa")
_PROBE = """
import sys
sys.path[:] = sys.argv[2:]
import importlib, mujoco
context = importlib.import_module("mujoco." + sys.argv[1]).GLContext(1, 1)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


class NoOpenGL(RuntimeError):
    pass


def import_mujoco() -> Any:
    """Import it even where ``MUJOCO_GL`` names a backend that is not there."""
    wanted = _wanted()
    if "mujoco" in sys.modules or not wanted or (wanted in _backends() and not _failure(wanted)):
        return require("mujoco")
    given, os.environ["MUJOCO_GL"] = os.environ["MUJOCO_GL"], "disable"
    try:
        return require("mujoco")
    finally:
        os.environ["MUJOCO_GL"] = given


def new_context() -> Any:
    """A context of the first backend that works. Its own buffer is never drawn into."""
    import_mujoco()
    backends = _backends()
    backend = next((name for name in backends if not _failure(name)), None)
    if backend is None:
        raise NoOpenGL(
            "MuJoCo has no OpenGL to draw with. Install OSMesa, which needs no screen and no GPU "
            "(apt install libosmesa6), or EGL for a GPU (apt install libegl1), or draw on another "
            "machine. " + " ".join(f"With {name}: {_failure(name)}" for name in backends)
        )
    if backend in _HEADLESS:
        os.environ["PYOPENGL_PLATFORM"] = backend
    return import_module(f"mujoco.{backend}").GLContext(1, 1)


def _wanted() -> str:
    return os.environ.get("MUJOCO_GL", "").strip().lower()


def _backends() -> list[str]:
    """In the order in which they are tried."""
    if sys.platform != "linux":
        return ["cgl", "glfw"] if sys.platform == "darwin" and _wanted() != "glfw" else ["glfw"]
    if "OpenGL.platform" in sys.modules and os.environ.get("PYOPENGL_PLATFORM") in _HEADLESS:
        return [os.environ["PYOPENGL_PLATFORM"]]  # PyOpenGL cannot change its mind.
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    names = ["glfw", *_HEADLESS] if has_screen or _wanted() == "glfw" else [*_HEADLESS]
    return sorted(names, key=lambda name: name != _wanted())


@cache
def _failure(backend: str) -> str | None:
    """Why a backend does not work, if it does not."""
    env = {**os.environ, "MUJOCO_GL": "disable"}
    env["PYOPENGL_PLATFORM"] = backend if backend in _HEADLESS else ""
    command = [sys.executable, "-c", _PROBE, backend, *sys.path]
    try:
        probe = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except subprocess.TimeoutExpired:
        return "it hangs."
    if probe.returncode == 0:
        return None
    lines = probe.stderr.decode(errors="replace").strip().splitlines()
    return f"{lines[-1].rstrip('.')}." if lines else f"it ends with status {probe.returncode}."

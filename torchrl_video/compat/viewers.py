"""The offscreen viewers of Gymnasium's MuJoCo envs, which draw in whichever context is current."""

from importlib import import_module
from typing import Any

from torchrl_video.compat.modules import is_a, loaded
from torchrl_video.compat.simulations import DELEGATES

_VIEWER = "gymnasium.envs.mujoco.mujoco_rendering.OffScreenViewer"
_INNER = ("env", "venv", "_env", *DELEGATES.values(), "envs", "_envs")
_DEEPEST = 100


def viewer_of(env: Any) -> Any:
    """That of an env under any wrappers, or of a batch's first env, once it has rendered."""
    if loaded(_VIEWER) is None:
        return None
    for _ in range(_DEEPEST):
        own = getattr(env, "__dict__", {})
        if "mujoco_renderer" in own:
            viewer: Any = getattr(own["mujoco_renderer"], "viewer", None)
            # Closing any env ends GLFW, after which its windows must not be touched.
            return viewer if is_a(viewer, _VIEWER) and viewer.backend != "glfw" else None
        if is_a(env, "torchrl.envs.TransformedEnv"):
            env = env.base_env
        elif (env := next((own[name] for name in _INNER if name in own), None)) is None:
            break
        elif isinstance(env, list):
            env = env[0] if env else None
    return None


def make_current(viewer: Any) -> bool:
    """Whether it can now draw. EGL refuses a context that is current on another thread."""
    if not viewer.opengl_context._context:
        return False
    try:
        viewer.make_context_current()
    except Exception:
        return False
    return has_buffers(viewer.con)


def has_buffers(context: Any) -> bool:
    """Whether the ``MjrContext`` of the current OpenGL context is whole.

    A viewer that is collected deletes its buffers by their numbers, in whichever is current.
    """
    if loaded("OpenGL.platform.PLATFORM") is None:
        return True
    gl = import_module("OpenGL.GL")
    gl.glGetError()  # PyOpenGL would raise what an earlier call has left.
    # Not its framebuffer, which the next render brings back, empty.
    return not context.offColor or bool(gl.glIsRenderbuffer(context.offColor))


def renew_context(viewer: Any) -> None:
    viewer._get_opengl_backend(viewer.viewport.width, viewer.viewport.height)
    viewer.make_context_current()
    scale = viewer.con.fontScale
    viewer.con.free()  # Now, while there is nothing with the same numbers.
    viewer.con = type(viewer.con)(viewer.model, scale)
    viewer._set_mujoco_buffer()

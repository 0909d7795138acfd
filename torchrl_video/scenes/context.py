"""Keeps a Gymnasium MuJoCo env from rendering black frames after another has drawn or closed."""

from typing import Any

from torchrl_video.compat import viewers


def before_render(env: Any) -> None:
    """Make the env's OpenGL context current. Anything that has none is left alone."""
    if (viewer := viewers.viewer_of(env)) is not None and not viewers.make_current(viewer):
        viewers.renew_context(viewer)


def rendered(env: Any) -> Any:
    before_render(env)
    return env.render()

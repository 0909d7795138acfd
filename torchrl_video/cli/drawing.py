"""Draws stored states in this process, as their recorder would have or in another way."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchrl_video._progress import Bar
from torchrl_video.cli.terminal import complain
from torchrl_video.media.draft import Draft
from torchrl_video.media.encoding import FORMATS, parse_encoding
from torchrl_video.paths import AnyPath
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import Clip
from torchrl_video.scenes.gl import NoOpenGL
from torchrl_video.scenes.settings import parse_settings
from torchrl_video.scenes.view import MujocoView
from torchrl_video.sinks.later.painter import paint
from torchrl_video.states.description import Description
from torchrl_video.states.files import States, model_file


class Artist:
    """``draw`` is the user's. Without it, a clip is drawn by the MuJoCo view that its run holds."""

    def __init__(
        self,
        draw: Callable[[Any], Any] | None,
        camera: str | None,
        height: int | None,
        width: int | None,
    ) -> None:
        if draw is not None and (camera, height, width) != (None, None, None):
            raise ValueError(
                "--camera, --width and --height are for MuJoCo's view, and not --draw."
            )
        self._draw, self._sides = draw, (height, width)
        self._camera = int(camera) if camera is not None and camera.isdecimal() else camera
        self._views: dict[str, MujocoView] = {}

    def draw(
        self, run: AnyPath, states: States, folder: Path, format: str
    ) -> list[tuple[Clip, str | None]]:
        """The video of each camera, as a file in ``folder``, with any name that a wrapper gave."""
        if format not in FORMATS:
            raise ValueError(f"The output must end in one of {', '.join(FORMATS)}; got {format!r}.")
        described, draw = states.description, self._draw or self._view(run, states.description)
        if self._sides != (None, None):  # The size that was asked for is the one that is wanted.
            style = described.look["style"] | {"resize": None, "center_crop": None}
            described = replace(described, look=described.look | {"style": style})
        exact = {"lossless": True} if described.is_lossless and format != "gif" else {}
        encoding = parse_encoding(format, described.clip.fps, exact)
        with Bar(
            total=len(states.parts[0]), unit="frame", delay=0.5, leave=False, disable=None
        ) as bar:
            try:
                drawn = paint(
                    states._replace(description=described),
                    draw,
                    encoding,
                    folder,
                    bar.update,
                    complain,
                )
            except NoOpenGL:
                raise
            except Exception as error:
                raise ValueError(f"Drawing has raised {error!r}.") from error
        videos = []
        for number, video in enumerate(drawn):
            file, _ = Draft(video.folder, encoding, video.size).seal()
            clip, name = video.described(described, number)
            videos.append((clip._at(file.rename(folder / f"{number}-{file.name}")), name))
        return videos

    def _view(self, run: AnyPath, described: Description) -> MujocoView:
        if (view := described.view) is None:
            raise ValueError(
                "It was to be drawn by a function of yours, and a run holds no code. Name that "
                "function with --draw MODULE:FUNCTION."
            )
        if (key := json.dumps(view)) not in self._views:
            if leads_astray(run, file := model_file(run, str(view["model"]))):
                raise ValueError(astray(file))
            size = self._size(*parse_settings(view["settings"]).size)
            stored = MujocoView.stored(
                file.read_bytes(), view["settings"], camera=self._camera, size=size
            )
            self._views = {key: stored}
        return self._views[key]

    def _size(self, old_height: int, old_width: int) -> tuple[int, int] | None:
        """One side alone keeps the shape."""
        height, width = self._sides
        if height is None:
            return None if width is None else (max(1, round(width * old_height / old_width)), width)
        return height, width or max(1, round(height * old_width / old_height))

"""What the clips of one sink have in common on their way from states to video."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import cloudpickle

from torchrl_video.core.envs import Scene
from torchrl_video.delivery.delivery import Delivery
from torchrl_video.media.encoding import FORMATS, Encoding
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.runs.clip import Clip, Source
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.scenes.view import MujocoView
from torchrl_video.sinks.later.look import look_of
from torchrl_video.sinks.later.parcel import StatesParcel
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.states.description import Description
from torchrl_video.states.draft import StatesDraft
from torchrl_video.states.files import keep_file, model_file


class Studio:
    """
    Attributes:
        blank: The description of all, without a clip of their own.
    """

    def __init__(self, options: VideoOptions, scene: Scene, encoding: Encoding, delivery: Delivery):
        self._options, self._encoding, self._log = options, encoding, delivery.log
        self._pickled = bytes(cloudpickle.dumps(scene.draw))
        self._has_stored_model = False
        self._model, view = None, None
        if isinstance(scene.draw, MujocoView):
            self._model = scene.draw.model_bytes
            name = hashlib.sha256(self._model).hexdigest()[:16]
            view = {"model": name, "settings": scene.draw.settings()}
        format = encoding.format if encoding.format in FORMATS else "mp4"
        clip = Clip(tag="", step=0, fps=encoding.fps, source=Source(""))
        parts = tuple(scene.parts.values())
        self.blank = Description(clip, parts, {}, format, encoding.lossless, view=view)

    def describe(
        self, clip: Clip, name: str | None, overlay: tuple[OverlayField, ...]
    ) -> Description:
        return replace(self.blank, clip=clip, name=name, look=look_of(self._options, overlay))

    def new_draft(self) -> StatesDraft:
        """A run folder gets the model once. Without one, each draft needs its own."""
        destination = self._options.destination
        if destination.folder is not None and not self._has_stored_model:
            self._log.reporting(partial(self._store_model, destination.folder))
        return StatesDraft(destination.home, None if self._has_stored_model else self._model)

    def parcel(self, draft: StatesDraft, description: Description) -> StatesParcel:
        options, encoding = self._options, self._encoding
        return StatesParcel(self._log, draft, description, options, encoding, self._pickled)

    def _store_model(self, run: Path) -> None:
        if self._model is not None and self.blank.view is not None:
            with draft_folder(run) as folder:
                (folder / "model").write_bytes(self._model)
                keep_file(run, folder / "model", model_file(run, self.blank.view["model"]))
        self._has_stored_model = True

"""A recorded video and what is known about it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torchrl_video._records import changed
from torchrl_video._warnings import warn
from torchrl_video.media.encoding import TENSOR_SUFFIXES, TensorShape
from torchrl_video.paths import AnyPath, RemotePath, name_in
from torchrl_video.runs.curves import Curve

if TYPE_CHECKING:
    import torch

    from torchrl_video.media.pixels import Pixels


class Source(NamedTuple):
    """Where a clip was made."""

    host: str
    rank: int | None = None
    worker: int | None = None


@dataclass(frozen=True, kw_only=True)
class Clip:
    """One video or episode. The episode fields are ``None`` unless the clip follows an episode.

    Attributes:
        path: The file, or ``None`` if it is in an object store, went to a tracker or was not made.
        tag: The name under which it was logged.
        step: The step at which it was logged.
        env_index: The flat index of the env in its batch.
        episode: The number of the episode in that env, from 0.
        episode_return: The sum of the episode's rewards, over every step.
        episode_length: The number of the episode's steps.
        terminated: Whether the episode reached a terminal state.
        success: What its ``success_key`` said, or ``None`` if there is none.
        info: What ``info_keys`` has gathered of the episode, and its labels.
        complete: False if the clip shows only a part of its episode or window, or if its
            process was killed while it was open.
        source: The host, distributed rank and worker that recorded it.
        id: Never changes, whatever becomes of its step and its file.
        job: Tells the starts of a run apart.
        seed: The one that the episode's reset was given.
        counted: Whether the episode is in the numbers of `summarize`.
        pending: Whether it still waits for the step of a dump. This and ``counted`` depend on the
            other episodes, so only `list_episodes` and `EpisodeDataset` fill them in.
    """

    path: Path | None = None
    tag: str
    step: int
    num_frames: int = 0
    fps: float
    caption: str | None = None
    env_index: int | None = None
    episode: int | None = None
    episode_return: float | None = None
    episode_length: int | None = None
    terminated: bool | None = None
    complete: bool = True
    source: Source
    success: bool | None = None
    info: Mapping[str, Any] = field(default_factory=dict, hash=False)
    id: str = ""
    job: str | None = None
    seed: int | None = None
    counted: bool | None = field(default=None, compare=False)
    pending: bool | None = field(default=None, compare=False)
    _has_ended: bool = field(default=False, repr=False, compare=False)
    _is_replaced: bool = field(default=False, repr=False, compare=False)
    _size: int | None = field(default=None, repr=False, compare=False)
    _goes_on: bool = field(default=False, repr=False, compare=False)
    _rewards: Curve | None = field(default=None, repr=False, compare=False)
    _curves: Mapping[str, Curve] = field(default_factory=dict, repr=False, compare=False)
    _bare: TensorShape | None = field(default=None, repr=False, compare=False)
    _original: str | None = field(default=None, repr=False, compare=False)
    _has_step: bool = field(default=True, repr=False, compare=False)
    # Decodes a file that does not hold its frames as a person would see them.
    _pictures: "Callable[[AnyPath], Iterator[Pixels]] | None" = field(
        default=None, repr=False, compare=False
    )
    _remote: RemotePath | None = field(default=None, repr=False)
    _run: AnyPath | None = field(default=None, repr=False, compare=False)
    _labels: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def url(self) -> str | None:
        """Where its file is, if that is in an object store."""
        return None if self.path or self._remote is None else str(self._remote)

    @property
    def _file(self) -> AnyPath | None:
        return self.path or self._remote

    @property
    def _is_discarded(self) -> bool:
        return bool(self._labels.get("discard"))

    def _at(self, file: AnyPath | None) -> "Clip":
        if isinstance(file, RemotePath):
            return changed(self, path=None, _remote=file, _pictures=None)
        return changed(self, path=file, _remote=None, _pictures=None)

    def _identity(self, run: AnyPath) -> str:
        """The same for a clip and its converted copies, also once its step is corrected."""
        return self._original or name_in(run, file_of(self))

    def read(self) -> "torch.Tensor":
        """Return the frames as a ``(T, C, H, W)`` tensor.

        A video decodes to uint8. A ``.pt`` or ``.memmap`` file keeps the dtype that was logged.
        """
        from torchrl_video.runs.tensors import read_tensor, stacked

        if (path := self._file) is None:
            raise ValueError(
                f"The clip {self.tag!r} has no file: it was not filmed, went to a logger, or was "
                "stored without images. To keep files, record into a folder or a CSVLogger. To "
                "store images, use an env that observes them, or RecordEpisodes(..., render=True)."
            )
        if self._pictures is not None:
            return stacked(self._pictures(path), self.num_frames, path)
        return read_tensor(path, self._bare)

    def rewards(self) -> "torch.Tensor | None":
        """Return, for each frame, the reward earned since the frame before, as float32 ``(T,)``.

        Only a clip of one env's episode has rewards; for others this is ``None``.
        """
        return None if self._rewards is None else self._rewards.tensor()

    def curve(self, name: str | tuple[str, ...]) -> "torch.Tensor":
        """Return the values of one of ``curves`` at each frame, as float32 ``(T,)`` or ``(T, N)``.

        A frame without a value, as the last has no action, has NaN.
        """
        name = name if isinstance(name, str) else "/".join(name)
        if name not in self._curves:
            raise KeyError(
                f"This clip has the curves {list(self._curves)}, and no {name!r}. "
                "A recorder keeps those that its argument curves names."
            )
        return self._curves[name].tensor()

    def _with_curves_loaded(self) -> "Clip":
        """So that it can be entered in another run's index."""
        try:
            curves = {name: curve.loaded() for name, curve in self._curves.items()}
            return changed(self, _rewards=self._rewards and self._rewards.loaded(), _curves=curves)
        except (FileNotFoundError, ValueError) as error:
            warn(f"A video goes on without its curves: {error}", RuntimeWarning)
            return self._without_curves()

    def _without_curves(self) -> "Clip":
        """For frames with which they no longer line up."""
        return changed(self, _rewards=None, _curves={})

    def _captioned(self, caption: "Caption") -> "Clip":
        """``None`` leaves the caption as it is."""
        given = caption(self) if callable(caption) else caption
        return self if given is None else changed(self, caption=str(given))

    @property
    def _tracker_caption(self) -> str | None:
        """The user's, or else what the episode came to. An empty one stands for none."""
        if self.caption is not None or self.episode_return is None:
            return self.caption or None
        parts = [f"return {self.episode_return:.6g}", f"length {self.episode_length}"]
        parts += filter(None, [self._verdict])
        return ", ".join(parts + ["unfinished"] * (not self._is_finished))

    @property
    def _verdict(self) -> str | None:
        if self.success is None or not (self.success or self._is_finished):
            return None
        return "success" if self.success else "failure"

    @property
    def _is_finished(self) -> bool:
        """Also the last part of an episode that a dump has split knows how that came out."""
        return self.complete or self._has_ended or bool(self.terminated)

    @property
    def _outcome(self) -> str | None:
        if not self._is_finished:
            return "unfinished"
        return None if self.terminated is None else "terminated" if self.terminated else "truncated"

    @property
    def _title(self) -> str:
        earned = "" if self.episode_return is None else f", return {self.episode_return:g}"
        return f"{self.tag}, step {self.step:,}{earned}"

    def _figure(self, title: str | None, fps: float | None = None) -> str:
        """The clip as HTML, at its own frame rate or at ``fps``."""
        from torchrl_video.media.inline import file_figure, frames_figure

        if (path := self._file) and path.suffix not in TENSOR_SUFFIXES and not self._pictures:
            return file_figure(path, title, fps)
        from torchrl_video.frames.sequence import rgb_frames

        return frames_figure(rgb_frames(self.read(), "chw"), title, fps or self.fps)

    def _repr_html_(self) -> str | None:
        from torchrl_video.media.inline import row_of, text_figure

        if self._file is None:
            return None
        try:
            return row_of([self._figure(self._title)])
        except (OSError, ValueError) as error:  # A repr must not raise.
            return row_of([text_figure(str(error), self._title)])


Caption = str | Callable[[Clip], str | None] | None


def file_of(clip: Clip) -> AnyPath:
    assert clip._file is not None
    return clip._file


def episode_of(clip: Clip) -> str | None:
    """The id of the episode that a clip shows, if it shows one."""
    if clip.env_index is None or clip.episode is None:
        return None
    if clip.job is None and clip._pictures is None:  # Its id is the name of its file.
        return clip.id
    episode = clip.id.partition(".")[0]
    return episode if is_row_id(episode) or clip.id == episode or clip._pictures else None


def episode_tags(tag: str) -> tuple[str, str]:
    """Those that a clip's episode may have, since a camera adds its name to the clip's."""
    return tag, tag.rpartition("/")[0]


def is_row_id(episode: str) -> bool:
    _, *numbers = episode.split("-")
    return len(numbers) == 2 and all(n.isdecimal() and len(n) < 10 for n in numbers)

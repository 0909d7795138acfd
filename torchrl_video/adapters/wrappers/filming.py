"""What the three video wrappers have in common: their attributes, methods and hooks."""

import os
from collections.abc import Callable
from typing import Any, ClassVar

from torchrl_video._checks import parse_fps, text, unnamed
from torchrl_video._warnings import warn
from torchrl_video.adapters.loop.controls import Controls
from torchrl_video.adapters.wrappers.env_recorder import EnvRecorder
from torchrl_video.adapters.wrappers.stacks import stack_of
from torchrl_video.runs.clip import Clip
from torchrl_video.sinks.video.wrapper_schedule import NextClip
from torchrl_video.stores.urls import absolute
from torchrl_video.video import read_video


@unnamed
class Filming(Controls):
    """Their wrappers begin and end each video by two methods, which a subclass may override.

    Ours call those *hooks* only if one is overridden, since the loop must then wait for each file.
    The recorder first ends the old video, then the hooks are called, and then the new video gets
    the frame of that call.

    Attributes:
        _video_name: That of the open video, which subclasses read.
        _planned: The video that the hook is to begin, while that runs.
        _ended: The clips of the video that the hook is told of, while that runs.
    """

    _recorder: EnvRecorder
    _HOOKS: ClassVar[tuple[str, str]]
    _is_hooked = False
    _video_name: str | None = None
    _planned: NextClip | None = None
    _ended: list[Clip] | None = None

    def _start_filming(
        self,
        folder: str | os.PathLike[str],
        prefix: str,
        rate: float,
        action_space: Any,
        options: dict[str, Any],
        **about: Any,
    ) -> None:
        self.name_prefix = text("name_prefix", prefix)
        self._recorder = EnvRecorder(folder, self.name_prefix, rate, action_space, options, **about)
        if self._recorder.films_observations and (stack := stack_of(self)) is not None:
            self._recorder.expect_stack(stack)
        self._folder, self._fps = absolute(folder), options.get("fps") or rate
        if _is_overridden(self, "_capture_frame"):
            warn(
                f"{type(self).__name__}._capture_frame is not called at each step. To change the "
                "frames, wrap the env in a wrapper with a render of its own."
            )

    def __del__(self) -> None:
        """Subclasses call it. The recorder delivers an open video by itself."""

    @property
    def video_folder(self) -> str:
        """Setting it ends the open video, in the old folder."""
        return self._folder

    @video_folder.setter
    def video_folder(self, folder: str | os.PathLike[str]) -> None:
        if absolute(folder) != self._folder:
            self._finish(lambda: None)
            self._recorder.move_to(folder)
            self._folder = absolute(folder)

    @property
    def frames_per_sec(self) -> float:
        """Setting it holds for the videos that have no frame yet."""
        return self._fps

    @frames_per_sec.setter
    def frames_per_sec(self, fps: float) -> None:
        self._recorder.set_fps(parse_fps(fps, "frames_per_sec"))
        self._fps = fps

    @property
    def recording(self) -> bool:
        return self._ended is not None or self._recorder.is_filming

    @recording.setter
    def recording(self, is_on: bool) -> None:
        if is_on and not self.recording:
            self._begin_video(self._planned or NextClip(self._video_name or self.name_prefix))
        elif self.recording and not is_on:
            self._end_video()

    @property
    def recorded_frames(self) -> list[Any]:
        """The open video's ``(H, W, 3)`` frames. They are decoded anew at each access."""
        if self._ended is None:
            return self._recorder.open_frames()
        paths = [clip.path for clip in self._ended[:1] if clip.path is not None]
        return [frame for path in paths for frame in read_video(path).movedim(1, -1).numpy()]

    @recorded_frames.setter
    def recorded_frames(self, frames: list[Any]) -> None:
        """Subclasses empty it to free its memory, and there is none to free."""
        if len(frames):
            raise AttributeError(
                "recorded_frames can only be read, as each frame is encoded when it comes. To "
                "change the frames, wrap the env in a wrapper with a render of its own."
            )

    @recorded_frames.deleter
    def recorded_frames(self) -> None:
        pass

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> list[Clip]:
        """End the open clips and the ``keep`` contest, as `VideoRecorder.dump` does."""
        clips = self._recorder.dump(suffix, step, wait=wait, split=split)
        self._tell_of_end()
        return clips

    def flush(self) -> None:
        """Return once the clips that have ended are delivered."""
        self._recorder.flush()
        self._tell_of_end()

    def _capture_frame(self) -> None:
        """HighwayEnv calls this between two actions."""
        if not self._recorder.films_observations:
            self._recorder.show(self._frame_source(None))

    def _frame_source(self, observation: Any) -> Any:
        raise NotImplementedError

    def _call_start_hook(self, name: str) -> None:
        raise NotImplementedError

    def _name_video(self, name: str | None) -> None:
        self._video_name = name

    def _switch(self, to: NextClip | None) -> NextClip | None:
        """What the recorder is to do in this call. `_call_hooks` does the rest."""
        if to is None:
            return None
        if self._look_for_hooks():
            return NextClip()
        self._video_name = to.name
        return to

    def _call_hooks(self, to: NextClip | None, frames: Any) -> None:
        self._tell_of_end()
        if to is not None and to.name is not None:
            self._planned = to
            try:
                self._call_start_hook(to.name)
            finally:
                self._planned = None
            self._recorder.show(frames)

    def _look_for_hooks(self) -> bool:
        if not self._is_hooked and any(_is_overridden(self, name) for name in self._HOOKS):
            self._is_hooked = True
            self._recorder.pop_ended()
        return self._is_hooked

    def _tell_of_end(self) -> None:
        if not self._is_hooked or (take := self._recorder.pop_ended()) is None:
            return
        self._recorder.deliver()
        self._ended = [clip for parcel in take.parcels for clip in parcel.results]
        path = self._ended[0].path if len(self._ended) == 1 else None
        is_there = path is not None and str(path.parent) == self._folder
        self._name_video(path.stem if path and is_there else take.name)  # It may have a suffix.
        try:
            getattr(self, self._HOOKS[1])()
        finally:
            self._ended = None

    def _begin_video(self, clip: NextClip) -> None:
        if self._look_for_hooks() and self.recording:
            getattr(self, self._HOOKS[1])()
        self._recorder.switch_now(clip)
        self._video_name = clip.name

    def _end_video(self) -> None:
        if self._ended is None:  # Else it has ended already.
            self._recorder.switch_now(NextClip())
            self._recorder.flush()
            self._recorder.pop_ended()
        self._ended = self._video_name = None

    def _finish(self, close_env: Callable[[], Any]) -> None:
        if self.recording:
            self._look_for_hooks()
        self._recorder.finish(close_env)
        self._tell_of_end()


def _is_overridden(wrapper: Filming, name: str) -> bool:
    """By a subclass, or on the object, or by a patch of our class."""
    function = getattr(getattr(wrapper, name), "__func__", None)
    return function is None or not function.__code__.co_filename.startswith(
        os.path.dirname(__file__)
    )

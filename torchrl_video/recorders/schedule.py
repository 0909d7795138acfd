"""Which frames go into which clip, as the user asked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torchrl_video._checks import optional_whole_number, whole_number
from torchrl_video.recorders.keep import ByReturn, Keep, parse_keep

Trigger = Callable[[int], bool]


@dataclass(frozen=True)
class Schedule:
    skip: int | None
    max_frames: int | None
    dump_on_done: bool
    dump_on_reset: bool
    per_env: bool
    episode_trigger: Trigger | None
    step_trigger: Trigger | None
    video_length: int | None
    keep: Keep

    @classmethod
    def parse(cls, **given: Any) -> "Schedule":
        schedule = cls(
            skip=optional_whole_number("skip", given["skip"], 1),
            max_frames=optional_whole_number("max_frames", given["max_frames"], 1),
            dump_on_done=bool(given["dump_on_done"]),
            dump_on_reset=bool(given["dump_on_reset"]),
            per_env=bool(given["per_env"]),
            episode_trigger=parse_trigger("episode_trigger", given["episode_trigger"]),
            step_trigger=parse_trigger("step_trigger", given["step_trigger"]),
            # As in Gymnasium, zero means "until the episode ends".
            video_length=optional_whole_number("video_length", given["video_length"], 0) or None,
            keep=parse_keep(given["keep"]),
        )
        schedule._check()
        return schedule

    @property
    def triggered(self) -> bool:
        return self.episode_trigger is not None or self.step_trigger is not None

    @property
    def ends_on_done(self) -> bool:
        """Whether a clip ends with its episode."""
        if self.dump_on_done or self.per_env or isinstance(self.keep, ByReturn):
            return True
        if self.video_length is not None or self.dump_on_reset:
            return False
        return self.triggered or self.keep is not None

    @property
    def ends_on_reset(self) -> bool:
        return self.ends_on_done or self.dump_on_reset

    @property
    def episodic(self) -> bool:
        """Whether clips follow episodes or windows, and not TorchRL's counter."""
        return self.ends_on_reset or self.triggered

    def wants_episode(self, number: int) -> bool:
        if self.episode_trigger is None:
            return self.step_trigger is None
        return bool(self.episode_trigger(number))

    def _check(self) -> None:
        keep = self.keep
        if self.video_length is not None and not self.episodic:
            raise ValueError(
                "video_length says how long a window lasts, but nothing starts one. "
                "Add step_trigger or episode_trigger, or cap every clip with max_frames."
            )
        if isinstance(keep, ByReturn) and (self.video_length or self.step_trigger is not None):
            raise ValueError(
                f"keep={keep!r} compares whole episodes, but step_trigger and video_length record "
                "windows. Leave them out; max_frames shortens a clip and keeps its return."
            )


def parse_trigger(name: str, trigger: Any) -> Trigger | None:
    if trigger is None or callable(trigger):
        return trigger  # type: ignore[no-any-return]
    try:
        return partial(_every, whole_number(name, trigger, 1))
    except TypeError:
        raise TypeError(
            f"{name} must be a function from an int to a bool, or an int for every n-th; "
            f"got {trigger!r}."
        ) from None


def _every(period: int, number: int) -> bool:
    return number % period == 0

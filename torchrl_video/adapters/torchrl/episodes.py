"""The EpisodeRecorder transform."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensordict.utils import NestedKey

from torchrl_video._checks import dump_step
from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import EpisodeKeywords
from torchrl_video.adapters.torchrl.base import RecorderTransform
from torchrl_video.adapters.torchrl.spaces import describe_specs
from torchrl_video.core.columns import Mean
from torchrl_video.core.recorder import RecorderCore, Stats
from torchrl_video.core.triggers import Trigger
from torchrl_video.delivery.keep import Keep
from torchrl_video.sinks.episode_options import EpisodeOptions
from torchrl_video.sinks.episodes import EpisodeSink


@lists_options(EpisodeKeywords)
class EpisodeRecorder(RecorderTransform):
    """Stores each episode of each env as whole transitions, for an `EpisodeDataset`.

    uint8 images become lossless video, and other large arrays are compressed. All keep their bits.
    Put it after the transforms whose results should be stored.

    Args:
        directory: Any number of processes may write into one.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        in_keys: Sequence[NestedKey] | None = None,
        env_indices: Sequence[int] | None = None,
        episode_trigger: Trigger | int | None = None,
        keep: Keep = None,
        success_key: NestedKey | None = None,
        info_keys: Sequence[NestedKey] | Mapping[str, Any] | None = None,
        reward_key: NestedKey | Mean | None = None,
        success_at: str | None = None,
        episodes: int | None = None,
        fps: float | None = None,
        step_fn: Callable[[], int] | None = None,
    ) -> None:
        super().__init__()
        options = EpisodeOptions.parse(
            directory,
            in_keys,
            env_indices,
            episode_trigger,
            keep,
            success_key,
            info_keys,
            reward_key,
            success_at,
            episodes,
            fps,
            step_fn,
        )
        self._start(RecorderCore(EpisodeSink, options))

    @property
    def stats(self) -> Stats:
        return self._handle.core.stats

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> None:
        """End the ``keep`` contest, and store the running episodes as far as they have come.

        Each is replaced by the whole episode when that ends. With ``split=False`` they are not
        stored until then. The episodes since the last dump get ``step``, and ignore ``suffix``.
        """
        self._warn_if_unused("dumped")
        self._handle.core.dump(None, dump_step(suffix, step), wait, splits=split)

    def flush(self) -> None:
        """Return once the episodes that have ended are on disk."""
        self._handle.core.flush()

    def _follows_episodes(self) -> bool:
        return True

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        self._handle.specs.spaces["observations"] = list(describe_specs(observation_spec))
        return observation_spec

    def transform_input_spec(self, input_spec: Any) -> Any:
        self._handle.specs.spaces["actions"] = list(describe_specs(input_spec["full_action_spec"]))
        return input_spec

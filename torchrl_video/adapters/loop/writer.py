"""Stored episodes from a plain loop."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from typing_extensions import Unpack

from torchrl_video._checks import dump_step
from torchrl_video._help import lists_options
from torchrl_video.adapters.keywords import EpisodeKeywords
from torchrl_video.adapters.loop import arrays
from torchrl_video.adapters.loop.events import AutoReset, Loop, one_call
from torchrl_video.adapters.loop.info import Info, apart, each_reward, with_seeds
from torchrl_video.adapters.loop.records import (
    KeyOrder,
    last_observations,
    read,
    read_observation,
    read_results,
    shapes,
)
from torchrl_video.adapters.loop.rollouts import Stacks
from torchrl_video.arrays.entries import Entries
from torchrl_video.arrays.keys import parse_keys
from torchrl_video.arrays.masks import Mask, on_host
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.core.values import Copies, Either, Values
from torchrl_video.episode_files.spaces import describe_options
from torchrl_video.sinks.episode_options import EpisodeOptions
from torchrl_video.sinks.episodes import EpisodeSink


@lists_options(EpisodeKeywords)
class EpisodeWriter(Loop):
    """Stores the episodes of a loop for an `EpisodeDataset`, as `EpisodeRecorder` does.

    An observation is an array, which is stored as ``"observation"``, or a dict. Observations and
    actions may nest dicts, tuples and text. Rewards are stored as float32.

    Args:
        directory: Any number of processes may write into one.
        num_envs: The size of the batch. ``None`` is one env without a batch dimension.
        autoreset: ``"disabled"``, ``"next_step"`` or ``"same_step"``, as for `Recorder`.
        **options: See below. An entry of ``info`` is stored if ``in_keys`` names
            it, as in ``("info", "success")``. If it names nothing else, all else is stored too.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        num_envs: int | None = None,
        autoreset: str = "disabled",
        **options: Unpack[EpisodeKeywords],
    ) -> None:
        keys = () if options.get("in_keys") is None else parse_keys("in_keys", options["in_keys"])
        self._info_keys = [key for key in keys if key[0] == "info"]
        chooses = len(keys) > len(self._info_keys)
        options["in_keys"] = list(dict.fromkeys([*keys, ("action",)])) if chooses else None
        self._shapes: dict[str, tuple[int, ...]] | None = None
        self._unrecorded = Entries()  # What the last step gave, if it was paused.
        parsed = EpisodeOptions.parse(directory, **options)
        if (key := parsed.summary.reward_key) is not None:  # So that it can be drawn later.
            self._info_keys.append(("info", *key))
        self._start(RecorderCore(EpisodeSink, parsed), num_envs, autoreset)
        self._order: KeyOrder | None = KeyOrder()  # A wrapper has spaces in its place.
        self._env_info = replace(self._env_info, description=self._order.description)

    @one_call
    def reset(
        self,
        observation: Any,
        mask: Any = None,
        *,
        info: Any = None,
        seed: Any = None,
        options: Any = None,
    ) -> None:
        """Begin new episodes: in all envs, or in those of ``mask``. The observation is of all.

        Args:
            seed, options: What the env's reset was given, so that the episodes can be replayed.
                For a batch, a list with an item or ``None`` for each env. One dict of options
                holds for them all.
        """
        envs, rows = self._envs, self._reset_rows(mask)
        observed = read_observation(observation, envs)
        first = Copies(observed | self._read_info(info))
        if seed is not None:
            if envs.shape:
                arrays.check_batch(seed, envs, "seed")
            info = with_seeds({} if info is None else info, seed, *envs.shape or [None])
        self._reset(first, rows, Info(envs, info, observation), self._read_options(options))
        self._shapes = shapes(observed)

    @one_call
    def step(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = None,
        *,
        info: Any = None,
        final_observation: Any = None,
    ) -> None:
        """Store an action and what the envs gave for it.

        Args:
            final_observation: With ``autoreset="same_step"``, the last observations of the
                episodes that have ended: a whole batch, or a list with ``None`` for the other envs.
        """
        envs = self._envs
        step = self._move(reward, terminated, truncated, final_observation is not None)
        if step.reward is None:
            raise TypeError("reward is None. Pass a number for each env, or 0 if there is none.")
        observed = read_observation(observation, envs)
        step.inputs = Copies(self._unrecorded | (acted := read(action, ("action",), envs)))
        if self._shapes is not None:
            self._check_shapes(self._shapes, shapes(observed))
        if self._order is not None:
            self._order.see(observed | acted, action, observation, envs)
        results = read_results(step, self._flag(truncated, "truncated"))
        if (key := self._core.options.summary.reward_key) and (
            key == ("reward",) or isinstance(reward, Mapping)
        ):
            results |= each_reward(reward, envs)
        said = Info(envs, info, observation, (reward, terminated, truncated), final_observation)
        outputs, final = observed | self._read_info(info), None
        self._unrecorded = outputs if self._core.pauses else Entries()
        outputs |= results
        if self._mode is AutoReset.SAME_STEP and step.done is not None:
            last, lacking = last_observations(observed, final_observation, step.done, envs)
            last_info, first_info = map(self._read_info, apart(info))
            last = (last | last_info | results).filled(outputs, envs.size)
            final = partial(_known, Either(step.done, Copies(last), Copies(outputs)), ~lacking)
            outputs = observed | first_info
        self._step(step, Copies(outputs), said, final)

    def extend(
        self,
        data: Any,
        observation: Any = None,
        reward: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        *,
        info: Any = None,
        final_observation: Any = None,
    ) -> None:
        """Store a whole rollout. An episode that it leaves unfinished may go on in the next.

        Args:
            data: A TorchRL rollout or a collector's batch, whose last dimension is time. Or the
                actions: then all arguments are those of `step`, as ``(steps, num_envs, ...)``.
        """
        if observation is not None:
            given = {"action": data, "observation": observation}
            results = reward, terminated, truncated
            stacks = Stacks(self._envs, results, info, **given, final_observation=final_observation)
            with self._extending(stacks.done):
                for time in range(stacks.length):
                    (action, observed, final, *rest), said = stacks.at(time)
                    self.step(action, observed, *rest, info=said, final_observation=final)
            return
        if not hasattr(data, "batch_size"):
            raise TypeError(
                f"extend takes a TensorDict, as env.rollout gives, not a {type(data).__name__}. "
                "For arrays, pass action, observation, reward, terminated and truncated."
            )
        from torchrl_video.adapters.torchrl.rollouts import replay  # Its caller has TorchRL.

        replay(self._core, data)

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> None:
        """Store the running episodes as far as they have come, as `EpisodeRecorder.dump` does."""
        self._core.dump(None, dump_step(suffix, step), wait, splits=split)

    def discard(self, mask: Any = None) -> None:
        """Throw away the running episodes, of all envs or of those in ``mask``.

        Nothing more is stored of those envs until their next episodes. For one that has ended
        already, use `label`.
        """
        if (stream := self._core.streams.get(None)) is None:
            return
        assert isinstance(stream.sink, EpisodeSink)
        rows = self._reset_rows(mask)
        self._finish_checks()
        stream.run(stream.sink.discard, self._envs.everyone if rows is None else on_host(rows))
        self._core.delivery.pump()

    def _check_shapes(
        self, first: dict[str, tuple[int, ...]], now: dict[str, tuple[int, ...]]
    ) -> None:
        if first and now and first.keys().isdisjoint(now):
            raise ValueError(
                f"The observation has {', '.join(now)}, and at the reset it had "
                f"{', '.join(first)}. Pass the observation alone, and not the (observation, info) "
                "of an env's reset."
            )
        if any(now.get(key, shape) != shape for key, shape in first.items()):
            raise ValueError(
                f"The observation has the shapes {now}, and at the reset it had {first}. "
                "step() takes the action first, and then the observation."
            )
        self._shapes = None

    def _read_options(self, options: Any) -> list[Any]:
        envs = self._envs
        if not (envs.shape and arrays.is_per_env(options)):
            return [] if options is None else [describe_options(options)] * envs.size
        arrays.check_batch(options, envs, "options")
        return [describe_options(options[index]) for index in envs.indices]

    def _read_info(self, info: Any) -> Entries:
        entries = Entries()
        for key in self._info_keys:
            if (value := arrays.lookup(info, key[1:])) is not None:
                entries |= read(value, key, self._envs)
        return entries


def _known(outputs: Values, rows: Mask, ended: Mask, info: Info) -> tuple[Values, Mask]:
    return outputs, rows

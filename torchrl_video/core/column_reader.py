"""Reads what the envs say of their episodes out of a step, wherever its values are."""

import numpy as np
from torch import Tensor

from torchrl_video.arrays import host
from torchrl_video.arrays.keys import SUCCESS_NAMES, Key, quoted
from torchrl_video.core.columns import (
    CHOICES,
    FLAG_HOWS,
    HOWS,
    OWN_LENGTH,
    OWN_RETURN,
    SEED_FIELD,
    SUCCESS,
    Columns,
    Field,
    SummaryOptions,
)
from torchrl_video.core.envs import EnvInfo
from torchrl_video.core.readings import Readable, Reading
from torchrl_video.core.step import Step
from torchrl_video.delivery.keep import Keep, rankings_of
from torchrl_video.runs.ledger_format import UNCOUNTED
from torchrl_video.system.busy import is_interrupt

# Stable-Baselines3's Monitor and Gymnasium's RecordEpisodeStatistics report an episode like this.
_REPORT = (Field(OWN_RETURN, ("episode", "r"), "last"), Field(OWN_LENGTH, ("episode", "l"), "last"))


class ColumnReader:
    """A key that is wrong is given up, so that its error costs neither a step nor a clip.

    Args:
        takes_reports: An env that reports its episode has the last word on its return and length.

    Attributes:
        problem: What to raise once the step has been taken.
        unseen: The keys that the user has named and no step has had, with their arguments.
    """

    def __init__(
        self, options: SummaryOptions, info: EnvInfo, keep: Keep, takes_reports: bool = True
    ) -> None:
        self._takes_reports = takes_reports
        self.problem: Exception | None = None
        self.unseen = {field.key: "info_keys" for field in options.fields}
        self._fields = options.fields
        self._usual = tuple(map(options.success_field, options.success_keys))
        self._reward_key, self._is_mean_reward = options.reward_key, options.is_mean_reward
        if (key := options.success_key) is not None:
            self._fields, self._usual = (options.success_field(key), *self._fields), ()
            self.unseen[key] = "success_key"
        if options.reward_key is not None:
            self.unseen[options.reward_key] = "reward_key"
        self._is_success_named = key is not None
        self._ranked = [ranking.by for ranking in rankings_of(keep)]
        self._declared = {*info.observation_keys, *info.reward_keys}
        self._observed, self._info_remedy = info.observation_keys, info.info_remedy
        self._lost = info.observation_keys if info.loses_last else ()
        self._keys: set[Key] = set()
        self._unfit: set[Field] = set()
        self._has_stepped = self._has_reward = False

    def read(self, step: Step) -> None:
        if (first := step.first_info) is not None:
            if not step.first_columns and ((names := first.names) is None or "seed" in names):
                step.first_columns = self._offered((SEED_FIELD,), first, len(step.first))
            if self._fields:
                fields = tuple(field for field in self._fields if field.how in CHOICES)
                step.first_columns = (
                    *step.first_columns,
                    *self._read(fields, first, len(step.first)),
                )
            if self.unseen:
                self._keys.update(first.all_keys())
        if (source := step.info) is None:
            return
        names = source.names
        may_have = self._usual and (names is None or not names.isdisjoint(SUCCESS_NAMES))
        if may_have and (found := self._offered(self._usual, source, len(step.moved))):
            self._fields, self._usual = (found[0][0], *self._fields), ()
        if self._fields:
            step.columns = self._read(self._fields, source, len(step.moved), step.done)
        if self._reward_key is not None:
            step.reward = self._reward(self._reward_key, source, step)
        elif (
            step.done is not None and self._takes_reports and (names is None or "episode" in names)
        ):
            step.columns = (
                *step.columns,
                *self._offered(_REPORT, source, len(step.moved), step.done),
            )
        if self.unseen and step.frames is not None:
            if not self._has_stepped or step.done is not None:
                self._keys.update(source.all_keys())
            if self._observed:  # An env with specs has declared what its last step will give.
                self._refuse([key for key in self.unseen if key not in self._declared], "step")
            self._has_stepped = True

    def check_end(self, step: Step) -> None:
        """An episode that has ended has given all that it has."""
        if step.moved is not None and step.frames is not None:
            self._refuse(list(self.unseen), "episode")

    def warning(self) -> UserWarning | None:
        """For a dump that comes before the first end."""
        if not (self.unseen and self._has_stepped):
            return None
        self._has_stepped = False
        return UserWarning(self._missing(next(iter(self.unseen)), "no step has had so far"))

    def _offered(
        self, fields: tuple[Field, ...], source: Readable, size: int, rows: host.Array = None
    ) -> Columns:
        """For keys that nobody has named. Something else by that name is none of our business."""
        found = []
        for field in fields:
            try:
                reading = None if field in self._unfit else source.reading(field.key)
                if reading is not None:
                    reading = reading if rows is None else reading.less(~rows)
                    numbers = self._checked(field._replace(how="any"), reading, size)
                    found.append((field, numbers, reading.present))
            except (TypeError, ValueError, OverflowError, RuntimeError) as error:
                if is_interrupt(error):
                    raise
                self._unfit.add(field)
        return found

    def _read(
        self, fields: tuple[Field, ...], source: Readable, size: int, done: host.Array = None
    ) -> Columns:
        readings = []
        for field in fields:
            try:
                if (reading := source.reading(field.key)) is None:
                    continue
                if done is not None and field.how not in FLAG_HOWS and field.key in self._lost:
                    reading = reading.less(done)
                readings.append((field, self._checked(field, reading, size), reading.present))
            except (TypeError, ValueError) as error:
                self._fields = tuple(other for other in self._fields if other != field)
                if field.name != SUCCESS or self._is_success_named:
                    self.problem = error
            if self.unseen:
                self.unseen.pop(field.key, None)
        return readings

    def _checked(self, field: Field, reading: Reading, size: int) -> host.Array:
        values = reading.values
        if field.is_mean and not reading.has_objects:
            values = (values * 1.0).reshape(size, -1).mean(1)
        elif values.ndim > 1:
            if values.shape[1:] != (1,) and any(length != 1 for length in values.shape[1:]):
                raise ValueError(
                    f"{_named(field)}, which has shape {tuple(values.shape[1:])} for each env. "
                    "It takes one value. For their mean in info_keys, write Mean(key); or reduce "
                    "them under a key of its own."
                )
            values = values.reshape(size)
        kind = values.dtype.kind if type(values) is np.ndarray else "c" * values.is_complex()
        if kind in "biuf":
            return values
        takes_text = field.how in CHOICES and field.name not in self._ranked and not field.is_mean
        fitting = (int, float, str) if takes_text else (int, float)
        for item in values if kind == "O" else [values.dtype]:
            if not isinstance(item, fitting):
                wanted = "a number, a flag or text" if takes_text else "a number or a flag"
                raise TypeError(
                    f"{_named(field)}, which holds {item!r:.60}, and it must be {wanted}. Name "
                    "what lies inside a dict with a tuple; take text by 'first' or 'last'."
                )
        return values if field.how in CHOICES else values.astype(float)

    def _reward(self, key: Key, source: Readable, step: Step) -> host.Array:
        """The sum or mean over agents. No value is no reward, unless the key has never had one."""
        try:
            if (reading := getattr(source, "reward", source.reading)(key)) is None:
                is_unknown = not self._has_reward and type(step.done) is np.ndarray
                return np.where(step.done, UNCOUNTED, 0) if is_unknown else 0.0
            self._has_reward = True
            self.unseen.pop(key, None)
            if reading.has_objects:
                raise TypeError(f"reward_key {quoted(key)} holds {reading.values[0]!r:.60}.")
        except (TypeError, ValueError) as error:
            self.problem, self._reward_key = error, None
            return None
        table = reading.values.reshape(len(step.moved), -1)
        rewards = table[:, 0] if table.shape[1] == 1 else table.sum(1)
        rewards = rewards / table.shape[1] if self._is_mean_reward else rewards
        if reading.present is None:
            return rewards
        if not isinstance(reading.present, Tensor) and not isinstance(rewards, Tensor):
            return np.where(reading.present, rewards, 0)
        device = (rewards if isinstance(rewards, Tensor) else reading.present).device
        return host.upload(rewards, device).where(host.upload(reading.present, device), 0)

    def _refuse(self, keys: list[Key], what: str) -> None:
        if keys:
            self.problem = KeyError(self._missing(keys[0], f"the first {what} lacks"))
        for key in keys:
            del self.unseen[key]

    def _missing(self, key: Key, where: str) -> str:
        keys = ", ".join(sorted(map(quoted, self._keys))) or "none"
        remedy = (
            "Correct it, or declare it in the env's observation_spec, before the recorder."
            + self._info_remedy
            if self._observed
            else "Correct it, or have every episode give it in its info. What the policy writes "
            "is for curves and overlay."
        )
        if len(key) > 1 and key[-1] in HOWS:
            remedy = (
                f"To reduce a key, write info_keys={{'name': ({quoted(key[:-1])}, {key[-1]!r})}}."
            )
        return (
            f"{self.unseen[key]} names {quoted(key)}, which {where}. The keys are: {keys}. {remedy}"
        )


def _named(field: Field) -> str:
    return f"{'success_key' if field.name == SUCCESS else 'info_keys'} names {quoted(field.key)}"

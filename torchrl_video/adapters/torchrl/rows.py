"""The TensorDictRecorder transform."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from tensordict import TensorDictBase
from tensordict.utils import NestedKey, unravel_key
from torchrl.envs import Transform
from torchrl.record import TensorDictRecorder as TorchRLTensorDictRecorder

from torchrl_video._checks import dump_step, whole_number
from torchrl_video.adapters.torchrl.base import RecorderTransform
from torchrl_video.adapters.torchrl.saving import save_rows
from torchrl_video.arrays.keys import outside_next, parse_keys
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.episodes.tensordicts import to_tensordict
from torchrl_video.runs.folder import make_run_folder
from torchrl_video.sinks.rows import RowOptions, RowSink


class TensorDictRecorder(RecorderTransform, TorchRLTensorDictRecorder):
    """Keeps each step's ``next`` entries and action as a row, and saves the rows stacked.

    It subclasses TorchRL's recorder only so that ``isinstance`` finds it. The rows wait in a hidden
    file until they are dumped, uncompressed; for images, an `EpisodeRecorder` is far smaller.

    Args:
        out_file_base: The file is ``<out_file_base>[_<suffix>]_tensordict.t``.
        skip_reset: Leave out the rows of resets. If they are kept, their action and reward are 0.
        skip: Keep every n-th reset or step, as a `VideoRecorder` with this ``skip`` does.
        in_keys: Keep only these entries.
    """

    _FIXED = RecorderTransform._FIXED | {
        "out_file_base",
        "skip_reset",
        "skip",
        "iter",
        "count",
        "td",
    }

    def __init__(
        self,
        out_file_base: str | os.PathLike[str],
        skip_reset: bool = True,
        skip: int = 4,
        in_keys: Sequence[NestedKey] | None = None,
    ) -> None:
        Transform.__init__(self)
        base = Path(out_file_base)
        if not base.name:
            raise ValueError(f"out_file_base must end in a file name, got {out_file_base!r}.")
        keys = parse_keys("in_keys", in_keys) if in_keys else None
        options = RowOptions(
            skip_reset=bool(skip_reset),
            skip=whole_number("skip", skip, 1),
            in_keys=keys and tuple(map(outside_next, keys)),
            save=save_rows,
            base=make_run_folder(base.parent) / base.name,
        )
        self.out_file_base, self.skip_reset, self.skip = out_file_base, skip_reset, options.skip
        self.in_keys = [unravel_key(key) for key in keys or ()]
        self._start(RecorderCore(RowSink, options))

    @property
    def iter(self) -> int:
        """The files and empty dumps so far."""
        return self._handle.core.delivery.numbering.count

    @property
    def count(self) -> int:
        """The resets and steps since the last dump."""
        return 0 if (stream := self._shown()) is None else cast(RowSink, stream.sink).count

    @property
    def td(self) -> tuple[TensorDictBase, ...]:
        """The rows that wait for a dump."""
        if (stream := self._shown()) is None:
            return ()
        rows, batch = stream.run(cast(RowSink, stream.sink).peek)
        return tuple(to_tensordict(row, 1, batch)[0].clone() for row in rows)

    def dump(
        self,
        suffix: str | None = None,
        step: int | None = None,
        *,
        wait: bool = True,
        split: bool = True,
    ) -> list[Path]:
        """Save the rows with ``torch.save``, and return the file of each env that had any.

        A name that is taken gets a number. If saving fails, the rows are kept. A ``step`` is saved
        with each row, as ``"training_step"``. ``wait`` and ``split`` change nothing.
        """
        self._warn_if_unused("dumped")
        label = None if suffix is None else str(suffix)
        return self._handle.core.dump(label, dump_step(suffix, step))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Keep a tensordict as a row, without an env."""
        self._take_data(tensordict)
        return tensordict

    def _waits_for_dumps(self) -> bool:
        return True

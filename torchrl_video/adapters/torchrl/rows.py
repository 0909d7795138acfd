"""The TensorDictRecorder transform."""

import os
from collections.abc import Sequence
from pathlib import Path

from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torchrl.envs import Transform
from torchrl.record import TensorDictRecorder as TorchRLTensorDictRecorder

from torchrl_video._checks import whole_number
from torchrl_video.adapters.torchrl.base import Handle, Recorder
from torchrl_video.adapters.torchrl.saving import save_entries
from torchrl_video.core.options import parse_keys
from torchrl_video.core.recorder import RecorderCore
from torchrl_video.data.rows import RowOptions, RowSink
from torchrl_video.episodes.entries import outside_next
from torchrl_video.runs.folder import make_run_folder


class TensorDictRecorder(Recorder, TorchRLTensorDictRecorder):
    """Keeps each step's ``next`` entries and action as a row, and saves the rows stacked.

    It subclasses TorchRL's recorder only so that ``isinstance`` finds it. The rows stay in memory
    until they are dumped; for long runs and for images, use an `EpisodeRecorder`.

    Args:
        out_file_base: The file is ``<out_file_base>[_<suffix>]_tensordict.t``.
        skip_reset: Leave out the rows of resets. If they are kept, their action and reward are 0.
        skip: Keep every n-th reset or step, as a `VideoRecorder` with this ``skip`` does.
        in_keys: Keep only these entries.
    """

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
        options = RowOptions(
            skip_reset=bool(skip_reset),
            skip=whole_number("skip", skip, 1),
            in_keys=tuple(map(outside_next, parse_keys("in_keys", in_keys))) if in_keys else None,
            save=save_entries,
            base=make_run_folder(base.parent) / base.name,
        )
        self._handle = Handle(RecorderCore(RowSink, options))

    def dump(self, suffix: str | None = None, step: int | None = None) -> list[Path]:
        """Save the rows with ``torch.save``, and return the file of each env that had any.

        A name that is taken gets a number. If saving fails, the rows are kept. ``step`` is for
        ``Compose.dump``, and is not part of the name.
        """
        return self._handle.core.dump(None if suffix is None else str(suffix))

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Keep a tensordict as a row, without an env."""
        self._take_data(tensordict)
        return tensordict

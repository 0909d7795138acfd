"""Stable-Baselines3's logger, which stands for its folder and its TensorBoard writers.

Its own ``record`` and ``dump`` are never called, since they would write the trainer's open row.
"""

from pathlib import Path
from typing import Any

from torchrl_video.compat.modules import is_a

_MODULE = "stable_baselines3.common.logger"


def outputs_of(logger: Any) -> list[Any]:
    """Any other logger stands for itself."""
    if not is_a(logger, f"{_MODULE}.Logger") or hasattr(logger, "log_video"):
        return [logger]
    outputs = [] if logger.get_dir() is None else [Path(logger.get_dir())]
    for output in logger.output_formats:
        if is_a(output, f"{_MODULE}.TensorBoardOutputFormat"):
            outputs.append(output.writer)
    if not outputs:
        raise ValueError(
            "This Stable-Baselines3 logger has neither a folder nor a TensorBoard output, so it "
            "cannot show a video. Make it with configure(folder), or pass the path of a folder."
        )
    return outputs

from importlib.util import find_spec
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


@pytest.fixture(params=["pyav", "torchcodec"])
def load(request):
    """LeRobot's own loader, of any release that reads v3.0. Pictures come as bytes."""
    if not find_spec("lerobot"):
        pytest.skip("needs lerobot")
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    def to_bytes(image):
        return (255 * image).round().to(torch.uint8) if image.shape[-3] == 3 else image

    # Absolute, because it keeps decoders open by their paths.
    return lambda root, **options: LeRobotDataset(
        "any/name",
        Path(root).absolute(),
        video_backend=request.param,
        image_transforms=to_bytes,
        **options,
    )

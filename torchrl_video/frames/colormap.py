"""Colour tables for one-channel images."""

import colorsys

import numpy as np
import torch
from torch import Tensor

LABELS = "labels"

# Evenly spaced colours of the well-known maps: the first four by van der Walt, Smith and Firing
# (CC0), turbo by Mikhailov (Apache-2.0).
_ANCHORS = {
    "viridis": (
        "440154 481769 472a7a 433d84 3d4e8a 355e8d 2e6d8e 297b8e 23898e "
        "1f978b 21a585 2eb37c 46c06f 65cb5e 89d548 b0dd2f d8e219 fde725"
    ),
    "magma": (
        "000004 090720 1a1042 311165 4a1079 621980 792282 912b81 aa337d "
        "c23b75 d9466b ec5860 f7725c fc8e64 feaa74 fec68a fde2a3 fcfdbf"
    ),
    "inferno": (
        "000004 0a0722 1e0c45 380962 510e6c 69166e 801f6c 982766 b0315b "
        "c63d4d d94d3d e9612b f47918 fa9407 fcb014 f8cd37 f2ea69 fcffa4"
    ),
    "plasma": (
        "0d0887 2f0596 4903a0 6100a7 7801a8 8e0ca4 a21d9a b42e8d c43e7f "
        "d24f71 de6164 e97257 f3854b f99a3e fdaf31 fdc627 f8df25 f0f921"
    ),
    "turbo": (
        "30123b 3f3e9c 4666dd 458cfd 2fb2f4 1ad4d0 22ebaa 52fa7a 8bff4b "
        "b7f735 dbe236 f5c53a fea130 f9751d e84b0c ce2d04 a91601 7a0403"
    ),
    "gray": "000000 ffffff",
}
_GOLDEN_RATIO = 0.618034


def check_colormap(name: str | None) -> None:
    if name is not None and name not in (*_ANCHORS, LABELS):
        raise ValueError(
            f"colormap must be one of {', '.join(_ANCHORS)} or {LABELS}, got {name!r}."
        )


def colour_table(name: str) -> Tensor:
    """The uint8 ``(256, 3)`` colours of the levels 0..255."""
    if name == LABELS:
        # RecordHeader 0 is the black background. Golden-ratio hues keep neighbouring labels apart.
        colours = [
            colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.85 - 0.2 * (label % 3), 255)
            for label in range(1, 256)
        ]
        table = np.array([(0, 0, 0), *colours])
    else:
        anchors = np.frombuffer(bytes.fromhex(_ANCHORS[name]), np.uint8).reshape(-1, 3)
        places = np.linspace(0, 255, len(anchors))
        table = np.stack([np.interp(range(256), places, channel) for channel in anchors.T], -1)
    return torch.from_numpy(table.round().astype(np.uint8))

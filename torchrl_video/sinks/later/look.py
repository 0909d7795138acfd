"""How drawn images become frames, as plain values that can be stored beside their states."""

import os
from dataclasses import asdict
from typing import Any

from torchrl_video.arrays.keys import Key
from torchrl_video.frames.rgb import Style
from torchrl_video.frames.styles import KeyStyles
from torchrl_video.loggers.destination import Destination
from torchrl_video.media.encoding import Encoding
from torchrl_video.overlays.layout import OverlayField
from torchrl_video.sinks.video.options import Grid, Timing, VideoOptions


def look_of(options: VideoOptions, overlay: tuple[OverlayField, ...]) -> dict[str, Any]:
    return {
        "style": asdict(options.styles.common),
        "own_styles": {name: asdict(style) for name, style in options.styles.own.items()},
        "grid": asdict(options.grid),
        "per_env": options.timing.per_env,
        "mosaic": options.is_mosaic,
        "overlay": overlay,
        "font": options.font,
    }


def overlay_of(look: dict[str, Any]) -> tuple[OverlayField, ...]:
    return tuple(OverlayField(*field) for field in look["overlay"])


def options_for(look: dict[str, Any], cameras: tuple[Key, ...], encoding: Encoding) -> VideoOptions:
    """Those of a recorder that would have been given these images in its steps."""
    own = {name: Style.parse(**style) for name, style in look["own_styles"].items()}
    return VideoOptions(
        destination=Destination(encoding.format),
        tag="",
        keys=cameras,
        timing=Timing(per_env=look["per_env"]),
        encoding=encoding,
        styles=KeyStyles(Style.parse(**look["style"]), own),
        is_mosaic=bool(look["mosaic"]),
        grid=Grid(**look["grid"]),
        overlay=tuple((field.name,) for field in overlay_of(look)),
        font=look["font"] if look["font"] and os.path.isfile(look["font"]) else None,
    )

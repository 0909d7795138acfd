"""A MuJoCo model to its binary form, MJB, and back."""

import hashlib
import os
from typing import Any

import numpy as np

from torchrl_video.compat.modules import is_a
from torchrl_video.scenes.gl import import_mujoco

# What a picture depends on, and no row holds. Not every release has each.
_FIXED_LOOKS = """
    names geom_type geom_dataid geom_castshadow site_type site_dataid site_matid site_group
    mesh_vert mesh_face mesh_normal mesh_texcoord tex_data tex_rgb skin_vert skin_rgba flex_rgba
    mat_texid mat_texrepeat mat_texuniform mat_emission mat_specular mat_shininess mat_reflectance
    light_type light_directional light_castshadow light_attenuation light_cutoff light_exponent
    cam_projection cam_orthographic cam_intrinsic cam_sensorsize tendon_matid tendon_group
"""


def as_model(model: Any) -> Any:
    """The ``MjModel`` of what a user has given."""
    if isinstance(model, str | os.PathLike):
        kind, path = import_mujoco().MjModel, os.fspath(model)
        if not os.path.isfile(path):
            raise FileNotFoundError(f"There is no MuJoCo model at {path!r}.")
        is_binary = path.lower().endswith(".mjb")
        return kind.from_binary_path(path) if is_binary else kind.from_xml_path(path)
    if is_a(model, "dm_control.mujoco.engine.Physics"):
        model = model.model
    if is_a(model, "dm_control.mujoco.wrapper.core.MjModel"):
        model = model.ptr
    if not is_a(model, "mujoco.MjModel"):
        raise TypeError(
            "model must be a mujoco.MjModel, the path of an XML or MJB file, or dm_control's "
            f"physics, got {type(model).__module__}.{type(model).__name__}. For MJX, pass the "
            "model that was given to put_model, such as env.mj_model."
        )
    return model


def to_bytes(model: Any) -> bytes:
    mujoco = import_mujoco()
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def from_bytes(content: bytes, version: str) -> Any:
    """``version`` is that of the MuJoCo that wrote it."""
    mujoco = import_mujoco()
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: None)  # Its own writes a log into the working folder.
    try:
        return mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": content})
    except (ValueError, mujoco.FatalError) as error:
        if version == mujoco.__version__:
            raise ValueError("The stored MuJoCo model is damaged.") from error
        raise ValueError(
            f"The model was stored by MuJoCo {version}, and MuJoCo {mujoco.__version__} cannot "
            f"read it. Draw it where that version is installed: pip install mujoco=={version}"
        ) from error
    finally:
        mujoco.set_mju_user_warning(handler)


def fingerprint(model: Any) -> str:
    """Equal for two models if each draws the other's rows. Masses and goals may differ."""
    digest = hashlib.sha256(repr((model.nwrap, model.nbody, model.stat.extent)).encode())
    for name in _FIXED_LOOKS.split():
        digest.update(bytes(getattr(model, name, b"")))
    for part in ("global_", "quality", "headlight", "map", "scale", "rgba"):
        values = getattr(model.vis, part)
        names = (name for name in dir(values) if not name.startswith(("_", "offw", "offh")))
        digest.update(repr([getattr(values, name) for name in names]).encode())
    return digest.hexdigest()

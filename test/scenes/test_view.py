import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from test.helpers import run_script
from test.scenes.envs import XML, assert_same, installed
from torchrl_video import MujocoView

QPOS = np.array([-0.4, 0.5], np.float32)
MOCAP = {"mocap_pos": [[-0.5, 0, 0.8]], "mocap_quat": [[0.8, 0, 0.6, 0]]}


def model():
    import mujoco

    return mujoco.MjModel.from_xml_string(XML)


def mujocos_own(camera=-1, size=(48, 64), **state):
    import mujoco
    import mujoco.osmesa

    # TorchRL has imported MuJoCo before MUJOCO_GL was set.
    sys.modules[mujoco.Renderer.__module__].gl_context.GLContext = mujoco.osmesa.GLContext
    data = mujoco.MjData(own := model())
    for name, values in state.items():
        getattr(data, name)[:] = values
    mujoco.mj_forward(own, data)
    with mujoco.Renderer(own, *size) as renderer:
        renderer.update_scene(data, camera)
        return renderer.render()


@pytest.mark.parametrize("camera", [None, "side", 1])
def test_the_picture_is_that_of_mujocos_renderer(camera):
    view = MujocoView(model(), camera=camera, size=(48, 64))
    number = -1 if camera is None else camera
    state = {"qpos": QPOS, **MOCAP}
    assert_same(view(state | {"qvel": QPOS}), mujocos_own(number, **state))
    assert view(QPOS * np.nan).shape == (48, 64, 3)
    assert_same(view(QPOS), mujocos_own(number, qpos=QPOS))


def test_it_keeps_a_copy_of_a_model_from_any_source():
    Path("model.xml").write_text(XML)
    view = MujocoView(given := model(), size=(48, 64))
    Path("model.mjb").write_bytes(view.model_bytes)
    given.geom_rgba[:] = 0
    assert_same(view(QPOS), mujocos_own(qpos=QPOS))
    assert MujocoView("model.xml").model_bytes == view.model_bytes
    assert MujocoView(Path("model.mjb")).model_bytes == view.model_bytes
    assert_same(pickle.loads(pickle.dumps(view))(QPOS), view(QPOS))


@installed("dm_control")
def test_it_takes_dm_controls_physics():
    from dm_control.mujoco import Physics

    physics = Physics.from_xml_string(XML)
    assert MujocoView(physics).model_bytes == MujocoView(physics.model).model_bytes


def test_views_leave_each_other_alone_on_any_thread():
    first, second = (MujocoView(model(), size=(48, 64)) for _ in range(2))
    picture = first(QPOS)
    second(QPOS)
    first(QPOS)
    del second
    with ThreadPoolExecutor(2) as pool:
        for other in pool.map(first, [QPOS] * 4):
            assert_same(other, picture)


def test_a_stored_view_takes_another_camera_and_any_size():
    view = MujocoView(model(), camera="side", size=(48, 64))
    stored = (view.model_bytes, json.loads(json.dumps(view.settings())))
    assert_same(MujocoView.stored(*stored)(QPOS), view(QPOS))
    assert_same(MujocoView.stored(*stored, camera="top")(QPOS), mujocos_own("top", qpos=QPOS))
    large = MujocoView.stored(*stored, camera="top", size=(1080, 1920))(QPOS)
    assert large.shape == (1080, 1920, 3)
    assert large[:100, 900:1000].all()
    assert large[500:600, 1300:1400].all()
    with pytest.raises(ValueError, match=r"no camera 'front'. It has 'side' \(0\), 'top' \(1\)"):
        MujocoView.stored(*stored, camera="front")


def test_what_is_stored_is_not_trusted():
    view = MujocoView(model())
    content, settings = view.model_bytes, view.settings()
    free = {"lookat": [0, 0, 0], "distance": 1, "azimuth": 0, "elevation": 0, "orthographic": 0}
    for wrong in (
        *({name: value} for name in settings for value in (None, "$(ls)", [[]], {"geom": [1]})),
        {"size": [1, 10**9]},
        {"camera": 2},
        {"row": ["__class__"]},
        {"free_camera": free | {"trackbodyid": 3}},
        {"draw": "os:system"},
    ):
        with pytest.raises(ValueError, match=r"settings|no camera"):
            MujocoView.stored(content, settings | wrong)
    with pytest.raises(ValueError, match="model is damaged"):
        MujocoView.stored(content[:500], settings)
    with pytest.raises(ValueError, match=r"stored by MuJoCo 3.1.0.*pip install mujoco==3.1.0"):
        MujocoView.stored(content[:8] + b"\1" + content[9:], settings | {"mujoco": "3.1.0"})
    assert not list(Path().iterdir())


def test_wrong_arguments_and_states_are_named():
    view = MujocoView(model())
    for state, message in (
        (np.zeros((8, 2)), r"qpos has shape \(2,\) in this model, got \(8, 2\)"),
        ({"q": QPOS}, r"needs 'qpos', and this has \['q'\]"),
        ({"qpos": QPOS, "mocap_pos": np.zeros(4)}, r"mocap_pos has shape \(1, 3\)"),
        (None, "array of numbers, got NoneType"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            view.check(state)
    with pytest.raises(TypeError, match=r"size must be \(height, width\)"):
        MujocoView(model(), size=480)
    with pytest.raises(TypeError, match=r"must be a mujoco\.MjModel"):
        MujocoView(object())
    with pytest.raises(FileNotFoundError, match=r"missing\.xml"):
        MujocoView("missing.xml")


DRAW = """
    import os, pickle, sys
    view = pickle.load(open("view.pickle", "rb"))
    view.check([0, 0])
    import torchrl_video.scenes.context, torchrl_video.scenes.watch
    assert not {"mujoco", "torch", "OpenGL", "gymnasium"} & sys.modules.keys()
    sys.path.insert(0, sys.argv[1])
    try:
        print(view([0, 0]).std() > 1, os.environ["PYOPENGL_PLATFORM"])
    except RuntimeError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wanted", "broken", "printed"),
    [
        ("osmesa", (), "True osmesa"),
        ("disable", ("egl",), "True osmesa"),
        ("egl", ("egl", "osmesa"), "apt install libosmesa6"),
    ],
)
def test_a_drawing_process_finds_a_backend_that_works(wanted, broken, printed):
    Path("view.pickle").write_bytes(pickle.dumps(MujocoView(model(), size=(48, 64))))
    Path("site/OpenGL").mkdir(parents=True)
    Path("site/OpenGL/__init__.py").write_text(
        "import os, sys\n"
        f"assert os.environ['PYOPENGL_PLATFORM'] not in {broken}, 'no such library'\n"
        "del sys.path[0], sys.modules['OpenGL']\n"
        "import OpenGL\n"
    )
    env = {"MUJOCO_GL": wanted, "DISPLAY": "", "WAYLAND_DISPLAY": ""}
    assert printed in run_script(DRAW, "site", env=env, fresh=True)


@pytest.mark.long
@installed("jax")
def test_the_states_of_mjx():
    script = """
        import jax, mujoco, numpy as np
        from mujoco import mjx
        from test.scenes.envs import XML
        from torchrl_video import MujocoView

        model = mujoco.MjModel.from_xml_string(XML)
        data = mjx.make_data(model).replace(qpos=jax.numpy.array([-0.4, 0.5]))
        data = jax.jit(mjx.kinematics)(mjx.put_model(model), data)
        state = {name: getattr(data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        ours = MujocoView(model, size=(48, 64))(state)
        mujoco.mj_forward(model, host := mjx.get_data(model, data))
        with mujoco.Renderer(model, 48, 64) as renderer:
            renderer.update_scene(host)
            np.testing.assert_array_equal(ours, renderer.render())
    """
    run_script(script, env={"JAX_PLATFORMS": "cpu"}, fresh=True)

import os
import shutil
import subprocess
import sys

import pytest

os.environ.update(
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
    MPLBACKEND="agg",
    OMP_NUM_THREADS="1",
    RAY_USAGE_STATS_ENABLED="0",
)

# The package must work without these, even where the benchmarks have installed them.
for name in ("imageio", "imageio_ffmpeg", "moviepy", "tensorflow", "torchcodec"):
    sys.modules[name] = None


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture(scope="session")
def virtual_screen():
    """VMAS draws with OpenGL, which needs a display."""
    if sys.platform != "linux" or os.environ.get("DISPLAY"):
        yield
        return
    if shutil.which("Xvfb") is None:
        pytest.skip("needs a display, or Xvfb with libGL and libGLU")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1024x768x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
        yield
        del os.environ["DISPLAY"]
        server.terminate()

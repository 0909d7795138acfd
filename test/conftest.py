import gc
import multiprocessing
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

gc.disable()  # Until the tests are collected. It slows the imports by a third.

os.environ.update(
    SDL_VIDEODRIVER="dummy",
    SDL_AUDIODRIVER="dummy",
    MPLBACKEND="agg",
    OMP_NUM_THREADS="1",
    RAY_USAGE_STATS_ENABLED="0",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_SILENT="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy-key",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_DEFAULT_REGION="us-east-1",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# The package must work without these, even where the benchmarks have installed them.
for name in ("imageio", "imageio_ffmpeg", "moviepy", "tensorflow", "torchcodec"):
    if not (name == "torchcodec" and find_spec("lerobot")):  # LeRobot reads videos with it.
        sys.modules[name] = None

# Tests leave decoders and windows of their own as garbage, which a forked worker must not free.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gc.freeze)


def pytest_addoption(parser):
    parser.addoption(
        "--device-path", action="store_true", help="treat every tensor as if it were on a GPU"
    )
    parser.addoption("--few-seeds", action="store_true", help="run each property test four times")


def pytest_collection_modifyitems(config, items):
    gc.enable()
    gc.freeze()  # Each `gc.collect()` would go through all the libraries.
    if config.getoption("--few-seeds"):
        seeds = (
            getattr(getattr(item, "callspec", None), "params", {}).get("seed", 0) for item in items
        )
        items[:] = [item for item, seed in zip(list(items), seeds, strict=True) if seed < 4]


@pytest.fixture(autouse=True)
def _device_path(request, monkeypatch):
    if request.config.getoption("--device-path"):
        if request.node.get_closest_marker("prompt"):
            pytest.skip("on an accelerator, steps reach the recorder late")
        monkeypatch.setattr("torchrl_video.arrays.host.is_on_host", lambda values: False)


def pytest_configure(config):
    """Trackers read where their stores are when they are imported."""
    home = tempfile.TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    for name in ("TRACKIO_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = home.name
    os.environ["TORCHRL_VIDEO_HOME"] = os.path.join(home.name, "stores")


@pytest.fixture(scope="session", autouse=True)
def _warm_workers():
    """They are pickled as under spawn, TorchRL's default, and do not import it again."""
    if sys.platform == "linux":
        multiprocessing.set_forkserver_preload(["torchrl.collectors", "gymnasium", "pytest"])
        multiprocessing.set_start_method("forkserver", force=True)


@pytest.fixture(scope="session")
def _folders(tmp_path_factory):
    return tmp_path_factory.mktemp("cwd")


@pytest.fixture(autouse=True)
def _in_empty_folder(_folders, monkeypatch):
    monkeypatch.chdir(tempfile.mkdtemp(dir=_folders))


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


@pytest.fixture(scope="session")
def browser():
    names = ("chromium-headless-shell", "chromium", "chromium-browser")  # The first is quickest.
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs chromium on the PATH: the browser tests were NOT run")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab that fails its test if anything reaches its console."""
    page, messages = browser.new_page(viewport={"width": 1300, "height": 850}), []
    page.set_default_timeout(20_000)
    page.expects_failures = False
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))
    yield page
    seen = list(messages)
    page.close()
    assert [text for text in seen if not (page.expects_failures and "Failed to load" in text)] == []


@pytest.fixture
def serve():
    @contextmanager
    def serving(folder, port=0):
        with subprocess.Popen(
            [sys.executable, "-m", "torchrl_video", "gallery", folder, "--port", str(port)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as server:
            try:
                yield re.search(r"http://127\.0\.0\.1:\d+/\w+/", server.stdout.readline())[0]
            finally:
                server.send_signal(signal.SIGINT)
            assert server.communicate(timeout=20) == ("", "")
            assert server.returncode == 130

    return serving


@pytest.fixture(scope="session")
def _s3_server():
    pytest.importorskip("moto.server")
    pytest.importorskip("s3fs")
    from test.clusters.s3 import Server

    with Server() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.address)
        yield server


@pytest.fixture
def s3(_s3_server):
    """A real S3 server on loopback, with a new bucket at ``s3.url``."""
    _s3_server.use_bucket(f"bucket-{secrets.token_hex(4)}")
    yield _s3_server
    _s3_server.on_request = lambda method, path: None


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, checks its exit code, and returns its output."""
    from torchrl_video.cli.main import main

    def run_command(*arguments, code=0):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        output = capsys.readouterr()
        assert status == code, output
        return output

    return run_command

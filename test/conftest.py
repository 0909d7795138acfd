import os
import shutil
import subprocess
import sys
import tempfile

import pytest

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
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# The package must work without these, even where the benchmarks have installed them.
for name in ("imageio", "imageio_ffmpeg", "moviepy", "tensorflow", "torchcodec"):
    sys.modules[name] = None


def pytest_configure(config):
    """Trackers read where their stores are when they are imported."""
    home = tempfile.TemporaryDirectory()
    config.add_cleanup(home.cleanup)
    for name in ("TRACKIO_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = home.name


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


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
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
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))
    yield page
    seen = list(messages)
    page.close()
    assert seen == []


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

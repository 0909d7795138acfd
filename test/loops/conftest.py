import gc
import sys

import pytest


@pytest.fixture
def moviepy(monkeypatch):
    """Their wrappers write with it. Ours are tested with it blocked."""
    for name in ("imageio", "imageio_ffmpeg", "moviepy"):
        monkeypatch.delitem(sys.modules, name)
    pytest.importorskip("moviepy")
    monkeypatch.setattr(gc, "collect", lambda: 0)  # Theirs spends a second on it for each video.

import re

import numpy as np
import pytest

from test.helpers import duration, moving_ramp, noise
from torchrl_video.media.draft import Draft
from torchrl_video.media.encoding import Encoding
from torchrl_video.media.pixels import Converter, Yuv420Converter
from torchrl_video.media.playback import read_frames
from torchrl_video.media.versions import can_wrap_yuv420


def ramp(count):
    return moving_ramp(count).permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("size", [(16, 2), (18, 6), (210, 160), (400, 600), (400, 602)])
def test_converting_changed_blocks_equals_converting_all(size):
    if not can_wrap_yuv420(size[0]):
        pytest.skip("this PyAV has all of such a frame converted")
    random = np.random.default_rng(0)
    frame = noise(*size, 3).numpy()
    partial, whole = Yuv420Converter(*size), Converter("yuv420p")
    for share in (1, 0, 0.02, 0.3, 0.1, 0, 1):
        rows = random.random(size[0]) < share
        frame[rows, random.integers(size[1], size=rows.sum())] = random.integers(256, size=3)
        frame += np.uint8(share == 0.3)  # So much that all is converted.
        difference = partial(frame).to_ndarray().astype(int) - whole(frame).to_ndarray()
        assert np.abs(difference).max() <= 1


@pytest.mark.parametrize(
    "encoding",
    [Encoding(), Encoding("webm"), Encoding(options={"preset": "medium"}), Encoding(lossless=True)],
)
def test_parts_join_into_one_video(tmp_path, encoding):
    video = ramp(30)
    video[:10] = 90  # The first part is flat and the others are not, so their quantisers differ.
    for part in (video[:10], video[10:11], video[11:]):
        draft = Draft(tmp_path, encoding, (48, 64))
        for frame in part:
            draft.add(frame)
        draft.cut()
    path, count = draft.seal()
    assert count == 30
    assert np.abs(read_frames(path).astype(int) - video).mean(axis=(1, 2, 3)).max() < 4
    assert duration(path) == pytest.approx(1, abs=1e-3)


def test_a_part_cut_anywhere_gives_its_whole_frames(tmp_path):
    video = ramp(100)
    draft = Draft(tmp_path, Encoding(lossless=True), (48, 64))
    for frame in video:
        draft.add(frame)
    draft.cut()
    (part,) = tmp_path.glob("part-*")
    content = part.read_bytes()
    counts = []
    in_headers = [m.start() + k for m in re.finditer(b"moof", content) for k in (-3, 2, 60, 150)]
    for length in sorted([0, 20, *in_headers, *range(500, len(content), len(content) // 20)]):
        part.write_bytes(content[:length])
        path, count = draft.seal()
        counts.append(count)
        if count:
            assert np.array_equal(read_frames(path), video[:count])
    assert counts == sorted(counts)
    assert counts[-1] >= 90

"""Colour tags that swscale refuses, and HDR."""

import av
import numpy as np
import pytest

from torchrl_video import read_video

PQ, HLG = 16, 18
BT709_RED = np.array([0.6274, 0.0691, 0.0164])  # As light in BT.2020.


def shown(signal, **tags):
    """What is read of a 10-bit video of one luma from 0 to 1, and two chromas around 0."""
    with av.open("a.mp4", "w") as output:
        stream = output.add_stream("libx264", 10, options={"qp": "0"})
        stream.width, stream.height, stream.pix_fmt = 32, 16, "yuv420p10le"
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        frame = av.VideoFrame(32, 16, "yuv420p10le")
        codes = np.rint(np.array(signal) * [876, 896, 896] + [64, 512, 512])
        for plane, code in zip(frame.planes, codes, strict=True):
            np.frombuffer(plane, np.uint16)[:] = code
        output.mux(stream.encode(frame) + stream.encode())
    video = read_video("a.mp4")
    assert video.shape == (1, 3, 16, 32)
    return video[0, :, 8, 8].tolist()


def bt2020(red, green, blue):
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    return luma, (blue - luma) / 1.8814, (red - luma) / 1.4746


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


@pytest.mark.parametrize("transfer", [2, PQ, HLG])
@pytest.mark.parametrize("matrix", range(1, 15))
def test_no_tags_make_a_file_damaged_or_grey_coloured(matrix, transfer):
    colour = shown((0.5, 0, 0), colorspace=matrix, color_trc=transfer, color_primaries=9)
    assert 100 < min(colour) <= max(colour) < min(colour) + 4


@pytest.mark.parametrize("primaries", [1, 2, 9, 12])
@pytest.mark.parametrize("level", [0.5, 0.75, 1.0])
@pytest.mark.parametrize("channel", range(3))
def test_hlg_keeps_red_green_and_blue(channel, level, primaries):
    signal = bt2020(*level * np.eye(3)[channel])
    colour = shown(signal, colorspace=9, color_trc=HLG, color_primaries=primaries)
    assert colour.pop(channel) > 100
    assert max(colour) < 8


def test_reference_white_is_white():
    tags = {"colorspace": 9, "color_primaries": 9}
    assert min(shown((0.75, 0, 0), color_trc=HLG, **tags)) > 252
    assert min(shown((pq(203), 0, 0), color_trc=PQ, **tags)) > 252
    assert shown((pq(203 * 0.5**2.4), 0, 0), color_trc=PQ, **tags) == pytest.approx(
        [128] * 3, abs=2
    )


def test_ycgco_and_ictcp_have_their_colours():
    assert shown((0.25, -0.25, 0.5), colorspace=8) == pytest.approx([255, 0, 0], abs=2)
    cones = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
    ictcp = np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096
    signal = ictcp @ pq(cones @ BT709_RED * 203)
    red, *others = shown(signal, colorspace=14, color_trc=PQ, color_primaries=9)
    assert red > 250
    assert max(others) < 20

"""Files as other programs save them are read as a player shows them."""

import io
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from test.envs import paint, steps
from test.helpers import all_warnings, duration, mean_error, moving_ramp
from torchrl_video import Recorder, list_clips, read_video, write_video

ONE = 1 << 16  # In a display matrix.


def save(name, frames, times=None, rate=10, codec="libx264", container=None, **settings):
    """Write ``(T, H, W, 3)`` frames with PyAV alone. ``times`` are in milliseconds."""
    with av.open(name, "w", container_options=container or {}) as output:
        output.metadata["title"] = "cafe!"
        stream = output.add_stream(codec, rate=rate, options={"crf": "10", "g": "5"})
        stream.height, stream.width = frames.shape[1:3]
        tick = Fraction(1, rate if times is None else 1000)
        for name_, value in {"pix_fmt": "yuv420p", "time_base": tick, **settings}.items():
            setattr(stream.codec_context, name_, value)
        for number, pixels in enumerate(frames.contiguous().numpy()):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = number if times is None else times[number], tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return Path(name)


def counting(count):
    return paint(0, 0, torch.arange(count))


def test_a_title_in_latin_1(cli):
    path = save("a.mp4", counting(4))
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert steps(read_video(path)) == [0, 1, 2, 3]
    cli("convert", path, "b.webm")


def test_a_rate_that_varies(cli):
    times = [round(1000 * n / 30) for n in range(30)] + [1000 + 500 * n for n in range(6)]
    path = save("a.mkv", counting(36), times, rate=30)
    cli("convert", path, "b.mp4")
    assert duration("b.mp4") == pytest.approx(duration(path), abs=0.04)
    shown = steps(read_video("b.mp4"))
    assert [shown[round(len(shown) / duration("b.mp4") * t)] for t in (0.5, 1.2, 3.2)] == [
        15,
        30,
        34,
    ]


def test_our_own_gif_keeps_its_duration(cli):
    write_video("a.gif", counting(120), fps=30)
    cli("convert", "a.gif", "b.mp4")
    assert duration("b.mp4") == pytest.approx(4, abs=0.02)
    assert steps(read_video("b.mp4")) == list(range(120))


def test_a_bare_stream_has_its_own_rate(cli):
    cli("convert", save("a.h264", counting(20), rate=10), "b.mp4")
    assert duration("b.mp4") == pytest.approx(2)


def test_pixels_that_are_not_square():
    path = save("a.mp4", counting(2), sample_aspect_ratio=Fraction(2))
    assert steps(read_video(path)[..., ::2]) == [0, 1]


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((-ONE, 0, 0, ONE), lambda video: video.flip(-1)),
        ((ONE, 0, 0, -ONE), lambda video: video.flip(-2)),
        ((0, ONE, -ONE, 0), lambda video: video.rot90(-1, (-2, -1))),
        ((0, -ONE, ONE, 0), lambda video: video.rot90(1, (-2, -1))),
        ((0, ONE, ONE, 0), lambda video: video.transpose(-2, -1)),
    ],
)
def test_a_display_matrix(matrix, turn):
    plain = read_video(path := save("a.mp4", moving_ramp(2).movedim(1, -1)))
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *matrix[:2], 0, *matrix[2:])
    path.write_bytes(content)
    assert torch.equal(read_video(path), turn(plain))


@pytest.mark.parametrize("share", [0.6, 0.75, 0.9])
def test_a_fragmented_mp4_that_was_cut_short(share):
    path = save(
        "a.mp4", counting(100), container={"movflags": "frag_keyframe+empty_moov"}, max_b_frames=0
    )
    path.write_bytes((content := path.read_bytes())[: (end := int(share * len(content)))])
    with all_warnings() as caught:
        found = steps(read_video(path))
    with av.open(io.BytesIO(content)) as whole:
        is_in_a_frame = any(p.size and p.pos < end < p.pos + p.size for p in whole.demux())
    assert any("cut short" in str(warning.message) for warning in caught) or not is_in_a_frame
    assert found == list(range(len(found)))
    assert len(found) > 100 * share - 20


def test_streams_that_were_joined_give_every_frame():
    path = save("a.ts", counting(30))
    path.write_bytes(3 * path.read_bytes())
    with all_warnings():
        assert steps(read_video(path)) == 3 * list(range(30))


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV", "I;16"]
)
def test_pillow_images_in_any_mode(run, mode):
    plain = Image.fromarray(moving_ramp(2)[1].movedim(0, -1).numpy())
    if mode == "I;16":
        image, plain = (
            Image.fromarray(np.asarray(plain.convert("L")) * np.uint16(257)),
            plain.convert("L"),
        )
    else:
        plain = image = (plain.convert("P") if mode == "PA" else plain).convert(mode)
    wanted = torch.tensor(np.asarray(plain.convert("RGB"))).movedim(-1, 0)
    assert mean_error(read_video(write_video("a.mp4", [image] * 2, lossless=True))[0], wanted) < 1
    if mode != "I;16":  # To a recorder that is depth.
        with Recorder(run, "t", lossless=True, per_env=True) as recorder:
            recorder.reset(image)
            recorder.step(image, 0, True)
        assert mean_error(list_clips(run)[0].read()[1], wanted) < 1


def test_x265_is_quiet_and_tagged_for_apples_players(capfd):
    path = write_video("a.mp4", moving_ramp(3, 64, 64), video_codec="libx265")
    assert b"hvc1" in path.read_bytes()
    assert b"hev1" not in path.read_bytes()
    assert capfd.readouterr().err == ""

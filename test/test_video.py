import io
import math
import os
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from test.helpers import (
    ROUNDS_WELL,
    duration,
    leftovers,
    mean_error,
    moving_ramp,
    noise,
    run_script,
)
from torchrl_video import VideoWriter, encode_gif, read_video, write_video

NAME = "a: 100%d #" if os.name == "posix" else "a 100%d #"


@pytest.mark.parametrize("suffix", ["mp4", "webm", "gif"])
def test_round_trip(tmp_path, suffix):
    video = moving_ramp() // (4 if suffix == "gif" else 1)  # 255 colours cannot span the cube.
    path = write_video(tmp_path / "new" / f"{NAME}.{suffix}", video, fps=20)
    decoded = read_video(path)
    assert decoded.dtype == torch.uint8
    assert mean_error(decoded, video) < 4
    assert duration(path) == pytest.approx(0.5)
    assert not leftovers(tmp_path)


@pytest.mark.parametrize("suffix", ["mp4", "webm"])
def test_lossless_is_exact_at_odd_sizes(tmp_path, suffix):
    video = noise(70, 3, 33, 17)
    assert torch.equal(
        read_video(write_video(tmp_path / f"a.{suffix}", video, lossless=True)), video
    )


@pytest.mark.slow
def test_a_writer_that_an_early_exit_hook_closes():
    source = """
        import atexit
        atexit.register(lambda: writer.close())
        import numpy, torchrl_video
        (writer := torchrl_video.VideoWriter("a.mp4")).add(numpy.zeros((16, 16, 3), "uint8"))
    """
    run_script(source, fresh=True)
    assert len(read_video("a.mp4")) == 1
    assert not leftovers(".")


def test_default_mp4_is_tagged_h264_with_its_index_first(tmp_path):
    red = torch.zeros(3, 3, 32, 32, dtype=torch.uint8)
    red[:, 0] = 255
    path = write_video(tmp_path / "a.mp4", red)
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        context = stream.codec_context
        assert (context.name, context.pix_fmt, stream.frames) == ("h264", "yuv420p", 3)
        assert context.profile in ("High", "Main", "Constrained Baseline")
        tags = (context.colorspace, context.color_primaries, context.color_trc, context.color_range)
        assert tags == (1, 1, 1, 1)
        luma = next(container.decode(stream)).to_ndarray()[0, 0]
    assert abs(int(luma) - 63) <= 1  # BT.601 would give 81.
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert b"moof" not in content


@pytest.mark.parametrize("count", [1, 3, 100, 120])
@pytest.mark.parametrize("fps", [24, 43, 60])
def test_every_frame_decodes(tmp_path, count, fps):
    path = write_video(tmp_path / "a.mp4", moving_ramp(count, 16, 16), fps)
    assert len(read_video(path)) == count
    assert duration(path) == pytest.approx(count / fps, abs=1e-6)


@pytest.mark.parametrize("fps", [12.5, 29.97, np.float32(7.5), Fraction(30000, 1001), 0.25, 2000])
def test_any_rate_gives_the_exact_duration(tmp_path, fps):
    path = write_video(tmp_path / "a.mp4", moving_ramp(50, 16, 16), fps)
    assert duration(path) == pytest.approx(50 / float(fps), abs=1e-6)


@pytest.mark.parametrize(
    ("size", "stored"), [((65, 63), (66, 64)), ((360, 640),) * 2, ((1, 1), (2, 2))]
)
def test_odd_sides_are_padded_and_nothing_is_rescaled(tmp_path, size, stored):
    video = moving_ramp(3, *size)
    decoded = read_video(write_video(tmp_path / "a.mp4", video, layout="chw"))
    assert decoded.shape[2:] == stored
    assert mean_error(decoded[..., : size[0], : size[1]], video) < 3


@pytest.mark.parametrize(
    "options",
    [
        {"crf": 18},
        {"preset": "medium"},  # Reorders frames.
        {"options": {"crf": "20", "pixel_format": "yuv444p", "tune": "animation"}},
        {"video_codec": "libx265", "options": {"crf": 18, "x265-params": "log-level=0"}},
    ],
)
def test_codec_settings(tmp_path, options):
    video = moving_ramp(40)
    path = write_video(tmp_path / "a.mp4", video, 20, **options)
    assert mean_error(read_video(path), video) < 4
    assert duration(path) == pytest.approx(2)


def test_crf_trades_size(tmp_path):
    fine, rough = (write_video(tmp_path / f"{n}.mp4", noise(4, 3, 64, 64), crf=n) for n in (10, 45))
    assert fine.stat().st_size > 3 * rough.stat().st_size


def test_videos_come_in_many_forms(tmp_path):
    video = moving_ramp(6)
    channels_last = video.permute(0, 2, 3, 1).numpy()
    forms = [
        video.view(2, 3, 3, 48, 64),
        channels_last,
        channels_last[:, ::-1].copy()[:, ::-1],
        (frame / 255 for frame in video),
        [Image.fromarray(frame) for frame in channels_last],
    ]
    for form in forms:
        assert torch.equal(read_video(write_video(tmp_path / "a.mp4", form, lossless=True)), video)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.avi", {}, r"\.mp4, \.webm or \.gif"),
        *[("a.mp4", {"fps": fps}, "fps") for fps in (0, -1, math.nan, math.inf, "30", True)],
        ("a.mp4", {"cfr": 20}, "Did you mean 'crf'"),
        ("a.mp4", {"crf": 0}, "lossless=True"),
        ("a.mp4", {"preset": "quick"}, "preset must be one of"),
        ("a.mp4", {"options": {"tuen": "film"}}, "no option 'tuen'"),
        ("a.mp4", {"video_codec": "h999"}, "video_codec='h999'"),
        ("a.webm", {"video_codec": "libx264"}, "Cannot write webm"),
        ("a.mp4", {"lossless": True, "crf": 20}, "Leave out crf"),
        ("a.gif", {"crf": 20}, "GIF takes no"),
    ],
)
def test_bad_arguments_raise_at_once(tmp_path, name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        VideoWriter(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_file_has_its_name_only_when_whole_and_an_error_loses_nothing(tmp_path):
    path = tmp_path / "a.mp4"

    def record():
        with VideoWriter(path) as writer:
            for frame in moving_ramp(7):
                writer.add(frame)
            assert not path.exists()
            writer.add(noise(3, 8, 8))

    with pytest.raises(ValueError, match=r"\(8, 8\), but the video has \(48, 64\)"):
        record()
    assert len(read_video(path)) == 7
    assert not leftovers(tmp_path)


def test_bad_videos(tmp_path):
    for video, message in [
        (noise(0, 3, 8, 8), "No frame"),
        (noise(8, 8), "A video has shape"),
        (noise(1, 3, 8, 8200), "8192"),
        ([noise(2, 3, 8, 8)], "one frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_video(tmp_path / "a.mp4", video)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mkv", "ffv1", "yuv444p10le"),
    ],
)
def test_reads_what_other_programs_wrote(tmp_path, name, codec, pix_fmt):
    video = moving_ramp()
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, rate=25, height=48, width=64, pix_fmt=pix_fmt)
        for frame in video.permute(0, 2, 3, 1).contiguous().numpy():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    assert mean_error(read_video(tmp_path / name), video) < (3 if ROUNDS_WELL else 3.5)


def test_reads_a_gif_from_pillow(tmp_path):
    frames = [Image.new("RGB", (9, 7), colour) for colour in ("red", "blue")]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=50)
    assert read_video(tmp_path / "a.gif")[:, :, 0, 0].tolist() == [[255, 0, 0], [0, 0, 255]]


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        read_video(tmp_path / "missing.mp4")
    for content in (b"", b"not a video" * 50):
        (tmp_path / "bad.mp4").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.mp4 is not a video"):
            read_video(tmp_path / "bad.mp4")


def pillow_frames(content):
    gif = Image.open(io.BytesIO(content))
    frames = [(np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
    return gif, np.stack([frame for frame, _ in frames]), [delay for _, delay in frames]


def test_a_gif_of_few_colours_is_exact_and_loops():
    frames = (noise(12, 21, 33, 3) // 64 * 80).numpy()
    frames[5] = frames[4]
    gif, decoded, delays = pillow_frames(encode_gif(frames, 30))
    assert np.array_equal(decoded, frames)
    assert sum(delays) == 400
    assert gif.info["loop"] == 0


def test_a_gif_is_never_faster_than_browsers_play():
    assert pillow_frames(encode_gif(noise(4, 8, 8, 1), 120))[2] == [20] * 4


@pytest.mark.parametrize("background", [torch.full((200, 3, 48, 64), 40), moving_ramp(200) // 3])
def test_a_gif_shows_a_colour_that_appears_for_one_frame(background):
    frames = background.to(torch.uint8).movedim(1, -1).clone()
    frames[101, 7, 9] = torch.tensor([255, 0, 200])
    assert pillow_frames(encode_gif(frames, 20))[1][101, 7, 9].tolist() == [255, 0, 200]

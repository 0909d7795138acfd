"""What differs between releases and systems, checked against known values."""

import struct

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from torchrl.collectors import MultiSyncCollector
from torchrl.envs import Transform

from test.envs import PaintedEnv
from test.helpers import ROOT, posix_only, run_script
from torchrl_video import (
    CSVLogger,
    VideoRecorder,
    dump_recorders,
    list_clips,
    read_video,
    write_video,
)
from torchrl_video.compat.features import COLLECTOR_WORKERS, lack_of

# Red, green and blue, with Y, Cb and Cr in BT.709 of limited range.
KNOWN = {
    (0, 200, 0): (139, 60, 48),
    (255, 0, 0): (63, 102, 240),
    (0, 0, 255): (32, 240, 118),
    (255, 255, 255): (235, 128, 128),
    (0, 0, 0): (16, 128, 128),
}


@pytest.mark.parametrize("size", [(32, 32), (210, 160)])
@pytest.mark.parametrize("format", ["mp4", "webm"])
def test_colours_are_stored_and_read_as_bt709(format, size):
    video = np.array(list(KNOWN), np.uint8)[:, None, None].repeat(size[0], 1).repeat(size[1], 2)
    write_video(path := f"colours.{format}", video)
    with av.open(path) as container:
        for frame, expected in zip(container.decode(video=0), KNOWN.values(), strict=True):
            for plane, level in zip(frame.planes, expected, strict=True):
                values = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
                assert np.abs(values.astype(int) - level).max() <= 2
    assert np.abs(read_video(path).movedim(1, -1).numpy().astype(int) - video).max() <= 4


def test_pillow_reads_a_gif_with_its_true_colours():
    video = np.zeros((len(KNOWN), 20, 20, 3), np.uint8)
    video[:, :10] = np.array(list(KNOWN))[:, None, None]
    video[:, 10:] = (10, 20, 30)
    write_video("colours.gif", video)
    with Image.open("colours.gif") as gif:
        assert np.array_equal([f.convert("RGB") for f in ImageSequence.Iterator(gif)], video)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda v: v.rot90(-1, (2, 3))),
        ((0, -1, 1, 0), lambda v: v.rot90(1, (2, 3))),
        ((-1, 0, 0, -1), lambda v: v.rot90(2, (2, 3))),
        ((-1, 0, 0, 1), lambda v: v.flip(3)),
        ((0, 1, 1, 0), lambda v: v.transpose(2, 3)),
    ],
)
def test_a_display_matrix_is_followed(tmp_path, matrix, shown):
    video = torch.zeros(2, 3, 16, 32, dtype=torch.uint8)
    video[..., :8, :8] = 255
    write_video(path := tmp_path / "turned.mp4", video)
    upright, content = read_video(path), bytearray(path.read_bytes())
    a, b, c, d = (number << 16 for number in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    assert torch.equal(read_video(path), shown(upright))


@posix_only
def test_a_process_that_is_forked_after_a_read_does_not_hang():
    script = """
        import gc, multiprocessing, torch
        from torchrl_video import read_video, write_video

        gc.disable()
        for name in ("a.mp4", "a.gif"):
            read_video(write_video(name, torch.zeros(2, 3, 256, 256)))
        (child := multiprocessing.get_context("fork").Process(target=gc.collect)).start()
        child.join(30)
        child.kill()
        print(child.exitcode)
    """
    assert run_script(script) == "0\n"


def test_a_missing_hook_is_named_with_the_release(run, cli, monkeypatch):
    monkeypatch.delattr(Transform, "_reset_env_preprocess")
    message = r"Recording an env needs .*_reset_env_preprocess, which torchrl 0\.\d+"
    with pytest.raises(RuntimeError, match=message):
        VideoRecorder(run, "t")
    assert "- Recording an env needs" in cli("doctor", code=1).out


@pytest.mark.parametrize("name", ["log_metrics", "state_dict", "with_prefix"])
def test_the_csv_logger_has_a_method_or_names_the_release_that_has_it(name):
    logger = CSVLogger("exp")
    if (reason := lack_of(f"CSVLogger.{name}")) is None:
        assert callable(getattr(logger, name))
    else:
        with pytest.raises(AttributeError, match=r"It is in torchrl 0\.1\d") as caught:
            getattr(logger, name)
        assert str(caught.value) == reason


@pytest.mark.skipif(COLLECTOR_WORKERS.is_present, reason="this TorchRL can reach them")
def test_workers_that_cannot_be_reached_are_named():
    collector = MultiSyncCollector([PaintedEnv], frames_per_batch=2)
    try:
        with pytest.raises(RuntimeError, match=r"0\.13.*per_env"):
            dump_recorders(collector)
    finally:
        collector.shutdown()


def test_the_benchmarl_tutorial(virtual_screen):
    pytest.importorskip("benchmarl")
    run_script((ROOT / "tutorials/benchmarl_evaluation.py").read_text())
    clips = list_clips("runs/benchmarl")
    assert [(clip.step, len(clip.read())) for clip in clips] == [(1000, 101), (2000, 101)]


@posix_only
def test_an_infinite_hard_limit_on_open_files_is_not_asked_for():
    script = """
        import resource
        from torchrl_video import system
        resource.getrlimit = lambda kind: (256, 2**63 - 1)  # As on macOS.
        resource.setrlimit = lambda kind, limits: print(limits[0])
        system.raise_open_file_limit()
    """
    assert 600 < int(run_script(script)) <= 10240

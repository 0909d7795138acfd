import base64
import re
from dataclasses import replace

import pytest
import torch

from test.envs import PaintedEnv, paint, read
from test.helpers import duration, read_enlarged, record_run
from torchrl_video import CSVLogger, VideoRecorder, list_clips, read_video, show


def embedded(html):
    """The videos in some HTML, as files."""
    names = []
    for number, data in enumerate(re.findall(r'base64,([^"]*)"', html)):
        names.append(f"{number}.bin")
        with open(names[-1], "wb") as file:
            file.write(base64.b64decode(data))
    return names


def test_clips_and_tensors_play_side_by_side(page, run):
    clip = record_run(run, steps=[7])[0]
    videos = [clip, clip.path, paint(4, 0, torch.arange(9)) / 255]
    html = show(videos, titles=["<b>a</b>", "b & c", "d"], fps=3)._repr_html_()
    *stored, tensor = embedded(html)
    assert [read_enlarged(read_video(name)) for name in stored] == [read_enlarged(clip.read())] * 2
    assert (read(read_video(tensor))[-1], duration(tensor), duration(stored[0])) == (
        (4, 0, 8),
        3,
        1,
    )
    page.set_content(html)
    page.wait_for_function("[...document.querySelectorAll('video')].every(v => v.currentTime > 0)")
    assert page.locator("figcaption").all_text_contents() == ["<b>a</b>", "b & c", "d"]
    assert len({page.locator("video").nth(i).bounding_box()["y"] for i in range(3)}) == 1


@pytest.mark.parametrize("options", [{}, {"format": "gif"}, {"format": "pt"}, {"lossless": True}])
def test_a_clip_of_any_kind_plays_inline(page, run, options):
    logger = CSVLogger("run", run.parent, video_format="mp4")
    env = PaintedEnv([5]).append_transform(
        VideoRecorder(logger, "t", per_env=True, skip=1, **options)
    )
    env.rollout(5)
    env.close()
    html = list_clips(run)[0]._repr_html_()
    assert read(read_video(*embedded(html))) == [(0, 0, step) for step in range(6)]
    page.set_content(html)
    page.wait_for_function(
        "(m => m.currentTime || m.naturalWidth)(document.querySelector('[src]'))"
    )
    assert page.text_content("figcaption") == "t, step 5, return -1.25"


def test_a_batch_or_a_dict_is_several_videos():
    batch = paint(torch.arange(3)[:, None], 0, torch.arange(4))
    assert [read(read_video(name))[0][0] for name in embedded(show(batch)._repr_html_())] == [
        0,
        1,
        2,
    ]
    assert ">left<" in show({"left": batch[0], "right": batch[1]})._repr_html_()
    with pytest.raises(ValueError, match="3 videos and 1 titles"):
        show(batch, titles=["one"])


def test_a_clip_without_its_file_says_so(run):
    clip = record_run(run, steps=[0])[0]
    clip.path.unlink()
    assert "No such file" in clip._repr_html_()
    assert replace(clip, path=None)._repr_html_() is None
    with pytest.raises(FileNotFoundError):
        show(clip)

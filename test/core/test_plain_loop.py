"""The core needs only arrays and masks."""

import numpy as np

from test.envs import paint, read
from test.helpers import run_script
from torchrl_video import EpisodeDataset, list_clips

LOOP = """
    import sys

    sys.modules["torchrl"] = sys.modules["tensordict"] = None

    from pathlib import Path

    import numpy as np
    import torch

    from torchrl_video.core.envs import EnvInfo, EnvSelection
    from torchrl_video.core.options import Timing, VideoOptions, choose_encoding
    from torchrl_video.core.recorder import RecorderCore
    from torchrl_video.core.step import Images, Reset, Signals, Step, Values
    from torchrl_video.core.stream import Stream
    from torchrl_video.core.video import VideoSink
    from torchrl_video.data.episodes import EpisodeOptions, EpisodeSink
    from torchrl_video.episodes.entries import Entries
    from torchrl_video.loggers.routing import find_destination
    from torchrl_video.runs.folder import make_run_folder

    class Arrays(Values):
        def __init__(self, **arrays):
            self.rows = {(name,): np.array([array]) for name, array in arrays.items()}

        def get(self, key):
            return torch.tensor(self.rows[key])

        def all_keys(self):
            return list(self.rows)

        def entries(self, wanted):
            return Entries({key: self.get(key) for key in self.rows if wanted(key)})

        def images(self, key):
            return Images(self.rows[key])

    run, frames, envs = Path(sys.argv[1]), np.load(sys.argv[2]), EnvSelection((), None)
    folder = find_destination(run, {})
    video = VideoOptions(
        destination=folder,
        tag="t",
        keys=(("pixels",),),
        timing=Timing(per_env=True, skip=1),
        encoding=choose_encoding(folder, {}),
    )
    episodes = EpisodeOptions(folder=make_run_folder(run / "episodes"))
    for core in (RecorderCore(VideoSink, video), RecorderCore(EpisodeSink, episodes)):
        stream = core.streams["env"] = Stream(core.new_sink(EnvInfo(in_env=True)), core.lock)
        stream.reset(Reset(envs, None, Arrays(pixels=frames[0])))
        for frame, done in zip(frames[1:], np.eye(3, dtype=bool)[-1, :, None]):
            signals = Signals(envs.everyone, done, done, np.array([0.5]))
            stream.step(Step(envs, Arrays(action=1), Arrays(pixels=frame), signals, envs.everyone))
        core.close()
"""


def test_a_folder_is_recorded_into_without_torchrl(run, tmp_path):
    frames = paint(0, 0, range(4))
    np.save(tmp_path / "frames.npy", frames.numpy())
    run_script(LOOP, run, tmp_path / "frames.npy")
    (clip,) = list_clips(run)
    assert read(clip.read()) == [(0, 0, step) for step in range(4)]
    assert (clip.episode_return, clip.terminated, clip.complete) == (1.5, True, True)
    (episode,) = EpisodeDataset(run)
    assert episode["pixels"].equal(frames[:3])
    assert episode["action"].tolist() == [1, 1, 1]

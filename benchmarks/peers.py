"""The recorders that are compared. Each records every frame of a workload into one mp4."""

import imageio
from torchrl.envs import Transform
from torchrl.record import CSVLogger as TorchRLCSVLogger
from torchrl.record import VideoRecorder as TorchRLRecorder
from torchvision.utils import make_grid

from torchrl_video import VideoRecorder

FPS = 30


class Nothing(Transform):
    """A baseline, which pays for a TransformedEnv as every recorder's env does."""

    def _call(self, td):
        return td


class Collect(Transform):
    """Keeps every frame in a list, as scripts do that call ``imageio.mimsave`` at the end."""

    def __init__(self, partial_resets=True):
        super().__init__()
        self.frames = []
        self.partial_resets = partial_resets

    def _reset(self, td, reset_td):
        mask = td.get("_reset", None)
        is_kept = self.partial_resets or mask is None or mask.all()
        return self._call(reset_td) if is_kept else reset_td

    def _call(self, td):
        pixels = td["pixels"]
        if pixels.ndim == 4:
            pixels = make_grid(pixels.movedim(-1, 1), nrow=4, padding=0).movedim(0, -1)
        self.frames.append(pixels.numpy().copy())
        return td


def bare(workload, folder):
    return workload.make(from_pixels=False), lambda: None


def nothing(workload, folder):
    return workload.make().append_transform(Nothing()), lambda: None


def ours(workload, folder):
    recorder = VideoRecorder(folder, "clip", skip=1, fps=FPS)
    return workload.make().append_transform(recorder), recorder.dump


def torchrl(workload, folder):
    logger = TorchRLCSVLogger("run", folder, video_format="mp4", video_fps=FPS)
    recorder = TorchRLRecorder(logger, "clip", skip=1)
    return workload.make().append_transform(recorder), recorder.dump


def mimsave(workload, folder):
    collect = Collect()

    def save():
        # By default imageio would rescale each side to a multiple of 16.
        imageio.mimsave(folder / "clip.mp4", collect.frames, fps=FPS, macro_block_size=2)

    return workload.make().append_transform(collect), save


BASELINES = {"no pixels": bare, "no recorder": nothing}
RECORDERS = {
    **BASELINES,
    "torchrl_video": ours,
    "TorchRL": torchrl,
    "mimsave": mimsave,
}

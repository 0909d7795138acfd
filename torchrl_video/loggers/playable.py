"""For trackers that hand a file to the user's browser as it is."""

from collections.abc import Callable
from dataclasses import replace

from torchrl_video.media.draft import encode_all
from torchrl_video.media.encoding import Encoding
from torchrl_video.media.playback import played_frames, plays_in_browsers
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import draft_folder


def send_playable(send: Callable[[Clip], None], clip: Clip) -> None:
    """Send a clip, as a plain mp4 if browsers do not play its own file."""
    assert clip.path is not None
    if plays_in_browsers(clip.path):
        send(clip)
        return
    with draft_folder(None) as folder:
        draft = encode_all(folder, Encoding("mp4", clip.fps), played_frames(clip.path))
        if draft is None:
            raise ValueError(f"The video {clip.tag!r} has no frames.")
        send(replace(clip, path=draft.seal()[0]))

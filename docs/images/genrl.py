"""Run GenRL's tutorial for one seed, which takes minutes, and make three pictures of its clips.

python docs/images/genrl.py [FOLDER]

A FOLDER keeps the run for the next time.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from torchrl_video import list_clips, write_video
from torchrl_video.media.lettering import BACKGROUND, BRIGHT, font

SCRIPT = Path(__file__).resolve()
TASKS = ("reach_up", "tuck_left", "spin_left", "spin_right")
ROWS = {
    "prompt": "The prompt",
    "imagination": "The connector imagines",
    "result": "The policy does",
}
SIDE, GAP, LEFT, TOP = 96, 8, 190, 34


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True)


def frames(clip):
    return clip.read().permute(0, 2, 3, 1).numpy()


def with_trail(video):
    """The last frame, with the two before it fading out, to show which way the arm moves."""
    ground = np.median(video[-1], axis=(0, 1))
    faded = ground + (video[-3:] - ground) * np.reshape([0.2, 0.45, 1], (3, 1, 1, 1))
    return Image.fromarray(faded.max(0).astype(np.uint8))


def overview(clips):
    pitch = SIDE + GAP
    page = Image.new("RGB", (LEFT + len(TASKS) * pitch, TOP + len(ROWS) * pitch), BACKGROUND)
    pen = ImageDraw.Draw(page)
    for row, (kind, label) in enumerate(ROWS.items()):
        pen.text((12, TOP + row * pitch + SIDE / 2), label, BRIGHT, font(15), "lm")
        for column, task in enumerate(TASKS):
            picture = with_trail(frames(clips[f"{task}/{kind}"]))
            page.paste(picture, (LEFT + column * pitch, TOP + row * pitch))
    for column, task in enumerate(TASKS):
        title = task.replace("_", " ").capitalize()
        pen.text((LEFT + column * pitch + SIDE / 2, TOP / 2), title, BRIGHT, font(15), "mm")
    return page


def steadied(video):
    """Ignore the faint flicker that an mp4 adds, which would make a GIF far larger."""
    shown = video[0]
    for frame in video:
        has_changed = np.abs(frame.astype(int) - shown).max(-1, keepdims=True) > 12
        yield (shown := np.where(has_changed, frame, shown))


def main(folder):
    if not (folder / "gallery.html").exists():
        python(SCRIPT.parents[2] / "tutorials/genrl/train.py", "--seeds", 0, "--run", folder)
    clips = {clip.tag: clip for clip in list_clips(folder / "seed0")}
    write_video(SCRIPT.with_name("open-loop.gif"), steadied(frames(clips["openl_pixels"])), fps=4)
    overview(clips).save(SCRIPT.with_name("genrl.png"))
    spins = [clips[f"spin_left/{kind}"].path for kind in ROWS]
    options = [f"--label={label}" for label in ROWS.values()]
    options += ["--at=8,9,10,11,12,13,14,15", f"--height={SIDE}", "--force"]
    python(
        "-m", "torchrl_video", "strip", *spins, *options, "-o", SCRIPT.with_name("genrl-spin.png")
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary).resolve())

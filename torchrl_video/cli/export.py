"""Write stored episodes as a LeRobot or a Minari dataset."""

import argparse
from pathlib import Path

from torchrl_video.cli.terminal import count, counted, say

_FOR_LEROBOT, _FOR_MINARI = ("fps", "task", "key", "lossy"), ("root",)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", metavar="DATASET", type=Path, nargs="+", help="a folder of stored episodes")
    to = parser.add_mutually_exclusive_group(required=True)
    to.add_argument("--lerobot", metavar="FOLDER", type=Path, help="a folder, for format v3.0")
    to.add_argument("--minari", metavar="ID", help="such as pusht/expert-v0")
    add("--only", choices=("complete", "successful"), help="leave the other episodes out")
    add("--overwrite", action="store_true", help="replace an earlier export")
    add("--fps", type=count, help="for LeRobot; by default the episodes' own")
    add("--task", help="for LeRobot: the text of every episode's task")
    add(
        "--key",
        metavar="KEY[=FEATURE]",
        action="append",
        help="for LeRobot: an entry to export, as in camera/rgb=observation.images.front",
    )
    add("--lossy", action="store_true", help="for LeRobot: smaller videos, which browsers play")
    add("--root", type=Path, help="for Minari; by default its own folder of datasets")


def run(options: argparse.Namespace) -> bool:
    from torchrl_video.episodes.dataset import EpisodeDataset

    for name in _FOR_MINARI if options.lerobot else _FOR_LEROBOT:
        if getattr(options, name):
            raise ValueError(f"--{name} has no meaning for this format. Leave it out.")
    dataset = EpisodeDataset(options.sources)
    if options.only is not None:
        field = "complete" if options.only == "complete" else "success"
        if not len(dataset := dataset.filter(lambda clip: bool(getattr(clip, field)))):
            raise ValueError(f"No episode is {options.only}, so there is nothing to export.")
    if options.lerobot is None:
        target = dataset.to_minari(options.minari, root=options.root, overwrite=options.overwrite)
    else:
        pairs = (text.partition("=") for text in options.key or ())
        keys = {tuple(key.split("/")): feature or None for key, _, feature in pairs}
        target = dataset.to_lerobot(
            options.lerobot,
            fps=options.fps,
            task=options.task,
            keys=keys or None,
            lossless=not options.lossy,
            overwrite=options.overwrite,
        )
    say(f"{target}: {counted(len(dataset), 'episode')}")
    return True

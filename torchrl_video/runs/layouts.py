"""What the name of a video says, in the folders that other tools leave."""

import re

from torchrl_video.paths import AnyPath, name_in

VIDEO_FOLDER = re.compile(r"videos(_step_\d+)?")

_STEP, _EPISODE = r"(?P<step>\d{1,18})", r"(?P<episode>\d{1,18})"
_IN_ANY = r"(?:videos/)?(?P<tag>.+)"
_PATTERNS = {
    "Stable-Baselines3": rf"{_IN_ANY}-step-{_STEP}-to-step-\d+",
    "Gymnasium, by step": rf"{_IN_ANY}-step-{_STEP}",
    "Gymnasium, by episode": rf"{_IN_ANY}-episode-{_EPISODE}",
    "LeRobot": rf"(?:videos(?:_step_{_STEP})?/)?(?:(?P<tag>.+)/)?eval_episode_{_EPISODE}",
    # Its number is no step: after log(step=10) and log(step=200), the files say 0 and 10.
    "W&B": rf"{_IN_ANY}_\d+_[0-9a-f]{{20}}",
    "TorchRL": r"videos/(?P<tag>.+)_(?P<step>-?\d{1,18})(?:-[0-9a-f]+)?",
}
_COMPILED = [re.compile(pattern, re.DOTALL) for pattern in _PATTERNS.values()]


def has_known_name(run: AnyPath, file: AnyPath) -> bool:
    return _match(_name(run, file)) is not None


def read_name(run: AnyPath, file: AnyPath) -> tuple[str, int | None, int | None]:
    """The tag, step and episode. A file that follows no pattern has only its name, as a tag."""
    if (match := _match(name := _name(run, file))) is None:
        return name.removeprefix("videos/"), None, None
    step, episode = (match.groupdict().get(field) for field in ("step", "episode"))
    return match["tag"] or "eval", int(step) if step else None, int(episode) if episode else None


def _name(run: AnyPath, file: AnyPath) -> str:
    """A folder of videos may be opened by itself."""
    name = name_in(run, file).removesuffix(file.suffix)
    is_in_one = VIDEO_FOLDER.fullmatch(name.partition("/")[0])
    return f"{run.name}/{name}" if VIDEO_FOLDER.fullmatch(run.name) and not is_in_one else name


def _match(name: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(name) for pattern in _COMPILED)), None)

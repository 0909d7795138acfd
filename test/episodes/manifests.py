"""What stored episodes say of themselves."""

from torchrl_video.episode_files.manifest import Manifest


def manifests(run):
    """In the order in which the episodes ended."""
    return [Manifest.read(folder) for folder in sorted((run / "episodes").glob("[0-9]*"))]

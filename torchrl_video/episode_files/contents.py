"""All that can be watched in a folder: its clips, its stored episodes, and other tools' videos."""

from torchrl_video.episode_files.clips import clips_of
from torchrl_video.episode_files.manifest import NAME
from torchrl_video.episode_files.names import FOLDER, episode_folders
from torchrl_video.media.encoding import VIDEO_SUFFIXES
from torchrl_video.paths import AnyPath, fetch_all, is_inside
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.fields import NewerFormat
from torchrl_video.runs.index import Timed
from torchrl_video.runs.layouts import VIDEO_FOLDER, has_known_name
from torchrl_video.runs.listing import Listing, Watch
from torchrl_video.runs.sweep import is_ours, is_plain, may_hold_clips

REEL = "reel.mp4"


class Watchable(Contents):
    """A run has its videos in known places. Of any other folder, all videos beneath it count."""

    def _start_over(self) -> None:
        super()._start_over()
        self._is_ours = is_ours(self.run)
        self._is_whole = not self._is_ours and is_plain(self.run)
        self._listing = Listing(self.run / "videos", self.run, enters=self._enters)
        self._episodes: dict[AnyPath, list[AnyPath]] = {}  # The files of each folder's clips.
        self._stored: dict[AnyPath, Timed] = {}
        self._damaged: dict[AnyPath, str] = {}
        self._watch = Watch(self.run / FOLDER)

    @property
    def problems(self) -> list[str]:
        lost = sorted(map(str, self.missing & self._stored.keys()))
        lacks = [f"{path} is missing, so its episode is damaged." for path in lost]
        return super().problems + list(self._damaged.values()) + lacks

    def _is_continued(self) -> bool:
        """A folder may become a run."""
        return super()._is_continued() and (self._is_ours or not is_ours(self.run))

    def _enters(self, folder: AnyPath) -> bool:
        first = folder.parts[len(self.run.parts)]
        return bool(VIDEO_FOLDER.fullmatch(first)) or (
            self._is_whole and may_hold_clips(folder.name)
        )

    def _covers(self, path: AnyPath) -> bool:
        if super()._covers(path):
            return True
        if path.suffix not in VIDEO_SUFFIXES or is_inside(path, self.run / FOLDER):
            return False
        if self._is_ours or path.name == REEL:
            return has_known_name(self.run, path)
        return path.name[0] != "."

    def _changed_files(self) -> list[AnyPath]:
        changed = super()._changed_files()
        if not self._watch.may_have_changed() and not self._damaged:
            return changed
        folders, self._damaged = episode_folders(self.run / FOLDER), {}
        for folder in self._episodes.keys() - set(folders):
            changed += (files := self._episodes.pop(folder))
            for file in files:
                del self._stored[file]
        new = [folder for folder in folders if folder not in self._episodes]
        fetch_all(folder / NAME for folder in new)
        for folder in new:
            try:
                if leads_astray(self.run, folder / NAME):
                    raise ValueError(astray(folder))
                found = [Timed(_time_of(folder), clip) for clip in clips_of(folder)]
            except (OSError, ValueError, NewerFormat) as error:
                self._damaged[folder] = str(error)
                continue
            self._stored |= {timed.path: timed for timed in found}
            self._episodes[folder] = [timed.path for timed in found]
            changed += self._episodes[folder]
        return changed

    def _entry(self, path: AnyPath) -> Timed | None:
        return self._stored.get(path) or super()._entry(path)

    def _has(self, path: AnyPath) -> bool:
        """The folders of episodes do not change, and are too many to watch."""
        return path.is_file() if path in self._stored else super()._has(path)


def _time_of(folder: AnyPath) -> int:
    time = folder.name.partition("-")[0]
    return int(time) if time.isdecimal() else (folder / NAME).stat().st_mtime_ns // 1000

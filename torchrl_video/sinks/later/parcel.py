"""The states of a clip on their way to a drawing process, and from there to the loggers."""

import shutil
from dataclasses import replace
from functools import partial

from torchrl_video._records import changed
from torchrl_video.delivery.log import Log
from torchrl_video.delivery.numbering import Numbering
from torchrl_video.delivery.parcel import Parcel, Task, Thread
from torchrl_video.delivery.period import Period
from torchrl_video.encoder.client import RemoteClip
from torchrl_video.encoder.job import Job, write_job
from torchrl_video.encoder.reply import EncoderError
from torchrl_video.media.encoding import Encoding
from torchrl_video.runs.clip import Clip
from torchrl_video.runs.drafts import new_draft_path
from torchrl_video.runs.folder import destined
from torchrl_video.sinks.later.drawer import Failure, Order
from torchrl_video.sinks.later.drawers import Drawing
from torchrl_video.sinks.later.painter import Drawn
from torchrl_video.sinks.video.options import VideoOptions
from torchrl_video.sinks.video.parcel import ClipParcel, await_dump
from torchrl_video.states.description import Description
from torchrl_video.states.draft import StatesDraft, keep_states, owner, seal


class StatesParcel(Parcel):
    """Once it is drawn, it does what the `ClipParcel` of each camera has to, one after another."""

    clip: Clip

    def __init__(
        self,
        log: Log,
        draft: StatesDraft,
        description: Description,
        options: VideoOptions,
        encoding: Encoding,
        draw: bytes,
    ) -> None:
        super().__init__(log, (), description.clip)
        self._draft, self._description = draft, description
        self._options, self._encoding, self._draw = options, encoding, draw
        self._period: Period | None = None
        self._drawing: Drawing | None = None
        self._videos: list[ClipParcel] = []

    def follow_dump(self, numbering: Numbering, is_named: bool) -> None:
        self.release, self._period = await_dump(
            self, self._options.destination, numbering, is_named, 0
        )

    def set_aside(self) -> None:
        self.log.reporting(partial(self._draft.save, self._description))

    def drop(self) -> None:
        self._draft.remove()

    def hurry(self) -> None:
        if (drawing := self._drawing) is not None:
            drawing.call_off()

    def start(self) -> Task:
        if self._drawing is None:
            tag = self.clip.tag if self.suffix is None else f"{self.clip.tag}_{self.suffix}"
            named = replace(self._description, clip=changed(self.clip, tag=tag, step=self.step))
            self._draft.save(named)
            self.work = 0, self.clip.num_frames
            self._description, self._drawing = (
                named,
                Drawing(partial(self._seal, named), self._hear),
            )
        return Task(self._take_drawn, Thread.DELIVERY)

    def _seal(self, description: Description) -> Order | None:
        """A run folder gets the states at once, so that any machine can draw them."""
        file, count = seal(self._draft.folder, description)
        if not count:  # An interrupt has struck before its first frames were saved.
            return None
        if (run := self._options.destination.folder) is not None:
            keep_states(run, self._draft.folder, description)
        return Order(file, self._draw, self._encoding, self._draft.folder)

    def _hear(self, news: Warning | None) -> None:
        if news is None:
            self.work = self.work[0] + 1, self.work[1]
        else:
            self.log.warn(news)

    def _take_drawn(self) -> Task | None:
        if (drawing := self._drawing) is None:  # The disk has refused the last attempt.
            return self.start()
        try:
            result = drawing.result()
        finally:
            self._drawing = None
        self.work = self.work[1], self.work[1]
        if isinstance(result, Failure):
            self._give_up(result)
        else:
            self.log.totals.frames += sum(video.num_frames for video in result)
            self._videos = [self._video(number, video) for number, video in enumerate(result)]
        return self._next_task()

    def _give_up(self, failure: Failure) -> None:
        message = failure.text.rstrip()
        if (home := self._options.destination.home) is not None:
            keep_states(home, self._draft.folder, self._description)
            option = "" if self._description.view else " --draw MODULE:FUNCTION"
            command = f"torchrl-video render {destined(home)}{option}"
            message += f"\nThe states are kept. To draw them, run: {command}"
        if not failure.is_error:
            self.log.warn(RuntimeWarning(message))
        else:
            self.log.report(
                EncoderError(f"a {self.clip.tag!r} clip was not drawn, since {message}")
            )

    def _video(self, number: int, drawn: Drawn) -> ClipParcel:
        """From here on it is like any clip whose frames the encoder has been sent."""
        home = self._options.destination.home
        (clip, name), folder = drawn.described(self._description, number), new_draft_path(home)
        job = Job(drawn.folder.rename(folder), home, self._encoding, drawn.size, clip, name)
        try:
            write_job(job, owner.name)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        file = RemoteClip(job, self.log.report, takes_room=False)
        video = ClipParcel(self.log, file, clip, self._options, is_chosen=True)
        video.step = self.step
        video.join_period(self._period)
        return video

    def _next_task(self) -> Task | None:
        task = next((video.task for video in self._videos if video.task is not None), None)
        if task is None:  # Until now it has shown that the videos' drafts have an owner too.
            self._draft.remove()
        return task and task._replace(run=self._serve_video)

    def _serve_video(self) -> Task | None:
        for video in self._videos:
            if video.task is not None:
                if self.task is None or video.task.thread is self.task.thread:
                    try:
                        video.task = video.task.run()
                    finally:
                        self.refusals, self.refused_at = video.refusals, video.refused_at
                break
        self.results = [result for video in self._videos for result in video.results]
        return self._next_task()

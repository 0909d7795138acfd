"""Takes a rollout in leaps, from one step that begins or ends a clip to the next."""

from torchrl_video.core.envs import EnvSelection
from torchrl_video.core.rollout import Outlook
from torchrl_video.core.step import Step
from torchrl_video.core.values import NOTHING
from torchrl_video.sinks.video.episode_schedule import EpisodeSchedule
from torchrl_video.sinks.video.sink import VideoSink


def can_leap(sink: VideoSink) -> bool:
    """Whether each env's clips are its episodes, and need nothing of a step but its frame."""
    options, timing = sink.options, sink.options.timing
    limits = timing.step_trigger, timing.video_length, timing.max_frames, sink.quota
    return (
        type(sink.schedule) is EpisodeSchedule
        and timing.ends_on_done
        and timing.ends_on_reset
        and all(limit is None for limit in limits)
        and options.summary.reward_key is None
        and not (options.overlay or options.curves or timing.counts_clips)
        and not sink.info.on_demand_keys
    )


class Leaps:
    """It is made and used between two steps of the sink's stream.

    Attributes:
        stops: The steps of the rollout that must go through the stream, and then its length.
    """

    def __init__(self, sink: VideoSink, envs: EnvSelection, outlook: Outlook) -> None:
        assert isinstance(sink.schedule, EpisodeSchedule)
        self._sink, self._schedule, self._envs, self._outlook = sink, sink.schedule, envs, outlook
        stops, self._wanted = sink.schedule.plan(outlook)
        self.stops = [*stops, len(outlook.returns)]

    def take(self, start: int, stop: int) -> None:
        """The steps from after one of the stops up to the next."""
        sink, outlook = self._sink, self._outlook
        if start < stop:
            self._schedule.prepare(Step(NOTHING, moved=self._envs.everyone))
            if sink.ledger is not None:
                sink.ledger.leap(outlook, start, stop, self._envs.total)
            sink.tracker.leap(outlook, start, stop)
        self._schedule.leap(outlook, self._wanted, start, stop)

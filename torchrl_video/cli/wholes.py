"""A condition is about a whole episode, also where a file holds only a part of it."""

from collections.abc import Sequence

from torchrl_video._records import changed
from torchrl_video.episode_files.names import final_name
from torchrl_video.runs.clip import Clip, episode_of, file_of
from torchrl_video.runs.clip_ledgers import ClipLedger
from torchrl_video.runs.labels import subject_of
from torchrl_video.runs.outcomes import Outcomes

_FACTS = ("episode_length", "episode_return", "success", "terminated")


def as_wholes(outcomes: Outcomes, clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """The clips with the outcomes of their episodes, and the episodes that have no clip.

    Of an episode that is still running, the outcome is not known.
    """
    tables, run = list(outcomes.tables()), outcomes.labels.run
    episodes: dict[str, Clip] = {}
    for table in tables:
        for row, number in enumerate(table.rows["episode"].tolist()):
            episode, ledger = table.clip(row), table.ledger
            parts = ledger.parts[number] if isinstance(ledger, ClipLedger) else [episode]
            episodes |= {subject_of(part, run): episode for part in parts}

    def whole(clip: Clip) -> Clip:
        is_running = any(part != final_name(part) for part in file_of(clip).parts[-2:])
        if not is_running and (episode := episodes.get(subject_of(clip))) is not None:
            facts = {name: getattr(episode, name) for name in _FACTS}
            return changed(clip, info={**clip.info, **episode.info}, **facts)
        if episode_of(clip) is None or clip._is_finished:
            return clip
        return changed(clip, **dict.fromkeys(_FACTS) | {"success": clip._labels.get("success")})

    wholes = [*map(whole, outcomes.judge(clips, tables))]
    shown = set(map(subject_of, wholes))
    return wholes, [episode for subject, episode in episodes.items() if subject not in shown]

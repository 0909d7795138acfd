"""Turns the entries that are no tensors into lines for an episode's journal."""

import json
from collections.abc import Iterator
from typing import Any

from torchrl_video.arrays.keys import Key
from torchrl_video.delivery.log import Log


class ObjectLines:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._warned: set[Key] = set()

    def changes(
        self, texts: dict[Key, str], objects: dict[Key, list[Any]], row: int, step: int
    ) -> Iterator[bytes]:
        """``texts`` has the JSON of each entry in the step before, and is brought up to date."""
        for key in objects.keys() | texts.keys():
            value = objects[key][row] if key in objects else None
            if (text := self._to_json(key, value)) != texts.get(key):
                texts[key], plain = text, json.loads(text)
                if plain is not None and plain != value:
                    self.warn(key, "is stored as JSON, which has no tuples and only text as keys")
                yield json.dumps({"step": step, "key": key, "value": plain}).encode()

    def _to_json(self, key: Key, value: Any) -> str:
        try:
            return json.dumps(value)
        except (TypeError, ValueError):
            self.warn(key, "holds objects that JSON cannot store, and is stored as None")
            return "null"

    def warn(self, key: Key, problem: str) -> None:
        """Once for each entry."""
        if key not in self._warned:
            self._warned.add(key)
            self._log.warn(UserWarning(f"The entry {key} {problem}."))

"""The part of a served gallery's address that other users of the machine cannot guess."""

import hmac
import os
import secrets
from collections.abc import Sequence
from contextlib import suppress

from torchrl_video import system
from torchrl_video.paths import AnyPath


def secret_of(folders: Sequence[AnyPath]) -> str:
    """The same after a restart, so that open pages go on. It opens no gallery of other folders."""
    names = b"\0".join(sorted(os.fsencode(str(folder)) for folder in folders))
    return hmac.new(_own_key(), names, "sha256").hexdigest()[:32]


def _own_key() -> bytes:
    """Where it cannot be kept, each server has a new one."""
    key = secrets.token_bytes(32)
    with suppress(OSError):
        file = system.make_home("gallery") / "key"
        if not file.exists() or file.stat().st_size != len(key):
            file.touch(mode=0o600)
            file.write_bytes(key)
        if system.belongs_to_user(file) and len(kept := file.read_bytes()) == len(key):
            return kept
    return key

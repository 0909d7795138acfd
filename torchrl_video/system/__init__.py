"""All that differs between operating systems: locks, forks, limits, signals and processes."""

import sys

from torchrl_video.system.ending import Stage, at_exit, expect_exit
from torchrl_video.system.helpers import python_command
from torchrl_video.system.home import home, make_home, make_private
from torchrl_video.system.locks import hold, is_abandoned, lock_file, unlock_file
from torchrl_video.system.threads import Pool, call_later, start_thread, unblock_signals

if sys.platform == "win32":
    from torchrl_video.system import windows as _native
    from torchrl_video.system import windows as _termination
else:
    from torchrl_video.system import posix as _native
    from torchrl_video.system import termination as _termination

__all__ = [
    "Pool",
    "Stage",
    "at_exit",
    "call_later",
    "hold",
    "home",
    "is_abandoned",
    "lock_file",
    "make_home",
    "make_private",
    "python_command",
    "start_thread",
    "unblock_signals",
    "unlock_file",
]

FINISH_SIGNAL = _native.FINISH_SIGNAL
MAPPED_FILES_CAN_GO = _native.MAPPED_FILES_CAN_GO
OPEN_FILES = _native.OPEN_FILES
REUSE_SPARES_OPEN_PORTS = _native.REUSE_SPARES_OPEN_PORTS
adopt = _native.adopt
after_fork = _native.after_fork
after_termination = _termination.after_termination
allocate = _native.allocate
at_termination = _termination.at_termination
belongs_to_user = _native.belongs_to_user
create_shared_memory = _native.create_shared_memory
file_size_limit = _native.file_size_limit
fill_standard_streams = _native.fill_standard_streams
guard_termination = _termination.guard_termination
hard_open_file_limit = _native.hard_open_file_limit
inherited = _native.inherited
kill_detached = _native.kill_detached
open_file_limit = _native.open_file_limit
outlast_signals = _native.outlast_signals
pipe = _native.pipe
raise_open_file_limit = _native.raise_open_file_limit
read_until_orphaned = _native.read_until_orphaned
spawn_detached = _native.spawn_detached
trim_heap = _native.trim_heap
usable_cores = _native.usable_cores
user_id = _native.user_id


def expect_the_end() -> None:
    """From now on, what `at_exit` and `at_termination` were given may have something to do."""
    expect_exit()
    _termination.expect_termination()

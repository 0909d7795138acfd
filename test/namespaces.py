"""Lets a script have mounts and process ids of its own, as in a container."""

import ctypes
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

_MOUNTS, _USERS, _PIDS = 0x20000, 0x10000000, 0x20000000


@cache
def _are_allowed():
    trial = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "true"]
    return shutil.which("unshare") and not subprocess.run(trial, check=False).returncode


def need_namespaces():
    if not _are_allowed():
        pytest.skip("needs Linux namespaces")


def _unshare(flags):
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(_USERS | flags):
        raise OSError(ctypes.get_errno(), "unshare")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _go_on_in_a_child():
    """The parent passes its status on as a shell does."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(128 - status if status < 0 else status)


def own_mounts():
    _unshare(_MOUNTS)


def enter_container(with_init):
    """The script goes on as the first process, or as the only child of one that waits for it."""
    _unshare(_MOUNTS | _PIDS)
    _go_on_in_a_child()
    subprocess.run(["mount", "-t", "proc", "none", "/proc"], check=True)
    if with_init:
        Path("/proc/self/comm").write_text("docker-init")
        _go_on_in_a_child()
        Path("/proc/self/comm").write_text("python")

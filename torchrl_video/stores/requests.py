"""Asks a store through fsspec, with file systems that the program does not share."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from torchrl_video import system
from torchrl_video.stores.urls import bucket_of

T = TypeVar("T")

_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s\"']+")
_BLOCKING_CALLS = 16


class StoreError(OSError):
    pass


def request(url: str, call: Callable[[Any, str], T]) -> T:
    """Give ``call`` the file system and the key. A failure is a `StoreError` without credentials.

    A file system keeps the keys that it first read. So if one fails, a new one has a try.
    """
    bucket = bucket_of(url)
    if (known := _connections.working.get(bucket)) is not None:
        with suppress(Exception):
            return call(known, known._strip_protocol(url))
        _connections.working.pop(bucket, None)
    try:
        store, key = _connections.open(url)
        result = call(store, key)
    except Exception as error:
        cause = _SECRETS.sub("", f"{type(error).__name__}: {error}").rstrip(".")
        raise StoreError(f"{url} cannot be reached ({cause})") from None
    _connections.working[bucket] = store
    return result


def prepare(url: str) -> None:
    """Start the thread that its requests need, while Python still starts any."""
    import fsspec

    with suppress(ImportError, ValueError):  # A request will say so.
        if fsspec.get_filesystem_class(url.partition(":")[0]).async_impl:
            _connections.running_loop()


class _Connections:
    def __init__(self) -> None:
        self.working: dict[str, Any] = {}
        self._inherited: list[object] = []
        self.start_over()

    def start_over(self) -> None:
        self._inherited += self.working.values()  # To free one would close the parent's sockets.
        self.working = {}
        self._loop: Any = None
        self._lock = threading.Lock()

    def open(self, url: str) -> tuple[Any, str]:
        import fsspec

        protocol = url.partition(":")[0]
        options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
        if protocol == "file":
            options["auto_mkdir"] = True
        if fsspec.get_filesystem_class(protocol).async_impl:
            options["loop"] = self.running_loop()
        store, key = fsspec.core.url_to_fs(url, **options)
        return store, key

    def running_loop(self) -> Any:
        """fsspec's own cannot look up a host's name once the main thread has ended."""
        import asyncio

        with self._lock:
            if self._loop is None:
                loop = asyncio.SelectorEventLoop()
                loop.set_default_executor(system.Pool("store", _BLOCKING_CALLS))
                system.start_thread("stores", loop.run_forever)
                self._loop = loop
        return self._loop


_connections = _Connections()
system.after_fork(_connections.start_over)

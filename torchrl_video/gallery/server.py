"""Serves the page and its clips on loopback, and takes labels, for those who know the address."""

import hmac
import json
import mimetypes
import os
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import IO, Any
from urllib.parse import unquote_to_bytes

from torchrl_video import system
from torchrl_video._records import changed
from torchrl_video.gallery.catalogue import Catalogue, Listed, packed_curves
from torchrl_video.gallery.copies import Copies
from torchrl_video.gallery.page import render, to_json
from torchrl_video.gallery.secret import secret_of
from torchrl_video.media.encoding import VIDEO_SUFFIXES
from torchrl_video.paths import AnyPath
from torchrl_video.runs.bounds import leads_astray
from torchrl_video.runs.clip import file_of
from torchrl_video.runs.fields import DAMAGE
from torchrl_video.runs.labels import label, subject_of

DEFAULT_PORT = 8765

# Any other name means that some site has pointed its own at this machine, to read our answers.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_UPDATES = re.compile(r"/clips\.json\?after=(\d{1,12})&server=(\w*)(?:&reading=(\d{1,12}))?")
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")


class GalleryServer(ThreadingHTTPServer):
    allow_reuse_address = system.REUSE_SPARES_OPEN_PORTS

    def __init__(self, catalogue: Catalogue, port: int) -> None:
        self.catalogue = catalogue
        self.home = f"/{secret_of(catalogue.folders)}"
        self._lock = threading.Lock()
        self.copies = Copies()
        self._identity = os.urandom(8).hex()
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.server_port}{self.home}/"

    def data(self, after: int = 0, server: str | None = None, reading: int = 0) -> dict[str, Any]:
        """A page that has its entries from another ``server`` gets all of them anew."""
        with self._lock:
            self.catalogue.look_at_stores()
            self.catalogue.refresh()
            is_ours = server == self._identity
            data = self.catalogue.data(after, reading) if is_ours else self.catalogue.data()
            return data | {"server": self._identity}

    def server_close(self) -> None:
        super().server_close()
        self.copies.close()

    def label(self, folder: str, subject: str, fields: dict[str, Any]) -> None:
        with self._lock:
            for run, clip in self.catalogue.files.values():
                if subject_of(clip, run) == subject and str(run) == folder:
                    return label(changed(clip, _run=run), **fields)
        raise ValueError("The server has no such clip.")

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A player drops its connection to seek.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


def open_server(runs: Sequence[AnyPath], port: int | None) -> GalleryServer:
    catalogue = Catalogue(runs)
    try:
        return GalleryServer(catalogue, DEFAULT_PORT if port is None else port)
    except OSError as error:
        if port is None:
            return GalleryServer(catalogue, 0)
        raise OSError(
            f"Cannot serve on port {port}: {error.strerror}. Pass another --port."
        ) from error


class _Handler(BaseHTTPRequestHandler):
    server: GalleryServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if (rest := self._admit()) is None:
            return
        if not (path := os.fsdecode(unquote_to_bytes(rest.partition("?")[0]))):
            self._begin(HTTPStatus.FOUND, 0, {"Location": f"{self.server.home}/"})
        elif path == "/":
            self._send_bytes(render(self.server.data()), "text/html; charset=utf-8")
        elif updates := _UPDATES.fullmatch(rest):
            data = self.server.data(int(updates[1]), updates[2], int(updates[3] or 0))
            self._send_bytes(to_json(data).encode(), "application/json")
        elif (listed := self.server.catalogue.files.get(path[1:])) is None:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif self.path.endswith("?curves"):
            self._send_curves(listed)
        elif (file := _opened(listed, self.server.copies)) is not None:
            with file:
                self._send_file(file, mimetypes.guess_type(path)[0] or "")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        """Labels a clip. The reply is what went wrong, if anything did."""
        if (rest := self._admit()) is None:
            return
        size = self.headers.get("Content-Length", "")
        if rest != "/labels" or not re.fullmatch(r"[0-9]{1,5}", size):
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        status, text = HTTPStatus.OK, ""
        try:
            asked = json.loads(self.rfile.read(int(size)))
            self.server.label(asked["run"], asked["clip"], asked["fields"])
        except (OSError, *DAMAGE) as error:
            status, text = HTTPStatus.BAD_REQUEST, str(error)
        self._send_bytes(text.encode(errors="replace"), "text/plain; charset=utf-8", status)

    def _admit(self) -> str | None:
        """What follows the secret in the address. A request without that is refused."""
        home, rest = self.path[: len(self.server.home)], self.path[len(self.server.home) :]
        if not _LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the gallery as 127.0.0.1 or localhost")
        elif not hmac.compare_digest(home.encode(), self.server.home.encode()):
            self.send_error(HTTPStatus.FORBIDDEN, "Open the whole address that the command printed")
        else:
            return rest
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send_bytes(self, content: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        headers = {"Content-Type": kind, "Cache-Control": "no-store"}
        if self._begin(status, len(content), headers):
            self.wfile.write(content)

    def _send_curves(self, listed: Listed) -> None:
        try:
            packed = packed_curves(listed.clip)
        except (OSError, ValueError):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._send_bytes(packed, "application/octet-stream")

    def _send_file(self, file: IO[bytes], kind: str) -> None:
        size = os.fstat(file.fileno()).st_size
        is_video = kind.startswith("video/") or kind == "image/gif"
        headers = {"Content-Type": kind if is_video else "application/octet-stream"}
        headers["Accept-Ranges"] = "bytes"
        status, span = HTTPStatus.OK, _wanted(self.headers.get("Range", ""), size)
        if span is None:
            span = range(size)
        elif span:
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{size}"
        else:
            status = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            headers["Content-Range"] = f"bytes */{size}"
        if self._begin(status, len(span), headers):
            self.connection.sendfile(file, span.start, len(span))

    def _begin(self, status: HTTPStatus, length: int, headers: dict[str, str]) -> bool:
        """Send the head, and return whether a body is to follow."""
        self.send_response(status)
        always = {"Content-Length": str(length), "X-Content-Type-Options": "nosniff"}
        always["Referrer-Policy"] = "no-referrer"
        for name, value in (headers | always).items():
            self.send_header(name, value)
        self.end_headers()
        return length > 0 and self.command != "HEAD"


def _opened(listed: Listed, copies: Copies) -> IO[bytes] | None:
    """A link may have taken a video's place since it was listed."""
    file = file_of(listed.clip)
    with suppress(OSError, ValueError):
        is_video = file.suffix.lower() in VIDEO_SUFFIXES and file.is_file()
        if is_video and not leads_astray(listed.run, file):
            return copies.open(listed.clip) if listed.clip._pictures else file.open("rb")
    return None


def _wanted(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for. One that we do not follow gets the whole file."""
    match = _RANGE.fullmatch(header)
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(0, size - int(last)), size)
    return range(int(first), min(size, int(last) + 1) if last else size)

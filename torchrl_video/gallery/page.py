"""Puts the markup, style, scripts and data into one file."""

import json
import os
import shutil
import zlib
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import unquote_to_bytes

from torchrl_video import system
from torchrl_video._progress import Bar
from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.gallery.copies import encode_copy
from torchrl_video.paths import AnyPath, RemotePath, release
from torchrl_video.runs.bounds import astray, leads_astray
from torchrl_video.runs.clip import file_of
from torchrl_video.runs.drafts import draft_folder
from torchrl_video.runs.folder import make_run_folder, put_file
from torchrl_video.runs.sweep import GALLERY_FILES

PAGE_NAME = "gallery.html"

_MARK = b'<meta name="generator" content="torchrl-video">'
_END_BYTES = 8192


def render(data: dict[str, Any]) -> bytes:
    static = files(__package__) / "static"
    # An import map lets the modules import each other, though they are all in one file.
    modules = {
        f"#{file.name}": f"data:text/javascript;base64,{b64encode(file.read_bytes()).decode()}"
        for file in static.iterdir()
        if file.name.endswith(".js")
    }
    page = Template((static / "page.html").read_text(encoding="utf-8")).substitute(
        style=(static / "style.css").read_text(encoding="utf-8"),
        modules=to_json({"imports": modules}),
        data=to_json(data),
    )
    return page.encode()


def to_json(data: dict[str, Any]) -> str:
    """Without a "<", no text in it can end the element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def write_page(runs: Sequence[AnyPath], page: AnyPath) -> Catalogue:
    if page.suffix not in (".html", ".htm"):
        raise ValueError(f"The page {page} must end in .html, or browsers will not open it.")
    if isinstance(page, RemotePath) and any(isinstance(run, Path) for run in runs):
        raise ValueError(
            "A page in a store cannot show videos on this machine. "
            "Upload them first, with: torchrl-video publish RUN --folder URL"
        )
    if page.exists():
        with page.open("rb") as old:
            if _MARK not in old.read(512):
                raise FileExistsError(f"{page} exists, and is no gallery. Pass another --output.")
    catalogue = Catalogue(runs, page.parent)
    if isinstance(page, Path):
        _download_clips(catalogue, page.parent)
    _copy_episodes(catalogue, page.parent)
    if isinstance(page, Path):
        _add_fingerprints(catalogue, page.parent)
    with draft_folder(make_run_folder(page.parent)) as folder:
        (folder / PAGE_NAME).write_bytes(render(catalogue.data()))
        put_file(folder / PAGE_NAME, page)
    return catalogue


def _copy_episodes(catalogue: Catalogue, page_folder: AnyPath) -> None:
    """Add the copies that are lacking, and delete those of episodes that are gone."""
    clips = {page_folder / k: own.clip for k, own in catalogue.files.items() if own.clip._pictures}
    lacking = [target for target in clips if not target.exists()]
    for target in Bar(lacking, unit="clip", delay=0.5, leave=False, disable=None):
        try:
            if leads_astray(page_folder, target):
                raise ValueError(astray(target))
            with draft_folder(make_run_folder(target.parent)) as folder:
                put_file(encode_copy(clips[target], folder), target)
        except ValueError as error:
            catalogue.unread[str(error)] = None
    for parent in (page_folder / name for name in catalogue.copy_folders):
        for stale in set(parent.glob("*/images-*.mp4")) - clips.keys():
            if isinstance(stale, Path) and not leads_astray(page_folder, stale):
                with suppress(OSError):
                    stale.unlink()
                    stale.parent.rmdir()


def _add_fingerprints(catalogue: Catalogue, page_folder: Path) -> None:
    """By these the page tells whether a file that its reader has chosen is the right one."""
    for entry in catalogue.entries:
        place = os.fsdecode(unquote_to_bytes(entry.get("url", "").partition("?")[0]))
        with suppress(OSError), (page_folder / place).open("rb") as file:
            head, size = file.read(_END_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - _END_BYTES))
            entry["fingerprint"] = f"{size}-{zlib.crc32(head + file.read())}"


def _download_clips(catalogue: Catalogue, page_folder: Path) -> None:
    """Those in a store, to where the page looks for them."""

    def download(place: str, file: AnyPath) -> None:
        system.make_private(page_folder / GALLERY_FILES)
        (target := page_folder / place).parent.mkdir(parents=True, exist_ok=True)
        if not target.exists() or target.stat().st_size != file.stat().st_size:
            shutil.copyfile(file, target)
            release(file)

    files = {k: file_of(own.clip) for k, own in catalogue.files.items() if not own.clip._pictures}
    wanted = {
        k: file for k, file in files.items() if isinstance(file, RemotePath) and file.is_file()
    }
    list(system.Pool("download", 8).map(download, wanted, wanted.values()))

"""Puts the markup, style, scripts and data into one file."""

import json
import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.runs.folder import draft_folder, make_run_folder

PAGE_NAME = "gallery.html"

_MARK = b'<meta name="generator" content="torchrl-video">'
_SCRIPTS = ("util", "filters", "thumbnails", "list", "plot", "curve", "pane", "player", "main")


def render(data: dict[str, Any]) -> bytes:
    static = files(__package__) / "static"

    def read(name: str) -> str:
        return (static / name).read_text(encoding="utf-8")

    page = Template(read("page.html")).substitute(
        style=read("style.css"),
        script="\n".join(read(f"{name}.js") for name in _SCRIPTS),
        data=to_json(data),
    )
    return page.encode()


def to_json(data: dict[str, Any]) -> str:
    """Without a "<", no text in it can end the element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def write_page(runs: Sequence[Path], page: Path) -> Catalogue:
    if page.suffix not in (".html", ".htm"):
        raise ValueError(f"The page {page} must end in .html, or browsers will not open it.")
    if page.exists():
        with page.open("rb") as old:
            if _MARK not in old.read(512):
                raise FileExistsError(f"{page} exists, and is no gallery. Pass another --output.")
    catalogue = Catalogue(runs, lambda run: f"{os.path.relpath(run, page.parent)}/")
    with draft_folder(make_run_folder(page.parent)) as folder:
        (folder / PAGE_NAME).write_bytes(render(catalogue.data()))
        (folder / PAGE_NAME).replace(page)
    return catalogue

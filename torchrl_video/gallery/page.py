"""Puts the markup, style, scripts and data into one file."""

import json
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from torchrl_video.gallery.catalogue import Catalogue
from torchrl_video.runs.contents import file_of
from torchrl_video.runs.folder import draft_folder, make_run_folder, put_file
from torchrl_video.stores.copies import fetch_all, fetched
from torchrl_video.stores.urls import COPIES, url_of

PAGE_NAME = "gallery.html"

_MARK = b'<meta name="generator" content="torchrl-video">'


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


def write_page(runs: Sequence[Path], page: Path) -> Catalogue:
    if page.suffix not in (".html", ".htm"):
        raise ValueError(f"The page {page} must end in .html, or browsers will not open it.")
    if url_of(page, COPIES) is not None and not all(url_of(run, COPIES) for run in runs):
        raise ValueError(
            "A page in a store cannot show videos on this machine. "
            "Upload them first, with: torchrl-video publish RUN --folder URL"
        )
    if page.exists():
        with fetched(page).open("rb") as old:
            if _MARK not in old.read(512):
                raise FileExistsError(f"{page} exists, and is no gallery. Pass another --output.")
    catalogue = Catalogue(runs, page.parent)
    if url_of(page, COPIES) is None:  # It links to the local copy of any clip in a store.
        fetch_all(filter(Path.exists, (file_of(each.clip) for each in catalogue.files.values())))
    with draft_folder(make_run_folder(page.parent)) as folder:
        (folder / PAGE_NAME).write_bytes(render(catalogue.data()))
        put_file(folder / PAGE_NAME, page)
    return catalogue

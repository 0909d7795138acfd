"""Write one page on which to watch, filter and compare the clips of some runs.

The page needs no server. It links to the videos by relative paths, so copy it along with them.
"""

import argparse
from pathlib import Path

from torchrl_video.cli.terminal import complain, complain_of, counted, say
from torchrl_video.gallery.page import PAGE_NAME, write_page
from torchrl_video.gallery.server import DEFAULT_PORT, open_server
from torchrl_video.paths import absolute
from torchrl_video.runs.index_reader import existing_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", help="a run folder, or a folder of them")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-o", "--output", type=Path, help=f"the page; by default {PAGE_NAME} in the first RUN"
    )
    where.add_argument(
        "--serve", action="store_true", help="serve it on this machine, with new clips as they come"
    )
    parser.add_argument(
        "--port", type=port, help=f"for --serve; by default {DEFAULT_PORT}, or any free one"
    )


def port(text: str) -> int:
    if not 0 <= (number := int(text)) <= 65535:
        raise ValueError(text)
    return number


def run(options: argparse.Namespace) -> bool:
    runs = list(dict.fromkeys(existing_run(run).resolve() for run in options.runs))
    if options.serve or options.port is not None:
        with open_server(runs, options.port) as server:
            complain_of(server.catalogue.problems)
            say(f"Serving {server.address} until Ctrl-C.")
            server.serve_forever()
        return True
    page = absolute(options.output or runs[0]).resolve()
    page = page / PAGE_NAME if page.is_dir() or not page.suffix else page
    catalogue = write_page(runs, page)
    complain_of(catalogue.problems)
    if not catalogue.entries and not catalogue.has_episodes:
        complain("There are no clips yet. Is this the folder that the recorder was given?")
    address = page.as_uri() if isinstance(page, Path) else page
    say(f"{counted(len(catalogue.entries), 'clip')} in {address}")
    return True

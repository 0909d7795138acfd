"""Parses the command line, and turns errors into messages and exit codes."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchrl_video import __version__
from torchrl_video.cli import (
    convert,
    doctor,
    export,
    gallery,
    label,
    ls,
    prune,
    publish,
    recover,
    reel,
    render,
    strip,
    summary,
)
from torchrl_video.cli.terminal import EXPECTED_ERRORS, complain
from torchrl_video.stores import uploads
from torchrl_video.stores.reading import readable
from torchrl_video.stores.urls import is_url

_COMMANDS = (
    *(gallery, ls, summary, label, prune, render, convert, strip, reel),
    *(publish, export, recover, doctor),
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchrl-video",
        description="Watch, list, convert and mend the videos of a run.",
        epilog="The exit code is 0 on success, 1 if anything failed, and 2 for a wrong argument.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def _resolved(value: Any) -> Any:
    """Commands get paths, whether of a disk or of a store."""
    if isinstance(value, list):
        return list(map(_resolved, value))
    return readable(value) if isinstance(value, Path) and is_url(value) else value


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(message)
            vars(options).update({name: _resolved(value) for name, value in vars(options).items()})
            succeeded = options.command(options) & uploads.finish()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As in `ls | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except EXPECTED_ERRORS as error:
        complain(error)
        return 1
    return 0 if succeeded else 1

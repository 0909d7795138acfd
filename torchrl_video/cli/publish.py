"""Send a run's clips to a tracker, each only once.

The run folder notes what was sent where, so running this again sends only what is new.
"""

import argparse
from contextlib import ExitStack
from typing import TYPE_CHECKING

from torchrl_video.cli.targets import hint_of_runs
from torchrl_video.cli.terminal import complain_of, counted, progress, say
from torchrl_video.runs.contents import Contents
from torchrl_video.runs.index_reader import existing_run
from torchrl_video.stores import uploads

if TYPE_CHECKING:
    from torchrl_video.loggers.destination import Destination


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder")
    to = parser.add_mutually_exclusive_group(required=True)
    to.add_argument("--tensorboard", metavar="LOG_DIR")
    to.add_argument("--wandb", metavar="[ENTITY/]PROJECT/RUN_ID", type=run_path)
    to.add_argument("--mlflow", metavar="RUN_ID", help="a run at MLFLOW_TRACKING_URI")
    to.add_argument("--trackio", metavar="PROJECT/RUN", type=run_path)
    to.add_argument("--folder", metavar="RUN", help="another run folder")


def run_path(text: str) -> list[str]:
    parts = text.split("/")
    if len(parts) not in (2, 3) or not all(parts):
        raise argparse.ArgumentTypeError(f"must name a project and a run, as in my-project/{text}")
    return parts


def run(options: argparse.Namespace) -> bool:
    from torchrl_video.loggers.publishing import send_new

    contents = Contents(existing_run(options.run))
    if hint := hint_of_runs(contents.run):
        raise ValueError(f"{contents.run} is no run.{hint}")
    contents.check_is_known()
    complain_of(contents.problems + contents.labels.problems)
    clips = list(map(contents.labels.applied, contents.present()))
    with ExitStack() as stack:
        destination = _connect(options, stack)
        sent, failures = send_new(contents.run, progress(clips, "clip"), destination)
    complain_of(failures)
    left = f" {len(failures)} failed; run this again to retry." if failures else ""
    verb = "Sent" if uploads.finish() else "Could not yet upload"
    say(f"{verb} {counted(len(sent), 'new clip')}.{left}")
    return not failures


def _connect(options: argparse.Namespace, stack: ExitStack) -> "Destination":
    from torchrl_video._extras import require
    from torchrl_video.loggers import mlflow, tensorboard
    from torchrl_video.loggers.routing import find_destination

    logger = options.folder
    if options.mlflow is not None:
        uri = require("mlflow").get_tracking_uri()
        try:
            require("mlflow").MlflowClient(uri).get_run(options.mlflow)
        except require("mlflow").MlflowException as error:
            raise ValueError(f"{error} Is MLFLOW_TRACKING_URI right? It is {uri}") from error
        return mlflow.to_run(uri, options.mlflow)
    if options.tensorboard is not None:
        logger = stack.enter_context(tensorboard.open_writer(options.tensorboard))
    elif options.wandb is not None:
        entity, project, name = [None, *options.wandb][-3:]
        try:
            logger = require("wandb").init(entity, project, id=name, resume="allow")
        except require("wandb").Error as error:
            raise RuntimeError(f"W&B could not open the run: {error}") from error
        stack.callback(logger.finish)
    elif options.trackio is not None:
        project, *name = options.trackio
        logger = require("trackio").init(project, "/".join(name), resume="allow", embed=False)
        stack.callback(logger.finish)
    return find_destination(logger, {}, describe=True)

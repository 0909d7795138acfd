"""Runs the benchmarks and prints their results as Markdown."""

import argparse
from functools import partial

from benchmarks import (
    batches,
    datasets,
    dumps,
    episodes,
    gallery,
    gifs,
    growth,
    later,
    ledgers,
    recorders,
    rollouts,
    steps,
    summaries,
    throughput,
    wrappers,
)
from benchmarks.workloads import WORKLOADS

PARTS = {
    **{name: partial(recorders.compare, name) for name in WORKLOADS},
    "batches": batches.compare,
    "calls": lambda _: batches.calls(),
    "summaries": summaries.compare,
    "later": later.loop_cost,
    "later-whole": later.whole_cost,
    "later-batch": later.large_batch,
    "extend": rollouts.compare,
    "ledgers": lambda _: ledgers.many_episodes(),
    "wrappers": wrappers.compare,
    "wrappers-idle": wrappers.idle,
    "throughput": throughput.compare,
    "size": lambda _: throughput.size_against_speed(),
    "step": steps.own_cost,
    "overlay": steps.overlay,
    "cold-start": recorders.cold_start,
    "idle": episodes.idle_trigger,
    "unwatched": episodes.unwatched_envs,
    "scaling": lambda _: growth.scaling(),
    "soak": lambda _: growth.soak(),
    "dataset": datasets.compare,
    "dataset-states": datasets.states,
    "dumps": dumps.long_episode,
    "dataset-memory": lambda _: datasets.long_episode(),
    "gif": gifs.compare,
    "gif-memory": lambda _: gifs.long_clip(),
    "gallery": gallery.long_runs,
    "gallery-sweep": gallery.large_sweep,
    "gallery-live": gallery.growing_run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.repeats)

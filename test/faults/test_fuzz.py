"""Damaged metadata gives a clear error or a warning: no other exception, hang or allocation."""

import copy
import gc
import json
import random
import shutil
import sys

import psutil
import pytest
import torch

from test.envs import PaintedEnv, paint
from test.helpers import ROOT, record_run, wait_until
from torchrl_video import CSVLogger, EpisodeDataset, VideoRecorder, list_clips
from torchrl_video.cli.main import make_parser
from torchrl_video.encoder import recovery
from torchrl_video.gallery.catalogue import Catalogue

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(damaged|left out)")]

ODDITIES = [
    *(None, True, -1, 0, 1, 3, 7, 2**31, 10**12, 2**63, 10**400, 0.5, -1e308, float("nan")),
    *(float("inf"), "", "x", "nan", "\x00", "\ud800", "../x", "/x", ".", "x" * 5000, "float64"),
    *("complex128", "qint8", "Tensor", [], [[]], [0], [-1], [2**40] * 3, [1] * 99, ["next"], {}),
]


def mutated(content, rng):
    """Some JSON with a value replaced, dropped or doubled, or with its bytes damaged."""
    if rng.random() < 0.15:
        data, place = bytearray(content), rng.randrange(len(content))
        data[place : place + rng.choice([0, 1, 9, 9999])] = rng.choice(
            [rng.randbytes(3), b"[" * 9999]
        )
        return bytes(data)
    value = json.loads(content)
    parent, key = rng.choice(list(slots(value)))
    if (choice := rng.random()) < 0.1:
        del parent[key]
    elif choice < 0.2 and isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    else:
        parent[key] = rng.choice(ODDITIES)
    return json.dumps(value).encode()


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.fixture(autouse=True)
def _capped_memory():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux":
        cap = psutil.Process().memory_info().data + (1 << 30)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.fixture(autouse=True)
def _no_collections():
    """Deep JSON reaches the recursion limit, where the finalizers of any garbage would fail."""
    gc.disable()
    yield
    gc.enable()


def fuzz(file, content, rounds, *readers):
    """An error is clear if it names the folder, or a file in it."""
    rng, refusals = random.Random(0), 0
    for _ in range(rounds):
        file.write_bytes(damaged := mutated(content, rng))
        for reader in readers:
            try:
                reader()
            except Exception as error:
                is_clear = isinstance(error, ValueError | OSError) and "/run" in str(error)
                if not is_clear and "Upgrade torchrl_video" not in str(error):
                    error.add_note(repr(damaged[:2000]))
                    raise
                refusals += 1
    return refusals


@pytest.mark.parametrize("kind", ["mp4", "memmap"])
def test_index_entries(run, kind):
    if kind == "mp4":
        record_run(run, steps=[0])
    else:
        video = paint(0, 0, torch.arange(3)).movedim(-1, 1)[None]
        CSVLogger("run", run.parent, video_format="memmap").log_video("t", video)
    (index,) = run.glob("index/*.jsonl")
    listing = make_parser().parse_args(["ls", str(run)])

    def read():
        for clip in list_clips(run):
            clip.rewards()
            assert clip._title
            assert clip.read().ndim == 4

    def look():
        listing.command(listing)
        json.dumps(Catalogue([run], run).data(), allow_nan=False)

    assert fuzz(index, index.read_bytes().splitlines()[0], 800, read, look) > 0


def test_episode_metadata(run):
    shutil.copytree(ROOT / "test/fixtures/v1/dataset", run)
    manifest = min(run.glob("episodes/*/episode.json"))

    def sample():
        storage = EpisodeDataset(run).storage()
        storage[torch.tensor([0, len(storage) - 1])], storage[:]

    assert fuzz(manifest, manifest.read_bytes(), 800, lambda: EpisodeDataset(run)[0], sample) > 0


@pytest.mark.parametrize("format", ["mp4", "pt"])
def test_the_description_of_a_draft(run, tmp_path, format):
    logger = CSVLogger("live", tmp_path, video_format=format)
    env = PaintedEnv().append_transform(recorder := VideoRecorder(logger, "t", overlay=True))
    env.rollout(4)
    recorder.obs[0]
    wait_until(lambda: list(tmp_path.glob("live/.partial-*/job.json")))
    (draft,) = tmp_path.glob("live/.partial-*")
    job = shutil.copy(draft / "job.json", tmp_path / "job.json")

    def recover():
        shutil.rmtree(run, ignore_errors=True)
        shutil.copy(job, shutil.copytree(draft, run / draft.name))

        with recovery.taken_over(run / draft.name, force=False) as fields:
            recovery.finish_clip(run / draft.name, fields, force=False)

    assert 0 < fuzz(job, job.read_bytes(), 200, recover) < 200
    env.close()

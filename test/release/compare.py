"""The released package and today's, driven through the same lives, leave the same files.

`make test-release` runs this. It is scaffolding for rebuilding the core, and goes with that work.
"""

import io
import json
import os
import subprocess
import tarfile
from contextlib import ExitStack

import pytest

from test.helpers import ROOT, start_script
from test.results import results

RELEASE = "354a657"


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A process for each, by its name."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE, "torchrl_video"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        found = {}
        for name, place in (("released", folder), ("today", ROOT)):
            options = {"env": {"PYTHONPATH": f"{place}{os.pathsep}{ROOT}"}, "stdin": -1}
            source = "from test.release.lives import serve; serve()"
            found[name] = stack.enter_context(start_script(source, fresh=True, **options))
            assert found[name].stdout.readline().strip() == str(place)
        yield found


def index_lines(run):
    """Without the values that depend on which of two clips is finished first."""
    vary = {"time_us", "original", "file", "replaces", "rewards", "curves"}
    lines = (line for file in run.glob("index/*.jsonl") for line in file.read_text().splitlines())
    entries = (json.loads(line).items() for line in lines)
    return sorted(repr({key: key in vary or value for key, value in entry}) for entry in entries)


@pytest.mark.parametrize("seed", range(int(os.environ.get("LIVES", "400"))))
def test_the_same_life_leaves_the_same_files(packages, tmp_path, seed):
    for name, process in packages.items():
        print(seed, tmp_path / name, file=process.stdin, flush=True)
    assert [process.stdout.readline().strip() for process in packages.values()] == ["", ""]
    today, released = tmp_path / "today", tmp_path / "released"
    assert results(today) == results(released)
    assert index_lines(today) == index_lines(released)
    if not results(today):
        pytest.skip("this life has recorded nothing")

"""The released package and today's, driven through the same lives, leave the same files.

`make test-release` runs this. It is scaffolding for rebuilding the core, and goes with that work.
"""

import io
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


@pytest.mark.parametrize("seed", range(int(os.environ.get("LIVES", "400"))))
def test_the_same_life_leaves_the_same_files(packages, tmp_path, seed):
    for name, process in packages.items():
        print(seed, tmp_path / name, file=process.stdin, flush=True)
    assert [process.stdout.readline().strip() for process in packages.values()] == ["", ""]
    assert results(tmp_path / "today") == results(tmp_path / "released")

"""An export replaces only an export, and only when it is whole."""

import os
from pathlib import Path

import pytest

from test.exports.demonstrations import record

pytest.importorskip("pyarrow")
pytest.importorskip("h5py")

TARGET = Path("a-v0")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return record(tmp_path_factory.mktemp("stored"), lambda seen, n: seen["joints"])


@pytest.fixture(params=["lerobot", "minari"])
def export(request):
    if request.param == "lerobot":
        return lambda dataset, **options: dataset.to_lerobot(TARGET, **options)
    return lambda dataset, **options: dataset.to_minari(TARGET.name, root=".", **options)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_it_is_replaced_only_when_asked(dataset, export):
    export(dataset[:1], overwrite=True)
    first = contents()
    with pytest.raises(FileExistsError, match="overwrite"):
        export(dataset)
    export(dataset, overwrite=True)
    assert contents() != first
    export(dataset[:1], overwrite=True)
    assert (contents(), os.listdir()) == (first, [TARGET.name])


@pytest.mark.parametrize("moment", ["writing", "naming"])
def test_a_failure_leaves_the_earlier_one(dataset, export, monkeypatch, moment):
    export(dataset[:1])
    earlier, rename = contents(), Path.rename

    def fail(*_):
        raise KeyboardInterrupt

    if moment == "writing":
        monkeypatch.setattr("torchrl_video.episodes.export.source.Source.pieces", fail)
    else:
        monkeypatch.setattr(
            Path, "rename", lambda a, b: (fail if a.name == "dataset" else rename)(a, b)
        )
    with pytest.raises(KeyboardInterrupt):
        export(dataset, overwrite=True)
    assert (contents(), os.listdir()) == (earlier, [TARGET.name])


@pytest.mark.parametrize("kind", ["folder", "file", "added", "grown", "another writer's"])
def test_what_no_export_wrote_is_never_deleted(dataset, export, kind):
    if kind == "folder":
        record(TARGET)
    elif kind == "file":
        TARGET.write_text("notes")
    else:
        export(dataset)
        table = next(path for path in TARGET.glob("data/**/*.*") if path.suffix != ".json")
        if kind == "added":
            table.with_name("notes.json").write_text("{}")
        elif kind == "grown":
            table.write_bytes(table.read_bytes() * 2)
        else:
            (TARGET / "torchrl_video_export.json").unlink()
    before = contents()
    with pytest.raises(FileExistsError, match=r"never replaced|added or changed"):
        export(dataset, overwrite=True)
    assert contents() == before

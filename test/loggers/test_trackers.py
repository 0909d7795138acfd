"""Each real tracker, offline: what goes in is read back from its own store."""

import io
import multiprocessing
import pickle
import sys
import threading
import uuid
from functools import partial

import av
import pytest
import torch
from PIL import Image, ImageSequence
from torch.utils.tensorboard import SummaryWriter
from torchrl.envs import ParallelEnv

from test.envs import PaintedEnv, paint, read, steps
from test.helpers import (
    all_warnings,
    needs_torchrl,
    noise,
    posix_only,
    record_run,
    run_script,
    wait_until,
)
from test.loggers import stores
from torchrl_video import (
    TensorBoardOutput,
    VideoRecorder,
    list_clips,
    log_video,
    publish_clips,
    write_video,
)
from torchrl_video.encoder.client import stop_encoder
from torchrl_video.loggers import tensorboard

pytestmark = pytest.mark.slow


OWN_SERVICE = {"WANDB_SERVICE": ""}  # Or a script would share that of the tests.


@pytest.fixture(autouse=True)
def _no_ffmpeg(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))


def record(logger, length=4, step=None, tag="eval", **options):
    recorder = VideoRecorder(logger, tag, skip=1, **options)
    env = PaintedEnv().append_transform(recorder)
    env.rollout(length)
    return recorder.dump(step=step)


def painted(*numbers):
    return paint(0, 0, torch.tensor(numbers)).movedim(-1, 1)


@pytest.mark.parametrize("store", stores.STORES)
def test_every_way_in(tmp_path, run, store):
    """A recorder, late steps, a repeated step, a prefix, a tensor, a file and a run folder."""
    store = store(tmp_path)
    logger = store.logger
    logger.log_scalar("loss", 1.0, step=50)
    (clip,) = record(logger, 4, step=30, caption="first try")
    assert (clip.path, clip.num_frames) == (None, 5)
    record(logger, 3, step=20)
    record(logger, 2, step=20)
    record(logger.with_prefix("agent"), 5, step=7)
    log_video(
        logger, "tensor", painted(1, 2, 3, 4).view(2, 2, 3, 12, 32) / 255, step=8, caption="two"
    )
    file = write_video(tmp_path / "a.mp4", painted(9, 8))
    log_video(logger, "file", file, step=9)
    record(run, 6, step=11, tag="worker", caption="from afar")
    assert [len(publish_clips(run, logger)) for _ in range(2)] == [1, 0]

    videos = store.videos()
    found = {
        (v.name.removesuffix("/2").removesuffix("/3"), v.step, v.caption, *steps(v.frames))
        for v in videos
    }
    assert len(videos) == 7
    assert found == {
        ("eval", 30, "first try", *range(5)),
        ("eval", 20, None, *range(4)),
        ("eval", 20, None, *range(3)),
        ("agent/eval", 7, None, *range(6)),
        ("tensor", 8, "two", 1, 2, 3, 4),
        ("file", 9, None, 9, 8),
        ("worker", 11, "from afar", *range(7)),
    }
    if not isinstance(store, stores.TensorBoard):  # A file is not encoded again.
        assert {file.read_bytes(), list_clips(run)[0].path.read_bytes()} <= {
            v.content for v in videos
        }


@pytest.mark.parametrize(
    "store",
    [
        stores.TensorBoard,
        stores.WandB,
        *(pytest.param(store, marks=pytest.mark.long) for store in (stores.MLflow, stores.Trackio)),
    ],
)
def test_behind_the_process_back_end(tmp_path, store):
    store = store(tmp_path, **in_a_process())
    try:
        record(store.logger.with_prefix("a"), 4, step=30, caption="owner")
        record(store.logger.client(), 3, step=20, tag="client")
    finally:
        videos = store.videos()
    found = sorted((v.name, v.step, v.caption, steps(v.frames)) for v in videos)
    assert found == [("a/eval", 30, "owner", [0, 1, 2, 3, 4]), ("client", 20, None, [0, 1, 2, 3])]


def in_a_process():
    options = {"mp_context": multiprocessing.get_context()}  # CSVLogger's own test spawns.
    return {"service_backend": "process", "service_backend_options": options}


@pytest.mark.parametrize(
    "kind", ["bare", "logger", pytest.param("process", marks=needs_torchrl("0.14"))]
)
def test_wandb_videos_cost_a_trainer_with_global_steps_no_log(tmp_path, run, kind):
    """The trainer also logs TorchRL's way, and leaves every other row open."""
    store = stores.WandB(tmp_path, **(in_a_process() if kind == "process" else {}))
    logger = store.logger
    target = logger.experiment if kind == "bare" else logger
    log = partial(logger.log_scalar, override_global_step=True)
    try:
        logger.log_scalar("loss", 1.0, step=7)
        for step in range(1, 5):
            record(target, 3, step=100 - step)
            log("before", step, step=step, commit=False)
            log_video(target, "eval", painted(1), step=step)
            record(run, 2, step=step)
            publish_clips(run, target)
            log("after", step, step=step, commit=step % 2 == 0)
        logger.log_scalar("loss", 2.0)
    finally:
        videos = store.videos()
    rows = stores.wandb_rows(tmp_path)
    found = [(row["_step"], row.get("before"), row.get("after")) for row in rows[1:-1]]
    assert found == [(step,) * 3 for step in range(1, 5)]
    assert [(row["step"], row["loss"]) for row in (rows[0], rows[-1])] == [(7, 1), (8, 2)]
    expected = [video for step in range(1, 5) for video in ((100 - step, 4), (step, 1), (step, 3))]
    assert sorted((video.step, len(video.frames)) for video in videos) == sorted(expected)
    assert {video.name for video in videos} == {"eval", "eval/2", "eval/3", "eval/4"}


def test_wandb_videos_cost_a_trainer_that_syncs_tensorboard_no_log(tmp_path):
    source = """
        import sys
        import torch
        import wandb
        from stable_baselines3.common.logger import configure
        from torchrl_video import log_video

        with wandb.init(dir=sys.argv[1], sync_tensorboard=True) as run:
            trainer = configure(f"{sys.argv[1]}/board", ["tensorboard"])
            for step in (100, 200, 300):
                trainer.record("loss", -step)
                trainer.dump(step)
                for target in (run, run, trainer.output_formats[0].writer):
                    name = "direct" if target is run else "synced"
                    log_video(target, name, torch.zeros(2, 3, 16, 16), step=step - 50)
            trainer.close()
    """
    pytest.importorskip("stable_baselines3")
    run_script(source, tmp_path, env=OWN_SERVICE)
    rows = [row for row in stores.wandb_rows(tmp_path) if "loss" in row]
    assert [(row["global_step"], row["loss"]) for row in rows] == [(n, -n) for n in (100, 200, 300)]
    assert sorted(v.step for v in stores.wandb_videos(tmp_path)) == [50, 50, 150, 150, 250, 250]


@pytest.mark.parametrize(
    "remote", [False, pytest.param(True, marks=[pytest.mark.long, needs_torchrl("0.14")])]
)
def test_a_video_leaves_trackios_automatic_steps_alone(tmp_path, remote):
    from trackio.sqlite_storage import SQLiteStorage

    store = stores.Trackio(tmp_path, **(in_a_process() if remote else {}))
    try:
        for value in range(2):
            store.logger.log_scalar("loss", value)
            log_video(store.logger, "eval", painted(1), step=1000 + value)
    finally:
        videos = store.videos()
    rows = SQLiteStorage.get_logs(store.project, "exp")
    assert [row["step"] for row in rows if "loss" in row] == [0, 1]
    assert [video.step for video in videos] == [1000, 1001]


def test_wandb_is_called_on_the_users_thread_and_a_finished_run_loses_nothing(
    tmp_path, monkeypatch
):
    store, threads = stores.WandB(tmp_path), []
    run = store.logger.experiment
    log = run.log
    monkeypatch.setattr(
        run, "log", lambda *a, **k: (threads.append(threading.current_thread()), log(*a, **k))
    )
    recorder = VideoRecorder(store.logger, "eval", dump_on_done=True)
    env = PaintedEnv([2]).append_transform(recorder)
    env.rollout(2)
    wait_until(lambda: env.reset() is not None and threads)
    assert threads == [threading.current_thread()]
    assert len(store.videos()) == 1
    env.rollout(2)
    with pytest.raises(RuntimeError, match="1 undelivered"):
        recorder.dump()
    stop_encoder()  # As at exit.
    with pytest.raises(RuntimeError, match=r"leaves such clips in .*undelivered_videos"):
        recorder.flush()
    recorder.flush()  # It is said once.
    (clip,) = list_clips(tmp_path / "undelivered_videos")
    assert read(clip.read()) == [(0, 1, 0), (0, 1, 2)]


@pytest.mark.parametrize(
    ("store", "method"), [(stores.TensorBoard, "flush"), (stores.MLflow, "log_artifacts")]
)
def test_uploads_stay_off_the_step(tmp_path, monkeypatch, store, method):
    import mlflow

    owner, threads = SummaryWriter if method == "flush" else mlflow.MlflowClient, []
    real = getattr(owner, method)
    monkeypatch.setattr(
        owner, method, lambda *a: (real(*a), threads.append(threading.current_thread()))
    )
    store = store(tmp_path)
    env = PaintedEnv([2]).append_transform(VideoRecorder(store.logger, "eval", dump_on_done=True))
    env.rollout(2)
    wait_until(lambda: threads)
    assert threads[0] is not threading.current_thread()
    assert len(store.videos()) == 1


def test_trackios_swallowed_errors_are_raised(tmp_path, monkeypatch):
    import trackio

    store = stores.Trackio(tmp_path)
    recorder = VideoRecorder(store.logger.experiment, "eval")
    env = PaintedEnv().append_transform(recorder)
    env.rollout(3)
    with monkeypatch.context() as patch, all_warnings("ignore"):
        patch.setattr(trackio.Video, "_save_media", lambda *_: 1 / 0)
        with pytest.raises(RuntimeError, match="did not store"):
            recorder.dump()
    recorder.flush()
    assert [steps(video.frames) for video in store.videos()] == [[1, 3]]


def test_a_bare_summary_writer_gets_an_animation_with_a_plain_caption(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        record(writer, 9, fps=10, caption="<b>*bold*</b>")
    (video,) = stores.tensorboard_videos(tmp_path)
    gif = Image.open(io.BytesIO(video.content))
    assert [frame.info["duration"] for frame in ImageSequence.Iterator(gif)] == [100] * 10
    assert video.caption == r"&lt;b&gt;\*bold\*&lt;/b&gt;"
    with pytest.raises(ValueError, match="only GIFs"):
        VideoRecorder(writer, "t", format="mp4")


def test_tensorboard_never_gets_a_step_that_would_hide_another(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for number, step in enumerate((5, 5, 3, 6, 6)):
            log_video(writer, "v", painted(number), step=step)
    shown = stores.tensorboard_shows(tmp_path)
    assert shown == {"v": {5: [0], 6: [3]}, "v/2": {5: [1], 6: [4]}, "v/3": {3: [2]}}


@pytest.mark.parametrize("way", ["log_video", "publish_clips", "MetricsLogger"])
def test_a_resumed_job_hides_no_video_in_tensorboard(tmp_path, way):
    source = """
        import sys
        import torch
        from torchrl.record.loggers import TensorboardLogger
        from test.envs import paint
        from torchrl_video import *

        way, folder, job, *steps = sys.argv[1:]
        if way == "MetricsLogger":
            logger = MetricsLogger(Counter(), [TensorBoardOutput(f"{folder}/board")])
        else:
            logger = TensorboardLogger("board", folder)
        video = paint(0, 0, torch.tensor([int(job)] * 2)).movedim(-1, 1)
        for step in map(int, steps):
            log_video(f"{folder}/run" if way == "publish_clips" else logger, "v", video, step=step)
        if way == "publish_clips":
            publish_clips(f"{folder}/run", logger)
    """
    for job, logged in enumerate([(10, 20, 30), (20, 30, 40)]):
        run_script(source, way, tmp_path, *map(str, (job, *logged)))
        for file in tmp_path.glob("board/*tfevents*"):  # As if the job had taken a while.
            if not file.name.endswith(".job"):
                file.rename(file.with_name(f"events.out.tfevents.0{job}.job"))
    assert stores.tensorboard_shows(tmp_path / "board") == {
        "v": {10: [0, 0], 20: [0, 0], 30: [0, 0], 40: [1, 1]},
        "v/2": {20: [1, 1], 30: [1, 1]},
    }


def test_tensorboard_reads_event_files_by_name_and_still_hides_nothing(tmp_path):
    """So it is with a clock that is behind, or with a publisher beside a running trainer."""
    with SummaryWriter(tmp_path) as one, SummaryWriter(tmp_path) as other:
        for step, writer in enumerate((one, other, one, other)):
            log_video(writer, "v", painted(step), step=step)
    shown = stores.tensorboard_shows(tmp_path)
    assert {step: v for tag in shown.values() for step, v in tag.items()} == {
        step: [step] for step in range(4)
    }
    assert len(shown) == 2


@posix_only
def test_ranks_that_share_a_tensorboard_folder_hide_nothing(tmp_path):
    source = """
        import multiprocessing
        import sys
        import torch
        from torch.utils.tensorboard import SummaryWriter
        from test.envs import paint
        from torchrl_video import log_video

        def train(rank):
            with SummaryWriter(sys.argv[1]) as writer:
                for step in range(8):
                    together.wait(30)
                    video = paint(0, 0, torch.tensor([rank])).movedim(-1, 1)
                    log_video(writer, "v", video, step=step)

        context = multiprocessing.get_context("fork")
        together = context.Barrier(2)
        for rank in range(2):
            context.Process(target=train, args=[rank]).start()
    """
    run_script(source, tmp_path, fresh=True)
    shown = stores.tensorboard_shows(tmp_path).values()
    found = sorted((step, *video) for tag in shown for step, video in tag.items())
    assert found == [(step, rank) for step in range(8) for rank in range(2)]


def test_a_killed_jobs_event_file_counts_up_to_its_last_whole_event(tmp_path):
    with SummaryWriter(tmp_path / "killed") as writer:
        for step in (1, 2):
            log_video(writer, "v", painted(step), step=step)
    (file,) = tmp_path.glob("killed/*tfevents*")
    (board := tmp_path / "board").mkdir()
    (board / "events.out.tfevents.0.host").write_bytes(file.read_bytes()[:-20])
    with SummaryWriter(board) as writer:
        for step in (1, 2):
            log_video(writer, "v", painted(9), step=step)
    assert stores.tensorboard_shows(board) == {"v": {1: [1], 2: [9]}, "v/2": {1: [9]}}


def test_a_video_keeps_off_a_scalars_tag_in_tensorboard(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("eval", 1.0, 1)
        log_video(writer, "eval", painted(1), step=2)
    assert stores.tensorboard_shows(tmp_path) == {"eval/2": {2: [1]}}


def test_a_tensorboard_folder_may_be_a_url():
    import fsspec

    folder = f"memory://{uuid.uuid4().hex}"
    for _ in range(2):
        with SummaryWriter(folder) as writer:
            log_video(writer, "v", painted(1), step=1)
    fsspec.filesystem("memory").get(folder, "board", recursive=True)
    assert stores.tensorboard_shows("board") == {"v": {1: [1]}, "v/2": {1: [1]}}


@pytest.mark.parametrize(("count", "side"), [(300, 32), (10, 256), (2500, 4)])
def test_a_large_gif_is_thinned_and_keeps_its_duration(tmp_path, monkeypatch, count, side):
    monkeypatch.setattr(tensorboard, "MAX_GIF_BYTES", 100_000)
    with SummaryWriter(tmp_path) as writer:
        log_video(writer, "v", noise(count, 3, side, side), fps=10)
    (video,) = stores.tensorboard_videos(tmp_path)
    delays = [
        f.info["duration"] for f in ImageSequence.Iterator(Image.open(io.BytesIO(video.content)))
    ]
    assert 20_000 < len(video.content) <= 100_000
    assert min(count, 50) <= len(delays) <= 1000
    assert sum(delays) == pytest.approx(count * 100, abs=10)


def test_workers_write_beside_a_tensorboard_logger(tmp_path):
    store = stores.TensorBoard(tmp_path)

    def make():
        return PaintedEnv([3]).append_transform(VideoRecorder(store.logger, "t", per_env=True))

    env = ParallelEnv(2, make, mp_start_method="fork")
    env.rollout(3)
    env.close()
    env = pickle.loads(pickle.dumps(make()))
    env.rollout(3)
    env.close()
    assert [steps(video.frames) for video in store.videos()] == [[0, 2, 3]] * 3
    folders = [file.parent for file in tmp_path.rglob("events.*")]
    assert len(set(folders)) == len(folders) == 4  # In one folder they would hide each other.


def test_a_missing_tracker_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ImportError, match="pip install tensorboard"):
        TensorBoardOutput("logs")


def test_no_tracker_is_imported_until_it_is_used():
    source = """
        import sys
        from torchrl_video import *

        VideoRecorder(CSVLogger("exp"), "t")
        print(sys.modules.keys() & {"mlflow", "tensorboard", "trackio", "wandb"})
    """
    assert run_script(source) == "set()\n"


def test_wandb_videos_and_scalars_keep_their_own_steps(tmp_path):
    store = stores.WandB(tmp_path)
    logger = store.logger
    log_video(logger, "eval", painted(1), step=7)
    logger.log_scalar("eval/reward", 1.0, step=1000)
    logger.log_scalar("eval/length", 2.0, step=2000, commit=False)
    for step in (5000, 1):
        log_video(logger, "eval/video", painted(1), step=step)
    logger.log_scalar("eval/reward", 3.0)
    videos = [(video.name, video.step) for video in store.videos()]
    assert sorted(videos) == [("eval", 7), ("eval/video", 5000), ("eval/video/2", 1)]
    rows = [(row["eval/step"], row.get("eval/length")) for row in stores.wandb_rows(tmp_path)]
    assert rows == [(1000, None), (2001, 2)]


@pytest.mark.parametrize("store", stores.STORES)
def test_any_tag_arrives_and_can_be_downloaded(tmp_path, store):
    store, tags = (
        store(tmp_path),
        ["../a:c", "task #1", "a*b?", "_step", "step", "é/%41 ", "x" * 300],
    )
    for number, tag in enumerate(tags):
        log_video(store.logger, tag, painted(number), step=number)
    videos = sorted(store.videos(), key=lambda video: video.step)
    assert [steps(video.frames) for video in videos] == [[number] for number in range(len(tags))]


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.long)])
def test_workers_share_a_wandb_run_and_leave_its_step_alone(tmp_path, start):
    source = """
        import sys
        from contextlib import closing
        from functools import partial
        from pathlib import Path
        from torchrl.envs import ParallelEnv
        from test.envs import PaintedEnv
        from test.loggers.stores import WandB
        from torchrl_video import VideoRecorder, dump_recorders

        def make(logger):
            return PaintedEnv().append_transform(VideoRecorder(logger, "eval", skip=1))

        if __name__ == "__main__":
            logger = WandB(Path(sys.argv[1])).logger
            logger.log_scalar("loss", 1.0, step=0)
            env = ParallelEnv(2, partial(make, logger), mp_start_method=sys.argv[2])
            before = logger.experiment.step
            with closing(env):
                for step in (10, 20):
                    env.rollout(step)
                    assert len(dump_recorders(env, step=step)) == 2
            assert logger.experiment.step == before
            logger.shutdown()
    """
    run_script(source, tmp_path, start, env=OWN_SERVICE)
    videos = sorted((video.step, len(video.frames)) for video in stores.wandb_videos(tmp_path))
    assert videos == [(10, 11), (10, 11), (20, 21), (20, 21)]


def test_wandb_that_starts_after_a_recorder_has_run_gets_its_clips_at_exit(tmp_path):
    source = """
        import sys
        from pathlib import Path
        from test.envs import PaintedEnv
        from test.loggers.stores import WandB
        from torchrl_video import VideoRecorder

        PaintedEnv().append_transform(first := VideoRecorder("run", "first")).rollout(3)
        recorder = VideoRecorder(WandB(Path(sys.argv[1])).logger, "eval", skip=1)
        (env := PaintedEnv().append_transform(recorder)).rollout(3)
    """
    run_script(source, tmp_path, env=OWN_SERVICE, fresh=True)
    assert [steps(video.frames) for video in stores.wandb_videos(tmp_path)] == [[0, 1, 2, 3]]


def test_a_second_trackio_run_of_the_same_name_gets_the_clips_too(tmp_path, run):
    record_run(run, steps=[0])
    for _ in range(2):
        logger = stores.Trackio(tmp_path, resume="never").logger
        assert [len(publish_clips(run, logger)) for _ in range(2)] == [2, 0]
        logger.shutdown()


def test_a_fast_clip_plays_in_real_time_in_tensorboard(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        log_video(writer, "v", painted(*range(125)), fps=125)
    gif = Image.open(io.BytesIO(stores.tensorboard_videos(tmp_path)[0].content))
    assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 1000


@pytest.mark.parametrize("options", [{"video_codec": "mpeg4"}, {"options": {"qp": 0}}])
def test_wandb_gets_only_what_browsers_play(tmp_path, options):
    store = stores.WandB(tmp_path)
    log_video(store.logger, "file", write_video("a.mp4", painted(0, 1, 2), **options), step=1)
    recorder = VideoRecorder(store.logger, "recorded", skip=1, **options)
    PaintedEnv().append_transform(recorder).rollout(2)
    recorder.dump(step=1)
    videos = store.videos()
    assert [steps(video.frames) for video in videos] == [[0, 1, 2]] * 2
    for video in videos:
        with av.open(io.BytesIO(video.content)) as container:
            assert container.streams.video[0].codec_context.profile == "High"


@pytest.mark.parametrize("kind", ["bare", "logger", "prefixed"])
def test_a_disabled_wandb_run_gets_nothing_and_nothing_raises(run, tmp_path, kind):
    import wandb
    from torchrl.record.loggers import WandbLogger

    if kind == "bare":
        logger = wandb.init(mode="disabled", id="same", dir=tmp_path)
    else:
        logger = WandbLogger("exp", mode="disabled", id="same", save_dir=str(tmp_path))
    logger = logger.with_prefix("eval") if kind == "prefixed" else logger
    try:
        with all_warnings("error"):
            record(logger, step=1)
            record([run, logger], step=2, per_env=True)
            log_video(logger, "t", painted(1, 2))
            assert len(publish_clips(run, logger)) == 1
        assert not dict(wandb.run.summary)
    finally:
        wandb.finish()
    real = wandb.init(id="same", dir=tmp_path)  # As on rank 0.
    try:
        assert len(publish_clips(run, real)) == 1
    finally:
        real.finish()

"""Real disks that are full or read-only, and real limits on files and memory."""

import textwrap

import pytest

from test.envs import read
from test.helpers import PRELUDE, leftovers, run_script, with_own_mounts
from torchrl_video import list_clips

pytestmark = pytest.mark.slow


def test_a_full_disk_a_read_only_folder_and_a_small_dev_shm():
    with_own_mounts("""
        sh("mount -t tmpfs -o size=64m none /dev/shm && head -c 63m /dev/zero > /dev/shm/others")
        sh("mkdir disk && mount -t tmpfs -o size=2m none disk && head -c 1m /dev/zero > disk/old")

        def feed(recorder, video):
            recorder(TensorDict(pixels=video, batch_size=[len(video)]))

        # More frames than /dev/shm has room for.
        recorder = VideoRecorder(logger := TensorLogger(), "t")
        feed(recorder, video := noise(120, 3, 512, 512))
        recorder.dump()
        assert torch.equal(logger.videos[0], video)

        # The disk fills up in mid-clip. What fitted is delivered once there is room.
        recorder, video = VideoRecorder("disk/run", "t", lossless=True), noise(400, 3, 32, 32)
        feed(recorder, video)
        with pytest.raises(RuntimeError, match="No space left.*1 undelivered"):
            recorder.dump()
        sh("rm disk/old && mount -o remount,size=8m disk")
        feed(recorder, video[:5])
        kept, new = recorder.dump()
        assert (kept.complete, new.complete) == (False, True)
        assert kept.num_frames > 200 and torch.equal(kept.read(), video[: kept.num_frames])

        # The folder turns read-only in mid-clip.
        feed(recorder, video[:7])
        recorder.obs[0]
        sh("mount --bind -o ro disk/run disk/run")
        with pytest.raises(PermissionError, match="Choose another folder"):
            VideoRecorder("disk/run", "t")
        with pytest.raises(RuntimeError, match="Read-only.*1 undelivered"):
            recorder.dump()
        sh("umount disk/run")
        assert torch.equal(recorder.dump()[0].read(), video[:7])

        # It is read-only from a clip's first frame on. Steps go on, and so does recording later.
        sh("mount --bind -o ro disk/run disk/run")
        with pytest.warns(RuntimeWarning, match="Read-only") as warned:
            wait_until(lambda: feed(recorder, video[:1]) or len(warned))
        with pytest.raises(RuntimeError, match="Read-only"):
            recorder.dump()
        sh("umount disk/run")
        feed(recorder, video[:3])
        assert recorder.dump()[0].num_frames == 3
        assert len(list_clips("disk/run")) == 4 and not leftovers("disk")
    """)


def test_low_limits_on_open_files(run):
    source = """
        def record(envs):
            env = PaintedEnv([4], (envs,))
            env = env.append_transform(VideoRecorder(sys.argv[1], str(envs), per_env=True))
            env.rollout(4)
            env.close()

        # This process has no file to spare, so the encoder cannot start. Later it can.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        env = PaintedEnv().append_transform(recorder := VideoRecorder(sys.argv[1], "1", skip=1))
        resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds(), hard))
        with pytest.warns(RuntimeWarning, match="Too many open files"):
            env.rollout(4)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))
        with pytest.raises(RuntimeError, match="could not start"):
            recorder.dump()

        record(100)  # The encoder raises its own soft limit.

        from torchrl_video.encoder.client import stop_encoder
        stop_encoder()
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with pytest.raises(ValueError, match="ulimit -n"):
            record(99)
        record(16)
    """
    run_script(PRELUDE + textwrap.dedent(source), run)
    clips = list_clips(run)
    assert sorted(int(clip.tag) for clip in clips) == [16] * 16 + [100] * 100
    for clip in clips:
        assert read(clip.read()) == [(clip.env_index, 0, step) for step in range(5)]


def test_oversized_input_is_refused_under_a_cap_on_memory(run):
    source = """
        def huge(*shape, dtype=torch.uint8):
            return torch.zeros(1, dtype=dtype).expand(*shape)

        def record(pixels, batch=(), **options):
            VideoRecorder(sys.argv[1], "t", **options)(TensorDict(pixels=pixels, batch_size=batch))

        def follow(recorder, envs=2):
            PaintedEnv(batch=(envs,)).append_transform(recorder).rollout(2)

        small, run = huge(8, 8, 3), sys.argv[1]
        wide = huge(2, 4, 3, 50_000, 50_000)
        cases = [
            ("8192", lambda: record(huge(10**5, 10**5, 3))),
            ("8192", lambda: record(huge(10**5, 10**5, dtype=torch.float32), resize=(8, 8))),
            ("8192", lambda: record(small, resize=10**4)),
            ("8192", lambda: record(small, resize=(10**9, 8))),
            ("8192", lambda: record(small, center_crop=10**6)),
            ("8192", lambda: record(small, center_crop=10**6, resize=(8, 8))),
            ("8192", lambda: record(huge(4, 8, 8, 3), [4], grid_padding=10**6)),
            ("env_indices", lambda: record(huge(10**7, 64, 64, 3), [10**7], make_grid=True)),
            ("8192", lambda: record(huge(9999, 8, 8, 3), [9999], make_grid=True, overlay=True)),
            ("256", lambda: follow(VideoRecorder(run, "t", per_env=True), 5000)),
            ("last=", lambda: follow(FlightRecorder(run, last=10**10))),
            ("8192", lambda: write_video("a.mp4", wide[0])),
            ("8192", lambda: encode_gif(wide[0].movedim(1, -1), 5)),
            ("8192", lambda: log_video(run, "t", wide)),
            ("8192", lambda: CSVLogger("a", video_format="mp4").log_video("t", wide)),
            ("8192", lambda: MetricsLogger(Counter(), []).video("t", wide)),
            ("8192", lambda: show(wide)),
            ("8192", lambda: prediction_video(wide, wide, context=1)),
            ("8192", lambda: prediction_video(*[huge(10**6, 4, 3, 64, 64)] * 2, context=1)),
        ]
        cap = psutil.Process().memory_info().data + (300 << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        for number, (words, case) in enumerate(cases):
            try:
                case()
            except Exception as error:
                if isinstance(error, ValueError) and words in str(error):
                    continue
                print(number, repr(error))
            else:
                print(number, "was accepted")
    """
    assert run_script(PRELUDE + textwrap.dedent(source), run) == ""
    assert not list_clips(run)


def test_eight_recording_processes_share_one_tag_and_step(run):
    source = """
        import multiprocessing

        def record(number):
            recorder = VideoRecorder(sys.argv[1], "t", per_env=True, skip=1, step_fn=int)
            env = PaintedEnv([2], first_id=number).append_transform(recorder)
            barrier.wait()
            env.rollout(40, break_when_any_done=False)

        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(8)
        for worker in [context.Process(target=record, args=[number]) for number in range(8)]:
            worker.start()
    """
    run_script(PRELUDE + textwrap.dedent(source), run)
    found = sorted(read(clip.read()) for clip in list_clips(run))
    assert found == [[(i, e, s) for s in range(3)] for i in range(8) for e in range(20)]
    assert len(list(run.glob("videos/*"))) == 160
    assert not leftovers(run)

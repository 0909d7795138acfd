"""However a program is ended, it does with a recorder what it does without one."""

import json
import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest

from test.helpers import has_ended, leftovers, posix_only, start_script, wait_until
from test.hosts import programs
from torchrl_video import list_clips

pytestmark = [pytest.mark.slow, posix_only]


def terminate_all(run, processes):
    for process in processes:  # The encoders too, as SLURM does.
        with suppress(psutil.NoSuchProcess):
            process.terminate()


ENDINGS = {
    "by itself": lambda run, _: (run / "stop").touch(),
    "exception": lambda run, _: (run / "fail").touch(),
    "Ctrl-C": lambda _, processes: os.killpg(processes[0].pid, signal.SIGINT),
    "SIGTERM": lambda _, processes: processes[0].terminate(),
    "SIGTERM to all": terminate_all,
    "SIGKILL": lambda _, processes: processes[0].kill(),
}


@pytest.fixture(scope="module")
def nursery(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("nursery"))
        source = "from test.hosts.programs import serve; serve()"
        with start_script(
            source, fresh=True, stdin=-1, env={"OPENBLAS_NUM_THREADS": "1"}
        ) as process:
            yield process


def live(nursery, folder, program, ending, records):
    """Returns the exit status, and the program's own files."""
    rng = random.Random(f"{program.__name__} {ending}")
    (run := folder / "run").mkdir(parents=True)
    request = [program.__name__, str(folder), records, rng.randint(5, 40)]
    print(json.dumps(request), file=nursery.stdin, flush=True)
    main = psutil.Process(int(nursery.stdout.readline()))
    try:
        envs = programs.PROGRAMS[program]
        wait_until(lambda: all((run / f"{env}.ready").exists() for env in envs))
        time.sleep(rng.uniform(0, 0.05))
        processes = [main, *main.children(recursive=True)]
        ENDINGS[ending](run, processes)
        wait_until(lambda: has_ended(main))
    except BaseException:
        os.killpg(main.pid, signal.SIGKILL)
        raise
    finally:
        status = int(nursery.stdout.readline())
    (run / "stop").touch()  # For a child that lives on.
    wait_until(lambda: all(map(has_ended, processes)))
    return status, {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("program", programs.PROGRAMS, ids=lambda program: program.__name__)
def test_the_same_status_and_files(nursery, tmp_path, program, ending):
    without = live(nursery, tmp_path / "without", program, ending, records=False)
    run = tmp_path / "with/run"
    assert live(nursery, run.parent, program, ending, records=True) == without
    wait_until(lambda: not leftovers(run))
    clips = list_clips(run)
    for env in programs.PROGRAMS[program]:
        frames = [clip.num_frames for clip in clips if clip.tag == env]
        assert sum(frames) > (run / f"{env}.steps").stat().st_size
        assert len(frames) == 1 or ending == "Ctrl-C"  # Python then does not wait for threads.
    assert "Warning" not in (run / "stderr").read_text()

"""Recording in a process that is in an unusual state."""

import pytest

from test.envs import PaintedEnv, steps
from test.helpers import PRELUDE, run_script
from torchrl_video import VideoRecorder, list_clips

pytestmark = pytest.mark.slow

STATES = {
    "SIGPIPE at its default": "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
    "SIGCHLD ignored": "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "no standard streams": "os.closerange(0, 3)",
    "small files": "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000_000,) * 2)",
}


@pytest.mark.parametrize("state", STATES)
def test_the_trainer_outlives_its_encoder(state):
    source = f"""
{STATES[state]}
env = PaintedEnv().append_transform(recorder := VideoRecorder("run", "t", skip=1))
env.rollout(3)
recorder.dump()
descriptors = psutil.Process().num_fds()
(lost := encoder()).kill()
wait_until(lambda: has_ended(lost))
with all_warnings():
    env.rollout(200)
    with suppress(RuntimeError):
        recorder.dump()
env.rollout(5)
recorder.dump()
assert psutil.Process().num_fds() <= descriptors + 2
"""
    run_script(PRELUDE + source)
    first, *_, last = list_clips("run")
    assert (steps(first.read()), steps(last.read())) == ([*range(4)], [*range(6)])


def test_a_step_that_cannot_be_stored_harms_no_recorder(run):
    one, other = VideoRecorder(run, "one", skip=1), VideoRecorder(run, "other", skip=1)
    PaintedEnv().append_transform(one).append_transform(other).rollout(3)
    with pytest.raises(ValueError, match="step"):
        one.dump(step=2**63)
    assert [steps(each.dump(step=2**63 - 1)[0].read()) for each in (one, other)] == [
        [0, 1, 2, 3]
    ] * 2

"""A SIGTERM that is delayed for some last work ends the process as an ordinary one does."""

import json
import signal

import pytest

from test.helpers import run_script

pytestmark = pytest.mark.slow

CHILDREN = """
import ctypes, faulthandler, json, os, signal, subprocess, sys, threading, time, warnings
from torchrl_video.system import delay_termination

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)

def in_background(function):
    threading.Thread(target=function, daemon=True).start()

def recurse(depth):
    return depth and recurse(depth - 1) + sum(n for n in range(3))

def compute():
    while True:
        recurse(90)

def start_threads():
    while True:
        (thread := threading.Thread(target=recurse, args=[30])).start()
        thread.join()

def outcome():
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.alarm(20)
        delay_termination(lambda: (time.sleep({work}), os.write(writing, b"work")))
        {program}
        sys.exit()
    os.close(writing)
    with open(reading) as said:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said.read()

print(json.dumps([outcome() for _ in range({times})]))
"""

DELAYED = (-signal.SIGTERM, "work")


def outcomes(program, times=1, work=0):
    """The exit statuses of processes that run this line, each with whether its work was done."""
    source = CHILDREN.format(program=program, times=times, work=work)
    return set(map(tuple, json.loads(run_script(source))))


@pytest.mark.parametrize("other_thread", ["compute", "start_threads"])
def test_whatever_other_threads_are_doing(other_thread):
    program = f"in_background({other_thread}); os.system('sleep 0.01; kill $PPID'); time.sleep(10)"
    assert outcomes(program, times=40) == {DELAYED}


def test_while_the_main_thread_is_stuck_in_native_code():
    program = (
        "threading.Timer(0.1, terminate).start(); mutex = ctypes.create_string_buffer(64);"
        "[ctypes.CDLL(None).pthread_mutex_lock(mutex) for _ in range(2)]"
    )
    assert outcomes(program) == {DELAYED}


def test_further_signals_do_not_cut_the_work_short():
    assert outcomes("while True: terminate(); time.sleep(0.01)", work=0.3) == {DELAYED}


def test_a_program_that_comes_to_its_end_just_after_the_signal():
    assert outcomes("terminate()", times=3, work=0.1) == {DELAYED}


@pytest.mark.parametrize("setter", ["signal.signal", "ctypes.CDLL(None).signal"])
def test_a_program_that_ignores_the_signal_lives_on(setter):
    program = f"{setter}(signal.SIGTERM, signal.SIG_IGN); terminate(); time.sleep(0.3)"
    assert outcomes(program) == {(0, "")}


def test_a_program_that_is_started_meanwhile_can_be_terminated():
    program = (
        "terminate(); other = subprocess.Popen(['sleep', '5']); other.terminate();"
        "os.write(writing, b'%d ' % other.wait())"
    )
    assert outcomes(program, work=1) == {(-signal.SIGTERM, f"{-signal.SIGTERM} work")}


def test_a_later_handler_that_would_lose_the_signal_is_warned_of():
    program = (
        "warnings.showwarning = lambda text, *_: os.write(writing, str(text).encode());"
        "faulthandler.register(signal.SIGTERM, chain=True); delay_termination(print)"
    )
    ((_, said),) = outcomes(program)
    assert "Install it before you build the first recorder" in said

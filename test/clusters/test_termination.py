"""A SIGTERM that is delayed for some last work ends the process as an ordinary one does."""

import json
import signal

import pytest

from test.helpers import run_script

pytestmark = pytest.mark.slow

CHILDREN = """
import ctypes, faulthandler, json, multiprocessing, os, signal, subprocess, sys, threading, time
import warnings
from torchrl_video.system import Stage, at_termination, expect_the_end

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

ready = threading.Event()

def say(text):
    os.write(writing, str(text).encode())

def work():
    {work}
    say("work")

def delay_termination(work):
    at_termination(Stage.UPLOADS, work)
    expect_the_end()

def outcome():
    global writing
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.alarm(20)
        warnings.showwarning = lambda text, kind, *_: kind is RuntimeWarning and say(text)
        {before}
        delay_termination(work)
        {program}
        sys.exit()
    os.close(writing)
    with open(reading) as said:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said.read()

print(json.dumps([outcome() for _ in range({times})]))
"""

DELAYED = (-signal.SIGTERM, "work")


def outcomes(program, times=1, work="pass", before="pass"):
    """The exit statuses of processes that run this line, each with whether its work was done."""
    source = CHILDREN.format(program=program, times=times, work=work, before=before)
    return set(map(tuple, json.loads(run_script(source, fresh=True))))


@pytest.mark.parametrize("other_thread", ["compute", "start_threads"])
def test_whatever_other_threads_are_doing(other_thread):
    program = f"in_background({other_thread}); os.system('sleep 0.01; kill $PPID'); time.sleep(10)"
    assert outcomes(program, times=40) == {DELAYED}


def test_the_main_thread_runs_no_more_of_the_program_and_none_of_its_handlers():
    program = (
        "signal.signal(signal.SIGALRM, lambda *_: say('alarm'));"
        "signal.setitimer(signal.ITIMER_REAL, 0.2); terminate(); say('on')"
    )
    assert outcomes(program, work="time.sleep(0.4)") == {DELAYED}


def test_further_signals_do_not_cut_the_work_short():
    work = "[(terminate(), time.sleep(0.01)) for _ in range(30)]"
    assert outcomes("terminate()", work=work) == {DELAYED}


def test_a_program_that_comes_to_its_end_just_after_the_signal():
    assert outcomes("terminate()", times=3, work="time.sleep(0.1)") == {DELAYED}


def test_a_forked_worker_that_comes_to_its_end_just_after_the_signal():
    program = (
        "run = lambda: (delay_termination(work), terminate());"
        "worker = multiprocessing.get_context('fork').Process(target=run);"
        "worker.start(); worker.join(); say(worker.exitcode)"
    )
    assert outcomes(program) == {(0, f"work{-signal.SIGTERM}")}


def test_work_that_fails_is_reported_and_does_not_keep_the_process():
    program = (
        "import traceback; traceback.print_exc = lambda: say(sys.exc_info()[1]);"
        "terminate(); time.sleep(10)"
    )
    assert outcomes(program, work="raise OSError('full')") == {(-signal.SIGTERM, "full")}


def test_work_that_never_ends_does_not_keep_the_process():
    program = (
        "sys.modules['torchrl_video.system.termination']._FIRST_SECONDS = 0.2;"
        "terminate(); time.sleep(10)"
    )
    assert outcomes(program, work="ready.wait()") == {(-signal.SIGTERM, "")}


def test_a_worker_that_is_terminated_as_soon_as_it_is_forked():
    program = (
        "worker = multiprocessing.get_context('fork').Process(target=time.sleep, args=[10]);"
        "worker.start(); worker.terminate(); worker.join(); say(worker.exitcode)"
    )
    assert outcomes(program, times=30) == {(0, f"{-signal.SIGTERM}")}


def test_a_handler_that_the_program_has_only_for_a_while():
    program = (
        "signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print));"
        "terminate(); time.sleep(10)"
    )
    assert outcomes(program) == {DELAYED}


def test_native_code_that_borrows_the_signal_and_gives_it_back():
    program = (
        "swap = ctypes.pythonapi.PyOS_setsig; swap.restype = ctypes.c_void_p;"
        "swap(signal.SIGTERM, ctypes.c_void_p(swap(signal.SIGTERM, ctypes.c_void_p(1))));"
        "say('alive '); terminate(); time.sleep(10)"
    )
    assert outcomes(program) == {(-signal.SIGTERM, "alive work")}


@pytest.mark.parametrize("setter", ["signal.signal", "ctypes.CDLL(None).signal"])
def test_a_program_that_ignores_the_signal_lives_on(setter):
    program = f"{setter}(signal.SIGTERM, signal.SIG_IGN); terminate(); time.sleep(0.3)"
    assert outcomes(program) == {(0, "")}


def test_a_later_native_handler_that_passes_the_signal_on():
    program = (
        "faulthandler.register(signal.SIGTERM, open(os.devnull, 'w'), chain=True);"
        "terminate(); time.sleep(10)"
    )
    assert outcomes(program) == {DELAYED}


def test_one_that_passes_the_signal_to_the_programs_own_handler_is_not():
    program = (
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(3));"
        "faulthandler.register(signal.SIGTERM, open(os.devnull, 'w'), chain=True);"
        "time.sleep(0.3); delay_termination(work); terminate()"
    )
    assert outcomes(program) == {(3, "")}


def test_faulthandler_that_comes_first_counts_as_the_programs_handler():
    before = "faulthandler.register(signal.SIGTERM, open(os.devnull, 'w'), chain=True)"
    program = "time.sleep(0.3); terminate(); time.sleep(10)"
    assert outcomes(program, before=before) == {(-signal.SIGTERM, "")}


def test_pygame_that_starts_first_takes_the_signal_unless_told_not_to(monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.setenv("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    monkeypatch.delenv("SDL_NO_SIGNAL_HANDLERS", raising=False)
    before = "import pygame; pygame.display.init()"
    reads_events = "terminate(); say(len(pygame.event.get(pygame.QUIT)))"
    assert outcomes(reads_events, before=before) == {(0, "1")}
    monkeypatch.setenv("SDL_NO_SIGNAL_HANDLERS", "1")
    assert outcomes("terminate(); time.sleep(10)", before=before) == {DELAYED}

"""Every test here runs in one other process, which draws with OSMesa.

Triton crashes a process that has loaded OSMesa, and Gymnasium's MuJoCo envs need imageio, which
the other tests must do without.
"""

import faulthandler
import gc
import multiprocessing
import os
import sys
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from ctypes.util import find_library
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest


@cache
def _process():
    if sys.platform != "linux" or not find_spec("mujoco") or not find_library("OSMesa"):
        return None
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), _set_up)


def _set_up():
    import_module("torchrl.envs")
    os.environ["MUJOCO_GL"] = "osmesa"
    multiprocessing.set_start_method("fork", force=True)
    import_module("mujoco").set_mju_user_warning(lambda text: None)
    warnings.simplefilter("ignore")
    gc.freeze()


def _run(function, arguments, folder):
    os.chdir(folder)
    faulthandler.dump_traceback_later(120, exit=True)
    try:
        function(**arguments)
    except (Exception, pytest.fail.Exception):  # Not all can be pickled.
        return traceback.format_exc()
    finally:
        gc.collect()  # In the next test, a viewer would take another's buffers with it.
        faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if _process() is None:
        pytest.skip("needs MuJoCo and OSMesa")
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    try:
        failure = _process().submit(_run, pyfuncitem.obj, arguments, os.getcwd()).result()
    except BrokenProcessPool:
        _process.cache_clear()
        raise
    if failure:
        pytest.fail(failure, pytrace=False)
    return True

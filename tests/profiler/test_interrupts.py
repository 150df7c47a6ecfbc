"""Ctrl-C, in a process of its own, at the moments when it is hardest to stop."""

import subprocess
import sys
from pathlib import Path

import pytest

import jaxgemm

SCRIPT = """
import atexit, contextlib, os, signal, sys, threading, time
from jaxgemm._cli import invoke, main, profile
from jaxgemm._timer.compilation import compiling
from jaxgemm._profiler.running.measure import Disposition
from jaxgemm._profiler.sweep import Row

def press():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

class Endless:
    def compile(self, options):
        submitted.wait()
        press()
        while True:  # Python misses a signal that comes just as it starts to wait, until the next
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

def while_compiling():
    with compiling() as compile:
        compile(Endless(), {})
        submitted.set()

class Garbage:
    def __del__(self):
        press()
        threading.Event().wait()

def in_the_garbage_collector():
    Garbage()
    while True:
        time.sleep(0.01)

def where_it_cannot_be_raised():
    with contextlib.suppress(KeyboardInterrupt):
        press()
        threading.Event().wait()
    threading.Event().wait()

def profile_case(case, *_):
    if case.problem.m == 2:
        globals()[moment]()
    return [Row(case.problem, "xla", Disposition.PASSED, seconds=1.0)]

moment, submitted = sys.argv.pop(), threading.Event()
# Only the last moment may rely on the watchdog.
invoke._GRACE_SECONDS = 0 if moment == "where_it_cannot_be_raised" else 1e6
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, lambda *_: None)
atexit.register(os.abort)  # as a thread of XLA's does, if it meets the interpreter's shutdown
profile.profile_case = profile_case
sys.exit(main())
"""


@pytest.mark.parametrize(
    "moment", ["while_compiling", "in_the_garbage_collector", "where_it_cannot_be_raised"]
)
def test_ctrl_c_ends_the_process_and_keeps_the_rows(tmp_path, read_csv, moment):
    flags = ["--m=1,2,3", f"--output={tmp_path / 'report.csv'}"]
    finished = subprocess.run(
        [sys.executable, "-c", SCRIPT, "profile", *flags, moment],
        cwd=Path(jaxgemm.__file__).parent.parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 130, finished.stderr
    assert finished.stderr.endswith("interrupted\n") and "Traceback" not in finished.stderr
    assert "Passed" in finished.stdout
    assert [row["m"] for row in read_csv()] == ["1"]

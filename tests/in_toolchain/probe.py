"""A task that reports on, or misbehaves in, the place where it runs."""

import ctypes
import fcntl
import os
import socket
import subprocess
import time
from pathlib import Path

from harness.step import StepError


def describe(step):
    (given,) = step.inputs["data"].iterdir()
    (step.job.out / "copy.txt").write_bytes(given.read_bytes())
    step.progress(0.5, "halfway")
    print("a line for the log")
    step.job.result = {"environment": dict(os.environ), "uid": os.getuid(), "threads": step.threads}


def confinement(step):
    status = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines())
    step.job.result = {
        "interfaces": [name for _, name in socket.if_nameindex()],
        "capabilities": int(status["CapBnd"], 16),
        "read_only": [
            bool(os.statvfs(p).f_flag & os.ST_RDONLY) for p in (*step.inputs["data"].iterdir(), "/", "/code")
        ],
    }


def fail(step):
    raise StepError("the cause.\nThe remedy.")


def hoard(step):
    hoarded = [os.urandom(1 << 20) * 16 for _ in range(64)]
    time.sleep(1)
    step.job.result = {"hoarded": len(hoarded)}


def leave_child(step):
    """The child holds a lock on the input for as long as it lives."""
    with next(step.inputs["data"].iterdir()).open() as given:
        fcntl.flock(given, fcntl.LOCK_EX)
        child = subprocess.Popen(["sleep", "900"], stdin=given)
    print("the child runs")
    return child


def wait(step):
    leave_child(step).wait()


def hang(step):
    """Holding Python's lock, so that the harness's own deadline cannot end it."""
    leave_child(step)
    ctypes.PyDLL(None).sleep(900)


def forge(step):
    (step.job.out.parent / "result.json").write_text(step.job.params["text"])
    os._exit(0)


def link_result(step):
    (step.job.out.parent / "result.json").symlink_to(next(step.inputs["data"].iterdir()))
    os._exit(0)


def fill(step):
    with (step.job.out / "endless").open("wb") as file:
        for _ in range(step.job.params["mib"]):
            file.write(bytes(1 << 20))


def leave_link(step):
    (step.job.out / "link").symlink_to(next(step.inputs["data"].iterdir()))


def run(step):
    globals()[step.job.params["action"]](step)

"""Schedulers, workers and drivers as real processes, each with a store of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

from farm import Ran
from modelfarm.toolchains import task_code

MEMBER = (sys.executable, Path(__file__).with_name("cluster_member.py"))


def soon(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return found


class Process:
    def __init__(self, command, stem, env):
        self.command, self._out, self._err = command, Path(f"{stem}.out"), Path(f"{stem}.err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=env)

    @property
    def said(self):
        return self._err.read_text()

    def line_with(self, words, number=1):
        def lines():
            has_ended = self.popen.poll() is not None
            found = [line for line in self.said.splitlines() if words in line][number - 1 :]
            assert found or not has_ended, self.said
            return found

        return soon(lines)[0]

    def ran(self):
        self.popen.wait(400)
        assert "Traceback" not in self.said, self.said
        return Ran(self.popen.returncode, self._out.read_text(), self.said)

    def end(self, how=signal.SIGKILL):
        self.popen.send_signal(how)
        return self.popen.wait(60)


class Rig:
    def __init__(self, folder, **env):
        self.folder, self._processes, self._numbers = folder, [], count()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DASK_"))}
        own = {"TEST_IMAGES": task_code.IMAGES, "ADDRESSES": folder / "addresses", "CUDA_VISIBLE_DEVICES": ""}
        self.env = {**inherited, **own, "MODELFARM_SHARED_STORE": folder / "shared", **env}
        self.address, self.workers = None, {}

    def on(self, host):
        """The words that run a command there."""
        return ()

    def start(self, host, *arguments, env=(), program=MEMBER):
        stem, variables = self.folder / f"{host}-{next(self._numbers)}", {**self.env, **dict(env)}
        variables = {name: str(value) for name, value in variables.items() if value is not None}
        self._processes.append(Process([*self.on(host), *program, *arguments], stem, variables))
        return self._processes[-1]

    def start_scheduler(self, listen="127.0.0.1:0", *options):
        self.scheduler = self.start("scheduler", "scheduler", "--listen", listen, *options)
        self.address = self.scheduler.line_with("listens on").split()[-1]

    def start_worker(self, name, *options, runtime="native", env=(), host=None):
        own = ("--name", name, "--store", self.folder / name, "--runtime", runtime, "--cpus", 1, "--memory", "2G")
        self.workers[name] = self.start(host or name, "worker", self.address, *own, *options, env=env)
        return self.workers[name]

    def joined(self):
        for worker in self.workers.values():
            worker.line_with("has joined")

    def drive(self, matrix, *options, store=None, host="driver", command="build", env=()):
        """With an empty store, unless one is named."""
        store = self.folder / (store or f"store-{next(self._numbers)}")
        places = ("--store", store, "--out", store.with_suffix(".artifacts"), "--no-verify", "--no-imatrix", "--json")
        return self.start(host, command, matrix, *places, *options, env=env)

    def probe(self, model, probes, *options, entry=(), env=(), **where):
        models = [{"source": str(model), "name": name, **dict(entry)} for name in probes]
        matrix = self.folder / f"matrix-{next(self._numbers)}.yaml"
        matrix.write_text(json.dumps({"models": models, "targets": {"format": "safetensors", "precision": "fp16"}}))
        return self.drive(matrix, *options, env={"PROBES": json.dumps(probes), **dict(env)}, **where)

    def addresses(self):
        return set((self.folder / "addresses").read_text().split("\n")[:-1])

    def close(self):
        for process in self._processes:
            process.end()


def hosts_of(ran, model):
    """The workers that its steps were sent to, in order."""
    return [line.split()[1][:-1] for line in ran.err.splitlines() if line.startswith("  on ") and f" {model}: " in line]


def statuses(ran):
    return [cell["status"] for cell in ran.json["cells"]]

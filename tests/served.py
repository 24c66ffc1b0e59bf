"""`modelfarm serve` in the background, and what the tests of using a model share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

# Two servers that each spin on every core, as under parallel tests, take seconds for a token.
ONE_CORE = ("--cpus", "1")
FRANCE = "What is the capital of France?"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def built(farm, model, *arguments, out):
    """The folders of its cells."""
    ran = farm("convert", model, "--no-imatrix", "--no-verify", "--out", out, *arguments).ok()
    return [cell["path"] for cell in ran.json["cells"]]


def use(farm, command, *arguments, text="", env=()):
    words = [sys.executable, "-m", "modelfarm", command, "--store", farm.store, *ONE_CORE, *arguments]
    given = text if isinstance(text, bytes) else text.encode()
    done = subprocess.run(list(map(str, words)), input=given, capture_output=True, env={**os.environ, **dict(env)})
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


def answers(farm, command, *arguments, **options):
    done = use(farm, command, "--json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return (
        json.loads(done.stdout)["answers"] if command == "compare" else list(map(json.loads, done.stdout.splitlines()))
    )


@dataclass
class Served:
    process: subprocess.Popen
    errors: object
    servers: list
    ui: str

    @property
    def url(self):
        return self.servers[0]["url"]

    @property
    def err(self):
        return os.pread(self.errors.fileno(), 1 << 20, 0).decode()

    def curl(self, index=0, env=()):
        """Runs the line that it printed."""
        environment = {**os.environ, **dict(env)}
        done = subprocess.run(self.servers[index]["curl"], shell=True, capture_output=True, check=True, env=environment)
        return json.loads(done.stdout)

    def processes(self):
        return [own := psutil.Process(self.process.pid), *own.children(recursive=True)]

    def containers(self, docker):
        locks = [file.path for file in self.processes()[0].open_files() if file.path.endswith("alive.lock")]
        labels = [f"org.modelfarm.run={lock.split('/')[-2]}" for lock in locks]
        return [found["Id"] for label in labels for found in docker.engine.api.containers(filters={"label": label})]


@contextmanager
def serving(farm, *arguments, env=()):
    words = [sys.executable, "-m", "modelfarm", "serve", "--store", farm.store, "--port", 0, "--json", *ONE_CORE]
    command, environment = list(map(str, [*words, *arguments])), {**os.environ, **dict(env)}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment) as process,
    ):
        try:
            served = Served(process, errors, **json.loads(process.stdout.readline() or '{"servers": [], "ui": null}'))
            assert served.servers, served.err
            yield served
        finally:
            process.terminate()
            process.wait(120)
        assert "Traceback" not in served.err, served.err

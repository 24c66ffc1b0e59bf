"""bench_serving.py [docker|native ...]: time `serve` beside llama-server started by hand, and `run` to its first token.

docs/using.md has the method. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from modelfarm.core.paths import home
from modelfarm.runtimes.native.runtime import NativeRuntime
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import default_toolchain

MODELFARM = (sys.executable, "-m", "modelfarm")
MODEL, PRECISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "Q4_K_M"
TOKENS, ROUNDS, STARTS = 256, 9, 5
LEAST_SHARE, MOST_SECONDS = 0.95, 2.0


def built(runtime: str) -> Path:
    options = ("--runtime", runtime, "--out", str(home() / "bench/serving" / runtime), "--no-imatrix", "--no-verify")
    printed = subprocess.check_output([*MODELFARM, "convert", MODEL, "--to", f"gguf:{PRECISION}", "--json", *options])
    return Path(json.loads(printed)["cells"][0]["files"][0])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def by_hand(runtime: str, file: Path) -> tuple[list[str], dict[str, str]]:
    """The same program with all its defaults. On the host's network, it pays for no port mapping."""
    toolchain, server = default_toolchain("llamacpp", runtime), ["llama-server", "-m", str(file)]
    if runtime == "native":
        return server, {"PATH": NativeRuntime()._variables(toolchain)["PATH"]}
    options = ["--rm", "--network=host", f"--volume={file}:{file}:ro"]
    return ["docker", "run", *options, recipe_of(toolchain).tag, *server], dict(os.environ)


@contextmanager
def serving(command: Sequence[str], environment: dict[str, str] | None = None) -> Iterator[str]:
    port, quiet = free_port(), subprocess.DEVNULL
    with subprocess.Popen([*command, "--port", str(port)], env=environment, stdout=quiet, stderr=quiet) as server:
        try:
            while not is_healthy(url := f"http://127.0.0.1:{port}"):
                if server.poll() is not None:
                    sys.exit(f"{' '.join(command)} ended with status {server.returncode}")
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def is_healthy(url: str) -> bool:
    with suppress(requests.RequestException):
        return requests.get(f"{url}/health").ok
    return False


def tokens_per_second(url: str, stream: bool) -> float:
    """By the client's clock, over the whole request."""
    request = {"prompt": "Once upon a time", "n_predict": TOKENS, "ignore_eos": True, "seed": 1, "stream": stream}
    started = time.monotonic()
    last = requests.post(f"{url}/completion", json=request).content.strip().splitlines()[-1]
    return float(json.loads(last.removeprefix(b"data: "))["tokens_predicted"] / (time.monotonic() - started))


def seconds_to_first_token(file: Path) -> float:
    command, started = [*MODELFARM, "run", str(file), "--prompt", "Why is the sky blue?", "-n", "8"], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout
        os.read(run.stdout.fileno(), 1)
        seconds, errors = time.monotonic() - started, run.communicate()[1]
    return seconds if run.returncode == 0 else sys.exit(errors.decode())


def measure(runtime: str) -> bool:
    file, is_met = built(runtime), True
    with serving(*by_hand(runtime, file)) as theirs, serving([*MODELFARM, "serve", str(file)]) as ours:
        for stream in (False, True):
            # In turns, so that drift hits both. The first round warms up.
            rounds = [[tokens_per_second(url, stream) for url in (theirs, ours)] for _ in range(ROUNDS + 1)][1:]
            hand, mine = map(statistics.median, zip(*rounds, strict=True))
            is_met &= mine / hand >= LEAST_SHARE
            figures = f"{hand:.0f} tokens/s | {mine:.0f} tokens/s, {mine / hand:.1%} | {LEAST_SHARE:.0%}"
            print(f"| `serve`, {'streamed' if stream else 'whole'} | {runtime} | {figures} |", flush=True)
    times = [seconds_to_first_token(file) for _ in range(STARTS)]
    figures = f"{statistics.median(times):.2f} s (at worst {max(times):.2f}) | {MOST_SECONDS:.0f} s"
    print(f"| `run`, first token | {runtime} | | {figures} |", flush=True)
    return is_met and statistics.median(times) <= MOST_SECONDS


if __name__ == "__main__":
    print("| Job | Runtime | By hand | modelfarm | Target |\n|---|---|--:|--:|--:|")
    results = [measure(runtime) for runtime in sys.argv[1:] or ("docker", "native")]
    sys.exit(not all(results))

"""`modelfarm serve`."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shlex
import threading
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from modelfarm.core.errors import UsageError
from modelfarm.core.gpus import Gpu
from modelfarm.core.units import GIB
from modelfarm.using.asking import Sampling, as_prompt
from modelfarm.using.gate import Access, Gate, is_loopback
from modelfarm.using.instance import Instance, started
from modelfarm.using.models import Model
from modelfarm.using.programs import EMBEDS

from .parser_use import SAMPLING
from .use import open_models, printable, say

_KEY = "MODELFARM_API_KEY"
_LONGEST_KEY = 4096
_MAKE_KEY = "such as the output of `openssl rand -hex 16`"
_SECONDS_BETWEEN_LOOKS = 0.2


def _key_file(arguments: Namespace) -> Path | None:
    """Compose mounts /dev/null where the user names none."""
    path = arguments.api_key_file and Path(os.path.expanduser(arguments.api_key_file))
    return path if path and not (path.exists() and path.stat().st_rdev == os.stat(os.devnull).st_rdev) else None


def _access(arguments: Namespace) -> Access:
    if arguments.no_api_key:
        return Access(is_open=True)
    key = os.environ.get(_KEY)
    if path := _key_file(arguments):
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                key = file.read(_LONGEST_KEY + 2)
        except OSError as error:  # the name is not repeated, in case it is the key itself
            raise UsageError(
                f"--api-key-file cannot be read: {error.strerror}.\nName a file that holds the key."
            ) from None
    if key is not None and not re.fullmatch(rf"[!-~]{{1,{_LONGEST_KEY}}}", key := key.strip()):
        where = "--api-key-file" if path else _KEY
        raise UsageError(f"{where} does not hold a key.\nGive one word of ASCII characters, {_MAKE_KEY}.")
    if not key and not is_loopback(arguments.host):
        raise UsageError(
            f"on {arguments.host}, anyone who reaches this machine could use the model.\n"
            f"Put a key, {_MAKE_KEY}, in {_KEY} or --api-key-file. Or pass --no-api-key."
        )
    return Access(key)


def _curl(model: Model, gate: Gate, key_file: Path | None) -> str:
    """The shell reads the key and pipes it in, so that it stands neither in this line nor in curl's arguments."""
    program, body = model.program, dict[str, object](model=model.id)
    if not program.writes:
        route = "/v1/embeddings" if program.task == EMBEDS else "/predict"
        body["input"] = program.example
    else:
        route, name = ("/v1/chat/completions", "messages") if program.has_template else ("/v1/completions", "prompt")
        body |= {name: as_prompt(program.example, program.has_template), "max_tokens": 32}
    words = ["curl", gate.url + route, "-H", "Content-Type: application/json", "-d", json.dumps(body)]
    if not gate.access.key:
        return shlex.join(words)
    key = f"${_KEY}"
    if key_file and key_file.is_file():  # less its line end and byte order mark
        key = f"$(LC_ALL=C tr -cd '[:graph:]' < {shlex.quote(str(key_file.absolute()))})"
    return f"""printf 'Authorization: Bearer %s' "{key}" | {shlex.join([*words, "-H", "@-"])}"""


def _start(models: Sequence[Model], stack: ExitStack) -> list[Instance]:
    weights, instances = [model.artifact.manifest.size + GIB for model in models], []
    taken: list[Gpu] = []
    for model, weight in zip(models, weights, strict=True):
        resources = model.resources(weight / sum(weights), taken)
        taken += resources.gpus
        say(f"Loading {model.id} in {model.program.toolchain.name} ({model.runtime.name})")
        instances.append(stack.enter_context(started(model, resources)))
    return instances


def _serve(arguments: Namespace, stack: ExitStack) -> None:
    host, count = arguments.host, len(arguments.artifacts)
    access, models = _access(arguments), open_models(arguments.artifacts, arguments)
    ports = [arguments.port and arguments.port + index for index in range(count)]
    gates = [stack.enter_context(Gate(host, port, access)) for port in ports]
    instances, page = _start(models, stack), None
    if arguments.ui:
        from modelfarm.using.page import showing

        defaults = Sampling(**SAMPLING, seed=0)
        page = stack.enter_context(showing(instances, defaults, host, arguments.ui_port or None, access))
    servers = []
    for gate, instance in zip(gates, instances, strict=True):
        gate.model = instance.socket
        threading.Thread(target=gate.serve_forever, args=[_SECONDS_BETWEEN_LOOKS], daemon=True).start()
        stack.callback(gate.shutdown)
        curl = _curl(instance.model, gate, _key_file(arguments))
        servers.append({"id": instance.model.id, "url": gate.url, "curl": curl})
    lines = [f"{server['id']} is ready at {server['url']}\n  {server['curl']}" for server in servers]
    text = "\n".join([*lines, *([f"The chat page is at {page}"] if page else [])])
    print(json.dumps({"servers": servers, "ui": page}) if arguments.json else printable(text), flush=True)
    say("Ctrl-C stops.")
    while not (ended := list(filter(Instance.has_ended, instances))):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    raise ended[0].failure()


def run(arguments: Namespace) -> int:
    arguments.host = arguments.host.strip().strip("[]").lower() or "0.0.0.0"
    arguments.ui |= arguments.ui_port is not None
    if arguments.ui and not importlib.util.find_spec("gradio"):
        raise UsageError("--ui needs Gradio.\nInstall modelfarm with its `ui` extra: pip install '.[ui]'.")
    if arguments.port + len(arguments.artifacts) > 65536:
        raise UsageError("each model takes the next port, and there are not enough.\nChoose a lower --port.")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _serve(arguments, stack)
    say("Stopped.")
    return 0

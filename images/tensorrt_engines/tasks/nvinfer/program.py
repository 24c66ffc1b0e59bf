"""python3 -m tensorrt_engines.tasks.nvinfer.program ACTION REQUEST ANSWER, of which the last two are JSON files."""

import json
import sys
from pathlib import Path
from typing import Any, Callable, Dict

from .api import Api, RefusedError
from .building import build
from .running import run

_ACTIONS: Dict[str, Callable[[Api, Dict[str, Any]], Any]] = {"import": lambda api, _: None, "build": build, "run": run}


def main(action: str, request: str, answer: str) -> None:
    api = Api()
    try:
        said = {"value": _ACTIONS[action](api, json.loads(Path(request).read_text()))}
    except RefusedError as refusal:
        said = {"error": str(refusal)}
    Path(answer).write_text(json.dumps({"version": api.trt.__version__, **said}))


if __name__ == "__main__":
    main(*sys.argv[1:])

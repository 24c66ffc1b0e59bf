"""Have TensorRT do something, in a process and perhaps a Python of its own."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from harness.step import Step, StepError

from .nvinfer import program


def ask(step: Step, action: str, request: dict[str, Any], remedy: str) -> Any:
    asked, answered = Path("request.json"), Path("answer.json")
    asked.write_text(json.dumps(request))
    python = os.environ.get("TENSORRT_PYTHON", sys.executable)
    try:
        output = step.run(python, "-m", program.__name__, action, asked, answered)
    except StepError as crash:
        raise StepError(f"{crash}\n{remedy}") from None
    answer = json.loads(answered.read_bytes())
    step.versions["tensorrt"] = answer["version"]
    if "error" in answer:
        logged = re.search(r"(?:\[E\]|ERROR:) (.+)", output)  # calls return nothing, and log why
        raise StepError(answer["error"] + (f": {logged.group(1)[:400]}" if logged else "") + f"\n{remedy}")
    return answer["value"]

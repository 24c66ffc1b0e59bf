"""The projector loads beside the model, and what it sees reaches the predictions."""

from __future__ import annotations

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np

from harness.step import Step
from harness.verdict import Verdict

from .. import server

# A strip, since some models enlarge every image by its longer side and then encode it tile by tile.
_WIDTH, _HEIGHT = 256, 56
_CONTEXT, _BATCH = 4096, "512"


def _picture(colour: tuple[int, int, int]) -> dict[str, Any]:
    pixels = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
    pixels[8:-8, 8:-8] = colour
    data = base64.b64encode(b"P6 %d %d 255\n" % (_WIDTH, _HEIGHT) + pixels.tobytes()).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/x-portable-pixmap;base64,{data}"}}


def _first_choices(picture: dict[str, Any]) -> list[Any]:
    messages = [{"role": "user", "content": [picture, {"type": "text", "text": "What colour is this?"}]}]
    options = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 8, "cache_prompt": False}
    # A token that is half a character, or that ends the reply, is reported without its rivals.
    answer = server.ask("/v1/chat/completions", {"messages": messages, "grammar": "root ::= [A-Za-z]+", **options})
    return [choice["logprob"] for choice in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]


def check_projector(step: Step, verdict: Verdict, model: Path, projector: Path) -> None:
    with server.serving(step, model, _CONTEXT, "--mmproj", str(projector), "-b", _BATCH, "-ub", _BATCH):
        if not server.ask("/props")["modalities"]["vision"]:
            verdict.check("mmproj", True, "loads beside the model")
            verdict.notes.append("its mmproj loads, but has not been given any sound")
            return
        red, blue = (_first_choices(_picture(colour)) for colour in ((220, 20, 20), (20, 20, 220)))
    are_finite = all(isinstance(value, int | float) and math.isfinite(value) for value in red + blue)
    detail = "two images give " + (
        "NaN" if not are_finite else "the same predictions" if red == blue else "different predictions"
    )
    verdict.check("mmproj", are_finite and red != blue, detail)
    verdict.notes.append("its mmproj loads and reads images, but is not compared with the original's vision encoder")

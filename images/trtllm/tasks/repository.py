"""A Triton model repository from the release's own templates, with all but the engine in it."""

from __future__ import annotations

import json
import re
import shutil
from pathlib import Path
from string import Template

from harness.step import Step, StepError

_TEMPLATES = Path("/app/all_models/inflight_batcher_llm")
_MODELS = ("preprocessing", "tensorrt_llm", "postprocessing", "ensemble", "tensorrt_llm_bls")
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
# 24.02's template has this fixed, and most models answer badly without their start token.
_START_TOKEN_OFF = re.compile(r'("add_special_tokens"[^"]*)"False"')
_UNFILLED_COMMENT = re.compile(r"^[ \t]*#.*\$\{.*\n", re.MULTILINE)
_UNFILLED_PARAMETER = re.compile(
    r'^parameters:?\s*\{\s*key:\s*"\w+"\s*value:?\s*\{\s*string_value:\s*"\$\{\w+\}"\s*\}\s*\}\n?', re.MULTILINE
)


def filled(template: str, values: dict[str, str]) -> str:
    """A parameter that is left out gets the backend's default."""
    text = _START_TOKEN_OFF.sub(r'\1"true"', Template(template).safe_substitute(values))
    text = _UNFILLED_PARAMETER.sub("", _UNFILLED_COMMENT.sub("", text))
    if unknown := sorted(set(_PLACEHOLDER.findall(text))):
        raise StepError(f"this image's Triton templates ask for {', '.join(unknown)}.\nChoose another toolchain.")
    return text


def _join_merges(path: Path) -> None:
    """tokenizers before 0.20, which the older images have, cannot read merges that are pairs."""
    tokenizer = json.loads(path.read_bytes())
    merges = tokenizer.get("model", {}).get("merges")
    if merges and all(isinstance(pair, list) and " " not in "".join(pair) for pair in merges):
        tokenizer["model"]["merges"] = [" ".join(pair) for pair in merges]
        path.write_text(json.dumps(tokenizer, ensure_ascii=False), "utf-8")


def run(step: Step) -> None:
    params = step.job.params
    repository = step.job.out / params["folder"]
    for model in _MODELS:
        shutil.copytree(_TEMPLATES / model, repository / model, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        config = repository / model / "config.pbtxt"
        config.write_text(filled(config.read_text("utf-8"), params["values"]), "utf-8")
    (repository / "ensemble/1").mkdir(exist_ok=True)
    (repository / "ensemble/1/README").write_text("Triton needs this folder, though an ensemble has no files.\n")
    tokenizer = repository / params["tokenizer"]
    shutil.copytree(step.inputs["tokenizer"], tokenizer, copy_function=shutil.copyfile)
    if (tokenizer / "tokenizer.json").exists():
        _join_merges(tokenizer / "tokenizer.json")

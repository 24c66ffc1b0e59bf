"""How an exported folder is served."""

from __future__ import annotations

from typing import Any

import yaml

from modelfarm.core.graph import Toolchain
from modelfarm.toolchains.recipe import recipe_of

from .order import Order
from .releases import ENGINE, REPOSITORY

MOUNT = "/models"
TOKENIZER = "preprocessing/1/tokenizer"
CHECKPOINT = "checkpoint"
_PORT = 8000
_RECIPE = "image"


def _triton_command(ranks: int) -> list[str]:
    """NVIDIA's launcher starts the same processes, but then returns, which would end the container."""
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
    for rank in range(ranks):
        command += [":"] if rank else []
        command += ["-n", "1", "tritonserver", f"--model-repository={MOUNT}", "--disable-auto-complete-config"]
        command += [f"--backend-config=python,shm-region-prefix-name=rank{rank}_"]
        command += ["--model-control-mode=explicit", "--load-model=tensorrt_llm"] if rank else []
    return command


def triton(order: Order, toolchain: Toolchain) -> dict[str, Any]:
    return {
        "server": "triton",
        "image": recipe_of(toolchain).tag,
        "folder": REPOSITORY,
        "mount": MOUNT,
        "command": _triton_command(order.ranks),
        "port": _PORT,
        "ready": "/v2/health/ready",
        "generate": "/v2/models/ensemble/generate",
        "gpus": order.ranks,
        "engine": f"{REPOSITORY}/{ENGINE}",
        "tokenizer": f"{REPOSITORY}/{TOKENIZER}",
    }


def trtllm_serve(order: Order, toolchain: Toolchain) -> dict[str, Any]:
    arguments = f"--host 0.0.0.0 --port {_PORT} --tp_size {order.tp} --pp_size {order.pp}"
    limits = f"--max_batch_size {order.batch} --max_seq_len {order.input + order.output}"
    tokens = f"--max_num_tokens {order.tokens_at_once}"
    return {
        "server": "trtllm-serve",
        "image": toolchain.row.get("base", toolchain.row["serving_image"]),
        "folder": CHECKPOINT,
        "mount": MOUNT,
        "command": f"trtllm-serve {MOUNT} {arguments} {limits} {tokens}".split(),
        "port": _PORT,
        "ready": "/health",
        "generate": "/v1/completions",
        "gpus": order.ranks,
        "tokenizer": CHECKPOINT,
    }


def compose_files(serving: dict[str, Any], built_in: Toolchain | None = None) -> dict[str, bytes]:
    """With the recipe of the image that it was `built_in`, from which another machine makes the same one."""
    gpus = {"driver": "nvidia", "count": serving["gpus"], "capabilities": ["gpu"]}
    service = {
        "image": serving["image"],
        # No registry has that image, and one that claims to is not ours.
        **({"build": _RECIPE, "pull_policy": "never"} if built_in else {}),
        "command": serving["command"],
        "ports": [f"127.0.0.1:{_PORT}:{_PORT}"],  # neither server asks who is calling
        "volumes": [f"./{serving['folder']}:{MOUNT}:ro"],
        "environment": {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"},
        "shm_size": "2g",
        "ulimits": {"memlock": -1, "stack": 64 << 20},
        "deploy": {"resources": {"reservations": {"devices": [gpus]}}},
    }
    recipe = recipe_of(built_in).context({}) if built_in else {}
    return {
        "compose.yaml": yaml.safe_dump({"services": {serving["server"]: service}}, sort_keys=False).encode(),
        **{f"{_RECIPE}/{name}": content for name, content in recipe.items()},
    }

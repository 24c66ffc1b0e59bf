"""Build and verify a small model on every NVIDIA toolchain that fits this machine's GPUs, and print a table."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from modelfarm.backends.nvidia import runs_on
from modelfarm.backends.trtllm.precisions import NO_INTEGERS, PRECISIONS
from modelfarm.backends.trtllm.releases import builds_engines
from modelfarm.cli.table import grouped, table
from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Toolchain
from modelfarm.core.units import show_seconds, show_size
from modelfarm.runtimes.docker.runtime import DockerRuntime
from modelfarm.runtimes.gpus import detected_gpus
from modelfarm.toolchains.recipe import recipe_of
from modelfarm.toolchains.table import shipped_toolchains

Json = dict[str, Any]


def matrix_for(toolchain: Toolchain, gpu: Gpu) -> Json:
    if toolchain.backend == "trtllm":
        wanted = ["fp16", "int8", "fp8"] if builds_engines(toolchain) else ["fp8", "int4-awq"]
        if builds_engines(toolchain) and gpu.architecture in NO_INTEGERS:
            wanted.remove("int8")
        precisions = [name for name in wanted if gpu.architecture >= PRECISIONS[name].oldest_gpu]
        model, target = "HuggingFaceTB/SmolLM2-135M-Instruct", {"format": "trtllm", "precision": precisions}
    else:
        model, target = "sentence-transformers/all-MiniLM-L6-v2", {"format": "tensorrt", "precision": ["fp16"]}
    return {"models": [model], "targets": [{**target, "toolchain": toolchain.name, "gpu": f"sm{gpu.architecture}"}]}


def fitting(patterns: list[str]) -> dict[Toolchain, Json]:
    """One that needs the user's own copy of NVIDIA's archive is left out."""
    return {
        toolchain: matrix_for(toolchain, gpu)
        for name, toolchain in shipped_toolchains().items()
        if "architectures" in toolchain.row and "archive" not in toolchain.row.get("settings", ())
        if any(fnmatchcase(name, pattern) for pattern in patterns)
        if (gpu := next((gpu for gpu in detected_gpus() if runs_on(toolchain, gpu)), None))
    }


def built_cells(matrix: Json, options: list[str]) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gpu-check.yaml")
        path.write_text(json.dumps(matrix))
        command = ["modelfarm", "build", str(path), "--runtime", "docker", "--out", folder, "--json", *options]
        done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, check=False)
    if not done.stdout:
        sys.exit(done.returncode)
    return list(json.loads(done.stdout)["cells"])


def checked(toolchain: Toolchain, matrix: Json, options: list[str], keep_images: bool) -> list[Json]:
    """Together, NVIDIA's images take half a terabyte. Those that were not here before are removed again."""
    engine = DockerRuntime().engine
    images = [recipe_of(toolchain).tag, toolchain.row["base"]] if "base" in toolchain.row and not keep_images else []
    new = [image for image in images if not engine.image_id(image)]
    try:
        return built_cells(matrix, options)
    finally:
        for image in filter(engine.image_id, new):
            engine.api.remove_image(image)


def row(cell: Json) -> list[str]:
    metrics = ", ".join(f"{name} {value:.4g}" for name, value in cell["metrics"].items())
    size, seconds = show_size(cell["size"]) if cell["size"] else "", show_seconds(cell["seconds"])
    return [cell["toolchain"], cell["precision"], cell["verdict"] or cell["status"], size, seconds, metrics]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `modelfarm build`.")
    parser.add_argument("--toolchain", action="append", metavar="GLOB", help="only these; may be repeated")
    parser.add_argument("--list", action="store_true", help="show what would be built, and stop")
    parser.add_argument("--keep-images", action="store_true", help="keep the images that it pulls")
    arguments, options = parser.parse_known_args()
    if not detected_gpus():
        sys.exit("nvidia-smi lists no GPU.\nRun this on a machine that has one.")
    if not (matrices := fitting(arguments.toolchain or ["*"])):
        sys.exit("No such toolchain fits this GPU and its driver.\n`modelfarm images list` has their names.")
    if arguments.list:
        rows = [[toolchain.name, ", ".join(m["targets"][0]["precision"])] for toolchain, m in matrices.items()]
        print(table(["toolchain", "precisions"], rows))
        return 0
    if not {"--accept-nvidia-licence", "--accept-nvidia-license"} & set(options):
        sys.exit(
            "This pulls NVIDIA's software.\nIf you accept its licences: make gpu-check ARGS=--accept-nvidia-licence"
        )
    if absence := DockerRuntime().absence():
        sys.exit(f"NVIDIA's images need Docker, and {absence}\nRun `modelfarm doctor`.")
    cells = [cell for pair in matrices.items() for cell in checked(*pair, options, arguments.keep_images)]
    print(*(f"{gpu.name}, sm{gpu.architecture}, driver {gpu.driver}" for gpu in detected_gpus()), sep="\n")
    print("\n" + table(["toolchain", "precision", "result", ">size", ">time", "measures"], list(map(row, cells))))
    print(grouped([(cell["id"], cell["error"]) for cell in cells if cell["error"]], "Not built:"), end="")
    return int(any(cell["verdict"] != "verified" for cell in cells))


if __name__ == "__main__":
    sys.exit(main())

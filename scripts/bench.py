"""bench.py [CASE ...]: time whole modelfarm commands beside upstream's tools. docs/performance.md has the method.

It needs about 45 GB of disk under MODELFARM_HOME. The exit status is 1 if a target is missed or a file differs.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from by_hand import ByHand
from huggingface_hub import snapshot_download
from random_model import read_safetensors, save_tensors, write_random_model

from modelfarm.core.paths import home
from modelfarm.core.units import show_size
from modelfarm.store.hashes import sha256_of
from modelfarm.store.store import Store

LADDER = "Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS Q4_0 Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K Q8_0".split()  # noqa: SIM905
BARE = ("--no-imatrix", "--no-verify")
SMALL, LARGE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"
ONNX_MODELS = {"google-bert/bert-base-uncased": "fill-mask", SMALL: "text-generation-with-past"}
THREADS = os.cpu_count() or 1
AVX2_ONLY = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+f16c,+fma,+bmi,+bmi2"}
WORK = home() / "bench"


@dataclass(frozen=True)
class Timing:
    seconds: float
    files: dict[str, str]  # the SHA-256 of each type's; a peer whose bytes are not meant to match has none
    memory: int = 0


def model_folder(repo: str) -> Path:
    folder = WORK / "models" / repo.partition("/")[2]
    snapshot_download(repo, local_dir=folder, allow_patterns=["*.json", "*.txt", "README.md", "model.safetensors"])
    return folder


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        os.sync()
        yield Path(folder)


def ours(model: Path, types: Sequence[str], *options: str, keep_imatrix: Path | None = None, **target: Any) -> Timing:
    with scratch() as folder:
        matrix = {
            "models": [str(model)],
            "targets": [{"format": "gguf", "precision": types, **target}],
            "toolchains": {"avx2": {"extends": "llamacpp-0.7.0", "env": AVX2_ONLY}},
        }
        (folder / "matrix.yaml").write_text(json.dumps(matrix))
        runtime = () if "--runtime" in options else ("--runtime", "docker")
        command = [sys.executable, "-m", "modelfarm", "build", "matrix.yaml", "--store", "store", "--json"]
        started = time.monotonic()
        done = subprocess.run([*command, *runtime, *options], cwd=folder, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - started
        if done.returncode:
            sys.exit(done.stderr)
        cells = json.loads(done.stdout)["cells"]
        steps = [
            step for cell in cells for step in json.loads(Path(cell["path"], "manifest.json").read_bytes())["steps"]
        ]
        if keep_imatrix:
            store = Store(folder / "store")
            record = store.record(next(step["key"] for step in steps if step["task"].endswith("imatrix")))
            assert record
            shutil.copyfile(store.path(record.files["imatrix.gguf"]), keep_imatrix)
        files = {cell["precision"]: sha256_of(Path(cell["files"][0])) for cell in cells}
        return Timing(seconds, files, max(step["peak_memory"]["anonymous"] for step in steps))


class Upstream:
    """Each command is timed once, and a job's time is the sum of the commands that it takes."""

    def __init__(self, model: Path, precision: str, types: Sequence[str], imatrix: Path | None = None) -> None:
        with scratch() as folder:
            hand = ByHand(model, folder, THREADS)
            self._conversion = hand.convert(precision)
            options = ["--imatrix", Path(shutil.copy(imatrix, folder)).name] if imatrix else []
            self._seconds = {name: hand.quantize(name, *options) for name in types}
            self._files = {name: sha256_of(folder / f"{name}.gguf") for name in types}

    def job(self, types: Sequence[str], converting: bool = True) -> Timing:
        seconds = converting * self._conversion + sum(self._seconds[name] for name in types)
        return Timing(seconds, {name: self._files[name] for name in types})


class Report:
    def __init__(self) -> None:
        self.missed = False
        print("| Job | Upstream | modelfarm | Faster | Target | Files | Peak memory |\n|---|--:|--:|--:|--:|---|--:|")

    def row(self, job: str, mine: Timing, theirs: Timing | None = None, target: float = 1) -> None:
        cells = ["", f"{mine.seconds:.1f} s", "", "completes", ""]
        if theirs:
            ratio, same = theirs.seconds / mine.seconds, theirs.files in ({}, mine.files)
            self.missed |= ratio < target or not same
            cells = [
                f"{theirs.seconds:.1f} s",
                cells[1],
                f"{ratio:.1f}x",
                f"{target}x",
                "" if not theirs.files else "identical" if same else "DIFFER",
            ]
        print("|", " | ".join([job, *cells, show_size(mine.memory)]), "|", flush=True)


def ladder(report: Report) -> None:
    model = model_folder(LARGE)
    upstream = Upstream(model, "bf16", LADDER)
    report.row("1.7B, ladder", ours(model, LADDER, *BARE), upstream.job(LADDER), 6)
    report.row("1.7B, ladder, verified", ours(model, LADDER, "--no-imatrix"), upstream.job(LADDER), 2)
    report.row("1.7B, Q4_K_M", ours(model, ["Q4_K_M"], *BARE), upstream.job(["Q4_K_M"]), 3)
    report.row("1.7B, ladder, AVX2 only", ours(model, LADDER, *BARE, toolchain="avx2"), upstream.job(LADDER))
    pair = ["Q8_0", "Q4_K_M"]
    report.row("1.7B, Q8_0 and Q4_K_M in 512 MiB", ours(model, pair, *BARE, "--memory", "512M"), upstream.job(pair))
    with scratch() as folder:
        try:
            ByHand(model, folder, THREADS).convert("bf16", memory="640m")
            print("| 1.7B, upstream's converter in 640 MiB | completes |")
        except subprocess.CalledProcessError as error:
            print(f"| 1.7B, upstream's converter in 640 MiB | ends with status {error.returncode} |")


def native(report: Report) -> None:
    """Its llama.cpp is another version, so its files are compared in the tests and not here."""
    model = model_folder(LARGE)
    warm_up("--runtime", "native")
    for name, options in (("", BARE), (", verified", ("--no-imatrix",))):
        for runtime in ("docker", "native"):
            report.row(f"1.7B, ladder{name}, {runtime}", ours(model, LADDER, *options, "--runtime", runtime))


def imatrix(report: Report) -> None:
    model, matrix = model_folder(LARGE), WORK / "imatrix.gguf"
    report.row(
        "1.7B, Q8_0 and Q4_K_M, all defaults, in 1 GiB",
        ours(model, ["Q8_0", "Q4_K_M"], "--memory", "1G", keep_imatrix=matrix),
    )
    upstream = Upstream(model, "bf16", LADDER, matrix).job(LADDER, converting=False)
    report.row(
        "1.7B, ladder from a given imatrix", ours(model, LADDER, "--no-verify", imatrix_file=str(matrix)), upstream, 6
    )


def small(report: Report) -> None:
    with scratch() as folder:
        # Upstream's converter stops on the attention masks in GPT-2's checkpoint, so both get a copy without them.
        gpt2 = shutil.copytree(model_folder("openai-community/gpt2"), folder / "gpt2")
        tensors = read_safetensors(gpt2 / "model.safetensors")
        save_tensors(gpt2 / "model.safetensors", {n: t for n, t in tensors.items() if not n.endswith(".attn.bias")})
        for name, model, precision in (("135M", model_folder(SMALL), "bf16"), ("gpt2", gpt2, "f32")):
            upstream = Upstream(model, precision, LADDER)
            report.row(f"{name}, ladder", ours(model, LADDER, *BARE), upstream.job(LADDER))
            report.row(f"{name}, Q4_K_M", ours(model, ["Q4_K_M"], *BARE), upstream.job(["Q4_K_M"]))


def deep(report: Report) -> None:
    pair = ["Q8_0", "Q4_K_M"]
    for name, layers in (("Random 1B (4 layers)", 4), ("Random 6.7B (32 layers)", 32)):
        with scratch() as folder:
            model = write_random_model(folder / "random", model_folder(SMALL), layers, width=4096, hidden=11008)
            upstream = Upstream(model, "bf16", pair).job(pair)
            report.row(f"{name}, Q8_0 and Q4_K_M", ours(model, pair, *BARE), upstream)


def safetensors(report: Report) -> None:
    script = (
        "import sys, transformers as t;"
        "t.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype='float16').save_pretrained('saved');"
        "t.AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained('saved')"
    )
    options = ("--memory", "512M", "--no-verify")
    for name, repo, target in (("135M", SMALL, 1), ("1.7B", LARGE, 2)):
        model = model_folder(repo)
        with scratch() as folder:
            peer = Timing(
                ByHand(model, folder, THREADS, "reference").run("python3", "-c", script, f"/models/{model.name}"), {}
            )
        for runtime in ("docker", "native"):
            ours(model_folder(SMALL), ["bf16"], *options, "--runtime", runtime, format="safetensors")
            mine = ours(model, ["fp16"], *options, "--runtime", runtime, format="safetensors")
            report.row(f"{name}, safetensors fp16 in 512 MiB, {runtime}", mine, peer, target)


def onnx(report: Report) -> None:
    exporter = ("python3", "-m", "optimum.commands.optimum_cli", "export", "onnx")
    for runtime in ("docker", "native"):
        subprocess.run(
            [sys.executable, "-m", "modelfarm", "images", "build", "optimum-0.1", "--runtime", runtime], check=True
        )
    for repo, task in ONNX_MODELS.items():
        model = model_folder(repo)
        with scratch() as folder:
            hand = ByHand(model, folder, THREADS, "optimum-0.1")
            peer = Timing(hand.run(*exporter, "--model", f"/models/{model.name}", "--task", task, "exported"), {})
        within_two_seconds = round(peer.seconds / (peer.seconds + 2), 2)
        for runtime in ("docker", "native"):
            mine = ours(model, ["fp32"], "--no-verify", "--runtime", runtime, format="onnx")
            report.row(f"{model.name}, ONNX fp32, {runtime}", mine, peer, within_two_seconds)
        report.row(f"{model.name}, ONNX fp32, verified", ours(model, ["fp32"], format="onnx"))
        report.row(
            f"{model.name}, ONNX fp32, fp16 and int8",
            ours(model, ["fp32", "fp16", "int8"], "--no-verify", format="onnx"),
        )


def warm_up(*options: str, **target: Any) -> None:
    """Toolchains are installed and kernels compiled before anything is timed."""
    with scratch() as folder:
        model = write_random_model(folder / "warm", model_folder(SMALL), layers=1, width=256, hidden=256)
        ours(model, LADDER, *options, *BARE, **target)
        ours(model, LADDER, *options, "--no-verify", **target)
        ours(model, ["BF16"], *options, **target)


def main() -> int:
    cases = {case.__name__: case for case in (small, ladder, imatrix, native, deep, safetensors, onnx)}
    WORK.mkdir(parents=True, exist_ok=True)
    chosen = sys.argv[1:] or list(cases)
    if set(chosen) - {"safetensors", "onnx"}:
        warm_up()
        warm_up(toolchain="avx2")
    report = Report()
    for name in chosen:
        cases[name](report)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())

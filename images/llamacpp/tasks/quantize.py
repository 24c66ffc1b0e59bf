"""Write a batch of GGUF files from one conversion, each equal to what this toolchain's llama-quantize would write."""

from __future__ import annotations

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
from gguf import GGMLQuantizationType

from harness.step import Job, Step, StepError

from . import tools
from .conversion import Conversion
from .donors import copy_tensors, donor_for
from .encoder import Encoder, Sample, widen
from .finite import LARGEST_FLOAT16, finite_peaks, overflow
from .gguf_header import is_gguf, read_header
from .importance import FILE as IMATRIX_FILE
from .importance import Importance
from .one_pass import MODEL_FILE, OnePass, finite_peak
from .specimen import Layout, Specimen

_LEAST_COVERAGE = 0.5


def run(step: Step) -> None:
    tools.record_version(step)
    step.versions["numba"] = numba.__version__
    conversion, options, matrix = Conversion.of(step), [], None
    if "imatrix" in step.inputs:
        # Its path goes into the metadata, so it is given by a name that is the same everywhere.
        matrix = Path(IMATRIX_FILE)
        matrix.symlink_to(step.inputs["imatrix"] / IMATRIX_FILE)
        options = ["--imatrix", IMATRIX_FILE]
        if not is_gguf(matrix):
            raise StepError(
                "the importance matrix is not in GGUF format.\n"
                "Convert a .dat file with `llama-imatrix --in-file`, or give a text as `calibration`."
            )
    importance, encoder = Importance(matrix), Encoder()

    step.progress(0, "checking kernels against llama-quantize")
    specimen = Specimen(step, conversion, options)
    peaks = {
        conversion.tensors[name]: finite_peak(conversion, conversion.tensors[name], rows)
        for name, raw in specimen.samples.items()
        if (rows := widen(raw, conversion.tensors[name].type)) is not None
    }
    with ThreadPoolExecutor(step.threads) as pool:
        layouts = list(pool.map(lambda job: _layout(specimen, job), step.jobs))
    for tensor, peak in peaks.items():
        for job in step.jobs if peak > LARGEST_FLOAT16 else ():
            # llama-quantize refuses such a specimen without naming the tensor.
            job.error = job.error and overflow(conversion, tensor, peak, job.params["precision"])
    unmatched = {
        kind
        for kind, samples in _samples_by_type(conversion, specimen, importance, layouts).items()
        if not encoder.choose_route(kind, samples)
    }

    one_pass, by_upstream = OnePass(step, conversion, importance, encoder), []
    for number, (job, layout) in enumerate(zip(step.jobs, layouts, strict=True)):
        if layout and matrix:
            _check_coverage(job, layout, conversion, importance)
        if job.error:
            continue
        donor = donor_for(step, number)
        is_copied = donor and layout and copy_tensors(donor, job, layout)
        if layout and unmatched.isdisjoint(tensor.type for tensor in layout.tensors.values()):
            if not is_copied:
                one_pass.add(job, layout)
            _note_routes(job, layout, conversion, encoder)
        elif is_copied:
            _note_upstream(job)
        else:
            by_upstream.append(job)
    one_pass.run()
    if by_upstream:
        _run_llama_quantize(step, conversion, options, by_upstream)
    for job in step.jobs:
        if not job.error:
            _describe(job)


def _layout(specimen: Specimen, job: Job) -> Layout | None:
    job.result["notes"] = []
    try:
        return specimen.layout(job.params["precision"])
    except StepError as error:
        job.error = f"{error}\nChoose another type for this model."
    except ValueError:  # a tensor type that gguf-py does not know
        pass
    return None


def _samples_by_type(
    conversion: Conversion, specimen: Specimen, importance: Importance, layouts: list[Layout | None]
) -> dict[GGMLQuantizationType, list[Sample]]:
    expected = {
        (name, tensor.type): layout.samples[name]
        for layout in filter(None, layouts)
        for name, tensor in layout.tensors.items()
        if tensor.type != conversion.tensors[name].type
    }
    samples = defaultdict(list)
    for (name, kind), data in expected.items():
        source = conversion.tensors[name]
        samples[kind].append((source, specimen.samples[name], importance.of(source), data))
    return samples


def _check_coverage(job: Job, layout: Layout, conversion: Conversion, importance: Importance) -> None:
    # llama-imatrix measures the layers alone, not the embedding or the output head.
    quantized = [
        t for t in layout.tensors.values() if t.name.startswith("blk.") and t.type != conversion.tensors[t.name].type
    ]
    coverage = job.result["imatrix_coverage"] = round(importance.coverage(quantized), 4)
    finding = f"the importance matrix covers {coverage:.1%} of the layers' weights"
    if coverage < _LEAST_COVERAGE:
        job.error = f"{finding}.\nUse a matrix made for this model, or a longer and more varied `calibration` text."
    elif coverage < 1:
        job.result["notes"].append(f"{finding}; a longer `calibration` text would reach more")


def _note_routes(job: Job, layout: Layout, conversion: Conversion, encoder: Encoder) -> None:
    kinds = sorted({t.type for t in layout.tensors.values() if t.type != conversion.tensors[t.name].type})
    job.result["encoded_by"] = {kind.name: encoder.routes[kind] for kind in kinds}
    if slow := [kind.name for kind in kinds if kind in encoder.disagreed]:
        job.result["notes"].append(f"{', '.join(slow)} went through libggml: the fast kernel rounds otherwise here")


def _run_llama_quantize(step: Step, conversion: Conversion, options: list[str], jobs: list[Job]) -> None:
    tensor, peak = max(finite_peaks(conversion).items(), key=lambda item: item[1])
    whole = conversion.assemble(Path("whole.gguf"))
    for job in jobs:
        if job.params["precision"] == "F16" and peak > LARGEST_FLOAT16:
            job.error = overflow(conversion, tensor, peak, "F16")
            continue
        try:
            step.run("llama-quantize", *options, whole, job.out / MODEL_FILE, job.params["precision"], step.threads)
        except StepError as error:
            job.error = str(error)
        _note_upstream(job)


def _note_upstream(job: Job) -> None:
    job.result["encoded_by"] = {"all": "llama-quantize"}
    job.result["notes"].append("llama-quantize wrote the whole file: the fast path does not match this toolchain")


def _describe(job: Job) -> None:
    tensors = read_header(job.out / MODEL_FILE).tensors.values()
    weights = sum(tensor.weights for tensor in tensors)
    job.result.update(
        weights=weights,
        bits_per_weight=round(8 * sum(tensor.size for tensor in tensors) / weights, 3),
        tensor_types=dict(Counter(tensor.type.name for tensor in tensors)),
    )

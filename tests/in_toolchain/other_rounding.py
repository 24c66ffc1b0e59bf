"""The quantize task as on a machine where the Q4_K kernel disagrees with ggml. A stand-in for such a machine."""

import os

from llamacpp.tasks import kernels, quantize


def run(step):
    exact = kernels.quantize

    def inexact(name, rows, importance):
        packed = exact(name, rows, importance)
        if name == "Q4_K":
            packed[-1, -1] ^= 1
        return packed

    kernels.quantize = inexact
    if step.job.params.get("without_library"):
        os.environ["GGML_LIBRARY"] = "no-such-library.so"
    quantize.run(step)

"""The types that llama-quantize offers."""

from __future__ import annotations

import re

# Typical bits a weight, with the tensors that each mix keeps wider. They only predict disk and memory.
BITS = {
    "F32": 32, "F16": 16, "BF16": 16, "Q8_0": 8.5, "MXFP4_MOE": 8.5, "Q6_K": 6.6,
    "Q5_1": 6.1, "Q5_K_M": 5.8, "Q5_K_S": 5.6, "Q5_0": 5.6,
    "Q4_1": 5.2, "Q4_K_M": 5.0, "Q4_K_S": 4.7, "Q4_0": 4.7, "IQ4_NL": 4.7, "IQ4_XS": 4.5,
    "Q3_K_L": 4.4, "Q3_K_M": 4.1, "Q3_K_S": 3.7, "IQ3_M": 3.8, "IQ3_S": 3.7, "IQ3_XS": 3.6, "IQ3_XXS": 3.3,
    "Q2_K": 3.2, "Q2_K_S": 3.0, "Q2_0": 2.6, "IQ2_M": 3.0, "IQ2_S": 2.8, "IQ2_XS": 2.6, "IQ2_XXS": 2.4,
    "IQ1_M": 2.2, "IQ1_S": 2.1, "Q1_0": 1.5, "TQ2_0": 2.5, "TQ1_0": 2.2,
}  # fmt: skip
_ALIASES = {"FP32": "F32", "FP16": "F16", "Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}
SPELLINGS = {name: name for name in BITS} | _ALIASES

FLOATS = frozenset({"F32", "F16", "BF16"})
NEED_IMATRIX = frozenset({"Q2_K_S", "IQ3_XS", "IQ3_XXS", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"})
# Five bits or fewer, less the types whose quantizer ignores importance.
GAIN_FROM_IMATRIX = frozenset(name for name in BITS if re.match(r"I?Q[1-5]", name)) - {"Q1_0", "Q2_0"}


def predicted_bits(precision: str, width: int) -> float:
    """K- and I-quants hold rows in multiples of 256. For other widths, wider types stand in."""
    bits = BITS[precision]
    return bits if width % 256 == 0 or precision in FLOATS else min(8.5, max(5.3, bits + 1.5))

"""The ggml types that have a kernel."""

from functools import partial

from .affine_blocks import encode_q2_k, encode_q4_k, encode_q5_k
from .codebook_blocks import encode_iq4_nl, encode_iq4_xs
from .small_blocks import encode_affine, encode_q8_0, encode_symmetric
from .symmetric_blocks import encode_q3_k, encode_q6_k
from .tiles import Format

FORMATS = {
    "Q4_0": Format(32, 18, partial(encode_symmetric, bits=4), uses_row_variance=True),
    "Q4_1": Format(32, 20, partial(encode_affine, bits=4), registers=4, uses_row_variance=True),
    "Q5_0": Format(32, 22, partial(encode_symmetric, bits=5), uses_row_variance=True),
    "Q5_1": Format(32, 24, partial(encode_affine, bits=5), registers=4, uses_row_variance=True),
    "Q8_0": Format(32, 34, encode_q8_0, uses_importance=False),
    "Q2_K": Format(256, 84, encode_q2_k, registers=4),
    "Q3_K": Format(256, 110, encode_q3_k, registers=4),
    "Q4_K": Format(256, 144, encode_q4_k, registers=4),
    "Q5_K": Format(256, 176, encode_q5_k, registers=4),
    "Q6_K": Format(256, 210, encode_q6_k),
    "IQ4_NL": Format(32, 18, encode_iq4_nl),
    "IQ4_XS": Format(256, 136, encode_iq4_xs),
}

"""A cell's options with every default filled in: all that its commands and checks follow from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .network import Network
from .precisions import DTYPES, PRECISIONS, Precision

# NVIDIA's default. More tokens in one pass only take memory from the KV cache.
_TOKENS_AT_ONCE = 8192


@dataclass(frozen=True)
class Order:
    network: Network
    architecture: int | None  # the GPU's
    precision: str
    dtype: str  # of activations, and of the weights that stay unquantized
    kv_cache: str | None
    tp: int
    pp: int
    batch: int
    input: int
    output: int
    gemm_plugin: bool

    @property
    def kind(self) -> Precision:
        return PRECISIONS[self.precision]

    @property
    def ranks(self) -> int:
        return self.tp * self.pp

    @property
    def tokens_at_once(self) -> int:
        return max(self.input, min(_TOKENS_AT_ONCE, self.batch * self.input))

    @property
    def is_calibrated(self) -> bool:
        return self.kind.calibrated or bool(self.kv_cache)

    @property
    def is_lossless(self) -> bool:
        return self.precision in DTYPES and not self.kv_cache

    def expected(self) -> dict[str, Any]:
        """What the checkpoint's files must say. No limit is in it, so that changing one converts nothing again."""
        network = self.network
        is_llama = network.architecture in ("LlamaForCausalLM", "MistralForCausalLM")
        return {
            "dtype": DTYPES[self.dtype],
            "algorithm": self.kind.algorithm,
            "bits": self.kind.bits,
            "kv_cache": self.kv_cache and self.kv_cache.upper(),
            "tp": self.tp,
            "pp": self.pp,
            "layers": network.layers,
            "width": network.width,
            "heads": network.heads,
            "vocabulary": network.vocabulary,
            "matrices": network.matrices(self.tp),
            "rotary_base": network.rotary_base,
            "rotary_scaling": is_llama and bool(network.scaling),
        }

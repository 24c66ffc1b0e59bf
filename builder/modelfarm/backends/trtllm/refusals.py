"""Combinations that cannot work, each refused with the nearest one that can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from modelfarm.backends.nvidia import nearest, runs_on, serves
from modelfarm.core.errors import FarmError
from modelfarm.core.gpus import Gpu
from modelfarm.core.graph import Toolchain

from .order import Order
from .precisions import INTEGERS, NO_INTEGERS, PRECISIONS, WITHOUT_ENGINES
from .releases import builds_engines, release_of, script_for

_SERVED_WITHOUT_ENGINES = tuple(
    f"{name}ForCausalLM" for name in ("Llama", "Mistral", "Qwen2", "Qwen3", "Gemma3", "Phi3")
)


def _what(order: Order) -> str:
    return order.precision + (f" with an {order.kv_cache} KV cache" if order.kv_cache else "")


def _lack(order: Order, toolchain: Toolchain) -> str | None:
    """What the toolchain cannot do for this order, if anything."""
    model = order.network.architecture
    if not builds_engines(toolchain):
        if order.precision not in WITHOUT_ENGINES or order.kv_cache == "int8":
            return f"builds no engines, and has no {_what(order)} checkpoints"
        return None if model in _SERVED_WITHOUT_ENGINES else f"does not serve a {model}"
    release = release_of(toolchain)
    if model not in release["models"]:
        return f"cannot convert a {model}"
    if unknown := [trait for trait in order.network.traits if trait not in release["traits"]]:
        return f"cannot convert a model with {unknown[0]}"
    for key, kind, ranks in (("tp", "tensor", order.tp), ("pp", "pipeline", order.pp)):
        if ranks > 1 and key not in release["models"][model]:
            return f"has no {kind} parallelism for a {model}"
    if not (script := script_for(order, release)):
        return f"has no {_what(order)} for a {model}"
    if order.network.scaling and "drops_scaling" in {*script, *release["models"][model]}:
        return f"loses the model's rotary scaling in {_what(order)}"
    if order.architecture in NO_INTEGERS and order.precision in INTEGERS:
        return f"has no {order.precision} engines for sm{order.architecture}"
    if order.precision == "int8-sq" and order.dtype not in release["smoothquant_dtypes"]:
        return f"has no int8-sq in {order.dtype}"
    return None


def _fits_gpu(precision: str, order: Order) -> bool:
    return not order.architecture or order.architecture >= PRECISIONS[precision].oldest_gpu


def _closest(wanted: int, most: int, works: Callable[[int], bool]) -> str:
    found = sorted(filter(works, range(1, most + 1)), key=lambda count: abs(count - wanted))[:2]
    return " or ".join(map(str, sorted(found)))


def _other_precisions(order: Order, toolchain: Toolchain) -> list[str]:
    def works(name: str) -> bool:
        return _fits_gpu(name, order) and not _lack(replace(order, precision=name), toolchain)

    def distance(name: str) -> tuple[int, bool]:
        return abs(PRECISIONS[name].bits - order.kind.bits), name != order.kind.instead

    return sorted(filter(works, PRECISIONS), key=distance)[:2]


def _require_gpu(order: Order, toolchain: Toolchain) -> None:
    for option, name in (("precision", order.precision), ("dtype", order.dtype), ("kv_cache", order.kv_cache)):
        if name and not _fits_gpu(name, order):
            instead = (option == "precision" and _other_precisions(order, toolchain)) or [PRECISIONS[name].instead]
            raise FarmError(
                f"{name} needs an sm{PRECISIONS[name].oldest_gpu} GPU or a later one, not sm{order.architecture}.\n"
                f"Set `{option}` to {' or '.join(instead)}."
            )
    if order.kv_cache == "int8" and order.architecture in NO_INTEGERS:
        raise FarmError(f"sm{order.architecture} cannot have an int8 KV cache.\nSet `kv_cache` to fp8.")


def _require_even_split(order: Order) -> None:
    network = order.network
    if not network.splits(order.tp):
        raise FarmError(
            f"its {network.heads} heads ({network.kv_heads} for keys) and {network.hidden} hidden units cannot be "
            f"split {order.tp} ways.\nSet `tensor_parallel` to {_closest(order.tp, network.heads, network.splits)}."
        )
    if network.layers % order.pp:
        stages = _closest(order.pp, network.layers, lambda count: network.layers % count == 0)
        raise FarmError(
            f"its {network.layers} layers cannot be split {order.pp} ways.\nSet `pipeline_parallel` to {stages}."
        )
    if order.precision == "int4-awq" and not network.awq_block(order.tp):
        fewer = ", or a lower `tensor_parallel`" if network.awq_block(1) else ""
        raise FarmError(f"int4-awq needs each rank's matrices in blocks of 64 columns.\nChoose 8 bits{fewer}.")


def refuse_the_impossible(order: Order, toolchain: Toolchain, gpus: Sequence[Gpu]) -> None:
    def works(other: Toolchain) -> bool:
        here = [gpu for gpu in gpus if gpu.architecture == order.architecture]
        fits = not order.architecture or serves(other, order.architecture)
        return fits and all(runs_on(other, gpu) for gpu in here) and not _lack(order, other)

    _require_gpu(order, toolchain)
    if order.precision == "fp8" and order.kv_cache == "int8":
        raise FarmError("fp8 cannot have an int8 KV cache.\nSet `kv_cache` to fp8.")
    if lack := _lack(order, toolchain):
        others = _other_precisions(order, toolchain)
        remedy = nearest(toolchain, works) + (f"; this one has {' and '.join(others)}" if others else "")
        raise FarmError(f"{toolchain.name} {lack}.\n{remedy}.")
    _require_even_split(order)
    if not works(toolchain):
        raise FarmError(
            f"{toolchain.name} needs NVIDIA's driver {toolchain.row['driver']} or later, and this machine has "
            f"{gpus[0].driver}.\n{nearest(toolchain, works)}, or upgrade the driver."
        )

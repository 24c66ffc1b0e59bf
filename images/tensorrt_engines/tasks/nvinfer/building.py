"""From an ONNX file to an engine, in each version's way."""

import os
from pathlib import Path
from typing import Any, Dict, Optional

from .api import Api, RefusedError, type_name

# Later versions default to all of the GPU's memory, and 7 to none.
_WORKSPACE_OF_SEVEN = 1 << 30


def _network(api: Api, builder: Any, strongly_typed: bool) -> Any:
    flags = api.trt.NetworkDefinitionCreationFlag
    return builder.create_network(1 << int(flags.STRONGLY_TYPED if strongly_typed else flags.EXPLICIT_BATCH))


def _parse(api: Api, parser: Any, graph: Path) -> None:
    # Only a parser that knows the file's place finds its external data.
    if not (parser.parse(graph.read_bytes()) if api.is_seven else parser.parse_from_file(str(graph))):
        errors = [" ".join(str(parser.get_error(index)).split()) for index in range(parser.num_errors)]
        raise RefusedError(f"TensorRT cannot read {graph.name}: {'; '.join(errors[:2])[:600]}")


def _config(api: Api, builder: Any, request: Dict[str, Any]) -> Any:
    trt, config = api.trt, builder.create_builder_config()
    if api.is_seven:
        config.max_workspace_size = request["workspace"] or _WORKSPACE_OF_SEVEN
    else:
        config.clear_flag(trt.BuilderFlag.TF32)  # on by default, it leaves fp32 products ten bits
        if request["workspace"]:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request["workspace"])
    if request["precision"] == "fp16" and not request["strongly_typed"]:
        config.set_flag(trt.BuilderFlag.FP16)
    if api.is_rtx:
        target = f"SM{request['architecture']}"
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(getattr(trt.ComputeCapability, target), 0):
            raise RefusedError(f"TensorRT-RTX does not build for {target}")
    return config


def _add_profile(builder: Any, config: Any, network: Any, shapes: Dict[str, Any]) -> None:
    dynamic = [tensor for tensor in map(network.get_input, range(network.num_inputs)) if -1 in tuple(tensor.shape)]
    if dynamic:
        profile = builder.create_optimization_profile()
        for tensor in dynamic:
            profile.set_shape(tensor.name, *map(tuple, shapes[tensor.name]))
        config.add_optimization_profile(profile)


def _timing_cache(config: Any, path: Path) -> Any:
    """An empty one replaces one that is damaged, or that another driver or GPU wrote."""
    for stored in (path.read_bytes() if path.exists() else b"", b""):
        cache = config.create_timing_cache(stored)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    return None


def _keep(cache: Any, path: Path) -> None:
    unfinished = path.with_suffix(".new")
    with unfinished.open("wb") as file:
        file.write(cache.serialize())
    os.replace(unfinished, path)


def _serialized(api: Api, builder: Any, network: Any, config: Any) -> Optional[Any]:
    if not api.is_seven:
        return builder.build_serialized_network(network, config)
    engine = builder.build_engine(network, config)
    return None if engine is None else engine.serialize()


def build(api: Api, request: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the types of the engine's inputs, which before TensorRT 10 are narrower than the graph's."""
    graph, builder = Path(request["graph"]), api.trt.Builder(api.logger)
    network = _network(api, builder, request["strongly_typed"])
    parser = api.trt.OnnxParser(network, api.logger)  # it owns the weights until the engine is built
    _parse(api, parser, graph)
    config = _config(api, builder, request)
    _add_profile(builder, config, network, request["shapes"])
    # 7 has no timing cache. TensorRT-RTX times nothing, and would ask for a GPU to open one.
    cache = None if api.is_seven or api.is_rtx else _timing_cache(config, Path(request["timing_cache"]))
    engine = _serialized(api, builder, network, config)
    if engine is None:
        raise RefusedError(f"TensorRT built no engine from {graph.name}")
    with open(request["engine"], "wb") as file:
        file.write(engine)
    if cache is not None:
        _keep(config.get_timing_cache(), Path(request["timing_cache"]))
    return {tensor.name: type_name(tensor.dtype) for tensor in map(network.get_input, range(network.num_inputs))}

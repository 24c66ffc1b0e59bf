"""Run an engine on raw files, and time it."""

import statistics
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, Sequence

from .api import Api, RefusedError, type_name
from .device import Device

_WARM_UPS, _TIMED_RUNS = 3, 15


class _ByName:
    """TensorRT 8.5 and later."""

    def __init__(self, api: Api, engine: Any, context: Any) -> None:
        self._engine, self._context = engine, context  # a context must not outlive its engine
        self.types = {n: engine.get_tensor_dtype(n) for n in map(engine.get_tensor_name, range(engine.num_io_tensors))}
        self.inputs = [name for name in self.types if engine.get_tensor_mode(name) == api.trt.TensorIOMode.INPUT]

    def set_shape(self, name: str, shape: Sequence[int]) -> Any:
        return self._context.set_input_shape(name, tuple(shape))

    def shape(self, name: str) -> List[int]:
        return list(self._context.get_tensor_shape(name))

    def bound(self, addresses: Dict[str, int], stream: Any) -> Callable[[], Any]:
        for name, address in addresses.items():
            self._context.set_tensor_address(name, address)
        return lambda: self._context.execute_async_v3(stream)


class _ByIndex:
    """TensorRT 7's bindings."""

    def __init__(self, api: Api, engine: Any, context: Any) -> None:
        self._engine, self._context = engine, context
        self._indices = {engine.get_binding_name(index): index for index in range(engine.num_bindings)}
        self.types = {name: engine.get_binding_dtype(index) for name, index in self._indices.items()}
        self.inputs = [name for name, index in self._indices.items() if engine.binding_is_input(index)]

    def set_shape(self, name: str, shape: Sequence[int]) -> Any:
        return self._context.set_binding_shape(self._indices[name], tuple(shape))

    def shape(self, name: str) -> List[int]:
        return list(self._context.get_binding_shape(self._indices[name]))

    def bound(self, addresses: Dict[str, int], stream: Any) -> Callable[[], Any]:
        ordered = [addresses[name] for name in sorted(self._indices, key=self._indices.__getitem__)]
        return lambda: self._context.execute_async_v2(ordered, stream)


def _milliseconds(execute: Callable[[], Any], device: Device) -> float:
    started = time.perf_counter()
    if not execute():
        raise RefusedError("the engine did not run")
    device.wait()
    return 1000 * (time.perf_counter() - started)


def _call(api: Api, tensors: Any, device: Device, call: Dict[str, Any], earlier: List[Any]) -> Dict[str, Any]:
    addresses = {}
    for name in tensors.inputs:
        given = call["inputs"][name]
        if "call" in given:
            given = earlier[given["call"]]["outputs"][given["output"]]
        if given["type"] != type_name(tensors.types[name]):
            raise RefusedError(f"the engine takes {name} as {type_name(tensors.types[name])}, not {given['type']}")
        if tensors.set_shape(name, given["shape"]) is False:
            raise RefusedError(f"the engine does not take {name} in the shape {given['shape']}")
        addresses[name] = device.upload(Path(given["file"]).read_bytes())
    shapes = {name: tensors.shape(name) for name in tensors.types if name not in tensors.inputs}
    sizes = {name: api.trt.volume(shape) * tensors.types[name].itemsize for name, shape in shapes.items()}
    for name, size in sizes.items():
        if min(shapes[name], default=0) < 0:
            raise RefusedError(f"the engine cannot tell the shape of {name} from its inputs")
        addresses[name] = device.allocate(size)
    execute = tensors.bound(addresses, device.stream)
    device.wait()
    times = [_milliseconds(execute, device) for _ in range(_WARM_UPS + _TIMED_RUNS if call["timed"] else 1)]
    outputs = {}
    for index, name in enumerate(sorted(set(call["wanted"]) & set(shapes))):
        path = Path(call["folder"], f"output{index}")
        path.write_bytes(device.download(addresses[name], sizes[name]))
        outputs[name] = {"file": str(path), "shape": shapes[name], "type": type_name(tensors.types[name])}
    device.release()
    return {"outputs": outputs, "milliseconds": statistics.median(times[_WARM_UPS:] or [0.0])}


def _loaded(api: Api, runtime: Any, path: Path) -> Any:
    engine = runtime.deserialize_cuda_engine(path.read_bytes())
    context = None if engine is None else engine.create_execution_context()
    if context is None:
        raise RefusedError(f"TensorRT cannot load {path.name} on this GPU")
    return (_ByIndex if api.is_seven else _ByName)(api, engine, context)


def run(api: Api, request: Dict[str, Any]) -> List[Dict[str, Any]]:
    """An input of a call is a file, or an output of an earlier call."""
    device, runtime = Device(), api.trt.Runtime(api.logger)
    engines = {path: _loaded(api, runtime, Path(path)) for path in {call["engine"] for call in request["calls"]}}
    results: List[Dict[str, Any]] = []
    for call in request["calls"]:
        results.append(_call(api, engines[call["engine"]], device, call, results))
    return results

"""The TensorRT that STAND_IN_TENSORRT names, with only the calls that its version has, running on onnxruntime.

With STAND_IN_FAULT=mask, its engines ignore the attention mask.
"""

import enum
import math
import os
import pickle
from types import SimpleNamespace

import numpy as np
import stand_in_cuda  # noqa: F401  (it takes the place of the driver)

__version__ = os.environ["STAND_IN_TENSORRT"]
MAJOR = int(__version__.split(".")[0])
volume = math.prod
_CACHE_MARK = b"timings"


def _enumeration(name, **spans):
    return enum.IntEnum(name, {word: i for i, (word, span) in enumerate(spans.items()) if span[0] <= MAJOR <= span[1]})


def between(first, last):
    """Leaves a method out of other versions."""

    def absent(_):
        raise AttributeError(f"TensorRT {MAJOR} has no such call")

    return lambda method: method if first <= MAJOR <= last else property(absent)


NetworkDefinitionCreationFlag = _enumeration("Creation", EXPLICIT_BATCH=(7, 10), STRONGLY_TYPED=(10, 11))
BuilderFlag = _enumeration("BuilderFlag", FP16=(7, 10), TF32=(8, 11))
MemoryPoolType = _enumeration("MemoryPoolType", WORKSPACE=(8, 11))
TensorIOMode = _enumeration("TensorIOMode", INPUT=(8, 11), OUTPUT=(8, 11))


class DataType(enum.Enum):
    FLOAT, INT32, INT64 = "float32", "int32", "int64"

    @property
    def itemsize(self):
        return np.dtype(self.value).itemsize


class Logger(int):
    WARNING = 2


class Network:
    def __init__(self, flags):
        assert MAJOR >= 10 or flags & 1, "ONNX needs an explicit batch"
        self.strongly_typed, self.inputs = MAJOR >= 11 or bool(flags & 2), []

    num_inputs = property(lambda self: len(self.inputs))

    def get_input(self, index):
        return self.inputs[index]


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, content):
        import onnx

        model = onnx.load_from_string(content)
        if model.opset_import[0].version > {7: 11, 8: 17}.get(MAJOR, 20):
            return False
        weights = {weight.name for weight in model.graph.initializer}
        for tensor in (tensor for tensor in model.graph.input if tensor.name not in weights):
            kind = tensor.type.tensor_type
            dtype = {1: DataType.FLOAT, 7: DataType.INT64 if MAJOR >= 10 else DataType.INT32}[kind.elem_type]
            shape = [dimension.dim_value or -1 for dimension in kind.shape.dim]
            self._network.inputs.append(SimpleNamespace(name=tensor.name, dtype=dtype, shape=shape))
        self._network.graph = content
        return True

    @between(8, 11)
    def parse_from_file(self, path):
        with open(path, "rb") as file:
            return self.parse(file.read())


class Profile(dict):
    def set_shape(self, name, least, usual, most):
        assert all(a <= b <= c for a, b, c in zip(least, usual, most, strict=True))
        self[name] = least, most


class TimingCache(bytearray):
    def serialize(self):
        return bytes(self)


class Config:
    __slots__ = ("cache", "flags", "profile", "workspace", *(["max_workspace_size"] if MAJOR <= 8 else []))

    def __init__(self):
        self.flags, self.profile, self.cache = {"TF32"} if MAJOR >= 8 else set(), {}, None

    def set_flag(self, flag):
        self.flags.add(flag.name)

    def clear_flag(self, flag):
        self.flags.discard(flag.name)

    def add_optimization_profile(self, profile):
        self.profile = dict(profile)

    @between(8, 11)
    def set_memory_pool_limit(self, pool, size):
        self.workspace = size

    @between(8, 11)
    def create_timing_cache(self, stored):
        return TimingCache(stored or _CACHE_MARK) if stored.startswith(_CACHE_MARK) or not stored else None

    @between(8, 11)
    def set_timing_cache(self, cache, ignore_mismatch):
        self.cache = cache
        return True

    @between(8, 11)
    def get_timing_cache(self):
        return self.cache


class Builder:
    def __init__(self, logger):
        assert os.environ["CUDA_VISIBLE_DEVICES"].startswith("GPU-"), "even parsing needs a GPU"
        self.create_network, self.create_builder_config, self.create_optimization_profile = Network, Config, Profile

    def _plan(self, network, config):
        assert not (network.strongly_typed and "FP16" in config.flags)
        if any(-1 in tensor.shape and tensor.name not in config.profile for tensor in network.inputs):
            return None
        plan = {
            "graph": network.graph,
            "types": {tensor.name: tensor.dtype.value for tensor in network.inputs},
            "profile": config.profile,
            "flags": config.flags,
            "workspace": config.max_workspace_size if MAJOR == 7 else getattr(config, "workspace", None),
            "timed_before": config.cache and config.cache.count(b"+"),
        }
        if config.cache is not None:
            config.cache += b"+"
        return pickle.dumps(plan)

    @between(7, 8)
    def build_engine(self, network, config):
        plan = self._plan(network, config)
        return plan and SimpleNamespace(serialize=lambda: plan)

    @between(8, 11)
    def build_serialized_network(self, network, config):
        return self._plan(network, config)


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, content):
        from stand_in_engine import Engine

        return Engine(pickle.loads(content))

"""The stand-in's engine, which is also its own execution context."""

import os

import numpy as np
import onnxruntime
import stand_in_cuda as cuda
from tensorrt import DataType, TensorIOMode, between


class Engine:
    def __init__(self, plan):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._plan, self._session = plan, onnxruntime.InferenceSession(plan["graph"], options)
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._names = sorted([*plan["types"], *self._outputs], reverse=True)  # an order that nobody would assume
        self._shapes, self._addresses, self._last = {}, {}, (None, None)

    def create_execution_context(self):
        return self

    def _type(self, name):
        return DataType(self._plan["types"].get(name, "float32"))

    def _set_shape(self, name, shape):
        self._shapes[name] = shape
        least, most = self._plan["profile"].get(name, (shape, shape))
        return all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True))

    def _computed(self, inputs):
        key = [(array.shape, array.tobytes()) for array in inputs.values()]
        if key != self._last[0]:
            fed = {name: array.astype(np.int64) if array.dtype == np.int32 else array for name, array in inputs.items()}
            self._last = key, dict(zip(self._outputs, self._session.run(None, fed), strict=True))
        return self._last[1]

    def _shape(self, output):
        ones = {name: np.ones(self._shapes[name], kind) for name, kind in self._plan["types"].items()}
        return self._computed(ones)[output].shape

    def _execute(self, addresses, stream):
        assert stream == cuda.STREAM and set(addresses) == set(self._names)
        inputs = {
            name: np.ndarray(self._shapes[name], kind, cuda.memory[addresses[name]])
            for name, kind in self._plan["types"].items()
        }
        if os.environ.get("STAND_IN_FAULT") == "mask":
            inputs["attention_mask"] = np.ones_like(inputs["attention_mask"])
        for name, array in self._computed(inputs).items():
            np.ndarray(array.shape, array.dtype, cuda.memory[addresses[name]])[...] = array
        cuda.state.add("running")
        return True

    by_index, by_name = between(7, 8), between(8, 11)

    num_bindings = by_index(property(lambda self: len(self._names)))
    get_binding_name = by_index(lambda self, index: self._names[index])
    get_binding_dtype = by_index(lambda self, index: self._type(self._names[index]))
    binding_is_input = by_index(lambda self, index: self._names[index] not in self._outputs)
    set_binding_shape = by_index(lambda self, index, shape: self._set_shape(self._names[index], shape))
    get_binding_shape = by_index(lambda self, index: self._shape(self._names[index]))
    execute_async_v2 = by_index(
        lambda self, bindings, stream: self._execute(dict(zip(self._names, bindings, strict=True)), stream)
    )

    num_io_tensors = by_name(property(lambda self: len(self._names)))
    get_tensor_name = by_name(lambda self, index: self._names[index])
    get_tensor_dtype = by_name(_type)
    get_tensor_mode = by_name(lambda self, name: TensorIOMode["OUTPUT" if name in self._outputs else "INPUT"])
    set_input_shape = by_name(_set_shape)
    get_tensor_shape = by_name(_shape)
    set_tensor_address = by_name(lambda self, name, address: self._addresses.update({name: address}))
    execute_async_v3 = by_name(lambda self, stream: self._execute(self._addresses, stream))

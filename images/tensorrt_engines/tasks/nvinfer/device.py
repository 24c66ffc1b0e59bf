"""Memory on the GPU, through the driver's own library: the one part of CUDA that every toolchain has."""

import ctypes
from typing import List

from .api import RefusedError


class Device:
    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._allocated: List[int] = []
        device, context, stream = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)  # a step sees only the GPU that it has leased
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)  # the context that TensorRT uses
        self._call("cuCtxSetCurrent", context)
        self._call("cuStreamCreate", ctypes.byref(stream), 0)
        self.stream = stream.value

    def _call(self, function: str, *arguments: object) -> None:
        status = getattr(self._driver, function)(*arguments)
        if status:
            name = ctypes.c_char_p()
            self._driver.cuGetErrorName(status, ctypes.byref(name))
            raise RefusedError(f"{function} failed with {(name.value or b'error').decode()} ({status})")

    def allocate(self, size: int) -> int:
        address = ctypes.c_uint64()
        self._call(
            "cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(max(size, 1))
        )  # even an empty tensor needs one
        self._allocated.append(address.value)
        return address.value

    def upload(self, content: bytes) -> int:
        address = self.allocate(len(content))
        if content:
            self._call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), content, ctypes.c_size_t(len(content)))
        return address

    def download(self, address: int, size: int) -> memoryview:
        content = ctypes.create_string_buffer(size)
        if size:
            self._call("cuMemcpyDtoH_v2", content, ctypes.c_uint64(address), ctypes.c_size_t(size))
        return memoryview(content)

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def release(self) -> None:
        while self._allocated:
            self._call("cuMemFree_v2", ctypes.c_uint64(self._allocated.pop()))

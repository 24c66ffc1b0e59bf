"""libcuda.so.1 on the host's memory. It refuses a call out of order, and a copy beyond an allocation."""

import ctypes

STREAM = 0x57
memory = {}
state = set()


class Driver:
    def cuInit(self, flags):
        state.add("initialized")

    def cuDeviceGet(self, device, ordinal):
        assert "initialized" in state and ordinal == 0

    def cuDevicePrimaryCtxRetain(self, context, device):
        context._obj.value = 1

    def cuCtxSetCurrent(self, context):
        assert context.value == 1
        state.add("current")

    def cuStreamCreate(self, stream, flags):
        assert "current" in state
        stream._obj.value = STREAM

    def cuMemAlloc_v2(self, address, size):
        assert "current" in state and size.value > 0
        address._obj.value = (1 << 40) + max(memory, default=0)
        memory[address._obj.value] = bytearray(size.value)

    def cuMemcpyHtoD_v2(self, address, content, size):
        memoryview(memory[address.value])[: size.value] = content

    def cuMemcpyDtoH_v2(self, content, address, size):
        assert "running" not in state and size.value <= len(memory[address.value])
        ctypes.memmove(content, bytes(memory[address.value]), size.value)

    def cuCtxSynchronize(self):
        state.discard("running")

    def cuMemFree_v2(self, address):
        del memory[address.value]


_real = ctypes.CDLL
ctypes.CDLL = lambda name, *more, **options: Driver() if name == "libcuda.so.1" else _real(name, *more, **options)

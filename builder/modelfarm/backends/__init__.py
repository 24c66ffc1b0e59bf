"""Each backend turns one requested cell into steps. Nothing here reads a file or runs anything."""

from .base import BackendTarget
from .gguf import GgufTarget
from .onnx import OnnxTarget
from .safetensors import SafetensorsTarget
from .tensorrt import TensorRtTarget
from .trtllm import TrtllmTarget

FORMATS: dict[str, type[BackendTarget]] = {
    "gguf": GgufTarget,
    "safetensors": SafetensorsTarget,
    "onnx": OnnxTarget,
    "tensorrt": TensorRtTarget,
    "trtllm": TrtllmTarget,
}

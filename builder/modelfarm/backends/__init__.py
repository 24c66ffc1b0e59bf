"""Each backend turns one requested cell into steps. Nothing here reads a file or runs anything."""

from .gguf import GgufTarget

FORMATS = {"gguf": GgufTarget}

"""A build farm for Hugging Face models. Its Python API, in api/public.py, is imported when first used."""

import importlib

__version__ = "0.1.0"

TYPE_CHECKING = False  # importing typing would slow every command down
if TYPE_CHECKING:
    from .api.public import *  # noqa: F403
else:

    def __getattr__(name):
        # Python asks for a submodule here before it imports it.
        if name in ("build", "plan", "__all__") or name[:1].isupper():
            public = importlib.import_module(".api.public", __name__)
            if name in (*public.__all__, "__all__"):
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]

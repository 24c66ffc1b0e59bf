"""What a worker tells of itself on joining, and whether a driver may use it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import modelfarm
from modelfarm.core.gpus import Gpu
from modelfarm.core.keys import digest_of_files
from modelfarm.core.paths import IMAGES
from modelfarm.runtimes.base import Resources


@cache
def installation() -> str:
    """Two checkouts can have one version and other code, so it goes by the files."""
    package = Path(modelfarm.__file__).parent
    files = {f"builder/{p.relative_to(package)}": p for p in package.rglob("*.py") if not p.is_relative_to(IMAGES)}
    for path in filter(Path.is_file, IMAGES.rglob("[!.]*")):
        parts = path.relative_to(IMAGES).parts
        if parts[0] != "site" and not {"__pycache__", "archive"} & set(parts):
            files["/".join(parts)] = path
    digest = digest_of_files({name: path.read_bytes() for name, path in files.items()})
    return f"modelfarm {modelfarm.__version__} ({digest[:12]}) on Dask {version('distributed')}"


@dataclass(frozen=True)
class Offer:
    name: str
    joined: str  # differs each time, so that a worker that came back is known to have lost its steps
    installation: str
    shared_store: str
    runtime: str
    platform: str
    may_run_model_code: bool
    budget: Resources

    def to_text(self) -> str:
        """Not a pickle, since a driver of any version must be able to read whom it refuses."""
        return json.dumps(asdict(self))

    def refusal(self, shared_store: str) -> str | None:
        if self.installation != installation():
            return f"it runs {self.installation}, and this is {installation()}.\nInstall the same on both."
        if self.shared_store != shared_store:
            return "it has another shared store.\nGive both the same --shared-store."
        return None

    @classmethod
    def from_text(cls, text: object) -> Offer | None:
        try:
            data = json.loads(str(text))
            budget = data["budget"] | {"gpus": tuple(Gpu(**gpu) for gpu in data["budget"]["gpus"])}
            return cls(**data | {"budget": Resources(**budget)})
        except (ValueError, KeyError, TypeError):
            return None


def dask_resources(share: Resources) -> dict[str, float]:
    """Keeps the builds of several drivers from overloading a worker together."""
    return {"cpus": share.cpus, "memory": share.memory, **{gpu.uuid: 1 for gpu in share.gpus}}

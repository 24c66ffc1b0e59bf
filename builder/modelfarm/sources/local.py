"""A model in a folder."""

from __future__ import annotations

import json
from pathlib import Path

from modelfarm.core.errors import FarmError

_LFS_POINTER = b"version https://git-lfs"
_LARGEST_HEADER = 100_000_000  # the safetensors format's own limit


def list_folder(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        what = "is a file" if folder.exists() else "does not exist"
        raise FarmError(f"{folder} {what}.\nName the folder that holds config.json, or a Hub id such as `owner/name`.")
    paths = [*folder.glob("*"), *folder.glob("[0-9]*_*/*"), *folder.glob("additional_chat_templates/*")]
    return {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}


def require_whole(name: str, path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
        if start == _LFS_POINTER:
            raise FarmError(
                f"{name} is a Git LFS pointer ({size} bytes), not the file itself.\n"
                "Run `git lfs pull` in that folder, then build again."
            )
        if not name.endswith(".safetensors"):
            return
        header_bytes = int.from_bytes(start[:8], "little")
        file.seek(8)
        try:
            tensors = json.loads(file.read(min(header_bytes, _LARGEST_HEADER)))
            ends = [tensor["data_offsets"][1] for key, tensor in tensors.items() if key != "__metadata__"]
            promised = 8 + header_bytes + max(ends)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FarmError(f"{name} has no readable safetensors header.\nCopy or download it again.") from None
    if size < promised:
        raise FarmError(f"{name} has {size} bytes, but its header promises {promised}.\nCopy or download it again.")
